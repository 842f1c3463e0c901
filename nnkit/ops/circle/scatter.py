"""Circle's operators that write values into a tensor: scatters, segments and diagonals."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from nnkit.graph.dims import Dim, Shape, unknown
from nnkit.graph.dtypes import BOOL, INT64, DType, integer_range, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, broadcast, has_rank, has_shape, is_single
from nnkit.ops.core.composite import (
    define_composite,
    exceeds,
    filled,
    positions,
    reshaped,
    single,
    vector,
)
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.shape import holding, sizes_in
from nnkit.support.errors import RuleError
from nnkit.support.text import listing


@define_composite("circle.ScatterNd", "int T int! -> T")
def _scatter_sum(t: Tracer, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    zeros = filled(t, sizes_in(shape), 0, updates.type)
    reduction = "max" if updates.type == BOOL else "add"
    return t.op("ScatterND", zeros, indices, updates, reduction=reduction, negative=0)


@define_composite("circle.SparseToDense", "int int! T T -> T", "moves")
def _sparse_to_dense(
    t: Tracer, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor
) -> Tensor:
    """Indices of rank 0 or 1 address a vector. A scalar value goes to them all."""
    is_single(default, "the default value")
    dims = sizes_in(shape)
    count, depth = (*has_rank(indices, "the indices", 0, 2), 1, 1)[:2]
    rows = reshaped(t, indices, (count, depth))
    has_shape(rows, "the list of indices", (count, len(dims)))
    updates = values if values.rank else t.op("Expand", values, vector([count]))
    background = t.op("Expand", t.reshape(default, ()), vector(dims))
    return t.op("ScatterND", background, rows, updates, negative=0)


def _neutral(reduction: str, dtype: DType) -> float:
    """What a segment with no members holds. TensorFlow's extremes are finite."""
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if not is_float(dtype):
        return integer_range(dtype)[reduction == "min"]
    return math.copysign(float(np.finfo(dtype).max), 1 if reduction == "min" else -1)


@define_composite("circle.UnsortedSegmentReduce", "N int int! -> N")
def _reduce_segments(t: Tracer, x: Tensor, ids: Tensor, count: Tensor, *, reduction: str) -> Tensor:
    """Combine the slices that have one id. Those with a negative id are dropped."""
    segments = single(count, "the number of segments")
    at_least("segment counts", [segments], 0, "operand-value")
    has_shape(ids, "the list of segment ids", x.dims[: ids.rank])
    neutral = Tensor.of(_neutral(reduction, x.type), x.type)
    start = t.op("Expand", neutral, vector([segments, *x.dims[ids.rank :]]))
    if segments == 0:
        return start
    dropped = t.unsqueeze(t.op("Less", ids, t.like(0, ids)), *range(ids.rank, x.rank))
    targets = t.unsqueeze(t.op("Max", ids, t.like(0, ids)), ids.rank)
    updates = t.op("Where", dropped, neutral, x)
    return t.op("ScatterND", start, targets, updates, reduction=reduction, negative=0)


@define("circle.SegmentSum", "N int! -> N")
def segment_sum(x: Tensor, ids: Tensor) -> Shape:
    """The ids are sorted, so the last one gives the number of segments."""
    has_shape(ids, "the list of segment ids", has_rank(x, "the data", 1)[:1])
    if ids.constant is None:
        return (unknown(), *x.dims[1:])
    if (np.diff(ids.data.astype(INT64), prepend=0) < 0).any():
        raise RuleError("operand-value", "has segment ids that are negative or not sorted")
    return (int(ids.data[-1]) + 1 if ids.size else 0, *x.dims[1:])


@segment_sum.decomposition
def _segment_sum(t: Tracer, x: Tensor, ids: Tensor) -> Tensor:
    count = t.ints(ids.ints()[-1] + 1 if ids.size else 0)
    return t.op("circle.UnsortedSegmentReduce", x, ids, count, reduction="add")


def _on_diagonal(t: Tracer, rows: Dim, columns: Dim) -> Tensor:
    return t.op("Equal", positions(t, rows, 1), positions(t, columns))


@define_composite("circle.MatrixDiag", "T T -> T", "moves")
def _diagonal(t: Tracer, x: Tensor, zero: Tensor) -> Tensor:
    size = has_rank(x, "the input", 1)[-1]
    return t.op("Where", _on_diagonal(t, size, size), t.unsqueeze(x, x.rank), zero)


@define("circle.MatrixSetDiag", "T T -> T", "moves")
def set_diagonal(x: Tensor, diagonal: Tensor) -> Shape:
    *batch, rows, columns = has_rank(x, "the input", 2)
    known = isinstance(rows - columns, int)
    length = columns if exceeds(rows, columns) else rows if known else unknown()
    has_shape(diagonal, "the diagonal", (*batch, length))
    return x.dims


@set_diagonal.decomposition
def _set_diagonal(t: Tracer, x: Tensor, diagonal: Tensor) -> Tensor:
    rows, columns = x.size_at(-2), x.size_at(-1)
    spread = t.unsqueeze(diagonal, -2 if rows > columns else -1)
    return reshaped(t, t.op("Where", _on_diagonal(t, rows, columns), spread, x), x.dims)


@define("circle.DynamicUpdateSlice", "T T int -> T", "moves")
def update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Shape:
    """The starts are clamped so that the update fits. They are data: one plan serves them all."""
    has_shape(starts, "the list of starts", (x.rank,))
    if update.rank != x.rank or any(map(exceeds, update.dims, x.dims)):
        detail = f"the update is {listing(update.dims)} and the input {listing(x.dims)}"
        raise RuleError("shape", "has an update that does not fit in its input", detail)
    return x.dims


@update_slice.decomposition
def _update_slice(t: Tracer, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    if 0 in update.dims:
        return x
    partial = [axis for axis in range(x.rank) if update.sizes[axis] != x.sizes[axis]]
    if len(partial) == 1:
        (axis,) = partial
        start = t.cast(t.slice(starts, 0, axis, axis + 1), INT64)
        return t.op("UpdateCache", x, update, start, axis=axis, mode="clamped")
    masks = []
    for axis, (size, length) in enumerate(zip(x.sizes, update.sizes, strict=True)):
        if length == size:
            continue
        start = t.cast(t.slice(starts, 0, axis, axis + 1), INT64)
        start = t.op("Clip", start, t.ints(0), t.ints(size - length))
        offsets = t.op("Sub", positions(t, size), start)
        nearest = t.op("Clip", offsets, t.ints(0), t.ints(length - 1))
        masks.append(t.unsqueeze(t.op("Equal", offsets, nearest), *range(1, x.rank - axis)))
        update = update if length == 1 else t.op("Gather", update, nearest, axis=axis)
    if not masks:
        return update
    return t.op("Where", reduce(lambda a, b: t.op("And", a, b), masks), update, x)


@define("circle.BroadcastArgs", "I! I! -> I", "exact")
def broadcast_shapes(a: Tensor, b: Tensor) -> Tensor:
    dims = broadcast(sizes_in(a), sizes_in(b))
    found = holding(dims, (len(dims),))
    return Tensor.of(found.data, a.type) if found.constant else replace(found, dtype=a.dtype)


@define_composite("circle.Dilate", "T int! T -> T", "moves")
def _dilate(t: Tracer, x: Tensor, dilations: Tensor, value: Tensor) -> Tensor:
    """Put copies of `value` between neighbours, so that they lie `dilations` apart."""
    has_shape(dilations, "the list of dilations", (x.rank,))
    at_least("dilations", steps := dilations.ints(), 1, "operand-value")
    apart = t.unsqueeze(x, *range(1, 2 * x.rank, 2))
    gaps = [n for step in steps for n in (0, step - 1)]
    apart = t.op("Pad", apart, t.ints([0] * len(gaps) + gaps), value)
    joined = reshaped(t, apart, [dim * step for dim, step in zip(x.dims, steps, strict=True)])
    tails = [0 if dim == 0 else 1 - step for dim, step in zip(x.dims, steps, strict=True)]
    return t.op("Pad", joined, t.ints([0] * x.rank + tails))
