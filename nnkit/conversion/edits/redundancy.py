"""Drop the nodes of a typed graph that change nothing, or that repeat an earlier node."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from nnkit.graph.dims import same_shape
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.passes.rewrite import Rewriter

MAX_COMPARED = 256  # elements of a constant that is told from others by its values

# The second operand that leaves the first as it is.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "Pad": 0, "Tile": 1}
_COMMUTATIVE = ("Add", "Mul")


def drop_redundant_nodes(graph: Graph) -> Graph:
    """The graph without them, in its subgraphs too. Two outputs may then be one tensor."""
    writer, computed = Rewriter(), dict[Hashable, list[Tensor]]()
    for old in graph.nodes:
        inner = {k: drop_redundant_nodes(g) for k, g in old.attrs.items() if isinstance(g, Graph)}
        node = replace(old, inputs=writer.operands(old), attrs=old.attrs | inner)
        if (operand := _passed_through(node)) is not None:
            writer.bind(old, [operand])
        elif (key := _computation(node)) in computed:
            writer.bind(old, computed[key])
        else:
            writer.copy(node)
            computed[key] = [writer.get(y) for y in old.outputs]
    return writer.finish(graph)


def _passed_through(node: Node) -> Tensor | None:
    """The operand that the node's result equals, if there is one."""
    if len(node.outputs) != 1 or not node.operands:
        return None
    y = node.outputs[0]
    orders = [node.operands, node.operands[::-1]] if node.op in _COMMUTATIVE else [node.operands]
    for x, *others in orders:
        is_alike = x.dtype == y.dtype and same_shape(x.shape, y.shape)
        with suppress(Unknown):
            if is_alike and not any(t.quant for t in (x, y, *others)) and _is_idle(node, others):
                return x
    return None


def _is_idle(node: Node, others: list[Tensor]) -> bool:
    """Whether a node that keeps an operand's shape keeps its values too."""
    if node.op in _NEUTRAL:
        return bool((others[0].data == _NEUTRAL[node.op]).all())
    if node.op == "Slice":
        return (steps := node.input(4)) is None or all(step > 0 for step in steps.ints())
    return node.op == "Expand" or (node.op in ("Concat", "Split") and not others)


def _computation(node: Node) -> Hashable:
    """A key that two nodes share only if their results are equal."""
    is_plain = all(isinstance(value, Hashable) for value in node.attrs.values())
    if OPERATORS[node.op].random or not is_plain:
        return node
    results = tuple((y.dtype, y.quant) for y in node.outputs)
    return node.op, tuple(map(_operand, node.inputs)), tuple(sorted(node.attrs.items())), results


def _operand(x: Tensor | None) -> Hashable:
    if x is None or x.constant is None or x.stays_on_host or x.size > MAX_COMPARED:
        return x
    return x.data.tobytes(), x.dtype, x.shape, x.quant
