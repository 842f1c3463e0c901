"""`--calibration`: choose the range that a tensor's 8 bits cover."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nnkit.conversion.quantize.static.statistics import Histogram
from nnkit.graph.dtypes import Array

Range: TypeAlias = tuple[float, float]

PERCENTILE = 99.999
STEPS = 255
# The ends that are tried, as multiples of the extremes.
_CANDIDATES = 2.0 ** (np.arange(-96, 25) / 24)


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


METHODS: dict[str, Callable[[Histogram], Range]] = {
    "minmax": _extremes,
    "percentile": _percentile,
    "mse": _least_error,
}
