"""Operators that read an image at places which the data gives."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import FLOAT64, INT64, Array, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, has_length, has_rank, has_shape, one_of
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.window import spans, tap_positions
from nnkit.ops.math.elementwise import affine, clamp
from nnkit.ops.nn.conv import CONV_ATTRS, conv, divides
from nnkit.ops.tensor.shape import to_channels_last
from nnkit.ops.tensor.slice_gather_pad import check_indices
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.host import require_memory

MAX_BIN_SAMPLES = 2**24  # in RoiAlign, whose time would otherwise grow with a region without bound
CUBIC = -0.75  # the slope of the cubic kernel at distance 1
MAX_TAPS = 256


def _taps(t: Tracer, at: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The integer positions that a fractional one reads along one axis, and their weights."""
    if mode == "nearest":
        return [(t.op("Round", at), t.like(1, at))]
    first = t.op("Floor", at)
    past = t.op("Sub", at, first)
    short = affine(t, past, -1, 1)
    weights = {0: short, 1: past}
    if mode == "cubic":
        both = t.op("Mul", past, short)
        for near, far, d, rest in ((0, -1, past, short), (1, 2, short, past)):
            bulge = t.op("Mul", both, affine(t, d, -(CUBIC + 2), 1))
            weights[near] = t.op("Add", rest, bulge)
            weights[far] = t.op("Mul", both, affine(t, rest, CUBIC, 0))
    return [(affine(t, first, 1, shift), weight) for shift, weight in weights.items()]


def _inside(t: Tracer, at: Tensor, size: int, padding: str, corners: int) -> Tensor:
    """The cell that stands for an integer position. Zeros are a border one cell wide."""
    if padding == "reflection":
        period = t.op("Max", t.like(2 * (size - corners), at), t.like(1, at))
        at = t.op("Modulo", at, period)
        at = t.op("Min", at, t.op("Sub", affine(t, period, 1, corners - 1), at))
    elif padding == "zeros":
        at, size = affine(t, at, 1, 1), size + 2
    at = t.op("Where", t.op("IsNaN", at), t.like(0, at), clamp(t, at, 0, size - 1))
    return t.cast(at, INT64)


def _sample(
    t: Tracer, x: Tensor, places: Sequence[Tensor], mode: str, padding: str, corners: int = 0
) -> Tensor:
    """x[n, c, ...] at one [n, point] tensor of positions for each axis. Gives [n, point, c]."""
    batch, channels, *spatial = x.sizes
    if {"nearest": 1, "linear": 2, "cubic": 4}[mode] ** len(spatial) > MAX_TAPS:
        raise NotSupported(f"is not supported with {len(spatial)} spatial axes")
    x = t.transpose(x, to_channels_last(x.rank))
    if padding == "zeros":
        x = t.op("Pad", x, t.ints([0, *[1] * len(spatial), 0] * 2))
    table = t.reshape(x, [batch, math.prod(x.sizes[1:-1]), channels])
    axes = []
    for axis, (at, size) in enumerate(zip(places, spatial, strict=True)):
        step = math.prod(x.sizes[axis + 2 : -1])
        at = at if padding == "reflection" else clamp(t, at, -3, size + 2)  # tames infinities
        taps = [(_inside(t, i, size, padding, corners), w) for i, w in _taps(t, at, mode)]
        axes.append([(affine(t, cell, step, 0), weight) for cell, weight in taps])

    def term(taps: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        cells, weights = zip(*taps, strict=True)
        seen = t.op("Gather", table, t.op("Sum", *cells), axis=1, batch_dims=1)
        if mode == "nearest":
            return seen
        weight = t.cast(reduce(partial(t.op, "Mul"), weights), x.type)
        return t.op("Mul", seen, t.unsqueeze(weight, 2))

    return reduce(partial(t.op, "Add"), map(term, itertools.product(*axes)))


@define("GridSample", "T F -> T", traits=Trait.CHANNELS_FIRST)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Shape:
    one_of("align_corners", align_corners, (0, 1))
    one_of("mode", mode, ("linear", "nearest", "cubic"))
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if mode != "nearest" and x.dtype is not None and x.dtype.kind in "Oc":
        raise NotSupported(f"is not supported in {mode} mode on {x.type_text}")
    batch, channels, *spatial = has_rank(x, "the input", 3)
    at_least("spatial sizes", spatial, 1, "shape")
    grids, *points, parts = has_rank(grid, "the grid", x.rank, x.rank)
    agree(parts, len(spatial), "the grid gives {} coordinates for {} spatial axes")
    return agree(batch, grids, "the batch sizes are {} and {}"), channels, *points


@grid_sample.decomposition
def _grid_sample(
    t: Tracer, x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    batch, *points, rank = grid.sizes
    places = []
    for axis, size in enumerate(x.sizes[2:]):  # the grid names the last axis first
        at = t.reshape(t.slice(grid, -1, rank - axis - 1, rank - axis), [batch, math.prod(points)])
        span, start = (size - 1, 0) if align_corners else (size, -0.5)
        places.append(affine(t, affine(t, at, 0.5, 0.5), span, start))
    real = x if mode == "nearest" or is_float(x.type) else t.cast(x, FLOAT64)
    y = _sample(t, real, places, mode, padding_mode, align_corners)
    return t.cast(t.reshape(t.transpose(y, [0, 2, 1]), [*x.sizes[:2], *points]), x.type)


_PLAIN = {"auto_pad": "NOTSET", "channels_last": 0}
_DEFORM_ATTRS = {name: value for name, value in CONV_ATTRS.items() if name not in _PLAIN}


@define("DeformConv", "F F F F? F? -> F", attrs=_DEFORM_ATTRS, traits=Trait.CHANNELS_FIRST)
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int = 1,
    **attrs: Any,
) -> Shape:
    at_least("offset_group", [offset_group], 1)
    shape: Any = conv.rule(x, weights, bias, **attrs, **_PLAIN)
    divides(offset_group, x.dims[1], "input")
    taps = offset_group * product(weights.dims[2:])
    has_shape(offsets, "the offset", (shape[0], taps * (x.rank - 2), *shape[2:]))
    has_shape(mask, "the mask", (shape[0], taps, *shape[2:]))
    return tuple(shape)


@deform_conv.cost
def _deform_conv_macs(y: Tensor, x: Tensor, weights: Tensor, *others: Any, **_: Any) -> Dim:
    return product(y.dims) * product(weights.dims[1:])


@deform_conv.decomposition
def _deform_conv(
    t: Tracer,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int,
    **attrs: Any,
) -> Tensor:
    """Every tap of every window is sampled, and one matrix product then applies the filters."""
    (batch, channels, *spatial), (filters, depth, *kernel) = x.sizes, weights.sizes
    window, groups = spans(spatial, kernel, attrs | _PLAIN), attrs["group"]
    taps, points, images = math.prod(kernel), math.prod(offsets.sizes[2:]), batch * offset_group
    shifts = t.reshape(offsets, [images, taps, len(kernel), points])
    places = []
    for axis, regular in enumerate(tap_positions(window)):
        at = t.op("Add", t.slice(shifts, 2, axis, axis + 1), Tensor.of(regular[:, None], x.type))
        places.append(t.reshape(at, [images, taps * points]))
    grouped = t.reshape(x, [images, channels // offset_group, *spatial])
    seen = _sample(t, grouped, places, "linear", "zeros")
    if mask is not None:
        seen = t.op("Mul", seen, t.reshape(mask, [images, taps * points, 1]))
    columns = t.reshape(t.transpose(seen, [0, 2, 1]), [batch, groups, depth * taps, points])
    y = t.op("MatMul", t.reshape(weights, [groups, filters // groups, depth * taps]), columns)
    y = t.reshape(y, [batch, filters, *offsets.sizes[2:]])
    return y if bias is None else t.op("Add", y, t.unsqueeze(bias, *range(1, x.rank - 1)))


@define("RoiAlign", "F F int -> F", traits=Trait.CHANNELS_FIRST)
def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Shape:
    choices = ("half_pixel", "output_half_pixel")
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, choices)
    one_of("mode", mode, ("avg", "max"))
    at_least("output sizes", (output_height, output_width), 1)
    at_least("sampling_ratio", [sampling_ratio], 0)
    count, channels = _regions(x, regions, 4)
    has_shape(images, "the list of batch indices", (count,))
    if images.constant is not None and isinstance(batch := x.dims[0], int) and channels != 0:
        check_indices(images.data, batch, negative=0)
    return count, channels, output_height, output_width


def infinite_region_error() -> RuleError:
    return RuleError("operand-value", "has a region whose corners are not finite")


def large_region_error() -> RuleError:
    return NotSupported(f"has a region with over {MAX_BIN_SAMPLES:,} samples in a bin, the limit")


def _finite(regions: Array) -> Array:
    if not np.isfinite(regions).all():
        raise infinite_region_error()
    return regions


def _bilinear(start: Any, step: Any, bins: int, samples: int, size: int) -> list[Any]:
    """Along one axis, the two cells that each [bin, sample] reads, each with its weight."""
    bin_starts = start + np.arange(bins, dtype=step.dtype)[:, None] * step
    at = bin_starts + (np.arange(samples, dtype=step.dtype) + 0.5) * step / samples
    counts = (at >= -1) & (at <= size)
    at = np.clip(at, 0, size - 1)
    low = at.astype(np.intp)
    past = at - low.astype(at.dtype)
    return [(low, (1 - past) * counts), (np.minimum(low + 1, size - 1), past * counts)]


@roi_align.numpy_kernel
def _numpy_roi_align(x: Tensor, regions: Tensor, images: Tensor, **attrs: Any) -> Array:
    """In max mode the four weighted cells of a sample compete, as in onnxruntime."""
    (_, channels, *spatial), bins = x.sizes, (attrs["output_height"], attrs["output_width"])
    aligned = attrs["coordinate_transformation_mode"] == "half_pixel"
    corners = _finite(regions.data * attrs["spatial_scale"] - 0.5 * aligned)
    starts, extents = corners[:, [1, 0]], corners[:, [3, 2]] - corners[:, [1, 0]]
    steps = _finite(extents if aligned else np.maximum(extents, 1)) / np.array(bins, x.type)
    pixels = np.ascontiguousarray(np.moveaxis(x.data, 1, -1))
    y = np.zeros((len(corners), *bins, channels), x.type)
    for n, image in enumerate(images.ints()):
        samples = [attrs["sampling_ratio"] or int(np.ceil(step)) for step in steps[n]]
        if min(samples) < 1 or not channels:
            continue
        if samples[0] * samples[1] > MAX_BIN_SAMPLES:
            raise large_region_error()
        require_memory(4 * y[n].nbytes * samples[0] * samples[1], "a region of RoiAlign")
        axes = map(_bilinear, starts[n], steps[n], bins, samples, spatial)
        terms = [
            pixels[image, rows[..., None, None], columns] * np.multiply.outer(a, b)[..., None]
            for (rows, a), (columns, b) in itertools.product(*axes)
        ]
        if attrs["mode"] == "max":
            y[n] = np.max(terms, (0, 2, 4))
        else:
            y[n] = np.sum(terms, (0, 2, 4)) / (samples[0] * samples[1])
    return np.moveaxis(y, -1, 1)


@define("MaxRoiPool", "F F -> F", traits=Trait.CHANNELS_FIRST)
def max_roi_pool(
    x: Tensor, regions: Tensor, *, pooled_shape: tuple[int, ...], spatial_scale: float = 1.0
) -> Shape:
    has_length("pooled sizes", pooled_shape, 2)
    at_least("pooled sizes", pooled_shape, 1)
    return (*_regions(x, regions, 5), *pooled_shape)


def _bins(first: Any, last: Any, count: int, size: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=first.dtype) * (np.maximum(last - first + 1, 1) / count)
    lows, highs = np.floor(edges[:-1]) + first, np.ceil(edges[1:]) + first
    return [slice(*pair) for pair in np.clip([lows, highs], 0, size).astype(int).T]


@max_roi_pool.numpy_kernel
def _numpy_max_roi_pool(
    x: Tensor, regions: Tensor, *, pooled_shape: tuple[int, int], spatial_scale: float
) -> Array:
    """A bin that lies outside the image gives 0."""
    images, scaled = _finite(regions.data[:, 0]), _finite(regions.data[:, 1:] * spatial_scale)
    check_indices(images, x.sizes[0], negative=0)
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    y = np.zeros((len(images), x.sizes[1], *pooled_shape), x.type)
    for n, (left, top, right, bottom) in enumerate(corners):
        rows, columns = map(_bins, (top, left), (bottom, right), pooled_shape, x.sizes[2:])
        for i, j in np.ndindex(*pooled_shape):
            if (seen := x.data[int(images[n]), :, rows[i], columns[j]]).size:
                y[n, :, i, j] = seen.max((1, 2))
    return y


def _regions(x: Tensor, regions: Tensor, numbers: int) -> tuple[Dim, Dim]:
    """How many regions and channels there are."""
    count, found = has_rank(regions, "the list of regions", 2, 2)
    agree(found, numbers, "a region has {} numbers; it must have {}")
    at_least("spatial sizes", has_rank(x, "the input", 4, 4)[2:], 1, "shape")
    return count, x.dims[1]
