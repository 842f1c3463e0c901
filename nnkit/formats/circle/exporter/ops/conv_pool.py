"""Export convolutions and pools. Builtin ones are channels-last, and pad as SAME or not at all."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.ops.matmul import bias_for
from nnkit.formats.circle.exporter.ops.shape import in_channels_last
from nnkit.formats.circle.exporter.ops.slice_gather_pad import pad_by_joining
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.writer import INT32_MAX
from nnkit.formats.circle.exporter.xnnpack import MAX_JOINED, suits_xnnpack
from nnkit.graph.dims import Dim
from nnkit.graph.dtypes import INT64, integer_range, is_float
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.composite import filled, number_table
from nnkit.ops.core.window import spans, tap_positions, window_settings
from nnkit.ops.nn.conv import transposed_crops
from nnkit.support.errors import NotSupported

Padding = list[tuple[int, int]]


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(w: CircleExporter, y: Tensor, x: Tensor) -> Tensor:
    op = "ReduceMax" if w.node.op == "GlobalMaxPool" else "ReduceMean"
    return w.op(op, x, w.ints(range(2, x.rank)), noop_with_empty_axes=1)


def _padding(
    x: Tensor, kernel: Sequence[int], attrs: dict[str, Any]
) -> tuple[Padding | None, bool]:
    """The padding that the windows reach, and whether SAME pads exactly so.

    The first is None where it depends on dynamic dimensions.
    """
    margins, same, automatic = [], True, attrs["auto_pad"].startswith("SAME")
    settings = window_settings(kernel, attrs)
    for size, (taps, stride, dilation, before, after) in zip(x.dims[1:-1], settings, strict=True):
        reach = (taps - 1) * dilation
        if isinstance(size, int):
            axis = {
                **attrs,
                "strides": (stride,),
                "dilations": (dilation,),
                "pads": (before, after),
            }
            (own,), (other,) = (
                spans([size], [taps], {**axis, "auto_pad": mode})
                for mode in (attrs["auto_pad"], "SAME_UPPER")
            )
            margins.append((own.before, own.overhang))
            same &= (own.before, own.output) == (other.before, other.output)
            continue
        if automatic and stride > 1 and reach:
            if attrs["auto_pad"] == "SAME_LOWER":
                raise Unknown
            return None, True
        if automatic:
            before = reach // 2 if attrs["auto_pad"] == "SAME_UPPER" else reach - reach // 2
            after = reach - before
        elif attrs.get("ceil_mode") and attrs["auto_pad"] == "NOTSET":
            after = min(after + stride - 1, reach)
        margins.append((before, after))
        same &= (stride == 1 or not reach) and (before, after) == (reach // 2, reach - reach // 2)
    return margins, same and np.any(margins).item()


def _pad_image(
    w: CircleExporter, x: Tensor, margins: Padding | None, value: float | None = None
) -> Tensor:
    """Pad the spatial axes, by default with the real number zero."""
    if margins is None:
        raise Unknown
    value = (x.quant.zero_point[0] if x.quant else 0) if value is None else value
    return w.op("Pad", x, Tensor.of([(0, 0), *margins, (0, 0)]), w.like(value, x))


def _axis_options(pattern: str, values: Sequence[int] | None, rank: int) -> dict[str, int]:
    pairs = zip("dhw"[-rank:], values or (1,) * rank, strict=True)
    return {pattern.format(letter): value for letter, value in pairs}


def _as_2d(w: CircleExporter, x: Tensor, *others: Tensor | None, **attrs: Any) -> Tensor:
    """Export a 1-D window as a 2-D one, over an image of one row."""
    for name in "strides", "dilations", "kernel_shape", "output_shape":
        if attrs.get(name):
            attrs[name] = 1, attrs[name][-1]
    if attrs.get("output_padding"):
        attrs["output_padding"] = 0, *attrs["output_padding"]
    if attrs["pads"]:
        attrs["pads"] = 0, attrs["pads"][0], 0, attrs["pads"][1]
    operands = [x and w.unsqueeze(x, 2) for x in others[:1]] + [*others[1:]]
    return w.op("Squeeze", w.op(w.node.op, w.unsqueeze(x, 1), *operands, **attrs), w.ints([1]))


@rule("Conv")
def _conv(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    if not attrs["channels_last"]:
        return in_channels_last(w, x, weights, bias, **attrs)
    if x.rank == 3:
        return _as_2d(w, x, weights, bias, **attrs)
    if x.rank > 5:
        raise NotSupported(f"has more than three spatial axes, the most that {w.job.format} takes")
    (filters, depth, *kernel), rank = weights.sizes, x.rank - 2
    groups = attrs["group"] or Tensor(shape=x.dims[-1:]).size // depth
    depthwise = depth == 1 and groups > 1 and rank == 2
    # onert has no grouped kernel, and LiteRT has one in two dimensions only.
    if groups > 1 and not depthwise and (rank == 3 or not (w.job.tflite or weights.quant)):
        biases = w.split(bias, 0, groups) if bias else [None] * groups
        parts = zip(w.split(x, -1, groups), w.split(weights, 0, groups), biases, strict=True)
        return w.op("Concat", *(w.op("Conv", *p, **{**attrs, "group": 1}) for p in parts), axis=-1)
    margins, same = _padding(x, kernel, attrs)
    options: dict[str, Any] = {
        "padding": "SAME" if same else "VALID",
        **_axis_options("stride_{}", attrs["strides"], rank),
        **_axis_options("dilation_{}_factor", attrs["dilations"], rank),
    }
    name, order = ("CONV_2D", [0, 2, 3, 1]) if rank == 2 else ("CONV_3D", [2, 3, 4, 1, 0])
    if depthwise:
        name, order = "DEPTHWISE_CONV_2D", [1, 2, 3, 0]
        options["depth_multiplier"] = filters // groups
    operands = [x if same else _pad_image(w, x, margins), w.transpose(weights, order)]
    return w.write(name, [*operands, bias_for(w, x, weights, bias, filters)], y, **options)


@rule("ConvTranspose")
def _conv_transpose(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Tensor | None:
    """Export as TRANSPOSE_CONV. Unless SAME crops exactly so, the full result is cut after."""
    if not attrs["channels_last"] and shape is None:
        return in_channels_last(w, x, weights, bias, **attrs)
    if x.rank == 3 and shape is None:
        return _as_2d(w, x, weights, bias, **attrs)
    if x.rank != 4 or attrs["group"] != 1 or max(attrs["dilations"] or (1,)) > 1:
        return None
    (_, filters, *kernel), strides = weights.sizes, attrs["strides"] or (1, 1)
    operands = [w.transpose(weights, [1, 2, 3, 0]), x, bias_for(w, x, weights, bias, filters)]
    if w.lacks("TRANSPOSE_CONV", x):  # those backends of onert that have it take no bias
        if bias is not None:
            return w.op("Add", w.op("ConvTranspose", x, weights, None, shape, **attrs), bias)
        operands.pop()
    write = partial(w.write, "TRANSPOSE_CONV", stride_h=strides[0], stride_w=strides[1])
    if shape is not None:
        padding = "VALID" if attrs["auto_pad"] == "VALID" else "SAME"
        return write([w.int32(shape), *operands], y, padding=padding)
    crops = transposed_crops(x.dims[1:3], tuple(kernel), None, attrs)
    axes = list(zip(x.dims[1:3], kernel, strides, crops, strict=True))
    same = all(crop == (max(k - s, 0) // 2, n * s) for n, k, s, crop in axes)
    sizes: list[Dim] = []
    cuts = []
    for n, taps, stride, (before, size) in axes:
        full = (n - 1) * stride + taps
        beyond = before + size - full
        if not isinstance(before, int) or not isinstance(beyond, int) or beyond >= stride:
            return None
        sizes.append(size if same else full + max(beyond, 0))
        cuts.append((0, 0) if same else (-before, min(beyond, 0)))
    like = replace(y, shape=(x.dims[0], *sizes, filters))
    found = write([w.vector(like.dims), *operands], like, padding="SAME" if same else "VALID")
    return _pad_image(w, found, cuts)


def _pool_by_slices(w: CircleExporter, join: str, x: Tensor, attrs: dict[str, Any]) -> Tensor:
    """Pool a padded input where no kernel does: axis by axis, with a slice for each tap."""
    for axis, setting in enumerate(window_settings(attrs["kernel_shape"], attrs), 1):
        taps, stride, dilation = setting[:3]
        bounds = [
            (tap * dilation, (tap + 1 - taps) * dilation or INT32_MAX, axis, stride)
            for tap in range(taps)
        ]
        parts = [w.op("Slice", x, *(w.ints([n]) for n in each)) for each in bounds]
        x = reduce(partial(w.op, join), parts)
    return x


def _average_by_sums(
    w: CircleExporter, x: Tensor, *, count_include_pad: int, **attrs: Any
) -> Tensor | None:
    """Average over dynamic dimensions, where a pool of ones counts each window's cells."""
    if count_include_pad or Tensor(shape=x.dims[1:-1]).is_static:
        return None
    ones = filled(w, (1, *x.dims[1:-1], 1), 1, x.type)
    return w.op("Div", w.op("SumPool", x, **attrs), w.op("SumPool", ones, **attrs))


def _average_everywhere(w: CircleExporter, x: Tensor, attrs: dict[str, Any]) -> Tensor | None:
    """Average with a stride of 1 and SAME, which counts no padding, and pick the wanted windows."""
    if attrs["count_include_pad"] or not Tensor(shape=x.dims[1:3]).is_static:
        return None
    window = spans(Tensor(shape=x.dims[1:3]).sizes, attrs["kernel_shape"], attrs)
    starts = [(span.kernel - 1) // 2 - span.before for span in window]
    ends = [n + (span.output - 1) * span.stride + 1 for n, span in zip(starts, window, strict=True)]
    if min(starts) < 0 or any(end > span.size for end, span in zip(ends, window, strict=True)):
        return None
    dense = {**attrs, "auto_pad": "SAME_UPPER", "pads": None, "strides": None, "ceil_mode": 0}
    bounds = starts, ends, (1, 2), [span.stride for span in window]
    return w.op("Slice", w.op("AveragePool", x, **dense), *map(w.ints, bounds))


def _lowest(x: Tensor) -> float:
    return -math.inf if is_float(x.type) else integer_range(x.type)[0]


def _pad_for_maximum(
    w: CircleExporter, x: Tensor, margins: Padding | None, attrs: dict[str, Any]
) -> Tensor:
    """Pad with values that change no window's maximum. XNNPACK pads only with zero."""
    is_plain = margins is not None and max(attrs["dilations"] or (1,)) == 1
    if not (margins and is_plain and suits_xnnpack(w, x)):
        return _pad_image(w, x, margins, _lowest(x))
    pairs = zip(margins, attrs["kernel_shape"], strict=True)
    if not all(
        min(pair) >= 0 and max(pair) < taps and sum(pair) < MAX_JOINED for pair, taps in pairs
    ):
        return _pad_image(w, x, margins, _lowest(x))
    maker = next((node for node in reversed(w.nodes) if x in node.outputs), None)
    is_rectified = maker is not None and maker.op in ("RELU", "RELU6")
    if is_rectified or (x.quant and x.quant.zero_point[0] == _lowest(x)):
        return _pad_image(w, x, margins)
    return pad_by_joining(w, x, [(0, 0), *margins, (0, 0)], "edge")


def _max_indices(w: CircleExporter, x: Tensor, y: Tensor, attrs: dict[str, Any]) -> Tensor:
    """Compute MaxPool's indices by gathering each window. A tap in the padding repeats another."""
    if attrs["channels_last"]:
        raise NotSupported(f"has no {w.job.format} form that gives the indices")
    batch, channels, *spatial = x.sizes
    places = np.array(tap_positions(spans(spatial, attrs["kernel_shape"], attrs)))
    inside = ((places >= 0) & (places < np.reshape(spatial, (-1, 1, 1)))).all(axis=0)
    first = np.take_along_axis(places, inside.argmax(axis=0)[None, None], axis=1)
    places = np.where(inside, places, first)
    cells, numbers = (
        np.ravel_multi_index(tuple(places), spatial, mode="clip", order=order)
        for order in ("C", "F" if attrs["storage_order"] else "C")
    )
    planes, outputs = batch * channels, cells.shape[1]
    taps = w.op("Gather", w.reshape(x, [planes, -1]), Tensor.of(cells), axis=1)
    best = w.op("Mul", w.op("ArgMax", taps, axis=1, keepdims=0), w.ints(outputs))
    entries = w.op("Add", best, w.ints(range(outputs)))
    found = w.op("Gather", Tensor.of(numbers.ravel(), INT64), entries, negative=0)
    starts = Tensor.of(number_table(planes)[:, None] * math.prod(spatial), INT64)
    return w.reshape(w.op("Add", found, starts), y.sizes)


@rule("MaxPool", "AveragePool", "SumPool")
def _pool(w: CircleExporter, y: Tensor, x: Tensor, **attrs: Any) -> Tensor | list[Tensor] | None:
    if len(w.node.outputs) > 1:
        return [w.op("MaxPool", x, **attrs), _max_indices(w, x, y, attrs)]
    if not attrs["channels_last"]:
        return in_channels_last(w, x, **attrs)
    if x.rank == 3:
        return _as_2d(w, x, **attrs)
    op, kernel = w.node.op, attrs["kernel_shape"]
    margins, same = _padding(x, kernel, attrs)
    builtin = x.rank == 4 and max(attrs["dilations"] or (1,)) == 1
    builtin &= bool(x.quant) or is_float(x.type)
    same &= builtin and op != "SumPool" and not attrs.get("count_include_pad")
    if op == "AveragePool":
        counts_all = not np.any(margins) or (attrs["count_include_pad"] and not attrs["ceil_mode"])
        if not (same or (builtin and counts_all)):
            if x.quant:
                return _average_everywhere(w, x, attrs) if builtin else None
            return _average_by_sums(w, x, **attrs)
    if not same:
        x = _pad_for_maximum(w, x, margins, attrs) if op == "MaxPool" else _pad_image(w, x, margins)
    if not builtin:
        return _pool_by_slices(w, "Max" if op == "MaxPool" else "Add", x, attrs)
    found = w.write(
        "MAX_POOL_2D" if op == "MaxPool" else "AVERAGE_POOL_2D",
        [x],
        y,
        padding="SAME" if same else "VALID",
        filter_height=kernel[0],
        filter_width=kernel[1],
        **_axis_options("stride_{}", attrs["strides"], 2),
    )
    return w.op("Mul", found, w.like(math.prod(kernel), x)) if op == "SumPool" else found
