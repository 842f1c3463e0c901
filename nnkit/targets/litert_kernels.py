"""The types and scales that LiteRT's plain kernels take. Every exported operator keeps to them."""

from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import INT8, INT16, type_name
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.targets.builtins import (
    LAYERS,
    data_of,
    has_fixed_output,
    kernel_table,
    may_overflow_int32,
)

_SIGNED = "int8 int16 int32 int64"
_QUANTIZED = "q-int8 q-uint8 q-int16"
_MOVABLE = f"float32 uint8 {_SIGNED} {_QUANTIZED}"

# A `q-` marks a quantised type. An operator that is not listed takes every type.
PLAIN_KERNELS = {
    "ADD SUB MUL": f"float32 int32 int64 {_QUANTIZED}",
    "DIV": "float32 int32 q-uint8",
    "POW FLOOR_DIV": "float32 int32",
    "FLOOR_MOD NEG CUMSUM RANGE": "float32 int32 int64",
    "SQUARED_DIFFERENCE": "float32 int32 q-int8",
    "ABS": "float32 int32 q-int8 q-int16",
    "SIGN": "float32 float64 int32",
    "SQRT LOG SIN COS FLOOR CEIL ROUND ATAN2 L2_POOL_2D CONV_3D": "float32",
    "LOCAL_RESPONSE_NORMALIZATION": "float32",
    "EXP RSQRT BATCH_MATMUL": "float32 q-int8 q-int16",
    "ELU": "float32 q-int8",
    "GELU HARD_SWISH PRELU LOG_SOFTMAX L2_NORMALIZATION": "float32 q-int8 q-uint8",
    "RELU_N1_TO_1": "float32 q-int8 q-uint8",
    "RELU RELU6 LEAKY_RELU LOGISTIC TANH SOFTMAX": f"float32 {_QUANTIZED}",
    "AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR": f"float32 {_QUANTIZED}",
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED": f"float32 {_QUANTIZED}",
    "RESIZE_NEAREST_NEIGHBOR QUANTIZE": f"float32 {_QUANTIZED}",
    "DEQUANTIZE": f"float16 q-int4 {_QUANTIZED}",
    "EQUAL NOT_EQUAL": "float32 int32 int64 bool string q-int8 q-uint8",
    "LESS LESS_EQUAL GREATER GREATER_EQUAL": "float32 int32 int64 q-int8 q-uint8",
    "SUM REDUCE_MAX REDUCE_MIN": f"float32 int32 int64 {_QUANTIZED}",
    "REDUCE_PROD": "float32 int32 int64 q-int8 q-int16",
    "MEAN": f"float32 {_QUANTIZED}",
    "ARG_MAX ARG_MIN": "float32 bool int8 uint8 int32 q-int8 q-uint8",
    "MAXIMUM MINIMUM PAD PADV2 MIRROR_PAD SPLIT SPLIT_V TOPK_V2": _MOVABLE,
    "TRANSPOSE CONCATENATION SELECT_V2 BROADCAST_TO REVERSE_V2": f"{_MOVABLE} bool",
    "GATHER GATHER_ND SLICE STRIDED_SLICE": f"{_MOVABLE} bool string",
    "TILE": "float32 int8 uint8 int32 int64 bool string q-int8 q-uint8",
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": _MOVABLE,
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": "float32 int8 uint8 int32 int64 q-int8 q-uint8",
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD": "float32 int32",
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN": "float32 int32",
    "DYNAMIC_UPDATE_SLICE": "float32 bool int8 int32 int64 q-int8",
    "MATRIX_SET_DIAG": "float32 int8 uint8 int32 int64 q-int8 q-uint8",
    "BITWISE_XOR RIGHT_SHIFT": "int8 uint8 int16 uint16 int32 uint32",
    "CAST": f"{_MOVABLE} bool uint16 uint32 float16 bfloat16 float64 complex64",
}
_TYPES = kernel_table(PLAIN_KERNELS)
_KEEP_THEIR_SCALE = {
    *("MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SELECT_V2"),
}


def blocks_of(node: Node) -> BlockQuantization | None:
    return next((x.quant for x in node.operands if isinstance(x.quant, BlockQuantization)), None)


def has_kernel(node: Node) -> bool:
    """Whether LiteRT can run this builtin node with its types and scales."""
    if node.op not in _TYPES or blocks_of(node):
        return True
    x, y = data_of(node), node.outputs[0]
    if ("q-" if x.quant else "") + type_name(x.dtype) not in _TYPES[node.op]:
        return False
    if node.op == "CAST":
        return type_name(y.dtype) in _TYPES["CAST"]
    if node.op in ("QUANTIZE", "DEQUANTIZE") and _shifts_int16(x, y):
        return False
    if node.op == "DEQUANTIZE" or not any(t.quant for t in (*node.operands, y)):
        return True
    if node.op == "QUANTIZE":
        single = not any(t.quant and t.quant.per_channel for t in (x, y))
        mixed = x.type.itemsize == 2 and y.type.kind == "u"
        return f"q-{y.type.name}" in _TYPES[node.op] and (single or not x.quant) and not mixed
    if node.op == "BATCH_MATMUL" and not (x.quant or y.quant):  # a hybrid
        return node.operands[1].dtype == INT8
    return _fits_layer(node, x, y) if node.op in LAYERS.split() else _fits_scales(node, x, y)


def is_shifted_int16(x: Tensor) -> bool:
    return x.dtype == INT16 and x.quant is not None and any(x.quant.zero_point)


def _shifts_int16(x: Tensor, y: Tensor) -> bool:
    """Whether int16 has a zero point, which it may only from floats, or to or from 8 bits."""
    return x.dtype == INT16 and y.type.itemsize > 1 and any(map(is_shifted_int16, (x, y)))


def _fits_scales(node: Node, x: Tensor, y: Tensor) -> bool:
    """Whether the kernel of an operator without weights takes these scales and zero points."""
    numbers = [t for t in (*node.operands, y) if t.quant or t.type.kind == "f"]
    if not all(t.quant and not t.quant.per_channel and t.dtype == x.dtype for t in numbers):
        return False
    if x.type.itemsize == 2 and any(t.quant and t.quant.zero_point[0] for t in numbers):
        return False
    if y.type.kind == "b" and any(t.quant and t.quant.scale[0] >= 1 for t in numbers):
        return False  # comparisons abort
    if not has_fixed_output(node) or may_overflow_int32(node):
        return False
    return node.op not in _KEEP_THEIR_SCALE or len({t.quant for t in numbers}) == 1


def _fits_layer(node: Node, x: Tensor, y: Tensor) -> bool:
    """Whether the kernel takes these weights: symmetric int8, or uint8 with one scale."""
    weights, bias = node.operands[1], node.inputs[-1]
    if weights.quant is None or x.dtype != y.dtype or bool(x.quant) != bool(y.quant):
        return False
    if bias is not None and bias.type.name != bias_type(x):
        return False
    if x.type.kind == "u":
        return weights.dtype == x.dtype and not weights.quant.per_channel
    by_output = weights.quant.axis == (3 if node.op == "DEPTHWISE_CONV_2D" else 0)
    symmetric = weights.type.name in ("int8", "int4") and not any(weights.quant.zero_point)
    return symmetric and (by_output or not weights.quant.per_channel)


def bias_type(x: Tensor) -> str:
    return "float32" if x.quant is None else "int64" if x.type.itemsize == 2 else "int32"
