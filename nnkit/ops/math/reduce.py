"""Reductions over chosen axes, and running totals along one."""

import math
from functools import partial
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, unknown_shape
from nnkit.graph.dtypes import BOOL, FLOAT64, INT64, DType, integer_range, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of, given, is_single, one_of
from nnkit.ops.core.registry import Operator, Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp


def reduced_axes(rank: int, axes: Tensor | None, noop_with_empty_axes: int) -> tuple[int, ...]:
    if (axes := given(axes)) is None:
        return () if noop_with_empty_axes else tuple(range(rank))
    return tuple(sorted({axis_of(axis, rank) for axis in axes.ints()}))


def reduced(
    x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Shape:
    if keepdims and axes is not None and axes.constant is None and axes.shape != (0,):
        return unknown_shape(x.rank)
    gone = reduced_axes(x.rank, axes, noop_with_empty_axes)
    return tuple(
        1 if i in gone else dim for i, dim in enumerate(x.dims) if keepdims or i not in gone
    )


REDUCTIONS: dict[str, Operator] = {}


def _define_reduction(name: str, word: str = "N", traits: Trait = Trait.NONE) -> Operator:
    traits |= Trait.REDUCES | Trait.KEEPS_AXES
    REDUCTIONS[name] = define(name, f"{word} int?! -> {word}", traits=traits)(reduced)
    return REDUCTIONS[name]


reduce_max = _define_reduction("ReduceMax", "T", Trait.SELECTS)
reduce_min = _define_reduction("ReduceMin", "T", Trait.SELECTS)
reduce_sum = _define_reduction("ReduceSum")
reduce_prod = _define_reduction("ReduceProd")


@_define_reduction("ReduceMean").decomposition
def _mean(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    count = math.prod(x.sizes[i] for i in reduced_axes(x.rank, axes, attrs["noop_with_empty_axes"]))
    wide = x if is_float(x.type) or x.type.itemsize == 8 else t.cast(x, INT64)
    return t.cast(t.op("Div", t.op("ReduceSum", wide, axes, **attrs), t.like(count, wide)), x.type)


@_define_reduction("ReduceL1").decomposition
def _l1(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.op("ReduceSum", t.op("Abs", x), axes, **attrs)


@_define_reduction("ReduceSumSquare").decomposition
def _sum_square(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.op("ReduceSum", t.op("Mul", x, x), axes, **attrs)


@_define_reduction("ReduceL2").decomposition
def _l2(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.cast(t.op("Sqrt", t.op("ReduceSumSquare", _real(t, x), axes, **attrs)), x.type)


@_define_reduction("ReduceLogSum").decomposition
def _log_sum(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.cast(t.op("Log", t.op("ReduceSum", _real(t, x), axes, **attrs)), x.type)


@_define_reduction("ReduceLogSumExp").decomposition
def _log_sum_exp(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    """The greatest value is taken out first. It is kept finite, as inf - inf is NaN."""
    real = _real(t, x)
    limit = float(np.finfo(real.type).max)
    peak = clamp(t, t.op("ReduceMax", real, axes, **{**attrs, "keepdims": 1}), -limit, limit)
    rest = t.op("ReduceLogSum", t.op("Exp", t.op("Sub", real, peak)), axes, **attrs)
    return t.cast(t.op("Add", rest, t.reshape(peak, rest.sizes)), x.type)


def _real(t: Tracer, x: Tensor) -> Tensor:
    return x if is_float(x.type) else t.cast(x, FLOAT64)


def cumulated(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Shape:
    is_single(axis, "the axis")
    one_of("exclusive", exclusive, (0, 1))
    one_of("reverse", reverse, (0, 1))
    if axis.constant is not None:
        axis_of(axis.ints()[0], x.rank)
    return x.dims


cum_sum = define("CumSum", "N int! -> N")(cumulated)
cum_prod = define("CumProd", "N int! -> N")(cumulated)


def lowest(dtype: DType) -> Any:
    return False if dtype == BOOL else -np.inf if is_float(dtype) else integer_range(dtype)[0]


def highest(dtype: DType) -> Any:
    return True if dtype == BOOL else np.inf if is_float(dtype) else integer_range(dtype)[1]


def _numpy_reduce(
    function: np.ufunc,
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Any:
    which = reduced_axes(x.rank, axes, noop_with_empty_axes)
    if function.identity is None:
        initial = (lowest if function is np.maximum else highest)(x.type)
        return function.reduce(x.data, which, keepdims=bool(keepdims), initial=initial)
    precise = FLOAT64 if is_float(x.type) else x.type
    return function.reduce(x.data, which, precise, keepdims=bool(keepdims))


def _numpy_cumulate(
    function: np.ufunc, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Any:
    along, step = axis.ints()[0], -1 if reverse else 1
    precise = FLOAT64 if is_float(x.type) else x.type
    totals = function.accumulate(np.moveaxis(x.data, along, 0)[::step], 0, precise)
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], function.identity), totals[:-1]])
    return np.moveaxis(totals[::step], 0, along)


reduce_max.numpy_kernel(partial(_numpy_reduce, np.maximum))
reduce_min.numpy_kernel(partial(_numpy_reduce, np.minimum))
reduce_sum.numpy_kernel(partial(_numpy_reduce, np.add))
reduce_prod.numpy_kernel(partial(_numpy_reduce, np.multiply))
cum_sum.numpy_kernel(partial(_numpy_cumulate, np.add))
cum_prod.numpy_kernel(partial(_numpy_cumulate, np.multiply))
