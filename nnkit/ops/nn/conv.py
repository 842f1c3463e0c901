"""Convolution and its transpose, at any spatial rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import INT64, Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, has_length, has_rank, has_shape
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.window import (
    WINDOW_ATTRS,
    as_channels_last,
    in_own_layout,
    output_sizes,
    require_padded_room,
    spans,
    tap_views,
    window_settings,
)
from nnkit.ops.tensor.shape import channels_of, image, to_channels_first, to_channels_last
from nnkit.support.errors import RuleError
from nnkit.support.text import listing

# A group of None follows from the shapes, as in Circle.
CONV_ATTRS = {**WINDOW_ATTRS, "group": 1, "kernel_shape": None}


def _kernel(x: Tensor, weights: Tensor, attrs: dict[str, Any]) -> tuple[int, ...]:
    has_rank(weights, "the filter", 3)
    kernel = Tensor(shape=weights.dims[2:]).sizes
    window_settings(kernel, attrs)
    has_rank(x, "the input", weights.rank, weights.rank)
    if attrs["kernel_shape"] and tuple(attrs["kernel_shape"]) != kernel:
        detail = (
            f"kernel_shape is {listing(attrs['kernel_shape'])} and the filter {listing(kernel)}"
        )
        raise RuleError("attribute", "has a kernel_shape that is not its filter's", detail)
    if attrs["group"] is not None:
        at_least("group", [attrs["group"]], 1)
    return kernel


def divides(groups: Dim, channels: Dim, what: str) -> None:
    if isinstance(groups, int) and isinstance(channels, int) and channels % groups:
        detail = f"{channels} {what} channels do not divide into {groups} groups"
        raise RuleError("shape", "has channels that do not fit its groups", detail)


def group_count(x: Tensor, weights: Tensor, attrs: dict[str, Any]) -> int:
    channels = x.size_at(-1 if attrs["channels_last"] else 1)
    return attrs["group"] or max(channels // max(weights.sizes[1], 1), 1)


def is_depthwise(x: Tensor, weights: Tensor, attrs: dict[str, Any]) -> bool:
    return weights.sizes[1] == 1 and group_count(x, weights, attrs) > 1


@define(
    "Conv",
    "N N N? -> N",
    attrs=CONV_ATTRS,
    traits=Trait.CONVOLUTION,
    quantized_attrs={"depthwise": False},
)
def conv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **attrs: Any) -> Shape:
    kernel = _kernel(x, weights, attrs)
    batch, channels, spatial = channels_of(x, attrs["channels_last"])
    filters, depth = weights.dims[:2]
    groups = attrs["group"] or (channels // depth if depth else 1) or 1
    agree(channels, depth * groups, "the input has {} channels and the filter expects {}")
    divides(groups, filters, "output")
    has_shape(bias, "the bias", (filters,))
    return image(batch, filters, output_sizes(spatial, kernel, attrs), attrs["channels_last"])


@conv.cost
def _conv_macs(y: Tensor, x: Tensor, weights: Tensor, *others: Any, **_: Any) -> Dim:
    return product(y.dims) * product(weights.dims[1:])


def _grouped_product(x: Array, weights: Array) -> Array:
    """x is [..., groups * depth] and weights [groups, depth, filters]."""
    groups, depth, filters = weights.shape
    rows = x.reshape(math.prod(x.shape[:-1]), groups, depth)
    if depth == 1:
        y = rows * weights[:, 0]
    else:
        y = (rows.swapaxes(0, 1) @ np.ascontiguousarray(weights)).swapaxes(0, 1)
    return np.reshape(y, (*x.shape[:-1], groups * filters))


@conv.numpy_kernel
def _numpy_conv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **attrs: Any) -> Array:
    data, groups = as_channels_last(x.data, attrs), group_count(x, weights, attrs)
    filters, depth, *kernel = weights.sizes
    grouped: Any = weights.data.reshape(groups, filters // groups, depth, *kernel).swapaxes(1, 2)
    taps = tap_views(data, spans(data.shape[1:-1], kernel, attrs), 0)
    y = reduce(np.add, (_grouped_product(seen, grouped[(..., *tap)]) for tap, seen in taps))
    return in_own_layout(y if bias is None else y + bias.data, attrs)


def transposed_crops(
    spatial: Shape, kernel: tuple[int, ...], shape: Tensor | None, attrs: dict[str, Any]
) -> list[tuple[Dim, Dim]]:
    """For each axis, the cells dropped from the front of the full result, and the output's size."""
    rank, auto_pad = len(kernel), attrs["auto_pad"]
    extra = attrs["output_padding"] or (0,) * rank
    has_length("output_padding", extra, rank)
    at_least("output_padding", extra, 0)
    wanted = attrs["output_shape"] and attrs["output_shape"][-rank:]
    if shape is not None:
        has_length("output sizes", shape.values(), rank + 2, "operand-value")
        wanted = channels_of(Tensor(shape=tuple(shape.values())), attrs["channels_last"])[2]
    if wanted:
        has_length("output sizes", wanted, rank)
    crops: list[tuple[Dim, Dim]] = []
    for axis, (taps, stride, dilation, before, after) in enumerate(window_settings(kernel, attrs)):
        extent = (taps - 1) * dilation + 1
        full = (spatial[axis] - 1) * stride + extent + extra[axis]
        if not wanted and not auto_pad.startswith("SAME"):
            crops.append((before, full - before - after))
            continue
        size = wanted[axis] if wanted else spatial[axis] * stride
        if shape is not None:  # Circle pads as the forward convolution of its output would
            full = ((size + stride - 1) // stride - 1) * stride + extent
            full = size if auto_pad == "VALID" else full
        total = max(excess, 0) if isinstance(excess := full - size, int) else excess
        crops.append((total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, size))
    at_least("output sizes", (size for _, size in crops), 0, "shape")
    return crops


@define(
    "ConvTranspose",
    "N N N? int?! -> N",
    attrs={**CONV_ATTRS, "output_padding": None, "output_shape": None},
    traits=Trait.CONVOLUTION,
)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Shape:
    """`shape` is Circle's way to give the whole output shape."""
    kernel = _kernel(x, weights, attrs)
    batch, channels, spatial = channels_of(x, attrs["channels_last"])
    agree(channels, weights.dims[0], "the input has {} channels and the filter expects {}")
    divides(attrs["group"], channels, "input")
    filters = weights.dims[1] * attrs["group"]
    has_shape(bias, "the bias", (filters,))
    sizes = tuple(size for _, size in transposed_crops(spatial, kernel, shape, attrs))
    return image(batch, filters, sizes, attrs["channels_last"])


@conv_transpose.cost
def _conv_transpose_macs(y: Tensor, x: Tensor, weights: Tensor, *others: Any, **_: Any) -> Dim:
    return product(x.dims) * product(weights.dims[1:])


@dataclass(frozen=True)
class _Phases:
    """Phases of the stride along one axis that are convolutions with the same window."""

    taps: dict[int, list[int]]  # by phase: the filter's taps, in the order that the window has
    dilation: int
    before: int
    after: int


def _phase_classes(kernel: int, stride: int, dilation: int) -> list[_Phases]:
    """The phases that any tap reaches, grouped by their windows."""
    by_phase: dict[int, list[int]] = {}
    for tap in reversed(range(kernel)):
        by_phase.setdefault(tap * dilation % stride, []).append(tap)
    by_window: dict[tuple[int, int], dict[int, list[int]]] = {}
    for phase, taps in sorted(by_phase.items()):
        ends = taps[0] * dilation // stride, taps[-1] * dilation // stride
        by_window.setdefault(ends, {})[phase] = taps
    reach, gap = (kernel - 1) * dilation // stride, dilation // math.gcd(dilation, stride)
    return [_Phases(taps, gap, far, reach - near) for (far, near), taps in by_window.items()]


def _convolve_phases(
    t: Tracer, x: Tensor, weights: Tensor, groups: int, chosen: Sequence[_Phases]
) -> Tensor:
    """One convolution for a class of phases on each axis: [N, pixels..., group, phases..., M]."""
    (channels, filters), rank = weights.sizes[:2], len(chosen)
    tables = [np.array([*phases.taps.values()]) for phases in chosen]
    for axis, table in enumerate(tables):
        weights = t.op("Gather", weights, Tensor.of(table.ravel(), INT64), axis=2 + axis)
    pairs = [size for table in tables for size in table.shape]
    counts, lengths = pairs[::2], pairs[1::2]
    cells = t.reshape(weights, [groups, channels // groups, filters, *pairs])
    phase_axes, tap_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    ordered = t.transpose(cells, [0, *phase_axes, 2, 1, *tap_axes])
    shape = [groups * math.prod(counts) * filters, channels // groups, *lengths]
    y = t.op(
        "Conv",
        x,
        t.reshape(ordered, shape),
        group=groups,
        pads=(*(phases.before for phases in chosen), *(phases.after for phases in chosen)),
        dilations=tuple(phases.dilation for phases in chosen),
        channels_last=1,
    )
    return t.reshape(y, [*y.sizes[:-1], groups, *counts, filters])


def _joined_phases(
    t: Tracer, parts: Sequence[Tensor], classes: Sequence[_Phases], stride: int, axis: int
) -> Tensor:
    """The classes' results with all phases in order along `axis`. One without taps is zeros."""
    y = t.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]
    computed = [phase for phases in classes for phase in phases.taps]
    is_in_order = computed == list(range(len(computed)))
    if len(computed) < stride:
        added = stride - len(computed) if is_in_order else 1
        y = t.op("Pad", y, t.ints([0, added]), None, t.ints([axis]))
    if is_in_order:
        return y
    places = np.full(stride, len(computed), INT64)
    places[computed] = np.arange(len(computed))
    return t.op("Gather", y, Tensor.of(places), axis=axis)


@conv_transpose.decomposition
def _conv_transpose(
    t: Tracer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    """Convolutions compute the phases of the stride, which are then interleaved.

    No filter is filled up with zeros, since those would spread an infinity or a NaN.
    """
    groups, rank, kernel = attrs["group"], x.rank - 2, weights.sizes[2:]
    x = x if attrs["channels_last"] else t.transpose(x, to_channels_last(x.rank))
    settings = window_settings(kernel, attrs)
    strides = [setting[1] for setting in settings]
    classes = [_phase_classes(*setting[:3]) for setting in settings]

    def all_phases(*chosen: _Phases) -> Tensor:
        if (axis := len(chosen)) == rank:
            return _convolve_phases(t, x, weights, groups, chosen)
        parts = [all_phases(*chosen, phases) for phases in classes[axis]]
        return _joined_phases(t, parts, classes[axis], strides[axis], 2 + rank + axis)

    y = all_phases()
    batch, *coarse = y.sizes[: 1 + rank]
    woven = [n for axis in range(rank) for n in (1 + axis, 2 + rank + axis)]
    y = t.transpose(y, [0, *woven, 1 + rank, 2 + 2 * rank])
    fine = [size * stride for size, stride in zip(coarse, strides, strict=True)]
    y = t.reshape(y, [batch, *fine, groups * weights.sizes[1]])
    crops: Any = transposed_crops(x.sizes[1:-1], kernel, shape, attrs)
    after = [size + before - have for (before, size), have in zip(crops, fine, strict=True)]
    y = t.op("Pad", y, t.ints([0, *(-before for before, _ in crops), 0, 0, *after, 0]))
    y = y if bias is None else t.op("Add", y, bias)
    return y if attrs["channels_last"] else t.transpose(y, to_channels_first(y.rank))


@conv_transpose.numpy_kernel
def _numpy_conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Array:
    data, groups = as_channels_last(x.data, attrs), attrs["group"]
    (batch, *spatial, channels), (_, filters, *kernel) = data.shape, weights.sizes
    grouped = weights.data.reshape(groups, channels // groups, filters, *kernel)
    crops: Any = transposed_crops(tuple(spatial), tuple(kernel), shape, attrs)
    axes = list(zip(spatial, window_settings(kernel, attrs), crops, strict=True))
    room = [max(n * s[1] + s[0] * s[2], sum(crop)) for n, s, crop in axes]
    require_padded_room([batch, *room, groups * filters], data)
    y = np.zeros((batch, *room, groups * filters), x.type)
    for tap in np.ndindex(*kernel):
        reached = [
            slice(k * dilation, k * dilation + n * stride, stride)
            for k, (n, (_, stride, dilation, _, _), _) in zip(tap, axes, strict=True)
        ]
        y[(slice(None), *reached)] += _grouped_product(data, grouped[(..., *tap)])
    y = y[(slice(None), *(slice(start, start + size) for start, size in crops))]
    return in_own_layout(y if bias is None else y + bias.data, attrs)
