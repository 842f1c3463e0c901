"""Subgraphs, and the variables and resource handles that pass in and out of them.

Handles are followed while importing, so none is left to exist at run time. A variable that a
subgraph touches becomes one more of its inputs and outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.inlining import ONCE_INLINED
from nnkit.graph.dtypes import type_name
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.limits import MAX_NESTING, check_operators, too_deep
from nnkit.support.text import count, quote


def without_handles(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that hold data, without the handles."""
    return [x for x in tensors if x.kind != "RESOURCE"]


@dataclass(frozen=True)
class Callee:
    """An imported subgraph. It reads a variable as that tensor itself."""

    graph: Graph
    written: dict[Tensor, Tensor]  # variable: its value at the end
    handles: list[str | None]  # the resource that each of the file's outputs names, if one

    @property
    def variables(self) -> list[Tensor]:
        return [x for x in self.returning([], [*self.written]).captures() if x.variable]

    def returning(self, taken: Sequence[Tensor], given: Sequence[Tensor]) -> Graph:
        """The graph with these variables as its last inputs and outputs."""
        outputs = [*self.graph.outputs, *(self.written.get(x, x) for x in given)]
        return Graph([*self.graph.inputs, *taken], outputs, self.graph.nodes).pruned()


def variables_used(*callees: Callee) -> tuple[list[Tensor], list[Tensor]]:
    """The variables that any of them reads or writes, and those that any writes."""
    written = dict.fromkeys(x for callee in callees for x in callee.written)
    read = dict.fromkeys(x for callee in callees for x in callee.variables)
    return [*(read | written)], [*written]


def _check_fit(role: str, noun: str, found: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    def misfit(detail: str) -> RuleError:
        return RuleError("subgraph", "has a subgraph that does not fit it", detail)

    if len(found) != len(wanted):
        raise misfit(f"the {role} has {count(len(found), noun)}; it must have {len(wanted)}")
    for position, pair in enumerate(zip(found, wanted, strict=True)):
        own, other = (x.kind if x.dtype is None else type_name(x.dtype) for x in pair)
        if own != other and not any(x.damaged for x in pair):
            raise misfit(f"{noun} {position} of the {role} is {own}; it must be {other}")


def subgraph_at(e: CircleImporter, index: int) -> Graph:
    graphs = e.model.graphs
    if not 0 <= index < len(graphs):
        summary = f"refers to subgraph {index}, and there are {count(len(graphs), 'subgraph')}"
        raise RuleError("index", summary)
    return graphs[index]


def import_callee(
    e: CircleImporter, index: int, role: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Callee:
    """Check that subgraph `index` takes such inputs and gives such outputs, and import it."""
    graph = subgraph_at(e, index)
    if graph in e.callers:
        detail = f"its {role} is a subgraph that is running already, so the calls would never end"
        raise RuleError("subgraph", "makes a subgraph call itself", detail)
    _check_fit(role, "input", graph.inputs, inputs)
    _check_fit(role, "output", graph.outputs, outputs)
    e.called += len(graph.nodes)
    if len(e.callers) > MAX_NESTING:
        raise too_deep()
    check_operators(e.called, ONCE_INLINED)  # the count beforehand passes over cycles
    outer = e.state, e.handles
    passed = zip(graph.inputs, inputs, strict=True)
    e.state, e.handles = {}, {new: e.handles[old] for new, old in passed if old in e.handles}
    e.callers.append(graph)
    imported = e.graph(graph)
    imported.inputs = without_handles(graph.inputs)
    imported.outputs = [e.latest(y) for y in without_handles(graph.outputs)]
    callee = Callee(imported, e.state, [e.handles.get(y) for y in graph.outputs])
    e.callers.pop()
    e.state, e.handles = outer
    return callee


def take_results(
    e: CircleImporter,
    results: Sequence[Tensor],
    variables: Sequence[Tensor],
    handles: Sequence[str | None],
) -> list[Tensor]:
    """Split results into the operator's outputs, which it returns, and variables' new values."""
    values, outputs = iter(results), []
    for declared, handle in zip(e.node.outputs, handles, strict=True):
        outputs.append(next(values) if without_handles([declared]) else Tensor())
        if handle is not None:
            e.handles[declared] = handle
    for variable, value in zip(variables, values, strict=True):
        e.update(variable, value)
    return outputs


def variable_behind(e: CircleImporter, handle: Tensor, like: Tensor, part: str = "") -> Tensor:
    """The variable that a handle names. It holds values of the type of `like`."""
    if handle not in e.handles:
        if handle.kind != "RESOURCE":
            detail = f"{quote(handle.name)} is {handle.type_text}; it must be a resource"
            raise RuleError("type", "has an input of the wrong type", detail)
        raise NotSupported("is supported only on a resource that the model itself makes")
    if like.dtype is None:
        raise NotSupported(f"is not supported on the type {like.kind}")
    variable = e.resource(part + e.handles[handle], Tensor("", like.dtype))
    if variable.type != like.dtype:
        detail = f"it holds {type_name(variable.dtype)} elsewhere, and {like.type_text} here"
        raise RuleError("type", f"disagrees on the type of {variable.name}", detail)
    return variable
