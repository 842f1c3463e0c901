"""Pooling over regions of interest."""

import itertools
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.indexing import check_indices
from nnkit.support.errors import RuleError
from nnkit.support.machine import require_memory


def _finite(regions: Array) -> Array:
    if not np.isfinite(regions).all():
        raise RuleError("operand-value", "has a region whose corners are not finite")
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


@kernel("RoiAlign")
def roi_align(x: Tensor, regions: Tensor, images: Tensor, **attrs: Any) -> Array:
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


def _bins(first: Any, last: Any, count: int, size: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=first.dtype) * (np.maximum(last - first + 1, 1) / count)
    lows, highs = np.floor(edges[:-1]) + first, np.ceil(edges[1:]) + first
    return [slice(*pair) for pair in np.clip([lows, highs], 0, size).astype(int).T]


@kernel("MaxRoiPool")
def max_roi_pool(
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
