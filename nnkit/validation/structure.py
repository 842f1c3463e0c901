"""The wiring of a graph: every tensor has one source, and no operator waits for itself."""

from collections.abc import Generator, Iterator

from nnkit.formats.custom_ops import definition_of
from nnkit.formats.importer import topological_order
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault, RuleError
from nnkit.support.limits import MAX_NESTING, check_axes, too_deep
from nnkit.support.text import quote, series


def check_structure(model: Model) -> list[Fault]:
    """Find the faults in how the model's graphs are wired."""
    return [fault for graph in model.graphs for fault in _check_graph(graph, set(), model, 0)]


def _check_graph(graph: Graph, outer: set[Tensor], model: Model, depth: int) -> Iterator[Fault]:
    """Check a graph and those nested in it. `outer` has the tensors of the graphs around it."""
    if depth > MAX_NESTING:
        raise too_deep()
    sources = yield from _check_sources(graph)
    reported: set[Tensor] = set()

    def dangles(tensor: Tensor) -> bool:
        if tensor in sources or tensor in outer or tensor in reported:
            return False
        if tensor.constant is not None or tensor.variable or tensor.damaged:
            return False
        reported.add(tensor)
        return True

    detail = "it is not an input, a constant or any operator's output"
    for node in graph.nodes:
        if _may_take_scratch(node, model):
            continue
        for tensor in filter(dangles, node.operands):
            summary = f"reads {quote(tensor.name)}, which nothing provides"
            yield node.fault(RuleError("dangling", summary, detail))
    for tensor in filter(dangles, graph.outputs):
        yield tensor.fault("output", RuleError("dangling", "is never computed", detail))
    yield from _check_order(graph, model)
    nested = [subgraph for node in graph.nodes for subgraph in node.subgraphs]
    visible = outer | set(sources) | reported if nested else outer
    for subgraph in nested:
        yield from _check_graph(subgraph, visible, model, depth + 1)


def _may_take_scratch(node: Node, model: Model) -> bool:
    """Whether an operand may be mere working memory, as those of Vela's `ethos-u` are.

    Runtimes allocate a tensor that has no source. Only a custom operator can have a use for one.
    """
    if model.format not in ("circle", "tflite") or not node.domain:
        return False
    from nnkit.formats.circle.importer.importer import is_unknown_operator

    return is_unknown_operator(node) and definition_of(model, node) is None


def _check_sources(graph: Graph) -> Generator[Fault, None, dict[Tensor, Node | None]]:
    """Report each tensor that has two sources. Return each one's producer, or None for an input."""
    sources: dict[Tensor, Node | None] = {}
    for tensor in graph.inputs:
        if tensor in sources:
            yield tensor.fault("input", RuleError("duplicate-producer", "is listed twice"))
        check_axes(len(tensor.shape or ()), f"input {quote(tensor.name)}")
        sources[tensor] = None
    for node in graph.nodes:
        for tensor in node.outputs:
            if tensor in sources or tensor.constant is not None:
                other = sources.get(tensor)
                what = "an input" if tensor in sources else "a constant"
                detail = f"{other.label} writes it too" if other else f"it is {what}"
                summary = f"writes {quote(tensor.name)}, which has a source already"
                yield node.fault(
                    RuleError("duplicate-producer", summary, detail, "rename one of them")
                )
            sources.setdefault(tensor, node)
    return sources


def _check_order(graph: Graph, model: Model) -> Iterator[Fault]:
    """Report cycles, and operators that are listed before those that they read from."""
    producers = graph.producers()

    def early_reads(nodes: list[Node]) -> Iterator[tuple[Node, Tensor]]:
        done: set[Node] = set()
        for node in nodes:
            for x in node.reads():
                if x in producers and producers[x] not in done:
                    yield node, x
                    break
            done.add(node)

    if (first := next(early_reads(graph.nodes), None)) is None:
        return
    cycles = list(early_reads(topological_order(graph.nodes)))
    for node, tensor in cycles:
        path = series(quote(x.name) for x in _trace_cycle(node, tensor, producers))
        yield node.fault(
            RuleError("cycle", "depends on its own output", f"the cycle runs through {path}")
        )
    if not cycles:
        node, tensor = first
        summary = f"comes before {producers[tensor].label}, whose result it reads"
        error = RuleError("order", summary, hint="list the operators in the order that they run")
        # ONNX runtimes sort the nodes. Circle's and TFLite's run them as listed.
        yield node.fault(error, severity="warning" if model.format == "onnx" else "error")


def _trace_cycle(node: Node, tensor: Tensor, producers: dict[Tensor, Node]) -> list[Tensor]:
    """The tensors on a path from `tensor` back to an output of `node`."""
    reached_from: dict[Tensor, Tensor | None] = {tensor: None}
    queue = [tensor]
    for current in queue:
        if producers[current] is node:
            break
        for x in producers[current].reads():
            if x in producers and x not in reached_from:
                reached_from[x] = current
                queue.append(x)
    path = [current]
    while (previous := reached_from[path[-1]]) is not None:
        path.append(previous)
    return path
