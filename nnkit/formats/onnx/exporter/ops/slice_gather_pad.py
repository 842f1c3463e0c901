"""Export Gather and Pad, which allow more than ONNX's do. Slice needs no rule."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import numbers, size_of
from nnkit.graph.dtypes import INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axes_of, given
from nnkit.ops.core.composite import spread
from nnkit.ops.tensor.slice_gather_pad import gather_axes, pad_widths


@rewrites("Gather")
def _gather(
    e: OnnxExporter, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int, **_: int
) -> Any:
    """Batch axes take a GatherND, with the gathered axis moved up to them."""
    if batch_dims:
        axis, batch_dims = gather_axes(x, indices, axis, batch_dims)
    if not batch_dims:
        return e.keep(x, indices, axis=axis)
    moved = e.op("MoveAxis", x, source=axis, destination=batch_dims)
    y = e.op("GatherND", moved, e.unsqueeze(indices, indices.rank), batch_dims=batch_dims)
    picked = range(batch_dims, indices.rank)
    between = range(indices.rank, indices.rank + axis - batch_dims)
    return e.transpose(y, [*range(batch_dims), *between, *picked, *range(between.stop, y.rank)])


@rewrites("Pad")
def _pad(
    e: OnnxExporter,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Tensor | list[Tensor]:
    value = value if value is None or not value.is_static else given(value)
    if pads.shape is not None and pads.rank == 2:
        pads = e.reshape(e.transpose(pads, [1, 0]), [-1])
    if axes is not None and axes.constant is not None and x.shape is not None:
        which = [*axes_of(axes.ints(), x.rank)]
        places, zeros = [*which, *(axis + x.rank for axis in which)], e.ints([0] * 2 * x.rank)
        pads, axes = spread(e, e.cast(pads, INT64), places, zeros), None
    if pads.constant is not None and not pads.data.any():
        return x
    if mode == "symmetric" or (mode == "wrap" and e.opset < 19 and axes is None):
        return _pad_by_index(e, x, pads, mode)
    return e.keep(x, pads, value and e.reshape(value, ()), axes, mode=mode)


def _pad_by_index(e: OnnxExporter, x: Tensor, pads: Tensor, mode: str) -> Tensor:
    """Pad with a Gather along each axis. What is cropped is not repeated."""
    amounts, shape = numbers(e, pads), size_of(e, x, 0, x.rank)
    for axis, widths in enumerate(pad_widths(x.rank, pads)):
        if widths != (0, 0):
            before, after = amounts[axis], amounts[axis + x.rank]
            kept = shape[axis] + before.at_most(0) + after.at_most(0)
            index = (shape[axis] + before + after).positions() - before.at_least(0)
            index %= kept * 2 if mode == "symmetric" else kept
            index = index.at_most(kept * 2 - 1 - index) - before.at_most(0)
            x = e.op("Gather", x, index.tensor, axis=axis)
    return x
