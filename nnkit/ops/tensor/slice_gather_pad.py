"""Operators that pick elements by position: Slice, Gather and Pad."""

import math
from typing import Any, NamedTuple

import numpy as np

from nnkit.graph.dims import Dim, Shape, Symbolic, unknown, unknown_shape
from nnkit.graph.dtypes import Array
from nnkit.graph.sizes.symint import is_dynamic, larger, smaller, surely
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    axes_of,
    axis_of,
    given,
    has_length,
    has_rank,
    is_single,
    one_of,
)
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import RuleError

FAR = 2**31 - 1  # exporters write "to the end" as any number from here up


def _slice_entries(
    rank: int, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> list[tuple[int, Dim, Dim, Dim]]:
    first, last = starts.values(), ends.values()
    which = axes_of(range(len(first)) if axes is None else axes.ints(), rank)
    strides: list[Dim] = [1] * len(first) if steps is None else steps.values()
    for name, values in (("ends", last), ("axes", which), ("steps", strides)):
        has_length(name, values, len(first), "operand-value")
    if 0 in strides:
        raise RuleError("operand-value", "has a step of 0")
    return list(zip(which, first, last, strides, strict=True))


class Stretch(NamedTuple):
    """Evenly spaced indices along an axis. Unlike a `range`, it can hold dynamic sizes."""

    start: int
    length: int
    step: int = 1

    def as_range(self) -> range:
        return range(self.start, self.start + self.length * self.step, self.step)


def _clamped(size: int, start: int, end: int, step: int) -> Stretch:
    start, end, step = start + size * (start < 0), end + size * (end < 0), int(step)
    if step > 0:
        start, end = smaller(larger(start, 0), size), smaller(larger(end, 0), size)
    else:
        start, end = smaller(larger(start, 0), size - 1), smaller(larger(end, -1), size - 1)
    return Stretch(start, larger(ceil_div(end - start, step), 0), step)


def slice_ranges(
    shape: tuple[int, ...],
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> list[Stretch]:
    """The indices that Slice keeps on each axis. The operands must be constants."""
    ranges = [Stretch(0, size) for size in shape]
    for axis, *bounds in _slice_entries(len(shape), starts, ends, axes, steps):
        ranges[axis] = _clamped(shape[axis], *bounds)  # type: ignore[arg-type]
    return ranges


@define(
    "Slice",
    "T int! int! int?! int?! -> T",
    "moves",
    traits=Trait.SELECTS | Trait.KEEPS_AXES | Trait.TAKES_STRIDES | Trait.GIVES_STRIDES,
)
def slice_of(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Shape:
    if not starts.is_static or (axes is not None and axes.constant is None):
        return unknown_shape(x.rank)
    shape = list(x.dims)
    for axis, start, end, step in _slice_entries(x.rank, starts, ends, axes, steps):
        size = shape[axis]
        if isinstance(size, Symbolic) or isinstance(end, Symbolic):
            to_the_end = end == size or (isinstance(end, int) and end >= FAR)
            shape[axis] = size if start == 0 and step == 1 and to_the_end else unknown()
        elif isinstance(start, int) and isinstance(step, int):
            shape[axis] = _clamped(size, start, end, step).length
        else:
            shape[axis] = unknown()
    return tuple(shape)


@slice_of.numpy_kernel
def _numpy_slice(x: Tensor, *bounds: Any) -> Array:
    kept = [
        slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0)
        for r in map(Stretch.as_range, slice_ranges(x.sizes, *bounds))
    ]
    return x.data[(*kept, ...)]


def index_error(index: int, size: int, negative: int) -> RuleError:
    span = f"[{-size if negative else 0}, {size - 1}]"
    detail = f"index {index} is outside {span}, on an axis of size {size}"
    return RuleError("index-range", "has an index out of range", detail)


def check_indices(indices: Array, size: int, negative: int = 1) -> None:
    """Not for an operator whose result is empty: plans skip those, and all backends must agree."""
    if indices.size:
        _check_each([int(indices.max()), int(indices.min())], size, negative)


def _check_each(indices: list[int], size: int, negative: int) -> None:
    for index in indices:
        if not (-size if negative else 0) <= index < size:
            raise index_error(index, size, negative)


def gather_axes(x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> tuple[int, int]:
    axis, batch = axis_of(axis, x.rank), batch_dims + indices.rank * (batch_dims < 0)
    if not 0 <= batch <= min(axis, indices.rank):
        detail = f"batch_dims is {batch_dims}, with axis {axis} and indices of rank {indices.rank}"
        raise RuleError("attribute", "has more batch axes than there is room for", detail)
    return axis, batch


@define("Gather", "T int -> T", "moves", traits=Trait.SELECTS)
def gather(
    x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0, negative: int = 1
) -> Shape:
    """`batch_dims` leading axes are shared with the indices. `negative` lets indices count back."""
    axis, batch = gather_axes(x, indices, axis, batch_dims)
    for a, b in zip(x.dims[:batch], indices.dims, strict=False):
        agree(a, b, "a batch axis is {} in the data and {} in the indices")
    shape = (*x.dims[:axis], *indices.dims[batch:], *x.dims[axis + 1 :])
    if indices.constant is not None and isinstance(size := x.dims[axis], int) and all(shape):
        if indices.is_fixed:
            check_indices(indices.data, size, negative)
        else:
            _check_each(indices.numbers(), size, negative)
    return shape


@gather.numpy_kernel
def _numpy_gather(x: Tensor, indices: Tensor, *, axis: int, batch_dims: int, **_: Any) -> Array:
    axis, batch = gather_axes(x, indices, axis, batch_dims)
    shape = (*x.sizes[:axis], *indices.sizes[batch:], *x.sizes[axis + 1 :])
    if not math.prod(shape):
        return np.empty(shape, x.type)
    positions, before = indices.data.astype(np.intp), (slice(None),) * (axis - batch)
    data: Any = x.data
    parts = [data[at][(*before, positions[at], ...)] for at in np.ndindex(x.sizes[:batch])]
    return (np.stack(parts) if batch else parts[0]).reshape(shape)


@define("GatherND", "T int -> T", "moves", traits=Trait.SELECTS)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0, negative: int = 1) -> Shape:
    """Each row along the indices' last axis addresses the axes that follow the batch axes."""
    depth = Tensor(shape=has_rank(indices, "the indices", 1)[-1:]).size
    if not 0 <= batch_dims < indices.rank or depth > x.rank - batch_dims:
        detail = f"an index has {depth} parts, after {batch_dims} batch axes, for rank {x.rank}"
        raise RuleError("shape", "has indices that do not fit its data", detail)
    for a, b in zip(x.dims[:batch_dims], indices.dims, strict=False):
        agree(a, b, "a batch axis is {} in the data and {} in the indices")
    shape = (*indices.dims[:-1], *x.dims[batch_dims + depth :])
    for part, size in enumerate(x.dims[batch_dims:][:depth]):
        if indices.is_fixed and isinstance(size, int) and 0 not in shape:
            check_indices(indices.data[..., part], size, negative)
    return shape


@gather_nd.numpy_kernel
def _numpy_gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int, **_: Any) -> Array:
    rows = indices.sizes[:-1]
    if not x.size:
        return np.empty(rows + x.sizes[batch_dims + indices.sizes[-1] :], x.type)
    batches = np.indices(rows, sparse=True)[:batch_dims]
    parts = np.moveaxis(indices.data.astype(np.intp), -1, 0)
    if not len(parts):  # an empty index selects everything
        spread = np.expand_dims(x.data, tuple(range(batch_dims, len(rows))))
        return np.broadcast_to(spread, rows + x.sizes[batch_dims:])
    return x.data[(*batches, *parts, ...)]


def zero_like(x: Tensor) -> Tensor:
    return Tensor.of("" if x.type.kind == "O" else 0, x.type)


def pad_widths(rank: int, pads: Tensor, axes: Tensor | None = None) -> list[tuple[Dim, Dim]]:
    """What Pad adds before and after each axis. Circle's form, [rank, 2], is taken too."""
    which = range(rank) if axes is None else axes_of(axes.ints(), rank)
    values = pads.values()
    has_length("pads", values, 2 * len(which), "operand-value")
    paired = pads.rank == 2 and pads.dims[1] == 2
    before, after = (values[::2], values[1::2]) if paired else (values, values[len(which) :])
    widths = dict(zip(which, zip(before, after, strict=False), strict=True))
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def static_pad_widths(rank: int, pads: Tensor, axes: Tensor | None = None) -> list[tuple[int, int]]:
    return pad_widths(rank, pads, axes)  # type: ignore[return-value]


@define("Pad", "T int! T? int?! -> T", "moves", traits=Trait.KEEPS_SCALE | Trait.KEEPS_AXES)
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Shape:
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap", "symmetric"))
    if value is not None and value.is_static:
        is_single(given(value), "the fill value")
    if not pads.is_static or (axes is not None and axes.constant is None):
        return unknown_shape(x.rank)
    widths = pad_widths(x.rank, pads, axes)
    shape = tuple(dim + a + b for dim, (a, b) in zip(x.dims, widths, strict=True))
    at_least("output sizes", shape, 0, "operand-value")
    if mode != "constant":
        for dim, (a, b) in zip(x.dims, widths, strict=True):
            if isinstance(dim, int) and isinstance(a, int) and isinstance(b, int) and max(a, b) > 0:
                at_least("sizes to pad from", [dim + min(a, 0) + min(b, 0)], 1, "operand-value")
    return shape


@pad.decomposition
def _pad(
    t: Tracer,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Tensor:
    """Each axis is cropped, then either gathered from or joined with blocks of the fill value."""
    value = given(value)
    filler = zero_like(x) if value is None else t.reshape(value, ())
    for axis, (before, after) in enumerate(static_pad_widths(x.rank, pads, axes)):
        size = x.sizes[axis]
        if before < 0 or after < 0:
            x = t.slice(x, axis, larger(-before, 0), larger(size + smaller(after, 0), 0))
        total = size + before + after
        before = smaller(larger(before, 0), total)
        after = total - before - x.sizes[axis]
        if surely(before + after == 0):
            continue
        if mode == "constant":
            blocks = [[*x.sizes[:axis], n, *x.sizes[axis + 1 :]] for n in (before, after)]
            head, tail = (t.op("Expand", filler, t.ints(block)) for block in blocks)
            x = t.op("Concat", head, x, tail, axis=axis)
        elif any(map(is_dynamic, (before, after, total))):
            x = t.op("Gather", x, _padded_order(t, x.sizes[axis], before, total, mode), axis=axis)
        else:
            order = np.pad(np.arange(x.sizes[axis]), (before, after), mode)  # type: ignore[call-overload]
            x = t.op("Gather", x, Tensor.of(order), axis=axis)
    return x


def _padded_order(t: Tracer, size: int, before: int, total: int, mode: str) -> Tensor:
    """Compute, when the model runs, the position that each place of a padded axis copies."""
    places = t.op("Range", t.ints(-before), t.ints(total - before), t.ints(1))
    if mode == "edge":
        return t.op("Clip", places, t.ints(0), t.ints(size - 1))
    if mode == "wrap":
        return t.op("Mod", places, t.ints(size))
    mirror = 2 * size - (2 if mode == "reflect" else 1)  # a place and its image add up to this
    phase = t.op("Mod", places, t.ints(larger(mirror + (mode == "symmetric"), 1)))
    return t.op("Min", phase, t.op("Sub", t.ints(mirror), phase))
