"""Softmax and the normalisations, which are mostly `Standardize` with a scale and a bias."""

from typing import Any

from nnkit.graph.dims import Shape
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32
from nnkit.ops.checks import axis_of, broadcasts_to, has_rank, has_shape
from nnkit.ops.elementwise import affine
from nnkit.ops.operator import define
from nnkit.ops.trace import Tracer


def along_axis(x: Tensor, *, axis: int = -1) -> Shape:
    axis_of(axis, x.rank)
    return x.dims


define("Softmax", "F -> F")(along_axis)
define("LogSoftmax", "F -> F")(along_axis)


@define("ScaledSoftmax", "F -> F")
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


@define("BatchNormalization", "F F2 F2 F3 F3 -> F F3? F3?")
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
