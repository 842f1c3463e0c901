"""What quantising a model has cost, measured on the written file against the float source."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkit.analysis.compare.compare import Gap, Tolerance, measure_gap
from nnkit.analysis.compare.real_values import Observed
from nnkit.analysis.compare.sqnr import Part, SqnrMeter, are_labels
from nnkit.conversion.quantize.ranking import LayerLoss
from nnkit.conversion.quantize.samples import Sample
from nnkit.graph.dtypes import FLOAT32, Array, is_float
from nnkit.graph.maps import arrays_in
from nnkit.graph.model import Graph
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor

RUINED_BELOW = 10  # dB; the noise is then a third of the signal's size


@dataclass(frozen=True)
class OutputLoss:
    name: str
    max_error: float
    relative_error: float  # as a share of the largest magnitude in its sample
    mean_cosine: float
    top_1_agreement: float | None  # for a [batch, classes] output, or for labels
    sqnr: float  # in dB: the lowest of `parts`
    parts: list[Part]  # the whole output, and then each part with a magnitude of its own

    @property
    def worst_place(self) -> str:
        """The index of the part with the lowest ratio, or "" for the whole."""
        return min(self.parts, key=lambda part: part.sqnr).where


@dataclass(frozen=True)
class Accuracy:
    samples: int
    measured_on: str  # which samples: "held-out", "calibration", "given" or "made-up"
    outputs: list[OutputLoss]
    worst_layers: list[LayerLoss] = field(default_factory=list)  # by their effect on the outputs

    @property
    def sqnr(self) -> float:
        """That of the worst output."""
        return min((loss.sqnr for loss in self.outputs), default=math.inf)


class Interface:
    """Passes values to and from a quantised graph as its source has them.

    `layouts` says, by name, how inputs and outputs were transposed.
    """

    def __init__(self, graph: Graph, layouts: Mapping[str, Sequence[int]]) -> None:
        self._graph, self._layouts = graph, layouts

    def feed(self, sample: Sample) -> list[Any]:
        values = []
        for x, value in zip(self._graph.inputs, sample, strict=False):  # the rest are variables
            if order := self._layouts.get(x.name):
                value = value.transpose(order)
            values.append(QuantParams.of(x).stored(value) if x.quant else value)
        return values

    def read(self, outputs: Sequence[Any]) -> list[Any]:
        values = []
        for y, value in zip(self._graph.outputs, outputs, strict=True):
            if y.quant:
                value = QuantParams.of(y).real(value).astype(FLOAT32)
            if order := self._layouts.get(y.name):
                value = value.transpose(np.argsort(order))
            values.append(value)
        return values


def measure_outputs(
    outputs: Sequence[Tensor],
    source: Callable[[Sample], list[Any]],
    written: Callable[[Sample], list[Any]],
    samples: Sequence[Sample],
) -> list[OutputLoss]:
    """Run both models on each sample, and compare their outputs."""
    tallies = [_Tally(y) for y in outputs]
    for sample in samples:
        for tally, expected, found in zip(tallies, source(sample), written(sample), strict=True):
            for pair in zip(arrays_in(expected), arrays_in(found), strict=False):
                tally.add(*pair)
    return [tally.loss() for tally in tallies if tally.gaps]


class _Tally:
    def __init__(self, output: Tensor) -> None:
        self.output, self.meter = output, SqnrMeter()
        self.gaps: list[Gap] = []
        self.agreements: list[float] = []

    def add(self, expected: Array, found: Array) -> None:
        self.meter.add(expected, found)
        self.gaps.append(
            measure_gap(self.output, "", Observed(expected), Observed(found), Tolerance())
        )
        if expected.shape != found.shape or not expected.size:
            return
        if are_labels(expected):
            self.agreements.append(float(np.mean(expected == found)))
        elif expected.ndim == 2 and is_float(expected.dtype) and expected.shape[1] > 1:
            self.agreements.extend(expected.argmax(1) == found.argmax(1))

    def loss(self) -> OutputLoss:
        def each(name: str, if_equal: float, otherwise: float) -> list[float]:
            """A figure of each gap. Strings and unlike shapes have none."""
            figures = [(getattr(gap, name), if_equal if gap.ok else otherwise) for gap in self.gaps]
            return [default if value is None else value for value, default in figures]

        return OutputLoss(
            self.output.name,
            max(each("max_error", 0, math.inf)),
            max(each("relative_error", 0, math.inf)),
            float(np.mean(each("cosine", 1, 0))),
            float(np.mean(self.agreements)) if self.agreements else None,
            self.meter.worst().sqnr,
            self.meter.parts(),
        )
