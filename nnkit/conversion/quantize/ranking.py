"""Rank a quantised model's layers by their effect on its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from nnkit.analysis.compare.compare import Gap, Tolerance, measure_gap
from nnkit.analysis.compare.real_values import Observed
from nnkit.analysis.compare.sqnr import decibels
from nnkit.conversion.quantize.layers import Choice, Layer, Roundings, Source
from nnkit.conversion.quantize.samples import observing, open_program
from nnkit.conversion.quantize.scheme import Scheme
from nnkit.conversion.quantize.sensitivity import noisiest_first
from nnkit.conversion.quantize.simulation import round_to
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.model import Graph
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.interpreter import evaluate

MAX_RANKED = 5
RANKING_WORK = 2e11  # see `samples.py` for the unit
TYPICAL_TRIALS = 50


@dataclass(frozen=True)
class LayerLoss(Gap):
    """A layer's effect on the outputs. The gap is its own error, on the float model's values."""

    sqnr: float = 0  # of the worst output, if this layer alone were quantised


def rank_layers(scheme: Scheme, choice: Choice) -> list[LayerLoss]:
    """The few layers whose rounding costs the outputs most, the worst first."""
    roundings = scheme.roundings(choice)
    sources: dict[Layer | None, list[Source]] = {}
    for source in roundings:
        sources.setdefault(scheme.owner(source), []).append(source)
    count = max(scheme.affordable_runs(RANKING_WORK) // TYPICAL_TRIALS, 1)  # samples in a trial

    def measure(group: Sequence[Layer]) -> Array:
        own = {x: roundings[x] for layer in group for x in sources[layer]}
        return scheme.report_meter.noise(own, count)

    worst: dict[Layer, float] = {}
    ranked = noisiest_first([layer for layer in scheme.layers if layer in sources], measure)
    for group, noise in islice(ranked, MAX_RANKED):
        if noise.any():
            worst[group[0]] = decibels(1, float(noise.max()))
    gaps = _own_errors(scheme, roundings, [*worst])
    losses = [LayerLoss(**vars(gaps[layer]), sqnr=sqnr) for layer, sqnr in worst.items()]
    return sorted(losses, key=lambda loss: loss.sqnr)


def _own_errors(scheme: Scheme, roundings: Roundings, layers: list[Layer]) -> dict[Layer, Gap]:
    """Each layer's error on the first sample, when it is fed the float model's values."""
    read = (x for layer in layers for x in (*layer.head.operands, layer.output))
    tensors = [x for x in dict.fromkeys(read) if x.constant is None]
    program = open_program(observing(scheme.graph, tensors), compiled=False)
    values = dict(zip(tensors, program.run(scheme.samples.calibration[0]), strict=True))

    def operand(x: Tensor | None) -> Tensor | None:
        params = roundings.get(x) if x else None
        if x is None or not isinstance(params, QuantParams):
            return Tensor.of(values[x]) if x in values else x
        return Tensor.of(round_to(x.data if x.constant else values[x], params))

    def error(layer: Layer) -> Gap:
        operands = dict(enumerate(map(operand, layer.head.inputs)))
        form = roundings.get(layer)
        rounded = scheme.rounded_weights(layer)[form] if isinstance(form, str) else {}
        if isinstance(rounded, Graph):
            inputs = [values[x] for x in rounded.inputs]
            y = Tensor.of(open_program(rounded, compiled=False).run(inputs)[0])
        else:
            operands |= {position: Tensor.of(w, FLOAT32) for position, w in rounded.items()}
            y = evaluate(layer.head, [*operands.values()])[0]
        for node in layer.nodes[1:]:
            (y,) = evaluate(node, [y, *node.inputs[1:]])
        params = roundings.get(layer.output)
        found = Observed(y.data)
        if isinstance(params, QuantParams):
            found = Observed(round_to(y.data, params), params)
        named = replace(layer.output, name=layer.name)
        return measure_gap(
            named, layer.operator, Observed(values[layer.output]), found, Tolerance()
        )

    return {layer: error(layer) for layer in layers}
