"""Group element-wise chains, and attach them to the node before them as its epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nnkit.graph.dims import same_shape
from nnkit.graph.model import Graph, Node

MAX_FUSED = 40  # nodes in a group; this also bounds a kernel's argument count


@dataclass(eq=False)
class _Group:
    chain: list[Node] = field(default_factory=list)  # last node first
    head: Node | None = None


def fuse_elementwise(
    graph: Graph,
    is_fusable: Callable[[Node], bool],
    takes_epilogue: Callable[[Node, Sequence[Node]], bool],
) -> Graph:
    """A node joins a group when that group alone reads its result, and at the same shape.

    So nothing is computed twice, and each group has one output.
    """
    readers = graph.readers()
    groups: dict[Node | None, _Group] = {}  # no heads: nothing fuses into a head's inputs
    heads: set[Node] = set()
    for node in reversed(graph.nodes):
        y = node.outputs[0]
        found = {groups.get(reader) for reader in readers.get(y, ())}
        group = found.pop() if len(found) == 1 and len(node.outputs) == 1 else None
        if group and not same_shape(y.shape, group.chain[0].outputs[0].shape):
            group = None
        if group and len(group.chain) >= MAX_FUSED:
            group = None
        if is_fusable(node):
            if group is None or (group.head and not takes_epilogue(group.head, [node])):
                group = _Group()
            group.chain.append(node)
            groups[node] = group
        elif group and group.head is None and takes_epilogue(node, group.chain):
            group.head = node
            heads.add(node)
    nodes = []
    for node in graph.nodes:
        group = groups.get(node)
        if group is None and node not in heads:
            nodes.append(node)
        elif group is not None and node is group.chain[0]:
            nodes.append(_fused([*([group.head] if group.head else []), *group.chain[::-1]]))
    return Graph(graph.inputs, graph.outputs, nodes)


def _fused(nodes: list[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    made = {node.outputs[0] for node in nodes}
    inputs = list(dict.fromkeys(x for node in nodes for x in node.operands if x not in made))
    body = Graph(inputs, nodes[-1].outputs, nodes)
    return Node("Fused", [*inputs], nodes[-1].outputs, {"body": body}, origin=nodes[0].source)
