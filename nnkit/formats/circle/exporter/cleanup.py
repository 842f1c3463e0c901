"""The last steps on a graph of builtin operators: drop what is unused, and fuse."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Constant, Tensor

_ACTIVATION = "fused_activation_function"
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
_TAKE_AN_ACTIVATION = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED"),
    *("ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
)


def needed_for(outputs: Sequence[Tensor], nodes: Sequence[Node]) -> list[Node]:
    """An operator without outputs is there for its effect, and stays."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not node.outputs or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands)
    return kept[::-1]


def tidy(graph: Graph) -> Graph:
    kept = needed_for(graph.outputs, graph.nodes)
    reads = Counter([*graph.outputs, *(x for node in kept for x in node.operands)])
    nodes: list[Node] = []
    position: dict[Tensor, int] = {}  # of the node that makes each tensor

    def maker(x: Tensor) -> Node | None:
        """Of a tensor that has only one reader."""
        return nodes[position[x]] if x in position and reads[x] == 1 else None

    def absorbed(node: Node, x: Tensor) -> bool:
        """Whether the node that makes `x`, perhaps before a RESHAPE, now does this one's work."""
        view = first = maker(x)
        if view is not None and view.op == "RESHAPE":
            first = maker(view.operands[0])
        if view is None or first is None or (both := _joined(first, node, x)) is None:
            return False
        if view is not first:
            nodes[position[first.outputs[0]]], both = both, view
            first.outputs[0].name = ""  # it no longer holds the model's tensor of that name
        nodes[position[x]] = replace(both, outputs=node.outputs)
        position[node.outputs[0]] = position[x]
        return True

    for node in kept:
        if not any(absorbed(node, x) for x in node.operands):
            position.update(dict.fromkeys(node.outputs, len(nodes)))
            nodes.append(node)
    return replace(graph, nodes=nodes)


def _joined(first: Node, second: Node, between: Tensor) -> Node | None:
    if first.op not in _TAKE_AN_ACTIVATION or _ACTIVATION in first.attrs:
        return None
    if second.op in _CLAMPS and first.outputs[0].quant == second.outputs[0].quant:
        return replace(first, attrs={**first.attrs, _ACTIVATION: second.op})
    if (first.op, second.op) != ("FULLY_CONNECTED", "ADD") or first.inputs[2] is not None:
        return None
    (bias,) = (x for x in second.operands if x is not between)
    units = first.operands[1].dims[:1]
    if bias.constant is None or bias.dtype != FLOAT32 or between.dims[-1:] != units:
        return None
    if bias.rank > between.rank or bias.dims != (1,) * (bias.rank - 1) + units:
        return None
    flat = replace(bias, shape=units, constant=Constant(bias.data.reshape(-1)))
    return replace(first, inputs=[*first.inputs[:2], flat])
