"""Operators that move data. Most are only a new view of the same buffer."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import c_type
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import BOOL, INT64
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View, dense_strides
from nnkit.kernels.kernel import Kernel
from nnkit.ops.tensor.shape import RESHAPES, integer_bounds, permutation
from nnkit.ops.tensor.slice_gather_pad import Stretch, gather_axes, slice_ranges
from nnkit.support.arithmetic import ceil_div

MAX_RUNS = 4  # each is a launch


def is_plain(node: Node) -> bool:
    """Whether a kernel can move the elements, whatever they mean."""
    return all(x.type.itemsize <= 8 and x.type.kind != "O" for x in (*node.operands, *node.outputs))


@schedule_rule(*RESHAPES, when=is_plain, takes_empty=True)
def _reshape(s: Scheduler, node: Node) -> View:
    return s.reshape(s.view(node.operands[0]), node.outputs[0].sizes)


@schedule_rule("Transpose", when=is_plain, takes_empty=True)
def _transpose(s: Scheduler, node: Node) -> View:
    x = node.operands[0]
    return s.view(x).transposed(permutation(x.rank, node.input(1)))


@schedule_rule("Expand", when=is_plain, takes_empty=True)
def _expand(s: Scheduler, node: Node) -> View:
    return s.view(node.operands[0]).broadcast(node.outputs[0].sizes)


@schedule_rule("Slice", when=is_plain, takes_empty=True)
def _slice(s: Scheduler, node: Node) -> View:
    (x, starts, ends), view = node.operands[:3], s.view(node.operands[0])
    for axis, kept in enumerate(slice_ranges(x.sizes, starts, ends, *node.inputs[3:])):
        view = view.sliced(axis, *kept)
    return view


@schedule_rule("Concat", when=is_plain, takes_empty=True)
def _concat(s: Scheduler, node: Node) -> View:
    parts, axis = [s.view(part) for part in node.operands], node.attrs["axis"]
    starts = accumulate((part.shape[axis] for part in parts), initial=0)
    placed_parts = list(zip(parts, starts, strict=False))
    state = None if node in s.placed else s.overwritten(node, placed_parts, axis)
    return _concatenate(s, parts, state or s.joined(node, finished=True), axis)


def _concatenate(s: Scheduler, parts: Sequence[View], y: View, axis: int) -> View:
    """Copy the parts into `y` along an axis, except those that were computed in their place."""
    start = 0
    for part in parts:
        if part.key != (place := y.sliced(axis, start, part.shape[axis])).key:
            s.copy(part, place)
        start += part.shape[axis]
    return y


def _runs(indices: Tensor, size: int) -> list[Stretch] | None:
    """Split constant indices into a few evenly spaced runs, or return None if they are irregular.

    Mirrored padding has such indices. Each run is a slice, and needs no gather.
    """
    if not indices.is_fixed or indices.rank != 1:
        return None
    left, runs = indices.data.astype(INT64), list[Stretch]()
    if left.min() < 0 or int(left.max()) >= size:
        return None
    while left.size and len(runs) < MAX_RUNS:
        steps = np.diff(left)
        step = int(steps[0]) if steps.size and steps[0] else 1
        length = int(np.append(steps != step, True).argmax()) + 1
        runs.append(Stretch(int(left[0]), length, step))
        left = left[length:]
    return None if left.size else runs


def _can_gather(node: Node) -> bool:
    return is_plain(node) and c_type(node.operands[1].type) is not None


@schedule_rule("Gather", when=_can_gather, takes_empty=True)
def _gather(s: Scheduler, node: Node) -> View:
    x, indices = node.operands
    axis, batch = gather_axes(x, indices, node.attrs["axis"], node.attrs["batch_dims"])
    if indices.constant and indices.size == 1:
        (index,) = indices.numbers()
        chosen = s.view(x).sliced(axis, index + x.sizes[axis] * (index < 0), 1)
        return s.reshape(chosen, node.outputs[0].sizes)
    if not batch and x.constant is None and (runs := _runs(indices, x.sizes[axis])):
        parts = [s.view(x).sliced(axis, *run) for run in runs]
        return (
            parts[0] if len(parts) == 1 else _concatenate(s, parts, s.output(node.outputs[0]), axis)
        )
    return _launch_gather(
        s, node, x.sizes[batch:axis], x.sizes[axis : axis + 1], indices.sizes[batch:]
    )


@schedule_rule("GatherND", when=_can_gather)
def _gather_nd(s: Scheduler, node: Node) -> View:
    (x, indices), batch = node.operands, node.attrs["batch_dims"]
    return _launch_gather(
        s, node, (), x.sizes[batch:][: indices.sizes[-1]], indices.sizes[batch:-1]
    )


def _launch_gather(
    s: Scheduler, node: Node, blocks: Sequence[int], sizes: Sequence[int], picks: Sequence[int]
) -> View:
    """Launch `source/cpu/gather.cl`. `sizes` are the axes indexed, `blocks` those before them."""
    (x, indices), y = node.operands, View.allocate(node.outputs[0].type, node.outputs[0].sizes)
    batch = indices.rank - len(picks) - (node.op == "GatherND")
    piece = math.prod(x.sizes[batch + len(blocks) + len(sizes) :])
    rows, element = y.size // piece, f"u{8 * x.type.itemsize}"
    block_rows = s.target.block(rows, 20 + piece)
    arguments = {
        "x": _table(s, x),
        "indices": _table(s, indices),
        "y": y,
        "fault": s.add_bounds_check(node.attrs["negative"]),
        "sizes": list(sizes),
        "parts": len(sizes),
        "negative": node.attrs["negative"],
        "blocks": math.prod(blocks),
        "count": math.prod(picks),
        "slice": piece,
        "rows": rows,
        "block_rows": block_rows,
    }
    kernel = Kernel("gather", as_defines(LANES=1, ELEMENT=element, INDEX=c_type(indices.type)))
    s.launch(kernel, ceil_div(rows, block_rows), arguments)
    return y


def _table(s: Scheduler, tensor: Tensor) -> View:
    """A dense view of a tensor. A constant, such as an embedding, stays in its mapped file."""
    return s.constant(tensor, needs_slack=False) if tensor.is_fixed else s.dense(s.view(tensor))


@schedule_rule("BitCast", when=lambda node: is_plain(node) and node.attrs["to"] != BOOL)
def _bit_cast(s: Scheduler, node: Node) -> View:
    return replace(s.view(node.operands[0]), dtype=node.attrs["to"])


@schedule_rule("circle.Bitcast", when=is_plain, takes_empty=True)
def _reinterpret(s: Scheduler, node: Node) -> View:
    x, y = s.dense(s.view(node.operands[0])), node.outputs[0]
    if x.byte_offset % y.type.itemsize:
        x = s.copy(x, View.allocate(x.dtype, x.shape))
    return View(x.buffer, y.type, y.sizes, dense_strides(y.sizes), x.byte_offset // y.type.itemsize)


@schedule_rule("Range", when=lambda node: integer_bounds(*node.operands) is not None)
def _range(s: Scheduler, node: Node) -> View:
    bounds = integer_bounds(*node.operands)
    assert bounds is not None
    start, _, step = bounds
    y = View.allocate(node.outputs[0].type, node.outputs[0].sizes)
    block = s.target.block(y.size, 1)
    arguments = {"y": y, "start": start, "step": step, "count": y.size, "block": block}
    kernel = Kernel("range", as_defines(LANES=1, ELEMENT=c_type(y.dtype)))
    s.launch(kernel, ceil_div(y.size, block), arguments)
    return y
