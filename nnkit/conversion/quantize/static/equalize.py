"""Equalise the ranges of channels, so that one scale suits all of a tensor.

A quiet channel is multiplied by a factor in the layer that makes it, and divided by it in those
that read it. The outputs stay the same. That moves unevenness into the weights, so each region of
the graph goes only as far as lowers the estimated noise of the layers around it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.conversion.quantize.layers import Layer
from nnkit.conversion.quantize.static.channels import FreeChannels
from nnkit.conversion.quantize.static.filters import Filters
from nnkit.conversion.quantize.static.scales import has_scale
from nnkit.conversion.quantize.static.statistics import ChannelStatistics
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Tensor

# The powers of a channel's room that are tried as its factor. All of it would leave none for
# samples that calibration has not seen.
STRENGTHS = (0.25, 0.5, 0.75)
MAX_ROOM = 256
MIN_GAIN = 0.95  # a region stays as it is unless its noise falls to this


def choose_factors(
    free: FreeChannels,
    layers: Sequence[Layer],
    statistics: Mapping[Tensor, ChannelStatistics],
    one_weight_scale: bool,
) -> dict[Tensor, Array]:
    """The factors of the channels of each tensor that gets any."""
    room, factors = _room(free, statistics), np.ones(free.count)
    numbers = {x: np.array(own.factors) for x, own in free.channels.items()}
    around: dict[Tensor, list[_NoiseModel]] = {}
    for layer in layers:
        if model := _NoiseModel.of(layer, numbers, statistics, one_weight_scale):
            for x in (layer.head.operands[0], layer.head.outputs[0]):
                around.setdefault(x, []).append(model)
    for region in free.regions:
        own = np.unique(np.concatenate([numbers[x] for x in region]))
        models = dict.fromkeys(model for x in region for model in around.get(x, ()))
        if (room[own] == 1).all():
            continue
        best, least = 0.0, MIN_GAIN * sum(model.noise(factors) for model in models)
        for strength in STRENGTHS:
            factors[own] = room[own] ** strength
            if (noise := sum(model.noise(factors) for model in models)) < least:
                best, least = strength, noise
        factors[own] = room[own] ** best
    return {x: factors[own] for x, own in numbers.items() if (factors[own] != 1).any()}


def _room(free: FreeChannels, statistics: Mapping[Tensor, ChannelStatistics]) -> Array:
    """How much each factor could grow before it widened any tensor's range."""
    used = np.zeros(free.count)  # the largest share of a range
    for x, own in free.channels.items():
        if (seen := statistics.get(x)) is None:
            continue
        low, high = seen.extremes
        if not (seen.count and has_scale(low, high)):
            used[own.factors] = 1
            continue
        shares = np.maximum(seen.lows / (low or 1), seen.highs / (high or 1))
        # Few values say little about a channel's range.
        floor = max(1 / MAX_ROOM, seen.count**-0.5)
        np.maximum.at(used, own.factors, np.where(shares > 0, shares.clip(floor), 0))
    used[used == 0] = used[[*free.fixed]] = 1  # a channel that was always 0 may not stay so
    return 1 / used


@dataclass(frozen=True, eq=False)
class _NoiseModel:
    """Estimates the noise in a layer's output, from rounding its input and its weights."""

    inputs: Array | None  # the numbers of the channels' factors
    outputs: Array | None
    seen: ChannelStatistics  # of the input
    peaks: Array  # of each filter's taps: [groups, outputs of a group, inputs of a group]
    squares: Array  # the same
    taps: int
    signal: float
    one_weight_scale: bool

    @classmethod
    def of(
        cls,
        layer: Layer,
        numbers: Mapping[Tensor, Array],
        statistics: Mapping[Tensor, ChannelStatistics],
        one_weight_scale: bool,
    ) -> "_NoiseModel | None":
        if (filters := Filters.of(layer.head)) is None:
            return None
        x, grouped = layer.head.operands[0], filters.grouped
        seen, signal = statistics[x], float(statistics[layer.output].variances.mean())
        if len(seen.lows) != filters.input_channels or not 0 < signal < np.inf:
            return None
        peaks, squares = np.abs(grouped).max(3), np.einsum("goct,goct->goc", grouped, grouped)
        ends = numbers.get(x), numbers.get(layer.head.outputs[0])
        return cls(*ends, seen, peaks, squares, grouped.shape[3], signal, one_weight_scale)

    def noise(self, factors: Array) -> float:
        """As a multiple of the output's variance, and up to a constant that all layers share."""
        groups, rows, columns = self.peaks.shape
        before = np.ones(groups * columns) if self.inputs is None else factors[self.inputs]
        after = np.ones(groups * rows) if self.outputs is None else factors[self.outputs]
        span = (self.seen.highs * before).max() - (self.seen.lows * before).min()
        powers = (self.seen.variances * before**2).reshape(groups, columns).sum(1, keepdims=True)
        before, after = before.reshape(groups, 1, columns), after.reshape(groups, rows)
        spans = 2 * (self.peaks / before.astype(self.peaks.dtype)).max(2)
        if self.one_weight_scale:
            spans = (spans * after).max() / after
        from_input = span**2 * (self.squares.sum(1, keepdims=True) / before**2).sum()
        from_weights = (spans**2 * self.taps * powers).sum()
        return float((from_input + from_weights) / (groups * rows * self.signal))
