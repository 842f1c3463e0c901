"""Choose among a model's entry points."""

from dataclasses import replace
from typing import Any

from nnkit.graph.model import Graph, Model, Signature
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series, suggestion


def find_signature(model: Model, key: str) -> Signature:
    """Look a signature up. Raises UsageError, which lists the keys, if there is none such."""
    for signature in model.signatures:
        if signature.key == key:
            return signature
    keys = [signature.key for signature in model.signatures]
    listed = f"{suggestion(str(key), keys)}its signatures: {series(map(quote, keys), most=50)}"
    hint = listed if keys else "it has no signatures, so name none"
    raise UsageError.of("unknown-signature", f"the model has no signature {quote(key)}", hint)


def with_signature(model: Model, key: str | None) -> Model:
    """A model whose main graph is that signature's. A key of None gives the model itself.

    The two graphs change places, and the models share their tensors.
    """
    if key is None:
        return model
    chosen = find_signature(model, key)
    swap = {0: chosen.graph, chosen.graph: 0}
    graphs = [
        _renumber_subgraphs(model.graphs[swap.get(i, i)], swap) for i in range(len(model.graphs))
    ]
    signatures = [
        replace(signature, graph=swap.get(signature.graph, signature.graph))
        for signature in model.signatures
        if signature is chosen or signature.graph != chosen.graph
    ]
    return replace(model, graphs=graphs, signatures=signatures)


def _renumber_subgraphs(graph: Graph, numbers: dict[int, int]) -> Graph:
    def option(name: str, value: Any) -> Any:
        if name.endswith("subgraph_indices") and value:
            return tuple(numbers.get(index, index) for index in value)
        return numbers.get(value, value) if name.endswith("subgraph_index") else value

    nodes = [
        replace(node, attrs={name: option(name, value) for name, value in node.attrs.items()})
        for node in graph.nodes
    ]
    return replace(graph, nodes=nodes)
