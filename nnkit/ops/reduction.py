"""Reductions over chosen axes, and running totals along one."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, unknown_shape
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT64, INT64, is_float
from nnkit.ops.checks import axis_of, given, is_single, one_of
from nnkit.ops.elementwise import clamp
from nnkit.ops.operator import Operator, define
from nnkit.ops.trace import Tracer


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


REDUCTIONS: dict[str, Operator] = {
    f"Reduce{name}": define(f"Reduce{name}", f"{letter} int?! -> {letter}")(reduced)
    for letter, names in (("T", "Max Min"), ("N", "Sum Prod Mean L1 L2 SumSquare LogSum LogSumExp"))
    for name in names.split()
}


@REDUCTIONS["ReduceMean"].decomposition
def _mean(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    count = math.prod(x.sizes[i] for i in reduced_axes(x.rank, axes, attrs["noop_with_empty_axes"]))
    wide = x if is_float(x.type) or x.type.itemsize == 8 else t.cast(x, INT64)
    return t.cast(t.op("Div", t.op("ReduceSum", wide, axes, **attrs), t.like(count, wide)), x.type)


@REDUCTIONS["ReduceL1"].decomposition
def _l1(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.op("ReduceSum", t.op("Abs", x), axes, **attrs)


@REDUCTIONS["ReduceSumSquare"].decomposition
def _sum_square(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.op("ReduceSum", t.op("Mul", x, x), axes, **attrs)


@REDUCTIONS["ReduceL2"].decomposition
def _l2(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.cast(t.op("Sqrt", t.op("ReduceSumSquare", _real(t, x), axes, **attrs)), x.type)


@REDUCTIONS["ReduceLogSum"].decomposition
def _log_sum(t: Tracer, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Tensor:
    return t.cast(t.op("Log", t.op("ReduceSum", _real(t, x), axes, **attrs)), x.type)


@REDUCTIONS["ReduceLogSumExp"].decomposition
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


define("CumSum", "N int! -> N")(cumulated)
define("CumProd", "N int! -> N")(cumulated)
