"""Operators that search or sort. Where the data decides a size, the rule leaves it unknown."""

import math
from functools import partial
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, product, unknown
from nnkit.graph.dtypes import FLOAT32, Array, is_narrow_float
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    at_least,
    axis_of,
    has_rank,
    is_single,
    one_of,
    replaced,
)
from nnkit.ops.core.composite import positions_along
from nnkit.ops.core.padded import pad_positions, unravel_positions
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.nn.norm import along_axis
from nnkit.ops.tensor.slice_gather_pad import check_indices
from nnkit.support.errors import RuleError


def extremum(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Shape:
    """A NaN counts as both the greatest and the least."""
    axis = axis_of(axis, x.rank)
    if x.dims[axis] == 0 and x.dims.count(0) == 1:
        raise RuleError("shape", "searches an empty axis", f"axis {axis} has size 0")
    return replaced(x.dims, axis, 1) if keepdims else replaced(x.dims, axis)


arg_max = define("ArgMax", "T -> int64", traits=Trait.KEEPS_AXES | Trait.REDUCES_AXIS)(extremum)
arg_min = define("ArgMin", "T -> int64", traits=Trait.KEEPS_AXES | Trait.REDUCES_AXIS)(extremum)


@define("Hardmax", "F -> F")(along_axis).decomposition
def _hardmax(t: Tracer, x: Tensor, *, axis: int) -> Tensor:
    if not x.size:
        return x
    return t.cast(
        t.op("Equal", t.op("ArgMax", x, axis=axis), positions_along(t, x.sizes, axis)), x.type
    )


@define("TopK", "N int! -> N int64?")
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Shape]:
    """The results are always sorted, equal values by position. A NaN is the greatest value."""
    is_single(k, "k")
    axis, (count,) = axis_of(axis, x.rank), k.values() if k.is_static else (unknown(),)
    at_least("k", [count], 0, "operand-value")
    if isinstance(size := x.dims[axis], int) and isinstance(count, int) and count > size:
        detail = f"k is {count} and axis {axis} has size {size}"
        raise RuleError("operand-value", "asks for more values than there are", detail)
    return [replaced(x.dims, axis, count)] * 2


def _extremum(find: Any, x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Any:
    if not x.size:
        return x.data.sum(axis, keepdims=bool(keepdims))
    if not select_last_index:
        return find(x.data, axis, keepdims=bool(keepdims))
    return x.sizes[axis] - 1 - find(np.flip(x.data, axis), axis, keepdims=bool(keepdims))


@top_k.numpy_kernel
def _numpy_top_k(x: Tensor, k: Tensor, *, axis: int, largest: int, **_: Any) -> list[Array]:
    if largest:  # sorting backwards keeps equal values in order, and cannot overflow as -x can
        backwards = np.argsort(np.flip(x.data, axis), axis, kind="stable")
        order = x.sizes[axis] - 1 - np.flip(backwards, axis)
    else:
        order = np.argsort(x.data, axis, kind="stable")
    order = np.take(order, np.arange(k.ints()[0]), axis)
    return [np.take_along_axis(x.data, order, axis), order]


@define("NonZero", "any -> int64", "exact")
def non_zero(x: Tensor) -> Shape:
    return unknown() if x.shape is None else x.rank, unknown()


@non_zero.numpy_kernel
def _numpy_non_zero(x: Tensor) -> Array:
    return np.ascontiguousarray(np.argwhere(x.data.astype(bool)).T)


@non_zero.compiled_form
def _padded_non_zero(e: Emitter, node: Node) -> Tensor:
    positions, count = e.emit("NonZeroPositions", node.inputs, {}, 2)
    return e.transpose(unravel_positions(e, positions, count, node.operands[0]), [1, 0])


@define("NonZeroPositions", "any -> int64 int64", "exact")
def non_zero_positions(x: Tensor) -> list[Shape]:
    """The positions of the elements that are not zero, then padding; and how many there are."""
    return [(product(x.dims),), (1,)]


@non_zero_positions.numpy_kernel
def _numpy_non_zero_positions(x: Tensor) -> list[Array]:
    return pad_positions(np.flatnonzero(x.data.astype(bool)), x.size)


@define("Compress", "T bool -> T", "exact")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Shape:
    has_rank(condition, "the condition", 1, 1)
    if axis is None:
        return (unknown(),)
    return replaced(x.dims, axis_of(axis, x.rank), unknown())


@compress.numpy_kernel
def _numpy_compress(x: Tensor, condition: Tensor, *, axis: int | None) -> Array:
    kept = np.flatnonzero(condition.data)
    check_indices(kept, x.size if axis is None else x.sizes[axis], negative=0)
    return np.take(x.data, kept, axis)


@define("Unique", "T -> T int64? int64? int64?", "exact")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Shape]:
    """The distinct values, where each first occurs, which one each element is, and their counts."""
    one_of("sorted", sorted, (0, 1))
    shape = (product(x.dims),) if axis is None else x.dims
    axis, found = axis_of(axis or 0, len(shape)), unknown()
    return [replaced(shape, axis, found), (found,), (shape[axis],), (found,)]


@unique.numpy_kernel
def _numpy_unique(x: Tensor, *, axis: int | None, sorted: int) -> list[Array]:
    """Values are compared by their ranks, so strings work along an axis too. All NaNs are one."""
    data, axis = (x.data.ravel(), 0) if axis is None else (x.data, axis)
    comparable = data.astype(FLOAT32) if is_narrow_float(x.type) else data
    ranks: Array = np.unique(comparable.ravel(), return_inverse=True)[1].reshape(data.shape)
    if data.ndim > 1:
        ranks = np.moveaxis(ranks, axis, 0)
        ranks = ranks.reshape(len(ranks), math.prod(ranks.shape[1:]))
    _, first, which, counts = np.unique(ranks, True, True, True, axis=0)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    which = np.argsort(order)[which.ravel()]
    return [np.take(data, first[order], axis), first[order], which, counts[order]]


arg_max.numpy_kernel(partial(_extremum, np.argmax))
arg_min.numpy_kernel(partial(_extremum, np.argmin))
