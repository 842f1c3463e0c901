"""`nnkit convert`: write a model in another format, and verify the result."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from nnkit.commands import options, terminal
from nnkit.commands.compare_report import show_accuracy, show_verification, verification_json
from nnkit.commands.declaration import Argument, Option
from nnkit.commands.stdio import check_binary_target, check_standard_input, is_standard_output
from nnkit.support.text import byte_size, count, quote, series
from nnkit.targets.names import TARGETS

if TYPE_CHECKING:
    from nnkit.conversion.convert import Conversion, NameRow
    from nnkit.data.pixel_options import Pixels
    from nnkit.graph.model import Model

EXAMPLES = [
    "convert model.circle model.onnx",
    "convert model.onnx model.tflite -i x.npy --static --layout nhwc",
    "convert model.onnx small.tflite --dtype int8 --calibrate samples.npz",
    "convert model.tflite backbone.onnx --until features",
    "convert model.tflite model_data.cc",
    "convert model.onnx - --to tflite | gzip > model.tflite.gz",
]
_FORMATS = ["onnx", "circle", "tflite", "nnpackage", "c-array", "textproto", "json", "onnxtxt"]


def command(
    *,
    model_path: options.ModelPath,
    out: Annotated[
        str, Argument("OUT", "A .onnx, .circle, .tflite, .nnpackage, .cc or .h; - for stdout.")
    ],
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input -i INPUT",
            "A sample to verify on, as for run. Others are made up.",
            keyword="inputs",
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option("--target T", "Write only what this runtime runs.", choices=TARGETS),
    ] = None,
    shape: options.Shapes = None,
    static: Annotated[
        bool, Option("--static", "Fix every size to that of the --input samples.")
    ] = False,
    layout: Annotated[
        str | None,
        Option(
            "--layout nhwc|nchw",
            "For the images among inputs and outputs.",
            choices=["nhwc", "nchw"],
        ),
    ] = None,
    opset: Annotated[int | None, Option("--opset N", "The ONNX opset to write.")] = None,
    dtype: Annotated[
        str | None,
        Option(
            "--dtype float32|float16|int8|uint8",
            "Widen or halve the weights, or quantise.",
            choices=[
                "float32",
                "float16",
                "int8",
                "uint8",
                "dynamic-int8",
                "weights-int8",
                "weights-int4",
            ],
        ),
    ] = None,
    calibrate: Annotated[
        str | None,
        Option(
            "--calibrate PATH", "Samples to quantise on: a .npz, or a folder of arrays or images."
        ),
    ] = None,
    no_verify: Annotated[
        bool, Option("--no-verify", "Do not run the models.", keyword="verify")
    ] = False,
    start: Annotated[
        list[str] | None,
        Option("--from TENSOR", "Make this an input. May be repeated.", keyword="start"),
    ] = None,
    until: Annotated[
        list[str] | None, Option("--until TENSOR", "Make this an output. May be repeated.")
    ] = None,
    to: Annotated[
        str | None, Option("--to FORMAT", f"{series(_FORMATS, 'or')}.", choices=_FORMATS)
    ] = None,
    external_data: Annotated[
        bool, Option("--external-data", "Put an ONNX model's weights in a file beside it.")
    ] = False,
    atol: options.ScaledAtol = None,
    rtol: options.ScaledRtol = None,
    seed: options.Seed = 0,
    images: options.Images,
    signature: options.Signature = None,
    signature_names: options.SignatureNames = False,
    backend: options.Backend = "ref",
    hardware: options.Hardware,
    lenient: options.Lenient = False,
    as_json: options.Json = False,
) -> int:
    """Convert among ONNX, Circle and TFLite, and verify the result.

    Both models are run. By default an output passes within 1e-3 of its largest magnitude (1e-2 for
    float16), and a quantised model within one step at each layer. If not, exit 1 and write nothing.
    """
    from nnkit.conversion.convert import convert, select_part
    from nnkit.formats.load import load

    check_standard_input([model_path], inputs or ())
    check_binary_target(out, "a model", as_json)
    out = "-" if is_standard_output(out) else out
    pixels = images.pixels()
    model, values = load(model_path), None
    if inputs:
        part = select_part(model, signature, start or (), until or (), lenient, signature_names)
        values, has_image = _read_samples(part, inputs, shape, lenient, pixels, Path(out))
        pixels = None if has_image and calibrate is None else pixels
    with terminal.progress_bar("calibrating") as progress:
        done = convert(
            model,
            out,
            inputs=values,
            target=target,
            shapes=shape,
            static=static,
            layout=layout and layout.lower(),
            opset=opset,
            dtype=dtype and dtype.lower().replace("fp", "float"),
            calibrate=calibrate,
            pixels=pixels,
            verify=not no_verify,
            start=start or (),
            until=until or (),
            to=to and to.lower(),
            external_data=external_data,
            atol=atol,
            rtol=rtol,
            seed=seed,
            signature=signature,
            signature_names=signature_names,
            lenient=lenient,
            backend=backend,
            **hardware.keywords(),
            progress=progress,
        )
    if as_json:
        verification = done.verification and verification_json(done.verification)
        loss = done.accuracy and asdict(done.accuracy)
        terminal.write_json(True, **{**vars(done), "verification": verification, "accuracy": loss})
    else:
        is_stream = done.path is None or not (done.path.is_file() or done.path.is_dir())
        _show(done, sys.stderr if is_stream else None)
    return 0


def _read_samples(
    part: Model,
    arguments: list[str],
    shapes: list[str] | None,
    lenient: bool,
    pixels: Pixels | None,
    out: Path,
) -> tuple[list[Any] | dict[str, Any], bool]:
    """The values of --input, as `convert` takes them, and whether one was an image."""
    from nnkit.commands import read_inputs
    from nnkit.data.coerce import is_picture
    from nnkit.formats.variants import with_overrides
    from nnkit.support.files import refuse_overwrite
    from nnkit.validation.shape_args import adapt_to_shapes

    model = adapt_to_shapes(part, shapes, lenient)
    given = read_inputs.gather_inputs(arguments, model)
    refuse_overwrite([out], given.files)
    model = with_overrides(model, given.overridden(model))
    has_image = any(map(is_picture, given.values.values()))
    pixels = pixels if has_image else None  # they may be meant for --calibrate
    values = read_inputs.call_inputs(
        model, given, shapes, random_seed=None, padding=False, lenient=lenient, pixels=pixels
    )
    if len(model.inputs) == len(part.inputs):
        return values, has_image
    # A default can be overridden by name only.
    return {x.name: value for x, value in zip(model.inputs, values, strict=True)}, has_image


def _show_names(noun: str, rows: list[NameRow], to: TextIO | None) -> None:
    """Print a line for each input or output that has more than one name."""
    for row in rows:
        others = [
            f"{quote(row[field])} {place}"
            for field, place in (
                ("tensor_name", "among the source's tensors"),
                ("signature_name", "in the signature"),
            )
            if row[field] not in (None, row["name"])
        ]
        if others:
            terminal.write(f"{noun} {quote(row['name'])} is {series(others)}", to=to)


def _show(done: Conversion, to: TextIO | None) -> None:
    from nnkit.conversion.output import OutputFile

    _show_names("input", done.inputs, to)
    _show_names("output", done.outputs, to)
    if done.verification is not None:
        if done.accuracy is not None:
            is_own = not done.verification.runtime
            terminal.write("before quantising:" if is_own else "the quantised model:", to=to)
        show_verification(done.verification, to)
    if done.accuracy is not None:
        show_accuracy(done.accuracy, to)
    place = "standard output" if done.path is None else quote(done.path)
    before = f" (from {byte_size(done.source_size)})" if done.source_size else ""
    operators = count(sum(done.operators.values()), "operator")
    facts = [done.format, byte_size(done.size) + before, operators]
    if done.copied:
        facts.append("copied unchanged")
    if header := OutputFile(done.path, done.format).header:
        place += f" and {quote(header.name)}"
    terminal.write(f"wrote {place}: {', '.join(facts)}", to=to)
