"""The passes that both compiled backends run, in their order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nnkit.compiler.passes.fuse_attention import fuse_attention
from nnkit.compiler.passes.fuse_elementwise import fuse_elementwise
from nnkit.compiler.passes.fuse_qkv import fuse_qkv
from nnkit.compiler.passes.fuse_resize import fuse_resize
from nnkit.compiler.passes.int8_dot import use_int8_dot
from nnkit.compiler.passes.packed_weights import keep_weights_packed
from nnkit.compiler.passes.range_analysis import shorten_integers
from nnkit.compiler.passes.sink_reshapes import sink_reshapes
from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.compiler.schedule.schedule import has_kernel, rules_for, takes_epilogue
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.passes.layout import channels_last
from nnkit.passes.qdq_to_integer import qdq_to_integer
from nnkit.passes.simplify import simplify
from nnkit.passes.specialize import Specialized, specialize


def optimize(
    graph: Graph, inputs: Sequence[Tensor | None], target: DeviceTraits, lenient: bool
) -> tuple[Specialized, Graph]:
    """The graph split for these inputs, and its `ready` part as the scheduler should get it."""
    found = specialize(
        qdq_to_integer(graph), inputs, partial(has_kernel, rules=rules_for(target)), lenient
    )
    return found, _fused(found.ready, target)


def _fused(graph: Graph, target: DeviceTraits) -> Graph:
    nodes = [
        replace(node, attrs={**node.attrs, "body": _fused(node.attrs["body"], target)})
        if node.op == "Scan"
        else node
        for node in graph.nodes
    ]
    graph = use_int8_dot(keep_weights_packed(replace(graph, nodes=nodes)), target)
    # Simplifying first lets padding join a convolution before a transpose comes between them.
    graph = simplify(channels_last(fuse_attention(simplify(graph), target)))
    can_end = partial(takes_epilogue, rules=rules_for(target))
    graph = sink_reshapes(fuse_resize(graph, target), lambda node: can_end(node, ()))
    return fuse_elementwise(fuse_qkv(shorten_integers(graph)), is_fusable, can_end)
