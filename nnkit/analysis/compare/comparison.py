"""`compare`: find where two backends, or two models, give different values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from nnkit.analysis.compare.compare import (
    Gap,
    Run,
    Tolerance,
    available_layer_gaps,
    output_gaps,
    worst_gaps,
)
from nnkit.analysis.compare.match_io import paired
from nnkit.data.pixel_options import Channels, pixels_from
from nnkit.data.read_inputs import Inputs, model_and_inputs
from nnkit.formats.custom_ops import Ops, load_ops, note_idle_ops, with_ops
from nnkit.formats.load import Source, load
from nnkit.formats.signatures import with_signature
from nnkit.graph.model import Model
from nnkit.graph.names import NamePair
from nnkit.runtime.open_device import Backends, session_options, two_backends
from nnkit.runtime.runnable import require_runnable_on
from nnkit.runtime.session import Session
from nnkit.support.hints import worded_for_caller
from nnkit.support.log import note_no_effect
from nnkit.validation.shape_args import Sizes


@dataclass(frozen=True, kw_only=True)
class NamedGap(Gap):
    """A gap, with both names that its tensor has in the first model."""

    tensor_name: str
    signature_name: str | None


@dataclass(frozen=True)
class Comparison:
    """How far two runs are apart, at each output and at each tensor that they share."""

    backends: list[str]
    outputs: list[NamedGap]
    layers: list[NamedGap]

    @property
    def ok(self) -> bool:
        """Whether the outputs agree."""
        return all(gap.ok for gap in self.outputs)

    @property
    def first_difference(self) -> NamedGap | None:
        """The first layer that is past the tolerance."""
        return next((gap for gap in self.layers if not gap.ok), None)

    @property
    def first_nan(self) -> NamedGap | None:
        return next((gap for gap in self.layers if gap.has_nan), None)

    @property
    def worst_layers(self) -> list[NamedGap]:
        """The few that differ most, the worst first."""
        return worst_gaps(self.layers)


@worded_for_caller
def compare(
    model: Source,
    inputs: Inputs = None,
    *,
    with_: Source | None = None,
    backend: Backends | None = None,
    isolate: bool = False,
    random: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    shapes: Sizes | None = None,
    seed: int = 0,
    padding: bool = False,
    mean: Channels = None,
    std: Channels = None,
    pixel_range: int | str | None = None,
    bgr: bool = False,
    signature: str | None = None,
    device: int | str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    lenient: bool = False,
    ops: Ops = None,
) -> Comparison:
    """Find where two backends, or two models, part. If the outputs differ, `ok` is false.

    inputs   Arrays or paths, in a list or a dict. With none, they are made up from `seed`.
    with_    A second model, in any format.
    backend  Two, as "A,B" or a list. By default "ref,cpu", or "ref" for two models.
    isolate  Feed each layer of the second run the first run's values.
    random   Make up the inputs that are not given.

    The other keywords are the options of `nnkit compare`.
    """
    pixels, definitions = pixels_from(mean, std, pixel_range, bgr), load_ops(ops)
    backends = two_backends(backend, two_models=with_ is not None)
    chosen = session_options(backends, device, threads, fallback)
    model = with_signature(with_ops(load(model), definitions), signature)
    other = None if with_ is None else with_ops(load(with_), definitions)
    other = with_signature(other, signature) if other and other.signatures else other
    note_idle_ops(model, *filter(None, [other]))
    require_runnable_on(model, backends[:1] if other else backends, lenient)
    if other:
        require_runnable_on(other, backends[1:], lenient)
    model, values, _ = model_and_inputs(
        model,
        inputs,
        shapes,
        random=random,
        seed=seed,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    openers = [partial(Session, lenient=lenient, **chosen[name]) for name in backends]
    first = Run(model, values, openers[0])
    second, orders = paired(first, other or model, openers[1], resize=lenient and bool(shapes))
    tolerance = Tolerance(atol, rtol)
    outputs = output_gaps(first, second, tolerance, orders)
    layers = available_layer_gaps(first, second, tolerance, forced=isolate)
    if not layers:
        note_no_effect("the two runs share no layer", isolate=isolate)
    return Comparison(backends, _with_names(outputs, model), _with_names(layers, model))


def _with_names(gaps: Sequence[Gap], model: Model) -> list[NamedGap]:
    names = {y.name: pair for y, pair in zip(model.outputs, model.output_names, strict=True)}
    return [
        NamedGap(**vars(gap), **names.get(gap.name, NamePair(gap.name))._asdict()) for gap in gaps
    ]
