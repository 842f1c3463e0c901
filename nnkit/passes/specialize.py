"""Fix a core graph to the sizes of a plan, which are numbers or expressions.

With sizes known, shape arithmetic folds away, an If with a known condition becomes its branch, and
operators without a kernel become their decompositions. What no plan can hold is left to the host:
sequences, strings, results whose sizes depend on the data, and loops whose state changes its size.
A node that needs a value which is only computed later is put off, with all that depends on it, to
a graph that is specialised in its turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnkit.graph.dims import Dim, Shape, symbol
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import identity_key, is_dynamic
from nnkit.graph.tensor import Tensor
from nnkit.passes.fold_sizes import may_follow
from nnkit.passes.plan_control import ControlSpecializer
from nnkit.passes.specializer import Setting, static_operands


@dataclass
class Specialized:
    """Three graphs that run one after another."""

    ready: Graph  # every size is known
    host: Graph  # its outputs are the inputs of `rest`, or else the results
    sources: list[Tensor]  # for each input of `host`, a given input or an output of `ready`
    rest: Graph | None
    rest_shapes: list[Shape | None]  # of its inputs, with symbols for the sizes that may change


def value_inputs(graph: Graph) -> tuple[list[int], list[int]]:
    """The positions of the inputs whose values a plan needs, and of those whose values may help.

    The first are static operands. The others lead to one by arithmetic that can be folded.
    """
    needed = {tensor for node in graph.nodes for tensor in static_operands(node)}
    followed = set(needed)
    for node in reversed(graph.nodes):
        if not followed.isdisjoint(node.outputs) and may_follow(node):
            followed.update(node.operands)
    return (
        [position for position, x in enumerate(graph.inputs) if x in needed],
        [position for position, x in enumerate(graph.inputs) if x in followed - needed],
    )


def specialize(
    graph: Graph, inputs: Sequence[Tensor | None], setting: Setting, lenient: bool
) -> Specialized:
    """Split a graph for inputs of known sizes. Static ones are constants, and absent ones None."""
    writer = ControlSpecializer(setting, lenient)
    for old, new in zip(graph.inputs, inputs, strict=True):
        if new is None:
            writer.absent.add(old)
        else:
            writer.new[old] = new
    writer.walk(graph.nodes)
    outputs, rest = [writer.for_later(y) for y in graph.outputs], None
    if writer.later:
        rest = _closed(writer.later, outputs)
        outputs = rest.inputs
    host = _closed(writer.host, outputs)
    sources = [writer.get(x) for x in host.inputs]
    computed = [x for x in dict.fromkeys(sources) if x not in inputs]
    shapes = _declared([None if x in writer.hosted else writer.get(x) for x in outputs])
    return Specialized(_closed(writer.nodes, computed), host, sources, rest, shapes)


def _closed(nodes: list[Node], outputs: list[Tensor]) -> Graph:
    graph = Graph([], outputs, nodes).pruned()
    return replace(graph, inputs=graph.captures())


def _declared(tensors: Sequence[Tensor | None]) -> list[Shape | None]:
    """Shapes as a model would declare them, with one name for each dynamic size."""
    names: dict[object, Dim] = {}

    def declare(size: int) -> Dim:
        if not is_dynamic(size):
            return int(size)
        return names.setdefault(identity_key(size), symbol(str(len(names))))

    return [tuple(map(declare, x.sizes)) if x and x.is_static else None for x in tensors]
