"""The version to write for a builtin operator, which tells an older runtime to refuse it.

Each is at least what LiteRT's converter writes for the same types, ranks and options.
"""

from collections.abc import Iterator

from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT64, type_name
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor


def _by_operator(rows: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
    return {op: versions for ops, versions in rows.items() for op in ops.split()}


# The version in which an operator gained each type of data.
_DATA_TYPES = _by_operator(
    {
        "SPACE_TO_DEPTH DEPTH_TO_SPACE SUM LOG_SOFTMAX L2_NORMALIZATION SPLIT_V": {"int8": 2},
        "SQUARED_DIFFERENCE GREATER LESS_EQUAL SELECT TRANSPOSE_CONV": {"int8": 2},
        "AVERAGE_POOL_2D MAX_POOL_2D TANH LOGISTIC SOFTMAX MEAN RELU6": {"int8": 2, "int16": 3},
        "REDUCE_MAX REDUCE_MIN RSQRT MIRROR_PAD TOPK_V2 BATCH_MATMUL": {"int8": 2, "int16": 3},
        "LESS GREATER_EQUAL": {"int8": 2, "int16": 3},
        "MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": {"int8": 2, "int16": 4},
        "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": {"int8": 2, "int16": 4},
        "EXP LOG SQRT REDUCE_PROD FLOOR_MOD": {"int8": 2, "int16": 2},
        "CONCATENATION PACK": {"int8": 2, "int16": 3, "uint32": 4},
        "PAD PADV2": {"int8": 2, "int16": 3, "bool": 5},
        "ARG_MAX ARG_MIN": {"int8": 2, "bool": 3},
        "ABS": {"int8": 2, "uint8": 2, "int16": 3, "int32": 5},
        "ADD": {"int8": 2, "int64": 4},
        "BROADCAST_TO": {"int8": 3, "int16": 3},
        "CONV_2D": {"int8": 3, "int16": 4},
        "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
        "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3, "int4": 6},
        "DYNAMIC_UPDATE_SLICE": {"float16": 3, "int16": 4},
        "EMBEDDING_LOOKUP": {"int4": 4, "int2": 5},
        "EQUAL": {"int8": 2, "string": 3, "int16": 5},
        "FILL": {"bool": 2, "string": 2, "int8": 3, "int16": 3, "float16": 4},
        "FLOOR_DIV": {"float32": 2, "int8": 3, "int16": 3},
        "FULLY_CONNECTED": {"int8": 4, "int16": 7},
        "GATHER": {"int8": 2, "bool": 3, "int16": 4, "int4": 7},
        "GATHER_ND": {"string": 2, "int16": 3, "bool": 5},
        "GELU": {"int8": 2, "uint8": 2},
        "LEAKY_RELU": {"int16": 2},
        "MUL": {"int8": 2, "int16": 4, "int64": 5, "complex64": 6, "uint32": 7},
        "NOT_EQUAL": {"int8": 2, "string": 3, "int16": 4},
        "RANGE": {"int64": 2},
        "RELU": {"int8": 2, "uint8": 2, "int16": 3},
        "REVERSE_V2": {"bool": 2, "int8": 3},
        "SIGN": {"int32": 2},
        "SLICE": {"int8": 2, "string": 3, "int16": 4, "uint32": 6},
        "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
        "SQUEEZE": {"string": 2},
        "STRIDED_SLICE": {"int8": 2, "bool": 3, "string": 5, "uint32": 7},
        "SUB": {"int8": 2, "int64": 4},
        "TILE": {"string": 2, "int8": 3},
        "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
        "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
    }
)
_DATA_POSITION = {"TRANSPOSE_CONV": 2, "SPLIT": 1, "SELECT": 1, "FILL": 1, "EMBEDDING_LOOKUP": 1}
# The same for a type on either side of a conversion.
_CONVERTED_TYPES = {
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "int4": 6}
    | {"bfloat16": 7},
    "QUANTIZE": {"int8": 2, "int16": 2, "int4": 4},
}
# The version in which an operator gained a fifth axis.
_FIVE_AXES = {"DIV": 2, "SUB": 3, "MAXIMUM": 3, "MINIMUM": 3, "SELECT": 3, "SLICE": 5}
_FIVE_AXES |= dict.fromkeys(("TRANSPOSE", "STRIDED_SLICE", "PAD", "PADV2"), 4)
# The version in which it gained an option, whose default is 0 or false.
_OPTIONS = _by_operator(
    {
        "RESIZE_BILINEAR": {"half_pixel_centers": 3},
        "RESIZE_NEAREST_NEIGHBOR": {"half_pixel_centers": 3, "align_corners": 3},
        "FULLY_CONNECTED": {"keep_num_dims": 5},
        "GATHER": {"batch_dims": 5},
        "STRIDED_SLICE": {"ellipsis_mask": 6, "new_axis_mask": 6, "offset": 8},
        "TRANSPOSE_CONV": {"fused_activation_function": 4},
    }
)
# On float data and int8 weights: with one scale, with several, and with asymmetric inputs.
_DYNAMIC_RANGE = {
    "CONV_2D": (2, 5, 2),
    "DEPTHWISE_CONV_2D": (4, 6, 4),
    "FULLY_CONNECTED": (3, 12, 9),
    "BATCH_MATMUL": (1, 1, 4),
}
_INT4_WEIGHTS = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10, "BATCH_MATMUL": 5}


def version_of(node: Node) -> int:
    """The lowest version of a builtin operator that has all that this node uses."""
    if not node.operands:
        return 1
    op, x = node.op, node.operands[_DATA_POSITION.get(node.op, 0)]
    converted = _CONVERTED_TYPES.get(op, {})
    rank = max(len(operand.shape or ()) for operand in node.operands)
    return max(
        _DATA_TYPES.get(op, {}).get(type_name(x.dtype), 1),
        _FIVE_AXES.get(op, 1) if rank > 4 else 1,
        *(converted.get(type_name(end.dtype), 1) for end in (x, *node.outputs)),
        *(version for name, version in _OPTIONS.get(op, {}).items() if node.attrs.get(name)),
        *(_layer_versions(node) if op in _DYNAMIC_RANGE else ()),
        *(version for name, holds, version in _other_features(node, x) if name == op and holds),
    )


def _layer_versions(node: Node) -> Iterator[int]:
    """The versions that a layer needs for its weights and dilations."""
    op, options, (x, weights) = node.op, node.attrs, node.operands[:2]
    if isinstance(weights.quant, BlockQuantization) and not weights.quant.by_size:
        yield 17
    if x.dtype == FLOAT32 and weights.dtype == INT8:
        plain, per_channel, asymmetric = _DYNAMIC_RANGE[op]
        yield per_channel if _is_per_channel(weights) else plain
        yield asymmetric if options.get("asymmetric_quantize_inputs") else plain
    if type_name(weights.dtype) == "int4":
        yield 13 if (op, x.dtype) == ("FULLY_CONNECTED", INT16) else _INT4_WEIGHTS[op]
    if type_name(weights.dtype) == "int2":
        yield 14
    if op == "CONV_2D" and x.shape and x.dims[3] != weights.dims[3]:  # it has groups
        yield 6
    dilation = options.get("dilation_h_factor", 1) * options.get("dilation_w_factor", 1)
    if op == "DEPTHWISE_CONV_2D" and dilation > 1:
        yield 2
    if op == "FULLY_CONNECTED" and len(node.inputs) == 2:
        yield 6


def _other_features(node: Node, x: Tensor) -> list[tuple[str, object, int]]:
    """For each: its operator, whether the node has it, and the version that brought it."""
    rank, tensors = len(x.shape or ()), (*node.operands, *node.outputs)
    per_channel = any(map(_is_per_channel, tensors))
    any_scale_int16 = x.dtype == INT16 and not node.attrs.get("pot_scale_int16")
    scales = [tensor.quant.scale[0] for tensor in tensors if tensor.quant and tensor.quant.scale]
    return [
        ("ADD", any_scale_int16, 3),
        ("SUB", any_scale_int16, 5),
        ("MUL", len(scales) == 3 and scales[0] * scales[1] >= scales[2], 3),
        ("BATCH_TO_SPACE_ND", rank != 4, 3),
        ("SPACE_TO_BATCH_ND", rank != 4, 3),
        ("BROADCAST_TO", True, 2),  # its first version was withdrawn
        ("DEQUANTIZE", per_channel, 5),
        ("QUANTIZE", per_channel, 3),
        ("EMBEDDING_LOOKUP", per_channel, 4),
        ("DYNAMIC_UPDATE_SLICE", node.operands[-1].dtype == INT64, 2),
        ("TRANSPOSE", rank > 5, 6),
        ("TRANSPOSE_CONV", len(node.operands) > 3, 3),
    ]


def _is_per_channel(x: Tensor) -> bool:
    return not isinstance(x.quant, BlockQuantization) and bool(x.quant and x.quant.per_channel)
