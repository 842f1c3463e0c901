"""Export the Fourier transforms."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import axis_of
from nnkit.ops.math.fft import LONGEST_BY_PRODUCT, signal_axis

rewrites("FFT")(lambda e, *operands, **attrs: e.op("DFT", *operands, **attrs))


@rewrites("DFT")
def _dft(
    e: OnnxExporter,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    **attrs: Any,
) -> Any:
    """Always give the axis, since its default changed in opset 20. Before 17 there is no DFT."""
    if e.target.fixed and e.opset < 17:
        size = signal_axis(x, length, axis, **attrs)[1]
        if isinstance(size, int) and size <= LONGEST_BY_PRODUCT and 0 not in x.dims:
            return e.decompose_current()
    axis = axis or e.ints(-2)
    if axis.constant is not None and x.shape is not None:
        axis = e.ints(axis_of(axis.ints()[0], x.rank))
    return e.keep(x, length and e.reshape(length, ()), e.reshape(axis, ()), **attrs)
