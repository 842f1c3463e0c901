"""Convert a model: check, cut, prepare, encode, write beside the output, verify, rename."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnkit.conversion.advice import note_lost_defaults
from nnkit.conversion.edits.plan import plan_edits
from nnkit.conversion.edits.rename import NewNames, plan_renaming
from nnkit.conversion.edits.samples import EditedInputs
from nnkit.conversion.encode import Changes
from nnkit.conversion.extract import cut, type_inputs
from nnkit.conversion.job import Job
from nnkit.conversion.output import C_ARRAY, OutputFile
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.samples import Progress
from nnkit.conversion.quantized_job import convert_quantized
from nnkit.conversion.result import Conversion
from nnkit.conversion.sample_inputs import Inputs, values_by_input
from nnkit.conversion.verify import require_runtime
from nnkit.conversion.verify import verify as verify_written
from nnkit.data.calibration_set import CalibrationData
from nnkit.data.coerce import note_unused
from nnkit.data.pixel_options import Channels, Pixels, pixels_from
from nnkit.formats.custom_ops import Ops, note_idle_ops, with_ops
from nnkit.formats.load import Source, load
from nnkit.formats.model_files import files_of
from nnkit.formats.variants import with_variant
from nnkit.graph.interface import Variant, note_idle_signature_names
from nnkit.graph.model import Model
from nnkit.runtime.open_device import check_choice
from nnkit.runtime.session import Session
from nnkit.support.errors import InvalidModel, UsageError
from nnkit.support.hints import Caller, as_argument, called_by, is_given, option
from nnkit.support.log import note, note_no_effect
from nnkit.targets.names import find_target
from nnkit.validation.shape_args import Sizes, variant_for_shapes
from nnkit.validation.validate import Checked, Report, check

Names = str | Sequence[str]


def convert(
    model: Source,
    out: str | os.PathLike[str],
    *,
    inputs: Inputs | None = None,
    target: str | None = None,
    shapes: Sizes | None = None,
    static: bool = False,
    layout: str | None = None,
    simplify: bool = False,
    rename: NewNames = (),
    freeze: Mapping[str, Any] | None = None,
    embed_preprocessing: bool = False,
    mean: Channels = None,
    std: Channels = None,
    pixel_range: int | None = None,
    bgr: bool = False,
    opset: int | None = None,
    dtype: str | None = None,
    calibrate: CalibrationData | None = None,
    calibration: str = "auto",
    io_type: str | None = None,
    keep_float: Names = (),
    min_sqnr: float | None = None,
    pixels: Pixels | None = None,
    verify: bool = True,
    start: Names = (),
    until: Names = (),
    to: str | None = None,
    external_data: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
    signature: str | None = None,
    signature_names: bool = False,
    lenient: bool = False,
    ops: Ops = None,
    backend: str = "ref",
    device: int | str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    progress: Progress | None = None,
) -> Conversion:
    """Write a model in the format that `out`'s suffix or `to` names, and verify the result.

    The keywords are the options of `nnkit convert`; `start` is its `--from`. `inputs` and `shapes`
    take the forms that `Session.run` and `validate` take. `backend`, `device`, `threads` and
    `fallback` say how the written model is run; the source always runs on "ref". A keyword that has
    no effect gets a note. `rename` and `freeze` are dicts by the source's names. `pixels` is how
    the command passes `mean`, `std`, `pixel_range` and `bgr`.

    Any failure raises an `nnkit.Error`, and leaves `out` as it was.
    """
    for_images = {
        "pixels": pixels,
        "mean": mean,
        "std": std,
        "pixel_range": pixel_range,
        "bgr": bgr or None,
    }
    given = [keyword for keyword, value in for_images.items() if value is not None]
    with called_by(Caller({keyword: as_argument(keyword) for keyword in _KEYWORDS}, given)):
        output = OutputFile.of(out, to)
        target = _implied_target(output, target)
        check_choice(backend, device, threads)
        globs = [keep_float] if isinstance(keep_float, str) else keep_float
        precision = Precision(dtype, io_type, calibration, globs, min_sqnr)
        changes = Changes(
            layout, opset, precision, external_data, lenient=lenient, is_cut=bool(start or until)
        )
        changes = replace(changes, target=None if target is None else find_target(target))
        changes.check(output, has_samples=calibrate is not None)
        runtime = require_runtime(backend, output.family) if verify else ""
        loaded = with_ops(load(model), ops)
        note_idle_ops(loaded)
        sources = files_of(loaded)
        output.check(sources)
        part = select_part(loaded, signature, start, until, lenient, signature_names)
        pixels = pixels or pixels_from(mean, std, pixel_range, bgr)
        edits, part, shapes, pixels = plan_edits(
            part, shapes, pixels, freeze, embed_preprocessing, lenient
        )
        fed, overridden = _fit_to_inputs(part, inputs, shapes, lenient, bool(start))
        checked = _require_valid(fed, lenient)
        renaming = plan_renaming(fed, rename, output.family)
        edits = replace(edits, simplify=simplify, renaming=renaming)
        sample_inputs = EditedInputs(checked, inputs, shapes, seed, lenient, edits)
        fixes = static or (calibrate is not None and sample_inputs.must_fix_for(changes.target))
        samples = [] if calibrate is None else sample_inputs.calibrate_on(calibrate, pixels, fixes)
        sample_inputs.require_images(samples)
        changes = replace(changes, shapes=sample_inputs.fixed_shapes(fixes), edits=edits)
        session = partial(
            Session,
            backend=backend,
            device=device,
            threads=threads,
            fallback=fallback,
            lenient=lenient,
        )
        verifier = partial(
            verify_written,
            atol=atol,
            rtol=rtol,
            lenient=lenient,
            open_written=session,
            runtime=runtime,
        )
        job = Job(
            sources,
            part is loaded,
            checked,
            sample_inputs,
            verifier if verify else None,
            output,
            changes,
        )
        if precision.quantizes:
            done = convert_quantized(job, samples, bool(runtime), progress)
        else:
            done = job.convert()
        if not done.copied:
            note_lost_defaults(fed, overridden)
        if calibrate is None:
            note_unused(pixels, (freeze or {}).values())
            note_no_effect("nothing is calibrated", progress=progress)
        if all(x.is_static or x.is_container for x in fed.inputs):
            note_no_effect("every input has a fixed size already", static=static)
        has_seed = seed != 0 or is_given("seed")
        if edits.batch and not verify:
            note("without verification, nothing shows that the new batch keeps its samples apart")
        if not verify:
            note_no_effect(
                "the models are not run without verification",
                inputs=inputs is not None and not (static or start or overridden),
                seed=has_seed,
                atol=atol is not None,
                rtol=rtol is not None,
                backend=backend != "ref" or is_given("backend"),
                device=device is not None,
                threads=threads is not None,
                fallback=not fallback,
            )
        elif not sample_inputs.missing:
            note_no_effect("every input has a sample", seed=has_seed)
        return replace(done, edits=edits.describe(fed, done.operators))


_KEYWORDS = list(convert.__kwdefaults__ or ())


def save(model: Source, path: str | os.PathLike[str], *, to: str | None = None) -> None:
    """Write a valid model in any format, without running it. `convert` also verifies the result."""
    convert(model, path, to=to, verify=False)


def _implied_target(output: OutputFile, target: str | None) -> str | None:
    if output.format != C_ARRAY:
        return target
    if target is not None and find_target(target).name != "tflite-micro":
        message = f"a C array is for tflite-micro, not for {target}"
        raise UsageError.of("usage", message, f"leave out {option('target')}")
    return "tflite-micro"


def select_part(
    model: Model,
    signature: str | None,
    start: Names,
    until: Names,
    lenient: bool,
    signature_names: bool,
) -> Model:
    """Choose what to convert: the model itself, one of its signatures, or a part cut from it."""
    model = with_variant(model, Variant(signature, signature_names))
    if signature_names:
        note_idle_signature_names(model)
    starts, ends = ([names] if isinstance(names, str) else names for names in (start, until))
    return cut(_require_valid(model, lenient), starts, ends) if starts or ends else model


def _fit_to_inputs(
    part: Model, inputs: Inputs | None, shapes: Sizes | None, lenient: bool, has_new_inputs: bool
) -> tuple[Model, tuple[str, ...]]:
    """The variant of the part that takes these samples and sizes, and the defaults it overrides."""
    named = inputs if isinstance(inputs, Mapping) else {}
    given = [x.name for x in part.overridable if named.get(x.name) is not None]
    variant = variant_for_shapes(part, shapes, lenient).extend(overridden=given)
    model = with_variant(part, variant)
    if has_new_inputs:
        model = type_inputs(model, values_by_input(model, inputs), lenient)
    return model, variant.overridden


def _require_valid(model: Model, lenient: bool) -> Checked:
    checked = check(model, lenient=lenient)
    if errors := Report(checked.faults).errors:
        raise InvalidModel(*errors)
    return checked
