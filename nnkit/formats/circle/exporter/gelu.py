"""Recognise an exact GELU that an exporter has spelled with Erf, which has no builtin operator."""

import math
from dataclasses import replace

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor


def _beside(node: Node | None, op: str, number: float) -> Tensor | None:
    """The other operand, if the node is `op` with this constant."""
    if node is None or node.op != op or any(x.quant for x in (*node.operands, *node.outputs)):
        return None
    a, b = node.operands
    for x, other in ((a, b),) if op == "Div" else ((a, b), (b, a)):
        single = other.constant is not None and other.size == 1 and other.rank <= len(x.shape or ())
        if single and math.isclose(float(other.data.item()), number, rel_tol=1e-6):
            return x
    return None


def with_gelu(graph: Graph) -> list[Node]:
    """The nodes, with x * (1 + erf(x / √2)) / 2 as Gelu, whichever factor is halved."""
    made = graph.producers()

    def gate_of(gate: Tensor) -> Tensor | None:
        erf = made.get(_beside(made.get(gate), "Add", 1) or Tensor())
        scaled = made.get(erf.operands[0]) if erf and erf.op == "Erf" else None
        return _beside(scaled, "Div", math.sqrt(2)) or _beside(scaled, "Mul", math.sqrt(0.5))

    def halved(x: Tensor) -> Tensor:
        return _beside(made.get(x), "Mul", 0.5) or Tensor()

    def argument(node: Node) -> Tensor | None:
        whole = made.get(halved(node.outputs[0]))
        for a, b in (whole.operands, whole.operands[::-1]) if whole and whole.op == "Mul" else ():
            if gate_of(b) is a:
                return a
        for a, b in node.operands, node.operands[::-1]:
            if gate_of(halved(b)) is a:
                return a
            if gate_of(b) is halved(a):
                return halved(a)
        return None

    def changed(node: Node) -> Node:
        x = argument(node) if node.op == "Mul" and not node.outputs[0].quant else None
        attrs = {"approximate": "none"}
        return replace(node, op="Gelu", inputs=[x], attrs=attrs, origin=node.source) if x else node

    return [*map(changed, graph.nodes)]
