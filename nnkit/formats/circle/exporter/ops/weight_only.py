"""Export the operators whose weights are quantised in blocks, and stay so."""

from dataclasses import replace

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported


def _weights(
    w: CircleExporter, codes: Tensor, scales: Tensor, zeros: Tensor | None, size: int, by_size: bool
) -> Tensor:
    """The codes with their parameters, in the source's form: LiteRT has other kernels for each."""
    if not (by_size or w.job.tflite):
        raise NotSupported("has weights with a block_shape, which Circle lacks")
    block_shape = (*[1] * (codes.rank - 1), size)
    quant = BlockQuantization(
        block_shape=block_shape, scales=scales, zero_points=zeros, by_size=by_size
    )
    return replace(codes, quant=quant)


@rule("circle.BlockFullyConnected")
def _fully_connected(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    block_size: int,
    by_size: bool,
    keep_dims: int,
    asymmetric: bool,
) -> Tensor:
    weights = _weights(w, codes, scales, zeros, block_size, by_size)
    options = {"keep_num_dims": bool(keep_dims), "asymmetric_quantize_inputs": asymmetric}
    return w.write("FULLY_CONNECTED", [x, weights, bias], y, **options)


@rule("circle.BlockEmbeddingLookup")
def _lookup(
    w: CircleExporter,
    y: Tensor,
    ids: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    by_size: bool,
    to: object,
) -> Tensor:
    table = _weights(w, codes, scales, zeros, block_size, by_size)
    return w.write("EMBEDDING_LOOKUP", [ids, table], y)
