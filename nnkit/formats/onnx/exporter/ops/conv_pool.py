"""Export convolutions and pools."""

from typing import Any

import numpy as np

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.ops.shape import in_channels_first
from nnkit.formats.onnx.exporter.registry import NeedsLaterOpset, rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers, size_of
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.composite import vector
from nnkit.ops.core.window import spans, window_settings
from nnkit.ops.nn.conv import transposed_crops
from nnkit.ops.tensor.shape import to_channels_first


def _make_padding_explicit(
    e: OnnxExporter, x: Tensor, kernel: tuple[int, ...], attrs: dict[str, Any]
) -> tuple[Tensor, dict[str, Any]]:
    """Replace auto_pad where that can be done: runtimes get SAME wrong with dilations or gaps."""
    if attrs["auto_pad"] == "NOTSET":
        return x, attrs
    settings = window_settings(kernel, attrs)
    extents = [(taps - 1) * dilation + 1 for taps, _, dilation, _, _ in settings]
    strides = [stride for _, stride, *_ in settings]
    sizes = (x.shape or ())[2:] or [None] * len(kernel)
    explicit = {**attrs, "auto_pad": "NOTSET", "pads": None}
    if "ceil_mode" in attrs:
        explicit["ceil_mode"] = 0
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
    total = _same_padding(size, strides, extents)
    before = total // 2 if attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
    amounts = e.op("Concat", before.tensor, (total - before).tensor, axis=0)
    filler = e.like(0 if e.node.op == "Conv" else -np.inf, x)
    padded = e.op("Pad", x, amounts, filler, e.ints(range(2, x.rank)))
    return padded, explicit


def _same_padding(size: Numbers, strides: list[int], extents: list[int]) -> Numbers:
    """How much SAME adds to each axis, at both ends together."""
    return ((size + strides - 1) // strides * strides - strides + extents - size).at_least(0)


def _kernel(weights: Tensor) -> tuple[int, ...]:
    return Tensor(shape=weights.dims[2:]).sizes


@rewrites("Conv")
def _conv(
    e: OnnxExporter, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attrs: Any
) -> Any:
    if attrs["channels_last"]:
        return in_channels_first(e, x, weights, bias, **attrs)
    if attrs["group"] is None:
        channels, depth = Tensor(shape=(x.dims[1], weights.dims[1])).sizes
        attrs["group"] = max(channels // max(depth, 1), 1)
    if attrs["auto_pad"] != "NOTSET":
        attrs["kernel_shape"] = _kernel(weights)
        x, attrs = _make_padding_explicit(e, x, attrs["kernel_shape"], attrs)
    return e.keep(x, weights, bias, **attrs)


@rewrites("MaxPool", "AveragePool", "LpPool")
def _pool(e: OnnxExporter, x: Tensor, **attrs: Any) -> list[Tensor] | None:
    if attrs["channels_last"]:
        return in_channels_first(e, x, **attrs)
    x, attrs = _make_padding_explicit(e, x, attrs["kernel_shape"], attrs)
    if attrs["ceil_mode"] and e.opset < 22 and Tensor(shape=x.shape and x.shape[2:]).is_static:
        found = spans(Tensor(shape=x.dims[2:]).sizes, attrs["kernel_shape"], attrs)
        if any((s.output - 1) * s.stride + s.extent < s.before + s.size + s.after for s in found):
            # Older opsets count a last window that starts in the padding.
            if attrs.get("count_include_pad") or any(s.overhang >= s.kernel for s in found):
                if e.target.fixed and e.node.op != "MaxPool":
                    return e.decompose_current()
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
    """Export as a convolution of each channel with ones."""
    if attrs["channels_last"]:
        return in_channels_first(e, x, **attrs)[0]
    kernel, (channels,) = attrs["kernel_shape"], Tensor(shape=x.dims[1:2]).sizes
    if attrs.pop("ceil_mode") and attrs["auto_pad"] == "NOTSET":
        found = spans(Tensor(shape=x.dims[2:]).sizes, kernel, attrs | {"ceil_mode": 1})
        attrs["pads"] = (*(span.before for span in found), *(span.overhang for span in found))
    real = x if is_float(x.type) else e.cast(x, FLOAT32)
    ones = e.fill([channels, 1, *kernel], 1, real.type)
    return e.cast(e.op("Conv", real, ones, group=channels, **attrs), x.type)


@rewrites("ConvInteger", "QLinearConv")
def _integer_conv(e: OnnxExporter, *operands: Any, **attrs: Any) -> list[Tensor] | None:
    return in_channels_first(e, *operands, **attrs) if attrs["channels_last"] else None


@rewrites("ConvTranspose")
def _conv_transpose(
    e: OnnxExporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Any:
    """Write the crops out, since runtimes differ on auto_pad and output_shape."""
    if attrs["channels_last"]:
        order = to_channels_first(x.rank)
        moved = shape and e.op("Gather", shape, e.ints(order))
        if moved and shape and shape.symbols is not None:
            moved.symbols = shape.symbols[order]
        return in_channels_first(e, x, weights, bias, moved, **attrs)
    if shape is None and attrs["auto_pad"] == "NOTSET" and not attrs["output_shape"]:
        return None
    kernel = _kernel(weights)
    settings = window_settings(kernel, attrs)
    crops = transposed_crops(x.dims[2:], kernel, shape, attrs)
    strides, extents = [s[1] for s in settings], [(s[0] - 1) * s[2] + 1 for s in settings]
    full = [(n - 1) * s + k for n, s, k in zip(x.dims[2:], strides, extents, strict=True)]
    before: list[Any] = [start for start, _ in crops]
    after: list[Any] = [n - start - size for n, (start, size) in zip(full, crops, strict=True)]
    bare = {**attrs, "auto_pad": "NOTSET"}
    bare |= {"pads": None, "output_shape": None, "output_padding": None}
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
        excess = _same_padding(size, strides, extents)
        start = excess // 2 if attrs["auto_pad"] == "SAME_UPPER" else excess * 0
        ends = size + start - size_of(e, y, 2, x.rank)
        amounts = e.op("Concat", (start * -1).tensor, ends.tensor, axis=0)
    y = e.op("Pad", y, amounts, None, e.ints(range(2, x.rank)))
    return y if bias is None else e.op("Add", y, e.unsqueeze(bias, *range(1, x.rank - 1)))


@rewrites("ExactConv")
def _exact_conv(e: OnnxExporter, x: Tensor, weights: Tensor, **attrs: Any) -> Tensor:
    """Convolve in float32. Only dynamic-range layers come here, which round to that anyway."""
    return e.cast(e.op("Conv", x, e.cast(weights, FLOAT32), **attrs), INT32)
