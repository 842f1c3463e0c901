"""From a range of real values to a scale and a zero point."""

from functools import lru_cache

import numpy as np

from nnkit.graph.dtypes import INT16, DType, Quantization, integer_range
from nnkit.graph.quantization import QuantParams

LARGEST_VALUE = 1e8  # past this a tensor holds a mask's fill, which no scale can serve
FINEST_STEP = 1e-12  # the product of two must still be a normal float32


def has_scale(low: float, high: float) -> bool:
    """Whether a range can be quantised. One with NaN or huge values cannot."""
    return low > -LARGEST_VALUE and high < LARGEST_VALUE


@lru_cache(maxsize=1 << 14)
def covering(low: float, high: float, dtype: DType, symmetric: bool = False) -> QuantParams:
    """The finest parameters that hold the range, and zero exactly. int16 is always symmetric."""
    low, high, (first, last) = min(low, 0), max(high, 0), integer_range(dtype)
    if symmetric or dtype == INT16:
        scale = max(float(np.float32((max(-low, high) or 1) / last)), FINEST_STEP)
        return QuantParams(Quantization((scale,), (0,)), dtype)
    scale = max(float(np.float32((high - low or 1) / (last - first))), FINEST_STEP)
    return QuantParams(Quantization((scale,), (min(round(first - low / scale), last),)), dtype)
