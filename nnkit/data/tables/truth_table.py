"""The samples' labels in a text file: one to a line, or in a table beside the samples' names."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nnkit.data.labels import read_text
from nnkit.data.tables.text import DECIMAL_COMMA, DELIMITERS, Row, is_comment, read_rows
from nnkit.support.errors import UsageError
from nnkit.support.log import note
from nnkit.support.text import count, quote, series

# What people call a column or an array of right answers.
TRUTH_NAME = re.compile(
    r"(?i)((true|test|val|gt)[ _-]?)?"
    r"(y|gt|labels?|class(es)?|category|targets?|(ground[ _-]?)?truth|expected)"
    r"([ _-]?(id|ids|idx|index|name|true|test|val))?"
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FILE_NAME = re.compile(
    r"(?i).*\.(np[yz]|pb|bin|raw|json|png|jpe?g|bmp|webp|gif|tiff?|p[pg]m|avif|wav|flac)"
)
_FORMS = "write one label to a line, or a sample's file name and its label: cat.png,3"


class Cell(NamedTuple):
    """A label as it is written, and the line that it is on."""

    text: str
    line: int


class TruthTable:
    """A text file of labels. `names` are the samples' paths, if they are files."""

    def __init__(self, path: Path, names: Sequence[str] = ()) -> None:
        self.path, self._names, self._finder = path, names, _SampleFinder(names)
        self._text = read_text(path)
        self._lines = [
            Cell(text, number)
            for number, line in enumerate(io.StringIO(self._text, newline=None), 1)
            if (text := line.strip().strip(DELIMITERS).strip()) and not is_comment(text)
        ]
        if not self._lines:
            raise self._refusal("holds no labels")
        self._tables = [self._rows(delimiter) for delimiter in DELIMITERS]

    def by_name(self) -> list[Cell] | None:
        """Each sample's label, or None if no column names the samples."""
        spaced = [Row(cell.text.split(maxsplit=1), cell.line) for cell in self._lines]
        rows = max([*self._tables, spaced], key=lambda rows: self._name_column(rows)[0])
        named, column = self._name_column(rows)
        if not named:
            return None
        positions = [self._finder.find(row.cell(column)) for row in rows]
        start = next(n for n, position in enumerate(positions) if position is not None)
        header = next((row for row in rows[:start] if _truth_columns(row)), None)
        listed = [(row, at) for row, at in zip(rows, positions, strict=True) if at is not None]
        label_column = self._label_column(header, [row for row, _ in listed], column)
        found: dict[int, Cell] = {}
        for row, position in listed:
            cell = self._label(row, label_column)
            if (earlier := found.setdefault(position, cell)).text != cell.text:
                name = quote(self._names[position])
                reason = f"gives {name} two labels, on lines {earlier.line} and {cell.line}"
                raise self._refusal(reason, "give each sample one")
        if lacking := [name for n, name in enumerate(self._names) if n not in found]:
            reason = f"has no label for {series(map(quote, lacking), most=3)}"
            raise self._refusal(reason, "add a line for each sample, or take those out of the data")
        later = zip(rows[start:], positions[start:], strict=True)
        if spare := [str(row.line) for row, position in later if position is None]:
            note(f"{quote(self.path)} has lines for no sample: {series(spare, most=3)}")
        return [found[position] for position in range(len(self._names))]

    def in_order(self) -> list[Cell]:
        """The labels in the file's order, without its title and its header."""
        for line in self._lines:
            if any(map(_FILE_NAME.fullmatch, re.split(r'[\s,;|"]+', line.text))):
                self._refuse_file_names(line)
                break
        for rows in self._tables:
            for start, header in enumerate(rows):
                if len(header.cells) > 1 and _truth_columns(header):
                    column = self._truth_column(header)
                    note(f"the labels in {quote(self.path)} go to the samples line by line")
                    return [self._label(row, column) for row in rows[start + 1 :]]
        cells = [Cell(_unquoted(cell.text), cell.line) for cell in self._lines]
        for cell in cells:
            if re.fullmatch(r"[-+\d.]+([\s,;|]+[-+\d.]+)+", cell.text):
                reason = f"has several numbers, or a decimal comma, on line {cell.line}"
                hint = 'write one number to a line, or add a header that calls a column "label"'
                raise self._refusal(reason, hint)
        return cells[_heading_length(cells) :]

    def _rows(self, delimiter: str) -> list[Row]:
        """The rows that are neither empty nor comments."""
        rows = read_rows(io.StringIO(self._text, newline=None), delimiter, str(self.path))
        return [row for row in rows if not is_comment(row.cells[0])]

    def _name_column(self, rows: list[Row]) -> tuple[int, int]:
        """How many samples the column that names most of them does name, and its number."""
        rows = [row for row in rows if sum(map(bool, row.cells)) > 1]
        columns = range(max((len(row.cells) for row in rows), default=0))
        choices = []
        for column in columns:
            cells = [row.cell(column) for row in rows]
            named = len({self._finder.find(cell) for cell in cells} - {None})
            are_files = any(map(_FILE_NAME.fullmatch, cells))
            # Labels and row numbers can look like the names of samples that lack their suffix.
            is_other = TRUTH_NAME.fullmatch(cells[0]) or not cells[0]
            if are_files or (2 * named > len(self._names) and not is_other):
                choices.append((are_files, named, column))
        _, named, column = max(choices, key=lambda choice: choice[:2], default=(False, 0, 0))
        return named, column

    def _label_column(self, header: Row | None, rows: list[Row], name_column: int) -> int:
        if header:
            return self._truth_column(header)
        filled = {n for row in rows for n, cell in enumerate(row.cells) if cell} - {name_column}
        if len(filled) != 1:
            reason = f"has {count(len(filled), 'column')} that could hold the labels"
            raise self._refusal(reason, 'add a header line that calls one "label"')
        return filled.pop()

    def _truth_column(self, header: Row) -> int:
        columns = _truth_columns(header)
        plain = [n for n in columns if header.cells[n].casefold() == "label"]
        if len(plain or columns) > 1:
            names = series((quote(header.cells[n]) for n in columns), "or")
            raise self._refusal(f"could have its labels under {names}", 'call one "label"')
        return (plain or columns)[0]

    def _label(self, row: Row, column: int) -> Cell:
        if not (text := row.cell(column)):
            raise self._refusal(f"has no label on line {row.line}")
        return Cell(text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) else text, row.line)

    def _refuse_file_names(self, line: Cell) -> None:
        """Names of files that are not the samples are a mistake. Arrays may go by order."""
        if self._names:
            reason = f"labels none of the samples: line {line.line} is {quote(line.text)}"
            hint = f"write a sample's name and its label, such as {self._names[0]},3"
            raise self._refusal(reason, hint)
        if not any(_truth_columns(row) for rows in self._tables for row in rows):
            reason = f"names a file on line {line.line}, and the samples are no files"
            raise self._refusal(reason, "write one label to a line")

    def _refusal(self, reason: str, hint: str = _FORMS) -> UsageError:
        return UsageError.of("truth", f"{quote(self.path)} {reason}", hint)


def as_number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"').strip() if is_quoted else text


def _truth_columns(row: Row) -> list[int]:
    return [n for n, cell in enumerate(row.cells) if TRUTH_NAME.fullmatch(cell)]


def _heading_length(cells: list[Cell]) -> int:
    """How many lines are a title and a header: up to "label", or else the words above numbers."""
    uses = Counter(cell.text for cell in cells)
    for position, (text, _) in enumerate(cells):
        # A class may be called "y" or "target" too, and then has more lines than one.
        if TRUTH_NAME.fullmatch(text) and len(text) > 1 and uses[text] == 1:
            return position + 1
    numbers = sum(as_number(cell.text) is not None for cell in cells)
    words = len(cells) - numbers
    are_above = all(as_number(cell.text) is None for cell in cells[:words])
    return words if are_above and words <= numbers else 0


class _SampleFinder:
    """Finds a sample by the end of its path, with or without its suffix, where that is unique."""

    def __init__(self, names: Sequence[str]) -> None:
        keys = [set(_keys(name)) for name in names]
        uses = Counter(key for each in keys for key in each)
        self._positions = {k: n for n, each in enumerate(keys) for k in each if uses[k] == 1}
        self._positions |= {name: position for position, name in enumerate(names)}
        self._names = names

    def find(self, text: str) -> int | None:
        if text in self._positions:
            return self._positions[text]
        parts = _parts(text)
        for start in range(len(parts)):
            position = self._positions.get("/".join(parts[start:]))
            # The table may say more of the path than the sample's name, but nothing else.
            if position is not None and (
                not start or _parts(self._names[position]) == parts[start:]
            ):
                return position
        return self._positions.get(text.lstrip("0")) if text.isdecimal() else None


def _parts(path: str) -> list[str]:
    folded = unicodedata.normalize("NFC", path).casefold()
    return [part for part in re.split(r"[\\/]", folded) if part not in ("", ".")]


def _keys(name: str) -> Iterator[str]:
    parts = _parts(name)
    stem = parts[-1].rpartition(".")[0] or parts[-1]
    for start in range(len(parts)):
        yield "/".join(parts[start:])
        yield "/".join([*parts[start:-1], stem])
    if stem.isdecimal():  # a spreadsheet drops the zeros of 0042
        yield stem.lstrip("0") or "0"
