"""Import the operators whose weights may be quantised in blocks."""

import numpy as np

from nnkit.formats.circle.ggml import decode_blocks
from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.graph.block_quantization import GGML_BLOCK, BlockQuantization, block_counts
from nnkit.graph.dtypes import FLOAT32, is_float
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported


def _row_blocks(e: CircleImporter, weights: Tensor) -> tuple[Tensor, Tensor | None, int]:
    """The scales, the zero points and the length of blocks that lie along the last axis alone."""
    quant = weights.quant
    assert isinstance(quant, BlockQuantization)
    if e.output.quant or not is_float(e.output_type()):
        raise NotSupported("is supported with block-quantised weights only on floats")
    counts = block_counts(weights.sizes, quant.block_shape)

    def by_row(parameter: Tensor) -> Tensor:
        if quant.by_size:
            return e.reshape(parameter.stored(), counts)
        spread, lengths = parameter.stored(), (*weights.sizes[:-1], counts[-1])
        steps = (*quant.block_shape[:-1], 1)
        for axis, (size, length) in enumerate(zip(parameter.sizes, lengths, strict=True)):
            if size != length:
                blocks = np.minimum(np.arange(length) // steps[axis], size - 1)
                spread = e.op("Gather", spread, Tensor.of(blocks), axis=axis)
        return spread

    zero_points = quant.zero_points
    if zero_points is not None and not zero_points.data.astype(FLOAT32).any():
        zero_points = None
    if zero_points is not None and quant.by_size:  # LiteRT's kernels refuse them or ignore them
        raise NotSupported("is supported with zero points for its blocks only with a block_shape")
    block_size = min(quant.block_shape[-1], max(weights.sizes[-1], 1))
    return by_row(quant.scales), zero_points and by_row(zero_points), block_size


def fully_connected(
    e: CircleImporter, x: Tensor, weights: Tensor, bias: Tensor | None, keep_dims: bool
) -> Tensor:
    assert isinstance(weights.quant, BlockQuantization)
    if x.quant or (bias and bias.quant):
        raise NotSupported("is supported with block-quantised weights only on floats")
    scales, zero_points, block_size = _row_blocks(e, weights)
    attrs = {
        "keep_dims": int(keep_dims),
        "asymmetric": e.asymmetric,
        "by_size": weights.quant.by_size,
    }
    operands = x, weights.stored(), scales, zero_points, bias
    return e.op("circle.BlockFullyConnected", *operands, block_size=block_size, **attrs)


def embedding_lookup(e: CircleImporter, ids: Tensor, table: Tensor) -> Tensor:
    scales, zero_points, block_size = _row_blocks(e, table)
    operands = ids, table.stored(), scales, zero_points
    assert isinstance(table.quant, BlockQuantization)
    attrs = {"block_size": block_size, "by_size": table.quant.by_size, "to": e.output_type()}
    return e.op("circle.BlockEmbeddingLookup", *operands, **attrs)


def dequantize(e: CircleImporter, weights: Tensor) -> Tensor:
    from nnkit.ops.quant.weight_only import dequantize_blocks  # few models need its operators

    real = dequantize_blocks(e, weights.stored(), *_row_blocks(e, weights))
    return real if e.output_type() == FLOAT32 else e.cast(real, e.output_type())


def ggml_fully_connected(
    e: CircleImporter, x: Tensor, weights: Tensor, bias: Tensor | None, keep_dims: bool
) -> Tensor:
    codes, scales = decode_blocks(weights)
    is_rows = x.shape is not None and x.dims[1:] == codes.dims[1:]
    rows = x if keep_dims or is_rows else e.reshape(x, [-1, codes.sizes[1]])
    y = e.op("circle.GgmlFullyConnected", rows, codes, scales)
    return e.op("Add", y, e.reshape(bias, codes.sizes[:1])) if bias else y


def ggml_gather(
    e: CircleImporter, table: Tensor, indices: Tensor, axis: int, batch_dims: int
) -> Tensor:
    """The rows come out as float32."""
    if axis not in (0, -2) or batch_dims:
        raise NotSupported(f"is supported on the type {table.kind} only for whole rows")
    codes, scales = decode_blocks(table)
    return e.op("PackedGather", indices, codes, scales, block_size=GGML_BLOCK, negative=0)
