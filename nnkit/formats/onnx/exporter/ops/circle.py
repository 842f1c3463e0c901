"""Export Circle's own operators where their bounds, axes or sizes are run-time operands.

Their decompositions need those as constants.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, concat, numbers, size_of
from nnkit.graph.dtypes import BOOL, INT64, UINT8, DType
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import decompose

_END = 2**62


@rewrites(
    "circle.TopK",
    "circle.OneHot",
    "circle.ScatterNd",
    "circle.SparseToDense",
    "circle.UnsortedSegmentReduce",
)
@rewrites("circle.BatchToSpace", "circle.Rfft2D")
def _name_sizes(e: OnnxExporter, *operands: Tensor | None, **_: Any) -> None:
    """Give each run-time operand symbols. They are only sizes, so the decomposition takes that."""
    signature = OPERATORS[e.node.op].signature
    for position, x in enumerate(operands):
        if x is not None and signature.is_static(position):
            _give_symbols(e, x)


def _give_symbols(e: OnnxExporter, x: Tensor) -> None:
    if x.constant is None and x.symbols is None:
        x.symbols = np.array(x.values(), object).reshape(x.sizes)
        e.sizes.define([x])


@rewrites("circle.SpaceToBatch")
def _space_to_batch(
    e: OnnxExporter, x: Tensor, block: Tensor, paddings: Tensor, value: Tensor | None = None
) -> Tensor | None:
    """Pad dynamic dimensions first, and then name them as multiples of the block."""
    sizes, end = block.ints(), block.size + 1
    if paddings.constant is not None and Tensor(shape=x.dims[1:end]).is_static:
        return None
    padded = e.op("Pad", x, paddings, value, e.ints(range(1, end)))
    counts = (size_of(e, padded, 1, end) // sizes).tensor
    _give_symbols(e, counts)
    padded_sizes = [count * size for count, size in zip(counts.values(), sizes, strict=True)]
    shape = (x.dims[0], *padded_sizes, *x.dims[end:])
    e.nodes.append(Node("Identity", [padded], [padded := Tensor("", x.dtype, shape)]))
    e.sizes.define([padded])
    no_padding = e.fill(paddings.sizes, 0, INT64)
    return decompose(e, replace(e.node, inputs=[padded, block, no_padding]))[0]


def _are_constant(*operands: Tensor | None) -> bool:
    return all(x is None or x.constant is not None for x in operands)


def _axis(e: OnnxExporter, axis: Tensor, x: Tensor) -> Numbers:
    return numbers(e, e.reshape(axis, [1])) % x.rank


@rewrites("circle.Slice")
def _sized_slice(e: OnnxExporter, x: Tensor, begin: Tensor, size: Tensor) -> Tensor | None:
    if _are_constant(begin, size) and x.is_static:
        return None
    start, length = numbers(e, begin), numbers(e, size)
    return e.op("Slice", x, start.tensor, (length < 0).choose(_END, start + length).tensor)


@rewrites("circle.StridedSlice")
def _strided_slice(e: OnnxExporter, x: Tensor, *bounds: Tensor, offset: bool, **masks: int) -> Any:
    """Slice one entry of the bounds at a time. `axis` counts in the result so far."""
    if _are_constant(*bounds) and x.is_static:
        return None
    starts, ends, steps = (numbers(e, bound) for bound in bounds)
    entries = [
        {name.removesuffix("_mask") for name, mask in masks.items() if mask >> i & 1}
        for i in range(bounds[0].size)
    ]
    skipped, axis = x.rank - sum(not marks & {"ellipsis", "new_axis"} for marks in entries), 0
    for i, marks in enumerate(entries):
        start, step = starts[i], steps[i]
        if "ellipsis" in marks:
            axis += skipped
        elif "new_axis" in marks:
            x, axis = e.unsqueeze(x, axis), axis + 1
        elif "shrink_axis" in marks:
            index = e.ints(0) if "begin" in marks else e.reshape(start.tensor, ())
            x = e.op("Gather", x, index, axis=axis)
        else:
            first = (step < 0).choose(-1, 0) if "begin" in marks else start
            last = ends[i] + _first_index(e, x, axis, first, step) if offset else ends[i]
            last = (step < 0).choose(-_END, _END) if "end" in marks else last
            x, axis = _python_slice(e, x, axis, first, last, step), axis + 1
    return x


def _first_index(e: OnnxExporter, x: Tensor, axis: int, first: Numbers, step: Numbers) -> Numbers:
    """Where a slice really starts: counted from the front, and clamped."""
    size, back = size_of(e, x, axis, axis + 1), (step < 0).choose(-1, 0)
    return (first < 0).choose(first + size, first).at_least(back).at_most(size + back)


def _python_slice(
    e: OnnxExporter, x: Tensor, axis: int, first: Numbers, last: Numbers, step: Numbers
) -> Tensor:
    """Slice as Python does: a backward slice from before the start is empty."""
    known = [n.tensor.ints()[0] if n.tensor.constant else None for n in (first, last, step)]
    if known == [0, _END, 1]:
        return x
    if known[2] is None or known[2] < 0:
        is_before = first + size_of(e, x, axis, axis + 1) < 0
        last = (step < 0).apply("And", is_before).choose(0, last)
    return e.op("Slice", x, first.tensor, last.tensor, e.ints([axis]), step.tensor)


@rewrites("circle.Reverse")
def _reverse(e: OnnxExporter, x: Tensor, axes: Tensor) -> Tensor:
    if not axes.size:
        return x
    back, end = e.ints([-1] * axes.size), e.ints([-_END] * axes.size)
    return e.op("Slice", x, back, end, e.reshape(axes, [-1]), back)


@rewrites("circle.Split")
def _split_along(
    e: OnnxExporter, x: Tensor, axis: Tensor, sizes: Tensor | None = None, *, parts: int
) -> list[Tensor] | None:
    if axis.constant is not None:
        return None
    along = _axis(e, axis, x)
    length = Numbers(e, e.op("Gather", e.op("Shape", x), along.tensor))
    stated = numbers(e, sizes) if sizes else length // parts * ([1] * parts)
    stated = (stated < 0).choose(length - stated.apply("ReduceSum") - 1, stated)
    ends = stated.apply("CumSum", 0)
    starts = ends - stated
    return [e.op("Slice", x, starts[i].tensor, ends[i].tensor, along.tensor) for i in range(parts)]


@rewrites("circle.ArgMinMax")
def _arg_min_max(e: OnnxExporter, x: Tensor, axis: Tensor, *, largest: bool, to: DType) -> Any:
    """Reshape the input to three axes, with the chosen one in the middle, and search that."""
    if axis.constant is not None:
        return None
    along, shape = _axis(e, axis, x), size_of(e, x, 0, x.rank)
    edges = along * 0, along, along + 1, along + _END
    before, own, after = (shape.apply("Slice", *edges[i : i + 2]) for i in range(3))
    blocks = concat(before.apply("ReduceProd"), own, after.apply("ReduceProd"))
    ordered = e.op("Reshape", e.cast(x, UINT8) if x.type == BOOL else x, blocks, allowzero=1)
    found = e.op("ArgMax" if largest else "ArgMin", ordered, axis=1, keepdims=0)
    others = e.reshape(concat(before, after), [x.rank - 1])
    return e.cast(e.op("Reshape", found, others, allowzero=1), to)


@rewrites("circle.SegmentSum")
def _segment_sum(e: OnnxExporter, x: Tensor, ids: Tensor) -> Tensor | None:
    if ids.constant is not None:
        return None
    count = Numbers(e, concat(numbers(e, ids), Numbers(e, e.ints([-1])))).apply("ReduceMax") + 1
    return e.op("circle.UnsortedSegmentReduce", x, ids, count.tensor, reduction="add")


@rewrites("circle.DynamicUpdateSlice")
def _update_slice(e: OnnxExporter, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """Pad the update to the input's size, and choose by a mask of where it lies."""
    inner = size_of(e, update, 0, x.rank)
    room = size_of(e, x, 0, x.rank) - inner
    before = numbers(e, starts).at_least(0).at_most(room)
    pads, mask = concat(before, room - before), e.op("Expand", Tensor.of(True), inner.tensor)
    return (
        e.op("Where", e.op("Pad", mask, pads), e.op("Pad", update, pads), x) if x.rank else update
    )


@rewrites("circle.MatrixSetDiag")
def _set_diagonal(e: OnnxExporter, x: Tensor, diagonal: Tensor) -> Tensor | None:
    if Tensor(shape=x.dims[-2:]).is_static:
        return None
    rows, columns = (size_of(e, x, axis, axis + 1) for axis in (x.rank - 2, x.rank - 1))
    on = e.op("Equal", e.unsqueeze(rows.positions().tensor, 1), columns.positions().tensor)
    row = e.op("Gather", diagonal, columns.positions().at_most(rows - 1).tensor, axis=-1)
    return e.op("Where", on, e.unsqueeze(row, -2), x)


@rewrites("circle.HashtableFind")
def _hashtable_find(
    e: OnnxExporter, wanted: Tensor, keys: Tensor, values: Tensor, default: Tensor
) -> Tensor:
    """The first key that matches, with the default behind them all."""
    keys, values, default = (e.reshape(x, [-1]) for x in (keys, values, default))
    matches = e.cast(e.op("Equal", e.unsqueeze(wanted, -1), keys), UINT8)
    always = e.op("Pad", matches, e.ints([0, 1]), e.like(1, matches), e.ints([-1]))
    found = e.op("ArgMax", always, axis=-1, keepdims=0)
    return e.op("Gather", e.op("Concat", values, default, axis=0), found)


@rewrites("circle.BroadcastArgs")
def _broadcast_shapes(e: OnnxExporter, *shapes: Tensor) -> Tensor:
    rank = max(shape.size for shape in shapes)
    a, b = (concat(Numbers(e, e.ints([1] * (rank - x.size))), numbers(e, x)) for x in shapes)
    return e.cast(e.op("Where", e.op("Equal", a, e.ints(1)), b, a), shapes[0].type)
