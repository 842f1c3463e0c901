"""Split each Rescale whose constant shift goes only downwards into its two roundings.

A Rescale may shift either way, and working out which costs as much as the arithmetic does.
"""

import numpy as np

from nnkit.graph.dtypes import INT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor


def split_rescales(graph: Graph) -> Graph:
    if not any(node.op == "Rescale" for node in graph.nodes):
        return graph
    nodes = [new for node in graph.nodes for new in _split(node) or [node]]
    return Graph(graph.inputs, graph.outputs, nodes)


def _split(node: Node) -> list[Node] | None:
    if node.op != "Rescale":
        return None
    (x, multiplier, shift), y = node.operands, node.outputs[0]
    if multiplier.constant is None or shift.constant is None or shift.shape != multiplier.shape:
        return None
    # A dead channel has the multiplier 0, and so any shift suits it.
    places = np.where(multiplier.data == 0, 0, -1 - shift.data)
    if (multiplier.data < 0).any() or (places < 0).any() or (places > 30).any():
        return None
    high = Tensor("", INT32, y.shape)
    return [
        Node("DoubledHighProduct", [x, multiplier], [high], origin=node.source),
        Node("ShiftAndHalve", [high, Tensor.of(places, INT32)], [y], origin=node.source),
    ]
