"""Export the normalisations and LogCumSumExp. Softmax needs no rule."""

from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import size_of
from nnkit.graph.dims import differ
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of
from nnkit.ops.math.elementwise import affine
from nnkit.ops.tensor.shape import to_channels_first, to_channels_last


@rewrites("Standardize")
def _standardize(e: OnnxExporter, x: Tensor, *, axis: int, epsilon: float, center: int) -> Tensor:
    axes = range(axis, 0) if axis < 0 else range(axis, x.rank)
    shape = Tensor(shape=x.shape and x.shape[axis:])
    if center and e.opset >= 17 and shape.is_static and shape.size:
        ones = e.fill(shape.sizes, 1, x.type)
        return e.op("LayerNormalization", x, ones, axis=axis, epsilon=epsilon)
    x = e.op("Sub", x, e.op("ReduceMean", x, e.ints(axes))) if center else x
    variance = e.op("ReduceMean", e.op("Mul", x, x), e.ints(axes))
    return e.op("Div", x, e.op("Sqrt", affine(e, variance, 1, epsilon)))


@rewrites("circle.InstanceNorm")
def _instance_norm(e: OnnxExporter, x: Tensor, *parameters: Tensor, epsilon: float) -> Any:
    channels = x.dims[3 if x.rank == 4 else 1]
    if any(p.rank != 1 or differ(p.dims[0], channels) for p in parameters):
        return None
    if channels != 1 and any(p.dims[0] == 1 for p in parameters):  # ONNX's do not broadcast
        return None
    planes = e.transpose(x, to_channels_first(4)) if x.rank == 4 else x
    y = e.op("InstanceNormalization", planes, *parameters, epsilon=epsilon)
    return e.transpose(y, to_channels_last(4)) if x.rank == 4 else y


@rewrites("BatchNormalization")
def _batch_normalization(e: OnnxExporter, x: Tensor, *others: Tensor, **attrs: Any) -> Any:
    mixes = any(p.dtype != x.dtype for p in others)
    return e.decompose_current() if mixes or (x.shape is not None and x.rank < 2) else None


@rewrites("MeanVarianceNormalization")
def _mean_variance(e: OnnxExporter, x: Tensor, **_: Any) -> list[Tensor]:
    """Always decompose it, since onnx's checker cannot expand its function body."""
    return e.decompose_current()


@rewrites("LogCumSumExp")
def _log_cum_sum_exp(e: OnnxExporter, x: Tensor, *, axis: int) -> Tensor | None:
    """Reduce each prefix by itself, since one maximum for them all would underflow the first."""
    if e.opset >= 29:
        return None
    axis = axis_of(axis, x.rank)
    steps = size_of(e, x, axis, axis + 1).positions()
    later = e.op("Less", e.unsqueeze(steps.tensor, 1), steps.tensor)
    later = e.unsqueeze(later, *range(2, x.rank - axis + 1))
    prefixes = e.op("Where", later, e.like(-np.inf, x), e.unsqueeze(x, axis))
    return e.op("ReduceLogSumExp", prefixes, e.ints([axis + 1]), keepdims=0)
