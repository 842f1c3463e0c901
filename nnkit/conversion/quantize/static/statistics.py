"""What calibration keeps of a tensor's values. Its size does not grow with the samples."""

import math
from collections.abc import Sequence

import numpy as np

from nnkit.graph.dtypes import FLOAT32, Array

BINS = 2048
TAIL_SAMPLES = 8  # the most extreme samples, which say how far an unseen one may reach
MIN_AT_BOUND = 16  # an extreme that so many values reach is a bound, as white is for pixels
ROWS_AT_ONCE = 64  # NumPy reduces a few wide rows much faster than many narrow ones


class ChannelStatistics:
    """The extremes, mean and variance of each channel. With no axis, all is one channel."""

    def __init__(self, axis: int | None) -> None:
        self.axis, self.count = axis, 0
        self.lows: Array = np.zeros(1)  # with 0, which every scale holds; NaN if a value was
        self.highs: Array = np.zeros(1)
        self._sums: Array = np.zeros(1)
        self._squares: Array = np.zeros(1)

    def add(self, values: Array) -> None:
        if not values.size:
            return
        channels = 1 if self.axis is None else values.shape[self.axis]
        rows = values if self.axis is None else np.moveaxis(values, self.axis, -1)
        count = values.size // channels
        wide = rows.reshape(
            -1, channels * math.gcd(count, ROWS_AT_ONCE * (1 if channels > 1 else 16))
        )
        with np.errstate(all="ignore"):
            self.lows = np.minimum(self.lows, wide.min(0).reshape(-1, channels).min(0))
            self.highs = np.maximum(self.highs, wide.max(0).reshape(-1, channels).max(0))
            self._sums = self._sums + wide.sum(0).reshape(-1, channels).sum(0)
            squares = np.einsum("ij,ij->j", wide, wide)
            self._squares = self._squares + squares.reshape(-1, channels).sum(0)
        self.count += count

    def scale(self, factors: Array) -> None:
        """Follow a multiplication of each channel by a positive factor."""
        self.lows, self.highs = self.lows * factors, self.highs * factors
        self._sums, self._squares = self._sums * factors, self._squares * factors**2

    @property
    def extremes(self) -> tuple[float, float]:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def means(self) -> Array:
        return self._sums / max(self.count, 1)

    @property
    def variances(self) -> Array:
        return np.asarray((self._squares / max(self.count, 1) - self.means**2).clip(0))


class Histogram:
    """Counts of a tensor's values between two bounds. Those outside count as the bound."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        self.counts = np.zeros(BINS)
        self.samples = self.nonzero = 0
        self._lowest: list[float] = []  # the least values of the most extreme samples, negated
        self._highest: list[float] = []

    def add(self, values: Array) -> None:
        if not values.size or self.high - self.low < np.finfo(FLOAT32).tiny * BINS:
            return
        values = values.ravel().clip(self.low, self.high)
        self.samples += 1
        self.nonzero += int(np.count_nonzero(values != 0))
        self._lowest = sorted([*self._lowest, -float(values.min())])[-TAIL_SAMPLES:]
        self._highest = sorted([*self._highest, float(values.max())])[-TAIL_SAMPLES:]
        values -= self.low
        values *= (BINS - 1) / (self.high - self.low)
        self.counts += np.bincount(values.astype(np.intp), minlength=BINS)

    @property
    def centers(self) -> Array:
        width = (self.high - self.low) / (BINS - 1)
        return np.minimum(self.low + (np.arange(BINS) + 0.5) * width, self.high)

    @property
    def tails(self) -> tuple[float, float]:
        """How far a sample that passes the lower or the upper extreme is expected to pass it."""
        lower = _mean_excess(self._lowest) if self.counts[:2].sum() < MIN_AT_BOUND else 0
        upper = _mean_excess(self._highest) if self.counts[-2:].sum() < MIN_AT_BOUND else 0
        return lower, upper


def _mean_excess(peaks: Sequence[float]) -> float:
    """The scale of an exponential tail, from the largest few of a series in rising order."""
    upper = peaks[-max(len(peaks) * 3 // 4, 2) :]
    return float(np.mean(upper[1:]) - upper[0]) if len(upper) > 1 else 0.0
