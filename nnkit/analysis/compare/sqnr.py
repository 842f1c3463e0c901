"""The signal-to-noise ratio of an output over many samples, in memory that does not grow.

The signal is the expected values' variance, so that an offset earns nothing. Where the indices of
an axis fall into groups of unlike magnitude, such as boxes in pixels and scores, each group is a
part with a ratio of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nnkit.analysis.compare.tolerance import element_errors
from nnkit.graph.dtypes import FLOAT64, Array, is_float, is_integer

MIN_RATIO = 8  # between the magnitudes of two parts
MIN_SHARE = 0.05  # of an axis; fewer small values are no part, but quiet channels
MIN_EXPLAINED = 0.8  # of the variance of log-magnitudes; one uniform group reaches 0.75
MIN_VALUES = 8  # in a part; fewer are small together by chance
MAX_PROBABILITY = 1.01  # a little over 1, for rounding
MAX_SHOWN_RUNS = 3


@dataclass(frozen=True)
class Part:
    """All of an output, or those of its values that share a magnitude."""

    where: str  # as an index such as "[:, 4:84]", or "" for all of it
    sqnr: float  # in dB; infinite if there is no error


class _Totals:
    """For each index of one axis: the count, and the sums of values, squares and squared errors."""

    def __init__(self, size: int) -> None:
        self.sums, self.peaks, self.lows = np.zeros((4, size)), np.zeros(size), np.zeros(size)

    def groups(self) -> list[Array]:
        """The indices that share a magnitude, the largest first. Those of zeros are in none."""
        # Probabilities share one unit, however small some of them are.
        are_probabilities = (self.lows >= 0) & (self.peaks <= MAX_PROBABILITY)
        unit = self.peaks.max(initial=0, where=are_probabilities)
        peaks = np.where(are_probabilities, unit, self.peaks)
        groups = _by_magnitude(peaks, np.flatnonzero(self.peaks))
        return [indices for indices in groups if self.sums[0, indices].sum() >= MIN_VALUES]

    def sqnr(self, indices: Array | slice) -> float | None:
        """The ratio at these indices, or None if the expected values there are all the same."""
        count, total, squares, noise = self.sums[:, indices].sum(1).tolist()
        variation = squares - total * total / max(count, 1)
        if variation <= 1e-12 * squares:
            return None
        return decibels(variation, noise)


class SqnrMeter:
    """Takes one output's expected and found values, sample by sample.

    Quantised values must be given as the real numbers that they stand for. Labels, which are
    booleans, strings and integers of over 16 bits, have no distance. Their noise is the share that
    differs, so 20 dB means 1%.
    """

    def __init__(self) -> None:
        self._whole = _Totals(1)
        self._axes: dict[int, _Totals] = {}  # those whose size has never changed
        self._rank: int | None = None
        self._offset = 0.0  # near the mean; sums keep their digits when it is taken off
        self._labels = self._wrong_labels = 0

    def add(self, expected: Array, found: Array) -> None:
        """Count a sample. If the shapes differ, every value on both sides counts as noise."""
        if are_labels(expected):
            is_alike = expected.shape == found.shape
            count = max(expected.size, found.size)
            self._labels += count
            self._wrong_labels += int((expected != found).sum()) if is_alike else count
            return
        with np.errstate(over="ignore", invalid="ignore"):
            if expected.shape != found.shape:
                if not are_labels(found):
                    self._whole.sums[3] += (element_errors(found, np.zeros_like(found)) ** 2).sum()
                found = np.zeros_like(expected)
            self._add_numbers(expected, found)

    def _add_numbers(self, expected: Array, found: Array) -> None:
        noise = element_errors(found, expected) ** 2
        real = np.abs(expected) if expected.dtype.kind == "c" else expected.astype(FLOAT64)
        is_finite = np.isfinite(real)
        real = np.where(is_finite, real, 0)
        if self._rank is None:
            self._start(real)
        centered = np.where(is_finite, real - self._offset, 0)
        terms = is_finite, centered, centered * centered, noise
        self._whole.sums[:, 0] += [term.sum() for term in terms]
        for axis, totals in [*self._axes.items()]:
            if real.ndim != self._rank or real.shape[axis] != len(totals.peaks):
                del self._axes[axis]
                continue
            others = tuple(other for other in range(real.ndim) if other != axis)
            totals.sums += [term.sum(others) for term in terms]
            totals.peaks = np.maximum(totals.peaks, np.abs(real).max(others, initial=0))
            totals.lows = np.minimum(totals.lows, real.min(others, initial=0))

    def _start(self, first: Array) -> None:
        self._rank, self._offset = first.ndim, float(first.mean()) if first.size else 0.0
        axes = range(1 if first.ndim > 1 else 0, first.ndim)  # a batch has no parts
        self._axes = {axis: _Totals(first.shape[axis]) for axis in axes if first.shape[axis] > 1}

    def parts(self) -> list[Part]:
        """The whole output first, and then its parts. Which there are follows from `expected`."""
        found = [Part("", self._whole_sqnr())]
        for axis, totals in self._axes.items():
            groups = totals.groups()
            for indices in groups if len(groups) > 1 else ():
                if (sqnr := totals.sqnr(indices)) is not None:
                    found.append(Part(_index_text(axis, indices), sqnr))
        return found

    def worst(self) -> Part:
        """The part with the lowest ratio, which is the output's figure."""
        return min(self.parts(), key=lambda part: part.sqnr)

    def _whole_sqnr(self) -> float:
        if self._labels:
            return decibels(self._labels, self._wrong_labels)
        if (sqnr := self._whole.sqnr(slice(None))) is not None:
            return sqnr
        # A constant has no variance, so its own size is the signal.
        count, total, _, noise = self._whole.sums[:, 0].tolist()
        mean = self._offset + total / max(count, 1)
        return decibels(count * mean * mean, noise)


def are_labels(values: Array) -> bool:
    """Whether the values name things, and do not measure them."""
    dtype = values.dtype
    return not (is_float(dtype) or dtype.kind == "c" or (is_integer(dtype) and dtype.itemsize <= 2))


def decibels(signal: float, noise: float) -> float:
    """The ratio of two powers."""
    if noise == 0:
        return math.inf
    ratio = signal / noise
    return 10 * math.log10(ratio) if ratio > 0 else -math.inf


def _by_magnitude(peaks: Array, indices: Array) -> Iterator[Array]:
    """Split the indices for as long as their peaks fall into a small and a large group."""
    order = indices[np.argsort(peaks[indices], kind="stable")]
    fewest = math.ceil(MIN_SHARE * len(peaks))
    if cut := _find_cut(np.log(peaks[order]), fewest):
        yield from _by_magnitude(peaks, order[cut:])
        yield from _by_magnitude(peaks, order[:cut])
    else:
        yield np.sort(indices)


def _find_cut(levels: Array, fewest: int) -> int:
    """How many of the sorted log-magnitudes are a group apart, or 0 if they are all one group.

    The cut is at a wide gap, or else between two clusters, as Otsu's method finds them.
    """
    cuts = np.arange(fewest, len(levels))
    if not cuts.size:
        return 0
    gaps = levels[cuts] - levels[cuts - 1]
    if gaps.max() >= math.log(MIN_RATIO):
        return int(cuts[gaps.argmax()])
    below, shares = np.cumsum(levels)[cuts - 1], cuts / len(levels)
    distances = (levels.sum() - below) / (len(levels) - cuts) - below / cuts
    between = shares * (1 - shares) * distances**2
    best = between.argmax()
    is_apart = distances[best] >= math.log(MIN_RATIO)
    return int(cuts[best]) if is_apart and between[best] >= MIN_EXPLAINED * levels.var() else 0


def _index_text(axis: int, indices: Array) -> str:
    """Write sorted indices along an axis as `[:, 4:84]`, with `|` between separate runs."""
    runs = []
    for _, run in groupby(enumerate(indices.tolist()), lambda pair: pair[1] - pair[0]):
        first, *rest = (index for _, index in run)
        runs.append(f"{first}:{rest[-1] + 1}" if rest else str(first))
    shown = runs if len(runs) <= MAX_SHOWN_RUNS else [*runs[:MAX_SHOWN_RUNS], "..."]
    return f"[{':, ' * axis}{'|'.join(shown)}]"
