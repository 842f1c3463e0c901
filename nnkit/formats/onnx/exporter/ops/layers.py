"""Convolutions, pools, matrix products and normalisations."""

from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import NeedsLaterOpset, rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, size_of
from nnkit.graph.dims import Dim, differ
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import axis_of
from nnkit.ops.core.composite import vector
from nnkit.ops.core.window import spans, window_settings
from nnkit.ops.math.elementwise import affine
from nnkit.ops.nn.conv import transposed_crops
from nnkit.ops.quant.integer_matmul_conv import EXACT_TERMS
from nnkit.ops.tensor.shape import to_channels_first, to_channels_last


def _channels_first(
    e: OnnxExporter, x: Tensor, *others: Tensor | None, **attrs: Any
) -> list[Tensor]:
    planes = e.transpose(x, to_channels_first(x.rank))
    results = e.emit(
        e.node.op, [planes, *others], attrs | {"channels_last": 0}, len(e.node.outputs)
    )
    return [e.transpose(y, to_channels_last(x.rank)) for y in results]


def _padded(
    e: OnnxExporter, x: Tensor, kernel: tuple[int, ...], attrs: dict[str, Any]
) -> tuple[Tensor, dict[str, Any]]:
    """Explicit padding wherever it is known: runtimes get SAME wrong with dilations or gaps."""
    if attrs["auto_pad"] == "NOTSET":
        return x, attrs
    settings = window_settings(kernel, attrs)
    extents = [(taps - 1) * dilation + 1 for taps, _, dilation, _, _ in settings]
    strides, sizes = (
        [stride for _, stride, *_ in settings],
        (x.shape or ())[2:] or [None] * len(kernel),
    )
    explicit = {
        **attrs,
        "auto_pad": "NOTSET",
        "pads": None,
        **dict.fromkeys(attrs.keys() & {"ceil_mode"}, 0),
    }
    if attrs["auto_pad"] == "VALID":
        return x, explicit
    if all(
        isinstance(n, int) or 1 in pair for n, *pair in zip(sizes, strides, extents, strict=True)
    ):
        found = spans([n if isinstance(n, int) else 1 for n in sizes], kernel, attrs)
        pads = (*(span.before for span in found), *(span.after for span in found))
        return x, explicit | {"pads": pads if any(pads) else None}
    if extents == list(kernel) and all(s <= k + 1 for s, k in zip(strides, kernel, strict=True)):
        return x, attrs
    if e.node.op not in ("Conv", "MaxPool") or not is_float(x.type) or len(e.node.outputs) > 1:
        raise Unknown
    size = size_of(e, x, 2, x.rank)
    total = ((size + strides - 1) // strides * strides - strides + extents - size).at_least(0)
    before = total // 2 if attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
    amounts = e.op("Concat", before.tensor, (total - before).tensor, axis=0)
    filler = e.like(0 if e.node.op == "Conv" else -np.inf, x)
    padded = e.op("Pad", x, amounts, filler, e.ints(range(2, x.rank)))
    return padded, explicit


def _kernel(weights: Tensor) -> tuple[int, ...]:
    return Tensor(shape=weights.dims[2:]).sizes


@rewrites("Conv")
def _conv(
    e: OnnxExporter, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attrs: Any
) -> Any:
    if attrs["channels_last"]:
        return _channels_first(e, x, weights, bias, **attrs)
    if attrs["group"] is None:
        channels, depth = Tensor(shape=(x.dims[1], weights.dims[1])).sizes
        attrs["group"] = max(channels // max(depth, 1), 1)
    if attrs["auto_pad"] != "NOTSET":
        attrs["kernel_shape"] = _kernel(weights)
        x, attrs = _padded(e, x, attrs["kernel_shape"], attrs)
    return e.keep(x, weights, bias, **attrs)


@rewrites("MaxPool", "AveragePool", "LpPool")
def _pool(e: OnnxExporter, x: Tensor, **attrs: Any) -> list[Tensor] | None:
    if attrs["channels_last"]:
        return _channels_first(e, x, **attrs)
    x, attrs = _padded(e, x, attrs["kernel_shape"], attrs)
    if attrs["ceil_mode"] and e.opset < 22 and Tensor(shape=x.shape and x.shape[2:]).is_static:
        found = spans(Tensor(shape=x.dims[2:]).sizes, attrs["kernel_shape"], attrs)
        if any((s.output - 1) * s.stride + s.extent < s.before + s.size + s.after for s in found):
            # Older opsets count a last window that starts in the padding.
            if attrs.get("count_include_pad") or any(s.overhang >= s.kernel for s in found):
                if e.target.fixed and e.node.op != "MaxPool":
                    return e.decomposed()
                raise NeedsLaterOpset(22)
            pads = (*(span.before for span in found), *(span.overhang for span in found))
            attrs |= {"pads": pads, "ceil_mode": 0}
    if set(attrs["dilations"] or ()) <= {1}:
        attrs = attrs | {"dilations": None}
    if e.node.op == "MaxPool" and not is_float(x.type) and x.type.itemsize > 1:
        return [e.cast(e.op("MaxPool", e.cast(x, FLOAT64), **attrs), x.type)]
    return None if attrs == e.node.attrs else e.emit(e.node.op, [x], attrs, len(e.node.outputs))


@rewrites("SumPool")
def _sum_pool(e: OnnxExporter, x: Tensor, **attrs: Any) -> Tensor:
    """A convolution of each channel with ones."""
    if attrs["channels_last"]:
        return _channels_first(e, x, **attrs)[0]
    kernel, (channels,) = attrs["kernel_shape"], Tensor(shape=x.dims[1:2]).sizes
    if attrs.pop("ceil_mode") and attrs["auto_pad"] == "NOTSET":
        found = spans(Tensor(shape=x.dims[2:]).sizes, kernel, attrs | {"ceil_mode": 1})
        attrs["pads"] = (*(span.before for span in found), *(span.overhang for span in found))
    real = x if is_float(x.type) else e.cast(x, FLOAT32)
    ones = e.fill([channels, 1, *kernel], 1, real.type)
    return e.cast(e.op("Conv", real, ones, group=channels, **attrs), x.type)


@rewrites("ConvInteger", "QLinearConv")
def _integer_conv(e: OnnxExporter, *operands: Any, **attrs: Any) -> list[Tensor] | None:
    return _channels_first(e, *operands, **attrs) if attrs["channels_last"] else None


@rewrites("DepthToSpace", "SpaceToDepth")
def _blocks(e: OnnxExporter, x: Tensor, **attrs: Any) -> list[Tensor] | None:
    """onnxruntime moves only floats and bytes."""
    if attrs["channels_last"]:
        return _channels_first(e, x, **attrs)
    return None if is_float(x.type) else e.decomposed()


@rewrites("ConvTranspose")
def _conv_transpose(
    e: OnnxExporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Any:
    """Runtimes differ on auto_pad and output_shape, so the crops are written out."""
    if attrs["channels_last"]:
        order = to_channels_first(x.rank)
        moved = shape and e.op("Gather", shape, e.ints(order))
        if moved and shape and shape.symbols is not None:
            moved.symbols = shape.symbols[order]
        return _channels_first(e, x, weights, bias, moved, **attrs)
    if shape is None and attrs["auto_pad"] == "NOTSET" and not attrs["output_shape"]:
        return None
    kernel = _kernel(weights)
    settings, crops = (
        window_settings(kernel, attrs),
        transposed_crops(x.dims[2:], kernel, shape, attrs),
    )
    strides, extents = [s[1] for s in settings], [(s[0] - 1) * s[2] + 1 for s in settings]
    full = [(n - 1) * s + k for n, s, k in zip(x.dims[2:], strides, extents, strict=True)]
    before: list[Any] = [start for start, _ in crops]
    after: list[Any] = [n - start - size for n, (start, size) in zip(full, crops, strict=True)]
    bare = attrs | {
        "auto_pad": "NOTSET",
        "pads": None,
        "output_shape": None,
        "output_padding": None,
    }
    known = all(isinstance(n, int) for n in (*before, *after))
    if known and min(before) >= 0 and all(-n < s for n, s in zip(after, strides, strict=True)):
        pads, extra = (*before, *(max(n, 0) for n in after)), tuple(max(-n, 0) for n in after)
        bare |= {"pads": pads, "output_padding": extra if any(extra) else None}
        return e.keep(x, weights, bias, **bare)
    if shape is None and not known:
        return None
    y = e.op("ConvTranspose", x, weights, **bare)
    if shape is None or known:
        amounts = vector([-n for n in (*before, *after)])
    else:
        size = Numbers(e, e.slice(e.cast(shape, INT64), 0, 2, x.rank))
        excess = ((size + strides - 1) // strides * strides - strides + extents - size).at_least(0)
        start = excess // 2 if attrs["auto_pad"] == "SAME_UPPER" else excess * 0
        ends = size + start - size_of(e, y, 2, x.rank)
        amounts = e.op("Concat", (start * -1).tensor, ends.tensor, axis=0)
    y = e.op("Pad", y, amounts, None, e.ints(range(2, x.rank)))
    return y if bias is None else e.op("Add", y, e.unsqueeze(bias, *range(1, x.rank - 1)))


@rewrites("circle.FullyConnected")
def _fully_connected(
    e: OnnxExporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    keep_dims: int,
    **_: Any,
) -> Tensor:
    bias = bias and e.reshape(bias, [-1])
    if keep_dims and x.rank != 2:
        y = e.op("MatMul", x, e.transpose(weights, [1, 0]))
        return y if bias is None else e.op("Add", y, bias)
    depth: Dim = weights.dims[1]
    is_rows = x.shape is not None and x.rank == 2 and (keep_dims or x.dims[1] == depth)
    rows = x if is_rows else e.op("Reshape", x, vector([-1, depth]))
    return e.op("Gemm", rows, weights, bias, transB=1)


@rewrites("Gemm")
def _gemm(e: OnnxExporter, a: Tensor, *others: Tensor | None, **attrs: Any) -> list[Tensor] | None:
    return e.decomposed() if a.shape is not None and a.rank != 2 else None


@rewrites("ExactMatMul")
def _exact_matmul(e: OnnxExporter, a: Tensor, b: Tensor) -> Tensor:
    """Floats are quicker, but they hold only short sums exactly."""
    is_short = isinstance(depth := a.dims[-1], int) and depth <= EXACT_TERMS
    within = FLOAT32 if is_short else FLOAT64
    return e.cast(e.op("MatMul", e.cast(a, within), e.cast(b, within)), INT32)


@rewrites("ExactConv")
def _exact_conv(e: OnnxExporter, x: Tensor, weights: Tensor, **attrs: Any) -> Tensor:
    """Only dynamic-range layers come here, and they round their sums to float32 anyway."""
    return e.cast(e.op("Conv", x, e.cast(weights, FLOAT32), **attrs), INT32)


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
    return e.decomposed() if mixes or (x.shape is not None and x.rank < 2) else None


@rewrites("MeanVarianceNormalization")
def _mean_variance(e: OnnxExporter, x: Tensor, **_: Any) -> list[Tensor]:
    """onnx's checker cannot expand its function body."""
    return e.decomposed()


@rewrites("LogCumSumExp")
def _log_cum_sum_exp(e: OnnxExporter, x: Tensor, *, axis: int) -> Tensor | None:
    """Each prefix by itself, since one greatest value for them all would underflow the first."""
    if e.opset >= 29:
        return None
    axis = axis_of(axis, x.rank)
    steps = size_of(e, x, axis, axis + 1).positions()
    later = e.op("Less", e.unsqueeze(steps.tensor, 1), steps.tensor)
    later = e.unsqueeze(later, *range(2, x.rank - axis + 1))
    prefixes = e.op("Where", later, e.like(-np.inf, x), e.unsqueeze(x, axis))
    return e.op("ReduceLogSumExp", prefixes, e.ints([axis + 1]), keepdims=0)
