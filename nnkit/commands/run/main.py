"""What `nnkit run` does. It needs no typer, so that a plain command line starts quickly."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from nnkit.commands import read_inputs
from nnkit.commands.run.inference import Recipe, Reporting, RunJob
from nnkit.commands.run.output import destination
from nnkit.commands.stdio import (
    STANDARD_INPUT,
    PendingValue,
    check_standard_input,
    is_standard_output,
)
from nnkit.graph.interface import Variant, note_idle_signature_names
from nnkit.runtime.model_source import ModelSource
from nnkit.runtime.session import Session
from nnkit.support.errors import UsageError
from nnkit.support.log import note, note_no_effect

if TYPE_CHECKING:
    from nnkit.graph.model import Model


def run(
    model_path: str,
    *,
    inputs: Sequence[str] = (),
    random: bool = False,
    output: str | None = None,
    tensor: Sequence[str] = (),
    top: int | None = None,
    expect: Sequence[str] = (),
    atol: float | None = None,
    rtol: float | None = None,
    each: str | None = None,
    shard: str | None = None,
    labels: str | None = None,
    dequantize: bool = False,
    mean: str | None = None,
    std: str | None = None,
    pixel_range: str | None = None,
    bgr: bool = False,
    shape: Sequence[str] = (),
    seed: int = 0,
    padding: bool = False,
    signature: str | None = None,
    signature_names: bool = False,
    backend: str = "cpu",
    device: str | None = None,
    threads: int | None = None,
    no_fallback: bool = False,
    lenient: bool = False,
    as_json: bool = False,
) -> int:
    """The keywords are the command's options. Returns the exit code."""
    check_standard_input([model_path], [*inputs, *expect])
    if "" in (output, each):  # as an unset variable gives; a Path would take it for "."
        raise UsageError.of("usage", f"{'-o' if output == '' else '--each'} has an empty path")
    if each is not None:
        from nnkit.commands.run.batch import DataSet

        data_set = DataSet(each, output, shard, inputs, expect)
    elif shard is not None:
        raise UsageError.of("usage", "--shard splits the samples of --each", "add --each FOLDER")
    if not expect:
        reason = "without --expect nothing is compared"
        note_no_effect(reason, atol=atol is not None, rtol=rtol is not None)
    pixels = classes = None
    if bgr or (mean, std, pixel_range) != (None, None, None):
        from nnkit.data.pixel_options import chosen_pixels

        pixels = chosen_pixels(mean, std, pixel_range, bgr)
    if labels is not None:
        from nnkit.commands.run.labels import DEFAULT_TOP, Labels

        classes, top = Labels(labels), top or DEFAULT_TOP
    origin = ModelSource(model_path, cached=False) if tensor else None
    session = Session(
        _cut(origin, Variant(signature, signature_names), tensor) if origin else model_path,
        backend,
        device=device,
        threads=threads,
        fallback=not no_fallback,
        lenient=lenient,
        signature=None if tensor else signature,
        signature_names=signature_names and not tensor,
    )
    if shape:
        from nnkit.validation.shape_args import variant_for_shapes

        variant = variant_for_shapes(session.interface, shape, lenient)
        session = session.view(variant.overridden, variant.resized)
    made_up, tensor, shape = seed if random else None, tuple(tensor), tuple(shape)
    recipe = Recipe(
        backend, signature, tensor, shape, made_up, padding, lenient, pixels, dequantize
    )
    job = RunJob(
        session,
        origin or session.source,
        recipe._replace(device=device, signature_names=signature_names),
        Reporting(top, classes, atol, rtol, as_json, is_standard_output(output or "")),
    )
    code = _run_given(job, inputs, expect, output) if each is None else data_set.run(job)
    job.use.note_idle()
    return code


def _cut(origin: ModelSource, variant: Variant, tensors: Sequence[str]) -> Model:
    from nnkit.analysis.compare.intermediates import select_tensors, with_outputs
    from nnkit.formats.variants import with_variant

    model = with_variant(origin.model(), variant)
    if variant.signature_names:
        note_idle_signature_names(model)
    for text in origin.notes:
        note(text)
    return with_outputs(model, select_tensors(model, tensors))


def _run_given(
    job: RunJob, inputs: Sequence[str], expect: Sequence[str], output: str | None
) -> int:
    """Once, or for each record if an argument is `-`."""
    model, slots = job.interface, list[PendingValue]()

    def slot() -> PendingValue:
        slots.append(PendingValue(len(slots)))
        return slots[-1]

    given = read_inputs.gather_inputs(inputs, model, slot)
    wanted = read_inputs.gather(expect, model.outputs, model.outputs_by_name(), "output", slot)
    read = [*job.files(), *given.files, *wanted.files, STANDARD_INPUT]
    with (
        nullcontext()
        if output is None
        else destination(output, len(model.outputs), read, job.reporting.as_json)
    ) as target:
        if slots:
            from nnkit.commands.run.stream import run_records

            ok = run_records(job, given.values, wanted.values, target, "-" in inputs)
        else:
            arrays = job.named(outputs := job.outputs(given.values))
            if target:
                target.add(arrays)
                target.finish()
            ok = job.report(outputs, arrays, target is not None, wanted.values)
    return 0 if ok else 1
