"""Operators that move elements without changing them."""

import math
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array, is_float
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.indexing import gather_axes, slice_ranges
from nnkit.ops.shaping import permutation


@kernel("Transpose")
def transpose(x: Tensor, perm: Tensor | None = None) -> Array:
    return x.data.transpose(permutation(x.rank, perm))


@kernel("Expand")
def expand(x: Tensor, shape: Tensor) -> Array:
    return np.broadcast_to(x.data, np.broadcast_shapes(x.sizes, tuple(shape.ints())))


@kernel("Concat")
def concat(*parts: Tensor, axis: int) -> Array:
    return np.concatenate([part.data for part in parts], axis)


@kernel("Slice")
def slice_of(x: Tensor, *bounds: Any) -> Array:
    kept = [
        slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0)
        for r in slice_ranges(x.sizes, *bounds)
    ]
    return x.data[(*kept, ...)]


@kernel("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int, batch_dims: int, **_: Any) -> Array:
    axis, batch = gather_axes(x, indices, axis, batch_dims)
    shape = (*x.sizes[:axis], *indices.sizes[batch:], *x.sizes[axis + 1 :])
    if not math.prod(shape):
        return np.empty(shape, x.type)
    positions, before = indices.data.astype(np.intp), (slice(None),) * (axis - batch)
    data: Any = x.data
    parts = [data[at][(*before, positions[at], ...)] for at in np.ndindex(x.sizes[:batch])]
    return (np.stack(parts) if batch else parts[0]).reshape(shape)


@kernel("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int, **_: Any) -> Array:
    rows = indices.sizes[:-1]
    if not x.size:
        return np.empty(rows + x.sizes[batch_dims + indices.sizes[-1] :], x.type)
    batches = np.indices(rows, sparse=True)[:batch_dims]
    parts = np.moveaxis(indices.data.astype(np.intp), -1, 0)
    if not len(parts):  # an empty index selects everything
        spread = np.expand_dims(x.data, tuple(range(batch_dims, len(rows))))
        return np.broadcast_to(spread, rows + x.sizes[batch_dims:])
    return x.data[(*batches, *parts, ...)]


@kernel("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Array:
    places = list(np.indices(indices.sizes, sparse=True))
    places[axis] = indices.data.astype(np.intp)
    return x.data[tuple(places)]


_COMBINE: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@kernel("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str, batch_dims: int, **_: Any
) -> Any:
    if not (updates.size and x.size):
        return x.data
    rows, addressed = indices.sizes[:-1], x.sizes[: batch_dims + indices.sizes[-1]]
    parts = [*np.indices(rows, sparse=True)[:batch_dims], *np.moveaxis(indices.data, -1, 0)]
    places = np.zeros(rows, np.intp)
    for part, size in zip(parts, addressed, strict=True):
        places = places * size + part.astype(np.intp) % size
    places, new = places.ravel(), updates.data.reshape(places.size, -1)
    y = x.data.reshape(math.prod(addressed), -1).copy()
    if reduction == "none":
        y[places] = new
    elif reduction == "mean":
        y = _scatter_mean(y, places, new)
    else:
        _COMBINE[reduction].at(y, places, new)
    return y.reshape(x.sizes)


def _scatter_mean(old: Array, places: Array, new: Array) -> Any:
    """The sums are wide enough never to overflow. Integers round down."""
    wide = np.longdouble if is_float(old.dtype) else object
    sums, counts = old.astype(wide), np.bincount(places, minlength=len(old))[:, None] + 1
    np.add.at(sums, places, new.astype(wide))
    return sums / counts if is_float(old.dtype) else sums // counts.astype(object)
