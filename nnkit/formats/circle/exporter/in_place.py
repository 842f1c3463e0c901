"""Keep LiteRT's memory planner from overwriting a tensor that is still to be read.

It lets a RESHAPE share its operand's memory, and some arithmetic write over an operand that has no
other reader. It counts the readers of that operand and of the tensor that owns the memory, but not
of those between the two.
"""

from collections import Counter
from dataclasses import replace

from nnkit.graph.dtypes import INT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor

_VIEWS = ("RESHAPE", "BITCAST", "SQUEEZE", "EXPAND_DIMS")
_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE")


def guard_shared_memory(graph: Graph) -> Graph:
    """Copy each operand that an operator could overwrite before its other readers have run."""
    reads = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.operands)])
    last_read = {x: step for step, node in enumerate(graph.nodes) for x in node.operands}
    last_read.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
    makers = graph.producers()

    def may_overwrite(node: Node, x: Tensor) -> bool:
        y = node.outputs[0] if node.op in _IN_PLACE else None
        if y is None or x not in makers or reads[x] > 1:
            return False
        return not (x.is_static and y.is_static) or x.size == y.size > 1

    def borrows_memory(x: Tensor) -> bool:
        if (maker := makers.get(x)) is None:
            return False
        if maker.op in _VIEWS:
            return maker.operands[0] in makers
        return any(may_overwrite(maker, operand) for operand in maker.operands)

    def is_at_risk(x: Tensor, step: int) -> bool:
        """Whether `x` is a view of a tensor that the planner overlooks and that is read later."""
        while x in makers and makers[x].op in _VIEWS:
            x = makers[x].operands[0]
            if reads[x] > 1 and borrows_memory(x):
                # Another view of it may be read later still.
                views = (n for n in graph.nodes if n.op in _VIEWS and n.operands[0] is x)
                if last_read[x] >= step or sum(1 for _ in views) > 1:
                    return True
        return False

    nodes: list[Node] = []
    for step, node in enumerate(graph.nodes):
        risky = [x for x in node.operands if may_overwrite(node, x) and is_at_risk(x, step)]
        copies = {x: _copy(x) for x in risky}
        inputs = [copies[x].outputs[0] if x in copies else x for x in node.inputs]
        nodes += [*copies.values(), replace(node, inputs=inputs)]
    return replace(graph, nodes=nodes)


def _copy(x: Tensor) -> Node:
    """An operator that gives `x` in memory of its own."""
    y = replace(x, name="")
    if x.shape and x.rank <= 4:
        sizes = x.sizes if x.is_static else [-1] * x.rank
        return Node("SLICE", [x, Tensor.of([0] * x.rank, INT32), Tensor.of(sizes, INT32)], [y])
    return Node("MAXIMUM", [x, x], [y])
