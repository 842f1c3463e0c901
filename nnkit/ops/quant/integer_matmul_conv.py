"""Matrix products and convolutions of 8-bit integers, with exact int32 sums.

The zero points come off first, which leaves integers of at most `LARGEST_FACTOR`. float32
holds short sums of their products exactly, and multiplies faster than int32 does.
"""

from typing import Any

from nnkit.graph.dims import Dim, Shape, differ, product
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import broadcasts_to, given, has_shape, is_single
from nnkit.ops.core.registry import OPERATORS, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.matmul import matmul
from nnkit.ops.nn.conv import CONV_ATTRS, conv
from nnkit.support.errors import RuleError

LARGEST_FACTOR = 255
EXACT_TERMS = 2**24 // LARGEST_FACTOR**2  # float32 sums this many products without rounding

# MatMul and Conv of integers that are no larger than LARGEST_FACTOR. Long sums wrap.
exact_matmul = define("ExactMatMul", "float32 num -> int32")(matmul.rule)
exact_conv = define("ExactConv", "float32 num -> int32", attrs=CONV_ATTRS)(conv.rule)


# The same on stored 8-bit integers, which may be widened to int16, for the compiled kernels
# alone. With `flip`, the data is read with its top bit flipped, as the other 8-bit type.
# A convolution's padding holds its third operand.
@define("Int8MatMul", "int int8 -> int32")
def int8_matmul(a: Tensor, b: Tensor, *, flip: int) -> Any:
    return matmul.rule(a, b)


@define("Int8Conv", "I num I -> int32", attrs=CONV_ATTRS)
def int8_conv(x: Tensor, weights: Tensor, fill: Tensor, *, flip: int, **attrs: Any) -> Any:
    return conv.rule(x, weights, **attrs)


def _are_8_bit(*operands: Tensor) -> None:
    for position, x in enumerate(operands):
        if x.dtype is not None and x.dtype.itemsize > 1:
            detail = f"input {position} is {type_name(x.dtype)}; it must be int8 or uint8"
            raise RuleError("type", "has an input of the wrong type", detail)


def _fits_lines(zero_point: Tensor | None, role: str, x: Tensor, summed: int) -> None:
    """One value, or one for each row or column. `summed` is the matrix's other axis, -1 or -2."""
    if zero_point is None or zero_point.shape is None or not differ(product(zero_point.shape), 1):
        return
    if x.rank < 2:
        is_single(zero_point, role)
    elif zero_point.rank == 1:
        has_shape(zero_point, role, (x.dims[-3 - summed],))
    else:
        lines = list(x.dims)
        lines[summed] = 1
        broadcasts_to(zero_point, role, tuple(lines))


@define("MatMulInteger", "I I2 I? I2? -> int32")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Any:
    _are_8_bit(a, b)
    shape = matmul.rule(a, b)
    _fits_lines(a_zero, "the left side's zero point", a, -1)
    _fits_lines(b_zero, "the right side's zero point", b, -2)
    return shape


@define("ConvInteger", "I I2 I? I2? -> int32", attrs=CONV_ATTRS)
def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    **attrs: Any,
) -> Any:
    _are_8_bit(x, weights)
    shape = conv.rule(x, weights, **attrs)
    is_single(x_zero, "the input's zero point")
    if weights_zero and weights_zero.shape is not None and differ(product(weights_zero.shape), 1):
        has_shape(weights_zero, "the filter's zero point", weights.dims[:1])
    return shape


@int8_matmul.cost
@exact_matmul.cost
@matmul_integer.cost
def _matmul_macs(y: Tensor, a: Tensor, *others: Tensor | None, **_: Any) -> Dim:
    return product(y.dims) * a.dims[-1]


int8_conv.count_macs = exact_conv.count_macs = conv_integer.count_macs = conv.count_macs


def _is_zero(zero_point: Tensor | None) -> bool:
    zero_point = given(zero_point)
    return zero_point is None or (zero_point.constant is not None and not any(zero_point.ints()))


def _left(t: Tracer, x: Tensor, zero_point: Tensor | None, vector: Shape) -> Tensor:
    """x less its zero point, which takes the shape `vector` if it is one."""
    if zero_point is None or _is_zero(zero_point):
        return t.cast(x, FLOAT32)
    shape: Any = () if zero_point.size == 1 else vector if zero_point.rank == 1 else None
    zero_point = zero_point if shape is None else t.reshape(zero_point, shape)
    return t.op("Sub", t.cast(x, FLOAT32), t.cast(zero_point, FLOAT32))


def _right(t: Tracer, x: Tensor, zero_point: Tensor | None, vector: Shape) -> Tensor:
    """Weights stay as small as they are if they have no zero point."""
    if _is_zero(zero_point):
        return x if x.type.kind in "iu" else t.cast(x, INT8)
    return _left(t, x, zero_point, vector)


@matmul_integer.decomposition
def _matmul_integer(
    t: Tracer, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return t.op("ExactMatMul", _left(t, a, a_zero, (-1, 1)), _right(t, b, b_zero, (-1,)))


@conv_integer.decomposition
def _conv_integer(
    t: Tracer,
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    by_filter = (-1, *(1,) * (weights.rank - 1))
    sides = _left(t, x, x_zero, ()), _right(t, weights, weights_zero, by_filter)
    return t.op("ExactConv", *sides, **attrs)


def _in_float64(op: str, *operands: Tensor, **attrs: Any) -> Any:
    compute = OPERATORS[op].compute
    assert compute is not None
    sums = compute(*(Tensor.of(x.data, FLOAT64) for x in operands), **attrs)
    return sums.astype(INT64).astype(INT32)


@exact_matmul.numpy_kernel
def _numpy_exact_matmul(a: Tensor, b: Tensor) -> Any:
    return _in_float64("MatMul", a, b)


@exact_conv.numpy_kernel
def _numpy_exact_conv(x: Tensor, weights: Tensor, **attrs: Any) -> Any:
    return _in_float64("Conv", x, weights, **attrs)
