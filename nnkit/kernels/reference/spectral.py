"""Fourier transforms and mel filters."""

from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.spectral import signal_axis
from nnkit.support.errors import RuleError


@kernel("DFT", "FFT")
def dft(x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, **attrs: Any) -> Array:
    along, size = signal_axis(x, length, axis, **attrs)
    parts: Any = np.ascontiguousarray(x.data)
    signal = (parts.view(f"c{2 * parts.itemsize}") if x.sizes[-1] == 2 else parts)[..., 0]
    if attrs["inverse"] and attrs["onesided"]:
        return np.fft.irfft(signal, size, along)[..., None]
    transform = (
        np.fft.ifft if attrs["inverse"] else np.fft.rfft if attrs["onesided"] else np.fft.fft
    )
    y = transform(signal, size, along)
    return np.stack([y.real, y.imag], -1)


@kernel("MelWeightMatrix")
def mel_weight_matrix(*operands: Tensor, **_: Any) -> Any:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    bins, length, rate, *edges = (operand.data.item() for operand in operands)
    if not 0 <= edges[0] <= edges[1] or (length + 1) * edges[1] / rate >= length // 2 + 2:
        detail = f"they are {edges[0]} and {edges[1]} Hz, at a sample rate of {rate}"
        raise RuleError("operand-value", "has edges outside its spectrum", detail)
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    mels = low + np.arange(bins + 2) * (high - low) / (bins + 2)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    at = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    return np.where(at == peak, 1, np.maximum(slopes, 0))
