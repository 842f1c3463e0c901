"""Export ScatterND, ReverseSequence and OneHot."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import size_of
from nnkit.graph.dtypes import INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of
from nnkit.ops.core.composite import vector


@rewrites("ScatterND")
def _scatter_nd(e: OnnxExporter, x: Tensor, indices: Tensor, updates: Tensor, **attrs: Any) -> Any:
    """Batch axes become the first parts of each index."""
    if not (batch := attrs["batch_dims"]):
        return None
    shape, parts = vector([*indices.dims[:-1], 1]), []
    for axis in range(batch):
        steps = size_of(e, x, axis, axis + 1).positions().tensor
        parts.append(e.op("Expand", e.unsqueeze(steps, *range(1, indices.rank - axis)), shape))
    full_indices = e.op("Concat", *parts, e.cast(indices, INT64), axis=-1)
    return e.op("ScatterND", x, full_indices, updates, **attrs | {"batch_dims": 0})


@rewrites("ReverseSequence")
def _reverse_sequence(
    e: OnnxExporter, x: Tensor, lengths: Tensor, *, time_axis: int, batch_axis: int
) -> Any:
    if {time_axis, batch_axis} == {0, 1}:
        return None
    first = [axis_of(time_axis, x.rank), axis_of(batch_axis, x.rank)]
    order = [*first, *(axis for axis in range(x.rank) if axis not in first)]
    y = e.op("ReverseSequence", e.transpose(x, order), lengths, time_axis=0, batch_axis=1)
    return e.transpose(y, [order.index(axis) for axis in range(x.rank)])


@rewrites("OneHot")
def _one_hot(e: OnnxExporter, *operands: Tensor, axis: int, negative: int) -> list[Tensor] | None:
    return None if negative else e.decompose_current()
