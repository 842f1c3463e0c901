"""Export RoiAlign as a loop over the samples of a bin, each read for all regions at once."""

import itertools
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dims import Dim, product
from nnkit.graph.dtypes import FLOAT32, INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import filled, number_table, reshaped
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine


@dataclass(frozen=True)
class _Axis:
    """Where the regions' samples lie along one axis of the image."""

    size: Tensor  # of the image
    starts: Tensor  # of the bins, as [region, bin]
    step: Tensor  # from bin to bin, as [region, 1]
    samples: Tensor  # in a bin: one number, or [region, 1]

    def taps(self, t: Tracer, index: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The two cells that each bin's sample reads, each with its weight.

        A region with fewer samples than `index` reads its last again.
        """
        zero, samples = t.like(0, index), t.op("Max", self.samples, t.like(1, index))
        index = t.op("Min", index, affine(t, samples, 1, -1))
        offset = t.op("Div", t.op("Mul", affine(t, index, 1, 0.5), self.step), samples)
        at = t.op("Add", self.starts, offset)
        bounds = t.op("GreaterOrEqual", at, t.like(-1, at)), t.op("LessOrEqual", at, self.size)
        inside, last = t.cast(t.op("And", *bounds), FLOAT32), affine(t, self.size, 1, -1)
        at = t.op("Min", t.op("Max", at, zero), last)
        low = t.op("Floor", at)
        past, high = t.op("Sub", at, low), t.op("Min", affine(t, low, 1, 1), last)
        pairs = (low, affine(t, past, -1, 1)), (high, past)
        return [(t.cast(cell, INT32), t.op("Mul", weight, inside)) for cell, weight in pairs]


def _axis(
    w: CircleExporter, corners: Tensor, column: int, size: Dim, bins: int, attrs: dict[str, Any]
) -> _Axis:
    start, end = (w.slice(corners, 1, i, i + 1) for i in (column, column + 2))
    extent = w.op("Sub", end, start)
    if attrs["coordinate_transformation_mode"] != "half_pixel":
        extent = w.op("Max", extent, w.like(1, extent))
    step = w.op("Div", extent, w.like(bins, extent))
    starts = w.op("Add", start, w.op("Mul", Tensor.of(number_table(bins), FLOAT32), step))
    ratio = attrs["sampling_ratio"]
    samples = w.like(ratio, step) if ratio else w.op("Relu", w.op("Ceil", step))
    return _Axis(w.cast(w.vector([size]), FLOAT32), starts, step, samples)


def _most_samples(w: CircleExporter, axis: _Axis) -> Tensor:
    """The most samples in any region's bin, and at least 1."""
    counts = w.op("Concat", w.reshape(axis.samples, [-1]), Tensor.of([1], FLOAT32), axis=0)
    return w.cast(w.op("ReduceMax", counts, keepdims=0), INT32)


@rule("RoiAlign")
def _roi_align(
    w: CircleExporter, y: Tensor, x: Tensor, regions: Tensor, images: Tensor, **attrs: Any
) -> Tensor:
    (batch, channels, height, width), count = x.dims, regions.dims[0]
    bins, is_max = (attrs["output_height"], attrs["output_width"]), attrs["mode"] == "max"
    shift = -0.5 if attrs["coordinate_transformation_mode"] == "half_pixel" else 0
    corners = affine(w, w.cast(regions, FLOAT32), attrs["spatial_scale"], shift)
    down = _axis(w, corners, 1, height, bins[0], attrs)
    across = _axis(w, corners, 0, width, bins[1], attrs)
    pixels = w.transpose(w.cast(x, FLOAT32), [0, 2, 3, 1])
    table = reshaped(w, pixels, [product((batch, height, width)), channels])
    first_rows = w.op("Mul", reshaped(w, w.int32(images), [count, 1]), w.vector([height]))
    row_length, columns = w.vector([width]), _most_samples(w, across)

    def add_sample(t: Tracer, total: Tensor, number: Tensor) -> list[Tensor]:
        row = t.op("Div", number, columns)
        i, j = (t.cast(n, FLOAT32) for n in (row, t.op("Sub", number, t.op("Mul", row, columns))))
        terms = []
        for (rows, a), (cells, b) in itertools.product(down.taps(t, i), across.taps(t, j)):
            starts = t.op("Mul", t.op("Add", first_rows, rows), row_length)
            cells = t.op("Add", t.unsqueeze(starts, 2), t.unsqueeze(cells, 1))
            weight = t.op("Mul", t.unsqueeze(a, 2, 3), t.unsqueeze(b, 1, 3))
            terms.append(t.op("Mul", t.op("Gather", table, cells, negative=0), weight))
        if is_max:  # the four weighted cells of a sample compete, as in onnxruntime
            return [reduce(partial(t.op, "Max"), terms, total)]
        is_new = t.op("And", t.op("Less", i, down.samples), t.op("Less", j, across.samples))
        sample = reduce(partial(t.op, "Add"), terms)
        return [t.op("Add", total, t.op("Mul", sample, _by_region(t, t.cast(is_new, FLOAT32))))]

    trips = w.op("Mul", _most_samples(w, down), columns)
    numbers = w.op("Range", w.like(0, trips), trips, w.like(1, trips))
    start = float(np.finfo(FLOAT32).min) if is_max else 0
    (total,) = w.scan(add_sample, [filled(w, (count, *bins, channels), start, FLOAT32)], [numbers])
    samples, one = w.op("Mul", down.samples, across.samples), w.like(1, total)
    # A region without samples gives zeros.
    op, bound = ("Mul", "Min") if is_max else ("Div", "Max")
    found = w.op(op, total, _by_region(w, w.op(bound, samples, one)))
    return w.cast(w.transpose(found, [0, 3, 1, 2]), y.type)


def _by_region(t: Tracer, values: Tensor) -> Tensor:
    """One number, or one for each region, ready to broadcast against [region, y, x, channel]."""
    return t.unsqueeze(values, 2, 3) if values.rank else values
