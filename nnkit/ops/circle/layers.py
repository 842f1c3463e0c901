"""Circle's normalisations and other small layers that differ from ONNX's."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dims import product
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, broadcasts_to, has_rank
from nnkit.ops.core.composite import define_composite, reshaped
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine, clamp
from nnkit.support.errors import RuleError


@define_composite("circle.L2Normalization", "F -> F", traits=Trait.KEEPS_AXES)
def _l2_normalize(t: Tracer, x: Tensor) -> Tensor:
    """Each row over its length, or over 1e-6 if that is more."""
    has_rank(x, "the input", 1)
    length = t.op("ReduceL2", x, t.ints([-1]))
    return t.op("Div", x, t.op("Max", length, t.like(1e-6, x)))


@define_composite("circle.L2Pool", "F -> F", traits=Trait.CHANNELS_LAST)
def _root_mean_square_pool(t: Tracer, x: Tensor, *, window: dict[str, Any]) -> Tensor:
    return t.op("Sqrt", t.op("AveragePool", t.op("Mul", x, x), **window))


@define_composite("circle.LocalResponseNormalization", "F -> F", traits=Trait.CHANNELS_LAST)
def _local_response(
    t: Tracer, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    """LRN along the last axis, with an alpha that is not divided by the window's size."""
    *outer, channels = has_rank(x, "the input", 1)
    at_least("radius", [radius], 0)
    if channels == 0:
        return x
    reach = min(radius, channels - 1) if isinstance(channels, int) else radius
    squares = reshaped(t, t.op("Mul", x, x), (product(outer), channels, 1))
    sums = t.op(
        "SumPool", squares, kernel_shape=(2 * reach + 1,), pads=(reach, reach), channels_last=1
    )
    energy = affine(t, reshaped(t, sums, x.dims), alpha, bias)
    return t.op("Mul", x, t.op("Pow", energy, t.like(-beta, x)))


def _per_channel(t: Tracer, parameter: Tensor, role: str, x: Tensor) -> Tensor:
    flat = reshaped(t, parameter, (product(parameter.dims),))
    broadcasts_to(flat, role, x.dims[-1:])
    return flat


@define_composite("circle.InstanceNorm", "F F F -> F", traits=Trait.CHANNELS_LAST)
def _instance_norm(t: Tracer, x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float) -> Tensor:
    """Channels come last in an image, and second in a sequence of rank 3."""
    has_rank(x, "the input", 3, 4)
    planes = t.transpose(x, [0, 3, 1, 2]) if x.rank == 4 else x
    y = t.op("Standardize", planes, axis=2, epsilon=epsilon)
    y = t.transpose(y, [0, *range(2, x.rank), 1])
    y = t.op("Mul", y, _per_channel(t, gamma, "gamma", y))
    y = t.op("Add", y, _per_channel(t, beta, "beta", y))
    return y if x.rank == 4 else t.transpose(y, [0, 2, 1])


@define_composite("circle.RmsNorm", "F F -> F")
def _rms_norm(t: Tracer, x: Tensor, gamma: Tensor, *, epsilon: float) -> Tensor:
    y = t.op("Standardize", x, epsilon=epsilon, center=0)
    return t.op("Mul", y, _per_channel(t, gamma, "gamma", x))


@define_composite("circle.RoPE", "F F F -> F")
def _rotate_halves(t: Tracer, x: Tensor, sine: Tensor, cosine: Tensor) -> Tensor:
    """Circle's ROPE in GPT-NeoX's form. The tables are as wide as the input."""
    broadcasts_to(sine, "the sine table", has_rank(x, "the input", 1))
    broadcasts_to(cosine, "the cosine table", x.dims)
    low, high = t.emit("Split", [x], {"axis": -1, "num_outputs": 2, "even": 1}, 2)
    turned = t.op("Concat", t.op("Neg", high), low, axis=-1)
    return t.op("Add", t.op("Mul", x, cosine), t.op("Mul", turned, sine))


@define_composite("circle.FakeQuant", "F -> F", traits=Trait.KEEPS_AXES)
def _fake_quantize(t: Tracer, x: Tensor, *, low: float, high: float, bits: int) -> Tensor:
    """Round to 2**bits even steps from `low` to `high`, moved so that zero is one of them."""
    if not (-math.inf < low < high < math.inf and 1 <= bits <= 24):
        detail = f"found {bits} bits from {low:g} to {high:g}"
        raise RuleError("attribute", "has no steps to round to", detail)
    top = np.float32(2**bits - 1)
    scale = (np.float32(high) - np.float32(low)) / top
    zero = np.float32(np.floor(np.clip(-np.float32(low) / scale, 0, top) + 0.5))
    first, last = float(-zero * scale), float((top - zero) * scale)
    shifted = affine(t, clamp(t, x, first, last), 1, -first)
    steps = t.op("RoundAway", affine(t, shifted, float(1 / scale), 0))
    return affine(t, steps, float(scale), first)
