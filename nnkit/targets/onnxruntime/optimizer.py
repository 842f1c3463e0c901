"""Valid graphs that onnxruntime's optimiser, which is on by default, cannot load."""

from collections.abc import Iterator, Mapping

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.targets.target import Types


def crashing_matmuls(graph: Graph, types: Types) -> Iterator[Node]:
    """The MatMuls of unequal ranks that read a Cast of a Transpose of the batch axis.

    The optimiser moves the Cast first, to fold the Transpose into the MatMul, and then fails to.
    """
    producers = graph.producers()
    for node in graph.nodes:
        if node.kind != "MatMul":
            continue
        ranks = {len(types.get(x, x).shape or ()) for x in node.operands}
        if len(ranks) > 1 and any(_is_cast_transpose(x, producers) for x in node.operands):
            yield node


def _is_cast_transpose(x: Tensor, producers: Mapping[Tensor, Node]) -> bool:
    node = producers.get(x)
    while node is not None and node.kind in ("Identity", "Mul", "Div"):  # it folds those first
        data = [v for v in node.operands if v.constant is None or v.size != 1]
        node = producers.get(data[0]) if len(data) == 1 else None
    if node is None or node.kind != "Cast":
        return False
    transpose = producers.get(node.operands[0])
    if transpose is None or transpose.kind != "Transpose":
        return False
    order = list(transpose.attrs.get("perm") or ())
    last = len(order) - 1
    return last > 1 and order in ([*range(1, last), 0, last], [*range(1, last + 1), 0])
