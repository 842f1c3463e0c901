"""onnxruntime's Gemm on 8-bit operands, each of which comes with a scale and a zero point."""

from collections.abc import Sequence
from typing import Any

from nnkit.graph.dims import Dim, product
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.emitter import Emitter
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer


def integer_gemm(
    e: Emitter, sides: Sequence[Tensor], bias: Tensor | None, alpha: float
) -> tuple[Tensor, Tensor]:
    """Emit the accumulators as float32, and the real value of one step of them."""
    a, a_scale, a_zero, b, b_scale, b_zero = sides
    sums = e.op("MatMulInteger", a, b, a_zero, b_zero)
    sums = e.cast(e.op("Add", sums, bias) if bias else sums, FLOAT32)
    scale = e.op("Mul", Tensor.of(alpha, FLOAT32), e.reshape(a_scale, ()))
    return sums, e.op("Mul", scale, b_scale)


def _decompose(t: Tracer, *operands: Tensor | None, alpha: float) -> Tensor:
    *sides, y_scale, y_zero, bias = first_operands(operands, 9)
    sums, scale = integer_gemm(t, sides, bias, alpha)
    steps = t.op("Mul", sums, t.op("Div", scale, t.reshape(y_scale, ())))
    return t.op("QuantizeLinear", steps, Tensor.of(1, FLOAT32), y_zero)


@define("microsoft.QGemm", "I F I I2 F I2 F I3? int32? -> any", "exact", traits=Trait.QUANTIZES)
def qgemm(*operands: Tensor | None, alpha: float = 1.0) -> Tensor:
    """The operands are in QLinearConv's order, and neither matrix is transposed."""
    return _decompose(Tracer(), *operands, alpha=alpha).retyped()


qgemm.decomposition(_decompose)


@qgemm.cost
def _macs(y: Tensor, a: Tensor, *others: Tensor | None, **_: Any) -> Dim:
    return product(y.dims) * a.dims[-1]
