"""Convolutions and matrix multiplications in terms of others."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.matmul import bias_for
from nnkit.formats.circle.exporter.registry import fallback
from nnkit.formats.circle.exporter.writer import INT32_MAX
from nnkit.graph.dims import product
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.composite import reshaped
from nnkit.support.arithmetic import ceil_div

_POINTWISE = {"padding": "VALID", "stride_h": 1, "stride_w": 1}


def _with_data(weights: Tensor, data: Array) -> Tensor:
    """A constant that is quantised like `weights`, whose output channels stay first."""
    return replace(Tensor.of(np.ascontiguousarray(data), name=weights.name), quant=weights.quant)


def _channels(w: CircleExporter, x: Tensor, start: int, end: int) -> Tensor:
    """Some output channels of weights or a bias, with their scales."""
    if x.quant is None or not x.quant.per_channel:
        return w.slice(x, 0, start, end)
    scale, zero_point = x.quant.scale[start:end], x.quant.zero_point[start:end]
    quant = replace(x.quant, scale=scale, zero_point=zero_point)
    return replace(Tensor.of(x.data[start:end], name=x.name), quant=quant)


@fallback("CONV_2D")
def _group_by_group(w: CircleExporter, node: Node) -> Tensor | None:
    (x, weights, bias), y = node.operands, node.outputs[0]
    depth = weights.size_at(3)
    if (groups := x.size_at(3) // depth) == 1:
        return None
    filters, parts = weights.size_at(0) // groups, []
    for group in range(groups):
        own = [_channels(w, z, group * filters, (group + 1) * filters) for z in (weights, bias)]
        operands = [w.slice(x, 3, group * depth, (group + 1) * depth), *own]
        like = replace(y, shape=(*y.dims[:3], filters))
        parts.append(w.write(node.op, operands, like, **node.attrs))
    return w.write("CONCATENATION", parts, y, axis=3)


@fallback("FULLY_CONNECTED")
def _in_rows(w: CircleExporter, node: Node) -> Tensor | None:
    """Multiply a matrix of rows, and reshape the result."""
    (x, weights), y = node.operands[:2], node.outputs[0]
    if x.rank == y.rank == 2:
        return None
    rows = w.reshape(x, [-1, weights.size_at(1)])
    like = replace(y, shape=(rows.dims[0], weights.dims[0]))
    options = {**node.attrs, "keep_num_dims": False}
    found = w.write(node.op, [rows, *node.inputs[1:]], like, **options)
    return reshaped(w, found, [*x.dims[:-1], weights.dims[0]] if y.rank != 2 else like.dims)


@fallback("FULLY_CONNECTED")
def _as_convolution(w: CircleExporter, node: Node) -> Tensor | None:
    """Write quantised weights as a 1x1 filter, since convolutions take more of their forms."""
    (x, weights), y = node.operands[:2], node.outputs[0]
    if weights.quant is None or x.quant is None or y.rank != 2:
        return None
    units, depth = weights.sizes
    image = w.reshape(x, [-1, 1, 1, depth])
    taps = _with_data(weights, weights.data.reshape(units, 1, 1, depth))
    bias = bias_for(w, x, weights, node.input(2), units)
    like = replace(y, shape=(*image.dims[:3], units))
    return w.copy(w.write("CONV_2D", [image, taps, bias], like, **_POINTWISE), y)


@fallback("BATCH_MATMUL")
def _swapped(w: CircleExporter, node: Node) -> Tensor | None:
    """Move a constant to the right: a product is the transpose of that of the transposes."""
    (a, b), y = node.operands, node.outputs[0]
    if a.constant is None or b.constant is not None:
        return None
    left, right = (not node.attrs.get(name) for name in ("adjoint_rhs", "adjoint_lhs"))
    order = [*range(y.rank - 2), y.rank - 1, y.rank - 2]
    like = replace(y, shape=tuple(y.dims[axis] for axis in order))
    return w.transpose(w.write(node.op, [b, a], like, adjoint_lhs=left, adjoint_rhs=right), order)


@fallback("BATCH_MATMUL")
def _with_one_batch_axis(w: CircleExporter, node: Node) -> Tensor | None:
    y = node.outputs[0]
    if y.rank < 5:
        return None
    batch = y.sizes[:-2]
    whole = [w.op("Expand", x, w.ints([*batch, *x.sizes[-2:]])) for x in node.operands]
    flat = [w.reshape(x, [-1, *x.sizes[-2:]]) for x in whole]
    like = replace(y, shape=(product(batch), *y.dims[-2:]))
    return w.copy(w.write(node.op, flat, like, **node.attrs), y)


@fallback("TRANSPOSE_CONV")
def _by_sub_pixels(w: CircleExporter, node: Node) -> Tensor:
    """Convolve once for each position within a stride, and interleave the results."""
    (_, weights, x), y = node.operands[:3], node.outputs[0]
    filters, *kernel, depth = weights.sizes
    rows, columns = strides = node.attrs["stride_h"], node.attrs["stride_w"]
    taps = [ceil_div(size, stride) for size, stride in zip(kernel, strides, strict=True)]
    extra = [(0, n * stride - size) for n, stride, size in zip(taps, strides, kernel, strict=True)]

    # From [filter, tap row, row in stride, tap column, column in stride, depth], taps reversed.
    phases = _pad(w, weights.stored(), extra, weights)
    phases = w.flip(w.reshape(phases, [filters, taps[0], rows, taps[1], columns, depth]), 1, 3)
    phases = w.reshape(w.transpose(phases, [2, 4, 0, 1, 3, 5]), [-1, *taps, depth])
    bias = node.input(3)
    if bias is not None:
        bias = _tiled(w.op("Tile", bias.stored(), w.ints([rows * columns])), bias, rows * columns)
    phases = _tiled(phases, weights, rows * columns)

    # One more position at the end holds what an output shape asks for beyond the last tap.
    image = _pad(w, x, [(n - 1, n) for n in taps], x)
    sizes = [size + n for size, n in zip(x.dims[1:3], taps, strict=True)]
    like = replace(y, shape=(x.dims[0], *sizes, phases.dims[0]))
    operands = [image, phases, bias_for(w, x, phases, bias, phases.size_at(0))]
    found = w.write("CONV_2D", operands, like, **_POINTWISE)
    found = reshaped(w, found, [x.dims[0] * sizes[0], sizes[1], rows, columns * filters])
    found = w.transpose(found, [0, 2, 1, 3])
    found = reshaped(w, found, [x.dims[0], sizes[0] * rows, sizes[1] * columns, filters])
    for axis, size, stride in zip((1, 2), kernel, strides, strict=True):
        spare = (x.dims[axis] - 1) * stride + size - y.dims[axis]
        beyond = found.dims[axis] - y.dims[axis]
        if not (isinstance(spare, int) and isinstance(beyond, int)):
            raise Unknown
        before = max(spare, 0) // 2 if node.attrs["padding"] == "SAME" else 0
        found = w.slice(found, axis, before, before - beyond or INT32_MAX)
    return found


def _pad(w: CircleExporter, x: Tensor, widths: list[tuple[int, int]], like: Tensor) -> Tensor:
    """Pad the two middle axes with the zero point of `like`."""
    zero = like.quant.zero_point[0] if like.quant else 0
    return w.op("Pad", x, Tensor.of([(0, 0), *widths, (0, 0)]), w.like(zero, x))


def _tiled(x: Tensor, like: Tensor, count: int) -> Tensor:
    """Give `x`, whose output channels are those of `like` repeated, their scales."""
    if (quant := like.quant) is None:
        return x
    if quant.per_channel:
        quant = replace(quant, scale=quant.scale * count, zero_point=quant.zero_point * count)
    return replace(Tensor.of(x.data, name=like.name), quant=quant)


@fallback("CONV_3D")
def _plane_by_plane(w: CircleExporter, node: Node) -> Tensor:
    """Sum a 2-D convolution for each plane of the filter."""
    (x, weights), y, options = node.operands[:2], node.outputs[0], dict(node.attrs)
    stride, dilation = options.pop("stride_d"), options.pop("dilation_d_factor")
    planes, depth, filters = weights.size_at(0), y.size_at(1), weights.size_at(4)
    span = (depth - 1) * stride + 1
    if (missing := span + (planes - 1) * dilation - x.size_at(1)) > 0:
        x = w.op("Pad", x, w.ints([missing // 2, missing - missing // 2]), None, w.ints([1]))
    like, parts = replace(y, shape=(y.dims[0] * depth, *y.dims[2:])), []
    for plane in range(planes):
        bounds = plane * dilation, plane * dilation + span, 1, stride
        images = w.op("Slice", x, *(w.ints([n]) for n in bounds))
        taps = w.reshape(w.slice(weights, 0, plane, plane + 1), weights.sizes[1:])
        bias = bias_for(w, x, weights, None if plane else node.input(2), filters)
        operands = [w.reshape(images, [-1, *x.sizes[2:]]), w.transpose(taps, [3, 0, 1, 2]), bias]
        parts.append(w.write("CONV_2D", operands, like, **options))
    return w.copy(reduce(partial(w.op, "Add"), parts), y)
