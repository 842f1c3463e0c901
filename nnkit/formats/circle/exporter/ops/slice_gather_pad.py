"""Export Slice, Pad, Gather and GatherND. Builtin ones take no negative indices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.shape import MAX_AXES, reshape_around_axis
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.writer import INT32_MAX
from nnkit.formats.circle.exporter.xnnpack import MAX_JOINED, suits_xnnpack
from nnkit.graph.dims import Shape, product
from nnkit.graph.dtypes import INT32, INT64
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import axes_of, given, replaced
from nnkit.ops.core.composite import positions, reshaped, spread
from nnkit.ops.tensor.slice_gather_pad import (
    gather_axes,
    pad_widths,
    slice_ranges,
    static_pad_widths,
)


def _has_too_many_axes(w: CircleExporter, x: Tensor) -> bool:
    """Whether the runtime cannot slice or pad `x`. onert takes one axis fewer than LiteRT."""
    return x.rank > (MAX_AXES if w.job.tflite else MAX_AXES - 1)


def _along_axis(
    w: CircleExporter, x: Tensor, axis: int, change: Callable[[Tensor], Tensor]
) -> Tensor:
    """Apply `change` to the tensor seen as [before the axis, the axis, after it]."""
    y = change(reshape_around_axis(w, x, axis))
    return reshaped(w, y, replaced(x.dims, axis, y.dims[1]))


def _per_axis(
    w: CircleExporter, values: Tensor, axes: Sequence[int], defaults: Sequence[int]
) -> Tensor:
    """A vector with `values` at `axes`, saturated to int32."""
    if values.constant is None and values.dtype == INT64:
        values = w.op("Clip", values, w.ints(-INT32_MAX), w.ints(INT32_MAX))
    return spread(w, w.int32(values), axes, w.vector(defaults))


@rule("Slice")
def _slice(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    which = list(axes_of(range(starts.size) if axes is None else axes.ints(), x.rank))
    bounds = starts, ends, steps or w.ints([1] * len(which))
    if _has_too_many_axes(w, x):
        for i, axis in enumerate(which):
            start, end, step = (w.slice(b, 0, i, i + 1) for b in bounds)
            operands = start, end, w.ints([1]), step
            x = _along_axis(w, x, axis, lambda z, rest=operands: w.op("Slice", z, *rest))  # type: ignore[misc]
        return x
    if x.is_static and all(b.constant is not None for b in bounds):
        ranges = [kept.as_range() for kept in slice_ranges(x.sizes, starts, ends, axes, steps)]
        ranges = [r if len(r) > 1 else range(r[0], r[0] + 1) if r else range(0) for r in ranges]
        if ranges == [range(size) for size in x.sizes]:
            return x
        first = w.vector([r.start for r in ranges])
        if all(r.step == 1 for r in ranges):
            return w.write("SLICE", [x, first, w.vector([len(r) for r in ranges])], y)
        if suits_xnnpack(w, x) and all(map(_is_regular, ranges, x.sizes)):
            return _slice_without_steps(w, x, ranges)
        last = w.vector([-INT32_MAX if r.stop < 0 else r.stop for r in ranges])
        return w.write("STRIDED_SLICE", [x, first, last, w.vector([r.step for r in ranges])], y)
    pairs = zip(bounds, (0, INT32_MAX, 1), strict=True)
    first, *others = (_per_axis(w, values, which, [default] * x.rank) for values, default in pairs)
    if _may_start_before_axis(starts, bounds[2]):
        first = w.op("Max", first, w.op("Neg", w.sizes_of(x)))
    return w.write("STRIDED_SLICE", [x, first, *others], y)


def _is_regular(kept: range, size: int) -> bool:
    """Whether the range has no step, or takes one cell of each group of `step` on the axis."""
    return kept.step == 1 or (kept.start < kept.step and len(kept) * kept.step == size)


def _slice_without_steps(w: CircleExporter, x: Tensor, ranges: Sequence[range]) -> Tensor:
    """Give each step an axis of its own, since XNNPACK takes no strided slice."""
    for axis, kept in enumerate(ranges):
        if kept.step == 1:
            x = w.slice(x, axis, kept.start, kept.stop)
            continue
        groups = w.reshape(x, [-1, kept.step, math.prod(x.sizes[axis + 1 :])])
        found = w.slice(groups, 1, kept.start, kept.start + 1)
        x = reshaped(w, found, replaced(x.dims, axis, len(kept)))
    return x


def _may_start_before_axis(starts: Tensor, steps: Tensor) -> bool:
    """Whether a backward slice may start before index 0: ONNX then takes that, and TFLite not."""
    is_backward = steps.constant is None or steps.data < 0
    is_far = starts.constant is None or starts.data < -1
    return bool(np.any(is_backward & is_far))


@rule("Pad")
def _pad(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Tensor | None:
    mirrored = mode in ("reflect", "symmetric")
    if pads.constant is None or (mode == "constant" and _may_crop_too_much(x, pads, axes)):
        if x.rank > MAX_AXES or not (mirrored or mode == "constant"):
            raise Unknown
        x, paddings = _crop_at_run_time(w, x, pads, axes)
    else:
        widths: list[Any] = pad_widths(x.rank, pads, axes)
        for axis, (before, after) in enumerate(widths):
            if min(before, after) < 0:
                if isinstance(x.dims[axis], int) and max(-before, -after) > x.dims[axis]:
                    return None
                x = w.slice(x, axis, max(-before, 0), after if after < 0 else INT32_MAX)
        widths = np.maximum(widths, 0).reshape(-1, 2).tolist()
        if not np.any(widths):
            return x
        pairs = zip(x.dims, widths, strict=True)
        short = any(isinstance(dim, int) and 0 < max(pair) >= dim for dim, pair in pairs)
        if _has_too_many_axes(w, x) and mode == "constant":
            for axis in np.flatnonzero(np.any(widths, axis=1)).tolist():
                amounts = Tensor.of([(0, 0), widths[axis], (0, 0)])
                x = _along_axis(w, x, axis, lambda z, n=amounts: w.op("Pad", z, n, value))  # type: ignore[misc]
            return x
        padded = [(dim, pair) for dim, pair in zip(x.dims, widths, strict=True) if any(pair)]
        is_thin = all(isinstance(dim, int) and sum(pair) < MAX_JOINED for dim, pair in padded)
        if is_thin and suits_xnnpack(w, x) and (mode == "edge" or (mirrored and not short)):
            return pad_by_joining(w, x, widths, mode)
        by_gather = short or (w.lacks("MIRROR_PAD", x) and x.is_static)
        if x.rank > MAX_AXES or mode in ("edge", "wrap") or (mirrored and by_gather):
            return (
                pad_by_joining(w, x, widths, mode) if mode == "edge" and not x.is_static else None
            )
        paddings = Tensor.of(widths, INT32)
    if mirrored:
        return w.write("MIRROR_PAD", [x, paddings], y, mode=mode.upper())
    value = given(value) or w.like(0, x)
    zero = x.quant.zero_point[0] if x.quant else 0
    if value.constant is not None and value.data.item() == zero:
        return w.write("PAD", [x, paddings], y)
    filler = w.reshape(value, [1])
    filler = filler if filler.constant is None or not x.quant else replace(filler, quant=x.quant)
    return w.write("PADV2", [x, paddings, filler], y)


def _may_crop_too_much(x: Tensor, pads: Tensor, axes: Tensor | None) -> bool:
    """Whether a dynamic axis is cut at one end, perhaps into what is added at the other."""
    pairs = zip(x.dims, static_pad_widths(x.rank, pads, axes), strict=True)
    crossed = (min(pair) < 0 < max(pair) for dim, pair in pairs if not isinstance(dim, int))
    return pads.rank == 1 and any(crossed)


def _crop_at_run_time(
    w: CircleExporter, x: Tensor, pads: Tensor, axes: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Cut off what negative amounts remove. Also returns the other amounts, as [rank, 2]."""
    if pads.rank == 2:
        return x, w.int32(pads)
    which = list(range(x.rank) if axes is None else axes_of(axes.ints(), x.rank))
    before, after = (_per_axis(w, half, which, [0] * x.rank) for half in w.split(pads, 0, 2))
    end = w.op("Add", w.sizes_of(x), after)
    total = w.op("Add", end, before)
    x = w.op("Slice", x, w.op("Relu", w.op("Neg", before)), w.op("Relu", end))
    before = w.op("Min", w.op("Relu", before), total)
    after = w.op("Sub", w.op("Sub", total, before), w.sizes_of(x))
    return x, w.op("Stack", before, after, axis=1)


def pad_by_joining(
    w: CircleExporter, x: Tensor, widths: Sequence[Sequence[int]], mode: str
) -> Tensor:
    """Pad with slices that are one cell thick. XNNPACK takes those, and not MIRROR_PAD."""

    def depths(count: int) -> list[int]:
        """How far inside the edge each added cell has its source, from the nearest outward."""
        return [0 if mode == "edge" else n + (mode == "reflect") for n in range(count)]

    for axis, (before, after) in enumerate(widths):
        sources = [*depths(before)[::-1], *(-1 - n for n in depths(after))]
        cells = {i: w.slice(x, axis, i, i + 1 or INT32_MAX) for i in dict.fromkeys(sources)}
        parts = [cells[i] for i in sources]
        x = w.op("Concat", *parts[:before], x, *parts[before:], axis=axis)
    return x


def non_negative_indices(w: CircleExporter, indices: Tensor, sizes: Shape, negative: int) -> Tensor:
    """Convert indices to int32, counted from the start. The last axis has one for each size."""
    indices = w.int32(indices)
    if not negative or (indices.constant is not None and not (indices.data < 0).any()):
        return indices
    limits = w.reshape(w.vector(sizes), [len(sizes)] if len(sizes) > 1 else [])
    behind = w.cast(w.op("Less", indices, w.like(0, indices)), INT32)
    return w.op("Add", indices, w.op("Mul", behind, limits))


@rule("Gather")
def _gather(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    indices: Tensor,
    *,
    axis: int,
    batch_dims: int,
    negative: int,
) -> Tensor:
    axis, batch = gather_axes(x, indices, axis, batch_dims)
    indices = non_negative_indices(w, indices, x.dims[axis : axis + 1], negative)
    is_list = indices.constant is not None and indices.rank < 2 and indices.size
    if is_list and not batch and suits_xnnpack(w, x):
        first, size = indices.data.item(0), x.dims[axis]
        end = first + indices.size
        is_run = (indices.data == np.arange(first, end)).all()
        if is_run and isinstance(size, int) and 0 <= first < end <= size:  # XNNPACK lacks GATHER
            found = w.slice(x, axis, first, end)
            return found if indices.rank else w.op("Squeeze", found, w.ints([axis]))
    if w.job.tflite or (not batch and max(x.rank, y.rank) <= 4):
        return w.write("GATHER", [x, indices], y, axis=axis, batch_dims=batch)
    # onert ignores batch axes, and takes four axes at most.
    dims, picked = x.dims, indices.dims[batch:]
    if batch:
        lines = product(dims[:axis])
        starts = w.op("Mul", w.int32(positions(w, lines)), w.vector([dims[axis]]))
        groups = product(dims[:batch])
        starts = reshaped(w, starts, [groups, product(dims[batch:axis]), 1])
        indices = w.op("Add", starts, reshaped(w, indices, [groups, 1, product(picked)]))
    outer, inner = 1 if batch else product(dims[:axis]), product(dims[axis + 1 :])
    rows = reshaped(w, x, [outer, product(dims[: axis + 1]) if batch else dims[axis], inner])
    found = w.op("Gather", rows, w.reshape(indices, [-1]), axis=1, negative=0)
    return reshaped(w, found, [*dims[:axis], *picked, *dims[axis + 1 :]])


def full_indices(
    w: CircleExporter, x: Tensor, indices: Tensor, batch_dims: int, negative: int
) -> Tensor:
    """Put the position on the batch axes in front of each row of indices."""
    depth = Tensor(shape=indices.dims[-1:]).size
    indices = non_negative_indices(w, indices, x.dims[batch_dims:][:depth], negative)
    shape = w.vector([*indices.dims[:-1], 1]) if batch_dims else None
    leading = [
        w.op("Expand", w.int32(positions(w, indices.dims[axis], indices.rank - axis - 1)), shape)
        for axis in range(batch_dims)
    ]
    return w.op("Concat", *leading, indices, axis=-1)


@rule("GatherND")
def _gather_nd(w: CircleExporter, y: Tensor, x: Tensor, indices: Tensor, **attrs: int) -> Tensor:
    return w.write("GATHER_ND", [x, full_indices(w, x, indices, **attrs)], y)
