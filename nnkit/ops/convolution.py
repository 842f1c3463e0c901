"""Convolution and its transpose, at any spatial rank."""

from typing import Any

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.tensor import Tensor
from nnkit.ops.checks import agree, at_least, has_length, has_rank, has_shape
from nnkit.ops.operator import define
from nnkit.ops.shaping import channels_of, image, to_channels_first, to_channels_last
from nnkit.ops.trace import Tracer
from nnkit.ops.window import WINDOW_ATTRS, output_sizes, window_settings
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


@define("Conv", "N N N? -> N", attrs=CONV_ATTRS)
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


def _phase_filter(
    t: Tracer, weights: Tensor, groups: int, strides: list[int], dilations: list[int]
) -> Tensor:
    """[C, M, k...] as a convolution's filter, with M outputs for each phase of the stride."""
    channels, filters, *kernel = weights.sizes
    rank, spatial = len(kernel), range(len(kernel))
    extents = [(taps - 1) * d + 1 for taps, d in zip(kernel, dilations, strict=True)]
    lengths = [-(-extent // stride) for extent, stride in zip(extents, strides, strict=True)]
    apart = t.unsqueeze(weights, *(3 + 2 * axis for axis in spatial))
    gaps = [0, 0, *(n for d in dilations for n in (0, d - 1))]
    apart = t.op("Pad", apart, t.ints([0] * len(gaps) + gaps))
    spread = [taps * d for taps, d in zip(kernel, dilations, strict=True)]
    dilated = t.reshape(apart, [channels, filters, *spread])
    rest = [lengths[axis] * strides[axis] - spread[axis] for axis in spatial]
    whole = t.op("Pad", dilated, t.ints([0] * (rank + 4) + rest))
    pairs = [n for pair in zip(lengths, strides, strict=True) for n in pair]
    cells = t.reshape(whole, [groups, channels // groups, filters, *pairs])
    taps, phases = [3 + 2 * axis for axis in spatial], [4 + 2 * axis for axis in spatial]
    ordered = t.transpose(t.flip(cells, *taps), [0, *phases, 2, 1, *taps])
    count = Tensor(shape=(groups, *strides, filters)).size
    return t.reshape(ordered, [count, channels // groups, *lengths])


@conv_transpose.decomposition
def _conv_transpose(
    t: Tracer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    """One dense convolution computes every phase of the stride; the phases are then interleaved."""
    groups, rank, kernel = attrs["group"], x.rank - 2, weights.sizes[2:]
    x = x if attrs["channels_last"] else t.transpose(x, to_channels_last(x.rank))
    settings = window_settings(kernel, attrs)
    strides, dilations = [s[1] for s in settings], [s[2] for s in settings]
    phased = _phase_filter(t, weights, groups, strides, dilations)
    pads = [taps - 1 for taps in phased.sizes[2:]] * 2
    y = t.op("Conv", x, phased, group=groups, pads=tuple(pads), channels_last=1)
    batch, *coarse, _ = y.sizes
    y = t.reshape(y, [batch, *coarse, groups, *strides, weights.sizes[1]])
    woven = [n for axis in range(rank) for n in (1 + axis, 2 + rank + axis)]
    y = t.transpose(y, [0, *woven, 1 + rank, 2 + 2 * rank])
    fine = [size * stride for size, stride in zip(coarse, strides, strict=True)]
    y = t.reshape(y, [batch, *fine, groups * weights.sizes[1]])
    crops: Any = transposed_crops(x.sizes[1:-1], kernel, shape, attrs)
    after = [size + before - have for (before, size), have in zip(crops, fine, strict=True)]
    y = t.op("Pad", y, t.ints([0, *(-before for before, _ in crops), 0, 0, *after, 0]))
    y = y if bias is None else t.op("Add", y, bias)
    return y if attrs["channels_last"] else t.transpose(y, to_channels_first(y.rank))
