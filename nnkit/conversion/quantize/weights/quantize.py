"""Store the weights of chosen layers as integers, while activations stay float."""

from collections.abc import Mapping

from nnkit.graph.model import Graph, Node
from nnkit.targets.target import Target


def weight_layers(
    graph: Graph, dtype: str, family: str, target: Target | None
) -> tuple[Graph, list[Node]]:
    """An equal float graph that is ready for `quantize_weights`, and the layers that it can take."""
    raise NotImplementedError


def quantize_weights(
    graph: Graph, dtypes: Mapping[Node, str], family: str, target: Target | None
) -> Graph:
    """Give each of these layers its `--dtype`. The others stay float."""
    raise NotImplementedError
