"""Matrix products and convolutions of integers of up to 16 bits, with exact int64 sums.

A CPU has kernels for int16 data with no zero point. Any other product, and every product on `ref`,
on a GPU or in a converted file, is split into products of bytes.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from nnkit.graph.dims import Dim, product
from nnkit.graph.dtypes import FLOAT32, INT32, INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.matmul import matmul
from nnkit.ops.nn.conv import CONV_ATTRS, conv, conv_transpose
from nnkit.ops.quant.fixed_point import Ints
from nnkit.ops.quant.integer_matmul_conv import LARGEST_FACTOR

MAX_K = 2**31 // (LARGEST_FACTOR * 128)  # in a sum of products with int8, whose parts must not wrap

# An operand is a stored integer of 8 or 16 bits, or as int32 the difference of two.
long_matmul = define("LongMatMul", "int int -> int64")(matmul.rule)
long_conv = define("LongConv", "int int -> int64", attrs=CONV_ATTRS)(conv.rule)


@define("LongConvTranspose", "int int int64? int?! -> int64", attrs=conv_transpose.attrs)
def long_conv_transpose(*operands: Tensor | None, **attrs: Any) -> Any:
    return conv_transpose.rule(*operands, **attrs)


@long_matmul.cost
def _matmul_macs(y: Tensor, a: Tensor, b: Tensor) -> Dim:
    return product(y.dims) * a.dims[-1]


long_conv.count_macs, long_conv_transpose.count_macs = conv.count_macs, conv_transpose.count_macs


def _bytes(t: Tracer, x: Tensor) -> list[tuple[Tensor, int]]:
    """Split x into parts no larger than LARGEST_FACTOR, each with its place value."""
    if x.type.itemsize == 1:
        return [(x, 1)]
    wide = Ints(t.cast(x, INT32), t)
    high = wide.apply("Div", 256)
    return [(high.tensor, 256), ((wide - high * 256).tensor, 1)]


def _by_bytes(
    t: Tracer, multiply: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor
) -> Tensor:
    terms, right = [], _bytes(t, weights)
    for a, a_unit in _bytes(t, x):
        for b, b_unit in right:
            term, unit = t.cast(multiply(t.cast(a, FLOAT32), b), INT64), a_unit * b_unit
            terms.append(term if unit == 1 else t.op("Mul", term, t.like(unit, term)))
    return reduce(partial(t.op, "Add"), terms)


@long_matmul.decomposition
def _long_matmul(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    return _by_bytes(t, partial(t.op, "ExactMatMul"), a, b)


@long_conv.decomposition
def _long_conv(t: Tracer, x: Tensor, weights: Tensor, **attrs: Any) -> Tensor:
    return _by_bytes(t, partial(t.op, "ExactConv", **attrs), x, weights)


class _ReplacingConv(Tracer):
    """Hands a decomposition's nodes on to another tracer, with another operator for Conv."""

    def __init__(self, outer: Tracer, conv_op: str) -> None:
        super().__init__()
        self.outer, self.conv_op = outer, conv_op

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        return self.outer.emit(self.conv_op if op == "Conv" else op, inputs, attrs, count)


def transposed_by(t: Tracer, conv_op: str, *operands: Tensor | None, **attrs: Any) -> Any:
    """ConvTranspose as its decomposition, whose convolutions are of this operator."""
    assert conv_transpose.decompose is not None
    return conv_transpose.decompose(_ReplacingConv(t, conv_op), *operands, **attrs)


@long_conv_transpose.decomposition
def _long_conv_transpose(t: Tracer, *operands: Tensor | None, **attrs: Any) -> Any:
    return transposed_by(t, "LongConv", *operands, **attrs)
