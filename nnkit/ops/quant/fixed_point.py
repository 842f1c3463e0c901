"""Fixed-point arithmetic, step for step as LiteRT's kernels and gemmlowp do it.

A number with n integer bits is a signed integer of `bits` bits, whose other bits are the fraction.
The functions take `Ints`, so one definition serves both a table made now and a tensor at run time.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT64, INT16, INT32, INT64, Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import PRIMITIVES, Primitive, primitive_of, primitives
from nnkit.support.errors import NotSupported

LARGEST = 2**31 - 1


def round_away(x: Any) -> Any:
    return PRIMITIVES["RoundAway"].numpy(x)


def _halved(x: Array, times: Array) -> Any:
    """x / 2**times, with ties away from zero. More than 31 times gives 0."""
    return (times <= 31) * np.sign(x) * ((np.abs(x) + ((1 << times.astype(INT64)) >> 1)) >> times)


def _rescale(x: Array, multiplier: Array, shift: Any) -> Any:
    high = ((x << np.maximum(shift, 0)).astype(INT64) * multiplier + 2**30) >> 31
    return _halved(high, np.maximum(-shift, 0))


def _rescale_long(x: Array, multiplier: Array, shift: Array) -> Any:
    short = np.minimum((multiplier.astype(INT64) + 2**15) >> 16, 2**15 - 1)
    return (((x * short) >> (14 - shift)) + 1) >> 1


def _rescale_double(x: Array, mantissa: Array, exponent: Array) -> Any:
    factor = np.ldexp(mantissa.astype(FLOAT64), exponent - 53)
    return np.clip(round_away(x * factor), -(2**30), 2**30)


def _rescale_small(x: Array, high: Array, low: Array, exponent: Array) -> Any:
    return _rescale_double(x, high.astype(INT64) << 27 | low, exponent)


def _high_product(x: Array, multiplier: Array) -> Any:
    return (x.astype(INT64) * multiplier + 2**30) >> 32


def _shift(x: Array, places: Array) -> Any:
    doubled = np.clip(x.astype(INT64) << np.maximum(places, 0), -LARGEST - 1, LARGEST)
    return _halved(doubled, np.maximum(-places, 0))


def _leading_zeros(x: Array) -> Any:
    return 32 - np.frexp(x.astype(np.uint32))[1]


def _row(operands: str, numpy: Any, function: str) -> Primitive:
    arguments = ", ".join(f"{{{n}}}" for n in range(len(operands.split())))
    return Primitive(f"{operands} -> int32", numpy, integer=f"{function}({arguments})")


primitives(  # source/include/fixed_point.h says what each computes
    {
        "Rescale": _row("int32 int32 int32", _rescale, "rescale"),
        "RescaleLong": _row("int64 int32 int32", _rescale_long, "rescale_long"),
        "RescaleDouble": _row("int64 int64 int32", _rescale_double, "rescale_double"),
        "RescaleSmall": _row("int32 int32 int32 int32", _rescale_small, "rescale_halves"),
        "HighProduct": _row("int32 int32", _high_product, "high_product"),
        "ShiftRounded": _row("int32 int32", _shift, "shift_rounded"),
        "ShiftDown": _row("int32 int32", np.right_shift, "shift_down"),
        "LeadingZeros": _row("int32", _leading_zeros, "leading_zeros"),
        # Rescale's two roundings. The second shifts by 0 to 30 places and one more, and takes any
        # number that the first gives for a multiplier that is not negative.
        "DoubledHighProduct": Primitive(
            "int32 int32 -> int32",
            lambda x, m: _rescale(x, m, np.int32(0)),
            integer="rescale({0}, {1}, 0)",
        ),
        "ShiftAndHalve": Primitive(
            "int32 int32 -> int32",
            lambda x, n: _halved(x.astype(INT64), n + 1),
            integer="rounding_shift({0}, {1} + 1)",
        ),
    }
)


def fixed_point(factor: float) -> tuple[int, int]:
    """A factor as multiplier * 2**(shift - 31)."""
    if not abs(factor) < 2**30:
        raise NotSupported("has scales too far apart for integer arithmetic")
    fraction, shift = math.frexp(factor)
    multiplier = int(math.copysign(math.floor(abs(fraction) * 2**31 + 0.5), fraction))
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (multiplier, shift) if shift >= -31 else (0, 0)


@dataclass(frozen=True)
class Ints:
    """int32 values with arithmetic: an array, which is computed at once, or a traced tensor."""

    value: Any
    tracer: Tracer | None = None

    @classmethod
    def of(cls, values: Any) -> Ints:
        return values if isinstance(values, Ints) else cls(np.asarray(values, INT32))

    @property
    def tensor(self) -> Tensor:
        return self.value if isinstance(self.value, Tensor) else Tensor.of(self.value)

    def apply(self, op: str, *others: Ints | int) -> Ints:
        operands = [self, *map(Ints.of, others)]
        if tracer := next((x.tracer for x in operands if x.tracer), None):
            return Ints(tracer.op(op, *(x.tensor for x in operands)), tracer)
        row = primitive_of(op)
        assert row is not None
        with np.errstate(over="ignore"):
            found = np.asarray(row.numpy(*(x.value for x in operands)))
        return Ints(found if found.dtype == bool else found.astype(INT32))

    def __add__(self, other: Ints | int) -> Ints:
        return self.apply("Add", other)

    def __sub__(self, other: Ints | int) -> Ints:
        return self.apply("Sub", other)

    def __rsub__(self, other: int) -> Ints:
        return Ints.of(other) - self

    def __mul__(self, other: Ints | int) -> Ints:
        return self.apply("Mul", other)

    def __rshift__(self, places: Ints | int) -> Ints:
        return self.apply("ShiftDown", places)

    def __gt__(self, other: Ints | int) -> Ints:
        return self.apply("Greater", other)

    def choose(self, if_true: Ints | int, if_false: Ints | int) -> Ints:
        return self.apply("Where", if_true, if_false)

    def clamped(self, low: Ints | int, high: Ints | int) -> Ints:
        return self.apply("Max", low).apply("Min", high)

    def rescaled(self, multiplier: Ints | int, shift: Ints | int) -> Ints:
        return self.apply("Rescale", multiplier, shift)

    def scaled(self, factor: float) -> Ints:
        return self.rescaled(*fixed_point(factor))

    def times(self, other: Ints | int, bits: int = 32) -> Ints:
        """The fixed-point product, which has the integer bits of both factors."""
        return self.rescaled(other if bits == 32 else Ints.of(other) * 2 ** (32 - bits), 0)

    def shifted(self, places: Ints | int, bits: int = 32) -> Ints:
        """Times 2**places: saturated upwards, and rounded downwards."""
        result = self.apply("ShiftRounded", places)
        return result if bits == 32 else result.clamped(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    def headroom(self) -> Ints:
        """How often a positive number can double."""
        return self.apply("LeadingZeros") - 1


def constant(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    """A 16-bit constant is the 32-bit one, rounded again. One that is too large saturates."""
    integer = round(real * 2 ** (31 - integer_bits))
    return min(int(round_away(integer / 2 ** (32 - bits))), 2 ** (bits - 1) - 1)


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Ints:
    """A Taylor series about -1/8 for the last quarter, times e**-2**k for each higher bit."""
    one, fraction = constant(1, 0, bits), bits - 1 - integer_bits
    quarter = 1 << (fraction - 2)
    last = (x & (quarter - 1)) - quarter
    d = Ints.of(last).shifted(integer_bits, bits) + constant(1 / 8, 0, bits)
    square = d.times(d, bits)
    higher = square.times(square, bits).shifted(-2) + square.times(d, bits)
    series = d + (higher.times(constant(1 / 3, 0, bits), bits) + square).shifted(-1)
    centre = constant(math.exp(-1 / 8), 0, bits)
    y = (series.times(centre, bits) + centre).apply("Min", one)
    for k in range(-2, min(integer_bits, 5)):
        factor = constant(math.exp(-(2.0**k)), 0, bits)
        y = Ints((last - x) & (1 << (fraction + k)) != 0).choose(y.times(factor, bits), y)
    return Ints.of(np.where(x == 0, one, np.where(x < -(32 << fraction), 0, y.value)))


def _two_over_one_plus(x: Ints, bits: int) -> Ints:
    """2 / (1 + x) with two integer bits, for x in [0, 1): three steps of Newton's method."""
    half = (x >> 1) + constant(1 / 2, 0, bits)
    y = half.times(constant(-32 / 17, 2, bits), bits) + constant(48 / 17, 2, bits)
    for _ in range(3):
        y = y + y.times(constant(1, 2, bits) - half.times(y, bits), bits).shifted(2, bits)
    return y


def reciprocal(x: Ints, integer_bits: int) -> tuple[Ints, Ints]:
    """1 / x, for a positive x, as a fraction and the number of times to halve it."""
    room = x.headroom()
    above_one = (x.shifted(room) - 2**30) * 2
    return _two_over_one_plus(above_one, 32).shifted(1), (integer_bits - 1) - room


def inverse_root(x: Ints) -> tuple[Ints, Ints]:
    """1 / sqrt(x), for an integer x, as a multiplier and a shift. 0 counts as 1."""
    pairs = (x.apply("Max", 2).headroom() >> 1) - 1
    within = (pairs > -1).choose(x.shifted(pairs * 2), x >> 2)
    half, y = (within >> 1).shifted(-1), Ints.of(constant(1, 3))
    for _ in range(5):
        cube = y.times(y).times(y).shifted(6)
        y = (y.times(constant(3 / 2, 3)) - half.times(cube)).shifted(3)
    shift = pairs - 11
    multiplier = y.times(constant(math.sqrt(1 / 2))).shifted(shift.apply("Max", 0))
    return (x > 1).choose(multiplier, LARGEST), (x > 1).choose(shift.apply("Min", 0), 0)


def logarithm(x: Ints, integer_bits: int) -> Ints:
    """ln x with five integer bits, for x >= 1: half-octaves, and a rational fit between them."""
    root, fourth_root, unit = constant(math.sqrt(1 / 2)), 2 ** (1 / 4), constant(1, 6)
    room, room_below = x.headroom(), x.times(root).headroom()
    r = x.shifted(room).times(root).shifted(1).apply("Min", x.shifted(room_below))
    octaves = (((integer_bits - 1) - room) * unit + unit // 4).apply(
        "Max", (integer_bits - room_below) * unit - unit // 4
    )
    centre = constant(1 / fourth_root)
    mean, q = (r >> 1) + (centre + 1) // 2, (r - centre) * 2
    square = q.times(q)
    above = q.times(r) + q.times(square).times(constant(11 / 240 * fourth_root))
    inner = q + constant(2 / fourth_root - fourth_root) + square.times(constant(fourth_root / 20))
    below = mean.times(inner) + q.times(constant(fourth_root / 4))
    fraction = above.shifted(-6).times(_two_over_one_plus(below, 32).shifted(1))
    return (octaves.times(constant(math.log(2))) + fraction).shifted(1)


def every_value(dtype: Any) -> Array:
    """All values of a type of 8 or 16 bits as int32, in the order in which they index a table."""
    return np.arange(256 ** np.dtype(dtype).itemsize).astype(dtype).astype(INT32)


@cache
def _table16(function: str, integer_bits: int) -> Tensor:
    x = every_value(INT16)
    power = exp_of_negative(-np.abs(x), integer_bits + (function == "tanh"), 16)
    ratio = _two_over_one_plus(power, 16)
    if function == "tanh":
        return Tensor.of(np.sign(x) * (ratio - constant(1, 2, 16)).shifted(2, 16).value, INT16)
    y = ratio.shifted(1, 16).value
    return Tensor.of(np.where(x > 0, y, np.where(x < 0, 2**15 - 1 - y, 2**14)), INT16)


def logistic16(t: Tracer, x: Tensor, integer_bits: int = 3) -> Tensor:
    """An integer LSTM's gate, as int16 with no integer bits. LOGISTIC rounds otherwise."""
    return t.op("Gather", _table16("logistic", integer_bits), x)


def tanh16(t: Tracer, x: Tensor, integer_bits: int = 3) -> Tensor:
    """An integer LSTM's tanh, as int16 with no integer bits. TANH rounds otherwise."""
    return t.op("Gather", _table16("tanh", integer_bits), x)
