"""Reach the tensors inside a model, without changing the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, suggestion


def computed_tensors(model: Model) -> list[Tensor]:
    """What the main graph's operators write, in the file's order."""
    return [y for node in model.graph.nodes for y in node.outputs if y.name]


def select_tensors(model: Model, patterns: Iterable[str]) -> list[Tensor]:
    """By name or by glob. An exact name wins, since names hold brackets too.

    A glob is tried on the signature's names for the outputs only if it matches no tensor's own.
    """
    computed, by_name = computed_tensors(model), model.tensors_by_name()
    outputs = model.outputs_by_name()
    chosen: list[Tensor] = []
    for pattern in patterns:
        found = [by_name[pattern]] if pattern in by_name else []
        found = found or [y for y in computed if fnmatchcase(y.name, pattern)]
        found = found or [y for name, y in outputs.items() if fnmatchcase(name, pattern)]
        if not found:
            hint = f"{suggestion(pattern, by_name)}nnkit inspect --nodes lists them"
            message = f"the model's main graph has no tensor {quote(pattern)}"
            raise UsageError.of("unknown-tensor", message, hint)
        chosen += found
    return list(dict.fromkeys(chosen))


def _with_graph(model: Model, graph: Graph) -> Model:
    return replace(model, graphs=[graph, *model.graphs[1:]])


def with_outputs(model: Model, outputs: Sequence[Tensor]) -> Model:
    return _with_graph(model, replace(model.graph, outputs=list(outputs)))


def with_copies(model: Model, copies: Mapping[str, Tensor]) -> Model:
    """The model with a further output of each name, which is a copy of its tensor."""
    graph, identity = model.graph, "Identity" if model.format == "onnx" else "DENSIFY"
    new = [replace(y, name=name, constant=None, variable=False) for name, y in copies.items()]
    nodes = [
        Node(identity, [y], [copy], index=index)
        for index, (y, copy) in enumerate(zip(copies.values(), new, strict=True), len(graph.nodes))
    ]
    outputs, tensors = [*graph.outputs, *new], [*graph.tensors, *new]
    return _with_graph(
        model, replace(graph, nodes=[*graph.nodes, *nodes], outputs=outputs, tensors=tensors)
    )


def severed(model: Model, stand_ins: Mapping[Tensor, Tensor]) -> Model:
    """A model that outputs these tensors, and whose operators read new inputs in their place."""

    def rewired(node: Node) -> Node:
        return replace(node, inputs=[x and stand_ins.get(x, x) for x in node.inputs])

    graph = model.graph
    inputs, nodes = [*graph.inputs, *stand_ins.values()], [*map(rewired, graph.nodes)]
    return _with_graph(model, replace(graph, inputs=inputs, outputs=[*stand_ins], nodes=nodes))
