"""Export the layers whose weights `convert` has rounded, in onnxruntime's fast forms."""

from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.graph.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, Array, stored_bits
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.quant.integer_weights import IntegerWeights, from_matrix
from nnkit.ops.quant.weight_only import pack_fields

BLOCKS_SINCE = 21  # the opset in which DequantizeLinear gained blocks and 4 bits
INT8_ACCURACY = 4  # lets MatMulNBits round its input to 8 bits by block, as its fast kernels do


def _write_contrib(e: OnnxExporter, op: str, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
    """Write one of onnxruntime's own operators, with results like the current node's."""
    outputs = [Tensor("", y.dtype, y.shape) for y in e.node.outputs]
    return _append(e, Node(op, [*inputs], outputs, attrs, domain="com.microsoft"))


def _append(e: OnnxExporter, node: Node) -> list[Tensor]:
    node.origin = e.origin
    e.nodes.append(node)
    e.sizes.define(node.outputs)
    return node.outputs


def _stored_once(e: OnnxExporter, x: Tensor, layout: object, values: Array) -> Tensor:
    """The constant that holds `x` in this layout, which all its readers share."""
    return e.target.layouts.setdefault((x.constant, layout), Tensor.of(values, name=x.name))


def _packed(x: Tensor, bits: int, multiple: int) -> Array:
    """A matrix as unsigned fields of bytes, with rows padded to a multiple of some length."""
    values = x.data.view(UINT8) if x.type.itemsize == 1 else x.data.astype(UINT8)
    padded = np.pad(values, [(0, 0), (0, -x.sizes[1] % multiple)])
    return pack_fields(padded ^ 128 if x.type == INT8 else padded, bits)


def _n_bits(e: OnnxExporter, weights: IntegerWeights) -> tuple[int, Tensor, Tensor | None] | None:
    """The bits, the codes and the zero points as MatMulNBits takes them, if it does."""
    codes, zeros, size = weights.codes, weights.zeros, weights.block_size
    if codes.type.name != ("uint4" if zeros else "int8") or weights.scales.type != FLOAT32:
        return None
    bits = stored_bits(codes.type)
    blobs = _packed(codes, bits, size).reshape(codes.sizes[0], -1, size * bits // 8)
    if zeros:
        zeros = _stored_once(e, codes, "zero points", _packed(zeros, bits, 2))
        zeros.name = codes.name and f"{codes.name}_zero_point"
    return bits, _stored_once(e, codes, "blobs", blobs), zeros


@rewrites("PackedMatMul")
def _packed_matmul(
    e: OnnxExporter,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
) -> list[Tensor] | None:
    if (found := _n_bits(e, IntegerWeights(codes, scales, zeros, block_size))) is None:
        return None
    (bits, blobs, points), (units, depth) = found, codes.sizes
    attrs = {"K": depth, "N": units, "block_size": block_size, "accuracy_level": INT8_ACCURACY}
    operands = filter(None, (x, blobs, scales, points))
    return _write_contrib(e, "MatMulNBits", *operands, bits=bits, **attrs)


@rewrites("PackedGather")
def _packed_gather(
    e: OnnxExporter,
    indices: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    negative: int,
) -> Tensor | None:
    """The table is stored as MatMulNBits takes it, so that a tied one is stored once."""
    if (found := _n_bits(e, IntegerWeights(codes, scales, zeros, block_size))) is None:
        return None
    (bits, blobs, points), (rows, depth) = found, codes.sizes
    table = Tensor("", UINT8, (rows, blobs.size // rows))
    _append(e, Node("Reshape", [blobs, e.ints(table.sizes)], [table]))  # which is not to be folded
    indices = indices if indices.dtype == INT32 else e.cast(indices, INT64)
    attrs = {"bits": bits, "block_size": block_size, "gather_axis": 0, "quantize_axis": 1}
    operands = filter(None, (table, indices, scales, points))
    (y,) = _write_contrib(e, "GatherBlockQuantized", *operands, **attrs)
    if depth % block_size == 0:
        return y
    y.shape = y.shape and (*y.shape[:-1], table.sizes[1] * 8 // bits)
    return e.slice(y, -1, 0, depth)


@rewrites("DequantizeWeights")
def _dequantize_weights(
    e: OnnxExporter,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    dynamic: bool,
) -> Tensor:
    weights, rows = IntegerWeights(codes, scales, zeros, block_size), codes.sizes[0]
    if block_size and e.target.fixed and e.opset < BLOCKS_SINCE:
        attrs = {"block_size": block_size, "negative": 0}
        matrix = e.op("PackedGather", e.ints(range(rows)), *weights.operands, **attrs)
    elif block_size:
        matrix = e.op("DequantizeLinear", *weights.operands, axis=1, block_size=block_size)
    elif shape[order[0]] == rows and not dynamic:  # the channels are one axis, as runtimes expect
        stored = _stored_once(e, codes, (shape, order), from_matrix(e, codes, shape, order).data)
        return e.op("DequantizeLinear", stored, weights.row_scales, axis=order[0])
    else:
        matrix = e.op("DequantizeLinear", codes, weights.row_scales, axis=0)
    real = from_matrix(e, matrix, shape, order)
    if dynamic:
        e.target.dynamic_weights[real] = weights
    return real


def write_dynamic_lstm(
    e: OnnxExporter, *operands: Tensor | None, **attrs: Any
) -> list[Tensor] | None:
    """Write an LSTM as DynamicQuantizeLSTM. None unless both its matrices were rounded for that."""
    inputs, parameters = [*operands, *[None] * 8][:8], []
    for position in (1, 2):
        real = inputs[position]
        if real is None or (weights := e.target.dynamic_weights.get(real)) is None:
            return None
        columns = weights.codes.data.reshape(real.sizes).transpose(0, 2, 1)
        inputs[position] = _stored_once(e, weights.codes, "columns", columns)
        scales = weights.scales.data.reshape(real.sizes[:2])
        parameters += [Tensor.of(scales, FLOAT32), Tensor.of(np.zeros(scales.shape, INT8))]
    inputs[4] = inputs[4] and e.cast(inputs[4], INT32)
    given = {name: value for name, value in attrs.items() if value is not None}
    del given["byte_factors"], given["layout"]
    return _write_contrib(e, "DynamicQuantizeLSTM", *inputs, *parameters, **given)
