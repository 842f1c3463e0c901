"""Cut a part out of a model as read, so that the part is a model of the same format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkit.formats.lowering import ordered
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, suggestion
from nnkit.validation.validate import Checked


def cut(checked: Checked, starts: Sequence[str], ends: Sequence[str]) -> Model:
    """The operators between the tensors `starts`, which become inputs, and `ends`.

    Without `ends`, the outputs are those of the model that follow from `starts`. The inputs are
    `starts`, and then those of the model that the part still reads.
    """
    model, graph = checked.model, checked.model.graph
    first = list(dict.fromkeys(_find(model, name) for name in starts))
    last = list(dict.fromkeys(_find(model, name) for name in ends)) or _following(graph, first)
    nodes = _needed(graph, first, last)
    read = {*last, *(x for node in nodes for x in node.reads())}
    for x in first:
        if x not in read or (x in last and ends):
            message = f"no operator lies between {quote(x.name)} and the outputs"
            raise UsageError.of("usage", message, "--from must name a tensor before --until")
    inputs = [*first, *(x for x in model.inputs if x in read and x not in first)]
    new = {x: _described(checked, x) for x in (*first, *last)}
    for x in first:
        if new[x].dtype is None:
            message = f"{quote(x.name)} cannot become an input, as its type is not known"
            raise UsageError.of("usage", message, "cut at another tensor")
    new |= {y: y for y in last if y.constant is not None or y.variable}
    # An operator that is still needed for its other results writes a start's place in vain.
    unread = {x: replace(x, name="") for x in first}
    nodes = [replace(node, outputs=[unread.get(y, y) for y in node.outputs]) for node in nodes]
    used = read | {y for node in nodes for y in node.outputs}
    tensors = [x for x in graph.tensors if x in used]
    part = _substituted(Graph(inputs, last, nodes, graph.name, tensors), new)
    return replace(model, graphs=[part, *model.graphs[1:]], signatures=[])


def _find(model: Model, name: str) -> Tensor:
    graph = model.graph
    computed = [y for node in graph.nodes for y in node.outputs]
    tensors = [*graph.inputs, *computed, *graph.tensors]
    known = {x.name: x for x in reversed(tensors) if x.name} | model.inputs_by_name()
    if name in known:
        return known[name]
    if any(x.name == name for inner in model.all_graphs()[1:] for x in inner.producers()):
        message = f"{quote(name)} is inside a subgraph, where a model cannot be cut"
        raise UsageError.of("unknown-tensor", message, "cut before or after the branch or loop")
    hint = f"{suggestion(str(name), known)}nnkit inspect --nodes lists them"
    raise UsageError.of("unknown-tensor", f"the model has no tensor {quote(name)}", hint)


def _following(graph: Graph, starts: Sequence[Tensor]) -> list[Tensor]:
    reached = set(starts)
    for node in ordered(graph.nodes):
        if not reached.isdisjoint(node.reads()):
            reached.update(node.outputs)
    return [y for y in graph.outputs if y in reached]


def _needed(graph: Graph, starts: Sequence[Tensor], ends: Sequence[Tensor]) -> list[Node]:
    """An operator without results sets a variable, and stays while the part uses variables."""
    nodes = ordered(graph.nodes)

    def leading_to(roots: set[Node]) -> list[Node]:
        needed, kept = set(ends), []
        for node in reversed(nodes):
            if node in roots or any(y in needed and y not in starts for y in node.outputs):
                kept.append(node)
                needed.update(node.reads())
        return kept[::-1]

    part = leading_to(set())
    if not any(x.kind == "RESOURCE" for node in part for x in node.operands):
        return part
    return leading_to({node for node in nodes if not node.outputs})


def _described(checked: Checked, tensor: Tensor) -> Tensor:
    found = checked.inference.of(tensor)
    return Tensor(tensor.name, found.dtype, found.shape, tensor.quant, kind=found.kind)


def _substituted(graph: Graph, new: Mapping[Tensor, Tensor]) -> Graph:
    def each(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [new.get(x, x) for x in tensors]

    nodes = [
        replace(
            node,
            inputs=[x and new.get(x, x) for x in node.inputs],
            outputs=each(node.outputs),
            attrs={
                name: _substituted(value, new) if isinstance(value, Graph) else value
                for name, value in node.attrs.items()
            },
        )
        for node in graph.nodes
    ]
    return Graph(each(graph.inputs), each(graph.outputs), nodes, graph.name, each(graph.tensors))
