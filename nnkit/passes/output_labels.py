"""Take a classifier's labels off the end of a graph, for the session to put on its results.

Strings and maps would keep the last nodes on the host. That is slow for one row, and the cache
holds no stage with such nodes, so every process would read the whole model.
"""

from dataclasses import replace

import numpy as np

from nnkit.graph.dtypes import INT64, STRING
from nnkit.graph.maps import Labels
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.traits import is_reshape
from nnkit.passes.shape_inference import Inference

# The classifiers, each with the attribute for labels that are integers.
_NUMBERED_BY = {
    "ml.LinearClassifier": "classlabels_ints",
    "ml.SVMClassifier": "classlabels_ints",
    "ml.TreeEnsembleClassifier": "classlabels_int64s",
}


def split_labels(graph: Graph, inference: Inference) -> tuple[Graph, dict[int, Labels]]:
    """The graph with numbers for such outputs, and their labels by the outputs' positions."""
    if not any(inference.of(y).stays_on_host for y in graph.outputs):
        return graph, {}
    producers, readers = graph.producers(), graph.readers()
    outputs, labels, changed = [*graph.outputs], {}, {}
    for position, y in enumerate(graph.outputs):
        chain: list[Node] = []  # from the output back to its source; nothing else reads them
        while len(readers[y]) == 1 and (node := producers.get(y)):
            chain.append(node)
            if not _passes_on(node, inference):
                break
            y = node.operands[0]
        if not chain:
            continue
        source, *later = reversed(chain)
        if source.op == "ml.ZipMap" and _has_known_width(inference.of(source.operands[0])):
            keys = source.attrs["classlabels_strings"] or source.attrs["classlabels_int64s"]
            outputs[position], labels[position] = source.operands[0], Labels(keys, are_keys=True)
        elif inference.of(y).dtype == STRING and (found := _numbered(source)):
            changed[source], labels[position] = found
            result = changed[source].outputs[0]
            for node in later:
                changed[node] = _on_numbers(node, result)
                result = changed[node].outputs[0]
            outputs[position] = result
    nodes = [changed.get(node, node) for node in graph.nodes]
    return replace(graph, nodes=nodes, outputs=outputs).pruned(), labels


def _passes_on(node: Node, inference: Inference) -> bool:
    if node.op == "Cast":
        return bool(inference.of(node.operands[0]).dtype == STRING == node.attrs["to"])
    return is_reshape(node)


def _has_known_width(scores: Tensor) -> bool:
    """Whether validation has held the number of scores against that of the labels."""
    return bool(scores.shape) and isinstance(scores.dims[-1], int)


def _numbered(node: Node) -> tuple[Node, Labels] | None:
    """A node that picks among fixed strings, as one that gives their positions instead."""
    if node.op in _NUMBERED_BY:
        names = node.attrs["classlabels_strings"]
        attrs = {"classlabels_strings": (), _NUMBERED_BY[node.op]: tuple(range(len(names)))}
        new = replace(_on_numbers(node, node.operands[0]), attrs=node.attrs | attrs)
        return new, Labels(names, are_keys=False)
    if node.op == "ml.ArrayFeatureExtractor" and (table := node.operands[0]).constant is not None:
        positions = Tensor.of(np.arange(table.size).reshape(table.sizes), INT64)
        return _on_numbers(node, positions), Labels(table.data.ravel().tolist(), are_keys=False)
    return None


def _on_numbers(node: Node, first: Tensor) -> Node:
    """The node on another first operand, with integers for its first result."""
    outputs = [Tensor(node.outputs[0].name, INT64), *node.outputs[1:]]
    attrs = node.attrs | {"to": INT64} if node.op == "Cast" else node.attrs
    return replace(node, inputs=[first, *node.inputs[1:]], outputs=outputs, attrs=attrs)
