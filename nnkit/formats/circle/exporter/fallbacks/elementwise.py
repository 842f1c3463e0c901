"""Element-wise builtin operators in terms of others."""

import math
from functools import partial, reduce

import numpy as np

from nnkit.formats.circle.exporter.registry import fallback
from nnkit.formats.circle.exporter.writer import CircleWriter
from nnkit.graph.dtypes import BOOL, FLOAT32, integer_range
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.elementwise import affine

_CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(9)]  # within 1e-8 up to tan(pi / 8)
_PASS_INFINITY = ("ADD_N", "BROADCAST_TO", "CONCATENATION", "PADV2", "RESHAPE", "SELECT_V2")
MAX_POWER = 16  # that is written as products


@fallback(" ".join(_CLAMPS))
def _clamp(w: CircleWriter, node: Node) -> Tensor:
    """Write MAXIMUM and MINIMUM, but for a bound that the quantised range keeps anyway."""
    y = node.outputs[0]
    x = w.requantize(node.operands[0], y)
    limits = integer_range(y.type) if y.quant else (-math.inf, math.inf)
    for name, bound, limit in zip(("MAXIMUM", "MINIMUM"), _CLAMPS[node.op], limits, strict=True):
        if math.isinf(bound):
            continue
        value = (
            QuantParams.of(y).constant(np.array(bound, FLOAT32)) if y.quant else w.like(bound, y)
        )
        if value.data.item() != limit:
            x = w.write(name, [x, value], y)
    return x


def _may_be_infinite(w: CircleWriter, x: Tensor, depth: int = 6) -> bool:
    """Whether `x` holds infinities from a constant, as an attention mask does."""
    if x.constant is not None:
        return x.dtype == FLOAT32 and bool(np.isinf(x.data).any())
    if not depth or x not in w.makers or w.makers[x].op not in _PASS_INFINITY:
        return False
    return any(_may_be_infinite(w, operand, depth - 1) for operand in w.makers[x].operands)


@fallback("ADD")
def _add_without_clamping(w: CircleWriter, node: Node) -> Tensor | None:
    """Keep a mask's infinities with ADD_N, which has no activation."""
    y = node.outputs[0]
    if y.dtype != FLOAT32 or not any(_may_be_infinite(w, x) for x in node.operands):
        return None
    return w.write("ADD_N", [w.op("Expand", x, w.ints(y.sizes)) for x in node.operands], y)


@fallback("NEG")
def _negate(w: CircleWriter, node: Node) -> Tensor:
    (x,) = node.operands
    return w.op("Mul", x, w.like(-1, x))


@fallback("MAXIMUM")
def _maximum_of_integers(w: CircleWriter, node: Node) -> Tensor | None:
    """-1 - x reverses the order of integers, and never overflows."""
    if node.outputs[0].type.name not in ("int32", "int64"):
        return None
    a, b = (w.op("Sub", w.like(-1, x), x) for x in node.operands)
    return w.op("Sub", w.like(-1, a), w.op("Min", a, b))


@fallback("MAXIMUM MINIMUM")
def _extreme_by_comparing(w: CircleWriter, node: Node) -> Tensor | None:
    a, b = node.operands
    if a.type.name != "int64":
        return None
    return w.op("Where", w.op("Greater" if node.op == "MAXIMUM" else "Less", a, b), a, b)


@fallback("SELECT_V2")
def _select_exactly(w: CircleWriter, node: Node) -> Tensor | None:
    """Choose among booleans by logic, and among wide integers by arithmetic."""
    mask, a, b = node.operands
    if a.type == BOOL:
        return w.op("Or", w.op("And", mask, a), w.op("And", w.op("Not", mask), b))
    if a.type.name not in ("int32", "int64"):
        return None
    ones = w.cast(mask, a.type)
    others = w.op("Sub", w.like(1, ones), ones)
    return w.op("Add", w.op("Mul", ones, a), w.op("Mul", others, b))


@fallback("DIV")
def _divide_integers(w: CircleWriter, node: Node) -> Tensor | None:
    """Round toward zero: up from the floor, where the quotient is negative and not whole."""
    a, b = node.operands
    if a.type.name != "int32":
        return None
    floor = w.write("FLOOR_DIV", [a, b], node.outputs[0])
    is_cut = w.op("NotEqual", w.op("Mul", floor, b), a)
    goes_up = w.op("And", is_cut, w.op("Less", floor, w.like(0, floor)))
    return w.op("Add", floor, w.cast(goes_up, a.type))


@fallback("FLOOR_DIV FLOOR_MOD")
def _floor_of_integers(w: CircleWriter, node: Node) -> Tensor | None:
    a, b = node.operands
    if a.type.name != "int32":
        return None
    if node.op == "FLOOR_MOD":
        return w.op("Sub", a, w.op("Mul", w.write("FLOOR_DIV", [a, b], node.outputs[0]), b))
    quotient, zero = w.write("DIV", [a, b], node.outputs[0]), w.like(0, a)
    is_cut = w.op("NotEqual", w.op("Mul", quotient, b), a)
    is_negative = w.op("NotEqual", w.op("Less", a, zero), w.op("Less", b, zero))
    return w.op("Sub", quotient, w.cast(w.op("And", is_cut, is_negative), a.type))


@fallback("SQUARED_DIFFERENCE")
def _squared_difference(w: CircleWriter, node: Node) -> Tensor | None:
    if node.outputs[0].quant:
        return None
    difference = w.op("Sub", *node.operands)
    return w.op("Mul", difference, difference)


@fallback("POW")
def _power(w: CircleWriter, node: Node) -> Tensor | None:
    x, exponent = node.operands
    if exponent.constant is not None and exponent.size == 1 and exponent.rank <= x.rank:
        power = exponent.data.item()
        if power in range(1, MAX_POWER + 1):
            return reduce(partial(w.op, "Mul"), [x] * int(power))
        if abs(power) == 0.5:
            return w.op("Sqrt" if power > 0 else "Rsqrt", x)
    if x.type != FLOAT32:
        return None
    zero, one = w.like(0, x), w.like(1, x)
    size = w.op("Exp", w.op("Mul", exponent, w.op("Log", w.op("Abs", x))))
    # A negative base gives 1 or -1 for a whole exponent, and else NaN.
    parity = w.op("Sub", exponent, affine(w, w.op("Floor", affine(w, exponent, 0.5, 0)), 2, 0))
    odd_or_nan = w.op("Where", w.op("Equal", parity, one), w.like(-1, x), w.like(math.nan, x))
    sign = w.op("Where", w.op("Equal", parity, zero), one, odd_or_nan)
    signed = w.op("Where", w.op("Less", x, zero), w.op("Mul", size, sign), size)
    is_one = w.op("Or", w.op("Equal", exponent, zero), w.op("Equal", x, one))
    return w.op("Where", is_one, one, signed)


@fallback("ATAN2")
def _arctangent(w: CircleWriter, node: Node) -> Tensor:
    """Reduce the angle to within pi / 8 of zero, where the power series is quick."""
    y, x = node.operands
    zero, rise, run = w.like(0, x), w.op("Abs", y), w.op("Abs", x)
    is_steep = w.op("Greater", rise, run)
    short, long = w.op("Where", is_steep, run, rise), w.op("Where", is_steep, rise, run)
    ratio = w.op("Where", w.op("Equal", long, zero), short, w.op("Div", short, long))
    is_far = w.op("Greater", ratio, w.like(math.tan(math.pi / 8), x))
    turned = w.op("Div", affine(w, ratio, 1, -1), affine(w, ratio, 1, 1))
    t = w.op("Where", is_far, turned, ratio)
    square, series = w.op("Mul", t, t), w.like(_ARCTANGENT[-1], x)
    for coefficient in _ARCTANGENT[-2::-1]:
        series = affine(w, w.op("Mul", series, square), 1, coefficient)
    angle = w.op("Mul", series, t)
    for holds, gain, offset in (
        (is_far, 1, math.pi / 4),
        (is_steep, -1, math.pi / 2),
        (w.op("Less", x, zero), -1, math.pi),
        (w.op("Less", y, zero), -1, 0),
    ):
        angle = w.op("Where", holds, affine(w, angle, gain, offset), angle)
    return angle


@fallback("GELU")
def _gelu(w: CircleWriter, node: Node) -> Tensor | None:
    (x,) = node.operands
    if x.quant:
        return None
    if node.attrs.get("approximate"):
        inner = w.op("Mul", x, affine(w, w.op("Mul", x, x), 0.044715, 1))
        wave = w.op("Tanh", affine(w, inner, math.sqrt(2 / math.pi), 0))
    else:
        wave = w.op("Erf", affine(w, x, math.sqrt(0.5), 0))
    return w.op("Mul", x, affine(w, wave, 0.5, 0.5))
