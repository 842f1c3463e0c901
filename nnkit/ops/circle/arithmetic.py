"""Circle's arithmetic that ONNX lacks: floored division, complex numbers and reinterpreted bits."""

from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import BOOL, FLOAT32, STRING, Array, DType, is_float, stored_bits, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_rank, has_shape
from nnkit.ops.core.composite import define_composite, vector
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import Primitive, elementwise_composite, primitives
from nnkit.support.errors import NotSupported, RuleError

primitives(
    {
        "Atan2": Primitive("F F -> F", np.arctan2, "LANEWISE2(atan2, {0}, {1})"),
        "Hypot": Primitive("F F -> F", np.hypot, "LANEWISE2(hypot, {0}, {1})"),
    }
)


def _remainder(t: Tracer, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """What a truncating division leaves, and where that has not the divisor's sign."""
    rest, zero = t.op("Mod", a, b, fmod=1), t.like(0, a)
    opposed = t.op("Xor", t.op("Less", rest, zero), t.op("Less", b, zero))
    return rest, t.op("And", opposed, t.op("NotEqual", rest, zero))


@elementwise_composite("FloorDiv", "N N -> N")
def _floor_div(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    quotient = t.op("Div", a, b)
    if is_float(a.type):
        return t.op("Floor", quotient)
    return t.op("Sub", quotient, t.cast(_remainder(t, a, b)[1], a.type))


@elementwise_composite("FloorMod", "N N -> N")
def _floor_mod(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    rest, opposed = _remainder(t, a, b)
    return t.op("Where", opposed, t.op("Add", rest, b), rest)


@elementwise_composite("circle.RightShift", "I I -> I")
def _right_shift(t: Tracer, x: Tensor, shift: Tensor) -> Tensor:
    """The shift is clamped to the type's width, and a sign is kept."""
    bounded = t.op("Clip", shift, t.like(0, x), t.like(stored_bits(x.type) - 1, x))
    return t.op("BitShift", x, bounded, direction="RIGHT")


@define("circle.Bitcast", "any -> @to", "exact")
def reinterpret(x: Tensor, *, to: DType) -> Shape:
    """The same bytes as another type. A narrower one adds a last axis, and a wider one takes it."""
    for dtype in (x.type, to):
        if dtype in (STRING, BOOL) or stored_bits(dtype) < 8:
            raise NotSupported(f"is not supported on the type {type_name(dtype)}")
    old, new = x.type.itemsize, to.itemsize
    if old >= new:
        return x.dims if old == new else (*x.dims, old // new)
    has_shape(x, "the input", (*x.dims[:-1], new // old))
    return x.dims[:-1]


@reinterpret.numpy_kernel
def _numpy_reinterpret(x: Tensor, *, to: DType) -> Array:
    shape: Any = reinterpret.rule(x, to=to)
    return np.ravel(x.data).view(to).reshape(shape)


def _parts(t: Tracer, x: Tensor) -> list[Tensor]:
    if x.type.kind != "c":
        detail = f"the input is {type_name(x.type)}; it must be complex"
        raise RuleError("type", "has an input of the wrong type", detail)
    pairs = t.op("circle.Bitcast", x, to=np.finfo(x.type).dtype)
    return t.emit("circle.Unpack", [pairs], {"axis": -1, "parts": 2}, 2)


@define_composite("circle.ComplexPart", "any -> float", "exact")
def _complex_part(t: Tracer, x: Tensor, *, part: str) -> Tensor:
    real, imaginary = _parts(t, x)
    return (
        t.op("Hypot", real, imaginary) if part == "abs" else real if part == "real" else imaginary
    )


@define_composite("circle.Rfft2D", "F int! -> complex64")
def _real_fft_2d(t: Tracer, x: Tensor, lengths: Tensor) -> Tensor:
    """Over the last two axes, each cut or padded to its length. Half of the last is kept."""
    has_rank(x, "the input", 2)
    has_shape(lengths, "the list of lengths", (2,))
    at_least("lengths", lengths.values(), 1, "operand-value")
    down, across = (vector([length]) for length in lengths.values())
    signal = t.unsqueeze(t.cast(x, FLOAT32), x.rank)
    rows = t.op("DFT", signal, across, t.ints(x.rank - 1), onesided=1, exact=True)
    trivial = x.dims[-2] == 1 and down.values() == [1]
    spectrum = rows if trivial else t.op("DFT", rows, down, t.ints(x.rank - 2), exact=True)
    return t.op("circle.Bitcast", spectrum, to=np.dtype(np.complex64))
