"""StableHLO's general gather, scatter and sliding reduction, which JAX leaves in TFLite files."""

from collections.abc import Sequence

import numpy as np

from nnkit.graph.dims import Dim
from nnkit.graph.dtypes import BOOL, INT64, UINT8
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, axes_of, axis_of, has_length, is_single
from nnkit.ops.core.composite import define_composite, exceeds, positions, reshaped, vector
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError
from nnkit.support.text import listing

Axes = Sequence[int]


def _others(axes: Axes, rank: int) -> list[int]:
    """The axes that are not named. Those that are must exist."""
    named = axes_of(axes, rank)
    at_least("axes", axes, 0)
    return [axis for axis in range(rank) if axis not in named]


def _starts(t: Tracer, indices: Tensor, vector_axis: int, mapped: Axes) -> dict[int, Tensor]:
    """For each mapped axis of the data, where the windows start."""
    if vector_axis == indices.rank:
        indices = t.unsqueeze(indices, vector_axis)
    length = indices.dims[axis_of(vector_axis, indices.rank)]
    agree(length, len(mapped), "an index has {} parts, and {} axes are mapped")
    at_least("index sizes", [len(mapped)], 1)
    attrs = {"axis": vector_axis, "parts": len(mapped)}
    parts = t.emit("circle.Unpack", [t.cast(indices, INT64)], attrs, len(mapped))
    return dict(zip(mapped, parts, strict=True))


def _cells(t: Tracer, starts: dict[int, Tensor], window: Sequence[Dim]) -> list[Tensor]:
    """Every cell's position along each of these axes: [windows..., the window's own axes...]."""
    batch = next(iter(starts.values())).dims
    shape, found = vector([*batch, *(window[axis] for axis in starts)]), []
    for later, (axis, start) in enumerate(reversed(starts.items())):
        spread = reshaped(t, start, [*batch, *[1] * len(starts)])
        found.append(t.op("Expand", t.op("Add", spread, positions(t, window[axis], later)), shape))
    return found[::-1]


def _check_window(window: Sequence[Dim], x: Tensor, dropped: Axes) -> None:
    has_length("window sizes", window, x.rank)
    at_least("window sizes", window, 0)
    if any(map(exceeds, window, x.dims)) or any(window[axis] != 1 for axis in dropped):
        detail = f"it is {listing(window)} for {listing(x.dims)}, less the axes {listing(dropped)}"
        raise RuleError("shape", "has a window that does not fit its input", detail)


@define_composite("stablehlo.Gather", "T int -> T", "moves")
def _gather_windows(
    t: Tracer,
    x: Tensor,
    indices: Tensor,
    *,
    window: Axes,
    window_axes: Axes,
    dropped: Axes,
    mapped: Axes,
    vector_axis: int,
) -> Tensor:
    """Each start is clamped so that its window fits. `window_axes` are those of the result."""
    kept, unmapped = _others(dropped, x.rank), _others(mapped, x.rank)
    _check_window(window, x, dropped)
    has_length("offset_dims", window_axes, len(kept))
    starts = {
        axis: t.op("Clip", start, t.ints(0), vector([x.dims[axis] - window[axis]]))
        for axis, start in _starts(t, indices, vector_axis, mapped).items()
    }
    for axis in unmapped:
        x = t.slice(x, axis, 0, window[axis])
    order, cells = [*mapped, *unmapped], t.op("Stack", *_cells(t, starts, window), axis=-1)
    y = t.op("GatherND", t.transpose(x, order), cells)
    batch = y.rank - x.rank
    y = t.transpose(y, [*range(batch), *(batch + order.index(axis) for axis in range(x.rank))])
    y = reshaped(t, y, [*y.dims[:batch], *(window[axis] for axis in kept)])
    return t.transpose(y, np.argsort([*_others(window_axes, y.rank), *window_axes]).tolist())


@define_composite("stablehlo.Scatter", "T int T -> T")
def _scatter_windows(
    t: Tracer,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    window_axes: Axes,
    dropped: Axes,
    mapped: Axes,
    vector_axis: int,
    reduction: str,
) -> Tensor:
    """What falls outside the input goes to a spare slice, which is then cut off."""
    kept, unmapped = _others(dropped, x.rank), _others(mapped, x.rank)
    batch_axes = _others(window_axes, updates.rank)
    has_length("update_window_dims", window_axes, len(kept))
    sizes = {axis: updates.dims[own] for axis, own in zip(kept, window_axes, strict=True)}
    window = [sizes.get(axis, 1) for axis in range(x.rank)]
    _check_window(window, x, ())
    starts = _starts(t, indices, vector_axis, mapped)
    starts |= {axis: t.ints(0) for axis in unmapped if window[axis] != x.dims[axis]}
    origin = t.op("Mul", starts[mapped[0]], t.ints(0))
    cells = _cells(t, {axis: t.op("Add", at, origin) for axis, at in starts.items()}, window)
    order, inside = [*starts, *_others([*starts], x.rank)], Tensor.of(True)
    for cell, axis in zip(cells, starts, strict=True):
        nearest = t.op("Clip", cell, t.ints(0), vector([x.dims[axis] - 1]))
        inside = t.op("And", inside, t.op("Equal", cell, nearest))
    spare = [vector([x.dims[order[0]]]), *[t.ints(0)] * (len(cells) - 1)]
    cells = [t.op("Where", inside, *pair) for pair in zip(cells, spare, strict=True)]
    batch = [updates.dims[axis] for axis in batch_axes]
    blocks = reshaped(t, t.transpose(updates, [*batch_axes, *window_axes]), [*batch, *window])
    blocks = t.transpose(blocks, [*range(len(batch)), *(len(batch) + axis for axis in order)])
    roomy = t.op("Pad", t.transpose(x, order), t.ints([0, 1]), None, t.ints([0]))
    y = t.op("ScatterND", roomy, t.op("Stack", *cells, axis=-1), blocks, reduction=reduction)
    y = t.transpose(t.slice(y, 0, 0, -1), np.argsort(order).tolist())
    return reshaped(t, y, x.dims)


_REDUCTIONS = {"add": "Sum", "mul": "Prod", "max": "Max", "min": "Min"}


@define_composite("stablehlo.ReduceWindow", "T T -> T")
def _reduce_windows(
    t: Tracer,
    x: Tensor,
    start: Tensor,
    *,
    window: Axes,
    strides: Axes,
    dilations: Axes,
    reduction: str,
) -> Tensor:
    """Each window that fits, reduced one axis at a time, and then combined with `start`."""
    is_single(start, "the initial value")
    for name, values in (("window sizes", window), ("strides", strides), ("dilations", dilations)):
        has_length(name, values, x.rank)
        at_least(name, values, 1)
    dtype = UINT8 if x.type == BOOL else x.type
    y = t.cast(x, dtype)
    for axis, (taps, stride, dilation) in enumerate(zip(window, strides, dilations, strict=True)):
        if (taps, stride) == (1, 1):
            continue
        count = (x.dims[axis] - (taps - 1) * dilation - 1) // stride + 1
        first = t.op("Mul", positions(t, 0 if exceeds(0, count) else count, 1), t.ints(stride))
        cells = t.op("Add", first, t.op("Mul", positions(t, taps), t.ints(dilation)))
        windows = t.op("Gather", y, cells, axis=axis)
        y = t.op(f"Reduce{_REDUCTIONS[reduction]}", windows, t.ints([axis + 1]), keepdims=0)
    return t.cast(t.op(reduction.title(), y, t.reshape(t.cast(start, dtype), ())), x.type)
