"""`evaluate`: score a model on a data set, and hold the figures against their gates."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnkit.analysis.evaluate.data_set import open_data_set
from nnkit.analysis.evaluate.result import Evaluation, Score
from nnkit.analysis.evaluate.runner import Runner
from nnkit.analysis.evaluate.scoring import Progress, Scoring
from nnkit.analysis.evaluate.second_model import SecondModel
from nnkit.analysis.evaluate.truth import with_truth
from nnkit.data.labels import Labels
from nnkit.data.pixel_options import Channels, pixels_from
from nnkit.formats.custom_ops import Ops, load_ops, note_idle_ops, ops_files, with_ops
from nnkit.formats.load import Source, load
from nnkit.runtime.inputs import described
from nnkit.runtime.open_device import session_options
from nnkit.runtime.session import Session
from nnkit.support.errors import UsageError
from nnkit.support.hints import option, worded_for_caller
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import count, quote, series
from nnkit.validation.shape_args import Sizes, chosen_shapes, variant_for_shapes


@worded_for_caller
def evaluate(
    model: Source,
    data: Any,
    *,
    truth: Any = None,
    with_: Source | None = None,
    min_accuracy: float | None = None,
    min_sqnr: float | None = None,
    labels: str | os.PathLike[str] | None = None,
    class_output: str | None = None,
    mean: Channels = None,
    std: Channels = None,
    pixel_range: int | str | None = None,
    bgr: bool = False,
    shapes: Sizes | None = None,
    signature: str | None = None,
    lenient: bool = False,
    ops: Ops = None,
    backend: str = "cpu",
    device: str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    progress: Progress | None = None,
) -> Evaluation:
    """Score a model on a data set: its accuracy, or its error against expected outputs.

    data          A path; an array with a row for each sample; a dict of such arrays, as in a .npz
                  file; a tuple of them with the truth last; or an iterable whose items are any of
                  those, each for one sample or for a batch.
    truth         Labels or expected outputs: a path, an array, or a dict by output or file name.
    with_         A second model, which is scored too and held against the first.
    min_accuracy  The lowest top-1 share, from 0 to 1, that either model may have.
    min_sqnr      The lowest signal-to-noise ratio, in dB, that any output may have.
    labels        A file of class names.
    class_output  The output that gives the classes, where several could.
    backend       For both models, or "A,B" for one each.
    progress      Is called with the stage, the samples done, and their number or None.

    The other keywords are the options of `nnkit eval`. A figure below its gate makes the
    result's `ok` false. Bad data, or a gate that cannot apply, raises `UsageError`.
    """
    pixels = pixels_from(mean, std, pixel_range, bgr)
    _check_gates(min_accuracy, min_sqnr)
    names = None if labels is None else Labels(labels)
    backends = _backends(backend, with_ is not None)
    chosen = session_options(backends, device, threads, fallback)
    files = [x for x in (model, with_, truth, labels) if isinstance(x, str | os.PathLike)]
    if definitions := load_ops(ops):
        model = with_ops(load(model), definitions)
        with_ = None if with_ is None else with_ops(load(with_), definitions)
        note_idle_ops(model, *filter(None, [with_]))
    session = Session(model, lenient=lenient, signature=signature, **chosen[backends[0]])
    variant = variant_for_shapes(session.interface, shapes, lenient)
    session = session.view(variant.overridden, variant.resized)
    runner = Runner(session, chosen_shapes(session.interface, shapes), pixels)
    second = None
    if with_ is not None:
        if signature is not None:  # it applies to the second model only if that has any
            with_ = load(with_)
            signature = signature if with_.signatures else None
        other = Session(with_, lenient=lenient, signature=signature, **chosen[backends[-1]])
        second = SecondModel(runner, Runner(other, {}, pixels))
    skipped = [*session.source.paths, *map(Path, files), *ops_files(ops)]
    samples = open_data_set(data, runner.interface, skipped, has_truth=truth is not None)
    if truth is not None:
        samples = with_truth(samples, truth, runner.interface)
    scoring = Scoring(samples, runner, second, progress or (lambda *_: None))
    scoring.check_samples()
    scoring.match_truth(names, class_output)
    _require_figures(scoring, second, min_accuracy, min_sqnr)
    if not scoring.has_pictures:
        reason = "only image files are scaled, and arrays stay as they are"
        note_no_effect(reason, pixels=pixels)
    result = scoring.score_samples()
    return replace(result, failures=tuple(_failures(result, min_accuracy, min_sqnr)))


def _check_gates(min_accuracy: float | None, min_sqnr: float | None) -> None:
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        message = f"{option('min_accuracy')} is a share from 0 to 1, not {min_accuracy:g}"
        hint = f"for {min_accuracy:g}%, write {min_accuracy / 100:g}"
        raise UsageError.of("usage", message, hint if 1 < min_accuracy <= 100 else "")
    if min_sqnr is not None and math.isnan(min_sqnr):
        raise UsageError.of("usage", f"{option('min_sqnr')} is a number of dB, not NaN")


def _backends(chosen: str, has_second: bool) -> list[str]:
    names = [name.strip() for name in chosen.split(",")]
    if len(names) > 1 + has_second:
        message = f"each model takes one backend, and {quote(chosen)} has {len(names)}"
        hint = f"to compare two backends, give the model again with {option('with_')}"
        raise UsageError.of("usage", message, "" if has_second else hint)
    return names


def _require_figures(
    scoring: Scoring, second: SecondModel | None, min_accuracy: float | None, min_sqnr: float | None
) -> None:
    """Refuse work that would give no figure, or none for a gate."""
    truth, with_ = option("truth"), option("with_")
    if not (scoring.has_labels or scoring.has_expected_outputs or second):
        hint = f"give labels or expected outputs with {truth}, or a second model with {with_}"
        raise UsageError.of("truth", "the samples come with nothing to score the model by", hint)
    if min_accuracy is not None and not scoring.has_labels:
        message = f"{option('min_accuracy')} cannot apply, as the samples have no labels"
        hint = f"give them with {truth}, or gate the outputs' error with {option('min_sqnr')}"
        raise UsageError.of("usage", message, hint)
    if min_sqnr is not None and not (scoring.has_expected_outputs or second):
        message = f"{option('min_sqnr')} cannot apply, as there are no outputs to compare with"
        hint = f"give a second model with {with_}, or gate the labels with {option('min_accuracy')}"
        raise UsageError.of("usage", message, hint)
    if second and (unpaired := scoring.unpaired_outputs()):
        message = f"the second model has no output like {series(map(quote, unpaired), 'or')}"
        details = [f"its outputs: {described(second.runner.interface.outputs)}"]
        if min_sqnr is not None:
            message = f"{option('min_sqnr')} cannot apply, as {message}"
        if min_sqnr is not None or not (second.positions or scoring.has_agreement):
            raise UsageError.of("usage", message, details=details)
        note(message)


def _failures(
    result: Evaluation, min_accuracy: float | None, min_sqnr: float | None
) -> Iterator[str]:
    scores: list[tuple[str, Score]] = [("", result)]
    if result.other:
        scores = [("the first model's ", result), ("the second model's ", result.other)]
    for whose, score in scores:
        if min_accuracy is not None and score.top1 is not None and score.top1 < min_accuracy:
            right = f"{score.correct:,} of {count(result.samples, 'sample')}"
            yield f"{whose}top-1 is {score.top1:.2%} ({right}), below {100 * min_accuracy:g}%"
    measured = [(whose, score.outputs, "what is expected") for whose, score in scores]
    measured.append(("the second model's ", result.between, "the first's"))
    for whose, deviations, reference in measured:
        for x in deviations:
            if min_sqnr is not None and x.sqnr < min_sqnr:
                what = f"{whose}output {quote(x.name)}{x.part}"
                yield f"{what} has {x.sqnr:.2f} dB against {reference}, below {min_sqnr:g} dB"
