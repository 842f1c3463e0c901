"""Export Softmax and the normalisations."""

from dataclasses import replace
from typing import Any

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.shape import reshape_around_axis, with_axis_last
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.xnnpack import MAX_DELEGATED_AXES
from nnkit.graph.dtypes import is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import reshaped
from nnkit.ops.math.elementwise import affine


@rule("Softmax", "LogSoftmax")
def _softmax(w: CircleExporter, y: Tensor, x: Tensor, *, axis: int) -> Tensor:
    if x.rank > MAX_DELEGATED_AXES:
        found = w.op(w.node.op, reshape_around_axis(w, x, axis % x.rank), axis=1)
        return reshaped(w, found, x.dims)
    x, order = with_axis_last(w, x, axis)
    like = replace(y, shape=x.shape)
    if w.node.op == "Softmax":
        return w.transpose(w.write("SOFTMAX", [x], like, beta=1.0), order)
    return w.transpose(w.write("LOG_SOFTMAX", [x], like), order)


@rule("circle.Softmax")
def _scaled_softmax(w: CircleExporter, y: Tensor, x: Tensor, *, beta: float) -> Tensor:
    if len(x.shape or ()) > MAX_DELEGATED_AXES:
        found = w.op("circle.Softmax", w.op("Flatten", x, axis=-1), beta=beta)
        return reshaped(w, found, x.dims)
    return w.write("SOFTMAX", [x], y, beta=beta)


@rule("circle.L2Normalization")
def _l2_normalize(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor | None:
    return w.write("L2_NORMALIZATION", [x], y) if x.rank <= 4 else None


@rule("Standardize")
def _standardize(
    w: CircleExporter, y: Tensor, x: Tensor, *, axis: int, epsilon: float, center: int
) -> Tensor | None:
    if not is_float(x.type):
        return None
    axes = w.ints(range(axis % x.rank, x.rank))
    x = w.op("Sub", x, w.op("ReduceMean", x, axes)) if center else x
    variance = w.op("ReduceMean", w.op("Mul", x, x), axes)
    return w.op("Mul", x, w.op("Rsqrt", affine(w, variance, 1, epsilon)))


@rule("LRN")
def _lrn(
    w: CircleExporter, y: Tensor, x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor | None:
    if x.rank != 4 or size % 2 == 0:
        return None
    options = {"radius": size // 2, "bias": bias, "alpha": alpha / size, "beta": beta}
    found = w.op("circle.LocalResponseNormalization", w.transpose(x, [0, 2, 3, 1]), **options)
    return w.transpose(found, [0, 3, 1, 2])


@rule("circle.LocalResponseNormalization")
def _local_response(w: CircleExporter, y: Tensor, x: Tensor, **options: Any) -> Tensor | None:
    return w.write("LOCAL_RESPONSE_NORMALIZATION", [x], y, **options) if x.rank == 4 else None
