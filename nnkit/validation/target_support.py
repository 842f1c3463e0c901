"""Say what a target cannot run in a model, as faults in the file's own terms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nnkit.formats.circle.read import StoredModel
from nnkit.graph.dims import Shape
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault, RuleError
from nnkit.support.hints import advise_value, join_hints
from nnkit.support.text import listing, series
from nnkit.targets.builtins import missing_operator
from nnkit.targets.target import Finding, Outcome, Target, Types, with_types

_CODES = {
    Outcome.REFUSES: "target-refuses",
    Outcome.CRASHES: "target-crashes",
    Outcome.WRONG: "target-wrong",
}


def with_conversion_hint(fault: Fault, target: Target) -> Fault:
    """Add the cure that most faults have."""
    cure = advise_value("target", target.name, "converting with {} rewrites what it can")
    return replace(fault, hint=join_hints(fault.hint, cure))


def stored_sizes(target: Target, model: Model) -> Mapping[Tensor, Shape] | None:
    """The sizes that stand for dynamic dimensions, if the target goes by those alone."""
    if model.format in target.formats and not target.resizes and isinstance(model, StoredModel):
        return model.stored_sizes or {}
    return None


def check_stored_sizes(target: Target, model: Model, types: Types | None) -> Iterator[Fault]:
    """Compare stored shapes with `types`, as inferred from the inputs'. None if that failed."""
    hint, stored = "convert the model with fixed sizes", stored_sizes(target, model) or {}
    if types is None:
        summary = "does not work at the sizes stored for its inputs"
        yield _as_fault(target, Finding(summary, Outcome.WRONG, hint), {})
        return
    for y in model.graph.producers():
        found, planned = types.get(y, y), stored.get(y, y.shape or ())
        if found.is_static and found.size != math.prod(planned):
            summary = f"is stored as {listing(planned)}, and turns out as {listing(found.dims)}"
            yield _as_fault(target, Finding(summary, Outcome.WRONG, hint, y), {})
            return


def check_target(
    target: Target, model: Model, nodes: Sequence[Node], types: Types
) -> Iterator[Fault]:
    """List what the target cannot run. `nodes` are the file's operators that have no error."""
    if model.format not in target.formats:
        message = f"{target.title} loads {series(target.formats, 'or')} files, not {model.format}"
        yield Fault(_CODES[Outcome.REFUSES], message)
        return
    for finding in target.check_file(_with_function_bodies(model, nodes), types):
        yield _as_fault(target, finding, types)
    for node in nodes:
        for finding in target.check_node(with_types(node, types)):
            yield _as_fault(target, finding._replace(subject=node), types)
    if target.kernels:  # an operator that nnkit could not check may still be missing there
        checked = set(nodes)
        for node in (node for graph in model.graphs for node in graph.nodes):
            if node not in checked and node.kind not in target.kernels:
                yield _as_fault(target, missing_operator(node), types)


def _with_function_bodies(model: Model, nodes: Sequence[Node]) -> Model:
    """The model with one more graph: the operators of its functions, as each call has them."""
    if not model.functions:
        return model
    own = {node for graph in model.all_graphs() for node in graph.nodes}
    bodies = Graph(nodes=[node for node in nodes if node not in own])
    return replace(model, graphs=[*model.graphs, bodies])


def _as_fault(target: Target, finding: Finding, types: Types) -> Fault:
    detail = f"{target.title} {target.version} {finding.outcome.value}"
    error = RuleError(_CODES[finding.outcome], finding.summary, detail, finding.hint)
    if isinstance(finding.subject, Node):
        return finding.subject.fault(error, types)
    if isinstance(finding.subject, Tensor):
        return finding.subject.fault("tensor", error)
    return Fault(error.code, f"the model {error.summary}", error.hint, details=(detail,))
