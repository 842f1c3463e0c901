"""Round a matrix to integers, with the scales that leave the least squared error."""

from collections.abc import Iterator

import numpy as np

from nnkit.conversion.quantize.weights.operands import WeightOperand
from nnkit.conversion.quantize.weights.storage import Storage
from nnkit.graph.dtypes import FLOAT16, FLOAT32, INT8, UINT8, Array, dtype_named
from nnkit.graph.tensor import Tensor
from nnkit.ops.quant.integer_weights import IntegerWeights, largest_pair_sums
from nnkit.support.arithmetic import ceil_div
from nnkit.support.disk_cache import digest

CHUNK = 1 << 16  # weights that are rounded together, so that they stay in the cache
# The steps to try, as shares of the one with which the codes just span a block.
STEP_FACTORS = (1.08, 1.04, 1.0, 0.97, 0.94, 0.91, 0.88, 0.85)
MIN_SCALE = {FLOAT32: 2.0**-100, FLOAT16: 2.0**-24}  # runtimes refuse a scale of 0


class Rounder:
    """Rounds equal matrices once, so that tied weights are stored once, even if transposed."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, Storage], IntegerWeights] = {}

    def round(self, weights: WeightOperand, storage: Storage) -> IntegerWeights:
        matrix = np.ascontiguousarray(weights.matrix())
        key = digest(str(matrix.shape), matrix.data), storage
        if key not in self._known:
            self._known[key] = round_matrix(matrix, storage, weights.tensor.name)
        return self._known[key]


def round_matrix(matrix: Array, storage: Storage, name: str = "") -> IntegerWeights:
    """Round finite float32 weights, which have a row for each output channel."""
    rows, depth = matrix.shape
    size = storage.block_size or depth
    blocks = ceil_div(depth, size)
    codes = np.empty((rows, depth), INT8)
    scales, zeros = np.empty((rows, blocks), storage.scale_type), np.empty((rows, blocks), INT8)
    height = ceil_div(CHUNK, depth)
    for start in range(0, rows, height):
        part = slice(start, start + height)
        padded = np.pad(matrix[part], [(0, 0), (0, blocks * size - depth)])
        values = padded.reshape(-1, size).T  # a column for each block
        if storage.block_size:  # NumPy is slow along short rows
            values = np.ascontiguousarray(values)
        step, zero = _choose(values, storage)
        scales[part], zeros[part] = step.reshape(-1, blocks), zero.reshape(-1, blocks)
        found = _steps(values, step, zero, storage) + zero
        codes[part] = found.T.reshape(len(padded), -1)[:, :depth]

    def constant(array: Array, suffix: str) -> Tensor:
        return Tensor.of(array, name=name and f"{name}_{suffix}")

    return IntegerWeights(
        constant(_narrowed(codes, storage), "quantized"),
        constant(scales, "scale"),
        constant(_narrowed(zeros, storage), "zero_point") if storage.zero_points else None,
        storage.block_size,
    )


def _narrowed(codes: Array, storage: Storage) -> Array:
    if storage.bits == 8:
        return codes
    return (codes.view(UINT8) & 15).view(dtype_named("uint4" if storage.zero_points else "int4"))


def _code_range(storage: Storage) -> tuple[int, int]:
    """8-bit kernels count on there being no -128."""
    if storage.zero_points:
        return 0, 15
    return (-8, 7) if storage.bits == 4 else (-127, 127)


def _steps(values: Array, step: Array, zero: Array, storage: Storage) -> Array:
    """Each value's distance from the zero point, in whole steps."""
    low, high = _code_range(storage)
    steps = np.rint(values / step)
    np.maximum(steps, low - zero, out=steps)
    return np.asarray(np.minimum(steps, high - zero, out=steps))


def _choose(values: Array, storage: Storage) -> tuple[Array, Array]:
    """The scale and the zero point of each column.

    Each candidate gives codes, and least squares then gives the best scale for those. With 8 bits
    that gains next to nothing, and the extremes decide.
    """
    least, most = np.minimum(values.min(0), 0), np.maximum(values.max(0), 0)
    reach = np.maximum(np.maximum(most, -least), MIN_SCALE[FLOAT32])
    if storage.small_pairs:
        reach = np.maximum(reach, largest_pair_sums(values.T))
    best_step, best_zero = reach / _code_range(storage)[1], np.zeros_like(reach)
    if storage.bits == 8:
        return _storable(best_step, storage), best_zero
    unit, best_gain = values / reach, np.zeros_like(reach)  # so that no square overflows
    for step, zero in _candidates(least / reach, most / reach, storage):
        steps = _steps(unit, step, zero, storage)
        products = np.einsum("ij,ij->j", unit, steps)
        fitted = products / np.maximum(np.einsum("ij,ij->j", steps, steps), 1)
        gain = products * fitted  # the sum of the values' squares, less that of the errors'
        is_better = gain > best_gain
        for best, found in ((best_gain, gain), (best_step, fitted * reach), (best_zero, zero)):
            np.copyto(best, found, where=is_better)
    return _storable(best_step, storage), best_zero


def _candidates(least: Array, most: Array, storage: Storage) -> Iterator[tuple[Array, Array]]:
    """Steps and zero points for blocks whose largest magnitude is 1, or that are all zeros."""
    low, high = _code_range(storage)
    if storage.zero_points:
        span = np.maximum(most - least, 1)
        for factor in STEP_FACTORS:
            step = span * (factor / high)
            yield step, np.rint(high / 2 - (most + least) / (2 * step)).clip(low, high)
        return
    step = np.maximum(np.maximum(most / high, least / low), 1 / -low)
    if storage.signed_scales:
        step = np.where(most > -least, 1 / low, 1 / -low).astype(FLOAT32)
    for factor in STEP_FACTORS:
        yield step * factor, np.zeros((), FLOAT32)


def _storable(step: Array, storage: Storage) -> Array:
    """The nearest steps that the file holds, and that its runtime keeps."""
    step = np.copysign(np.maximum(np.abs(step), MIN_SCALE[storage.scale_type]), step)
    if storage.bfloat_scales:
        step = step.astype(dtype_named("bfloat16")).astype(FLOAT32)
    return np.asarray(step.astype(storage.scale_type).astype(FLOAT32))
