"""Outputs as CSV, TSV or JSON lines."""

import io
import json
import math
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnkit.commands.run.inference import Record, Result, RunJob
from nnkit.commands.run.report import as_lists
from nnkit.commands.stdio import check_free_of_json, is_standard_output
from nnkit.data.match import free_key, map_keys
from nnkit.graph.dtypes import FLOAT32, FLOAT64, Array, is_float, is_integer
from nnkit.support.errors import UsageError
from nnkit.support.files import output_file, writing
from nnkit.support.host import require_memory
from nnkit.support.text import count, listing, plain, series, strict_json

BYTES_PER_CELL = 64  # as a Python object, and as text
MANY_NUMBERS = 100  # from which on `_shortest` pays

# What a spreadsheet would take for a formula. A signed number is none.
_FORMULA = re.compile(r"(?![-+][\d.,]+([eE][-+]?\d+)?\Z)\s*[-+=@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # a spreadsheet may split at any delimiter
_SIMPLE = re.compile(r"\w[\w .:/-]*")  # as most ids and labels are, which need neither
_ENCODER = json.JSONEncoder(allow_nan=False, default=str)

Outputs = dict[str, Array]
Keys = dict[str, list[Any]]  # of the outputs that are maps, whose arrays have a column for each


class TextOutput(ExitStack):
    """Each call's lines are flushed as they come. A file appears once they all have."""

    is_text = True

    def __init__(self, target: str, text_format: str, job: RunJob) -> None:
        super().__init__()
        check_free_of_json(target, "--format", job.reporting.as_json)
        self._path, self._job = Path(target), job
        self._delimiter = {"csv": ",", "tsv": "\t"}.get(text_format)
        self._header: list[str] | None = None
        self._stream: IO[str] = sys.stdout
        if not is_standard_output(target):
            self._stream = io.TextIOWrapper(self.enter_context(output_file(self._path)), newline="")
        self._is_terminal = self._stream.isatty()
        if isinstance(self._stream, io.TextIOWrapper) and not self._is_terminal:
            self._stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    def add(self, result: Result) -> None:
        outputs, record = result.arrays, result.record
        keys = map_keys(self._job.interface.outputs, result.outputs)
        cells = sum(math.prod(filter(None, y.shape)) for y in outputs.values())
        require_memory(BYTES_PER_CELL * cells, "writing the outputs as text")
        text = (self._table if self._delimiter else _json_lines)(outputs, keys, record)
        with writing(self._path):
            self._stream.write(text)
            self._stream.flush()

    def finish(self) -> None:
        self.close()

    def _table(self, outputs: Outputs, keys: Keys, record: Record) -> str:
        assert self._delimiter is not None
        rows = _row_count(outputs, record)
        header = [free_key(name, outputs) for name in record.kept]
        formats = ["%s"] * len(header)
        columns = [self._texts(cells) * (rows // len(cells)) for cells in record.kept.values()]
        for name, output in outputs.items():
            width = output.size // rows if rows else math.prod(output.shape[1:])
            names = _column_names(name, width, keys.get(name, ()))
            header += names
            cell_format, values = self._cells(output.reshape(rows, width))
            formats += [cell_format] * len(names)
            columns += values
        heading = ""
        if self._header is None:
            self._header, heading = header, self._delimiter.join(self._texts(header)) + "\n"
        elif header != self._header:
            message = "the outputs do not have the same columns as before"
            raise UsageError.of("stream", message, "write JSON lines, whose lines may differ")
        line = self._delimiter.join(formats) + "\n"
        return heading + (line * rows) % tuple(chain.from_iterable(zip(*columns, strict=True)))

    def _cells(self, matrix: Array) -> tuple[str, list[Any]]:
        """The format of a cell, and each column's values for it."""
        if is_float(matrix.dtype) and matrix.itemsize < 8:
            many = matrix.size > MANY_NUMBERS
            return "%.9g", _shortest(matrix.T).tolist() if many else as_lists(matrix.T)
        if is_float(matrix.dtype) or is_integer(matrix.dtype):
            return "%s", matrix.T.tolist()
        return "%s", [self._texts(column) for column in matrix.T.tolist()]

    def _texts(self, values: Sequence[Any]) -> list[str]:
        """Cells that a spreadsheet shows as they are, and that cannot act on a terminal."""
        if set(map(type, values)) == {str} and all(map(_SIMPLE.fullmatch, values)):
            return list(values)
        cells = []
        for value in values:
            text = value if isinstance(value, str) else _json(value).strip('"')
            text = f"'{text}" if _FORMULA.match(text) else text
            text = plain(text) if self._is_terminal else text
            needs_quotes = not text or _NEEDS_QUOTES.search(text)
            cells.append('"{}"'.format(text.replace('"', '""')) if needs_quotes else text)
        return cells


def _row_count(outputs: Outputs, record: Record) -> int:
    """As many as the call had rows, or else the first axis that the outputs share, or else 1."""
    rows, shapes = record.rows, [output.shape for output in outputs.values()]
    if rows and (rows == 1 or all(_has_rows(shape, rows) for shape in shapes)):
        return rows
    if rows and record.kept:
        message = f"the outputs do not have one row for each of {count(rows, 'row')}"
        hint = f"leave --keep out; their shapes: {series(map(listing, shapes))}"
        raise UsageError.of("usage", message, hint)
    if record.place and all(len(shape) == 1 for shape in shapes):
        return 1  # in a stream, a vector is one sample's
    lengths = {shape[0] if shape else 1 for shape in shapes}
    return lengths.pop() if len(lengths) == 1 else 1


def _has_rows(shape: tuple[int, ...], rows: int) -> bool:
    """Whether the shape starts with these rows, or is one sequence of as many steps."""
    return shape[:1] == (rows,) or (len(shape) > 2 and shape[:2] == (1, rows))


def _column_names(name: str, width: int, keys: Sequence[Any]) -> list[str]:
    if len(keys) == width:
        return [f"{name}[{key}]" for key in keys]
    return [name] if width == 1 else [f"{name}[{n}]" for n in range(width)]


def _shortest(values: Array) -> Array:
    """Floats rounded to 6, 7 or 8 digits where float32 loses nothing by that.

    So 0.1 is not written as 0.100000001. NumPy's own way to find those digits is much slower.
    """
    with np.errstate(all="ignore"):
        single = values.astype(FLOAT32)
        best = exact = single.astype(FLOAT64)
        exponents = np.floor(np.log10(np.abs(exact)))
        for digits in (8, 7, 6):
            places = digits - 1 - exponents
            scale = 10.0 ** places.clip(0, 22)  # these powers are exact
            rounded = np.rint(exact * scale) / scale
            best = np.where(rounded.astype(FLOAT32) == single, rounded, best)
    return best


def _json_lines(outputs: Outputs, keys: Keys, record: Record) -> str:
    """An object for each row of a table, or else one with the call's whole outputs."""
    rows = record.rows if record.rows and _row_count(outputs, record) == record.rows else None
    columns = {free_key(name, outputs): cells for name, cells in record.kept.items()}
    for name, output in outputs.items():
        values = as_lists(output)
        if name in keys:
            values = [dict(zip(keys[name], row, strict=True)) for row in values]
        if rows and _has_rows(output.shape, rows):
            columns[name] = values if len(values) == rows else values[0]
        else:
            columns[name] = [values]
    objects = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return "".join(_json(fields) + "\n" for fields in objects)


def _json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(strict_json(value))
