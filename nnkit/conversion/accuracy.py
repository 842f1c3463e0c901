"""What quantising a model has cost, measured on samples against the float model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnkit.analysis.comparison import Gap, Run, Tolerance, layer_gaps, output_gaps
from nnkit.conversion.calibration import Sample
from nnkit.graph.model import Model
from nnkit.graph.types import is_float
from nnkit.runtime.session import Session

MOST_SAMPLES = 64  # spread evenly over those given
WORST_LAYERS = 5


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
    chosen = samples[:: -(-len(samples) // MOST_SAMPLES)]
    sessions = {model: Session(model, lenient=lenient) for model in (source, written)}
    on_ref = partial(Session, backend="ref", lenient=lenient)

    def runs(sample: Sample) -> tuple[Run, Run]:
        def session(model: Model) -> Session:
            return sessions.get(model) or on_ref(model)

        pairs = zip(source.inputs, sample, strict=True)
        turned = [v.transpose(layouts[x.name]) if x.name in layouts else v for x, v in pairs]
        return Run(source, sample, session), Run(written, turned, session)

    orders = [layouts.get(y.name) for y in source.outputs]
    gaps: dict[str, list[Gap]] = {}
    agreements: dict[str, list[float]] = {}
    for first, second in map(runs, chosen):
        for gap in output_gaps(first, second, Tolerance(), orders):
            gaps.setdefault(gap.name, []).append(gap)
        for y, a, b in zip(source.outputs, first.outputs, second.outputs, strict=True):
            if (
                isinstance(a, np.ndarray)
                and a.ndim == 2
                and a.shape == b.shape
                and is_float(a.dtype)
                and a.size > len(a)
            ):
                agreements.setdefault(y.name, []).append(float(np.mean(a.argmax(1) == b.argmax(1))))
    layers = layer_gaps(*runs(chosen[0]), Tolerance(), forced=True)
    worst = sorted(
        (gap for gap in layers if gap.cosine is not None), key=lambda gap: gap.cosine or 0
    )
    losses = [_loss(name, found, agreements.get(name)) for name, found in gaps.items()]
    return Accuracy(len(chosen), losses, worst[:WORST_LAYERS])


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
