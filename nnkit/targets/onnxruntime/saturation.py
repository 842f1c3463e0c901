"""Find the int8 layers whose sums onnxruntime can saturate on x86 without VNNI.

There it shifts int8 inputs to uint8, and adds each two neighbouring products in int16.
"""

from collections.abc import Iterator

import numpy as np

from nnkit.graph.dtypes import INT8, INT16, Array
from nnkit.graph.model import Graph, Node
from nnkit.ops.quant.integer_weights import largest_pair_sums

MAX_PAIR_SUM = 128  # times 255, it still fits int16


def saturating_layers(graph: Graph) -> Iterator[Node]:
    """The int8 QDQ layers of an ONNX graph that some input makes overflow."""
    stored = {x.outputs[0]: x.operands[0] for x in graph.nodes if _dequantizes_int8(x)}
    for node in graph.nodes:
        if node.kind not in ("Conv", "Gemm", "MatMul"):
            continue
        x, weights = (stored.get(operand) for operand in node.operands[:2])
        if not (x and weights and weights.constant and weights.rank > 1 and weights.size):
            continue
        rows = _in_order_of_summing(node, weights.data).astype(INT16)
        if largest_pair_sums(rows).max() > MAX_PAIR_SUM:
            yield node


def _dequantizes_int8(node: Node) -> bool:
    """A file rarely declares an inner tensor's type, but its zero point has the same one."""
    return node.kind == "DequantizeLinear" and (node.input(2) or node.operands[0]).dtype == INT8


def _in_order_of_summing(node: Node, weights: Array) -> Array:
    """The weights with each sum's along the last axis. None of a depthwise layer's are paired."""
    if node.kind != "Conv":
        return weights if node.attrs.get("transB") else weights.swapaxes(-1, -2)
    if weights.shape[:2] == (node.attrs.get("group"), 1):
        return weights.reshape(-1, 1)
    return np.moveaxis(weights, 1, -1).reshape(len(weights), -1)
