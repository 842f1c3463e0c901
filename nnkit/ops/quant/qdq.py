"""ONNX's quantisation operators, whose scales and zero points are operands.

They round as onnxruntime does: in float32, with ties to even.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, differ, product
from nnkit.graph.dtypes import (
    FLOAT32,
    INT32,
    POWER_OF_TWO,
    UINT8,
    DType,
    integer_range,
    is_float,
    type_name,
)
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import at_least, axis_of, broadcasts_to, has_shape, is_single, replaced
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import Primitive, clamp, primitives
from nnkit.ops.math.matmul import matmul
from nnkit.ops.nn.conv import CONV_ATTRS, conv
from nnkit.ops.quant.integer_matmul_conv import conv_integer
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import RuleError

# A product that no compiler fuses with the sum after it, which would move the next rounding's ties.
primitives({"RoundedMul": Primitive("F F -> F", lambda a, b: a * b + 0, "{0} * {1} + 0.0f")})


def _is_many(x: Tensor) -> bool:
    return differ(product(x.dims), 1)


def _check_grain(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int) -> None:
    """There is one scale for the tensor, for each index along the axis, or for each block of it."""
    at_least("block_size", [block_size], 0)
    with suppress(Unknown):
        if scale.rank < 2 and not _is_many(scale):
            return is_single(zero, "the zero point") if scale.size == 1 else None
        axis = axis_of(axis, x.rank)
        length = x.dims[axis]
        if block_size:
            has_shape(scale, "the scale", replaced(x.dims, axis, ceil_div(length, block_size)))
        else:
            has_shape(scale, "the scale", (length,))
        has_shape(zero, "the zero point", scale.dims)
    return None


def _aligned(
    t: Tracer, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The three, shaped to broadcast against each other."""
    if scale.size == 1:
        return x, t.reshape(scale, ()), zero and t.reshape(zero, ())
    axis %= x.rank
    length = x.sizes[axis]
    whole_blocks = block_size and length % block_size == 0

    def spread(each: Tensor) -> Tensor:
        if not block_size:
            return t.unsqueeze(each, *range(1, x.rank - axis))
        if whole_blocks:
            return t.unsqueeze(each, axis + 1)
        return t.op("Gather", each, Tensor.of(np.arange(length) // block_size), axis=axis)

    blocks = [*x.sizes[:axis], length // (block_size or 1), block_size, *x.sizes[axis + 1 :]]
    return t.reshape(x, blocks) if whole_blocks else x, spread(scale), zero and spread(zero)


def _shaped_like(t: Tracer, y: Tensor, x: Tensor) -> Tensor:
    """A needless Reshape would keep the nodes on its two sides from fusing."""
    return y if y.shape == x.shape else t.reshape(y, x.sizes)


def store(t: Tracer, steps: Tensor, zero: Tensor | None, dtype: DType, saturate: int = 1) -> Tensor:
    """Float32 steps away from the zero point, as the stored type."""
    steps = steps if is_float(dtype) else t.op("Round", steps)
    steps = steps if zero is None else t.op("Add", steps, t.cast(zero, FLOAT32))
    if is_float(dtype):
        return t.op("Cast", steps, to=dtype, saturate=saturate)
    return t.cast(clamp(t, steps, *integer_range(dtype)), dtype)


def centred(t: Tracer, x: Tensor, zero: Tensor | None) -> Tensor:
    """Stored values as float32 steps away from the zero point."""
    if zero is not None:
        exact = INT32 if x.type == INT32 else FLOAT32
        x = t.op("Sub", t.cast(x, exact), t.cast(zero, exact))
    return t.cast(x, FLOAT32)


@define("QuantizeLinear", "num num num? -> num", "exact", traits=Trait.QUANTIZES | Trait.KEEPS_AXES)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: DType | None = None,
    precision: DType | None = None,
) -> Tensor:
    _check_grain(x, scale, zero, axis, block_size)
    if precision is not None and not is_float(precision):
        detail = f"precision is {type_name(precision)}; it must be a float type"
        raise RuleError("attribute", "has an invalid precision", detail)
    dtype = output_dtype if output_dtype is not None else UINT8 if zero is None else zero.dtype
    if zero is not None and zero.dtype is not None and zero.dtype != dtype:
        detail = f"output_dtype is {type_name(dtype)} and the zero point {type_name(zero.dtype)}"
        raise RuleError("type", "mixes types", detail)
    if dtype is not None and (dtype.kind == "b" or dtype.itemsize > 2):
        raise RuleError("type", f"quantises to {type_name(dtype)}, which is no quantised type")
    return Tensor("", dtype, x.shape)


@quantize_linear.decomposition
def _quantize_linear(
    t: Tracer, x: Tensor, scale: Tensor, zero: Tensor | None = None, **attrs: Any
) -> Tensor:
    dtype, precision = quantize_linear.infer([x, scale, zero], attrs, 1)[0].type, attrs["precision"]
    if precision is None:
        divides = is_float(scale.type) and scale.type.name != POWER_OF_TWO
        precision = scale.type if divides else FLOAT32
    values, scale, zero = _aligned(t, x, scale, zero, attrs["axis"], attrs["block_size"])
    steps = t.cast(t.op("Div", t.cast(values, precision), t.cast(scale, precision)), FLOAT32)
    return _shaped_like(t, store(t, steps, zero, dtype, attrs["saturate"]), x)


@define(
    "DequantizeLinear", "N float N? -> float", "exact", traits=Trait.DEQUANTIZES | Trait.KEEPS_AXES
)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    _check_grain(x, scale, zero, axis, block_size)
    dtype = scale.dtype if output_dtype is None else output_dtype
    if dtype is not None and not (is_float(dtype) and dtype.itemsize > 1):
        hint = "set output_dtype to a float type of 16 bits or more"
        raise RuleError("type", f"dequantises to {type_name(dtype)}", hint=hint)
    return Tensor("", dtype, x.shape)


@dequantize_linear.decomposition
def _dequantize_linear(
    t: Tracer, x: Tensor, scale: Tensor, zero: Tensor | None = None, **attrs: Any
) -> Tensor:
    dtype = scale.type if attrs["output_dtype"] is None else attrs["output_dtype"]
    values, scale, zero = _aligned(t, x, scale, zero, attrs["axis"], attrs["block_size"])
    real = t.op("RoundedMul", centred(t, values, zero), t.cast(scale, FLOAT32))
    return _shaped_like(t, t.cast(real, dtype), x)


@define(
    "DynamicQuantizeLinear",
    "float32 -> uint8 float32 uint8",
    traits=Trait.QUANTIZES | Trait.KEEPS_AXES,
)
def dynamic_quantize_linear(x: Tensor) -> list[Shape | None]:
    return [x.shape, (), ()]


@dynamic_quantize_linear.decomposition
def _dynamic_quantize_linear(t: Tracer, x: Tensor) -> list[Tensor]:
    nought = t.like(0, x)
    low = t.op("Min", t.op("ReduceMin", x, keepdims=0), nought)
    span = t.op("Sub", t.op("Max", t.op("ReduceMax", x, keepdims=0), nought), low)
    step = t.op("Div", span, t.like(255, x))
    scale = t.op("Where", t.op("Equal", span, nought), t.like(1, x), step)
    zero = store(t, t.op("Div", t.op("Neg", low), scale), None, UINT8)
    return [store(t, t.op("Div", x, scale), zero, UINT8), scale, zero]


def check_lines(each: Tensor | None, role: str, x: Tensor, rows: bool) -> None:
    """One value, or one for each of a matrix's `rows`, or else for each of its columns."""
    if each is None or each.shape is None or not _is_many(each):
        return
    if x.rank < 2:
        is_single(each, role)
    elif each.rank == 1:
        has_shape(each, role, (x.dims[-2 if rows else -1],))
    else:
        broadcasts_to(each, role, replaced(x.dims, x.rank - (1 if rows else 2), 1))


def check_product(a: Tensor, b: Tensor, scales: list[Tensor], zeros: list[Tensor | None]) -> Shape:
    """The shape of a matrix product whose two sides have these scales and zero points."""
    for x, side, scale, zero in zip((a, b), ("left", "right"), scales, zeros, strict=True):
        check_lines(scale, f"the {side} side's scale", x, side == "left")
        check_lines(zero, f"the {side} side's zero point", x, side == "left")
    return matmul.infer([Tensor(shape=a.dims), Tensor(shape=b.dims)], {}, 1)[0].dims


def _by_line(t: Tracer, each: Tensor, rows: bool) -> Tensor:
    each = t.cast(each, FLOAT32)
    if each.size == 1 or each.rank == 1:
        return t.reshape(each, () if each.size == 1 else (-1, 1) if rows else (1, -1))
    return each


def product_scale(t: Tracer, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """What one step of the integer product a @ b is worth, shaped to broadcast against it."""
    scale = t.op("Mul", _by_line(t, a_scale, True), _by_line(t, b_scale, False))
    if scale.rank and min(a.rank, b.rank) == 1:
        return t.op("Squeeze", scale, t.ints([-2 if a.rank == 1 else -1]))
    return scale


@define("QLinearMatMul", "N F N N2 F N2 F N3 -> N3", "exact", traits=Trait.QUANTIZES)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Shape:
    is_single(y_scale, "the output's scale")
    is_single(y_zero, "the output's zero point")
    return check_product(a, b, [a_scale, b_scale], [a_zero, b_zero])


def requantize(t: Tracer, sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    """Sums whose steps are worth `scale`, in the output's scale and type."""
    factor = t.op("Div", scale, t.reshape(t.cast(y_scale, FLOAT32), ()))
    steps = t.op("Mul", t.cast(sums, FLOAT32), factor)
    return store(t, steps, t.reshape(y_zero, ()), y_zero.type)


@qlinear_matmul.decomposition
def _qlinear_matmul(t: Tracer, *operands: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if is_float(a.type) or is_float(b.type):
        left = centred(t, a, _by_line(t, a_zero, True))
        sums = t.op("MatMul", left, centred(t, b, _by_line(t, b_zero, False)))
    else:
        sums = t.op("MatMulInteger", a, b, a_zero, b_zero)
    return requantize(t, sums, product_scale(t, a, b, a_scale, b_scale), y_scale, y_zero)


@qlinear_matmul.cost
def _matmul_macs(y: Tensor, a: Tensor, *others: Tensor) -> Dim:
    return product(y.dims) * a.dims[-1]


@define(
    "QLinearConv",
    "I float32 I I2 float32 I2 float32 I3 int32? -> I3",
    "exact",
    CONV_ATTRS,
    traits=Trait.QUANTIZES,
)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attrs: Any,
) -> Any:
    is_single(x_scale, "the input's scale")
    is_single(y_scale, "the output's scale")
    is_single(y_zero, "the output's zero point")
    conv_integer.rule(x, weights, x_zero, weights_zero, **attrs)
    if weights_scale.shape is not None and _is_many(weights_scale):
        has_shape(weights_scale, "the filter's scale", weights.dims[:1])
    return conv.rule(x, weights, bias, **attrs)


@qlinear_conv.decomposition
def _qlinear_conv(t: Tracer, *operands: Any, **attrs: Any) -> Tensor:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, y_scale, y_zero = operands[:8]
    by_channel = [-1] + [1] * (0 if attrs["channels_last"] else x.rank - 2)
    sums = t.op("ConvInteger", x, weights, x_zero, weights_zero, **attrs)
    for bias in filter(None, operands[8:]):
        sums = t.op("Add", sums, t.reshape(bias, by_channel))
    scale = t.op("Mul", t.reshape(x_scale, ()), t.reshape(weights_scale, by_channel))
    return requantize(t, sums, scale, y_scale, y_zero)


@qlinear_conv.cost
def _conv_macs(y: Tensor, *operands: Tensor, **_: Any) -> Dim:
    return product(y.dims) * product(operands[3].dims[1:])
