"""Operators that move elements without changing them."""

import math
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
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
    batches = np.indices(rows, sparse=True)[:batch_dims]
    parts = np.moveaxis(indices.data.astype(np.intp), -1, 0)
    if not len(parts):  # an empty index selects everything
        spread = np.expand_dims(x.data, tuple(range(batch_dims, len(rows))))
        return np.broadcast_to(spread, rows + x.sizes[batch_dims:])
    return x.data[(*batches, *parts, ...)]
