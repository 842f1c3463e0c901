"""`--calibration`: choose the range that a tensor's 8 bits cover."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np

from nnkit.conversion.quantize.static.statistics import Histogram
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Tensor

Range: TypeAlias = tuple[float, float]
Ranges: TypeAlias = Mapping[Tensor, Range]

PERCENTILE = 99.999
STEPS = 255
# The ends that are tried, as multiples of the extremes.
_CANDIDATES = 2.0 ** (np.arange(-96, 25) / 24)


def choose_ranges(
    histograms: Mapping[Tensor, Histogram],
    method: str,
    whole: Collection[Tensor],
    noise: Callable[[Ranges], float],
) -> Ranges:
    """Each tensor's range by a method. Those in `whole` are never clipped within what was seen.

    "auto" takes the method whose ranges give the least noise.
    """

    def by_method(name: str) -> Ranges:
        ranges = {x: _METHODS[name](own) for x, own in histograms.items()}
        return {
            x: _union(own, _extremes(histograms[x])) if x in whole else own
            for x, own in ranges.items()
        }

    if method != "auto":
        return by_method(method)
    # Room beyond the extremes only costs on the samples that were seen. So the methods are
    # compared without it, and the best one gets it afterwards.
    roomy, seen = by_method("mse"), by_method("minmax")
    tight = {x: _overlap(roomy[x], seen[x]) for x in seen}
    best = min((tight, by_method("percentile"), seen), key=noise)
    return {
        x: (
            low if low < seen[x][0] else best[x][0],
            high if high > seen[x][1] else best[x][1],
        )
        for x, (low, high) in roomy.items()
    }


def _union(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def _overlap(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), min(a[1], b[1])


def _extremes(histogram: Histogram) -> Range:
    return histogram.low, histogram.high


def _percentile(histogram: Histogram) -> Range:
    """All but the rarest values at each end."""
    below = np.cumsum(histogram.counts) / (histogram.counts.sum() or 1)
    ends = np.searchsorted(below, [1 - PERCENTILE / 100, PERCENTILE / 100]).clip(0, len(below) - 1)
    if not histogram.samples:
        return _extremes(histogram)
    low, high = histogram.centers[ends].tolist()
    return histogram.low if ends[0] == 0 else low, high


def _least_error(histogram: Histogram) -> Range:
    """The range with the least squared error from rounding and clipping together.

    One more sample is taken to pass each extreme. So a tensor with few values, such as a
    classifier's scores, gets room beyond those that were seen.
    """
    if not histogram.samples:
        return _extremes(histogram)
    lower_tail, upper_tail = histogram.tails
    lows, highs = histogram.low * _CANDIDATES, histogram.high * _CANDIDATES
    below = _clipping_error(-histogram.centers, histogram.counts, -histogram.low, lower_tail)
    above = _clipping_error(histogram.centers, histogram.counts, histogram.high, upper_tail)
    rounding = histogram.nonzero * ((highs - lows[:, None]) / STEPS) ** 2 / 12
    errors = rounding + below[:, None] + above
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[row]), float(highs[column])


def _clipping_error(values: Array, counts: Array, extreme: float, tail: float) -> Array:
    """For each candidate for the upper end, the squared error of the values above it."""
    ends = extreme * _CANDIDATES
    used = (counts > 0) & (values > ends[0])
    errors = (values[used] - ends[:, None]).clip(0) ** 2 @ counts[used]
    if tail > 0:
        inside, beyond = (extreme - ends).clip(0), (ends - extreme).clip(0)
        errors += inside**2 + 2 * inside * tail + 2 * tail**2 * np.exp(-beyond / tail)
    return np.asarray(errors)


_METHODS: dict[str, Callable[[Histogram], Range]] = {
    "minmax": _extremes,
    "percentile": _percentile,
    "mse": _least_error,
}
