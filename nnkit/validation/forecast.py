"""Say which operators a backend would leave to NumPy, or refuse, without running any of them."""

from collections.abc import Iterator
from dataclasses import replace

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.kernels.schedule import has_kernel
from nnkit.ops import OPERATORS
from nnkit.ops.expand import is_bookkeeping
from nnkit.passes.infer import Inference
from nnkit.passes.specialize import specialize, static_operands
from nnkit.support.errors import Error, Unsupported
from nnkit.validation.sizes import working_sizes

_FALLBACK = {
    "cl": "has no OpenCL kernel for its types, and would run on the CPU",
    "cpu": "has no compiled kernel for its types, and would run in NumPy",
}


def forecast(
    graph: Graph, inference: Inference, backend: str, lenient: bool
) -> dict[str, dict[Node, str]]:
    """By fault code, the file's operators and what would become of each."""
    sized = working_sizes(
        graph, {x: s for x in graph.inputs if (s := inference.of(x).shape)}, lenient
    )
    found: dict[str, dict[Node, str]] = {"fallback": {}, "unsupported": {}}
    for node in _computed(graph, sized, set()):
        try:
            if _leaves_work_to_numpy(node, sized) and backend in _FALLBACK:
                found["fallback"][node.source] = _FALLBACK[backend]
        except Unsupported as error:
            if error.faults[0].operator:
                reason = error.faults[0].message.removeprefix(error.faults[0].operator).strip()
                found["unsupported"][node.source] = reason
    return found


def _computed(graph: Graph, sized: Inference, folded: set[Tensor]) -> Iterator[Node]:
    """The nodes that are left to compute once constants and shape arithmetic are folded."""
    for node in graph.pruned().nodes:
        for subgraph in node.subgraphs:
            passed = zip(reversed(subgraph.inputs), reversed(node.inputs), strict=False)
            folded.update(inner for inner, outer in passed if node.op == "If" and outer in folded)
            yield from _computed(subgraph, sized, folded)
        awaited = () if node.subgraphs else static_operands(node)  # a plan waits for their values
        constant = all(x in folded or x in awaited or sized.of(x).constant for x in node.operands)
        if node.op in ("Shape", "Size") or (constant and not OPERATORS[node.op].random):
            folded.update(node.outputs)
        elif not (node.subgraphs or is_bookkeeping(node)):
            yield node


def _leaves_work_to_numpy(node: Node, sized: Inference) -> bool:
    """Plans the node by itself. Where its sizes come only at run time, its types have to do."""
    graph = Graph([x for x in dict.fromkeys(node.operands) if not x.constant], node.outputs, [node])
    inputs = [sized.of(x) for x in graph.inputs]
    try:
        if all(x.is_static for x in inputs) and all(
            sized.of(x).constant for x in static_operands(node)
        ):
            planned = specialize(graph, [replace(x) for x in inputs], has_kernel, lenient=True)
            on_host = any(not is_bookkeeping(step) for step in planned.host.nodes)
            return on_host or not all(map(has_kernel, planned.ready.nodes))
        if node.op != "Identity" and any(x.stays_on_host for x in inputs):
            return True
        typed = replace(
            node,
            inputs=[x and sized.of(x) for x in node.inputs],
            outputs=[*map(sized.of, node.outputs)],
        )
        return OPERATORS[node.op].decompose is None and not has_kernel(typed)
    except Unsupported:
        raise
    except (Unknown, Error):  # these sizes do not suit the node, which says nothing of others
        return False
