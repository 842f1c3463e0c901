"""Export quantised tensors as QDQ: float operators between DequantizeLinear and QuantizeLinear.

A tensor of the model keeps its name and its stored integers. An operator whose results floats would
not give is decomposed into its integer arithmetic instead.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import OnnxExport
from nnkit.graph.dims import Shape, exact_quotient, product
from nnkit.graph.dtypes import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UNIT_SCALE,
    Quantization,
    integer_range,
    is_float,
    stored_bits,
)
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.composite import vector
from nnkit.ops.core.decompose import decompose_quantized, is_quantized
from nnkit.ops.quant.pool_resize import bilinear_drifts
from nnkit.ops.tensor.shape import to_channels_first, to_channels_last

_LAYERS = ("Conv", "ConvTranspose", "circle.FullyConnected", "circle.BatchMatMul")
_RECURRENT = ("circle.LSTM", "circle.RNN", "circle.SVDF")
_COARSE_ON_INT16 = ("Tanh", "Sigmoid", "circle.Softmax", "Rsqrt", "Exp", "Log")
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


class QdqExporter(OnnxExporter):
    """The exporter that also takes quantised tensors."""

    def __init__(self, target: OnnxExport, outer: OnnxExporter | None = None) -> None:
        super().__init__(target, outer)
        self.real: dict[Any, Tensor] = {}  # what has been dequantised in this graph

    def export_node(self, node: Node) -> list[Tensor]:
        return _write_quantized(self, node) or super().export_node(node)


def _write_quantized(e: QdqExporter, node: Node) -> list[Tensor] | None:
    """Export a node on quantised tensors. None if it works on the stored integers as it is."""
    if not is_quantized(node):
        return _write_movement(e, node) if OPERATORS[node.op].kind == "moves" else None
    x = node.operands[0]
    if node.op in _LAYERS and x.quant is None and node.operands[1].quant:
        return _write_in_layout(e, node, 1) or decompose_quantized(e, node, e.operands(node))
    if node.op in _RECURRENT or _needs_integers(node):
        return decompose_quantized(e, node, e.operands(node))
    if is_coarse(node):
        with suppress(Unknown):
            if node.op == "Resize":
                return _resize_exactly(e, node)
            in_layout = _write_in_layout(e, node, 1) if node.op in _LAYERS else None
            return in_layout or decompose_quantized(e, node, e.operands(node))
    if node.op in ("Relu", "Clip") and _clamps_nothing(node):
        return [e.get(x)]
    if (
        found := _write_in_layout(e, node, 0)
        or _write_as_rows(e, node)
        or _write_with_transposes(e, node)
    ):
        return found
    inputs = node.inputs if node.op not in _LAYERS else _with_scaled_bias(e, node)
    operands = [old and (_dequantize(e, old) if old.quant else e.get(old)) for old in inputs]
    return _write_on_floats(e, node, operands)


def _write_on_floats(e: QdqExporter, node: Node, operands: list[Tensor | None]) -> list[Tensor]:
    outputs = [Tensor("", FLOAT32, y.shape) if y.quant else y for y in node.outputs]
    results = e.export_plain(replace(node, outputs=outputs), operands)
    pairs = zip(results, node.outputs, strict=True)
    return [_quantize(e, real, y) if y.quant else real for real, y in pairs]


def _parameters(x: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
    assert x.quant is not None
    scale, zero_point = np.array(x.quant.scale, FLOAT32), np.array(x.quant.zero_point, INT64)
    shape = scale.shape if x.quant.per_channel else ()
    zero_point = np.broadcast_to(zero_point, scale.shape).astype(x.type)
    attrs = {"axis": x.quant.axis} if x.quant.per_channel else {}
    return Tensor.of(scale.reshape(shape)), Tensor.of(zero_point.reshape(shape)), attrs


def _has_linear_form(x: Tensor) -> bool:
    """Whether QDQ can express it: zero points fit the type, int32 has none, and none is wider."""
    assert x.quant is not None
    low, high = integer_range(x.type)
    if x.type.itemsize <= 2:
        return all(low <= zero <= high for zero in x.quant.zero_point)
    return x.type == INT32 and not any(x.quant.zero_point)


def _dequantize(e: QdqExporter, old: Tensor) -> Tensor:
    stored = e.get(old)
    if stored.constant and old.type == INT64 and (stored.data == stored.data.astype(INT32)).all():
        stored = Tensor.of(stored.data, INT32, stored.name)
    if stored.constant and stored_bits(old.type) < 8 and e.target.fixed and e.opset < 21:
        stored = Tensor.of(stored.data.astype(INT8), name=stored.name)
    like = replace(stored, quant=old.quant)
    key = stored.constant or stored, old.quant
    if key not in e.real and _has_linear_form(like):
        scale, zero_point, attrs = _parameters(like)
        e.real[key] = e.op("DequantizeLinear", stored, scale, zero_point, **attrs)
    elif key not in e.real:
        widen = Node("Requantize", [like], [Tensor("", FLOAT32)])
        (e.real[key],) = decompose_quantized(e, widen, [stored])
    return e.real[key]


def _quantize(e: QdqExporter, real: Tensor, like: Tensor) -> Tensor:
    if like.type.itemsize > 2 or not _has_linear_form(like):
        return decompose_quantized(e, Node("Requantize", [real], [like]), [real])[0]
    scale, zero_point, attrs = _parameters(like)
    return e.op("QuantizeLinear", e.cast(real, FLOAT32), scale, zero_point, **attrs)


def _write_movement(e: QdqExporter, node: Node) -> list[Tensor] | None:
    """Put QDQ around a node that only moves quantised values too, as runtimes expect."""
    signature, y = OPERATORS[node.op].signature, node.outputs[0]
    data = [x if signature.operand(i).word == "T" else None for i, x in enumerate(node.inputs)]
    quants = {x.quant for x in (*data, *node.outputs) if x and (x.quant or not x.constant)}
    if (
        y.quant is None
        or quants != {y.quant}
        or y.quant.per_channel
        or not 0 < y.quant.scale[0] < np.inf
        or y.type.itemsize > 2
        or node.op in ("Identity", "ReadVariable")
        or all(e.get(x).constant for x in node.operands)
    ):
        return None
    if found := _write_in_layout(e, node, 0):
        return found
    operands = [
        old and (e.get(old) if x is None else _dequantize(e, _with_quantization(x, y.quant, e)))
        for old, x in zip(node.inputs, data, strict=True)
    ]
    if node.op == "Pad" and node.input(2) is None:  # it fills with a stored 0
        operands[2:3] = [_dequantize(e, replace(Tensor.of(0, y.type), quant=y.quant))]
    return _write_on_floats(e, node, operands)


def _with_quantization(x: Tensor, quant: Quantization | None, e: QdqExporter) -> Tensor:
    """The same stored integers under another quantisation."""
    if x.quant == quant:
        return x
    e.new[twin := replace(x, quant=quant)] = e.get(x)
    return twin


def _needs_integers(node: Node) -> bool:
    """Whether floats would differ: LiteRT compares in 256ths, and a matmul may yield int32."""
    if node.op == "circle.BatchMatMul":
        return node.outputs[0].type == INT32
    first, *others = (x.quant for x in node.operands)
    is_plain = first is not None and others == [first] and first.scale[0] >= 2**-8
    return node.op in _COMPARISONS and not is_plain


def is_coarse(node: Node) -> bool:
    """Whether LiteRT's integers lie several steps from the real values, which QDQ would give."""
    x, y = node.operands[0], node.outputs[0]
    is_bilinear = node.attrs.get("litert_rounding") and node.attrs["mode"] == "linear"
    if (is_bilinear or node.op == "AveragePool") and y.quant == UNIT_SCALE:
        return True  # plain integers may not be off by even one
    if is_bilinear and x.shape and y.shape:
        return x.type != UINT8 and bilinear_drifts(node)
    if x.quant and y.quant and (y.type.itemsize > 2 or _may_overflow(node)):
        return True  # float32 has too few digits for int32, and saturates where LiteRT wraps
    return node.op in ("ReduceProd", "Neg") or (x.dtype == INT16 and node.op in _COARSE_ON_INT16)


def _may_overflow(node: Node) -> bool:
    """Whether some data would take a layer's rescaled sums past int32."""
    if node.op not in _LAYERS or node.op == "circle.FullyConnected":  # that one saturates
        return False
    (x, weights), y = node.operands[:2], node.outputs[0]
    if not (x.quant and weights.quant and y.quant and weights.shape):
        return False
    if node.op == "circle.BatchMatMul":
        terms = weights.dims[-1 if node.attrs["transB"] else -2]
    else:
        terms = product((weights.dims[1 if node.op == "Conv" else 0], *weights.dims[2:]))
    bits = stored_bits(x.type) + stored_bits(weights.type)
    largest = 2.0 ** (bits - 2) * x.quant.scale[0] * max(weights.quant.scale)
    return isinstance(terms, int) and terms * largest >= 2**31 * y.quant.scale[0]


def _resize_exactly(e: QdqExporter, node: Node) -> list[Tensor]:
    """Resize in integers. That works on axes 1 and 2, so the resized axes are moved there."""
    x, y = node.operands[0], node.outputs[0]
    kept = [axis for axis in range(x.rank) if x.sizes[axis] == y.sizes[axis]]
    order = [kept[0], *(axis for axis in range(x.rank) if axis not in kept), *kept[1:]]
    sizes = e.ints([y.sizes[axis] for axis in order])
    operands = [e.transpose(e.get(x), order), None, None, sizes]
    (result,) = decompose_quantized(e, replace(node, attrs=node.attrs | {"axes": None}), operands)
    return [e.transpose(result, np.argsort(order).tolist())]


def _clamps_nothing(node: Node) -> bool:
    """Whether quantising has done the activation's work already."""
    (x, *bounds), y = node.inputs, node.outputs[0]
    if (
        x is None
        or y.quant is None
        or y.quant.per_channel
        or (x.quant, x.type) != (y.quant, y.type)
    ):
        return False
    if any(bound and (bound.constant is None or bound.quant) for bound in bounds):
        return False
    low, high = (float(v.data.item()) if v else None for v in first_operands(bounds, 2))
    low = 0.0 if node.op == "Relu" else low
    scale, zero_point = y.quant.scale[0], y.quant.zero_point[0]
    first, last = (step - zero_point for step in integer_range(y.type))
    return (low is None or low / scale < first + 0.5) and (
        high is None or high / scale > last - 0.5
    )


def _with_scaled_bias(e: QdqExporter, node: Node) -> list[Tensor | None]:
    """The inputs, with the bias at the product of the other two scales, whatever it states."""
    x, weights, bias = node.input(0), node.input(1), node.input(2)
    if not (x and x.quant and weights and weights.quant and bias) or is_float(bias.type):
        return node.inputs
    scales = np.float32(x.quant.scale[0]) * np.array(weights.quant.scale, FLOAT32)
    own = bias.quant
    is_alike = own is not None and not any(own.zero_point) and len(own.scale) == len(scales)
    if own and is_alike and np.allclose(own.scale, scales, rtol=1e-5, atol=0):
        return node.inputs
    quant = Quantization(tuple(scales.tolist()), (0,) * len(scales), max(bias.rank - 1, 0))
    return [x, weights, _with_quantization(bias, quant, e), *node.inputs[3:]]


def _write_like(
    e: QdqExporter, op: str, inputs: list[Any], like: Tensor, shape: Shape, **attrs: Any
) -> Tensor:
    """Write one more node on quantised tensors, whose output is quantised as `like`."""
    y = Tensor("", like.dtype, shape, like.quant)
    e.visit(Node(op, inputs, [y], OPERATORS[op].complete(attrs), origin=e.origin))
    return y


def _transpose(e: QdqExporter, x: Tensor, order: list[int]) -> Tensor:
    y = _write_like(e, "Transpose", [x, e.ints(order)], x, tuple(x.dims[axis] for axis in order))
    if x.quant and x.quant.per_channel:
        y.quant = replace(x.quant, axis=order.index(x.quant.axis))
    return y


def _write_in_layout(e: QdqExporter, node: Node, channels_last: int) -> list[Tensor] | None:
    """Change the layout outside the node's QDQ, so that a runtime still finds its pattern."""
    if node.attrs.get("channels_last", channels_last) == channels_last:
        return None
    (x, *others), y = node.inputs, node.outputs[0]
    assert x is not None
    there, back = to_channels_first(x.rank), to_channels_last(x.rank)
    if channels_last:
        there, back = back, there
    if node.op == "ConvTranspose" and (shape := node.input(3)):
        others[2] = _write_like(e, "Gather", [shape, e.ints(there)], shape, shape.dims)
    inputs = [_transpose(e, x, there), *others]
    attrs = {**node.attrs, "channels_last": channels_last}
    result = _write_like(e, node.op, inputs, y, tuple(y.dims[axis] for axis in there), **attrs)
    return [e.get(_transpose(e, result, back))]


def _write_as_rows(e: QdqExporter, node: Node) -> list[Tensor] | None:
    """Put a FullyConnected that is no Gemm as it stands between two quantised Reshapes."""
    if node.op != "circle.FullyConnected":
        return None
    (x, weights), y = node.operands[:2], node.outputs[0]
    units, depth = weights.dims
    if x.rank == 2 and x.dims[1] == depth:
        return None
    count = exact_quotient(product(x.dims), depth)
    rows = _write_like(e, "Reshape", [x, vector([-1, depth])], x, (count, depth))
    result = _write_like(e, node.op, [rows, *node.inputs[1:]], y, (count, units))
    if y.rank != 2:
        result = _write_like(
            e, "Reshape", [result, vector((*x.dims[:-1], units))], y, y.dims, allowzero=1
        )
    return [e.get(result)]


def _write_with_transposes(e: QdqExporter, node: Node) -> list[Tensor] | None:
    """Write a BatchMatMul's transA and transB as quantised Transposes."""
    flags = [node.attrs.get(name) for name in ("transA", "transB")]
    if node.op != "circle.BatchMatMul" or not any(flags):
        return None
    inputs = [
        _transpose(e, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flag else x
        for x, flag in zip(node.operands, flags, strict=True)
    ]
    return [e.get(_write_like(e, node.op, inputs, node.outputs[0], node.outputs[0].dims))]
