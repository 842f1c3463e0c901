"""Element-wise operators. A row of `PRIMITIVES` is all that one needs to run on every backend.

The C expressions use the helpers of `kernels/source/include/math.h`. `real` must hold for a float
and for a vector of them, unless the operator takes or gives another type. None means that there is
no compiled form.
Integer arithmetic is unsigned where it may overflow, which OpenCL takes signed never to do.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, differ
from nnkit.graph.dtypes import FLOAT64, Array, is_float
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import surely
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import broadcast, broadcasts_to, has_shape, is_single, one_of
from nnkit.ops.core.registry import OPERATORS, Decomposition, Kind, Operator, Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError
from nnkit.support.text import listing


@dataclass(frozen=True)
class Primitive:
    signature: str
    numpy: Callable[..., Any]
    real: str | None = None
    integer: str | None = None
    kind: Kind = "elementwise"
    traits: Trait = Trait.NONE
    quantized_attrs: Mapping[str, Any] | None = None


def _both(signature: str, numpy: Callable[..., Any], expression: str) -> Primitive:
    return Primitive(signature, numpy, expression, expression)


def library(numpy: Callable[..., Any], name: str) -> Primitive:
    """A function of the C and OpenCL maths libraries, applied lane by lane."""
    return Primitive("F -> F", numpy, f"LANEWISE({name}, {{0}})")


def _divide(a: Array, b: Array) -> Any:
    """Integers truncate, and give 0 when divided by 0."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if is_float(base.dtype) or is_float(exponent.dtype):
        return np.power(base.astype(FLOAT64), exponent.astype(FLOAT64))
    integer = np.power(base.astype(np.uint64), exponent.astype(np.uint64)).astype(base.dtype)
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, integer)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), FLOAT64, x.size).reshape(x.shape)


def _round_away(x: Array) -> Any:
    integer = np.trunc(x)
    return integer + np.sign(x) * (np.abs(x - integer) >= 0.5)


_SUM = {"pot_scale_int16": False}  # whether int16 operands may be aligned by shifts alone

PRIMITIVES = {
    "Add": Primitive("N N -> N", np.add, "{0} + {1}", "(u64){0} + {1}", quantized_attrs=_SUM),
    "Sub": Primitive("N N -> N", np.subtract, "{0} - {1}", "(u64){0} - {1}", quantized_attrs=_SUM),
    "Mul": Primitive("N N -> N", np.multiply, "{0} * {1}", "(u64){0} * {1}"),
    "Div": Primitive("N N -> N", _divide, "{0} / {1}", "DIVIDE({0}, {1})"),
    "Pow": Primitive("N num -> N", _power, "LANEWISE2(pow, {0}, {1})"),
    "IntegerPow": Primitive("I int -> I", _power, integer="whole_power({0}, {1}, {1} < 0)"),
    "Max": Primitive("N N?* -> N", np.maximum, "maximum({0}, {1})", "MAX({0}, {1})"),
    "Min": Primitive("N N?* -> N", np.minimum, "minimum({0}, {1})", "MIN({0}, {1})"),
    "Neg": Primitive("N -> N", np.negative, "-{0}", "-(u64){0}"),
    "Abs": Primitive("N -> N", np.abs, "absolute({0})", "{0} < 0 ? -(u64){0} : {0}"),
    "Sign": Primitive("N -> N", np.sign, "signum({0})", "({0} > 0) - ({0} < 0)"),
    "Relu": Primitive(
        "N -> N", lambda x: np.maximum(x, 0), "relu({0})", "MAX({0}, 0)", traits=Trait.CLAMPS
    ),
    "PRelu": Primitive(
        "N N -> N",
        lambda x, slope: np.where(x < 0, x * slope, x),
        "pick({0} < 0.0f, {0} * {1}, {0})",
        "{0} < 0 ? (u64){0} * {1} : {0}",
    ),
    "Reciprocal": Primitive("F -> F", lambda x: 1 / x, "1.0f / {0}"),
    "Sqrt": library(np.sqrt, "sqrt"),
    "Exp": Primitive("F -> F", np.exp, "exponential({0})"),
    "Log": library(np.log, "log"),
    "Sigmoid": Primitive("F -> F", lambda x: np.exp(-np.logaddexp(0, -x)), "sigmoid({0})"),
    "Tanh": Primitive("F -> F", np.tanh, "hyperbolic_tangent({0})"),
    "Erf": Primitive("F -> F", _erf, "error_function({0})"),
    "Sin": library(np.sin, "sin"),
    "Cos": library(np.cos, "cos"),
    "Expm1": library(np.expm1, "expm1"),
    "Log1p": library(np.log1p, "log1p"),
    "Floor": library(np.floor, "floor"),
    "Ceil": library(np.ceil, "ceil"),
    "Round": library(np.rint, "rint"),
    "RoundAway": library(_round_away, "round"),
    "Equal": _both("T T -> bool", np.equal, "{0} == {1}"),
    "Less": _both("N N -> bool", np.less, "{0} < {1}"),
    "LessOrEqual": _both("N N -> bool", np.less_equal, "{0} <= {1}"),
    "Greater": _both("N N -> bool", np.greater, "{0} > {1}"),
    "GreaterOrEqual": _both("N N -> bool", np.greater_equal, "{0} >= {1}"),
    "IsNaN": Primitive("F -> bool", np.isnan, "{0} != {0}"),
    "Not": Primitive("bool -> bool", np.logical_not, integer="!{0}"),
    "And": Primitive("bool bool -> bool", np.logical_and, integer="{0} & {1}"),
    "Or": Primitive("bool bool -> bool", np.logical_or, integer="{0} | {1}"),
    "Xor": Primitive("bool bool -> bool", np.logical_xor, integer="{0} ^ {1}"),
    "Where": Primitive(
        "bool T T -> T",
        np.where,
        "{0} ? {1} : {2}",
        "{0} ? {1} : {2}",
        "moves",
        Trait.ALIGNS_OPERANDS,
    ),
}


def _broadcast_all(*operands: Tensor, **_: Any) -> Shape:
    return broadcast(*(operand.dims for operand in operands))


def _prelu_shape(x: Tensor, slope: Tensor, *, one_way: int = 0) -> Shape:
    """With `one_way`, as in ONNX, the slope may not enlarge the input."""
    if one_way:
        broadcasts_to(slope, "the slope", x.dims)
        return x.dims
    return _broadcast_all(x, slope)


def _numpy_elementwise(function: Callable[..., Any], *operands: Tensor, **_: Any) -> Any:
    return function(*(operand.data for operand in operands))


def _numpy_variadic(function: Callable[..., Any], *operands: Tensor) -> Any:
    return reduce(function, (operand.data for operand in operands))


def primitives(rows: dict[str, Primitive]) -> dict[str, Operator]:
    """Define operators from rows like those above."""
    PRIMITIVES.update(rows)
    operators = {}
    for name, row in rows.items():
        kernel = _numpy_variadic if "*" in row.signature else _numpy_elementwise
        rule = _prelu_shape if name == "PRelu" else _broadcast_all
        operators[name] = define(
            name, row.signature, row.kind, traits=row.traits, quantized_attrs=row.quantized_attrs
        )(rule)
        operators[name].numpy_kernel(partial(kernel, row.numpy))
    return operators


_OPERATORS = primitives(PRIMITIVES)


def primitive_of(op: str) -> Primitive | None:
    """An operator's row, if it has one."""
    operator = OPERATORS[op]  # imports its module, which adds the row
    return PRIMITIVES.get(operator.name)


def elementwise_composite(
    name: str, signature: str = "F -> F"
) -> Callable[[Decomposition], Decomposition]:
    """Define an element-wise operator by its decomposition, whose keywords are its attributes."""

    def register(decomposition: Decomposition) -> Decomposition:
        operator = define(name, signature, "elementwise", decomposition.__kwdefaults__)(
            _broadcast_all
        )
        return operator.decomposition(decomposition)

    return register


def _pairwise(op: str) -> Decomposition:
    return lambda t, *operands: reduce(lambda a, b: t.op(op, a, b), operands)


def _extreme(op: str, beats: str, t: Tracer, *operands: Tensor) -> Any:
    """A pair gets here only when its type has no compiled form, so it needs other operators."""
    if len(operands) != 2:
        return _pairwise(op)(t, *operands)
    a, b = operands
    return t.op("Where", t.op("Or", t.op(beats, a, b), t.op("NotEqual", a, a)), a, b)


_OPERATORS["Max"].decomposition(partial(_extreme, "Max", "Greater"))
_OPERATORS["Min"].decomposition(partial(_extreme, "Min", "Less"))
elementwise_composite("Sum", "N N?* -> N")(_pairwise("Add"))


def clamp_bounds(node: Node) -> tuple[float, float]:
    """The least and the greatest value that a Relu or a Clip lets through. May raise Unknown."""
    low, high = node.input(1), node.input(2)
    lowest = 0.0 if node.op == "Relu" else -math.inf
    return (
        float(low.data.item()) if low and low.size else lowest,
        float(high.data.item()) if high and high.size else math.inf,
    )


@define("Clip", "N N? N? -> N", "elementwise", traits=Trait.CLAMPS)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Shape:
    is_single(low, "the minimum")
    is_single(high, "the maximum")
    return x.dims


@clip.decomposition
def _clip(t: Tracer, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for op, bound in (("Max", low), ("Min", high)):
        x = x if bound is None else t.op(op, x, t.reshape(bound, ()))
    return x


@define("circle.Select", "bool T T -> T", "moves")
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Shape:
    """Circle's SELECT: no broadcasting, but a vector condition chooses along the first axis."""
    shape = if_true.dims
    if all(x.is_static and x.size == 1 for x in (condition, if_true, if_false)):
        return shape
    has_shape(if_false, "the second branch", shape)
    wanted = shape[:1] if condition.rank == 1 else shape if condition.rank else ()
    if len(wanted) != condition.rank or any(map(differ, condition.dims, wanted)):
        detail = (
            f"the condition is {listing(condition.dims)}; it must be {listing(shape)} like the "
            "branches, a scalar, or a vector as long as their first axis"
        )
        hint = "SELECT_V2 broadcasts as NumPy does"
        raise RuleError("shape", "has a condition that does not fit its branches", detail, hint)
    return shape


@select.decomposition
def _select(t: Tracer, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    aligned = t.unsqueeze(condition, *range(condition.rank, if_true.rank))
    return t.reshape(t.op("Where", aligned, if_true, if_false), if_true.sizes)


def affine(t: Tracer, x: Tensor, scale: float, offset: float) -> Tensor:
    x = x if surely(scale == 1) else t.op("Mul", x, t.like(scale, x))
    return x if surely(offset == 0) else t.op("Add", x, t.like(offset, x))


def clamp(t: Tracer, x: Tensor, low: float, high: float) -> Tensor:
    if x.type.kind == "i":  # the bounds may be those of a wider type
        low, high = max(low, np.iinfo(x.type).min), min(high, np.iinfo(x.type).max)
    return t.op("Clip", x, t.like(low, x), t.like(high, x))


@elementwise_composite("LeakyRelu")
def _leaky_relu(t: Tracer, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return t.op("PRelu", x, t.like(alpha, x))


@elementwise_composite("HardSigmoid")
def _hard_sigmoid(t: Tracer, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(t, affine(t, x, alpha, beta), 0, 1)


@elementwise_composite("HardSwish")
def _hard_swish(t: Tracer, x: Tensor) -> Tensor:
    return t.op("Mul", x, t.op("HardSigmoid", x, alpha=1 / 6))


@elementwise_composite("Elu")
def _elu(t: Tracer, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    below = t.op("Expm1", t.op("Min", x, t.like(0, x)))
    return t.op("Add", t.op("Relu", x), affine(t, below, alpha, 0))


@elementwise_composite("ThresholdedRelu")
def _thresholded_relu(t: Tracer, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return t.op("Where", t.op("Greater", x, t.like(alpha, x)), x, t.like(0, x))


@elementwise_composite("Softsign")
def _softsign(t: Tracer, x: Tensor) -> Tensor:
    return t.op("Div", x, affine(t, t.op("Abs", x), 1, 1))


@elementwise_composite("Softplus")
def _softplus(t: Tracer, x: Tensor) -> Tensor:
    return t.op("Add", t.op("Relu", x), t.op("Log1p", t.op("Exp", t.op("Neg", t.op("Abs", x)))))


@define("Gelu", "F -> F", "elementwise")
def gelu(x: Tensor, *, approximate: str = "none") -> Shape:
    one_of("approximate", approximate, ("none", "tanh"))
    return x.dims


@gelu.decomposition
def _gelu(t: Tracer, x: Tensor, *, approximate: str) -> Tensor:
    if approximate == "tanh":
        gain = math.sqrt(2 / math.pi)
        gate = t.op("Tanh", t.op("Mul", x, affine(t, t.op("Mul", x, x), 0.044715 * gain, gain)))
    else:
        gate = t.op("Erf", affine(t, x, math.sqrt(0.5), 0))
    return t.op("Mul", x, affine(t, gate, 0.5, 0.5))


@elementwise_composite("NotEqual", "T T -> bool")
def _not_equal(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    return t.op("Not", t.op("Equal", a, b))


@elementwise_composite("Rsqrt")
def _rsqrt(t: Tracer, x: Tensor) -> Tensor:
    return t.op("Reciprocal", t.op("Sqrt", x))


@elementwise_composite("SquaredDifference", "N N -> N")
def _squared_difference(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    difference = t.op("Sub", a, b)
    return t.op("Mul", difference, difference)
