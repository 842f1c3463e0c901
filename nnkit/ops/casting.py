"""Casts between element types."""

from typing import Any

from nnkit.graph.dims import Shape
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import BOOL, STRING, UINT8, DType, stored_bits, type_name
from nnkit.ops.checks import one_of
from nnkit.ops.operator import define
from nnkit.ops.trace import Tracer
from nnkit.support.errors import RuleError

_ROUND_MODES = ("up", "down", "nearest")


@define("Cast", "any -> @to", "exact")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Shape:
    one_of("round_mode", round_mode, _ROUND_MODES)
    return x.dims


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
