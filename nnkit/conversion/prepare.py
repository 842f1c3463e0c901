"""From a model as read to the clean, typed graph that the exporters write."""

from collections.abc import Mapping
from dataclasses import replace

from nnkit.formats.lower import lowering_for
from nnkit.graph.dims import Shape, best_known, shapes_differ
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.passes.typed import typed


def prepare(
    model: Model,
    *,
    channels_last: bool,
    shapes: Mapping[Tensor, Shape] | None = None,
    lenient: bool = False,
) -> Graph:
    """A valid model as a typed graph. `shapes` fixes sizes of the model's inputs.

    Each output is a tensor of its own, with the model's name for it, and no constant.
    """
    graph = typed(lowering_for(model).main(), shapes or {}, lenient)
    return _with_outputs_of(model, graph)


def _with_outputs_of(model: Model, graph: Graph) -> Graph:
    free, nodes = set(graph.producers()), [*graph.nodes]
    named: dict[Tensor, Tensor] = {}
    for declared, y in zip(model.outputs, graph.outputs, strict=True):
        if declared in named:
            continue
        named[declared] = y
        if declared in model.inputs and y in graph.inputs:
            continue
        if y not in free:
            named[declared] = replace(y, constant=None, variable=False)
            nodes.append(Node("Identity", [y], [named[declared]]))
        free.discard(y)
        _describe(named[declared], declared)
    return replace(graph, outputs=[named[y] for y in model.outputs], nodes=nodes)


def _describe(y: Tensor, declared: Tensor) -> None:
    """The output takes the model's names for itself and for its open sizes."""
    y.name = declared.name
    if y.shape and declared.shape and not shapes_differ(y.shape, declared.shape):
        y.shape = tuple(map(best_known, y.shape, declared.shape))
