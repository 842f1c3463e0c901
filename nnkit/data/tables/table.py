"""A CSV or TSV table, read a block of rows at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from nnkit.data.npy import unreadable
from nnkit.data.tables.heading import read_heading
from nnkit.data.tables.text import DECIMAL_COMMA, Row, read_rows
from nnkit.graph.dtypes import FLOAT64, Array
from nnkit.support.errors import UsageError
from nnkit.support.log import note_once
from nnkit.support.text import count, quote

HEAD_LINES = 50  # that decide the delimiter and the header

_BOOLS = {"true": 1.0, "false": 0.0}
_MISSING = re.compile(r"(?i)|null|none|#?n/?a|[-?]")
_TOTALS = re.compile(r'(?i)[\s",;|]*((grand|sub) ?)?(totals?|sum):?[" ]*[,;\t|]')
_PLAIN_NUMBERS = "write plain numbers, such as -1234.5, with no units or thousands separators"


class Block(NamedTuple):
    """Some rows: their lines, their numeric columns, and a function for any column's text."""

    lines: Sequence[int]
    numbers: Array
    texts: Callable[[int], list[str]]


class Table:
    """`names` has each column's name, or its number if there is no header. It is read only once."""

    def __init__(self, lines: Iterator[str], name: str) -> None:
        head = [*islice(lines, HEAD_LINES)]
        self._delimiter, self.names, self.has_header, self._line = read_heading(head, name)
        self._lines, self.name = chain(head[self._line :], lines), name
        self.has_decimal_commas = False

    def blocks(self, size: int, numeric: Sequence[int]) -> Iterator[Block]:
        """Blocks of `size` rows, and then one of the rest. `numeric` lists columns, in order."""
        last_line = ""
        while lines := [*islice(self._lines, size)]:
            if block := self._plain_block(lines, numeric) or self._block(lines, size, numeric):
                self._line = block.lines[-1]
                last_line = next(filter(str.strip, reversed(lines)), " ")
                yield block
            else:
                break
        if not last_line:
            raise unreadable(self.name, "has a header and no rows", "check what wrote it")
        if _TOTALS.match(last_line):
            reason = f"seems to end with totals, on line {self._line}"
            raise unreadable(self.name, reason, "remove that row, or move it up if it is a sample")

    def refusal(self, line: int, column: int, reason: str, hint: str) -> UsageError:
        """The error for one cell."""
        which = quote(self.names[column]) if self.has_header else column + 1
        message = f"{quote(self.name)}, line {line}, column {which}: {reason}"
        return UsageError.of("array-file", message, hint)

    def _plain_block(self, lines: list[str], numeric: Sequence[int]) -> Block | None:
        """The block, if each line is a whole row without quotes, and its numbers are plain.

        NumPy then converts them twice as fast as Python does.
        """
        text, delimiter, width = "".join(lines), self._delimiter, len(self.names)
        if not numeric or self.has_decimal_commas or '"' in text or text.isspace():
            return None
        chosen = numeric if len(numeric) < width else None  # then loadtxt counts no cells
        if chosen and set(map(methodcaller("count", delimiter), lines)) != {width - 1}:
            return None
        try:
            numbers = np.loadtxt(lines, comments=None, delimiter=delimiter, usecols=chosen, ndmin=2)
        except ValueError:
            return None
        if numbers.shape != (len(lines), len(numeric)):
            return None

        def texts(column: int) -> list[str]:
            return [line.split(delimiter, column + 1)[column].strip() for line in lines]

        return Block(range(self._line + 1, self._line + 1 + len(lines)), numbers, texts)

    def _block(self, lines: list[str], size: int, numeric: Sequence[int]) -> Block | None:
        """Empty rows and line breaks in cells make it take more lines than these."""
        source, width = chain(lines, self._lines), len(self.names)
        reader = read_rows(source, self._delimiter, self.name, self._line, strict=True)
        if not (rows := [*islice(reader, size)]):
            return None
        for cells, line in rows:
            if len(cells) < width or any(cells[width:]):
                reason = f"has {count(len(cells), 'cell')} on line {line}, and {width} on others"
                hint = "give each row a cell for each column, and quote those with a delimiter"
                raise unreadable(self.name, reason, hint)
        if width == 1 and rows[-1].line - rows[0].line >= len(rows) and numeric:
            note_once(f"{quote(self.name)}: empty rows are passed over, and have no result")
        texts = [cells[column] for cells, _ in rows for column in numeric]
        numbers = self._numbers(texts, rows, numeric).reshape(len(rows), len(numeric))
        return Block([row.line for row in rows], numbers, lambda n: [row.cells[n] for row in rows])

    def _numbers(self, texts: list[str], rows: list[Row], columns: Sequence[int]) -> Array:
        if not self.has_decimal_commas:
            with suppress(ValueError):
                return np.array(texts, FLOAT64)
            self.has_decimal_commas = any(map(DECIMAL_COMMA.fullmatch, texts))
        if self.has_decimal_commas and "." not in "".join(texts):
            with suppress(ValueError):
                return np.array([text.replace(",", ".") for text in texts], FLOAT64)
        return np.array([self._number(row, column) for row in rows for column in columns])

    def _number(self, row: Row, column: int) -> float:
        text = row.cells[column]
        plain = text.replace("\N{MINUS SIGN}", "-")
        if self.has_decimal_commas:
            if "." in text:
                reason = f"{quote(text[:40])} has a point, and the table has decimal commas"
                raise self.refusal(row.line, column, reason, _PLAIN_NUMBERS)
            plain = plain.replace(",", ".")
        try:
            return float(plain)
        except ValueError:
            if text.lower() in _BOOLS:
                return _BOOLS[text.lower()]
        reason, hint = f"{quote(text[:40])} is no number", _PLAIN_NUMBERS
        if _MISSING.fullmatch(text):
            reason = reason if text else "the cell is empty"
            hint = "fill it in, or write nan if the model takes missing values"
        elif re.fullmatch(r"[-+]?\d+,\d{3}", text):
            reason = f"the comma in {quote(text)} could mark decimals or thousands"
        elif not self.has_header and not re.search(r"\d", text):
            hint += "; a first row is a header only if it has no numbers"
        raise self.refusal(row.line, column, reason, hint)
