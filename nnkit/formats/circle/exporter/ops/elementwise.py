"""Export element-wise operators, activations and casts."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.litert_support import BUILTIN_OF
from nnkit.formats.circle.exporter.registry import RULES, NoKernel, rule
from nnkit.formats.circle.exporter.xnnpack import suits_xnnpack
from nnkit.graph.dims import product
from nnkit.graph.dtypes import BOOL, FLOAT32, INT32, integer_range, is_float, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.composite import reshaped, vector
from nnkit.ops.math.elementwise import affine, clamp
from nnkit.support.errors import NotSupported

_BUILTIN_OF = {
    **BUILTIN_OF,
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "RoundedMul": "MUL",
    "Xor": "NOT_EQUAL",
}
_CLAMPS: dict[tuple[float, float], str] = {
    (0, math.inf): "RELU",
    (0, 6): "RELU6",
    (-1, 1): "RELU_N1_TO_1",
}
_POWERS = {0.5: "Sqrt", -0.5: "Rsqrt", -1: "Reciprocal"}
_MAX_AXES = {"ADD": 6, "SUB": 6, "MUL": 6}  # that a kernel broadcasts over; the others take 4


def write_broadcasting(
    w: CircleExporter, name: str, operands: Sequence[Tensor], y: Tensor
) -> Tensor:
    """Write a builtin that broadcasts. Past its rank, axes that broadcast alike are merged."""
    if len(operands) == 1 or y.shape is None or y.rank <= _MAX_AXES.get(name, 4):
        return w.write(name, operands, y)
    shapes = [(1,) * (y.rank - x.rank) + x.dims for x in operands]
    axes = [axis for axis in range(y.rank) if y.dims[axis] != 1]
    runs = [[*run] for _, run in itertools.groupby(axes, lambda a: [s[a] == 1 for s in shapes])]
    if len(runs) > 4 or not y.is_static:
        sizes = w.sizes_of(operands[0])
        for x in operands[1:]:
            like = Tensor("", INT32, (max(sizes.size, x.rank),))
            both = [sizes, w.sizes_of(x)]
            sizes = w.vector(y.dims) if y.is_static else w.write("BROADCAST_ARGS", both, like)
        flat = [w.reshape(w.op("Expand", x, sizes), [-1]) for x in operands]
        return w.write("RESHAPE", [w.write(name, flat, replace(y, shape=flat[0].shape)), sizes], y)
    *merged, shape = ([product(s[a] for a in run) for run in runs] for s in (*shapes, y.dims))
    parts = [reshaped(w, x, dims) for x, dims in zip(operands, merged, strict=True)]
    return w.copy(w.write(name, parts, replace(y, shape=tuple(shape))), y)


def _as_builtin(w: CircleExporter, y: Tensor, *operands: Tensor, **_: Any) -> Tensor:
    return write_broadcasting(w, _BUILTIN_OF[w.node.op], operands, y)


@rule("Where")
def _where(w: CircleExporter, y: Tensor, *operands: Tensor) -> Tensor:
    return write_broadcasting(w, "SELECT_V2", operands, y)


@rule("Max", "Min")
def _max_min(w: CircleExporter, y: Tensor, *operands: Tensor) -> Tensor | None:
    return _as_builtin(w, y, *operands) if len(operands) == 2 else None


@rule("Relu")
def _relu(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    return _as_builtin(w, y, x) if x.quant or is_float(x.type) else w.op("Max", x, w.like(0, x))


@rule("Abs")
def _abs(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    if x.quant or is_float(x.type):
        return _as_builtin(w, y, x)
    return x if x.type.kind == "u" else w.op("Max", x, w.op("Neg", x))


@rule("Sign")
def _sign(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor | None:
    """Written as comparisons, since SIGN turns NaN into 0."""
    if x.quant:
        return None
    above, below = (w.op(op, x, w.like(0, x)) for op in ("Greater", "Less"))
    return w.op("Where", above, w.like(1, x), w.op("Where", below, w.like(-1, x), x))


@rule("PRelu")
def _prelu(w: CircleExporter, y: Tensor, x: Tensor, slope: Tensor, **_: Any) -> Tensor:
    if w.lacks("PRELU", x):
        return w.op("Add", w.op("Relu", x), w.op("Mul", w.op("Min", x, w.like(0, x)), slope))
    if x.quant or (is_float(x.type) and y.rank <= 4):
        return _as_builtin(w, y, x, slope)
    return w.op("Where", w.op("Less", x, w.like(0, x)), w.op("Mul", x, slope), x)


@rule("HardSwish")
def _hard_swish(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    if w.lacks("HARD_SWISH", x):
        return w.op("Mul", x, affine(w, clamp(w, affine(w, x, 1, 3), 0, 6), 1 / 6, 0))
    return _as_builtin(w, y, x)


@rule("Ceil")
def _ceil(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    return (
        w.op("Neg", w.op("Floor", w.op("Neg", x))) if w.lacks("CEIL", x) else _as_builtin(w, y, x)
    )


@rule("LeakyRelu")
def _leaky_relu(w: CircleExporter, y: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    return w.write("LEAKY_RELU", [x], y, alpha=alpha)


@rule("Elu")
def _elu(w: CircleExporter, y: Tensor, x: Tensor, *, alpha: float) -> Tensor | None:
    if alpha == 1:
        return _as_builtin(w, y, x)
    if x.quant or not suits_xnnpack(w, x):
        return None
    below = w.op("Elu", w.op("Min", x, w.like(0, x)))
    return w.op("Add", w.op("Relu", x), affine(w, below, alpha, 0))


@rule("Softplus")
def _softplus(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor | None:
    """Use the series of log(1 + u) = 2 atanh(u / (2 + u)), which needs no SELECT for small u."""
    if x.quant or not suits_xnnpack(w, x):
        return None
    u = w.op("Exp", w.op("Neg", w.op("Abs", x)))
    ratio = w.op("Div", u, affine(w, u, 1, 2))
    series = _polynomial(w, w.op("Mul", ratio, ratio), [2 / n for n in range(3, 15, 2)])
    return w.op("Add", w.op("Relu", x), w.op("Mul", ratio, affine(w, series, 1, 2)))


@rule("Gelu")
def _gelu(w: CircleExporter, y: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    return w.write("GELU", [x], y, approximate=approximate == "tanh")


@rule("Pow", "IntegerPow")
def _pow(w: CircleExporter, y: Tensor, x: Tensor, exponent: Tensor) -> Tensor | None:
    if x.quant or exponent.quant:
        return None
    single = exponent.constant is not None and exponent.size == 1 and exponent.rank <= x.rank
    power = exponent.data.item() if single else None
    if power in (1, 2, 3, 4):
        return reduce(partial(w.op, "Mul"), [x] * int(power))
    if power in _POWERS and suits_xnnpack(w, x):  # it lacks POW
        return w.op(_POWERS[power], x)
    if not is_float(x.type) and is_float(exponent.type):
        return w.cast(w.op("Pow", w.cast(x, FLOAT32), exponent), x.type)
    return write_broadcasting(w, "POW", [x, w.cast(exponent, x.type)], y)


@rule("Clip")
def _clip(w: CircleExporter, y: Tensor, x: Tensor, *bounds: Tensor | None) -> Tensor | None:
    if any(b is not None and (b.constant is None or b.quant) for b in bounds):
        return None
    lower, upper = first_operands(bounds, 2)
    low = -math.inf if lower is None else lower.data.item()
    high = math.inf if upper is None else upper.data.item()
    if (
        (low, high) in _CLAMPS
        and (x.quant or is_float(x.type))
        and not (low and w.lacks("RELU_N1_TO_1", x))
    ):
        with suppress(NoKernel):
            return w.write(_CLAMPS[low, high], [x], y)
    if x.quant is None or y.quant is None or y.quant.per_channel:
        return None
    x = w.requantize(x, y)
    smallest, largest = integer_range(y.type)
    for name, bound, limit in ("MAXIMUM", low, smallest), ("MINIMUM", high, largest):
        steps = bound / y.quant.scale[0]
        stored = np.copysign(np.floor(abs(steps) + 0.5), steps) + y.quant.zero_point[0]
        if (stored := np.clip(stored, smallest, largest)) != limit:
            x = w.write(name, [x, replace(Tensor.of(stored, y.type), quant=y.quant)], y)
    return x


@rule("Cast")
def _cast(w: CircleExporter, y: Tensor, x: Tensor, **_: Any) -> Tensor:
    if x.dtype == y.dtype:
        return x
    old, new = (type_name(t.dtype) for t in (x, y))
    try:
        return w.write("CAST", [x], y, in_data_type=old.upper(), out_data_type=new.upper())
    except NoKernel:
        raise NotSupported(f"has no {w.job.format} kernel from {old} to {new}") from None


@rule("BitCast", "circle.Bitcast")
def _bit_cast(w: CircleExporter, y: Tensor, x: Tensor, **_: Any) -> Tensor:
    if BOOL in (x.type, y.type):
        return w.cast(x, y.type)
    return x if x.dtype == y.dtype else w.write("BITCAST", [x], y)


@rule("Requantize")
def _requantize(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    return w.requantize(w.dequantize(x) if x.constant and x.type.itemsize > 2 else x, y)


# Functions that have no builtin operator


def _polynomial(w: CircleExporter, x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Sum x, x², x³... times the coefficients, by Horner's rule."""
    y = affine(w, x, coefficients[-1], 0)
    for coefficient in coefficients[-2::-1]:
        y = w.op("Mul", affine(w, y, 1, coefficient), x)
    return y


def _near_zero(w: CircleExporter, x: Tensor, series: Sequence[float], elsewhere: Tensor) -> Tensor:
    """Use the power series for small x, where the closed form `elsewhere` would cancel.

    NaN takes the series too, since XNNPACK's EXP makes a number of it.
    """
    large = w.op("GreaterOrEqual", w.op("Abs", x), w.like(0.03, x))
    return w.op("Where", large, elsewhere, _polynomial(w, x, series))


def _erf(w: CircleExporter, x: Tensor) -> Tensor:
    """Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""
    t = w.op("Reciprocal", affine(w, w.op("Abs", x), 0.3275911, 1))
    tail = _polynomial(w, t, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429))
    size = affine(w, w.op("Mul", tail, w.op("Exp", w.op("Neg", w.op("Mul", x, x)))), -1, 1)
    gain = 2 / math.sqrt(math.pi)
    return _near_zero(w, x, (gain, 0, -gain / 3), _with_sign_of(w, x, size))


def _with_sign_of(w: CircleExporter, x: Tensor, size: Tensor) -> Tensor:
    return w.op("Where", w.op("Less", x, w.like(0, x)), w.op("Neg", size), size)


def _sqrt_one_minus_square(w: CircleExporter, x: Tensor) -> Tensor:
    return w.op("Sqrt", w.op("Mul", affine(w, x, -1, 1), affine(w, x, 1, 1)))


def _log(w: CircleExporter, x: Tensor) -> Tensor:
    """A logarithm that keeps infinity, for which XNNPACK's gives 88.4 on AVX2."""
    return w.op("Where", w.op("Equal", x, w.like(math.inf, x)), x, w.op("Log", x))


def _inverse_hyperbolic(w: CircleExporter, x: Tensor, offset: int) -> Tensor:
    """log(x + sqrt(x² + offset)). Far out, where x² could overflow, that is log(2x)."""
    root = w.op("Sqrt", affine(w, w.op("Mul", x, x), 1, offset))
    near, far = w.op("Log", w.op("Add", x, root)), affine(w, _log(w, x), 1, math.log(2))
    return w.op("Where", w.op("Less", w.op("Abs", x), w.like(1e3, x)), near, far)


def _asinh(w: CircleExporter, x: Tensor) -> Tensor:
    size = _inverse_hyperbolic(w, w.op("Abs", x), 1)
    return _near_zero(w, x, (1, 0, -1 / 6), _with_sign_of(w, x, size))


def _symmetric_part(w: CircleExporter, join: str, function: str, x: Tensor) -> Tensor:
    """(f(x) + f(-x)) / 2, or with `join` as Sub, (f(x) - f(-x)) / 2."""
    return affine(w, w.op(join, w.op(function, x), w.op(function, w.op("Neg", x))), 0.5, 0)


def _round_away(w: CircleExporter, x: Tensor) -> Tensor:
    floor = w.op("Floor", size := w.op("Abs", x))
    up = w.op("GreaterOrEqual", w.op("Sub", size, floor), w.like(0.5, x))
    return _with_sign_of(w, x, w.op("Add", floor, w.cast(up, x.type)))


def _remainder(w: CircleExporter, a: Tensor, b: Tensor) -> Tensor:
    return _with_sign_of(w, a, w.op("FloorMod", w.op("Abs", a), w.op("Abs", b)))


def _filled_like(w: CircleExporter, x: Tensor, value: float) -> Tensor:
    return w.op("Expand", w.like(value, x), vector(x.dims))


_EXPANSIONS: dict[str, Callable[..., Tensor]] = {
    "Reciprocal": lambda w, x: w.op("Div", w.like(1, x), x),
    "IsNaN": lambda w, x: w.op("NotEqual", x, x),
    "Erf": _erf,
    "Expm1": lambda w, x: _near_zero(w, x, (1, 1 / 2, 1 / 6), affine(w, w.op("Exp", x), 1, -1)),
    "Log1p": lambda w, x: _near_zero(w, x, (1, -1 / 2, 1 / 3), _log(w, affine(w, x, 1, 1))),
    "RoundAway": _round_away,
    "Tan": lambda w, x: w.op("Div", w.op("Sin", x), w.op("Cos", x)),
    "Asin": lambda w, x: w.op("Atan2", x, _sqrt_one_minus_square(w, x)),
    "Acos": lambda w, x: w.op("Atan2", _sqrt_one_minus_square(w, x), x),
    "Atan": lambda w, x: w.op("Atan2", x, _filled_like(w, x, 1)),
    "Sinh": lambda w, x: _symmetric_part(w, "Sub", "Expm1", x),
    "Cosh": lambda w, x: _symmetric_part(w, "Add", "Exp", x),
    "Atanh": lambda w, x: _symmetric_part(w, "Sub", "Log1p", x),
    "Asinh": _asinh,
    "Acosh": lambda w, x: _inverse_hyperbolic(w, x, -1),
    "Hypot": lambda w, a, b: w.op("Sqrt", w.op("Add", w.op("Mul", a, a), w.op("Mul", b, b))),
    "Modulo": lambda w, a, b: w.op("FloorMod", a, b),
    "Remainder": _remainder,
    "BitwiseNot": lambda w, x: w.op("BitwiseXor", x, Tensor.of(~np.zeros((), x.type))),
}


@rule(*_EXPANSIONS)
def _expand_function(w: CircleExporter, y: Tensor, *operands: Tensor) -> Tensor | None:
    return None if any(x.quant for x in operands) else _EXPANSIONS[w.node.op](w, *operands)


# The other element-wise operators that have a builtin are written as just that.
for _core in _BUILTIN_OF:
    if OPERATORS[_core].kind == "elementwise" and _core != "Sum":
        RULES.setdefault(_core, _as_builtin)
