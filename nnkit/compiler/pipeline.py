"""The passes that both compiled backends run, in their order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nnkit.compiler.passes.fuse_attention import fuse_attention
from nnkit.compiler.passes.fuse_elementwise import fuse
from nnkit.compiler.passes.fuse_qkv import join_products
from nnkit.compiler.passes.fuse_resize import join_resampling
from nnkit.compiler.passes.int8_dot import byte_products
from nnkit.compiler.passes.packed_weights import keep_weights_packed
from nnkit.compiler.passes.range_analysis import shorten_integers
from nnkit.compiler.passes.sink_reshapes import delay_reshapes
from nnkit.compiler.schedule.schedule import has_kernel, is_link, takes_epilogue
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import Target
from nnkit.passes.layout import channels_last
from nnkit.passes.qdq_to_integer import integer_layers
from nnkit.passes.simplify import simplify
from nnkit.passes.specialize import Specialized, specialize


def optimize(
    graph: Graph, inputs: Sequence[Tensor | None], target: Target, lenient: bool
) -> tuple[Specialized, Graph]:
    """The graph split for these inputs, and its `ready` part as the scheduler should get it."""
    found = specialize(integer_layers(graph), inputs, partial(has_kernel, gpu=target.gpu), lenient)
    return found, _fused(found.ready, target)


def _fused(graph: Graph, target: Target) -> Graph:
    nodes = [
        replace(node, attrs={**node.attrs, "body": _fused(node.attrs["body"], target)})
        if node.op == "Scan"
        else node
        for node in graph.nodes
    ]
    graph = byte_products(keep_weights_packed(replace(graph, nodes=nodes)), target)
    # Simplifying first lets padding join a convolution before a transpose comes between them.
    graph = simplify(channels_last(fuse_attention(simplify(graph), target)))
    can_end = partial(takes_epilogue, gpu=target.gpu)
    graph = delay_reshapes(join_resampling(graph, target), lambda node: can_end(node, ()))
    return fuse(join_products(shorten_integers(graph)), is_link, can_end)
