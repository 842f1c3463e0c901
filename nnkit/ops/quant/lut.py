"""Quantised functions of one operand, each as a table with an entry for every stored value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT64,
    UINT8,
    Array,
    DType,
    integer_range,
)
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.quant.fixed_point import Ints, every_value, fixed_point, inverse_root, round_away
from nnkit.ops.quant.requantize import parameters, quantized, scale_of, steps_of, stored_as
from nnkit.support.errors import NotSupported

RealFunction = Callable[[Array], Any]


@define("LookUp", "int -> @to", "elementwise")
def look_up(x: Tensor, *, table: Array, to: DType) -> Shape:
    """A function of one 8-bit or int16 value, which the passes make for the compiled kernels.

    `table` has an entry for every value, of the type `to`, which is as wide as x. A negative value
    counts back from its end.
    """
    return x.dims


@look_up.numpy_kernel
def _numpy_look_up(x: Tensor, *, table: Array, to: DType) -> Any:
    return table[x.data]


@dataclass(frozen=True)
class TableSpec:
    """The type that a table maps, and the scales and zero points of its input and output."""

    dtype: DType
    scale: Any
    zero: int
    new_scale: Any
    new_zero: int

    @property
    def steps(self) -> Array:
        return every_value(self.dtype) - self.zero


def sampled(m: TableSpec, function: RealFunction) -> Any:
    """A real function's table, worked out in the float type of the scales."""
    if m.dtype == INT16:
        return _interpolated(m, function)
    real = function(m.steps.astype(FLOAT32) * m.scale)
    return round_away(real * (1 / m.new_scale)) + m.new_zero


def _interpolated(m: TableSpec, function: RealFunction) -> Any:
    """512 straight pieces. Each start moves by half of the error at its piece's middle."""
    low, high = integer_range(INT16)
    first, last = m.scale * (low - m.zero), m.scale * (high - m.zero)
    gain = 2**16 / (m.new_scale * (high - m.new_zero) - m.new_scale * (low - m.new_zero))
    step = (last - first) / 512
    edges = first + np.arange(513).astype(step.dtype) * step
    values = function(edges) * gain
    starts, middles = round_away(values[:-1]), round_away(function(edges[:-1] + step / 2) * gain)
    errors = np.nan_to_num(round_away((values[1:] + starts) / 2) - middles, posinf=0, neginf=0)
    end = round_away(function(np.atleast_1d(last)) * gain)
    knots = np.clip([*(starts - round_away(errors / 2)), *end], low, high).astype(INT64)
    x = every_value(INT16)
    piece = 256 + (x >> 7)
    return knots[piece] + (((knots[piece + 1] - knots[piece]) * (x & 127) + 64) >> 7)


def _rounded(function: RealFunction) -> RealFunction:
    """In float32 and correctly rounded, which NumPy's own float32 functions are not."""
    return lambda x: np.asarray(function(x.astype(FLOAT64))).astype(FLOAT32)


_exp, _tanh = _rounded(np.exp), _rounded(np.tanh)


def _logistic_knots() -> Array:
    """logistic(i / 24) in 65536ths, each moved by half of the error of the straight piece."""
    curve = 2**16 / (1 + np.exp(-np.arange(513) / 48))
    starts, middles, ends = curve[:-1:2], curve[1::2], curve[2::2]
    knots: Array = round_away(starts + (middles - (starts + ends) / 2) / 2).astype(INT64)
    knots[-1] = 0xFFFF
    return knots


def _along_logistic(m: TableSpec, bits: int, limit: int) -> tuple[Array, Array]:
    """Each int16 input in 3 * 4096ths, and logistic(|input|) with `bits` between two knots."""
    if abs(math.log2(m.new_scale) + 15) > 1e-3 or m.zero or m.new_zero:
        raise NotSupported(
            "is supported on int16 only with no zero points and an output scale of 2^-15"
        )
    power, factor, shift = math.log2(m.scale) + 12, float(m.scale) * 3 * 4096, 0
    if abs(power - round(power)) < 1e-3 and 0 <= round(power) <= 9 - bits:
        factor = 3 << round(power)
    else:
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = 2 * factor, shift + 1
    x = (m.steps.astype(INT64) * int(min(factor, 2**31)) + (1 << shift >> 1)) >> shift
    knots, (piece, part) = _logistic_knots(), np.divmod(np.abs(x), 1 << bits)
    at = np.minimum(piece, 254)
    y = (knots[at] << bits) + part * (knots[at + 1] - knots[at])
    return x, np.where(piece > at, limit << bits, y)


def _logistic(m: TableSpec) -> Any:
    if m.dtype != INT16:
        return sampled(m, lambda x: 1 / (1 + _exp(-x)))
    x, y = _along_logistic(m, 9, 0xFFFE)
    return (np.where(x >= 0, y, 2**25 - 1 - y) + 2**9) >> 10


def _hyperbolic_tangent(m: TableSpec) -> Any:
    if m.dtype != INT16:
        return sampled(m, _tanh)
    x, y = _along_logistic(m, 8, 0xFFFF)
    return (np.where(x >= 0, y - 2**23, 2**23 - 1 - y) + 2**7) >> 8


def _hard_swish(m: TableSpec) -> Any:
    """x times a gate in [0, 1], all in 16 bits."""

    def short(factor: Any) -> tuple[int, int]:
        multiplier, shift = fixed_point(float(factor))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), shift

    if m.dtype == INT16:
        raise NotSupported("is not supported on quantised int16")
    x, fine = Ints.of(m.steps * 128), m.scale / 128
    gain, shift = short(fine / m.new_scale)
    slope, slope_shift = short(fine / np.float32(3 / 2**15))
    gate = x.shifted(max(slope_shift - 1, 0), 16).times(slope, 16).shifted(min(slope_shift, 1), 16)
    product = ((gate + 2**15) >> 1) * x.times(gain, 16)
    return product.apply("Div", 2**15).shifted(shift, 16).value + m.new_zero


def _gelu(m: TableSpec, approximate: str) -> Any:
    one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        erfc = _rounded(np.vectorize(math.erfc))
        return sampled(m, lambda x: 0.5 * x * erfc(x * -math.sqrt(0.5)))
    gain = math.sqrt(2 / math.pi)
    return sampled(m, lambda x: 0.5 * x * (1 + _tanh(gain * (x + 0.044715 * _rounded(_cube)(x)))))


def _cube(x: Array) -> Any:
    return x**3


def _log(m: TableSpec) -> Any:
    least = m.new_scale * (integer_range(m.dtype)[0] - m.new_zero)
    return sampled(m, lambda x: np.where(x > 0, _rounded(np.log)(x), least))


def _sqrt(m: TableSpec) -> Any:
    """LiteRT stops at a negative input. Here it counts as zero."""
    real = np.sqrt(np.maximum(m.steps, 0).astype(FLOAT32) * m.scale)
    return np.trunc(real / m.new_scale) + m.new_zero


def _rsqrt(m: TableSpec) -> Any:
    """LiteRT stops at a negative input. Here it counts as zero, and gives the largest value."""
    highest = integer_range(m.dtype)[1]
    if m.dtype == INT16:
        return sampled(m, lambda x: np.where(x > 0, 1 / np.sqrt(x), m.new_scale * highest))
    inverse, inverse_shift = inverse_root(Ints.of(np.maximum(m.steps, 1)))
    multiplier, shift = fixed_point(1 / float(np.sqrt(m.scale) * m.new_scale))
    steps = Ints.of(1).rescaled(inverse, inverse_shift + 20).rescaled(multiplier, shift - 20)
    return np.where(m.steps > 0, steps.value + m.new_zero, highest)


_TABLES: dict[str, Callable[..., Any]] = {
    "Sigmoid": _logistic,
    "Tanh": _hyperbolic_tangent,
    "HardSwish": _hard_swish,
    "Gelu": _gelu,
    "Elu": lambda m, alpha: sampled(m, lambda x: np.where(x < 0, alpha * _rounded(np.expm1)(x), x)),
    "Exp": lambda m: sampled(m, _exp),
    "Log": _log,
    "Sqrt": _sqrt,
    "Rsqrt": _rsqrt,
}


@lru_cache(maxsize=256)
def _table(op: str, mapping: TableSpec, **attrs: Any) -> Tensor:
    with np.errstate(all="ignore"):
        values = np.clip(_TABLES[op](mapping, **attrs), *integer_range(mapping.dtype))
        return Tensor.of(values.astype(mapping.dtype))


@quantized(*_TABLES)
def _look_up(t: Tracer, node: Node, x: Tensor, **attrs: Any) -> Tensor:
    source, output = node.operands[0], node.outputs[0]
    (scale, zero), (new_scale, new_zero) = parameters(source), parameters(output)
    if x.type != output.type or x.type not in (INT8, UINT8, INT16):
        raise NotSupported(f"is not supported from quantised {x.type.name} to {output.type.name}")
    mapping = TableSpec(x.type, np.float32(scale), zero, np.float32(new_scale), new_zero)
    return t.op("Gather", _table(node.op, mapping, **attrs), x)


@quantized("Abs")
def _abs(t: Tracer, node: Node, x: Tensor) -> Tensor:
    source, output = node.operands[0], node.outputs[0]
    steps = steps_of(t, x, source).apply("Abs").scaled(scale_of(source) / scale_of(output))
    return stored_as(t, steps.tensor, output)
