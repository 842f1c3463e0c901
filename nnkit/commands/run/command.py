"""`nnkit run`: its options, and the choice between one call, a stream and a data set."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nnkit.commands import options
from nnkit.commands.declaration import Option
from nnkit.commands.options import TEXT_FORMATS, Feeding
from nnkit.commands.stdio import (
    PendingValue,
    check_standard_input,
    is_standard_input,
    is_standard_output,
)
from nnkit.support.errors import UsageError
from nnkit.support.hints import join_hints
from nnkit.support.host.base import STANDARD_INPUT
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote, series

if TYPE_CHECKING:
    from nnkit.commands.run.inference import RunJob
    from nnkit.graph.interface import Interface

DEFAULT_TOP = 5  # with --labels

EXAMPLES = [
    "run model.onnx x.npy",
    "run model.onnx input_ids=ids.npy mask=mask.npy -o outputs.npz",
    "run model.tflite --random --shape batch=4 --backend cl",
    "run model.onnx x.npy --tensor 'layer1/*' -o layers.npz",
    "run model.circle x.npy --expect y.npy --atol 1e-5",
    "run model.onnx photo.jpg --mean 127.5 --std 127.5 --top 5 --labels labels.txt",
    "run a.onnx x.npy -o - | nnkit run b.circle - -o y.npy",
    "run stream.onnx - --carry state_out=state -o y.npy",
    "run model.onnx rows.csv --keep id -o scores.csv",
    "run vad.onnx speech.wav --chunk 512 --carry stateN=state --format jsonl",
    "run model.onnx --each samples/ -o results/ --shard 3/8",
    "run model.tflite --each samples/ --expect results/",
]


def command(
    *,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    random: options.Random = False,
    output: Annotated[
        str | None,
        Option("--output -o OUT", "y.npy, .npz, .csv, .jsonl or .wav, a folder, or - for stdout."),
    ] = None,
    text_format: Annotated[
        str | None,
        Option("--format F", "Print the outputs as csv, tsv or jsonl.", choices=TEXT_FORMATS),
    ] = None,
    feeding: Feeding,
    tensor: Annotated[
        list[str] | None, Option("--tensor NAME", "Give these tensors instead. Globs work too.")
    ] = None,
    top: Annotated[
        int | None, Option("--top K", "List each output's K largest values.", minimum=1)
    ] = None,
    expect: Annotated[
        list[str] | None,
        Option(
            "--expect FILE",
            "Outputs to compare with; exit 1 if they differ. With --each, a folder of them.",
        ),
    ] = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    each: Annotated[
        str | None, Option("--each FOLDER", "Run each sample in it. -o names a folder.")
    ] = None,
    shard: Annotated[
        str | None, Option("--shard K/N", "With --each, do only the Kth of N parts.")
    ] = None,
    labels: Annotated[
        str | None, Option("--labels FILE", "Class names for --top, as lines or JSON.")
    ] = None,
    dequantize: Annotated[
        bool, Option("--dequantize", "Give quantised outputs as real values, in float32.")
    ] = False,
    images: options.Images,
    sample_rate: Annotated[
        int | None,
        Option("--sample-rate HZ", "The model's rate, for audio in and out.", minimum=1),
    ] = None,
    shape: options.Shapes = None,
    seed: options.Seed = 0,
    padding: options.Padding = False,
    signature: options.Signature = None,
    signature_names: options.SignatureNames = False,
    carry: options.Carry = None,
    backend: options.Backend = "cpu",
    hardware: options.Hardware,
    lenient: options.Lenient = False,
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Run a model on files, a stream or a data set.

    It runs once, for each record, row or piece of a stream, or for each sample of --each.
    Without -o, print a table of its outputs.
    """
    from nnkit.commands.run.inference import Recipe, Reporting, RunJob
    from nnkit.runtime.session import Session

    arguments, expect = inputs.arguments(), expect or []
    check_standard_input([model_path], [*arguments, *expect])
    if "" in (output, each):  # as an unset variable gives; a Path would take it for "."
        raise UsageError.of("usage", f"{'-o' if output == '' else '--each'} has an empty path")
    if text_format not in (None, *TEXT_FORMATS):
        message = f"--format is {series(TEXT_FORMATS, 'or')}, not {quote(text_format)}"
        raise UsageError.of("usage", message)
    if feeding.overlap and not feeding.chunk:
        raise UsageError.of("usage", "--overlap precedes each piece of --chunk", "add --chunk N")
    if each is not None:
        from nnkit.commands.run.batch import DataSet

        data_set = DataSet(each, output, text_format, shard, arguments, expect)
        feeding.refuse_for("--each")
    elif shard is not None:
        raise UsageError.of("usage", "--shard splits the samples of --each", "add --each FOLDER")
    output = output or ("-" if text_format else None)
    if not expect:
        reason = "without --expect nothing is compared"
        note_no_effect(reason, atol=atol is not None, rtol=rtol is not None)
    pixels, classes = images.pixels(), None
    if labels is not None:
        from nnkit.data.labels import Labels

        classes, top = Labels(labels), top or DEFAULT_TOP
    session = Session(
        model_path,
        backend,
        lenient=lenient,
        signature=signature,
        signature_names=signature_names,
        carry=carry,
        tensors=tensor or (),
        ops=ops,
        **hardware.keywords(),
    )
    if carry and not session.interface.outputs:
        message = "every output is carried, so there is nothing to show"
        raise UsageError.of("carry", message, "name the outputs to show with --tensor")
    if shape:
        from nnkit.validation.shape_args import variant_for_shapes

        variant = variant_for_shapes(session.interface, shape, lenient)
        session = session.view(variant.overridden, variant.resized)
    recipe = Recipe(
        backend=backend,
        signature=signature,
        tensor=tuple(tensor or ()),
        shape=tuple(shape or ()),
        random_seed=seed if random else None,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
        dequantize=dequantize,
        device=hardware.device,
        signature_names=signature_names,
        carry=tuple(carry or ()),
        sample_rate=sample_rate,
    )
    reporting = Reporting(top, classes, atol, rtol, as_json, is_standard_output(output or ""))
    job = RunJob(session, session.source, recipe, reporting)
    if each is None:
        code = _run_given(job, arguments, expect, feeding, output, text_format)
    else:
        code = data_set.run(job)
    job.use.note_idle()
    if not (job.use.has_sound or (output or "").lower().endswith(".wav")):
        note_no_effect("no input or output is audio", sample_rate=sample_rate)
    return code


def _take_streamed_file(
    inputs: Sequence[str], expect: Sequence[str], model: "Interface", feeding: Feeding
) -> tuple[Path | None, Sequence[str]]:
    """The one file that is fed in parts, if any, and the arguments with `-` in its place."""
    from nnkit.data.read import AUDIO_SUFFIXES, JSON_LINES_SUFFIXES, TABLE_SUFFIXES
    from nnkit.data.read_inputs import split_argument

    suffixes = TABLE_SUFFIXES + JSON_LINES_SUFFIXES + (AUDIO_SUFFIXES if feeding.chunk else ())
    by_name, found = model.inputs_by_name(), []
    for position, argument in enumerate(inputs):
        name, source = split_argument(argument, by_name)
        is_for_input = by_name[name] in model.inputs if name else "=" not in source
        if source.lower().endswith(suffixes) and (is_for_input or os.path.exists(argument)):  # noqa: PTH110
            found.append((position, name, source))
    if len(found) != 1 or any(map(is_standard_input, [*inputs, *expect])):
        return None, inputs
    ((position, name, source),) = found
    replaced = [*inputs[:position], f"{name}=-" if name else "-", *inputs[position + 1 :]]
    return Path(os.path.expanduser(source)), replaced  # noqa: PTH111 (it never raises)


def _run_given(
    job: "RunJob",
    inputs: Sequence[str],
    expect: Sequence[str],
    feeding: Feeding,
    output: str | None,
    text_format: str | None,
) -> int:
    """Run once, or for each record of standard input, of a table or of sound in pieces."""
    from nnkit.commands.run.inference import Record, Result
    from nnkit.commands.run.output import open_destination
    from nnkit.data import read_inputs

    model, pending = job.interface, list[PendingValue]()

    def add_pending() -> PendingValue:
        pending.append(PendingValue(len(pending)))
        return pending[-1]

    path, inputs = _take_streamed_file(inputs, expect, model, feeding)
    given = read_inputs.gather_inputs(inputs, model, add_pending)
    try:
        wanted = read_inputs.gather(
            expect, model.outputs, model.outputs_by_name(), "output", add_pending
        )
    except UsageError as error:
        if model.carried and (fault := error.faults[0]).code in ("unknown-output", "output-count"):
            hint = join_hints(fault.hint, "a carried output is no result, unless --tensor names it")
            error.faults[0] = replace(fault, hint=hint)
        raise
    read = [*job.files(), *given.files, *wanted.files, path or STANDARD_INPUT]
    with (
        nullcontext() if output is None else open_destination(output, text_format, job, read)
    ) as target:
        if not (target and target.is_text):
            note_no_effect("only CSV and JSON lines have columns", keep=feeding.keep)
        if pending:
            from nnkit.commands.run.sources import Source
            from nnkit.commands.run.stream import run_records

            source = Source(job, given.values, wanted.values, feeding, is_named="-" not in inputs)
            ok = run_records(job, source.records(path), wanted.values, target)
        else:
            feeding.refuse_for("inputs that are read whole")
            arrays = job.name_outputs(outputs := job.run(given.values))
            if target:
                target.add(Result(Record(given.values), outputs, arrays))
                target.finish()
            ok = job.report(outputs, arrays, target is not None, wanted.values)
    return 0 if ok else 1
