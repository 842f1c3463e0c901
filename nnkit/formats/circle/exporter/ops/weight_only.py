"""Export the operators whose weights stay integers while their data is float."""

from dataclasses import replace

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.slice_gather_pad import non_negative_indices
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.xnnpack import MAX_DELEGATED_AXES
from nnkit.formats.circle.ggml import encode_blocks
from nnkit.formats.circle.integer_layers import multiply
from nnkit.graph.block_quantization import GGML_BLOCK, BlockQuantization
from nnkit.graph.dims import product
from nnkit.graph.dtypes import FLOAT32, INT8, UINT8, Quantization
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import reshaped
from nnkit.ops.quant.integer_weights import IntegerWeights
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
    return replace(_in_whole_blocks(w, codes, size) if by_size else codes, quant=quant)


def _in_whole_blocks(w: CircleExporter, codes: Tensor, size: int) -> Tensor:
    """Pad rows of codes with zeros, since the fast kernels take no short block."""
    if not (missing := -codes.sizes[-1] % size):
        return codes
    widths = [*[(0, 0)] * (codes.rank - 1), (0, missing)]
    return w.job.stored_once(
        codes, f"blocks of {size}", lambda: Tensor.of(np.pad(codes.data, widths), name=codes.name)
    )


def _padded_to(w: CircleExporter, x: Tensor, depth: int, weights: Tensor) -> Tensor:
    """Give rows of this depth the zeros that those of the weights were given."""
    missing = weights.sizes[1] - depth
    return w.op("Pad", x, w.ints([0, missing]), None, w.ints([-1])) if missing else x


def _ggml_weights(w: CircleExporter, codes: Tensor, scales: Tensor) -> Tensor:
    whole = _in_whole_blocks(w, codes, GGML_BLOCK)
    return w.job.stored_once(codes, "GGML", lambda: encode_blocks(whole, scales))


def times_rounded(w: CircleExporter, x: Tensor, weights: Tensor, keep_dims: int) -> Tensor | None:
    """A FullyConnected on a part of a recurrent layer's rounded weights, in their own form."""
    form, job = w.job.rounded.form(weights), w.job
    if form is None or not (form.block_size or form.dynamic):
        return None
    integers = job.stored_once(weights, "matrix", lambda: job.rounded.as_matrix(weights))
    if integers is None:
        return None
    rows = x if keep_dims else w.reshape(x, [-1, weights.sizes[1]])
    return multiply(
        w, rows, integers, dynamic=form.dynamic, tflite=job.tflite, onert=job.is_for_onert
    )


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
    units, depth = codes.sizes
    options = {"keep_num_dims": bool(keep_dims), "asymmetric_quantize_inputs": asymmetric}
    if weights.dims == codes.dims and len(x.shape or ()) <= MAX_DELEGATED_AXES:
        return w.write("FULLY_CONNECTED", [x, weights, bias], y, **options)
    rows = _padded_to(w, w.reshape(x, [-1, depth]), depth, weights)
    like = replace(y, shape=(rows.dims[0], units))
    found = w.write("FULLY_CONNECTED", [rows, weights, bias], like, **options)
    return reshaped(w, found, [*x.dims[:-1], units]) if keep_dims and x.rank != 2 else found


@rule("circle.GgmlFullyConnected")
def _ggml_fully_connected(
    w: CircleExporter, y: Tensor, x: Tensor, codes: Tensor, scales: Tensor
) -> Tensor | None:
    """TFLite lacks these types, and its own blocks would round the input in another way."""
    if w.job.tflite:
        w.job.widened["GGML"] = None
        return None
    (units, depth), weights = codes.sizes, _ggml_weights(w, codes, scales)
    rows = _padded_to(w, x if x.rank == 2 else w.reshape(x, [-1, depth]), depth, weights)
    like = Tensor("", FLOAT32, (rows.dims[0], units))
    (found,) = w.append(Node("FULLY_CONNECTED", [w.materialize(rows), weights, None], [like]))
    return found if x.rank == 2 else reshaped(w, found, [*x.dims[:-1], units])


@rule("PackedGather")
def _packed_gather(
    w: CircleExporter,
    y: Tensor,
    indices: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    negative: int,
) -> Tensor:
    """Look rows up in a table that has the form of a dense layer's weights, which it may share."""
    table, depth = IntegerWeights(codes, scales, zeros, block_size), codes.sizes[1]
    ids = non_negative_indices(w, indices, codes.dims[:1], negative)
    ids = w.materialize(ids if ids.rank == 1 else reshaped(w, ids, [product(ids.dims)]))
    rows = _rows_for_onert(w, ids, table) if w.job.is_for_onert else _rows_for_litert(w, ids, table)
    rows = w.slice(rows, 1, 0, depth) if rows.dims[1] != depth else rows
    return rows if indices.rank == 1 else reshaped(w, rows, [*indices.dims, depth])


def _rows_for_litert(w: CircleExporter, ids: Tensor, table: IntegerWeights) -> Tensor:
    if table.block_size:
        stored = _weights(w, *table.operands, table.block_size, table.codes.type != INT8)
    else:
        stored = table.quantized
    like = Tensor("", FLOAT32, (ids.dims[0], stored.dims[1]))
    return w.write("EMBEDDING_LOOKUP", [ids, stored], like)


def _rows_for_onert(w: CircleExporter, ids: Tensor, table: IntegerWeights) -> Tensor:
    """onert has no EMBEDDING_LOOKUP, and its GATHER takes Q4_0 and uint8, but not int8."""
    if table.block_size:
        if w.job.tflite:
            raise NotSupported("has weights in blocks, which onert takes only from Circle files")
        stored = _ggml_weights(w, table.codes, table.scales)
        like = Tensor("", FLOAT32, (ids.dims[0], stored.dims[1]))
        return w.append(Node("GATHER", [stored, ids], [like], {"axis": 0}))[0]
    codes, quant = table.codes, Quantization((1.0,), (128,))
    unsigned = w.job.stored_once(
        codes, "uint8", lambda: Tensor.of(codes.data.view(UINT8) ^ 128, name=codes.name)
    )
    like = Tensor("", UINT8, (ids.dims[0], codes.dims[1]), quant)
    rows = w.write("GATHER", [replace(unsigned, quant=quant), ids], like, axis=0)
    return w.op("Mul", w.dequantize(rows), w.op("Gather", table.scales, ids, negative=0))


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
    if table.dims == codes.dims:
        return w.write("EMBEDDING_LOOKUP", [ids, table], y)
    like = replace(y, shape=(*ids.dims, *table.dims[1:]))
    return w.slice(w.write("EMBEDDING_LOOKUP", [ids, table], like), -1, 0, codes.sizes[-1])
