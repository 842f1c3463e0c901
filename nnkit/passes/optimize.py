"""The passes that both compiled backends run, in their order."""

from collections.abc import Sequence
from dataclasses import replace

from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.kernels.device import Target
from nnkit.kernels.schedule import has_kernel, is_link, takes_epilogue
from nnkit.passes.fuse import fuse
from nnkit.passes.layout import channels_last
from nnkit.passes.simplify import simplify
from nnkit.passes.specialize import Specialized, specialize


def optimize(
    graph: Graph, inputs: Sequence[Tensor | None], target: Target, lenient: bool
) -> tuple[Specialized, Graph]:
    """The graph split for these inputs, and its `ready` part as the scheduler should get it."""
    found = specialize(graph, inputs, has_kernel, lenient)
    return found, _fused(found.ready)


def _fused(graph: Graph) -> Graph:
    nodes = [
        replace(node, attrs={**node.attrs, "body": _fused(node.attrs["body"])})
        if node.op == "Scan"
        else node
        for node in graph.nodes
    ]
    # Simplifying first lets padding join a convolution before a transpose comes between them.
    graph = simplify(channels_last(simplify(replace(graph, nodes=nodes))))
    return fuse(graph, is_link, takes_epilogue)
