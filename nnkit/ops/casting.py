"""Casts between element types."""

from typing import Any

from nnkit.graph.dims import Shape
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import DType
from nnkit.ops.checks import one_of
from nnkit.ops.operator import define
from nnkit.ops.trace import Tracer


@define("Cast", "any -> @to", "exact")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Shape:
    one_of("round_mode", round_mode, ("up", "down", "nearest"))
    return x.dims


@define("CastLike", "any T -> T", "exact")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Shape:
    return x.dims


@cast_like.decomposition
def _cast_like(t: Tracer, x: Tensor, like: Tensor, **attrs: Any) -> Tensor:
    return t.op("Cast", x, to=like.type, **attrs)
