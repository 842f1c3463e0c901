"""Export the Fourier transforms that are too long to be a matrix product."""

from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.fft import signal_axis
from nnkit.ops.tensor.shape import moved
from nnkit.support.errors import NotSupported


@rule("FFT")
def _fft(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    """Export as an RFFT2D of single rows."""
    along, size = signal_axis(x, length, axis, **attrs)
    if attrs["inverse"] or not attrs["onesided"] or Tensor(shape=(size,)).size.bit_count() != 1:
        raise NotSupported(
            f"has a {w.job.format} form at this length only if it is forward, one-sided and of a "
            f"power of two"
        )
    signals = w.op("Squeeze", moved(w, w.cast(x, FLOAT32), along, -2), w.ints([-1]))
    rows = w.unsqueeze(signals, -2)
    like = Tensor("", np.dtype("complex64"), (*rows.dims[:-1], size // 2 + 1))
    spectrum = w.write("RFFT2D", [rows, w.vector([1, size])], like)
    parts = [
        w.write(name, [spectrum], Tensor("", FLOAT32, like.shape)) for name in ("REAL", "IMAG")
    ]
    found = moved(w, w.op("Concat", *parts, axis=-2), -2, -1)
    return w.cast(moved(w, found, -2, along), y.type)
