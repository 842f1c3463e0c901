"""The last steps on a graph of ONNX's operators: get round onnxruntime's optimiser, and prune."""

from collections.abc import Sequence
from dataclasses import replace

from nnkit.graph.dtypes import INT64
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor


def needed_for(outputs: Sequence[Tensor], nodes: Sequence[Node]) -> list[Node]:
    """Keep the nodes that the outputs need."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.reads())
    return kept[::-1]


def cast_before_transposing(nodes: Sequence[Node]) -> list[Node]:
    """Swap a Transpose and a Cast that lead to a MatMul, if the Transpose moves the batch axis.

    onnxruntime 1.32 crashes when its optimiser swaps them itself.
    """
    makers = {y: node for node in nodes for y in node.outputs}
    swapped: dict[Node, list[Node]] = {}
    for x in (x for node in nodes if node.op == "MatMul" for x in node.operands):
        cast = makers.get(x)
        while cast is not None and (operand := _passed_on(cast)) is not None:
            cast = makers.get(operand)
        if cast is None or cast.op != "Cast" or cast.operands[0] not in makers:
            continue
        transpose = makers[cast.operands[0]]
        order: Sequence[int] = transpose.attrs.get("perm") or []
        if transpose.op == "Transpose" and len(order) > 2 and order[0] == 1:
            between = Tensor("", cast.outputs[0].dtype, transpose.operands[0].shape)
            swapped[cast] = [
                replace(cast, inputs=transpose.inputs, outputs=[between]),
                replace(transpose, inputs=[between], outputs=cast.outputs),
            ]
    return [new for node in nodes for new in swapped.get(node, [node])]


def keep_activations_real(nodes: Sequence[Node]) -> list[Node]:
    """Put a Reshape that changes nothing between dequantised weights and a MatMul of floats.

    onnxruntime would fuse the two into a kernel that rounds the other operand to 8 bits.
    """
    makers = {y: node for node in nodes for y in node.outputs}

    def dequantizer(x: Tensor) -> Node | None:
        """The node that dequantises `x`. The optimiser looks through a Transpose."""
        maker = makers.get(x)
        if maker is not None and maker.op == "Transpose":
            return dequantizer(maker.operands[0])
        return maker if maker is not None and maker.op == "DequantizeLinear" else None

    hidden: dict[Node, list[Node]] = {}
    for x, weights in (node.operands for node in nodes if node.op == "MatMul"):
        node = dequantizer(weights)
        if node is None or dequantizer(x) is not None:
            continue
        if (codes := node.operands[0]).constant is not None and codes.rank == 2:
            real, shape = Tensor("", weights.dtype, codes.shape), Tensor.of(codes.sizes, INT64)
            view = Node("Reshape", [real, shape], node.outputs, origin=node.origin)
            hidden[node] = [replace(node, outputs=[real]), view]
    return [new for node in nodes for new in hidden.get(node, [node])]


def _passed_on(node: Node) -> Tensor | None:
    """The operand of a node that the optimiser may drop, or fold into the MatMul after it."""
    if node.op not in ("Identity", "Add", "Sub", "Mul", "Div"):
        return None
    data = [x for x in node.operands if x.constant is None or x.size != 1]
    return data[0] if len(data) == 1 else None
