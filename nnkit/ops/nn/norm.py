"""Softmax and the normalisations, which are mostly `Standardize` with a scale and a bias."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, FLOAT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    at_least,
    axes_of,
    axis_of,
    broadcasts_to,
    has_rank,
    has_shape,
    one_of,
)
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine
from nnkit.support.errors import RuleError


def along_axis(x: Tensor, *, axis: int = -1) -> Shape:
    axis_of(axis, x.rank)
    return x.dims


_SOFTMAX = Trait.KEEPS_AXES | Trait.ALONG_AXIS | Trait.BEST_ON_LAST_AXIS
softmax = define("Softmax", "F -> F", traits=_SOFTMAX)(along_axis)
log_softmax = define("LogSoftmax", "F -> F", traits=_SOFTMAX)(along_axis)
log_cum_sum_exp = define("LogCumSumExp", "F -> F", attrs={"axis": 0})(along_axis)


@define("circle.Softmax", "F -> F", traits=Trait.DECOMPOSE_FOR_NCHW | Trait.KEEPS_AXES)
def scaled_softmax(x: Tensor, *, beta: float) -> Shape:
    """Circle's SOFTMAX: over the last axis, of beta * x."""
    return along_axis(x)


@scaled_softmax.decomposition
def _scaled_softmax(t: Tracer, x: Tensor, *, beta: float) -> Tensor:
    return t.op("Softmax", affine(t, x, beta, 0))


@define("Standardize", "F -> F")
def standardize(x: Tensor, *, axis: int = -1, epsilon: float, center: int = 1) -> Shape:
    """(x - mean) / sqrt(variance + epsilon) over the axes from `axis` on. Uncentred, mean is 0."""
    return along_axis(x, axis=axis)


@log_cum_sum_exp.numpy_kernel
def _numpy_log_cum_sum_exp(x: Tensor, *, axis: int) -> Any:
    return np.logaddexp.accumulate(x.data, axis, FLOAT64)


def _shifted(x: Tensor, axis: int) -> Any:
    return x.data - x.data.max(axis, keepdims=True, initial=-np.inf)


@softmax.numpy_kernel
def _numpy_softmax(x: Tensor, *, axis: int) -> Any:
    powers = np.exp(_shifted(x, axis))
    return powers / powers.sum(axis, FLOAT64, keepdims=True)


@log_softmax.numpy_kernel
def _numpy_log_softmax(x: Tensor, *, axis: int) -> Any:
    shifted = _shifted(x, axis)
    peaks = shifted == 0  # one of their 1s stays out of the sum, where it would swamp the rest
    others = np.where(peaks, 0, np.exp(shifted)).sum(axis, FLOAT64, keepdims=True)
    return shifted - np.log1p(others + (peaks.sum(axis, keepdims=True) - 1))


@standardize.numpy_kernel
def _numpy_standardize(x: Tensor, *, axis: int, epsilon: float, center: int) -> Any:
    axes = tuple(range(axis % x.rank, x.rank))
    if not x.size:
        return x.data
    deviation = x.data - (x.data.mean(axes, FLOAT64, keepdims=True) if center else np.float64(0))
    return deviation / np.sqrt(np.square(deviation).mean(axes, keepdims=True) + epsilon)


def _moments(t: Tracer, x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = t.op("ReduceMean", x, t.ints(axes))
    deviation = t.op("Sub", x, mean)
    return mean, t.op("ReduceMean", t.op("Mul", deviation, deviation), t.ints(axes))


@define("LayerNormalization", "F F F? -> F float32? float32?")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Shape]:
    axis = axis_of(axis, x.rank)
    broadcasts_to(scale, "the scale", x.dims)
    broadcasts_to(bias, "the bias", x.dims)
    statistics = (*x.dims[:axis], *(1,) * (x.rank - axis))
    return [x.dims, statistics, statistics]


@layer_normalization.decomposition
def _layer_normalization(
    t: Tracer, x: Tensor, scale: Tensor, bias: Tensor | None = None, **attrs: Any
) -> list[Tensor]:
    axis, epsilon = attrs["axis"] % x.rank, attrs["epsilon"]
    y = t.op("Mul", t.op("Standardize", x, axis=axis, epsilon=epsilon), scale)
    mean, variance = _moments(t, x, list(range(axis, x.rank)))
    statistics = [mean, t.op("Rsqrt", affine(t, variance, 1, epsilon))]
    y = y if bias is None else t.op("Add", y, bias)
    return [y, *(t.cast(statistic, FLOAT32) for statistic in statistics)]


@define(
    "BatchNormalization",
    "F F2 F2 F3 F3 -> F F3? F3?",
    traits=Trait.DECOMPOSE_FOR_NCHW | Trait.DECOMPOSE_FOR_NHWC | Trait.CHANNELS_FIRST,
)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Shape]:
    """With `spatial` 0, as opset 7 allows, the parameters differ at every position."""
    features = has_rank(x, "the input", 1)[1 : 2 if spatial else None] or (1,)
    roles = ("the scale", "the bias", "the mean", "the variance")
    for operand, role in zip((scale, bias, mean, variance), roles, strict=True):
        has_shape(operand, role, features)
    return [x.dims, features, features] if training_mode else [x.dims]


@batch_normalization.decomposition
def _batch_normalization(t: Tracer, x: Tensor, *parameters: Tensor, **attrs: Any) -> list[Tensor]:
    scale, bias, mean, variance = (
        t.unsqueeze(t.cast(p, x.type), *range(p.rank, x.rank - 1)) for p in parameters
    )
    running = []
    if attrs["training_mode"]:
        mean, variance = _moments(t, x, [0, *range(2, x.rank)])
        for old, new in zip(parameters[2:], (mean, variance), strict=True):
            fresh = affine(t, t.cast(t.reshape(new, old.sizes), old.type), 1 - attrs["momentum"], 0)
            running.append(t.op("Add", affine(t, old, attrs["momentum"], 0), fresh))
    gain = t.op("Div", scale, t.op("Sqrt", affine(t, variance, 1, attrs["epsilon"])))
    offset = t.op("Sub", bias, t.op("Mul", mean, gain))
    return [t.op("Add", t.op("Mul", x, gain), offset), *running]


@define("RMSNormalization", "F F2 -> F2")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Shape:
    broadcasts_to(scale, "the scale", x.dims)
    return along_axis(x, axis=axis)


@rms_normalization.decomposition
def _rms_normalization(t: Tracer, x: Tensor, scale: Tensor, **attrs: Any) -> Tensor:
    y = t.op("Standardize", x, axis=attrs["axis"] % x.rank, epsilon=attrs["epsilon"], center=0)
    return t.op("Mul", t.cast(y, scale.type), scale)


@define("InstanceNormalization", "F F F -> F", traits=Trait.CHANNELS_FIRST)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Shape:
    channels = has_rank(x, "the input", 3)[1:2]
    has_shape(scale, "the scale", channels)
    has_shape(bias, "the bias", channels)
    return x.dims


@instance_normalization.decomposition
def _instance_normalization(t: Tracer, x: Tensor, *parameters: Tensor, epsilon: float) -> Tensor:
    groups = max(x.sizes[1], 1)
    return t.op("GroupNormalization", x, *parameters, num_groups=groups, epsilon=epsilon)


@define("GroupNormalization", "F F F -> F", traits=Trait.CHANNELS_FIRST)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    per_group: int = 0,
) -> Shape:
    """With `per_group`, as in opset 18, each group has one scale and bias, not each channel."""
    at_least("num_groups", [num_groups], 1)
    channels = has_rank(x, "the input", 2)[1]
    if isinstance(channels, int) and channels % num_groups:
        detail = f"{channels} channels do not divide into {num_groups} groups"
        raise RuleError("shape", "has groups that do not fit its channels", detail)
    has_shape(scale, "the scale", (num_groups if per_group else channels,))
    has_shape(bias, "the bias", (num_groups if per_group else channels,))
    return x.dims


@group_normalization.decomposition
def _group_normalization(t: Tracer, x: Tensor, *parameters: Tensor, **attrs: Any) -> Tensor:
    (batch, channels, *spatial), groups = x.sizes, attrs["num_groups"]
    grouped = t.reshape(x, [batch, groups, channels // groups, math.prod(spatial)])
    scale, bias = (t.reshape(p, [groups, p.size // groups, 1]) for p in parameters)
    y = t.op("Standardize", grouped, axis=2, epsilon=attrs["epsilon"])
    return t.reshape(t.op("Add", t.op("Mul", y, scale), bias), x.sizes)


@define("MeanVarianceNormalization", "F -> F")
def mean_variance_normalization(
    x: Tensor, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Shape:
    axes_of(axes, x.rank)
    return x.dims


@mean_variance_normalization.decomposition
def _mean_variance(t: Tracer, x: Tensor, *, axes: tuple[int, ...], epsilon: float) -> Tensor:
    mean, variance = _moments(t, x, list(axes))
    return t.op("Div", t.op("Sub", x, mean), affine(t, t.op("Sqrt", variance), 1, epsilon))


@define("LpNormalization", "F -> F", traits=Trait.KEEPS_AXES | Trait.ALONG_AXIS)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Shape:
    one_of("p", p, (1, 2))
    return along_axis(x, axis=axis)


@lp_normalization.decomposition
def _lp_normalization(t: Tracer, x: Tensor, *, axis: int, p: int) -> Tensor:
    norm = t.op(f"ReduceL{p}", x, t.ints([axis]))
    divisor = t.op("Where", t.op("Equal", norm, t.like(0, x)), t.like(math.inf, x), norm)
    return t.op("Div", x, divisor)


@define("LRN", "F -> F", traits=Trait.CHANNELS_FIRST)
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Shape:
    at_least("size", [size], 1)
    return has_rank(x, "the input", 2)


@lrn.decomposition
def _lrn(t: Tracer, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """The window slides along the channels, so the positions take the part of channels."""
    lines = t.reshape(x, [*x.sizes[:2], math.prod(x.sizes[2:])])
    pads = min((size - 1) // 2, x.sizes[1]), min(size // 2, x.sizes[1])
    window = {"kernel_shape": (sum(pads) + 1,), "pads": pads, "channels_last": 1}
    sums = t.op("SumPool", t.op("Mul", lines, lines), **window)
    divisor = t.op("Pow", affine(t, sums, alpha / size, bias), t.like(beta, x))
    return t.reshape(t.op("Div", lines, divisor), x.sizes)
