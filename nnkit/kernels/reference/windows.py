"""Convolution and pooling, one tap of the window at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import INT64, Array
from nnkit.kernels.reference.arithmetic import lowest
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.convolution import group_count, transposed_crops
from nnkit.ops.pooling import pool_spans
from nnkit.ops.window import Span, spans, window_settings
from nnkit.support.machine import require_memory


def _channels_last(x: Array, attrs: dict[str, Any]) -> Array:
    return x if attrs["channels_last"] else np.moveaxis(x, 1, -1)


def _own_layout(y: Array, attrs: dict[str, Any]) -> Array:
    return y if attrs["channels_last"] else np.moveaxis(y, -1, 1)


def _require_room(shape: Sequence[int], like: Array) -> None:
    require_memory(math.prod(n or 1 for n in shape) * like.itemsize, "a window's padded data")


def _taps(x: Array, window: Sequence[Span], fill: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap's position, and what it sees of channels-last `x` from every output."""
    widths = [(0, 0), *((span.before, span.overhang) for span in window), (0, 0)]
    _require_room([n + sum(width) for n, width in zip(x.shape, widths, strict=True)], x)
    padded = np.pad(x, widths, constant_values=fill)
    for tap in np.ndindex(*(span.kernel for span in window)):
        seen = [
            slice(k * s.dilation, k * s.dilation + s.output * s.stride, s.stride)
            for k, s in zip(tap, window, strict=True)
        ]
        yield tap, padded[(slice(None), *seen)]


def _grouped_product(x: Array, weights: Array) -> Array:
    """x is [..., groups * depth] and weights [groups, depth, filters]."""
    groups, depth, filters = weights.shape
    rows = x.reshape(math.prod(x.shape[:-1]), groups, depth)
    if depth == 1:
        y = rows * weights[:, 0]
    else:
        y = (rows.swapaxes(0, 1) @ np.ascontiguousarray(weights)).swapaxes(0, 1)
    return np.reshape(y, (*x.shape[:-1], groups * filters))


@kernel("Conv")
def conv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **attrs: Any) -> Array:
    data, groups = _channels_last(x.data, attrs), group_count(x, weights, attrs)
    filters, depth, *kernel = weights.sizes
    grouped: Any = weights.data.reshape(groups, filters // groups, depth, *kernel).swapaxes(1, 2)
    taps = _taps(data, spans(data.shape[1:-1], kernel, attrs), 0)
    y = reduce(np.add, (_grouped_product(seen, grouped[(..., *tap)]) for tap, seen in taps))
    return _own_layout(y if bias is None else y + bias.data, attrs)


@kernel("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Array:
    data, groups = _channels_last(x.data, attrs), attrs["group"]
    (batch, *spatial, channels), (_, filters, *kernel) = data.shape, weights.sizes
    grouped = weights.data.reshape(groups, channels // groups, filters, *kernel)
    crops: Any = transposed_crops(tuple(spatial), tuple(kernel), shape, attrs)
    axes = list(zip(spatial, window_settings(kernel, attrs), crops, strict=True))
    room = [max(n * s[1] + s[0] * s[2], sum(crop)) for n, s, crop in axes]
    _require_room([batch, *room, groups * filters], data)
    y = np.zeros((batch, *room, groups * filters), x.type)
    for tap in np.ndindex(*kernel):
        reached = [
            slice(k * dilation, k * dilation + n * stride, stride)
            for k, (n, (_, stride, dilation, _, _), _) in zip(tap, axes, strict=True)
        ]
        y[(slice(None), *reached)] += _grouped_product(data, grouped[(..., *tap)])
    y = y[(slice(None), *(slice(start, start + size) for start, size in crops))]
    return _own_layout(y if bias is None else y + bias.data, attrs)


def _pool(function: np.ufunc, x: Tensor, fill: Any, attrs: dict[str, Any]) -> Array:
    taps = _taps(_channels_last(x.data, attrs), pool_spans(x, attrs), fill)
    return _own_layout(reduce(function, (seen for _, seen in taps)), attrs)


@kernel("SumPool")
def sum_pool(x: Tensor, **attrs: Any) -> Array:
    return _pool(np.add, x, 0, attrs)


@kernel("MaxPool")
def max_pool(x: Tensor, *, storage_order: int, **attrs: Any) -> list[Any]:
    y = _pool(np.maximum, x, lowest(x.type), attrs)

    def indices() -> Array:
        """The position of each window's first maximum, counted channels-first."""
        data, best = _channels_last(x.data, attrs), _channels_last(y, attrs)
        (batch, *spatial, channels), window = data.shape, pool_spans(x, attrs)
        cells = np.arange(math.prod(spatial)).reshape(spatial, order="F" if storage_order else "C")
        planes = np.arange(batch * channels).reshape(batch, *[1] * len(spatial), channels)
        places = _taps(planes * cells.size + cells[..., None], window, -1)
        found = np.full(best.shape, -1, INT64)
        for (_, seen), (_, place) in zip(_taps(data, window, 0), places, strict=True):
            found = np.where((found < 0) & ((seen == best) | (seen != seen)), place, found)
        return _own_layout(found, attrs)

    return [y, indices]
