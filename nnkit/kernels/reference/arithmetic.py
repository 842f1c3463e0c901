"""Element-wise operators, products, reductions and normalisations."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import BOOL, FLOAT64, DType, integer_range, is_float
from nnkit.kernels.reference.registry import KERNELS, kernel
from nnkit.ops.elementwise import PRIMITIVES
from nnkit.ops.reduction import reduced_axes
from nnkit.ops.shaping import range_of


def _elementwise(function: Callable[..., Any], *operands: Tensor, **_: Any) -> Any:
    return function(*(operand.data for operand in operands))


def _variadic(function: Callable[..., Any], *operands: Tensor) -> Any:
    return reduce(function, (operand.data for operand in operands))


for _name, _row in PRIMITIVES.items():
    KERNELS[_name] = partial(_variadic if "*" in _row.signature else _elementwise, _row.numpy)


@kernel("Range")
def range_values(start: Tensor, limit: Tensor, delta: Tensor, **_: Any) -> Any:
    shape: Any = range_of.rule(start, limit, delta)
    return start.data.reshape(()) + np.arange(shape[0]).astype(start.type) * delta.data.reshape(())


@kernel("MatMul")
def matmul(a: Tensor, b: Tensor) -> Any:
    return np.matmul(a.data, b.data)


@kernel("Det")
def det(x: Tensor) -> Any:
    return np.linalg.det(x.data.astype(FLOAT64))


def lowest(dtype: DType) -> Any:
    return False if dtype == BOOL else -np.inf if is_float(dtype) else integer_range(dtype)[0]


def highest(dtype: DType) -> Any:
    return True if dtype == BOOL else np.inf if is_float(dtype) else integer_range(dtype)[1]


def _reduce(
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


KERNELS["ReduceSum"] = partial(_reduce, np.add)
KERNELS["ReduceProd"] = partial(_reduce, np.multiply)
KERNELS["ReduceMax"] = partial(_reduce, np.maximum)
KERNELS["ReduceMin"] = partial(_reduce, np.minimum)


def _cumulate(function: np.ufunc, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Any:
    along, step = axis.ints()[0], -1 if reverse else 1
    precise = FLOAT64 if is_float(x.type) else x.type
    totals = function.accumulate(np.moveaxis(x.data, along, 0)[::step], 0, precise)
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], function.identity), totals[:-1]])
    return np.moveaxis(totals[::step], 0, along)


KERNELS["CumSum"] = partial(_cumulate, np.add)
KERNELS["CumProd"] = partial(_cumulate, np.multiply)


@kernel("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Any:
    return np.logaddexp.accumulate(x.data, axis, FLOAT64)


def _shifted(x: Tensor, axis: int) -> Any:
    return x.data - x.data.max(axis, keepdims=True, initial=-np.inf)


@kernel("Softmax")
def softmax(x: Tensor, *, axis: int) -> Any:
    powers = np.exp(_shifted(x, axis))
    return powers / powers.sum(axis, FLOAT64, keepdims=True)


@kernel("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int) -> Any:
    shifted = _shifted(x, axis)
    peaks = shifted == 0  # one of their 1s stays out of the sum, where it would swamp the rest
    others = np.where(peaks, 0, np.exp(shifted)).sum(axis, FLOAT64, keepdims=True)
    return shifted - np.log1p(others + (peaks.sum(axis, keepdims=True) - 1))


@kernel("Standardize")
def standardize(x: Tensor, *, axis: int, epsilon: float, center: int) -> Any:
    axes = tuple(range(axis % x.rank, x.rank))
    if not x.size:
        return x.data
    deviation = x.data - (x.data.mean(axes, FLOAT64, keepdims=True) if center else np.float64(0))
    return deviation / np.sqrt(np.square(deviation).mean(axes, keepdims=True) + epsilon)


@kernel("Resample")
def resample(x: Tensor, indices: Tensor, weights: Tensor, *, axis: int) -> Any:
    shape = [-1] + [1] * (x.rank - axis % x.rank - 1)
    taps = zip(indices.data.T, weights.data.T, strict=True)
    return sum(np.take(x.data, index, axis) * weight.reshape(shape) for index, weight in taps)
