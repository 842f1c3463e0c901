"""Export matrix multiplications."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.graph.dims import Dim
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import vector
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS


@rewrites("circle.FullyConnected")
def _fully_connected(
    e: OnnxExporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    keep_dims: int,
    **_: Any,
) -> Tensor:
    bias = bias and e.reshape(bias, [-1])
    if keep_dims and x.rank != 2:
        y = e.op("MatMul", x, e.transpose(weights, [1, 0]))
        return y if bias is None else e.op("Add", y, bias)
    depth: Dim = weights.dims[1]
    is_rows = x.shape is not None and x.rank == 2 and (keep_dims or x.dims[1] == depth)
    rows = x if is_rows else e.op("Reshape", x, vector([-1, depth]))
    return e.op("Gemm", rows, weights, bias, transB=1)


@rewrites("Gemm")
def _gemm(e: OnnxExporter, a: Tensor, *others: Tensor | None, **attrs: Any) -> list[Tensor] | None:
    return e.decompose_current() if a.shape is not None and a.rank != 2 else None


@rewrites("ExactMatMul")
def _exact_matmul(e: OnnxExporter, a: Tensor, b: Tensor) -> Tensor:
    """Multiply in float32, which is quicker, if K is short enough, and else in float64."""
    is_short = isinstance(depth := a.dims[-1], int) and depth <= EXACT_TERMS
    within = FLOAT32 if is_short else FLOAT64
    return e.cast(e.op("MatMul", e.cast(a, within), e.cast(b, within)), INT32)
