"""Casts between element types."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT64,
    MINIFLOATS,
    POWER_OF_TWO,
    STRING,
    UINT8,
    Array,
    DType,
    integer_range,
    is_float,
    is_integer,
    is_narrow_float,
    stored_bits,
    type_name,
)
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError
from nnkit.support.text import quote

_ROUND_MODES = ("up", "down", "nearest")


@define("Cast", "any -> @to", "exact", traits=Trait.ALIGNS_OPERANDS)
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Shape:
    one_of("round_mode", round_mode, _ROUND_MODES)
    return x.dims


@cast.numpy_kernel
def _numpy_cast(x: Tensor, *, to: DType, saturate: int, round_mode: str) -> Array:
    if x.type == to:
        return x.data
    values = _parsed(x.data, to) if x.type == STRING else _native(x.data)
    if to == STRING:
        return np.array([_format_number(v) for v in values.ravel().tolist()], STRING).reshape(
            x.sizes
        )
    if values.dtype.kind == "c" and to.kind not in "cb":
        values = values.real
    if is_integer(to):
        return _wrapped(values, to)
    if not is_narrow_float(to):
        return values.astype(to)
    values = values if is_float(values.dtype) else values.astype(FLOAT32)
    if to.name == POWER_OF_TWO:
        return _exponents(values, saturate, round_mode).view(to)
    if saturate and to.name in MINIFLOATS:
        largest = float(np.array(MINIFLOATS[to.name].largest, UINT8).view(to))
        values = np.clip(values, -largest, largest)
    return values.astype(to)


@define("CastLike", "any T -> T", "exact")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Shape:
    one_of("round_mode", round_mode, _ROUND_MODES)
    return x.dims


@cast_like.decomposition
def _cast_like(t: Tracer, x: Tensor, like: Tensor, **attrs: Any) -> Tensor:
    return t.op("Cast", x, to=like.type, **attrs)


@define("BitCast", "any -> @to", "exact")
def bit_cast(x: Tensor, *, to: DType) -> Shape:
    """The same bits, read as another type of the same width."""
    if to == STRING or (x.dtype is not None and x.dtype == STRING):
        raise RuleError("type", "cannot reinterpret strings")
    if x.dtype is not None and stored_bits(x.dtype) != stored_bits(to):
        detail = (
            f"{type_name(x.dtype)} has {stored_bits(x.dtype)} bits and {type_name(to)} has "
            f"{stored_bits(to)}; they must be equally wide"
        )
        raise RuleError("type", "cannot reinterpret its input", detail)
    return x.dims


@bit_cast.decomposition
def _bit_cast(t: Tracer, x: Tensor, *, to: DType) -> Tensor:
    """What is no mere view: kernels count on every bool being 0 or 1."""
    return x if x.type == to else t.cast(t.op("BitCast", x, to=UINT8), BOOL)


@bit_cast.numpy_kernel
def _numpy_bit_cast(x: Tensor, *, to: DType) -> Array:
    return np.asarray(x.data.view(UINT8) != 0) if to == BOOL else x.data.view(to)


def _native(values: Array) -> Array:
    """The same values in one of NumPy's own types: ml_dtypes lacks casts between some of its."""
    if is_narrow_float(values.dtype):
        return values.astype(FLOAT32)
    return values.astype(INT8) if values.dtype.kind == "V" else values


def _wrapped(values: Array, to: DType) -> Array:
    """A float becomes a narrow integer by way of int64, so that it wraps as on other backends."""
    if is_float(values.dtype) and to.itemsize < 8:
        values = values.astype(INT64)
    if to.kind != "V":
        return values.astype(to)
    low, high = integer_range(to)
    return np.asarray(values.astype(UINT8) & (high - low)).view(to)


def _exponents(values: Array, saturate: int, round_mode: str) -> Array:
    """The codes of float8_e8m0fnu, which stand for 2**(code - 127)."""
    size, least = np.abs(values.astype(FLOAT64)), 2.0**-127
    fraction, exponent = np.frexp(np.clip(size, least, 2.0**128))
    up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    codes = np.minimum(exponent + 126 + up, 254 if saturate else 255)
    return np.where(size >= (0 if saturate else least), codes, 255).astype(UINT8)


def _format_number(value: float) -> str:
    """As onnxruntime writes numbers."""
    if isinstance(value, int):
        return str(int(value))
    return "NaN" if math.isnan(value) else f"{value:.8g}".replace("inf", "INF")


def _parsed(texts: Array, to: DType) -> Array:
    parse, dtype = (_parse_integer, np.dtype(np.uint64)) if is_integer(to) else (float, FLOAT64)
    values = np.empty(texts.size, dtype)
    for position, text in enumerate(texts.flat):
        try:
            values[position] = parse(text)
        except (ValueError, OverflowError):
            summary = (
                f"cannot read {quote(text)} as {'an integer' if is_integer(to) else 'a number'}"
            )
            raise RuleError("operand-value", summary) from None
    return values.reshape(texts.shape)


def _parse_integer(text: str) -> float:
    """The low 64 bits. Going by way of a float would round a long integer."""
    with suppress(ValueError):
        return int(text) % 2**64
    return int(float(text)) % 2**64
