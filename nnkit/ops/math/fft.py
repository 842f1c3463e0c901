"""Fourier transforms. A complex number is a last axis of size 2, and a real one of size 1."""

from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, unknown, unknown_shape
from nnkit.graph.dtypes import FLOAT32, Array, DType
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, axis_of, has_rank, is_single, one_of, replaced
from nnkit.ops.core.composite import positions
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.shape import moved
from nnkit.support.errors import RuleError

LONGEST_BY_PRODUCT = 1024  # a longer transform is quicker in NumPy than as a matrix product


def _count(tensor: Tensor, role: str) -> Dim:
    """The positive number that an operand holds."""
    is_single(tensor, role)
    (value,) = tensor.values() if tensor.is_static else (unknown(),)
    at_least(role, [value], 1, "operand-value")
    return value


def _check_parts(x: Tensor, allowed: tuple[int, ...]) -> None:
    if isinstance(parts := x.dims[-1], int) and parts not in allowed:
        wanted = " or ".join(("1 (real)", "2 (complex)")[n - 1] for n in allowed)
        detail = f"its last axis has size {parts}; it must be {wanted}"
        raise RuleError("shape", "has an input of the wrong shape", detail)


def signal_axis(x: Tensor, length: Tensor | None, axis: Tensor | None, **attrs: Any) -> Any:
    """The axis that DFT transforms, and the length of the transform."""
    is_single(axis, "the axis")
    along = axis_of(-2 if axis is None else axis.ints()[0], x.rank)
    if along == x.rank - 1:
        raise RuleError("axis", "names the last axis, which holds the real and imaginary parts")
    if length is not None:
        return along, _count(length, "dft_length")
    size = 2 * (x.dims[along] - 1) if attrs["inverse"] and attrs["onesided"] else x.dims[along]
    at_least("dft_length", [size], 1, "shape")
    return along, size


def transformed(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    exact: bool = False,
) -> Shape:
    """With `exact`, the factors of quarter turns are exactly 0 and 1. See `_basis`."""
    one_of("inverse", inverse, (0, 1))
    one_of("onesided", onesided, (0, 1))
    has_rank(x, "the input", 2)
    _check_parts(x, (1 + inverse,) if onesided else (1, 2))
    parts = 1 if inverse and onesided else 2
    if axis is not None and axis.constant is None:
        return (*unknown_shape(x.rank - 1), parts)
    along, size = signal_axis(x, length, axis, inverse=inverse, onesided=onesided)
    return (*replaced(x.dims[:-1], along, size // 2 + 1 if onesided > inverse else size), parts)


dft = define("DFT", "F int?! int?! -> F")(transformed)
fft = define("FFT", "F int?! int?! -> F")(transformed)  # the same, but never a matrix product


def _basis(inputs: int, size: int, inverse: int, onesided: int, exact: bool) -> Array:
    """What each input's two parts add to each output's: [inputs, 2, outputs, 1 or 2]."""
    turns = np.exp((2j if inverse else -2j) * np.pi * np.arange(size) / size)
    # LiteRT's quarter turns are exact. ONNX models count on rounding noise: with exact zeros, a
    # bin of a steady signal is 0 + 0i, and its phase, written Atan(imaginary / real), is NaN.
    turns = turns.round(15) if exact else turns
    outputs = size // 2 + 1 if onesided > inverse else size
    factors = turns[np.outer(np.arange(inputs), np.arange(outputs)) % size] / size**inverse
    factors = np.stack([factors, 1j * factors], 1)
    if inverse and onesided:
        factors[1 : (size + 1) // 2] *= 2  # these stand for their conjugates too
        return factors.real[..., None]
    return np.stack([factors.real, factors.imag], -1)


@dft.decomposition
def _by_product(
    t: Tracer,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    along, size = signal_axis(x, length, axis, **attrs)
    if size > LONGEST_BY_PRODUCT or not x.size:
        return t.op("FFT", x, length, axis, **attrs)
    used = size // 2 + 1 if attrs["inverse"] and attrs["onesided"] else size
    x = moved(t, t.slice(x, along, 0, used), along, -2)
    *rows, inputs, parts = x.sizes
    basis = _basis(inputs, size, **attrs)[:, :parts]
    matrix = Tensor.of(basis.reshape(inputs * parts, -1), x.type)
    y = t.op("MatMul", t.reshape(x, [-1, inputs * parts]), matrix)
    return moved(t, t.reshape(y, [*rows, *basis.shape[2:]]), -2, along)


def _frames(x: Tensor, step: Tensor, window: Tensor | None, length: Tensor | None) -> Any:
    """How many frames there are, their length, and the step between them."""
    size = x.dims[1] if length is None else _count(length, "frame_length")
    if window is not None:
        (taps,) = has_rank(window, "the window", 1, 1)
        size = taps if length is None else agree(taps, size, "the window has {} values for {}")
    at_least("frame_length", [size], 1, "shape")
    if isinstance(spare := x.dims[1] - size, int) and spare < 0:
        detail = f"a frame has {size} samples and the signal {x.dims[1]}"
        raise RuleError("shape", "has a window larger than its input", detail)
    stride = _count(step, "frame_step")
    return spare // stride + 1, size, stride


@define("STFT", "F int! F? int?! -> F")
def stft(
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Shape:
    one_of("onesided", onesided, (0, 1))
    has_rank(x, "the signal", 2, 3)
    if x.rank == 3:
        _check_parts(x, (1, 2))
    frames, size, _ = _frames(x, step, window, length)
    return x.dims[0], frames, size // 2 + 1 if onesided else size, 2


@stft.decomposition
def _stft(
    t: Tracer,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    frames, *settings = _frames(x, step, window, length)
    size, stride = Tensor(shape=tuple(settings)).sizes
    if isinstance(frames, int):
        starts = t.op("Mul", positions(t, frames, 1), t.ints(stride))
    else:  # an exporter's symbols cannot divide
        end = t.ints(x.sizes[1] - size + 1)
        starts = t.unsqueeze(t.op("Range", t.ints(0), end, t.ints(stride)), 1)
    samples = t.op("Add", starts, positions(t, size))
    cut = t.op("Gather", t.unsqueeze(x, *range(x.rank, 3)), samples, axis=1)
    if window is not None:
        cut = t.op("Mul", cut, t.unsqueeze(window, 1))
    y = t.op("DFT", cut, onesided=int(onesided and cut.sizes[-1] == 1))
    return t.slice(y, 2, 0, size // 2 + 1 if onesided else size)


@define("MelWeightMatrix", "I! I! I F F -> @output_datatype", "exact")
def mel_weight_matrix(
    bins: Tensor, length: Tensor, *frequencies: Tensor, output_datatype: DType = FLOAT32
) -> Shape:
    """`frequencies` are the sample rate, and the lower and upper edges in hertz."""
    _count(frequencies[0], "sample_rate")
    for edge in frequencies[1:]:
        is_single(edge, "each edge")
    return _count(length, "dft_length") // 2 + 1, _count(bins, "num_mel_bins")


@dft.numpy_kernel
@fft.numpy_kernel
def _numpy_dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, **attrs: Any
) -> Array:
    along, size = signal_axis(x, length, axis, **attrs)
    parts: Any = np.ascontiguousarray(x.data)
    signal = (parts.view(f"c{2 * parts.itemsize}") if x.sizes[-1] == 2 else parts)[..., 0]
    if not signal.shape[along]:  # NumPy's irfft leaves the result of no samples unwritten
        signal = np.zeros(replaced(signal.shape, along, 1), signal.dtype)
    if attrs["inverse"] and attrs["onesided"]:
        return np.fft.irfft(signal, size, along)[..., None]
    transform = (
        np.fft.ifft if attrs["inverse"] else np.fft.rfft if attrs["onesided"] else np.fft.fft
    )
    y = transform(signal, size, along)
    return np.stack([y.real, y.imag], -1)


@mel_weight_matrix.numpy_kernel
def _numpy_mel_weight_matrix(*operands: Tensor, **_: Any) -> Any:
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
