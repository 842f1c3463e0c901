"""More element-wise operators: trigonometry, remainders, bits and the rarer activations."""

from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT64, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import broadcast, one_of
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import Primitive, affine, elementwise_composite, library, primitives

primitives(
    {
        "Tan": library(np.tan, "tan"),
        "Asin": library(np.arcsin, "asin"),
        "Acos": library(np.arccos, "acos"),
        "Atan": library(np.arctan, "atan"),
        "Sinh": library(np.sinh, "sinh"),
        "Cosh": library(np.cosh, "cosh"),
        "Asinh": library(np.arcsinh, "asinh"),
        "Acosh": library(np.arccosh, "acosh"),
        "Atanh": library(np.arctanh, "atanh"),
        "Remainder": Primitive(
            "N N -> N", np.fmod, "LANEWISE2(fmod, {0}, {1})", "REMAINDER({0}, {1})"
        ),
        "Modulo": Primitive("N N -> N", np.mod, "modulo({0}, {1})", "MODULO({0}, {1})"),
        "BitwiseAnd": Primitive("I I -> I", np.bitwise_and, integer="{0} & {1}"),
        "BitwiseOr": Primitive("I I -> I", np.bitwise_or, integer="{0} | {1}"),
        "BitwiseXor": Primitive("I I -> I", np.bitwise_xor, integer="{0} ^ {1}"),
        "BitwiseNot": Primitive("I -> I", np.invert, integer="~{0}"),
        "ShiftLeft": Primitive("I I -> I", np.left_shift, integer="SHIFT_LEFT({0}, {1})"),
        "ShiftRight": Primitive("I I -> I", np.right_shift, integer="SHIFT_RIGHT({0}, {1})"),
    }
)


@define("Mod", "N N -> N", "elementwise")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Shape:
    """The result has the sign of `b`, or with `fmod`, of `a`. An integer modulo 0 is 0."""
    one_of("fmod", fmod, (0, 1))
    return broadcast(a.dims, b.dims)


mod.decomposition(lambda t, a, b, fmod: t.op("Remainder" if fmod else "Modulo", a, b))


@define("BitShift", "I I -> I", "elementwise")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Shape:
    one_of("direction", direction, ("LEFT", "RIGHT"))
    return broadcast(x.dims, amount.dims)


bit_shift.decomposition(lambda t, x, n, direction: t.op(f"Shift{direction.title()}", x, n))


@elementwise_composite("IsInf", "F -> bool")
def _is_inf(t: Tracer, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        x = t.op("Abs", x)
    wanted = np.inf if detect_positive else -np.inf if detect_negative else np.nan
    return t.op("Equal", x, t.like(wanted, x))


@elementwise_composite("Mean", "F F?* -> F")
def _mean(t: Tracer, *operands: Any) -> Tensor:
    total = t.op("Sum", *operands)
    return t.op("Div", total, t.like(len(operands), total))


@elementwise_composite("Selu")
def _selu(
    t: Tracer, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return affine(t, t.op("Elu", x, alpha=alpha), gamma, 0)


@elementwise_composite("Celu")
def _celu(t: Tracer, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    below = t.op("Expm1", t.op("Div", t.op("Min", x, t.like(0, x)), t.like(alpha, x)))
    return t.op("Add", t.op("Relu", x), affine(t, below, alpha, 0))


@elementwise_composite("Mish")
def _mish(t: Tracer, x: Tensor) -> Tensor:
    return t.op("Mul", x, t.op("Tanh", t.op("Softplus", x)))


@elementwise_composite("Swish")
def _swish(t: Tracer, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return t.op("Mul", x, t.op("Sigmoid", affine(t, x, alpha, 0)))


@elementwise_composite("Shrink", "N -> N")
def _shrink(t: Tracer, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if is_float(x.type) else t.cast(x, FLOAT64)
    above = t.op("Greater", real, t.like(lambd, real))
    y = t.op("Where", above, affine(t, real, 1, -bias), t.like(0, real))
    below = t.op("Less", real, t.like(-lambd, real))
    return t.cast(t.op("Where", below, affine(t, real, 1, bias), y), x.type)
