"""Cut a part out of a model as read, so that the part is a model of the same format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.importer import topological_order
from nnkit.formats.variants import substitute
from nnkit.graph.dims import unknown_shape
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.text import quote, suggestion
from nnkit.validation.validate import Checked, Report, check

_LIKELY_TYPES = ("float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool")


def cut(checked: Checked, starts: Sequence[str], ends: Sequence[str]) -> Model:
    """Cut out the operators between the tensors `starts`, which become inputs, and `ends`.

    Without `ends`, the outputs are those of the model that follow from `starts`. The inputs are
    `starts`, and then those of the model that the part still reads. One whose type is not known is
    left for `type_inputs`.
    """
    model, graph = checked.model, checked.model.graph
    first = list(dict.fromkeys(_find(model, name, is_end=False) for name in starts))
    last = list(dict.fromkeys(_find(model, name, is_end=True) for name in ends))
    last = last or _outputs_after(graph, first)
    nodes = _nodes_between(graph, first, last)
    read = {*last, *(x for node in nodes for x in node.reads())}
    for x in first:
        if x not in read or (x in last and ends):
            message = f"no operator lies between {quote(x.name)} and the outputs"
            end = f"those of {option('until')}" if ends else "an output"
            hint = f"{option('start')} must name a tensor that leads to {end}"
            raise UsageError.of("usage", message, hint)
    inputs = [*first, *(x for x in model.inputs if x in read and x not in first)]
    new = {x: _with_inferred_type(checked, x) for x in (*first, *last)}
    for x in first:
        if new[x].dtype is None and new[x].kind != "tensor":
            message = f"{quote(x.name)} cannot become an input, as its type is not known"
            raise UsageError.of("usage", message, "cut at another tensor")
    new |= {y: y for y in last if y.constant is not None or y.variable}
    # An operator that is still needed for its other results writes a start's place in vain.
    unread = {x: replace(x, name="") for x in first}
    nodes = [replace(node, outputs=[unread.get(y, y) for y in node.outputs]) for node in nodes]
    used = read | {y for node in nodes for y in node.outputs}
    tensors = [x for x in graph.tensors if x in used]
    graphs = [Graph(inputs, last, nodes, graph.name, tensors), *model.graphs[1:]]
    defaults = {
        x: value for x, value in model.defaults.items() if value in read and value not in first
    }
    part = replace(model, graphs=graphs, signatures=model.main_signatures, defaults=defaults)
    return substitute(part, new)


def _find(model: Model, name: str, is_end: bool) -> Tensor:
    """The tensor of this name. A signature may give one name to an input and to an output."""
    graph = model.graph
    tensors = [*model.inputs, *graph.producers(), *graph.tensors]
    known = model.tensors_by_name() | {x.name: x for x in reversed(tensors) if x.name}
    inputs = {key: x for key, x in model.inputs_by_name().items() if x not in model.defaults}
    if name in inputs:
        return model.outputs_by_name().get(name, inputs[name]) if is_end else inputs[name]
    if name in known:
        return known[name]
    if any(x.name == name for inner in model.all_graphs()[1:] for x in inner.producers()):
        message = f"{quote(name)} is inside a subgraph, where a model cannot be cut"
        raise UsageError.of("unknown-tensor", message, "cut before or after the branch or loop")
    hint = f"{suggestion(str(name), known)}nnkit inspect --nodes lists them"
    raise UsageError.of("unknown-tensor", f"the model has no tensor {quote(name)}", hint)


def _outputs_after(graph: Graph, starts: Sequence[Tensor]) -> list[Tensor]:
    reached = set(starts)
    for node in topological_order(graph.nodes):
        if not reached.isdisjoint(node.reads()):
            reached.update(node.outputs)
    return [y for y in graph.outputs if y in reached]


def _nodes_between(graph: Graph, starts: Sequence[Tensor], ends: Sequence[Tensor]) -> list[Node]:
    """The nodes that compute `ends`, and if they use variables, those that set variables."""
    nodes = topological_order(graph.nodes)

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


def _with_inferred_type(checked: Checked, tensor: Tensor) -> Tensor:
    found = checked.inference.of(tensor)
    return Tensor(tensor.name, found.dtype, found.shape, tensor.quant, kind=found.kind)


def type_inputs(part: Model, samples: Mapping[Tensor, Any], lenient: bool) -> Model:
    """Give a type to the inputs that have none, as after an operator that nnkit does not know.

    It is the type of the input's sample, unless the part's operators can take only one other. The
    sample gives the rank too.
    """
    for x in [x for x in part.inputs if x.dtype is None]:
        shape, own = x.shape, []
        if isinstance(sample := samples.get(x), np.ndarray):
            shape, own = shape or unknown_shape(sample.ndim), [sample.dtype]
        parts = {
            dtype: substitute(part, {x: replace(x, dtype=dtype, shape=shape)})
            for dtype in (*own, *map(np.dtype, _LIKELY_TYPES))
        }
        valid = [t for t, typed in parts.items() if Report(check(typed, None, lenient).faults).ok]
        if not (own or len(valid) == 1):
            message = f"{quote(x.name)} cannot become an input, as its type is not known"
            hint = f"give a sample of it with {option('inputs')}, or cut at another tensor"
            raise UsageError.of("usage", message, hint)
        part = parts[valid[0] if len(valid) == 1 else own[0]]
    return part
