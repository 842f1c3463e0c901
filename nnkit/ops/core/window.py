"""The geometry of a sliding window, shared by convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, Symbolic, product, same_shape, unknown
from nnkit.graph.dtypes import Array
from nnkit.graph.sizes.symint import larger, surely
from nnkit.ops.core.checks import at_least, has_length, one_of
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.host import require_memory

MAX_SETTING = 2**31 - 1  # so that no position overflows in a kernel
MAX_IDLE_TAPS = 65_536  # by which a pool's window may outnumber the cells of its input

WINDOW_ATTRS: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "pads": None,
    "strides": None,
    "dilations": None,
    "channels_last": 0,  # the data is [N, spatial..., C]; weights keep ONNX's layout
}


@dataclass(frozen=True)
class Span:
    """The window along one axis. Tap k of output i reads input i*stride + k*dilation - before."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    output: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        """Whether a tap may fall outside the input."""
        return not (surely(self.before <= 0) and surely(self.overhang == 0))

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads the one input at its own position."""
        return same_shape(
            (self.output, self.kernel, self.stride, self.before), (self.size, 1, 1, 0)
        )

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input: `after`, but for rounding."""
        return larger((self.output - 1) * self.stride + self.extent - self.before - self.size, 0)


def window_settings(
    kernel: Sequence[int], attrs: dict[str, Any]
) -> list[tuple[int, int, int, int, int]]:
    """Each axis's kernel size, stride, dilation and explicit padding, checked."""
    rank = len(kernel)
    one_of("auto_pad", attrs["auto_pad"], ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    strides, dilations = attrs["strides"] or (1,) * rank, attrs["dilations"] or (1,) * rank
    pads = attrs["pads"] or (0,) * 2 * rank
    for name, values in (("kernel sizes", kernel), ("strides", strides), ("dilations", dilations)):
        has_length(name, values, rank)
        at_least(name, values, 1)
    has_length("pads", pads, 2 * rank)
    at_least("pads", pads, 0)
    if max((*kernel, *strides, *dilations, *pads), default=0) > MAX_SETTING:
        raise NotSupported(f"has a window, stride or padding of over {MAX_SETTING:,}, the limit")
    if attrs["auto_pad"] != "NOTSET":
        pads = (0,) * 2 * rank
    return list(zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))


def spans(spatial: Sequence[int], kernel: Sequence[int], attrs: dict[str, Any]) -> list[Span]:
    settings = window_settings(kernel, attrs)
    return [_span(size, *setting, attrs) for size, setting in zip(spatial, settings, strict=True)]


def tap_positions(window: Sequence[Span]) -> list[Array]:
    """Along each axis, the input position that each [tap, output] reads."""
    taps, outputs = (
        np.indices(sizes).reshape(len(window), math.prod(sizes))
        for sizes in ([s.kernel for s in window], [s.output for s in window])
    )
    return [
        np.add.outer(tap * span.dilation, output * span.stride - span.before)
        for span, tap, output in zip(window, taps, outputs, strict=True)
    ]


def output_sizes(spatial: Shape, kernel: Sequence[int], attrs: dict[str, Any]) -> Shape:
    has_length("kernel sizes", kernel, len(spatial))

    def output(size: Dim, taps: int, stride: int, dilation: int, before: int, after: int) -> Dim:
        if not isinstance(size, Symbolic):
            return _span(size, taps, stride, dilation, before, after, attrs).output
        if attrs["auto_pad"].startswith("SAME"):
            return (size + stride - 1) // stride
        if attrs.get("ceil_mode") and stride > 1:
            return unknown()
        return (size + before + after - (taps - 1) * dilation - 1) // stride + 1

    settings = window_settings(kernel, attrs)
    sizes = tuple(output(size, *setting) for size, setting in zip(spatial, settings, strict=True))
    cells, is_pool = product(spatial), "ceil_mode" in attrs  # a filter's taps are in the file
    if is_pool and isinstance(cells, int) and math.prod(kernel) > cells + MAX_IDLE_TAPS:
        raise NotSupported(f"has over {MAX_IDLE_TAPS:,} more taps than input cells, the limit")
    return sizes


def _span(
    size: int, taps: int, stride: int, dilation: int, before: int, after: int, attrs: dict[str, Any]
) -> Span:
    extent, auto_pad = (taps - 1) * dilation + 1, attrs["auto_pad"]
    if auto_pad.startswith("SAME"):
        output = ceil_div(size, stride)
        total = larger((output - 1) * stride + extent - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    elif attrs.get("ceil_mode") and auto_pad == "NOTSET":
        output = ceil_div(size + before + after - extent, stride) + 1
        output -= (output - 1) * stride >= size + before  # no window starts in the padding
    else:
        output = (size + before + after - extent) // stride + 1
    if output < (1 if size else 0):
        detail = f"the window spans {extent} and the padded input {size + before + after}"
        raise RuleError("shape", "has a window larger than its input", detail)
    return Span(size, taps, stride, dilation, before, after, output)


def as_channels_last(x: Array, attrs: dict[str, Any]) -> Array:
    return x if attrs["channels_last"] else np.moveaxis(x, 1, -1)


def in_own_layout(y: Array, attrs: dict[str, Any]) -> Array:
    return y if attrs["channels_last"] else np.moveaxis(y, -1, 1)


def require_padded_room(shape: Sequence[int], like: Array) -> None:
    require_memory(math.prod(n or 1 for n in shape) * like.itemsize, "a window's padded data")


def tap_views(
    x: Array, window: Sequence[Span], fill: Any
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap's position, and what it sees of channels-last `x` from every output."""
    widths = [(0, 0), *((span.before, span.overhang) for span in window), (0, 0)]
    require_padded_room([n + sum(width) for n, width in zip(x.shape, widths, strict=True)], x)
    padded = np.pad(x, widths, constant_values=fill)
    for tap in np.ndindex(*(span.kernel for span in window)):
        seen = [
            slice(k * s.dilation, k * s.dilation + s.output * s.stride, s.stride)
            for k, s in zip(tap, window, strict=True)
        ]
        yield tap, padded[(slice(None), *seen)]
