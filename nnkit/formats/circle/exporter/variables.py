"""Write a graph's state as resource variables, which an initialiser sets before the first call."""

from collections.abc import Mapping
from dataclasses import replace

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.writer import with_fresh_dimensions
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.decompose import is_random
from nnkit.ops.interpreter import evaluate
from nnkit.ops.tensor.variable import initial_value
from nnkit.support.errors import NotSupported, RuleError, Unsupported
from nnkit.support.text import quote


def run_initializers(graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Run the source's CALL_ONCE operators now. Returns the rest, and the variables' values.

    A variable that nothing sets and that has no fixed shape has no first value.
    """
    first = {x: Tensor.of(initial_value(x)) for x in graph.state if x.is_static}
    for node in graph.nodes:
        if _runs_once(node, graph) and _runs_first(node, graph):
            graph = _run_initializer(node, graph, first)
    return graph, first


def _runs_once(node: Node, graph: Graph) -> bool:
    """Whether the node is CALL_ONCE as imported: an If that does nothing once it has set a flag."""
    if node.op != "If" or node.attrs["then_branch"].nodes:
        return False
    flag, results = node.operands[0], node.attrs["else_branch"].outputs
    new_flag = dict(zip(node.outputs, results, strict=True)).get(graph.state.get(flag, flag))
    return bool(flag.is_static and new_flag and new_flag.constant and new_flag.data.all())


def _runs_first(node: Node, graph: Graph) -> bool:
    """Whether the node is an initialiser that alone sees the variables as they start."""
    if is_random(node):
        return False
    others = (x for other in graph.nodes if other is not node for x in other.operands)
    return set(node.operands) <= graph.state.keys() - {*others, *graph.outputs}


def _run_initializer(node: Node, graph: Graph, first: dict[Tensor, Tensor]) -> Graph:
    """Add the initialiser's results to `first`, and return the graph with them as variables."""
    try:
        values = evaluate(
            node, [first.get(x) or Tensor.of(initial_value(x)) for x in node.operands]
        )
    except RuleError as error:
        raise Unsupported(node.fault(error)) from None
    skipped = node.attrs["then_branch"]  # it gives back the variables that the other branch sets
    variables = dict(zip(skipped.inputs, node.operands[1:], strict=True))
    new = {variables[x]: y for x, y in zip(skipped.outputs, node.outputs, strict=True)}
    first.update(zip(node.outputs, values, strict=True))
    return replace(
        graph,
        inputs=[new.get(x, x) for x in graph.inputs],
        nodes=[other for other in graph.nodes if other is not node],
        state={new.get(x, x): value for x, value in graph.state.items()},
    )


def read_state(
    w: CircleExporter, graph: Graph, first: Mapping[Tensor, Tensor]
) -> dict[Tensor, Tensor]:
    """Each variable's value as a call starts. One that no call changes is a constant."""
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.operands)}
    read.update(value for x, value in graph.state.items() if value is not x)
    if unset := next((x for x in graph.state if x in read and x not in first), None):
        message = f"{quote(unset.name)} has neither a fixed size nor a first value"
        raise Unsupported.of("unsupported", message, "give the variable an initial value")
    values = {x: replace(first[x], quant=x.quant) if x in first else x for x in graph.state}
    numbers = {x: n for n, x in enumerate(changing_variables(graph)) if x in first}
    if numbers:
        initializer = CircleExporter(w.job)
        try:
            for x, number in numbers.items():
                assign(initializer, number, values[x])
            w.write_all("CALL_ONCE", [], [], init_subgraph_index=initializer.finish([], []))
        except NotSupported as error:
            raise Unsupported.of("unsupported", f"the model's state {error.summary}") from None
    for x, number in numbers.items():
        keeps_its_shape = graph.state[x].shape == first[x].shape
        like = replace(x, shape=first[x].shape) if keeps_its_shape else x
        values[x] = w.write("READ_VARIABLE", [_handle(w, number)], with_fresh_dimensions(like))
    return values


def changing_variables(graph: Graph) -> list[Tensor]:
    """The variables that a call changes, in the order of their numbers in the file."""
    return [x for x, value in graph.state.items() if value is not x]


def _handle(w: CircleExporter, number: int) -> Tensor:
    return w.write("VAR_HANDLE", [], Tensor(shape=(), kind="RESOURCE"), shared_name=f"v{number}")


def assign(w: CircleExporter, number: int, value: Tensor) -> None:
    w.write_all("ASSIGN_VARIABLE", [_handle(w, number), value], [])
