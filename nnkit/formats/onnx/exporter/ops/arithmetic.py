"""Element-wise operators and reductions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import COMPLEX, rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, numbers
from nnkit.graph.dtypes import FLOAT64, INT32, INT64, DType, is_float, stored_bits
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import given
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.math.reduce import REDUCTIONS
from nnkit.support.errors import NotSupported

_UINT64: DType = np.dtype(np.uint64)

rewrites("RoundedMul")(lambda e, a, b: e.op("Mul", a, b))
rewrites("IntegerPow")(lambda e, a, b: e.op("Pow", a, b))
rewrites("Remainder")(lambda e, a, b: e.op("Mod", a, b, fmod=1))
rewrites("Modulo")(lambda e, a, b: e.op("Mod", a, b))
rewrites("ShiftLeft")(lambda e, x, n: e.op("BitShift", x, n, direction="LEFT"))
rewrites("ShiftRight")(lambda e, x, n: e.op("BitShift", x, n, direction="RIGHT"))
rewrites("CastLike")(lambda e, x, like, **_: None if like.dtype is None else e.decomposed())


def _op(e: OnnxExporter, op: str, x: Tensor, *others: Tensor | float) -> Tensor:
    return e.op(op, x, *(v if isinstance(v, Tensor) else e.like(v, x) for v in others))


@rewrites("Cast")
def _cast(e: OnnxExporter, x: Tensor, *, to: DType, **attrs: Any) -> Tensor | list[Tensor]:
    """Its other attributes speak only of floats of one byte."""
    if x.dtype is not None and x.dtype == to:
        return x
    if to.kind == "c":
        raise NotSupported(COMPLEX)
    return e.keep(x, to=to, **(attrs if is_float(to) and to.itemsize == 1 else {}))


@rewrites("Relu")
def _relu(e: OnnxExporter, x: Tensor) -> Tensor | None:
    return None if x.dtype is None or is_float(x.dtype) else _op(e, "Max", x, 0)


@rewrites("PRelu")
def _prelu(e: OnnxExporter, x: Tensor, slope: Tensor, *, one_way: int) -> Tensor | None:
    """ONNX's slope may not enlarge the input."""
    keeps_shape = one_way or (x.shape is not None and e.node.outputs[0].shape == x.shape)
    if keeps_shape and is_float(x.type) and x.type != FLOAT64:
        return None
    return e.op("Where", _op(e, "Less", x, 0), e.op("Mul", x, slope), x)


@rewrites("Clip")
def _clip(e: OnnxExporter, x: Tensor, *bounds: Tensor | None) -> list[Tensor]:
    return e.keep(x, *(bound and e.reshape(bound, ()) for bound in bounds))


@rewrites("Range")
def _range(e: OnnxExporter, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    return e.keep(*(e.reshape(x, ()) for x in operands), **attrs)


@rewrites("CumSum", "CumProd")
def _cumulate(e: OnnxExporter, x: Tensor, axis: Tensor, **attrs: Any) -> list[Tensor]:
    return e.keep(x, e.reshape(axis, ()), **attrs)


@rewrites("TopK")
def _top_k(e: OnnxExporter, x: Tensor, k: Tensor, **attrs: Any) -> list[Tensor]:
    if k.constant is not None and not k.data.any():  # which onnx's checker refuses
        nothing = e.slice(x, attrs["axis"], 0, 0)
        return [nothing, e.cast(nothing, INT64)]
    outputs = [*e.node.outputs, Tensor("", INT64)][:2]
    return e.write(replace(e.node, inputs=[x, e.reshape(k, [1])], outputs=outputs))


@rewrites("Mod")
def _mod(e: OnnxExporter, a: Tensor, b: Tensor, *, fmod: int) -> Tensor | None:
    """ONNX floors only integers, and onnxruntime truncates them by way of float64."""
    if is_float(a.type):
        return None if fmod else e.op("FloorMod", a, b)
    return e.op("Sub", a, e.op("Mul", e.op("Div", a, b), b)) if fmod else None


@rewrites("BitShift")
def _bit_shift(e: OnnxExporter, x: Tensor, amount: Tensor, *, direction: str) -> Tensor | None:
    """Signed integers are shifted as unsigned ones. A negative one is inverted meanwhile."""
    if x.type.kind == "u":
        return None
    flips = direction == "RIGHT"
    negative = _op(e, "Less", x, 0)

    def inverted(value: Tensor) -> Tensor:
        return e.op("Where", negative, e.op("Sub", e.like(-1, x), value), value) if flips else value

    wide = (e.cast(value, _UINT64) for value in (inverted(x), amount))
    return inverted(e.cast(e.op("BitShift", *wide, direction=direction), x.type))


@rewrites("RoundAway")
def _round_away(e: OnnxExporter, x: Tensor) -> Tensor:
    """Adding a half first would round the float just below a half up."""
    size = e.op("Abs", x)
    whole = e.op("Floor", size)
    rises = _op(e, "GreaterOrEqual", e.op("Sub", size, whole), 0.5)
    return e.op("Mul", e.op("Sign", x), e.op("Add", whole, e.cast(rises, x.type)))


@rewrites("Expm1")
def _expm1(e: OnnxExporter, x: Tensor) -> Tensor:
    """Near zero, tanh(x / 2) * (exp(x) + 1) loses no digits."""
    power = e.op("Exp", x)
    return e.op("Mul", e.op("Tanh", _op(e, "Mul", x, 0.5)), _op(e, "Add", power, 1))


@rewrites("Log1p")
def _log1p(e: OnnxExporter, x: Tensor) -> Tensor:
    return e.cast(e.op("Log", _op(e, "Add", e.cast(x, FLOAT64), 1)), x.type)


@rewrites("Hypot")
def _hypot(e: OnnxExporter, *sides: Tensor) -> Tensor:
    a, b = (e.cast(side, FLOAT64) for side in sides)
    return e.cast(e.op("Sqrt", e.op("Add", e.op("Mul", a, a), e.op("Mul", b, b))), sides[0].type)


@rewrites("Atan2")
def _atan2(e: OnnxExporter, y: Tensor, x: Tensor) -> Tensor:
    def is_negative(value: Tensor) -> Tensor:
        """The reciprocal tells the sign of a zero."""
        return _op(e, "Less", e.op("Add", value, e.op("Reciprocal", value)), 0)

    rise, run = e.op("Abs", y), e.op("Abs", x)
    slope = e.op("Where", e.op("Equal", rise, run), e.op("Sign", rise), e.op("Div", rise, run))
    angle = e.op("Atan", slope)
    angle = e.op("Where", is_negative(x), e.op("Sub", e.like(math.pi, x), angle), angle)
    return e.op("Where", is_negative(y), e.op("Neg", angle), angle)


@rewrites(*REDUCTIONS)
def _reduce(e: OnnxExporter, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Any:
    op, axes = e.node.op, given(axes)
    if op == "ReduceMean" and x.dtype is not None and not is_float(x.dtype):
        total = e.op("ReduceSum", e.cast(x, INT64), axes, **attrs)
        count = Numbers(e, e.op("Size", x)) // Numbers(e, e.op("Size", total)).at_least(1)
        return e.cast(e.op("Div", total, count.at_least(1).tensor), x.type)
    if axes is None and attrs["noop_with_empty_axes"]:
        is_plain = op in ("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin")
        return x if is_plain else e.op(op, e.unsqueeze(x, 0), e.ints([0]), keepdims=0)
    if axes is not None and axes.constant is not None:
        named = axes.ints() if x.shape is None else [axis % x.rank for axis in axes.ints()]
        axes = e.ints(sorted(set(named)))
    if axes is None or axes.is_static:
        attrs["noop_with_empty_axes"] = 0
    return e.keep(x, axes and e.reshape(axes, [-1]), **attrs)


# The integer arithmetic of quantised recurrent layers, as in ops/fixed_point.py.


def _power_of_two(e: OnnxExporter, exponent: Numbers) -> Numbers:
    table = e.ints([2**n for n in range(63)])
    return Numbers(e, e.op("Gather", table, exponent.at_least(0).at_most(62).tensor))


def _shifted_down(e: OnnxExporter, x: Numbers, places: Numbers | int) -> Numbers:
    divisor = _power_of_two(e, places) if isinstance(places, Numbers) else 2**places
    return (x - x % divisor) // divisor


def _halved(e: OnnxExporter, x: Numbers, times: Numbers) -> Tensor:
    divisor = _power_of_two(e, times)
    return e.cast(((x + (x < 0).choose(-1, 1) * (divisor // 2)) // divisor).tensor, INT32)


@rewrites("Rescale")
def _rescale(e: OnnxExporter, *operands: Tensor) -> Tensor:
    x, multiplier, shift = (numbers(e, operand) for operand in operands)
    doubled = numbers(e, e.cast((x * _power_of_two(e, shift)).tensor, INT32))
    return _halved(e, _shifted_down(e, doubled * multiplier + 2**30, 31), shift * -1)


@rewrites("RescaleLong")
def _rescale_long(e: OnnxExporter, *operands: Tensor) -> Tensor:
    x, multiplier, shift = (numbers(e, operand) for operand in operands)
    short = _shifted_down(e, multiplier + 2**15, 16).at_most(2**15 - 1)
    twice = _shifted_down(e, x * short, shift * -1 + 14)
    return e.cast(_shifted_down(e, twice + 1, 1).tensor, INT32)


@rewrites("RescaleDouble")
def _rescale_double(e: OnnxExporter, x: Tensor, mantissa: Tensor, exponent: Tensor) -> Tensor:
    factor = Tensor.of(np.ldexp(mantissa.data.astype(FLOAT64), exponent.data - 53))
    steps = e.op("RoundAway", e.op("Mul", e.cast(x, FLOAT64), factor))
    return e.cast(clamp(e, steps, -(2**30), 2**30), INT32)


@rewrites("ShiftRounded")
def _shift_rounded(e: OnnxExporter, x: Tensor, places: Tensor) -> Tensor:
    shift = numbers(e, places)
    doubled = e.cast((numbers(e, x) * _power_of_two(e, shift)).tensor, FLOAT64)
    return _halved(e, numbers(e, clamp(e, doubled, -(2**31), 2**31 - 1)), shift * -1)


@rewrites("ShiftDown")
def _shift_down(e: OnnxExporter, x: Tensor, places: Tensor) -> Tensor:
    return e.cast(_shifted_down(e, numbers(e, x), numbers(e, places)).tensor, INT32)


@rewrites("LeadingZeros")
def _leading_zeros(e: OnnxExporter, x: Tensor) -> Tensor:
    below = numbers(e, e.unsqueeze(x, -1)) % 2**32 < [2**n for n in range(32)]
    return e.op("ReduceSum", e.cast(below.tensor, INT32), e.ints([-1]), keepdims=0)


@rewrites("circle.Bitcast")
def _reinterpret(e: OnnxExporter, x: Tensor, *, to: DType) -> Tensor:
    """Integers by their arithmetic. Floats need BitCast, and so a late opset."""
    if x.type == to:
        return x
    if x in e.pairs:
        return e.op("circle.Bitcast", e.pairs[x], to=to)
    if x.type.kind == "c":
        raise NotSupported(COMPLEX)
    if to.kind == "c":
        e.pairs[e.node.outputs[0]] = e.op("circle.Bitcast", x, to=np.finfo(to).dtype)
        return e.node.outputs[0]
    old, new = (np.dtype(f"u{dtype.itemsize}") for dtype in (x.type, to))
    bits = e.cast(x, old) if x.type.kind in "iu" else e.op("BitCast", x, to=old)
    narrow, wide = sorted(map(stored_bits, (old, new)))
    if old != new:
        places = Tensor.of(np.arange(0, wide, narrow), _UINT64)
        whole = e.cast(e.unsqueeze(bits, -1) if new.itemsize < old.itemsize else bits, _UINT64)
        if new.itemsize < old.itemsize:
            bits = e.op("BitShift", whole, places, direction="RIGHT")
        else:
            parts = e.op("BitShift", whole, places, direction="LEFT")
            bits = e.op(
                "Sum",
                *e.emit("circle.Unpack", [parts], {"axis": -1, "parts": places.size}, places.size),
            )
    return e.cast(bits, to) if to.kind in "iu" else e.op("BitCast", e.cast(bits, new), to=to)


@rewrites("BitCast")
def _bit_cast(e: OnnxExporter, x: Tensor, *, to: DType) -> Tensor | list[Tensor]:
    return e.cast(x, to) if {x.type.kind, to.kind} <= {"i", "u"} else e.keep(x, to=to)
