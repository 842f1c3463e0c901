"""Which columns of a table go to which tensors, and the arrays that they make."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import count as count_up
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from nnkit.data.npy import unreadable
from nnkit.data.tables.table import Block, Table
from nnkit.data.tables.truth_table import TRUTH_NAME
from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, STRING, Array, integer_range, is_float, is_integer
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import advise, join_hints
from nnkit.support.host import require_memory
from nnkit.support.log import note_once
from nnkit.support.text import count, quote, series

BLOCK_ROWS, BLOCK_CELLS = 1 << 13, 1 << 16  # the most that a block has of either
EXACT_IN_FLOAT64 = 2**53

Columns = dict[Tensor, list[int]]


class Batch(NamedTuple):
    """Some rows: their lines, a matrix for each tensor, and the cells of some further columns."""

    lines: Sequence[int]
    matrices: dict[Tensor, Array]
    texts: dict[str, list[str]]

    def part(self, start: int, stop: int) -> "Batch":
        matrices = {x: matrix[start:stop] for x, matrix in self.matrices.items()}
        texts = {name: cells[start:stop] for name, cells in self.texts.items()}
        return Batch(self.lines[start:stop], matrices, texts)


def find_column(table: Table, name: str) -> int | None:
    """The column with this name, or else with one that differs only in case and punctuation."""
    found = [n for n, own in enumerate(table.names) if own == name]
    found = found or [n for n, own in enumerate(table.names) if own and _key(own) == _key(name)]
    if len(found) > 1:
        reason = f"has {len(found)} columns called {quote(name)}"
        raise unreadable(table.name, reason, "give each column a name of its own")
    return found[0] if found else None


def require_column(table: Table, name: str) -> int:
    if (column := find_column(table, name)) is None:
        kind = "its columns:" if table.has_header else "it has no header, so its columns are"
        hint = f"{kind} {series(map(quote, table.names))}"
        raise UsageError.of("usage", f"{quote(table.name)} has no column {quote(name)}", hint)
    return column


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold() or name


def named_columns(table: Table, by_name: Mapping[str, Tensor]) -> Columns:
    """The columns that the header gives to tensors: `x`, or `x[0]`, `x[1]` and so on."""
    found: Columns = {}
    if not table.has_header:
        return found
    places = {_key(name): n for n, name in enumerate(table.names)}
    are_several = len(set(by_name.values())) > 1
    for name, x in by_name.items():
        numbered = (f"{_key(name)}_{n}" for n in count_up())
        column, size = find_column(table, name), _row_size(x.shape)
        # Of the columns x, y and z, an input "x" with room for all takes all.
        if column is not None and (size == 1 or (size is None and are_several)):
            found[x] = [column]
        elif columns := [places[key] for key in takewhile(places.__contains__, numbered)]:
            found[x] = columns
    return found


def match_columns(
    table: Table, by_name: Mapping[str, Tensor], x: Tensor, left_out: Collection[int] = ()
) -> Columns:
    """The columns that name tensors, or else all that are not `left_out` as one matrix for `x`.

    If those are too many, an id and a label are left out as well.
    """
    if named := named_columns(table, by_name):
        return named
    columns = [n for n, name in enumerate(table.names) if name and n not in left_out]
    features = [n for n in columns if not _is_id_or_label(table.names[n])]
    if len(features) == _row_size(x.shape):
        columns = features
    if not columns:
        raise unreadable(table.name, f"has no column left for {quote(x.name)}")
    if table.has_header:
        names = series((quote(table.names[n]) for n in columns), most=6)
        note_once(f"{quote(x.name)} takes these columns, in this order: {names}")
    return {x: columns}


def _is_id_or_label(name: str) -> bool:
    return name.casefold() == "id" or TRUTH_NAME.fullmatch(name) is not None


def _row_size(shape: Shape | None) -> int | None:
    """The number of values after the first axis, if that is fixed."""
    sizes = [dim for dim in (shape or ())[1:] if isinstance(dim, int)]
    return math.prod(sizes) if shape is not None and len(sizes) == len(shape[1:]) else None


class Layout:
    """How the rows of a matrix with `width` columns fill a tensor of some shape.

    rows  How many rows one call takes: a number, None for any number of samples, or 0 if the rows
          together make one sample, as the steps of a sequence do.
    """

    def __init__(self, table: Table, x: Tensor, shape: Shape | None, width: int) -> None:
        dims = self._dims = shape or ()
        first = dims[0] if dims and isinstance(dims[0], int) else None
        self.rows: int | None
        self._row: tuple[Any, ...]
        if shape is None or (len(dims) == 2 and not isinstance(dims[1], int)):
            self._row, self.rows = (width,), first
        elif dims and _row_size(dims) == width:
            self._row, self.rows = dims[1:], first
        elif _row_size((1, *dims)) == width or (len(dims) == 1 and first is None):
            self._row, self.rows = (dims if first else (width,) * len(dims)), 1
        elif dims and (width in (1, dims[-1]) or not isinstance(dims[-1], int)):
            self._row, self.rows = (width,), 0
        else:
            reason = f"has {count(width, 'column')} for {quote(x.name)}, which is {x.type_text}"
            hint = join_hints(
                "give it a column for each value of a sample",
                advise("keep", "{} passes another column along"),
            )
            raise unreadable(table.name, reason, hint)

    def array(self, matrix: Array) -> Array:
        """The rows in the tensor's shape. More rows than one call takes make a stack of samples."""
        if self.rows == 0:
            is_signal = matrix.shape[1] == 1 and self._dims[-1] != 1
            values = matrix[:, 0] if is_signal else matrix
            return values[(None,) * (len(self._dims) - values.ndim)]
        array = matrix.reshape(len(matrix), *self._row)
        lacks_batch_axis = self.rows == 1 and len(self._row) == len(self._dims)
        return array[0, ...] if lacks_batch_axis and len(array) == 1 else array


def block_rows(table: Table) -> int:
    return max(min(BLOCK_ROWS, BLOCK_CELLS // len(table.names)), 4)


def read_batches(
    table: Table, columns: Columns, size: int, texts: Mapping[str, int]
) -> Iterator[Batch]:
    """The table, `size` rows at a time. `texts` are the further columns to give as they are."""
    numeric = sorted({n for x, own in columns.items() if x.dtype != STRING for n in own})
    places = {column: place for place, column in enumerate(numeric)}
    for block in table.blocks(size, numeric):
        matrices = {}
        for x, own in columns.items():
            if x.dtype == STRING:
                matrices[x] = np.array([block.texts(n) for n in own], STRING).T
            else:
                numbers = block.numbers[:, [places[n] for n in own]]
                matrices[x] = _in_type(numbers, x, table, block, own)
        yield Batch(block.lines, matrices, {key: block.texts(n) for key, n in texts.items()})


def _in_type(numbers: Array, x: Tensor, table: Table, block: Block, columns: list[int]) -> Array:
    """The numbers in the tensor's type. For a quantised tensor they are real values."""
    dtype = FLOAT32 if x.dtype is None or x.quant else x.dtype
    with np.errstate(all="ignore"):
        if is_float(dtype) or dtype.kind == "c":
            fits = np.isfinite(numbers.astype(dtype)) == np.isfinite(numbers)
        else:
            low, high = integer_range(dtype) if is_integer(dtype) else (0, 1)
            is_whole = numbers % 1 == 0
            if is_whole.all() and np.abs(numbers).max() >= EXACT_IN_FLOAT64:
                numbers = _exact_integers(numbers, block, columns)
            fits = is_whole & (numbers >= low) & (numbers <= high)
        if fits.all():
            return numbers.astype(dtype, order="C")
    row, place = np.argwhere(~fits)[0]
    text = quote(block.texts(columns[place])[row][:40])
    reason = f"{text} does not fit {quote(x.name)}, which is {x.type_text}"
    raise table.refusal(block.lines[row], columns[place], reason, "correct or round it")


def _exact_integers(numbers: Array, block: Block, columns: list[int]) -> Array:
    """Read those again that have more digits than a float holds."""
    exact = np.array([[*map(int, row)] for row in numbers], object)
    texts = [*map(block.texts, columns)]
    for row, place in np.argwhere(np.abs(numbers) >= EXACT_IN_FLOAT64):
        text = texts[place][row]
        exact[row, place] = int(Decimal(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")))
    return exact


def join_batches(batches: Iterable[Batch], name: str) -> Batch:
    parts, size = [], 0
    for batch in batches:
        parts.append(batch)
        size += sum(matrix.nbytes for matrix in batch.matrices.values())
        require_memory(2 * size, f"reading {quote(name)}")
    return Batch(
        [line for part in parts for line in part.lines],
        {x: np.concatenate([part.matrices[x] for part in parts]) for x in parts[0].matrices},
        {key: [cell for part in parts for cell in part.texts[key]] for key in parts[0].texts},
    )


def read_whole(
    table: Table, columns: Columns, texts: Mapping[str, int]
) -> tuple[dict[Tensor, Array], dict[str, list[str]]]:
    """An array for each tensor, and the cells of the further columns."""
    layouts = {x: Layout(table, x, x.shape, len(own)) for x, own in columns.items()}
    whole = join_batches(read_batches(table, columns, block_rows(table), texts), table.name)
    return {x: layouts[x].array(matrix) for x, matrix in whole.matrices.items()}, whole.texts
