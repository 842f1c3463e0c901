"""Make one node of a hard swish or a GELU that an exporter wrote in primitives."""

import math
from dataclasses import replace

from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.passes.patterns import Op, Pattern, Var, about, is_unquantized, match


def _sixth(x: Pattern) -> Pattern:
    return x / about(6) | x * about(1 / 6)


def _is_hard_swish_gate(node: Node) -> bool:
    if node.op != "HardSigmoid":
        return False
    return math.isclose(node.attrs["alpha"], 1 / 6, rel_tol=1e-6) and node.attrs["beta"] == 0.5


_X = Var()
_RAMP = Op("Clip", _X + about(3), 0, 6).where(lambda _, found: found[_X].shape is not None)
_HARD_SWISH = _X * (_sixth(_RAMP) | Op(_is_hard_swish_gate, _X)) | _sixth(_X * _RAMP)

_GATE = Op("Erf", _X / about(math.sqrt(2)) | _X * about(math.sqrt(0.5))) + about(1)
_HALF = about(0.5)
_GELU = (_X * _GATE) * _HALF | _X * (_GATE * _HALF) | (_X * _HALF) * _GATE


def fuse_hard_swish(graph: Graph) -> Graph:
    """Replace x * clip(x + 3, 0, 6) / 6 in float32 by HardSwish, which every format has."""
    producer = graph.producers().get

    def is_float32(node: Node) -> bool:
        return all(y.dtype is not None and y.dtype == FLOAT32 for y in node.outputs)

    def fused(node: Node) -> Node:
        found = match(_HARD_SWISH, node, producer, only=is_float32)
        return Node("HardSwish", [found[_X]], node.outputs, origin=node.origin) if found else node

    return replace(graph, nodes=[fused(node) for node in graph.nodes]).pruned()


def fuse_gelu(graph: Graph) -> Graph:
    """Replace x * (1 + erf(x / √2)) / 2 by Gelu, for the formats that have no Erf.

    The nodes that it leaves unread stay in the graph.
    """
    producer = graph.producers().get

    def fused(node: Node) -> Node:
        found = match(_GELU, node, producer, only=is_unquantized)
        if not found:
            return node
        attrs = {"approximate": "none"}
        return replace(node, op="Gelu", inputs=[found[_X]], attrs=attrs, origin=node.source)

    return replace(graph, nodes=[fused(node) for node in graph.nodes])
