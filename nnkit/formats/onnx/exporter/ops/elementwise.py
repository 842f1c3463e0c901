"""Export element-wise operators, activations and casts."""

import math
from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import COMPLEX, rewrites
from nnkit.graph.dtypes import FLOAT64, DType, is_float, stored_bits
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import reshaped
from nnkit.support.errors import NotSupported

_UINT64: DType = np.dtype(np.uint64)


rewrites("RoundedMul")(lambda e, a, b: e.op("Mul", a, b))
rewrites("IntegerPow")(lambda e, a, b: e.op("Pow", a, b))
rewrites("Remainder")(lambda e, a, b: e.op("Mod", a, b, fmod=1))
rewrites("Modulo")(lambda e, a, b: e.op("Mod", a, b))
rewrites("ShiftLeft")(lambda e, x, n: e.op("BitShift", x, n, direction="LEFT"))
rewrites("ShiftRight")(lambda e, x, n: e.op("BitShift", x, n, direction="RIGHT"))
rewrites("CastLike")(lambda e, x, like, **_: None if like.dtype is None else e.decompose_current())


def _op(e: OnnxExporter, op: str, x: Tensor, *others: Tensor | float) -> Tensor:
    return e.op(op, x, *(v if isinstance(v, Tensor) else e.like(v, x) for v in others))


@rewrites("Cast")
def _cast(e: OnnxExporter, x: Tensor, *, to: DType, **attrs: Any) -> Tensor | list[Tensor]:
    """Keep Cast's other attributes only for 8-bit floats, which they are about."""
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
    """Write as Where if the slope enlarges the input or the type lacks a kernel."""
    keeps_shape = one_way or (x.shape is not None and e.node.outputs[0].shape == x.shape)
    if keeps_shape and is_float(x.type) and x.type != FLOAT64:
        return None
    return e.op("Where", _op(e, "Less", x, 0), e.op("Mul", x, slope), x)


@rewrites("Clip")
def _clip(e: OnnxExporter, x: Tensor, *bounds: Tensor | None) -> list[Tensor]:
    return e.keep(x, *(bound and e.reshape(bound, ()) for bound in bounds))


@rewrites("Mod")
def _mod(e: OnnxExporter, a: Tensor, b: Tensor, *, fmod: int) -> Tensor | None:
    """Rewrite floored floats, which ONNX lacks, and truncated integers, which lose digits.

    onnxruntime truncates integers by way of float64.
    """
    if is_float(a.type):
        return None if fmod else e.op("FloorMod", a, b)
    return e.op("Sub", a, e.op("Mul", e.op("Div", a, b), b)) if fmod else None


@rewrites("BitShift")
def _bit_shift(e: OnnxExporter, x: Tensor, amount: Tensor, *, direction: str) -> Tensor | None:
    """Shift signed integers as unsigned ones. A negative one is inverted meanwhile."""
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
    """Round by the fraction, since adding a half would round up the float just below a half."""
    size = e.op("Abs", x)
    floor = e.op("Floor", size)
    rises = _op(e, "GreaterOrEqual", e.op("Sub", size, floor), 0.5)
    return e.op("Mul", e.op("Sign", x), e.op("Add", floor, e.cast(rises, x.type)))


@rewrites("Expm1")
def _expm1(e: OnnxExporter, x: Tensor) -> Tensor:
    """Write as tanh(x / 2) * (exp(x) + 1), which loses no digits near zero."""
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


@rewrites("circle.Bitcast")
def _reinterpret(e: OnnxExporter, x: Tensor, *, to: DType) -> Tensor:
    """Reinterpret integers by arithmetic. Floats need BitCast, and so a late opset."""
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
        wide_bits = e.cast(e.unsqueeze(bits, -1) if new.itemsize < old.itemsize else bits, _UINT64)
        if new.itemsize < old.itemsize:
            bits = e.op("BitShift", wide_bits, places, direction="RIGHT")
        else:
            parts = e.op("BitShift", wide_bits, places, direction="LEFT")
            bits = e.op(
                "Sum",
                *e.emit("circle.Unpack", [parts], {"axis": -1, "parts": places.size}, places.size),
            )
    return e.cast(bits, to) if to.kind in "iu" else e.op("BitCast", e.cast(bits, new), to=to)


@rewrites("BitCast")
def _bit_cast(e: OnnxExporter, x: Tensor, *, to: DType) -> Tensor | list[Tensor]:
    return e.cast(x, to) if {x.type.kind, to.kind} <= {"i", "u"} else e.keep(x, to=to)


@rewrites("circle.Select")
def _select(e: OnnxExporter, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    aligned = e.unsqueeze(condition, *range(condition.rank, if_true.rank))
    y = e.op("Where", aligned, if_true, if_false)
    return y if y.rank == if_true.rank == if_false.rank else reshaped(e, y, if_true.dims)
