"""The last steps on a graph of builtin operators: drop what is unused, and fuse."""

from collections import Counter
from dataclasses import replace

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Constant, Tensor
from nnkit.graph.types import FLOAT32

_ACTIVATION = "fused_activation_function"
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
_TAKE_AN_ACTIVATION = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED"),
    *("ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
)


def tidy(graph: Graph) -> Graph:
    """An operator without outputs is there for its effect, and stays."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not node.outputs or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands)
    reads = Counter([*graph.outputs, *(x for node in kept for x in node.operands)])
    nodes: list[Node] = []
    position: dict[Tensor, int] = {}  # of the node that makes each tensor
    for node in reversed(kept):
        for x in node.operands:
            if x in position and reads[x] == 1 and (both := _joined(nodes[position[x]], node)):
                nodes[position[x]], position[both.outputs[0]] = both, position[x]
                break
        else:
            position.update(dict.fromkeys(node.outputs, len(nodes)))
            nodes.append(node)
    return replace(graph, nodes=nodes)


def _joined(first: Node, second: Node) -> Node | None:
    if first.op not in _TAKE_AN_ACTIVATION or _ACTIVATION in first.attrs or not second.outputs:
        return None
    between, y = first.outputs[0], second.outputs[0]
    if second.op in _CLAMPS and between.quant == y.quant:
        return replace(first, outputs=[y], attrs={**first.attrs, _ACTIVATION: second.op})
    if (first.op, second.op) == ("FULLY_CONNECTED", "ADD") and first.inputs[2] is None:
        (bias,) = (x for x in second.operands if x is not between)
        units = first.operands[1].dims[:1]
        fits = bias.rank <= between.rank and bias.dims == (1,) * (bias.rank - 1) + units
        if bias.constant is not None and bias.dtype == FLOAT32 and fits:
            flat = replace(bias, shape=units, constant=Constant(bias.data.reshape(-1)))
            return replace(first, inputs=[*first.inputs[:2], flat], outputs=[y])
    return None
