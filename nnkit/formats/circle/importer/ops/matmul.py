"""Import FULLY_CONNECTED and BATCH_MATMUL."""

from nnkit.formats.circle.ggml import CODE_TYPES
from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.ops import weight_only
from nnkit.formats.circle.importer.registry import builtin
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import FLOAT16, FLOAT32
from nnkit.graph.tensor import Tensor


@builtin("FULLY_CONNECTED", "input weights bias?", "FullyConnectedOptions")
def _fully_connected(
    e: CircleImporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    *,
    keep_num_dims: bool,
) -> Tensor:
    if isinstance(weights.quant, BlockQuantization):
        return weight_only.fully_connected(e, x, weights, bias, keep_num_dims)
    if weights.kind in CODE_TYPES:
        return weight_only.ggml_fully_connected(e, x, weights, bias, keep_num_dims)
    attrs = {"keep_dims": int(keep_num_dims), "asymmetric": e.asymmetric}
    if weights.quant and x.dtype == FLOAT16:  # dynamic range, which computes in float32
        operands = e.cast(x, FLOAT32), weights, bias and e.cast(bias, FLOAT32)
        return e.cast(e.op("circle.FullyConnected", *operands, **attrs), FLOAT16)
    return e.op("circle.FullyConnected", x, weights, bias, **attrs)


@builtin("BATCH_MATMUL", "left right", "BatchMatMulOptions")
def _batch_matmul(
    e: CircleImporter, a: Tensor, b: Tensor, *, adjoint_lhs: bool, adjoint_rhs: bool
) -> Tensor:
    swaps = {"transA": int(adjoint_lhs), "transB": int(adjoint_rhs)}
    return e.op("circle.BatchMatMul", a, b, asymmetric=e.asymmetric, **swaps)
