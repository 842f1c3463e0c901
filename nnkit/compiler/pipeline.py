"""The passes that both compiled backends run, in their order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nnkit.compiler.passes.centered_sums import fuse_centered_sums
from nnkit.compiler.passes.compiled_forms import use_compiled_forms
from nnkit.compiler.passes.fuse_attention import fuse_attention
from nnkit.compiler.passes.fuse_elementwise import fuse_elementwise
from nnkit.compiler.passes.fuse_qkv import fuse_qkv
from nnkit.compiler.passes.fuse_resize import fuse_resize
from nnkit.compiler.passes.int8_dot import use_int8_dot
from nnkit.compiler.passes.linear_adds import use_linear_adds
from nnkit.compiler.passes.lookup_tables import use_lookup_tables
from nnkit.compiler.passes.packed_weights import keep_weights_packed
from nnkit.compiler.passes.range_analysis import shorten_integers
from nnkit.compiler.passes.sink_reshapes import sink_reshapes
from nnkit.compiler.passes.split_rescales import split_rescales
from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.compiler.schedule.schedule import has_kernel, rules_for, takes_epilogue
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.passes.layout import channels_last
from nnkit.passes.qdq_to_integer import qdq_to_integer
from nnkit.passes.run_passes import Pass, PassRunner
from nnkit.passes.simplify import simplify
from nnkit.passes.specialize import Specialized, specialize
from nnkit.passes.specializer import Setting


def optimize(
    graph: Graph,
    inputs: Sequence[Tensor | None],
    target: DeviceTraits,
    lenient: bool,
    env: ShapeEnv,
    plans_control: bool = True,
) -> tuple[Specialized, Graph]:
    """Split the graph for these inputs, and optimise its `ready` part for the scheduler."""
    runner = PassRunner("compile")
    runner.dump("imported", graph)
    graph = runner.run(graph, [("qdq_to_integer", qdq_to_integer)])
    graph = runner.run(graph, [("use_compiled_forms", use_compiled_forms)])
    setting = Setting(partial(has_kernel, rules=rules_for(target)), env, plans_control)
    found = specialize(graph, inputs, setting, lenient)
    runner.dump("specialize", found.ready)
    return found, runner.run(found.ready, _passes(target))


def _passes(target: DeviceTraits) -> list[Pass]:
    """The passes that follow `specialize`, and so know every size."""
    can_end = partial(takes_epilogue, rules=rules_for(target))
    return [
        ("optimize_bodies", partial(_optimize_bodies, target=target)),
        ("keep_weights_packed", keep_weights_packed),
        ("use_int8_dot", partial(use_int8_dot, target=target)),
        ("use_lookup_tables", use_lookup_tables),
        ("use_linear_adds", use_linear_adds),
        # Simplifying first lets padding join a convolution before a transpose comes between them.
        ("simplify", simplify),
        ("fuse_attention", partial(fuse_attention, target=target)),
        ("channels_last", channels_last),
        ("simplify", simplify),
        ("fuse_resize", partial(fuse_resize, target=target)),
        ("fuse_centered_sums", partial(fuse_centered_sums, target=target)),
        ("sink_reshapes", partial(sink_reshapes, takes_epilogue=lambda node: can_end(node, ()))),
        ("shorten_integers", shorten_integers),
        ("split_rescales", split_rescales),
        ("fuse_qkv", fuse_qkv),
        ("fuse_elementwise", lambda graph: fuse_elementwise(graph, is_fusable, can_end)),
    ]


def _optimize_bodies(graph: Graph, target: DeviceTraits) -> Graph:
    """Run all these passes on the bodies of loops and branches."""

    def optimized(node: Node) -> Node:
        bodies = {
            name: PassRunner("body").run(value, _passes(target))
            for name, value in node.attrs.items()
            if isinstance(value, Graph)
        }
        return replace(node, attrs=node.attrs | bodies) if bodies else node

    return replace(graph, nodes=[optimized(node) for node in graph.nodes])
