"""What a table's first lines say of it: its delimiter, its title and its header."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nnkit.data.npy import unreadable
from nnkit.data.tables.text import DELIMITERS, Row, is_comment, read_rows
from nnkit.support.log import note
from nnkit.support.text import quote

# What a column of numbers may hold: digits with any marks, and the words for truth or no value.
_VALUE = re.compile(
    r"(?i)[-+\u2212($€£]*[.,]?\d[\d.,\s]*(e[-+]?\d+)?[-%)]?"
    r"|[-+]?(nan|inf|infinity)|true|false|null|none|#?n/a|#[a-z/0]+[!?]"
)
_MAX_TITLE_CELLS = 2  # of a row with a number in it, such as "Exported,2024"


class Heading(NamedTuple):
    """`names` are the header's, or else the columns' numbers. `lines` are above the first row."""

    delimiter: str
    names: list[str]
    has_header: bool
    lines: int


def read_heading(lines: Sequence[str], name: str) -> Heading:
    uncommented = ["\n" if is_comment(line) else line for line in lines]
    delimiter, rows = _split(uncommented, name)
    if not rows:
        raise unreadable(name, "is empty", "check the program that wrote it")
    width, _ = _usual_width(rows)
    start = next(n for n, row in enumerate(rows) if not _is_title(row, width))
    first, *others = rows[start:]
    if start:
        title = quote(delimiter.join(filter(None, rows[0].cells))[:40])
        note(f"{quote(name)}: the title above line {first.line} is passed over: {title}")
    if _is_header(first, others, name):
        return Heading(delimiter, first.cells[: max(width, _width(first))], True, first.line)
    above = [row.line for row in read_rows(lines, delimiter, name) if row.line < first.line]
    return Heading(delimiter, [str(n + 1) for n in range(width)], False, max(above, default=0))


def _split(lines: Sequence[str], name: str) -> tuple[str, list[Row]]:
    """The delimiter that gives most rows the same number of cells, and those rows."""
    tables = {each: [*read_rows(lines, each, name)] for each in DELIMITERS}

    def agreement(delimiter: str) -> int:
        width, rows = _usual_width(tables[delimiter])
        return rows if width > 1 and (rows > 1 or len(tables[delimiter]) == 1) else 0

    best = max(tables, key=agreement)
    if agreement(best):
        return best, tables[best]
    words = tables[","][-1].cells[0].split(" ") if tables[","] else []
    if len(words) > 1 and all(map(_VALUE.fullmatch, filter(None, words))):  # as np.savetxt writes
        return " ", [*read_rows(lines, " ", name)]
    return ",", tables[","]


def _width(row: Row) -> int:
    """The number of cells, without the empty ones at the end."""
    return max(n for n, cell in enumerate(row.cells, 1) if cell)


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The width that most rows have, and their number. A title is above, so later rows win ties."""
    return Counter(map(_width, reversed(rows))).most_common(1)[0] if rows else (0, 0)


def _is_title(row: Row, width: int) -> bool:
    cells = [*filter(None, row.cells)]
    if _width(row) >= width or _VALUE.fullmatch(cells[0]):
        return False
    return len(cells) <= _MAX_TITLE_CELLS or not any(map(_VALUE.fullmatch, cells))


def _is_header(row: Row, below: Sequence[Row], name: str) -> bool:
    """A header has no numbers, except that pandas calls columns 0, 1, 2 and so on."""
    values = [cell for cell in row.cells if _VALUE.fullmatch(cell)]
    if len(values) < 2 or values != [str(n) for n in range(len(values))] or not below:
        return not values
    is_header = not row.cells[0] or any("." in cell for cell in below[0].cells)
    taken, cure = ("the header", "add a header") if is_header else ("data", "remove it")
    note(f"{quote(name)}: line {row.line} counts from 0, and is taken as {taken}; if not, {cure}")
    return is_header
