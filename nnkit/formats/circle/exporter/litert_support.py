"""The builtin operators' names and versions, and the schema's element types."""

from nnkit.formats.circle.importer.registry import BUILTINS
from nnkit.graph.dtypes import INT8
from nnkit.graph.model import Node
from nnkit.targets.builtins import data_of
from nnkit.targets.litert_kernels import blocks_of

BUILTIN_OF = {row.core: name for name, row in BUILTINS.items() if row.core}

_PLAIN_TYPES = "bool string float16 bfloat16 float32 float64 complex64 complex128"
SCHEMA_TYPES = {*f"{_PLAIN_TYPES} int4 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()}


# The version in which an operator gained int8, if that is not its second.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "TRANSPOSE_CONV": 2}
_INT8_SINCE_2 = """ADD SUB MUL AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION SOFTMAX LOGISTIC TANH PAD
    PADV2 MEAN SUM MAXIMUM MINIMUM TRANSPOSE GATHER SLICE STRIDED_SLICE RELU RELU6 DEQUANTIZE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR BATCH_MATMUL"""
_INT8_VERSIONS |= dict.fromkeys(_INT8_SINCE_2.split(), 2)


def version_of(node: Node) -> int:
    """The version that tells an older runtime to refuse options that it would ignore."""
    options, op = node.attrs, node.op
    dilated = options.get("dilation_h_factor", 1) * options.get("dilation_w_factor", 1) > 1
    blocks = blocks_of(node)
    conditions = (
        (op == "FULLY_CONNECTED" and blocks and not blocks.by_size, 17),
        (op in _INT8_VERSIONS and data_of(node).dtype == INT8, _INT8_VERSIONS.get(op, 1)),
        (op == "BROADCAST_TO", 2),  # its first was withdrawn
        (op == "DEPTHWISE_CONV_2D" and dilated, 2),
        (op == "DEQUANTIZE" and not node.operands[0].quant, 3),
        (op == "TRANSPOSE_CONV" and len(node.inputs) > 3, 3),
        (op == "CONV_2D" and node.operands[0].dims[3] != node.operands[1].dims[3], 6),
        (op == "FULLY_CONNECTED" and options.get("keep_num_dims"), 5),
        (options.get("half_pixel_centers") or options.get("align_corners"), 3),
        (options.get("batch_dims"), 5),
    )
    return max((version for holds, version in conditions if holds), default=1)
