"""Say which operators a backend would leave to NumPy, or refuse, without running any of them."""

from collections.abc import Iterator
from dataclasses import replace

from nnkit.compiler.passes.compiled_forms import use_compiled_forms
from nnkit.compiler.schedule.schedule import has_kernel
from nnkit.graph.dims import Shape
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import is_bookkeeping
from nnkit.passes.output_labels import split_labels
from nnkit.passes.shape_inference import Inference
from nnkit.passes.specialize import specialize
from nnkit.passes.specializer import Setting, static_operands
from nnkit.support.errors import Error, Unsupported
from nnkit.validation.default_sizes import working_sizes

_LONG_SIZES = (1024, 16_000)  # the second is one second of speech
_FALLBACK = {
    "cl": "has no OpenCL kernel for its types, and would run on the CPU",
    "cpu": "has no compiled kernel for its types, and would run in NumPy",
}


def forecast(
    graph: Graph, inference: Inference, backend: str, lenient: bool
) -> dict[str, dict[Node, str]]:
    """Find the file's operators that would fall back or be refused, with why, by fault code."""
    graph = split_labels(graph, inference)[0]
    sized = _infer_at_typical_sizes(graph, inference, lenient)
    found: dict[str, dict[Node, str]] = {"fallback": {}, "unsupported": {}}
    for node in _unfolded_nodes(graph, sized, set()):
        if all(_is_empty(sized.of(y)) and not _is_empty(inference.of(y)) for y in node.outputs):
            continue  # these sizes leave it nothing to do, which says nothing of others
        try:
            if _leaves_work_to_numpy(node, sized) and backend in _FALLBACK:
                found["fallback"][node.source] = _FALLBACK[backend]
        except Unsupported as error:
            if error.faults[0].operator:
                reason = error.faults[0].message.removeprefix(error.faults[0].operator).strip()
                found["unsupported"][node.source] = reason
    return found


def _infer_at_typical_sizes(graph: Graph, inference: Inference, lenient: bool) -> Inference:
    """Infer shapes at sizes that give every node work to do, if any of those tried does.

    A signal that is shorter than one frame, say, has an empty spectrum, and no kernel is chosen.
    """
    shapes = {x: shape for x in graph.inputs if (shape := inference.of(x).shape)}
    results = [y for node in graph.nodes for y in node.outputs]
    filled = [y for y in results if not _is_empty(inference.of(y))]

    def is_typical(sized: Inference) -> bool:
        return not sized.faults and not any(_is_empty(sized.of(y)) for y in filled)

    first = working_sizes(graph, shapes, lenient)
    if is_typical(first):
        return first
    for length in _LONG_SIZES:
        longer = {x: _with_length(shape, length) for x, shape in shapes.items()}
        if longer != shapes and is_typical(sized := working_sizes(graph, longer, lenient)):
            return sized
    return first


def _is_empty(x: Tensor) -> bool:
    return 0 in (x.shape or ())


def _with_length(shape: Shape, length: int) -> Shape:
    """The shape with this size for each dynamic dimension, except a leading batch."""
    batch = 1 if len(shape) > 1 else 0
    return (*shape[:batch], *(dim if isinstance(dim, int) else length for dim in shape[batch:]))


def _unfolded_nodes(graph: Graph, sized: Inference, folded: set[Tensor]) -> Iterator[Node]:
    """The nodes that are left to compute once constants and shape arithmetic are folded."""
    for node in graph.pruned().nodes:
        for subgraph in node.subgraphs:
            passed = zip(reversed(subgraph.inputs), reversed(node.inputs), strict=False)
            folded.update(inner for inner, outer in passed if node.op == "If" and outer in folded)
            yield from _unfolded_nodes(subgraph, sized, folded)
        static = () if node.subgraphs else static_operands(node)  # a plan waits for their values
        constant = all(x in folded or x in static or sized.of(x).constant for x in node.operands)
        if node.op in ("Shape", "Size") or (constant and not OPERATORS[node.op].random):
            folded.update(node.outputs)
        elif not (node.subgraphs or is_bookkeeping(node)):
            yield node


def _leaves_work_to_numpy(node: Node, sized: Inference) -> bool:
    """Whether a plan of this node alone runs any of it in NumPy.

    Where its sizes come only at run time, the answer goes by its types.
    """
    graph = Graph([x for x in dict.fromkeys(node.operands) if not x.constant], node.outputs, [node])
    graph = use_compiled_forms(graph)
    node, inputs = graph.nodes[0], [sized.of(x) for x in graph.inputs]
    try:
        if all(x.is_static for x in inputs) and all(
            sized.of(x).constant for x in static_operands(node)
        ):
            setting = Setting(has_kernel, ShapeEnv(), plans_control=True)
            planned = specialize(graph, [replace(x) for x in inputs], setting, lenient=True)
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
