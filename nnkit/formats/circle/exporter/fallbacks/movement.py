"""Builtin operators that move data, in terms of others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.shape import reshape_around_axis
from nnkit.formats.circle.exporter.registry import fallback
from nnkit.graph.dims import product
from nnkit.graph.dtypes import FLOAT32, INT32, Array
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import replaced
from nnkit.ops.core.composite import number_table, reshaped
from nnkit.targets.micro.npu import enlarges_evenly, gathers_few

MAX_PARTS = 8  # of one CONCATENATION


def take(w: CircleExporter, x: Tensor, axis: int, indices: Array | Tensor) -> Tensor:
    """Gather a vector of indices along one axis."""
    if not isinstance(indices, Tensor):
        if np.array_equal(indices, number_table(x.size_at(axis))):
            return x
        indices = Tensor.of(indices, INT32)
    return w.op("Gather", x, indices, axis=axis, negative=0)


def _is_plain(node: Node) -> bool:
    return not any(node.attrs.values())


@fallback("RESHAPE")
def _reshape_to_scalar(w: CircleExporter, node: Node) -> Tensor | None:
    x, y = node.operands[0], node.outputs[0]
    if y.shape != ():
        return None
    one = w.copy(x, replace(y, shape=(1,)))
    return w.write("SQUEEZE", [one], y, squeeze_dims=(0,))


@fallback("CONCATENATION")
def _join_in_steps(w: CircleExporter, node: Node) -> Tensor | None:
    parts, axis = node.operands, node.attrs["axis"]
    if len(parts) <= MAX_PARTS:
        return None
    y, groups = node.outputs[0], []
    for start in range(0, len(parts), MAX_PARTS):
        some = parts[start : start + MAX_PARTS]
        shape = replaced(y.dims, axis, sum(x.dims[axis] for x in some))
        groups.append(w.write(node.op, some, replace(y, shape=shape), axis=axis))
    return w.write(node.op, groups, y, axis=axis)


@fallback("PACK")
def _pack_by_joining(w: CircleExporter, node: Node) -> Tensor:
    axis = node.attrs["axis"]
    return w.op("Concat", *(w.unsqueeze(x, axis) for x in node.operands), axis=axis)


@fallback("SPLIT_V")
def _split_by_slices(w: CircleExporter, node: Node) -> list[Tensor]:
    x, axis = node.operands[0], node.operands[2].ints()[0]
    ends = np.cumsum([0, *(y.size_at(axis) for y in node.outputs)]).tolist()
    return [w.slice(x, axis, start, end) for start, end in pairwise(ends)]


@fallback("SLICE")
def _slice_with_strides(w: CircleExporter, node: Node) -> Tensor:
    (x, begin, _), y = node.operands, node.outputs[0]
    ends = [start + size for start, size in zip(begin.ints(), y.sizes, strict=True)]
    return w.write("STRIDED_SLICE", [x, w.int32(begin), w.vector(ends), w.vector([1] * x.rank)], y)


@fallback("STRIDED_SLICE")
def _slice_by_gathering(w: CircleExporter, node: Node) -> Tensor | None:
    """Gather along each axis. The bounds may come at run time, if the result's size is fixed."""
    (x, begin, _, strides), y = node.operands, node.outputs[0]
    if not _is_plain(node) or begin.size != x.rank:
        return None
    sizes, begin, strides = w.vector(x.sizes), w.int32(begin), w.int32(strides)
    is_behind = w.cast(w.op("Less", begin, w.like(0, begin)), INT32)
    first = w.op("Add", begin, w.op("Mul", is_behind, sizes))
    first = w.op("Min", w.op("Max", first, w.like(0, first)), w.op("Sub", sizes, w.like(1, sizes)))
    for axis, count in enumerate(y.sizes):
        start, step = (w.slice(bounds, 0, axis, axis + 1) for bounds in (first, strides))
        places = w.op("Add", start, w.op("Mul", step, w.vector(range(count))))
        x = take(w, x, axis, places if places.constant is None else places.data)
    return x


@fallback("TILE")
def _tile_by_joining(w: CircleExporter, node: Node) -> Tensor:
    x, repeats = node.operands
    if repeats.constant is None:
        counts = [new // old for old, new in zip(x.sizes, node.outputs[0].sizes, strict=True)]
    else:
        counts = repeats.ints()
    for axis, count in enumerate(counts):
        x = _repeat(w, x, axis, count)
    return x


def _repeat(w: CircleExporter, x: Tensor, axis: int, count: int) -> Tensor:
    """Join `count` copies, by doubling."""
    if count <= MAX_PARTS:
        return w.op("Concat", *[x] * count, axis=axis)
    half = _repeat(w, x, axis, count // 2)
    return w.op("Concat", half, half, *[x] * (count % 2), axis=axis)


@fallback("BROADCAST_TO")
def _broadcast_by_joining(w: CircleExporter, node: Node) -> Tensor:
    x, y = node.operands[0], node.outputs[0]
    x = w.reshape(x, (1,) * (y.rank - x.rank) + x.sizes)
    for axis, (old, new) in enumerate(zip(x.sizes, y.sizes, strict=True)):
        x = _repeat(w, x, axis, new // old)
    return x


@fallback("MIRROR_PAD")
def _mirror_by_gathering(w: CircleExporter, node: Node) -> Tensor:
    x, paddings = node.operands
    for axis, widths in enumerate(paddings.data.tolist()):
        if any(widths):
            places = np.pad(number_table(x.size_at(axis)), widths, node.attrs["mode"].lower())
            x = take(w, x, axis, places)
    return x


@fallback("PAD PADV2")
def _pad_by_joining(w: CircleExporter, node: Node) -> Tensor:
    x, paddings = node.operands[:2]
    zero = x.quant.zero_point[0] if x.quant else 0
    value = node.input(2) or w.like(zero, x)
    for axis, widths in enumerate(paddings.data.tolist()):
        shapes = [(*x.sizes[:axis], width, *x.sizes[axis + 1 :]) for width in widths]
        before, after = (replace(_filled(value, shape), quant=x.quant) for shape in shapes)
        x = w.op("Concat", before, x, after, axis=axis)
    return x


def _filled(value: Tensor, shape: Sequence[int]) -> Tensor:
    return Tensor.of(np.full(shape, value.data.item(), value.type))


@fallback("GATHER")
def _gather_by_slices(w: CircleExporter, node: Node) -> Tensor | None:
    if not gathers_few(node):
        return None
    (x, indices), axis = node.operands, node.attrs["axis"]
    cells = [w.slice(x, axis, index, index + 1) for index in indices.ints()]
    return w.reshape(w.op("Concat", *cells, axis=axis), node.outputs[0].sizes)


@fallback("GATHER")
def _gather_single_batch(w: CircleExporter, node: Node) -> Tensor | None:
    """Gather from all batches as one, each index moved to its batch's rows."""
    (x, indices), axis, batch = node.operands, node.attrs["axis"], node.attrs["batch_dims"]
    if not batch:
        return None
    groups, lines = math.prod(x.sizes[:batch]), math.prod(x.sizes[:axis])
    starts = Tensor.of(number_table(lines).reshape(groups, -1, 1) * x.sizes[axis], INT32)
    rows = w.op("Add", starts, w.reshape(indices, [groups, 1, -1]))
    found = take(w, w.reshape(x, [lines * x.sizes[axis], -1]), 0, w.reshape(rows, [-1]))
    return w.reshape(found, node.outputs[0].sizes)


@fallback("GATHER_ND")
def _gather_numbered_rows(w: CircleExporter, node: Node) -> Tensor:
    (x, indices), depth = node.operands, node.operands[1].size_at(-1)
    table, rows = w.reshape(indices, [-1, depth]), None
    for axis in range(depth):
        column = w.slice(table, 1, axis, axis + 1)
        rows = w.op("Add", w.op("Mul", rows, w.vector([x.dims[axis]])), column) if rows else column
    if rows is None:
        raise Unknown
    flat = reshaped(w, x, [product(x.dims[:depth]), product(x.dims[depth:])])
    found = take(w, flat, 0, w.reshape(rows, [-1]))
    return reshaped(w, found, [*indices.dims[:-1], *x.dims[depth:]])


@fallback("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def _blocks_by_transposing(w: CircleExporter, node: Node) -> Tensor:
    """Exchange the columns of blocks with the rows within a block."""
    x, y, block = node.operands[0], node.outputs[0], node.attrs["block_size"]
    to_space = node.op == "DEPTH_TO_SPACE"
    batch, rows, columns, depth = (x if to_space else y).sizes
    middle = (columns, block) if to_space else (block, columns)
    parts = w.reshape(x, [batch * rows, *middle, depth // block])
    return w.reshape(w.transpose(parts, [0, 2, 1, 3]), y.sizes)


@fallback("RESIZE_NEAREST_NEIGHBOR")
def _resize_by_repeating(w: CircleExporter, node: Node) -> Tensor | None:
    """Enlarge integers by whole factors with CONCATENATION, which NPUs take."""
    x, y = node.operands[0], node.outputs[0]
    if not (x.quant and enlarges_evenly(node)):
        return None
    for axis in (2, 1):
        factor = y.sizes[axis] // x.sizes[axis]
        cells = w.reshape(x, [1, math.prod(x.sizes[: axis + 1]), 1, -1])
        x = reshaped(w, _repeat(w, cells, 2, factor), replaced(x.sizes, axis, y.sizes[axis]))
    return x


@fallback("RESIZE_NEAREST_NEIGHBOR")
def _resize_by_gathering(w: CircleExporter, node: Node) -> Tensor:
    """Gather rows and columns, placed in float32 as the kernel places them."""
    x, y = node.operands[0], node.outputs[0]
    corners, offset = node.attrs["align_corners"], 0.5 * node.attrs["half_pixel_centers"]
    for axis in (1, 2):
        old, new = x.dims[axis], y.dims[axis]
        if not (isinstance(old, int) and isinstance(new, int)):
            x = _repeat_each(w, x, axis, node)
            continue
        inner = int(corners and new > 1)
        step = FLOAT32.type(old - inner) / FLOAT32.type(new - inner)
        places = (np.arange(new, dtype=FLOAT32) + FLOAT32.type(offset)) * step
        x = take(w, x, axis, np.floor(places + 0.5 * corners).clip(0, old - 1))
    return x


def _repeat_each(w: CircleExporter, x: Tensor, axis: int, resize: Node) -> Tensor:
    """Resize a dynamic axis by a whole factor."""
    size = resize.operands[1]
    new = size.values()[axis - 1] if size.symbols is not None else resize.outputs[0].dims[axis]
    factor = new // x.dims[axis]
    if not isinstance(factor, int) or factor * x.dims[axis] != new or resize.attrs["align_corners"]:
        raise Unknown
    repeated = _repeat(w, reshape_around_axis(w, x, axis), 2, factor)
    return reshaped(w, repeated, replaced(x.dims, axis, new))
