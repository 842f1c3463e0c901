"""Resize an image's two axes in one pass, with no half-resized copy between them."""

import math

from nnkit.compiler.schedule.schedule import rules_for
from nnkit.graph.dims import same
from nnkit.graph.dtypes import FLOAT32, INT32, INT64
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.passes.patterns import Op, Producer, Var, match

MIN_CHANNELS = 4  # with fewer, a pass along the lines makes better use of vectors
MAX_TAPS = 2  # with more, two passes take fewer multiplications

_NEAREST, _LINEAR = Op("Gather", ...), Op("Resample", ...)
_TWO_AXES = Op("Gather", _NEAREST.read_once(), ...) | Op("Resample", _LINEAR.read_once(), ...)
_LAST = Var().where(lambda x, _: x.constant is not None and x.rank == 0 and x.type == INT64)
_CLAMPED = Op("Cast", Op("Min", Op("Max", Var(), 0), _LAST)).where(lambda y, _: y.type == INT32)


def fuse_resize(graph: Graph, target: DeviceTraits) -> Graph:
    if "ResampleImage" not in rules_for(target):
        return graph
    made_by, readers = graph.producers(), graph.readers()
    joined: dict[Node, Node] = {}
    for node in graph.nodes:
        if match(_TWO_AXES, node, made_by.get, readers):
            first = made_by[node.operands[0]]
            if first not in joined and (both := _joined(first, node, made_by.get)):
                joined[node] = both
    nodes = [joined.get(node, node) for node in graph.nodes]
    return Graph(graph.inputs, graph.outputs, nodes).pruned() if joined else graph


def _joined(first: Node, second: Node, producer: Producer) -> Node | None:
    x = first.operands[0]
    if x.type != FLOAT32 or not x.size:
        return None
    down, across = sorted((first, second), key=lambda node: node.attrs["axis"] % x.rank)
    axis, tables = down.attrs["axis"] % x.rank, [_table(down, producer), _table(across, producer)]
    if (
        across.attrs["axis"] % x.rank != axis + 1
        or typical(math.prod(x.sizes[axis + 2 :])) < MIN_CHANNELS
    ):
        return None
    if tables[0] is None or tables[1] is None or tables[0].sizes[1:] != tables[1].sizes[1:]:
        return None
    inputs = [x, *tables, *down.inputs[2:], *across.inputs[2:]]
    return Node("ResampleImage", inputs, second.outputs, {"axis": axis}, origin=second.source)


def _table(node: Node, producer: Producer) -> Tensor | None:
    """The indices as int32, [outputs] or [outputs, taps], if they need no check."""
    x, indices = node.operands[:2]
    if not indices.size:
        return None
    if node.op == "Resample":
        return indices if 1 < indices.sizes[1] <= MAX_TAPS else None
    size = x.sizes[node.attrs["axis"]]
    if indices.rank != 1 or node.attrs["batch_dims"] or size > 2**31:
        return None
    if indices.is_fixed:
        is_inside = indices.data.min() >= 0 and int(indices.data.max()) < size
        return Tensor.of(indices.data, INT32) if is_inside else None
    found = match(_CLAMPED, indices, producer)
    return indices if found and same(found[_LAST].numbers()[0], size - 1) else None
