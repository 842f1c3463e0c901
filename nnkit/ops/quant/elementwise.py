"""Quantised element-wise operators with two operands."""

import math
from typing import Any

from nnkit.graph.dtypes import INT16
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.quant.fixed_point import Ints, fixed_point, reciprocal
from nnkit.ops.quant.requantize import parameters, quantized, scale_of, steps_of, stored_as
from nnkit.support.errors import NotSupported


def _sides(t: Tracer, node: Node, operands: tuple[Tensor, ...]) -> list[Ints]:
    return [steps_of(t, x, source) for x, source in zip(operands, node.inputs, strict=True)]


def _aligned(t: Tracer, node: Node, operands: tuple[Tensor, ...], spare: int) -> tuple[Any, ...]:
    """Both sides in a common scale with bits to spare, and then that scale."""
    scales = [scale_of(side) for side in node.inputs]
    common = 2 * max(scales) or 1  # two constants may both have the scale 0
    pairs = zip(_sides(t, node, operands), scales, strict=True)
    return *((x * 2**spare).scaled(scale / common) for x, scale in pairs), common / 2**spare


def _lstm_shifts(node: Node) -> list[int] | None:
    """Each side's shift, where int16 scales are powers of two and only one side needs to shrink."""
    tensors = [*node.operands, *node.outputs]
    if node.outputs[0].type != INT16 or not node.attrs["pot_scale_int16"]:
        return None
    if not all(map(scale_of, tensors)):
        return None
    powers = [math.log2(scale_of(x)) for x in tensors]
    shifts = [round(power) - round(powers[-1]) for power in powers[:2]]
    are_powers = all(abs(power - round(power)) < 1e-3 for power in powers)
    return shifts if are_powers and max(shifts) == 0 else None


@quantized("Add", "Sub")
def _add(t: Tracer, node: Node, *operands: Tensor, **_: bool) -> Tensor:
    output = node.outputs[0]
    if shifts := _lstm_shifts(node):
        a, b = map(Ints.shifted, _sides(t, node, operands), shifts)
        return stored_as(t, a.apply(node.op, b).tensor, output)
    a, b, scale = _aligned(t, node, operands, 20 if operands[0].type.itemsize == 1 else 15)
    return stored_as(t, a.apply(node.op, b).scaled(scale / scale_of(output)).tensor, output)


@quantized("SquaredDifference")
def _squared_difference(t: Tracer, node: Node, *operands: Tensor) -> Tensor:
    a, b, scale = _aligned(t, node, operands, 7 if operands[0].type.itemsize == 1 else 0)
    output, difference = node.outputs[0], a - b
    steps = (difference * difference).scaled(scale * scale / scale_of(output))
    return stored_as(t, steps.tensor, output)


@quantized("Mul")
def _mul(t: Tracer, node: Node, *operands: Tensor) -> Tensor:
    (a, b), output = _sides(t, node, operands), node.outputs[0]
    factor = scale_of(node.inputs[0]) * scale_of(node.inputs[1]) / scale_of(output)
    return stored_as(t, (a * b).scaled(factor).tensor, output)


@quantized("Div")
def _div(t: Tracer, node: Node, *operands: Tensor) -> Tensor:
    """LiteRT stops at a divisor of zero. Here the quotient is zero, as for plain integers."""
    (a, b), output = _sides(t, node, operands), node.outputs[0]
    if not scale_of(node.inputs[1]):
        raise NotSupported("divides by a constant whose scale is 0")
    factor = scale_of(node.inputs[0]) / (scale_of(node.inputs[1]) * scale_of(output))
    multiplier, shift = fixed_point(factor)
    if shift > 15:
        raise NotSupported("has scales too far apart for integer arithmetic")
    a = a * b.apply("Sign")
    inverse, halvings = reciprocal(b.apply("Abs").apply("Max", 1), 31)
    room = a.apply("Max", -1 - a).headroom()
    steps = a.rescaled(inverse, room).rescaled(multiplier, shift - halvings - room)
    return stored_as(t, steps.tensor, output)


@quantized("Neg")
def _neg(t: Tracer, node: Node, x: Tensor) -> Tensor:
    """LiteRT negates the stored value, which is right only if nothing else changes."""
    if (
        not parameters(node.inputs[0])
        == parameters(node.outputs[0])
        == (scale_of(node.inputs[0]), 0)
    ):
        raise NotSupported("is supported on quantised tensors only in one scale with no zero point")
    return t.op("Neg", x)


def _leaky(t: Tracer, node: Node, x: Ints, sloped: Ints, slope_scale: float) -> Tensor:
    scale, output = scale_of(node.inputs[0]), node.outputs[0]
    above = x.scaled(scale / scale_of(output))
    below = sloped.scaled(scale * slope_scale / scale_of(output))
    return stored_as(t, (x > -1).choose(above, below).tensor, output)


@quantized("PRelu")
def _prelu(t: Tracer, node: Node, *operands: Tensor, one_way: int) -> Tensor:
    x, slope = _sides(t, node, operands)
    return _leaky(t, node, x, x * slope, scale_of(node.inputs[1]))


@quantized("LeakyRelu")
def _leaky_relu(t: Tracer, node: Node, x: Tensor, *, alpha: float) -> Tensor:
    steps = steps_of(t, x, node.inputs[0])
    return _leaky(t, node, steps, steps, alpha)


@quantized("Equal", "NotEqual", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _compare(t: Tracer, node: Node, *operands: Tensor) -> Tensor:
    """Real values are compared in whole 256ths, but LiteRT orders int16 by its stored values."""
    if all(x.type == INT16 for x in operands) and node.op not in ("Equal", "NotEqual"):
        return t.op(node.op, *operands)
    scales = [scale_of(side) for side in node.inputs]
    unit = max(max(scales) / 32, 1)  # larger scales would overflow
    pairs = zip(_sides(t, node, operands), scales, strict=True)
    return t.op(node.op, *((x * 256).scaled(scale / unit).tensor for x, scale in pairs))
