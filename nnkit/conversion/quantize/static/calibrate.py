"""Run the samples through a float graph, and equalise its channels by what they show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnkit.conversion.quantize.layers import Layer
from nnkit.conversion.quantize.samples import Progress, Sample, observing, open_program
from nnkit.conversion.quantize.static.channels import FreeChannels
from nnkit.conversion.quantize.static.equalize import choose_factors
from nnkit.conversion.quantize.static.filters import Filters
from nnkit.conversion.quantize.static.network import Network
from nnkit.conversion.quantize.static.scales import has_scale
from nnkit.conversion.quantize.static.statistics import ChannelStatistics, Histogram
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.support.host import usable_cores
from nnkit.support.parallel import in_parallel

MIN_SHARED = 1 << 20  # elements in one sample, for their statistics to be worth more threads


@dataclass(frozen=True)
class Calibration:
    """What the samples showed of each activation. One with no usable range has no histogram."""

    channels: dict[Tensor, ChannelStatistics]
    histograms: dict[Tensor, Histogram]

    def input_means(self, filters: Filters) -> Array | None:
        """The mean of each channel that a layer reads."""
        x = filters.node.operands[0]
        seen = self.channels[x]
        is_by_channel = seen.axis == filters.input_axis % max(x.rank, 1) and seen.count
        return seen.means if is_by_channel and filters.has_channel_axis else None


def calibrate(
    network: Network,
    samples: Sequence[Sample],
    compiled: bool,
    one_weight_scale: bool,
    progress: Progress | None,
) -> Calibration:
    """Measure the activations, in two passes. Between them, the graph is equalised in place."""
    free, tensors = FreeChannels(network.graph), network.tensors()
    # The program keeps a copy of the nodes, and so goes on giving the values before equalising.
    program = open_program(_copy(observing(network.graph, tensors)), compiled)

    def runs(done: int) -> Iterator[dict[Tensor, Array]]:
        for number, sample in enumerate(samples, done + 1):
            yield dict(zip(tensors, program.run(sample), strict=True))
            if progress:
                progress(number, 2 * len(samples))

    axes = _channel_axes(network.layers) | {x: own.axis for x, own in free.channels.items()}
    channels = {x: ChannelStatistics(axes.get(x)) for x in tensors}
    for values in runs(0):
        _for_each(values, lambda x, value: channels[x].add(value))
    factors = choose_factors(free, network.layers, channels, one_weight_scale)
    _apply(factors, network.graph, channels)
    histograms = {}
    for x, seen in channels.items():
        (low, high), (lowest, highest) = seen.extremes, network.useful_range(x)
        if has_scale(low, high):
            histograms[x] = Histogram(min(max(low, lowest), 0), max(min(high, highest), 0))

    def count(x: Tensor, value: Array) -> None:
        if x in factors:
            value = value * factors[x].astype(FLOAT32).reshape(-1, *[1] * (x.rank - axes[x] - 1))
        if x in histograms:
            histograms[x].add(value)

    for values in runs(len(samples)):
        _for_each(values, count)
    return Calibration(channels, histograms)


def _copy(graph: Graph) -> Graph:
    return Graph(graph.inputs, graph.outputs, [replace(node) for node in graph.nodes])


def _channel_axes(layers: Sequence[Layer]) -> dict[Tensor, int]:
    """The axis of the channels in each input of a layer with weights."""
    all_filters = filter(None, (Filters.of(layer.head) for layer in layers))
    inputs = ((own.node.operands[0], own) for own in all_filters if own.has_channel_axis)
    return {x: own.input_axis % x.rank for x, own in inputs}


def _for_each(values: Mapping[Tensor, Array], function: Callable[[Tensor, Array], None]) -> None:
    is_large = sum(value.size for value in values.values()) >= MIN_SHARED
    jobs = [partial(function, x, value) for x, value in values.items()]
    in_parallel(jobs, usable_cores() if is_large else 1)


def _apply(
    factors: Mapping[Tensor, Array], graph: Graph, channels: Mapping[Tensor, ChannelStatistics]
) -> None:
    """Put the factors into the weights. A tensor whose values change gets another name."""
    for node in graph.nodes:
        if (filters := Filters.of(node)) is None:
            continue
        before, after = factors.get(node.operands[0]), factors.get(node.outputs[0])
        if before is not None or after is not None:
            inputs = np.ones(filters.input_channels) if before is None else 1 / before
            outputs = np.ones(filters.output_channels) if after is None else after
            node.inputs = filters.scaled(inputs, outputs).node.inputs
    for x, own in factors.items():
        x.name = x.name and f"{x.name}_equalized"
        if x in channels:
            channels[x].scale(own)
