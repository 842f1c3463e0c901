"""Which scales and zero points an operator computes with.

Kernels never read many of those that a file states: a bias's, an index's, or those of values that
are only moved. Files therefore hold odd ones there, and still run.
"""

import math

from nnkit.formats.circle.checks import BIAS_SCALE_SLACK, LAYERS, bias_scales, layer_operands
from nnkit.graph.dtypes import UNIT_SCALE, Quantization, integer_range, is_integer, stored_bits
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported

Replacements = dict[Tensor, Quantization | None]

MAX_BYTE_ZERO_POINT = 255  # the integer arithmetic of 8-bit operators has room for this magnitude

_MOVE_VALUES = """RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE GATHER GATHER_ND SPLIT
    SPLIT_V PACK UNPACK CONCATENATION TILE BROADCAST_TO REVERSE_V2 PAD PADV2 MIRROR_PAD SELECT
    SELECT_V2 DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
    DYNAMIC_UPDATE_SLICE SHAPE RANK CAST ARG_MAX ARG_MIN TOPK_V2"""
_ON_STORED_VALUES = """MAXIMUM MINIMUM MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR"""
_ROUND_STORED_VALUES = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_RECURRENT = ("LSTM", "RNN", "SVDF", "GRU")  # the endings of their names
_MATMULS = {*LAYERS.split(), "BATCH_MATMUL"}
_WEIGHTS_AT = {**dict.fromkeys(_MATMULS, 1), "EMBEDDING_LOOKUP": 1, "DEQUANTIZE": 0}
_READ_WIDE_SCALES = {*_WEIGHTS_AT, "QUANTIZE"}
_NEED_ZERO = ("PAD", "PADV2", "SPACE_TO_BATCH_ND", "ZEROS_LIKE", "HARD_SWISH")  # as a stored value
_PASS_TENSORS_ON = ("IF", "WHILE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE", "ASSIGN_VARIABLE")


def has_usable_scales(quant: Quantization) -> bool:
    return all(0 < scale < math.inf for scale in quant.scale)


def _has_zero_points_in_range(x: Tensor) -> bool:
    low, high = integer_range(x.type)
    return x.quant is None or all(low <= zero <= high for zero in x.quant.zero_point)


def replacements(node: Node) -> Replacements:
    """The tensors that the operator treats as if they were quantised otherwise, and how."""
    tensors = node.operands + node.outputs
    integers = [x for x in tensors if x.dtype is not None and is_integer(x.dtype)]
    if not integers or node.kind in _PASS_TENSORS_ON or node.kind.endswith(_RECURRENT):
        return {}
    found = _for_stored_values(node, [x for x in integers if x.type.itemsize <= 2])
    wide = [x for x in integers if x.quant and x.type.itemsize > 2]
    if node.kind in ("TRANSPOSE_CONV", "EMBEDDING_LOOKUP"):
        found |= {x: None for x in wide if x is node.inputs[0]}  # the shape, or the ids
    elif node.kind not in _READ_WIDE_SCALES:
        found |= dict.fromkeys(wide)
    return found | _for_bias(node)


def _for_stored_values(node: Node, data: list[Tensor]) -> Replacements:
    """Give all tensors of a pool, a resize, MAXIMUM or MINIMUM the output's scale.

    Plain integers get the scale 1 where the quantised form says how they are rounded.
    """
    stated = [x.quant for x in data if x.quant]
    if node.kind not in _ON_STORED_VALUES.split() or any(quant.per_channel for quant in stated):
        return {}
    if node.attrs.get("fused_activation_function", "NONE") != "NONE" and not node.outputs[0].quant:
        return {}
    if stated and not has_usable_scales(stated[-1]):
        return {}
    if node.kind in _ROUND_STORED_VALUES and not node.outputs[0].quant:
        return dict.fromkeys(data, UNIT_SCALE)
    return {x: stated[-1] for x in data if x.quant != stated[-1]} if stated else {}


def _for_bias(node: Node) -> Replacements:
    """Give a bias the product of the other two scales, which kernels use whatever it states."""
    if node.kind not in LAYERS.split():
        return {}
    pairs, bias = list(bias_scales(node)), layer_operands(node)[2]
    if not (pairs and bias and bias.quant):
        return {}
    is_close = all(abs(found - wanted) <= BIAS_SCALE_SLACK * abs(wanted) for found, wanted in pairs)
    if is_close and not any(bias.quant.zero_point):
        return {}
    axis = max(len(bias.shape or ()) - 1, 0) if len(pairs) > 1 else 0
    return {bias: Quantization(tuple(wanted for _, wanted in pairs), (0,) * len(pairs), axis)}


def tolerates(node: Node, x: Tensor) -> bool:
    """Whether the operator has a meaning, although a scale or a zero point of `x` is odd."""
    assert x.quant is not None
    if node.kind in _PASS_TENSORS_ON or x in replacements(node):
        return True
    if node.kind in LAYERS.split():
        data, _, bias = layer_operands(node)
        if x is bias:
            return True
        if x in (data, *node.outputs) and not _has_zero_points_in_range(x):
            return False
    if has_usable_scales(x.quant):
        return True
    if node.kind in _MOVE_VALUES.split():
        rescales = len({other.quant for other in (*node.operands, *node.outputs)}) > 1
        return not (node.kind == "CONCATENATION" and rescales)
    if not all(map(math.isfinite, x.quant.scale)):
        return False
    position = _WEIGHTS_AT.get(node.kind)
    if position is not None and x is node.inputs[position]:
        return x.constant is not None or x.quant.per_channel
    return x.constant is not None and min(x.quant.scale) == 0


def check_zero_points(node: Node) -> None:
    """Refuse a zero point beyond its type's range, where the arithmetic has no room for it."""
    tensors = (*node.operands, *node.outputs)
    odd = [x for x in tensors if x.quant and not _has_zero_points_in_range(x)]
    if not odd or (node.kind in _MOVE_VALUES.split() and node.kind not in _NEED_ZERO):
        return
    sums_products = node.kind in _MATMULS or node.kind.endswith(_RECURRENT)
    for x in odd:
        if x.quant and tolerates(node, x):
            is_near = max(map(abs, x.quant.zero_point)) <= MAX_BYTE_ZERO_POINT
            if sums_products or node.kind in _NEED_ZERO or stored_bits(x.type) > 8 or not is_near:
                raise NotSupported(f"is not supported with a zero point that {x.type} cannot hold")
