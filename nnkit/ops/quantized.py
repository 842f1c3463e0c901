"""Quantised operators as exact integer arithmetic, rounded as LiteRT's reference kernels round.

Each spelling gets the node, for its tensors' scales and zero points, and the stored integers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, INT32, Array, integer_range
from nnkit.ops import shaping  # noqa: F401  (it defines Concat)
from nnkit.ops.elementwise import Primitive, clamp, primitives
from nnkit.ops.operator import OPERATORS, Spelling, define
from nnkit.ops.trace import Tracer
from nnkit.support.errors import NotSupported


def _rescale(x: Array, multiplier: Array, shift: Array) -> Any:
    """x * multiplier * 2**(shift - 31), rounded twice as LiteRT's reference kernels do."""
    high = ((x << np.maximum(shift, 0)).astype(np.int64) * multiplier + 2**30) >> 31
    right = np.maximum(-shift, 0).astype(np.int64)
    return np.sign(high) * ((np.abs(high) + ((1 << right) >> 1)) >> right)


primitives(
    {"Rescale": Primitive("int32 int32 int32 -> int32", _rescale, integer="rescale({0}, {1}, {2})")}
)


def quantized(*names: str) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        for name in names:
            OPERATORS[name].decompose_quantized = spelling
        return spelling

    return register


def parameters(tensor: Tensor | None) -> tuple[float, int]:
    """The one scale and zero point of a tensor that must have them."""
    if tensor is None or tensor.quant is None:
        raise NotSupported("mixes quantised tensors with plain ones")
    if tensor.quant.per_channel:
        raise NotSupported("is not supported with a scale for each channel")
    return tensor.quant.scale[0], tensor.quant.zero_point[0]


def fixed_point(factor: float) -> tuple[int, int]:
    """A positive factor as multiplier * 2**(shift - 31)."""
    fraction, shift = math.frexp(factor)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    if shift > 30:
        raise NotSupported("has scales too far apart for integer arithmetic")
    return (multiplier, shift) if shift >= -31 else (0, 0)


def rescale(t: Tracer, x: Tensor, factor: float) -> Tensor:
    return t.op("Rescale", x, *(Tensor.of(part, INT32) for part in fixed_point(factor)))


def centred(t: Tracer, x: Tensor, zero_point: int) -> Tensor:
    wide = t.cast(x, INT32)
    return t.op("Sub", wide, t.like(zero_point, wide)) if zero_point else wide


def stored_as(t: Tracer, steps: Tensor, output: Tensor) -> Tensor:
    """Whole steps from zero as the output's integers, saturated."""
    shifted = t.op("Add", steps, t.like(parameters(output)[1], steps))
    return t.cast(clamp(t, shifted, *integer_range(output.type)), output.type)


def _steps(bound: float, output: Tensor) -> int:
    """The output's integer nearest to a real number."""
    (scale, zero_point), (low, high) = parameters(output), integer_range(output.type)
    with np.errstate(over="ignore"):
        ratio = min(max(float(np.float32(bound) / np.float32(scale)), -(2.0**40)), 2.0**40)
    return min(max(zero_point + int(math.copysign(math.floor(abs(ratio) + 0.5), ratio)), low), high)


def _rescaled(t: Tracer, x: Tensor, source: Tensor | None, output: Tensor, wide: bool) -> Tensor:
    """The same real values in the output's scale. `wide` divides the scales in float64."""
    (scale, zero_point), (new_scale, new_zero_point) = parameters(source), parameters(output)
    if (scale, zero_point, x.type) == (new_scale, new_zero_point, output.type):
        return x
    factor = scale / new_scale if wide else float(np.float32(scale) / np.float32(new_scale))
    return stored_as(t, rescale(t, centred(t, x, zero_point), factor), output)


@define("Requantize", "float -> float32")
def requantize(x: Tensor) -> Shape:
    """The same real values, stored as the output declares: Circle's QUANTIZE and DEQUANTIZE."""
    return x.dims


@requantize.decomposition
def _widen(t: Tracer, x: Tensor) -> Tensor:
    return t.cast(x, FLOAT32)


def _along_axis(tensor: Tensor, rank: int) -> tuple[Array, Array]:
    assert tensor.quant is not None
    shape = [-1] + [1] * (rank - tensor.quant.axis - 1) if tensor.quant.per_channel else []
    scale = np.array(tensor.quant.scale, FLOAT32).reshape(shape)
    return scale, np.array(tensor.quant.zero_point, INT32).reshape(shape)


@quantized("Requantize")
def _requantize(t: Tracer, node: Node, x: Tensor) -> Tensor:
    source, output = node.operands[0], node.outputs[0]
    if source.quant and output.quant:
        return _rescaled(t, x, source, output, wide=True)
    scale, zero_point = map(Tensor.of, _along_axis(source if source.quant else output, x.rank))
    if source.quant:
        return t.op("Mul", t.cast(t.op("Sub", t.cast(x, INT32), zero_point), FLOAT32), scale)
    steps = t.op("RoundAway", t.op("Div", t.cast(x, FLOAT32), scale))
    steps = t.op("Add", steps, t.cast(zero_point, FLOAT32))
    return t.cast(clamp(t, steps, *integer_range(output.type)), output.type)


@quantized("Add", "Sub")
def _add(t: Tracer, node: Node, *operands: Tensor) -> Tensor:
    """Both sides move to a common scale with bits to spare, and the result to the output's."""
    output, sides = node.outputs[0], [parameters(side) for side in node.inputs]
    spare = 20 if output.type.itemsize == 1 else 15
    common = 2 * max(scale for scale, _ in sides)
    aligned = [
        rescale(t, t.op("Mul", centred(t, x, zero), Tensor.of(2**spare, INT32)), scale / common)
        for x, (scale, zero) in zip(operands, sides, strict=True)
    ]
    factor = common / (2**spare * parameters(output)[0])
    return stored_as(t, rescale(t, t.op(node.op, *aligned), factor), output)


@quantized("Relu", "Clip")
def _clip(t: Tracer, node: Node, x: Tensor, *bounds: Tensor | None) -> Tensor:
    output = node.outputs[0]
    if any(bound is not None and bound.quant for bound in node.inputs[1:]) or any(
        bound is not None and bound.constant is None for bound in bounds
    ):
        raise NotSupported("is supported on quantised tensors only with constant float bounds")
    limits = [0.0 if node.op == "Relu" else -math.inf, math.inf]
    for position, bound in enumerate(bounds):
        limits[position] = limits[position] if bound is None else bound.data.item()
    y = _rescaled(t, x, node.inputs[0], output, wide=False)
    return clamp(t, y, *(_steps(limit, output) for limit in limits))


@quantized("Concat")
def _concat(t: Tracer, node: Node, *parts: Tensor, **attrs: Any) -> Tensor:
    output = node.outputs[0]

    def in_output_scale(x: Tensor, source: Tensor | None) -> Tensor:
        if parameters(source) == parameters(output):
            return x
        scale, zero_point = parameters(source)
        ratio = np.float32(scale) * (1 / np.float32(parameters(output)[0]))
        # Exact in int32 steps first, so that no backend can fuse a rounding away.
        real = t.op("Mul", t.cast(centred(t, x, zero_point), FLOAT32), Tensor.of(ratio))
        return stored_as(t, t.op("RoundAway", real), output)

    return t.op("Concat", *map(in_output_scale, parts, node.inputs), **attrs)
