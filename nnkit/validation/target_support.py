"""Say what a target cannot run in a model, as faults in the file's own terms."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault, RuleError
from nnkit.support.hints import advise_value
from nnkit.support.text import series
from nnkit.targets.target import Finding, Outcome, Target, Types, with_types

_CODES = {
    Outcome.REFUSES: "target-refuses",
    Outcome.CRASHES: "target-crashes",
    Outcome.WRONG: "target-wrong",
}


def check_target(
    target: Target, model: Model, nodes: Iterable[Node], types: Types
) -> Iterator[Fault]:
    """List what the target cannot run. `nodes` are the file's operators that have no error."""
    if model.format not in target.formats:
        message = f"{target.title} loads {series(target.formats, 'or')} files, not {model.format}"
        hint = advise_value("target", target.name, "convert the model with {}")
        yield Fault(_CODES[Outcome.REFUSES], message, hint)
        return
    nodes = list(nodes)
    for finding in target.check_file(_with_function_bodies(model, nodes), types):
        yield _as_fault(target, finding, types)
    for node in nodes:
        for finding in target.check_node(with_types(node, types)):
            yield _as_fault(target, finding._replace(subject=node), types)


def _with_function_bodies(model: Model, nodes: list[Node]) -> Model:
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
