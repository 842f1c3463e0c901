"""Operators that read or write single elements by position, and those that build masks."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import INT64, Array, DType, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    axes_of,
    axis_of,
    has_rank,
    has_shape,
    is_single,
    one_of,
)
from nnkit.ops.core.composite import positions_along
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.shape import moved
from nnkit.ops.tensor.slice_gather_pad import check_indices, gather_nd, zero_like
from nnkit.support.errors import RuleError


@define("GatherElements", "T int -> T", "moves", traits=Trait.SELECTS)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Shape:
    if x.shape is None:
        return indices.dims
    axis = axis_of(axis, x.rank)
    agree(x.rank, indices.rank, "the data has rank {} and the indices rank {}")
    for i, (size, reach) in enumerate(zip(x.dims, indices.dims, strict=True)):
        if i != axis and isinstance(size, int) and isinstance(reach, int) and reach > size:
            detail = f"axis {i} is {size} in the data and {reach} in the indices"
            raise RuleError("shape", "has indices that do not fit its data", detail)
    if indices.constant is not None and isinstance(size := x.dims[axis], int):
        check_indices(indices.data, size)
    return indices.dims


@gather_elements.decomposition
def _gather_elements(t: Tracer, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    x, indices, last = moved(t, x, axis, -1), moved(t, indices, axis, -1), x.rank - 1
    for i, reach in enumerate(indices.sizes[:last]):
        x = t.slice(x, i, 0, reach)
    return moved(t, t.op("Gather", x, indices, axis=last, batch_dims=last), -1, axis)


@gather_elements.numpy_kernel
def _numpy_gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Array:
    places = list(np.indices(indices.sizes, sparse=True))
    places[axis] = indices.data.astype(np.intp)
    return x.data[tuple(places)]


def _check_reduction(x: Tensor, reduction: str) -> None:
    one_of("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    barred = {"none": "", "add": "O", "mul": "O", "mean": "Obc"}.get(reduction, "Oc")
    if x.dtype is not None and x.dtype.kind in barred:
        raise RuleError("type", f"cannot take the reduction {reduction} of {x.type_text}")


def _as_used(indices: Tensor, x: Tensor) -> Tensor:
    """An empty tensor is never written to, so the indices' values do not matter."""
    return indices.retyped() if 0 in (x.shape or ()) else indices


@define("ScatterND", "T int T -> T")
def scatter_nd(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    reduction: str = "none",
    batch_dims: int = 0,
    negative: int = 1,
) -> Shape:
    """Writes where GatherND reads. Updates apply in order, so the last of equal indices wins."""
    _check_reduction(x, reduction)
    if indices.shape is not None and all(isinstance(depth, int) for depth in indices.shape[-1:]):
        read: Any = gather_nd.rule(
            x, _as_used(indices, x), batch_dims=batch_dims, negative=negative
        )
        has_shape(updates, "the updates", read)
    return x.dims


_COMBINE: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@scatter_nd.numpy_kernel
def _numpy_scatter_nd(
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


@define("ScatterElements", "T int T -> T")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Shape:
    _check_reduction(x, reduction)
    if indices.shape is not None:
        gather_elements.rule(x, _as_used(indices, x), axis=axis)
        has_shape(updates, "the updates", indices.dims)
    return x.dims


@scatter_elements.decomposition
def _scatter_elements(t: Tracer, *operands: Tensor, axis: int, reduction: str) -> Tensor:
    x, indices, updates = (moved(t, operand, axis, -1) for operand in operands)
    last, untouched = x.rank - 1, {}
    for i, reach in enumerate(indices.sizes[:last]):
        if reach < x.sizes[i]:
            x, untouched[i] = t.slice(x, i, 0, reach), t.slice(x, i, reach, x.sizes[i])
    y = t.op(
        "ScatterND", x, t.unsqueeze(indices, -1), updates, reduction=reduction, batch_dims=last
    )
    for i, rest in reversed(untouched.items()):
        y = t.op("Concat", y, rest, axis=i)
    return moved(t, y, -1, axis)


@define("ReverseSequence", "T int -> T", "moves")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Shape:
    batch, time = axes_of((batch_axis, time_axis), len(has_rank(x, "the input", 2)))
    has_shape(lengths, "the list of lengths", (x.dims[batch],))
    if lengths.constant is not None and isinstance(steps := x.dims[time], int) and 0 not in x.dims:
        check_indices(lengths.data, steps + 1, negative=0)
    return x.dims


@reverse_sequence.decomposition
def _reverse_sequence(
    t: Tracer, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    """A length that is out of range gives an index that is too, which Gather reports."""
    first = axes_of((batch_axis, time_axis), x.rank)
    order = [*first, *(axis for axis in range(x.rank) if axis not in first)]
    x, lengths = t.transpose(x, order), t.unsqueeze(t.cast(lengths, INT64), 1)
    step = positions_along(t, x.sizes[:2], 1)
    mirrored = t.op("Sub", t.op("Sub", lengths, t.ints(1)), step)
    kept = t.op("Add", step, t.op("Min", lengths, t.ints(0)))
    source = t.op("Where", t.op("Less", step, lengths), mirrored, kept)
    y = t.op("Gather", x, source, axis=1, batch_dims=1, negative=0)
    return t.transpose(y, np.argsort(order).tolist())


@define("OneHot", "num num! T -> T", "exact")
def one_hot(
    indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, negative: int = 1
) -> Shape:
    """`values` are for off and on. An index that is out of range turns nothing on."""
    is_single(depth, "the depth")
    has_shape(values, "the pair of values", (2,))
    if depth.constant is not None and not np.isfinite(depth.data.astype(float)).all():
        raise RuleError("operand-value", "has a depth that is not finite")
    (classes,) = depth.values() if depth.is_static else (unknown(),)
    at_least("depth", [classes], 0, "operand-value")
    axis = axis_of(axis, indices.rank + 1)
    return (*indices.dims[:axis], classes, *indices.dims[axis:])


@one_hot.decomposition
def _one_hot(
    t: Tracer, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, negative: int
) -> Tensor:
    shape: Any = one_hot.rule(indices, depth, values, axis=axis)
    chosen, classes = t.unsqueeze(t.cast(indices, INT64), axis), positions_along(t, shape, axis)
    hot = t.op("Equal", chosen, classes)
    if negative:
        hot = t.op("Or", hot, t.op("Equal", chosen, t.op("Sub", classes, t.ints(shape[axis]))))
    return t.op("Where", hot, t.slice(values, 0, 1, 2), t.slice(values, 0, 0, 1))


def _diagonals(t: Tracer, x: Tensor) -> Tensor:
    """Each cell's column less its row."""
    return t.op("Sub", positions_along(t, x.sizes, -1), positions_along(t, x.sizes, -2))


@define("Trilu", "T int? -> T", "exact")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Shape:
    is_single(k, "k")
    return has_rank(x, "the input", 2)


@trilu.decomposition
def _trilu(t: Tracer, x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    edge = t.ints(0) if k is None else t.reshape(t.cast(k, INT64), ())
    kept = t.op("GreaterOrEqual" if upper else "LessOrEqual", _diagonals(t, x), edge)
    return t.op("Where", kept, x, zero_like(x))


@define("EyeLike", "any -> any", "exact")
def eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    shape = (unknown(), unknown()) if x.shape is None else has_rank(x, "the input", 2, 2)
    return Tensor("", x.dtype if dtype is None else dtype, shape)


@eye_like.decomposition
def _eye_like(t: Tracer, x: Tensor, *, dtype: DType | None, k: int) -> Tensor:
    return t.cast(t.op("Equal", _diagonals(t, x), t.ints(k)), x.type if dtype is None else dtype)


def _scatter_mean(old: Array, places: Array, new: Array) -> Any:
    """The sums are wide enough never to overflow. Integers round down."""
    wide = np.longdouble if is_float(old.dtype) else object
    sums, counts = old.astype(wide), np.bincount(places, minlength=len(old))[:, None] + 1
    np.add.at(sums, places, new.astype(wide))
    return sums / counts if is_float(old.dtype) else sums // counts.astype(object)
