"""Circle's element-wise operators, casts and reductions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit.formats.circle.table import builtin, same_as
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported

if TYPE_CHECKING:
    from nnkit.formats.circle.lower import CircleLowering

for _core in ("Add", "Sub", "Mul", "Div"):
    same_as(_core.upper(), _core, "left right", f"{_core}Options")

for _name, _core in {
    "POW": "Pow",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "SQUARED_DIFFERENCE": "SquaredDifference",
    "EQUAL": "Equal",
    "NOT_EQUAL": "NotEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
}.items():
    same_as(_name, _core, "left right")

for _core in [
    "Abs",
    "Neg",
    "Sign",
    "Sqrt",
    "Rsqrt",
    "Exp",
    "Log",
    "Sin",
    "Cos",
    "Floor",
    "Ceil",
    "Round",
    "Relu",
    "Tanh",
    "Elu",
]:
    same_as(_core.upper(), _core, "input")

same_as("LOGISTIC", "Sigmoid", "input")
same_as("HARD_SWISH", "HardSwish", "input")
same_as("LOGICAL_NOT", "Not", "input")
same_as("PRELU", "PRelu", "input alpha")
same_as("ADD_N", "Sum", "input*")
same_as("SELECT", "Select", "condition true false")
same_as("SELECT_V2", "Where", "condition true false")


@builtin("RELU6", "input")
@builtin("RELU_N1_TO_1", "input")
@builtin("RELU_0_TO_1", "input")
def _clamp(e: CircleLowering, x: Tensor) -> Tensor:
    return e.activate(x, e.node.op)


@builtin("SQUARE", "input")
def _square(e: CircleLowering, x: Tensor) -> Tensor:
    return e.op("Mul", x, x)


@builtin("LEAKY_RELU", "input", "LeakyReluOptions")
def _leaky_relu(e: CircleLowering, x: Tensor, *, alpha: float) -> Tensor:
    return e.op("LeakyRelu", x, alpha=alpha)


@builtin("GELU", "input", "GeluOptions")
def _gelu(e: CircleLowering, x: Tensor, *, approximate: bool) -> Tensor:
    return e.op("Gelu", x, approximate="tanh" if approximate else "none")


@builtin("CAST", "input", "CastOptions")
def _cast(e: CircleLowering, x: Tensor) -> Tensor:
    if e.output.dtype is None:
        raise NotSupported(f"cannot cast to {e.output.kind}")
    return e.op("Cast", x, to=e.output.dtype)


@builtin("QUANTIZE", "input")
@builtin("DEQUANTIZE", "input")
def _requantize(e: CircleLowering, x: Tensor) -> Tensor:
    """Besides its name's work, DEQUANTIZE widens float16 weights."""
    if e.output.quant:
        return e.op("Requantize", x)
    return _cast(e, e.op("Requantize", x))


def _reduction(name: str, core: str) -> None:
    @builtin(name, "input axes", "ReducerOptions")
    def spell(e: CircleLowering, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
        return e.op(core, x, axes, keepdims=int(keep_dims), noop_with_empty_axes=1)


_reduction("MEAN", "ReduceMean")
_reduction("SUM", "ReduceSum")
_reduction("REDUCE_PROD", "ReduceProd")
_reduction("REDUCE_MAX", "ReduceMax")
_reduction("REDUCE_MIN", "ReduceMin")
_reduction("REDUCE_ANY", "ReduceMax")
_reduction("REDUCE_ALL", "ReduceMin")
