"""Put in each operator's compiled form, where its own file states one.

The compiled form of an operator whose result's size depends on the data, such as NonZero, computes
a padded result and a count, and slices the one by the other. `specialize` then ends the plan before
that Slice. So this works on an imported graph, whose sizes and types may be unknown.
"""

from dataclasses import replace

from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Graph, Node
from nnkit.ops.core.registry import OPERATORS


def use_compiled_forms(graph: Graph) -> Graph:
    if not any(OPERATORS[node.op].emit_compiled for node in graph.walk()):
        return graph
    return replace(graph, nodes=[new for node in graph.nodes for new in _compiled_nodes(node)])


def _compiled_nodes(node: Node) -> list[Node]:
    if node.subgraphs:
        inner = {k: use_compiled_forms(g) for k, g in node.attrs.items() if isinstance(g, Graph)}
        return [replace(node, attrs={**node.attrs, **inner}, origin=node.source)]
    emit, emitter = OPERATORS[node.op].emit_compiled, Emitter(node.source)
    if emit is None or not emit(emitter, node):
        return [node]
    emitter.nodes[-1].outputs = node.outputs
    return [replace(new, attrs=OPERATORS[new.op].complete(new.attrs)) for new in emitter.nodes]
