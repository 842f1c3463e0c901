"""An array's range, mean and share of zeros, in bounded memory."""

from dataclasses import dataclass

import numpy as np

from nnkit.graph.dtypes import FLOAT64, Array, is_float, is_integer

CHUNK = 1 << 18  # elements


@dataclass(frozen=True)
class Statistics:
    """`min`, `max` and `mean` are of the finite values, and None if there are none."""

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    zero_share: float | None = None
    nan_count: int = 0
    inf_count: int = 0


def statistics(array: Array, zero: Array | int = 0) -> Statistics:
    """`zero` is what counts as zero: a quantised tensor's zero point."""
    real = is_float(array.dtype)
    if not array.size or not (real or is_integer(array.dtype) or array.dtype.kind == "b"):
        return Statistics()
    flat = array.ravel("K")
    lows, highs, total, finite, nans = [], [], 0.0, 0, 0
    for start in range(0, flat.size, CHUNK):
        part = flat[start : start + CHUNK]
        if real:
            with np.errstate(invalid="ignore"):
                part = part.astype(FLOAT64)
            if not (kept := np.isfinite(part)).all():
                nans, part = nans + int(np.isnan(part).sum()), part[kept]
        elif part.dtype.kind not in "iu":
            part = part.astype(np.int8)
        if part.size:
            lows.append(part.min().item())
            highs.append(part.max().item())
            total, finite = total + float((part / flat.size).sum()), finite + part.size
    zeros = int(np.count_nonzero(array == np.asarray(zero).astype(array.dtype)))
    mean = total * (flat.size / finite) if finite else None
    low, high = min(lows, default=None), max(highs, default=None)
    return Statistics(low, high, mean, zeros / flat.size, nans, flat.size - finite - nans)
