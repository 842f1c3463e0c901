"""Resize an image's two axes in one pass, with no half-resized copy between them."""

import math

from nnkit.compiler.schedule.schedule import rules_for
from nnkit.graph.dtypes import FLOAT32, INT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.passes.patterns import Op, match

MIN_CHANNELS = 4  # with fewer, a pass along the lines makes better use of vectors
MAX_TAPS = 2  # with more, two passes take fewer multiplications

_NEAREST, _LINEAR = Op("Gather", ...), Op("Resample", ...)
_TWO_AXES = Op("Gather", _NEAREST.read_once(), ...) | Op("Resample", _LINEAR.read_once(), ...)


def fuse_resize(graph: Graph, target: DeviceTraits) -> Graph:
    if "ResampleImage" not in rules_for(target):
        return graph
    made_by, readers = graph.producers(), graph.readers()
    joined: dict[Node, Node] = {}
    for node in graph.nodes:
        if match(_TWO_AXES, node, made_by.get, readers):
            first = made_by[node.operands[0]]
            if first not in joined and (both := _joined(first, node)):
                joined[node] = both
    nodes = [joined.get(node, node) for node in graph.nodes]
    return Graph(graph.inputs, graph.outputs, nodes).pruned() if joined else graph


def _joined(first: Node, second: Node) -> Node | None:
    x = first.operands[0]
    if x.type != FLOAT32 or not x.size:
        return None
    down, across = sorted((first, second), key=lambda node: node.attrs["axis"] % x.rank)
    axis, tables = down.attrs["axis"] % x.rank, [_table(down), _table(across)]
    if across.attrs["axis"] % x.rank != axis + 1 or math.prod(x.sizes[axis + 2 :]) < MIN_CHANNELS:
        return None
    if tables[0] is None or tables[1] is None or tables[0].sizes[1] != tables[1].sizes[1]:
        return None
    inputs = [x, *tables, *down.inputs[2:], *across.inputs[2:]]
    return Node("ResampleImage", inputs, second.outputs, {"axis": axis}, origin=second.source)


def _table(node: Node) -> Tensor | None:
    """The indices as [outputs, taps], if they are constant and need no check."""
    x, indices = node.operands[:2]
    if indices.constant is None or not indices.size:
        return None
    if node.op == "Resample":
        return indices if 1 < indices.sizes[1] <= MAX_TAPS else None
    size = min(x.sizes[node.attrs["axis"]], 2**31)
    is_plain = indices.rank == 1 and not node.attrs["batch_dims"]
    is_inside = is_plain and indices.data.min() >= 0 and indices.data.max() < size
    return Tensor.of(indices.data[:, None], INT32) if is_inside else None
