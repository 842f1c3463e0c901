"""What quantising a model has cost, measured on samples against the float model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnkit.analysis.compare.compare import Gap, Run, Tolerance, layer_gaps, output_gaps
from nnkit.conversion.quantize.calibrate import Sample, are_many
from nnkit.graph.dtypes import is_float
from nnkit.graph.model import Model
from nnkit.runtime.session import Session
from nnkit.support.hints import option
from nnkit.support.log import note
from nnkit.support.text import quote

MAX_SAMPLES = 64  # spread evenly over those given
WORST_LAYERS = 5
POOR_COSINE = 0.9


@dataclass(frozen=True)
class OutputLoss:
    name: str
    max_error: float
    relative_error: float  # as a share of the largest magnitude in its sample
    mean_cosine: float
    top_1_agreement: float | None  # for a [batch, classes] output


@dataclass(frozen=True)
class Accuracy:
    samples: int
    outputs: list[OutputLoss]
    worst_layers: list[Gap]  # by their own error, each fed the float model's values


def accuracy(
    source: Model,
    written: Model,
    samples: Sequence[Sample],
    layouts: Mapping[str, Sequence[int]],
    lenient: bool = False,
) -> Accuracy:
    """`layouts` says, by name, how inputs and outputs were transposed in the written model."""
    on_ref = partial(Session, backend="ref", lenient=lenient)
    open_session = partial(Session, lenient=lenient) if are_many(samples) else on_ref
    sessions = {model: open_session(model) for model in (source, written)}

    def session(model: Model) -> Session:
        """A model that is opened up to show its layers runs once, which is not worth compiling."""
        return sessions.get(model) or on_ref(model)

    def runs(sample: Sample) -> tuple[Run, Run]:
        pairs = zip(source.inputs, sample, strict=True)
        turned = [v.transpose(layouts[x.name]) if x.name in layouts else v for x, v in pairs]
        return Run(source, sample, session), Run(written, turned, session)

    chosen = samples[:: math.ceil(len(samples) / MAX_SAMPLES)]
    orders = [layouts.get(y.name) for y in source.outputs]
    gaps: dict[str, list[Gap]] = {}
    agreements: dict[str, list[float]] = {}
    for first, second in map(runs, chosen):
        for gap in output_gaps(first, second, Tolerance(), orders):
            gaps.setdefault(gap.name, []).append(gap)
        for y, expected, found in zip(source.outputs, first.outputs, second.outputs, strict=True):
            if _holds_classes(expected) and expected.shape == found.shape:
                agreements.setdefault(y.name, []).extend(expected.argmax(1) == found.argmax(1))
    losses = [_loss(name, found, agreements.get(name)) for name, found in gaps.items()]
    for loss in losses:
        if loss.mean_cosine < POOR_COSINE:
            cure = f"try float16 for {option('dtype')}"
            note(f"output {quote(loss.name)} suffers badly from quantising; {cure}")
    layers = layer_gaps(*runs(chosen[0]), Tolerance(), forced=True)
    lossy = [gap for gap in layers if gap.steps]
    lossy.sort(key=lambda gap: gap.cosine or 0)
    return Accuracy(len(chosen), losses, lossy[:WORST_LAYERS])


def _holds_classes(value: Any) -> bool:
    is_matrix = isinstance(value, np.ndarray) and value.ndim == 2
    return is_matrix and is_float(value.dtype) and value.shape[1] > 1


def _loss(name: str, gaps: list[Gap], agreements: list[float] | None) -> OutputLoss:
    def each(field: str, absent: float) -> list[float]:
        return [absent if (value := getattr(gap, field)) is None else value for gap in gaps]

    return OutputLoss(
        name,
        max(each("max_error", np.inf)),
        max(each("relative_error", np.inf)),
        float(np.mean(each("cosine", 0))),
        float(np.mean(agreements)) if agreements else None,
    )
