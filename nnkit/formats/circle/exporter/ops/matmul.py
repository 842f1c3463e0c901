"""Export matrix multiplications, and the exact integer ones that convolutions use too."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.weight_only import times_rounded
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.xnnpack import MAX_DELEGATED_AXES
from nnkit.graph.dims import product
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT32, Quantization
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import broadcast
from nnkit.ops.core.composite import number_table, reshaped, vector
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS, LARGEST_FACTOR
from nnkit.support.errors import NotSupported
from nnkit.targets.litert_kernels import bias_type

MAX_MATMUL_AXES = 5  # of BATCH_MATMUL


def bias_for(
    w: CircleExporter, x: Tensor, weights: Tensor, bias: Tensor | None, units: int
) -> Tensor:
    """The bias as a vector, or zeros. An integer one gets the scale that kernels assume."""
    dtype = np.dtype(bias_type(x))
    bias = Tensor.of(np.zeros(units, dtype)) if bias is None else bias
    if bias.constant is None or bias.type.kind != "i" or not (x.quant and weights.quant):
        return w.reshape(bias, [units])
    scales = tuple(x.quant.scale[0] * scale for scale in weights.quant.scale)
    quant = replace(bias.quant, axis=0) if bias.quant else Quantization(scales, (0,) * len(scales))
    return replace(Tensor.of(bias.data.reshape(units), dtype, bias.name), quant=quant)


@rule("circle.FullyConnected")
def _fully_connected(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    keep_dims: int,
    asymmetric: bool,
) -> Tensor:
    bias = bias and bias_for(w, x, weights, bias, weights.sizes[0])
    if found := times_rounded(w, x, weights, keep_dims):
        return w.op("Add", found, bias) if bias else found
    keeps = bool(keep_dims) and x.rank != 2
    if len(x.shape or ()) > MAX_DELEGATED_AXES:
        rows = reshaped(w, x, [product(x.dims[:-1]), x.dims[-1]])
        found = w.op("circle.FullyConnected", rows, weights, bias, asymmetric=asymmetric)
        return reshaped(w, found, [*x.dims[:-1], weights.dims[0]]) if keeps else found
    if not keeps or w.job.tflite:
        options = {"keep_num_dims": keeps, "asymmetric_quantize_inputs": asymmetric}
        return w.write("FULLY_CONNECTED", [x, weights, bias], y, **options)
    # onert ignores keep_num_dims.
    rows = w.op("circle.FullyConnected", x, weights, bias, asymmetric=asymmetric)
    return reshaped(w, rows, [*x.dims[:-1], weights.dims[0]])


@rule("Gemm")
def _gemm(
    w: CircleExporter, y: Tensor, a: Tensor, b: Tensor, c: Tensor | None = None, **attrs: Any
) -> Tensor | None:
    by_unit = c is None or (c.rank and c.dims[-1] == y.dims[-1] == product(c.dims))
    if b.constant is None or not b.size or attrs["transA"] or attrs["alpha"] != 1:
        return None
    if not by_unit or (c is not None and attrs["beta"] != 1):
        return None
    weights = b if attrs["transB"] else w.transpose(b, [1, 0])
    return w.op("circle.FullyConnected", a, weights, c, keep_dims=1)


@rule("MatMul")
def _matmul(w: CircleExporter, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if b.constant is not None and b.rank == 2 and a.rank > 1 and b.size:
        return w.op("circle.FullyConnected", a, w.transpose(b, [1, 0]), keep_dims=1)
    if b.constant is not None and b.rank == 1 and a.rank > 1 and b.size and not b.quant:
        # XNNPACK's BATCH_MATMUL fails on an empty batch.
        return w.op("Squeeze", w.op("MatMul", a, w.unsqueeze(b, 1)), w.ints([-1]))
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]  # to make a vector a matrix
    left = w.unsqueeze(a, 0) if a.rank == 1 else a
    right = w.unsqueeze(b, 1) if b.rank == 1 else b
    found = w.op("circle.BatchMatMul", left, right)
    return w.op("Squeeze", found, w.ints(added)) if added else found


@rule("circle.BatchMatMul")
def _batch_matmul(w: CircleExporter, y: Tensor, a: Tensor, b: Tensor, **attrs: int) -> Tensor:
    if y.rank <= MAX_MATMUL_AXES:
        adjoint = {"adjoint_lhs": bool(attrs["transA"]), "adjoint_rhs": bool(attrs["transB"])}
        return w.write(
            "BATCH_MATMUL", [a, b], y, asymmetric_quantize_inputs=attrs["asymmetric"], **adjoint
        )
    batch = broadcast(a.dims[:-2], b.dims[:-2])
    expanded = [w.op("Expand", x, vector([*batch, *x.dims[-2:]])) for x in (a, b)]
    flat = [reshaped(w, x, [product(batch), *x.dims[-2:]]) for x in expanded]
    found = w.op("circle.BatchMatMul", *flat, **attrs)
    return reshaped(w, found, [*batch, *found.dims[1:]])


def _integer_weights_as_float(w: CircleExporter, weights: Tensor) -> Tensor:
    """Cast integer weights to float32. Constants stay small integers in the file."""
    wide = w.cast(weights, FLOAT32)
    if weights.constant is not None and weights.size:
        small = weights.data.min() >= -128 and weights.data.max() < 128
        w.job.compact[wide] = INT8 if small else INT16
    return wide


def _is_exact(weights: Tensor, summed: tuple[int, ...]) -> bool:
    """Whether float32 holds every sum of products with these weights exactly."""
    if weights.constant is None:
        return False
    sums = np.abs(weights.data.astype(INT16)).sum(summed, INT32)
    return int(sums.max(initial=0)) * LARGEST_FACTOR <= 2**24


@rule("ExactMatMul")
def _exact_matmul(w: CircleExporter, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Multiply in float32, in parts of K that are short enough not to round."""
    axis, wide = max(b.rank - 2, 0), _integer_weights_as_float(w, b)
    depth = Tensor(shape=b.dims[axis : axis + 1]).size
    length = max(depth, 1) if _is_exact(b, (axis,)) else EXACT_TERMS
    parts = [
        w.op("MatMul", w.slice(a, -1, i, i + length), w.slice(wide, axis, i, i + length))
        if depth > length
        else w.op("MatMul", a, wide)
        for i in range(0, max(depth, 1), length)
    ]
    return reduce(partial(w.op, "Add"), [w.cast(part, INT32) for part in parts])


@rule("ExactConv")
def _exact_conv(w: CircleExporter, y: Tensor, x: Tensor, weights: Tensor, **attrs: Any) -> Tensor:
    """Convolve in float32, in groups of channels that are small enough not to round."""
    wide, (_, depth, *kernel) = _integer_weights_as_float(w, weights), weights.sizes
    length = EXACT_TERMS // int(np.prod(kernel))
    if depth <= length or _is_exact(weights, tuple(range(1, weights.rank))):
        return w.cast(w.op("Conv", x, wide, **attrs), INT32)
    if not length:
        raise NotSupported(f"has a filter too large for exact sums in {w.job.format}")
    channels = number_table(depth * attrs["group"]).reshape(-1, depth)
    parts = []
    for i in range(0, depth, length):
        chosen = Tensor.of(channels[:, i : i + length].ravel())
        some = w.op("Gather", x, chosen, axis=-1 if attrs["channels_last"] else 1)
        parts.append(w.cast(w.op("Conv", some, w.slice(wide, 1, i, i + length), **attrs), INT32))
    return reduce(partial(w.op, "Add"), parts)
