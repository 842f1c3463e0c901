"""Round a layer's weights to 8 bits, and correct its bias for what that changes."""

from dataclasses import dataclass, replace

import numpy as np

from nnkit.conversion.quantize.static.filters import Filters
from nnkit.conversion.quantize.static.scales import FINEST_STEP, covering
from nnkit.graph.dtypes import FLOAT32, INT8, UINT8, Array, Quantization
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.quant.integer_weights import largest_pair_sums

MAX_STEPS = 127  # of symmetric int8


@dataclass(frozen=True)
class RoundedWeights:
    stored: Tensor
    real: Array
    bias: Array


def round_weights(
    filters: Filters, means: Array | None, unsigned: bool, small_pairs: bool
) -> RoundedWeights:
    """Quantise to symmetric int8 by output channel, or to uint8 with one scale.

    `means` has the mean of each input channel. The rounding errors shift each output channel's
    mean by a known amount, which is taken off the bias. For `small_pairs`, see `largest_pair_sums`.
    """
    grouped = filters.grouped
    params = _one_scale(grouped) if unsigned else _scale_by_channel(filters, small_pairs)
    scales = np.array(params.quant.scale, FLOAT32)
    scales = scales.reshape(filters.groups, -1, 1, 1) if scales.size > 1 else scales
    zero = params.quant.zero_point[0]
    limits = (-zero, 255 - zero) if unsigned else (-MAX_STEPS, MAX_STEPS)
    steps = _round_in_balance(grouped / scales).clip(*limits)
    real, bias = steps * scales, filters.bias
    if means is not None:
        bias = bias - filters.response(means, real - grouped)
    integers = np.ascontiguousarray(filters.ungroup(steps + zero), params.dtype)
    stored = replace(Tensor.of(integers, name=filters.weights.name), quant=params.quant)
    return RoundedWeights(stored, np.ascontiguousarray(filters.ungroup(real)), bias.astype(FLOAT32))


def _one_scale(weights: Array) -> QuantParams:
    return covering(float(weights.min()), float(weights.max()), UINT8)


def _scale_by_channel(filters: Filters, small_pairs: bool) -> QuantParams:
    rows = filters.grouped.swapaxes(2, 3).reshape(filters.output_channels, -1)  # as they are summed
    peaks = np.abs(rows).max(1).astype(np.float64)
    is_depthwise = filters.groups == filters.input_channels == filters.output_channels > 1
    if small_pairs and not is_depthwise:  # that kernel widens its products
        peaks = np.maximum(peaks, largest_pair_sums(rows))
    floor = max((peaks.max() or MAX_STEPS) / MAX_STEPS * 2.0**-20, FINEST_STEP)
    scales = tuple(np.maximum(peaks / MAX_STEPS, floor).astype(FLOAT32).tolist())
    axis = filters.weights_axis if len(scales) > 1 else 0
    return QuantParams(Quantization(scales, (0,) * len(scales), axis), INT8)


def _round_in_balance(steps: Array) -> Array:
    """Round so that the errors along the last axis, a filter's taps, add up to under half a step.

    Neighbouring pixels are alike, so errors of one sign add up in the result. The taps that were
    nearest to half a step go the other way.
    """
    rounded = np.rint(steps)
    if steps.shape[-1] == 1:
        return rounded
    rows, errors = (
        rounded.reshape(-1, steps.shape[-1]),
        (rounded - steps).reshape(-1, steps.shape[-1]),
    )
    excess = np.rint(errors.sum(1))
    while (uneven := np.flatnonzero(excess)).size:
        signs = np.sign(excess[uneven])
        taps = (errors[uneven] * signs[:, None]).argmax(1)
        rows[uneven, taps] -= signs
        errors[uneven, taps] -= signs
        excess[uneven] -= signs
    return rows.reshape(steps.shape)
