"""Run a float graph with any part of its quantisation's rounding, to see what that part costs.

Which tensors and weights are rounded is an input of the graph, so one plan serves every trial.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.analysis.compare.sqnr import SqnrMeter
from nnkit.conversion.quantize.layers import Layer, RoundedLayer, Roundings, Source, is_real
from nnkit.conversion.quantize.samples import Sample, open_program
from nnkit.graph.dtypes import BOOL, FLOAT32, Array, integer_range
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS

MAX_NOISE = 1e6  # as a multiple of the signal, so that sums of noise stay finite

# Bounds and a step that leave every float32 of a quantisable size as it is.
_UNROUNDED = [np.array(value, FLOAT32) for value in (-np.inf, np.inf, 2.0**-60)]


class Simulation:
    """A graph in which rounding can be switched on.

    tensors  Those that may be rounded.
    weights  For each layer, its rounded operands in each of the types that it may get.
    """

    def __init__(
        self,
        graph: Graph,
        tensors: Sequence[Tensor],
        weights: Mapping[Layer, Mapping[str, RoundedLayer]],
        compiled: bool,
    ) -> None:
        writer = _Writer(tensors, weights)
        self._program = open_program(writer.write(graph), compiled)
        self._tensors, self._switches = [*writer.settings], [*writer.switches]

    def run_all(self, samples: Sequence[Sample], roundings: Roundings) -> list[list[Any]]:
        """The watched tensors for each sample."""
        settings = self._settings(roundings)
        return [self._program.run([*sample, *settings]) for sample in samples]

    def _settings(self, roundings: Roundings) -> list[Array]:
        values: list[Array] = []
        for x in self._tensors:
            params = roundings.get(x)
            values += _bounds_and_step(params) if isinstance(params, QuantParams) else _UNROUNDED
        return values + [np.array(roundings.get(layer) == dtype) for layer, dtype in self._switches]


class NoiseMeter:
    """Measures a simulation's noise on some samples, for each part of each output."""

    def __init__(self, simulation: Simulation, samples: Sequence[Sample]) -> None:
        self._simulation, self.samples = simulation, samples
        self._expected = simulation.run_all(samples, {})
        self._signals = [SqnrMeter() for _ in self._expected[0]]
        for outputs in self._expected:
            for meter, y in zip(self._signals, outputs, strict=True):
                meter.add(y, y)

    def noise(self, roundings: Roundings, most: int | None = None) -> Array:
        """Each part's noise as a multiple of its signal. With `most`, it runs only so many samples.

        The signal is always that of all samples, since one alone may hardly vary.
        """
        total = len(self.samples)
        count = min(most or total, total)
        positions = [n * total // count for n in range(count)]
        found = self._simulation.run_all([self.samples[n] for n in positions], roundings)
        meters = deepcopy(self._signals)
        for position, outputs in zip(positions, found, strict=True):
            for meter, expected, y in zip(meters, self._expected[position], outputs, strict=True):
                meter.add(expected, y)
        ratios = np.array([part.sqnr for meter in meters for part in meter.parts()])
        noise: Array = 10 ** (-ratios / 10) * (total + count) / count
        return noise.clip(0, MAX_NOISE)


def round_to(values: Array, params: QuantParams) -> Array:
    """The nearest real values that the parameters can store."""
    return params.real(params.stored(values)).astype(FLOAT32)


def _bounds_and_step(params: QuantParams) -> list[Array]:
    (step,), (zero,) = params.quant.scale, params.quant.zero_point
    ends = [(end - zero) * step for end in integer_range(params.dtype)]
    return [np.array(value, FLOAT32) for value in (*ends, step)]


def _watched(graph: Graph) -> list[Tensor]:
    """The float outputs, and for any other output the nearest floats that it is computed from.

    A label changes too seldom to show which layer's noise moves it.
    """
    wanted = set(graph.outputs)
    for node in reversed(graph.nodes):
        if any(y in wanted and not is_real(y) for y in node.outputs):
            wanted.update(x for x in node.operands if x.constant is None)
    tensors = [*graph.inputs, *graph.producers()]
    return [x for x in tensors if x in wanted and is_real(x)]


class _Writer(Emitter):
    def __init__(
        self, tensors: Sequence[Tensor], weights: Mapping[Layer, Mapping[str, RoundedLayer]]
    ) -> None:
        super().__init__()
        self.settings = {x: [Tensor("", FLOAT32, ()) for _ in _UNROUNDED] for x in tensors}
        self.switches = {
            (layer, dtype): Tensor("", BOOL, ()) for layer in weights for dtype in weights[layer]
        }
        self._weights = {layer.head: (layer, forms) for layer, forms in weights.items()}
        self._new: dict[Source, Tensor] = {}

    def write(self, graph: Graph) -> Graph:
        for node in graph.nodes:
            self.origin = node.source
            self._visit(replace(node, inputs=[x and self._read(x) for x in node.inputs]), node)
        outputs = [*map(self._read, _watched(graph))]
        settings = [x for three in self.settings.values() for x in three]
        inputs = [*graph.inputs, *settings, *self.switches.values()]
        return Graph(inputs, outputs, self.nodes).pruned()

    def _visit(self, node: Node, old: Node) -> None:
        if old not in self._weights:
            self.nodes.append(node)
            return
        layer, forms = self._weights[old]
        results = self._twin(node, {})
        for dtype, operands in forms.items():
            pairs = zip(self._twin(node, operands), results, strict=True)
            results = [self._op("Where", self.switches[layer, dtype], *pair) for pair in pairs]
        for result, y in zip(results, node.outputs, strict=True):
            self.nodes.append(Node("Identity", [result], [y], origin=self.origin))

    def _twin(self, node: Node, operands: RoundedLayer) -> list[Tensor]:
        if isinstance(operands, Graph):
            self.nodes += operands.nodes
            return operands.outputs
        inputs = [
            Tensor.of(operands[position], FLOAT32) if position in operands else node.input(position)
            for position in range(max(len(node.inputs), max(operands, default=0) + 1))
        ]
        return self.emit(node.op, inputs, node.attrs, len(node.outputs))

    def _read(self, x: Tensor) -> Tensor:
        if x in self.settings and x not in self._new:
            low, high, step = self.settings[x]
            steps = self._op("Div", self._op("Min", self._op("Max", x, low), high), step)
            self._new[x] = self._op("Mul", self._op("Round", steps), step)
        return self._new.get(x, x)

    def _op(self, op: str, *inputs: Tensor) -> Tensor:
        return self.op(op, *inputs, **OPERATORS[op].complete({}))
