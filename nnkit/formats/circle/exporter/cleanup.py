"""The last steps on a graph of builtin operators: drop what is unused, and fuse."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nnkit.formats.circle.exporter.in_place import guard_shared_memory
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
    """Keep the nodes that the outputs need, and those without outputs, which have an effect."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not node.outputs or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands)
    return kept[::-1]


def prune_and_fuse(graph: Graph) -> Graph:
    """Drop unused operators, and fuse activations and biases into the operator before them."""
    kept = needed_for(graph.outputs, graph.nodes)
    reads = Counter([*graph.outputs, *(x for node in kept for x in node.operands)])
    nodes: list[Node] = []
    position: dict[Tensor, int] = {}  # of the node that makes each tensor

    def sole_producer(x: Tensor) -> Node | None:
        """The node that makes `x`, if `x` has only one reader."""
        return nodes[position[x]] if x in position and reads[x] == 1 else None

    def fuse_into_producer(node: Node, x: Tensor) -> bool:
        """Try to fuse `node` into the producer of `x`, even past a RESHAPE. True if done."""
        view = first = sole_producer(x)
        if view is not None and view.op == "RESHAPE":
            first = sole_producer(view.operands[0])
        if view is None or first is None or (both := _fuse(first, node, x)) is None:
            return False
        if view is not first:
            nodes[position[first.outputs[0]]], both = both, view
            first.outputs[0].name = ""  # it no longer holds the model's tensor of that name
        nodes[position[x]] = replace(both, outputs=node.outputs)
        position[node.outputs[0]] = position[x]
        return True

    for node in kept:
        if not any(fuse_into_producer(node, x) for x in node.operands):
            position.update(dict.fromkeys(node.outputs, len(nodes)))
            nodes.append(node)
    return guard_shared_memory(replace(graph, nodes=nodes))


def _fuse(first: Node, second: Node, between: Tensor) -> Node | None:
    """One operator that does the work of both, or None if there is none."""
    if first.op not in _TAKE_AN_ACTIVATION or _ACTIVATION in first.attrs:
        return None
    if any(x.kind != "tensor" for x in first.operands):  # onert's GGML kernels take neither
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
