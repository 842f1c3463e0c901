"""The lines of a text file or a pipe, and the rows of cells that they hold."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from nnkit.data.npy import unreadable
from nnkit.support.files import reading

READ_AHEAD = 1 << 16  # characters
DELIMITERS = "\t;,|"  # a comma may be part of a cell where the first two part them
DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")  # unlike 1,234


class Row(NamedTuple):
    """A row's cells, without the spaces around them, and the line that it ends on."""

    cells: list[str]
    line: int

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_lines(source: Path | IO[bytes], name: str, ahead: int = READ_AHEAD) -> Iterator[str]:
    """The lines, with their ends. With an `ahead` of 1, each comes as soon as it is whole."""
    return chain.from_iterable(_groups_of_lines(source, name, ahead))


def _groups_of_lines(source: Path | IO[bytes], name: str, size: int) -> Iterator[list[str]]:
    with reading(Path(name)), source.open("rb") if isinstance(source, Path) else source as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig")
        try:
            while lines := text.readlines(size) if size > 1 else [*islice(text, 1)]:
                yield lines
        except UnicodeDecodeError:
            hint = 'save it as UTF-8, which a spreadsheet calls "CSV UTF-8"'
            raise unreadable(name, "is not UTF-8 text", hint) from None


def read_rows(
    lines: Iterable[str], delimiter: str, name: str, before: int = 0, strict: bool = False
) -> Iterator[Row]:
    """The rows that are not empty. `before` counts the file's lines above these.

    With `strict`, a quote that is not closed where its cell ends is an error.
    """
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    end = before
    try:
        for cells in reader:
            end = before + reader.line_num
            if any(stripped := [*map(str.strip, cells)]):
                yield Row(stripped, end)
    except csv.Error as error:
        hint = 'close each quote, and write one inside a cell twice: "a ""b"" c"'
        raise unreadable(name, f"is no table from line {end + 1} on: {error}", hint) from None


def is_comment(text: str) -> bool:
    """Whether a line is a remark, or tells a spreadsheet the delimiter."""
    return re.match(r"#(\s|$)|sep=", text) is not None
