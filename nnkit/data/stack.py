"""Take arrays that hold many samples apart, for calibration and for evaluation."""

from collections.abc import Iterator, Mapping
from itertools import islice, repeat

import numpy as np

from nnkit.data.npy import Value
from nnkit.data.stored_array import StoredArray, whole
from nnkit.graph.dims import shapes_differ
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series


class Stacks:
    """The samples in a value for each input. Iterating gives each sample's values, in order.

    Samples lie along an extra first axis, or along the batch: one to a row, or as many rows as a
    fixed batch has. A value that is one sample serves them all. `source` names the values in
    messages.

    `known_size` is the number of samples, if the caller has a way to tell. With 1, values that fit
    the inputs as they are stay whole. Only it can split an input of unknown rank.
    """

    def __init__(
        self, values: Mapping[Tensor, Value], source: str, known_size: int | None = None
    ) -> None:
        self._values = values
        arrays = {x: value for x, value in values.items() if is_array(value) and value.ndim}
        if known_size == 1 and all(fits(x, array.shape) for x, array in arrays.items()):
            arrays = {}
        steps = {x: _rows_per_sample(x, array.shape, known_size) for x, array in arrays.items()}
        self._steps = {x: step for x, step in steps.items() if step}
        self._sizes = {x: arrays[x].shape[0] // step for x, step in self._steps.items()}
        sizes = set(self._sizes.values()) - {1}
        if len(sizes) > 1:
            found = series(f"{size:,} for {quote(x.name)}" for x, size in self._sizes.items())
            message = f"the arrays in {source} hold different numbers of samples: {found}"
            raise UsageError.of("input-shape", message)
        self.size: int = max(sizes, default=1)

    def __iter__(self) -> Iterator[dict[Tensor, Value]]:
        columns = {x: self._column(x) for x in self._values}
        for _ in range(self.size):
            yield {x: with_unit_axes(x, next(column)) for x, column in columns.items()}

    def _column(self, x: Tensor) -> Iterator[Value]:
        value = self._values[x]
        if x not in self._steps:
            return repeat(whole(value))
        rows = iter(value)
        if x.shape is None or value.ndim == x.rank:
            step = self._steps[x]
            samples = (np.array([*islice(rows, step)], value.dtype) for _ in range(self._sizes[x]))
        else:
            samples = (np.asarray(row, value.dtype) for row in rows)
        return samples if self._sizes[x] == self.size else repeat(next(samples))


def is_array(value: Value) -> bool:
    return isinstance(value, np.ndarray | StoredArray)


def fits(x: Tensor, shape: tuple[int, ...]) -> bool:
    """Whether the input takes this shape, perhaps once it has its batch and other axes of 1."""
    if x.shape is None or not shapes_differ(x.shape, shape):
        return True
    return not shapes_differ(x.shape, (1, *shape)) or _shape_with_unit_axes(x, shape) is not None


def with_unit_axes(x: Tensor, value: Value) -> Value:
    """An array that lacks more than its batch axis, such as [28,28] for [n,1,28,28], with them."""
    if not isinstance(value, np.ndarray) or not shapes_differ(x.shape or (), (1, *value.shape)):
        return value
    return value.reshape(_shape_with_unit_axes(x, value.shape) or value.shape)


def _shape_with_unit_axes(x: Tensor, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    dims = x.shape or ()
    if len(shape) >= len(dims) or not all(isinstance(dim, int) for dim in dims[1:]):
        return None
    sizes = tuple(dim if isinstance(dim, int) else 1 for dim in dims)
    return sizes if [n for n in sizes if n != 1] == [n for n in shape if n != 1] else None


def _rows_per_sample(x: Tensor, shape: tuple[int, ...], known_size: int | None) -> int:
    """How many rows of an array make a sample, or 0 if the array is a single one."""
    if x.shape is None:
        return int(shape[0] == known_size)
    if len(shape) != x.rank:
        return int(len(shape) == x.rank + 1 or (not fits(x, shape) and fits(x, shape[1:])))
    first, *later = x.shape
    if isinstance(first, int):
        return first if first and shape[0] % first == 0 else 0
    has_later_batch = any("batch" in str(dim).lower() for dim in later)
    return int("batch" in str(first).lower() or not has_later_batch)
