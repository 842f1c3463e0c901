"""`nnkit convert`: write a model in another format, and verify the result."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from nnkit.commands import options, terminal
from nnkit.commands.convert.report import conversion_json, show_conversion
from nnkit.commands.declaration import Argument, Option
from nnkit.commands.stdio import check_binary_target, check_standard_input, is_standard_output
from nnkit.conversion.quantize.precision import CALIBRATIONS, DTYPES, IO_TYPES
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series
from nnkit.targets.names import TARGETS

if TYPE_CHECKING:
    from nnkit.conversion.edits.plan import EditPlan
    from nnkit.graph.model import Model

EXAMPLES = [
    "convert model.circle model.onnx",
    "convert model.onnx model.tflite -i x.npy --static --layout nhwc",
    "convert model.onnx small.tflite --dtype int8 --calibrate samples.npz",
    "convert model.onnx small.tflite --dtype int8 --calibrate photos/ --min-sqnr 20",
    "convert model.onnx small.onnx --dtype weights-int4",
    "convert model.tflite backbone.onnx --until features",
    "convert model.onnx simple.onnx --simplify --rename input.1=image --shape 'batch=?'",
    "convert model.onnx camera.tflite --embed-preprocessing --mean 127.5 --std 127.5",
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
    simplify: Annotated[
        bool, Option("--simplify", "Fold constants, fuse layers and drop what does nothing.")
    ] = False,
    rename: Annotated[
        list[str] | None,
        Option("--rename OLD=NEW", "Rename an input, an output or a dimension. May be repeated."),
    ] = None,
    freeze: Annotated[
        list[str] | None,
        Option("--freeze NAME=INPUT", "Make an input a constant of this value. May be repeated."),
    ] = None,
    embed_preprocessing: Annotated[
        bool,
        Option(
            "--embed-preprocessing",
            "Take uint8 RGB pixels, and apply --mean, --std and --bgr inside the model.",
        ),
    ] = False,
    opset: Annotated[int | None, Option("--opset N", "The ONNX opset to write.")] = None,
    dtype: Annotated[
        str | None,
        Option(
            "--dtype D",
            f"Change the weights' type, or quantise: {series(DTYPES, 'or')}.",
            choices=DTYPES,
        ),
    ] = None,
    calibrate: Annotated[
        str | None,
        Option(
            "--calibrate PATH", "Samples to quantise on: a .npz, or a folder of arrays or images."
        ),
    ] = None,
    calibration: Annotated[
        str,
        Option(
            "--calibration M",
            f"How ranges are chosen: {series(CALIBRATIONS, 'or')}.",
            choices=CALIBRATIONS,
        ),
    ] = "auto",
    io_type: Annotated[
        str | None,
        Option(
            "--io-type int8|uint8|int16",
            "Make the float inputs and outputs integers too.",
            choices=IO_TYPES,
        ),
    ] = None,
    keep_float: Annotated[
        list[str] | None,
        Option(
            "--keep-float GLOB",
            "Do not quantise the layers of this name, kind or output. May be repeated.",
        ),
    ] = None,
    min_sqnr: Annotated[
        float | None,
        Option(
            "--min-sqnr DB",
            "Lift layers to finer types until every output keeps this signal-to-noise ratio.",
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
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Convert among ONNX, Circle and TFLite, and verify the result.

    Both models are run. By default an output passes within 1e-3 of its largest magnitude (1e-2 for
    float16), and a quantised model within one step at each layer. If not, exit 1 and write nothing.
    """
    from nnkit.conversion.convert import convert, select_part
    from nnkit.conversion.edits.plan import plan_edits
    from nnkit.formats.custom_ops import with_ops
    from nnkit.formats.load import load

    check_standard_input([model_path], [*(inputs or ()), *(freeze or ())])
    check_binary_target(out, "a model", as_json)
    out = "-" if is_standard_output(out) else out
    pixels = images.pixels()
    model, values, frozen = with_ops(load(model_path), ops), None, None
    if inputs or freeze:
        part = select_part(model, signature, start or (), until or (), lenient, signature_names)
        frozen = _read_frozen(part, freeze or [], Path(out))
    if inputs:
        plan = plan_edits(part, shape, pixels, frozen, embed_preprocessing, lenient)
        values, has_image = _read_samples(plan, inputs, lenient, Path(out))
        is_needed = calibrate is not None or embed_preprocessing or frozen
        pixels = None if has_image and not is_needed else pixels
    with terminal.progress_bar("quantising") as progress:
        done = convert(
            model,
            out,
            inputs=values,
            target=target,
            shapes=shape,
            static=static,
            layout=layout and layout.lower(),
            simplify=simplify,
            rename=rename or (),
            freeze=frozen,
            embed_preprocessing=embed_preprocessing,
            opset=opset,
            dtype=dtype and dtype.lower().replace("fp", "float"),
            calibrate=calibrate,
            calibration=calibration.lower(),
            io_type=io_type and io_type.lower(),
            keep_float=keep_float or (),
            min_sqnr=min_sqnr,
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
        terminal.write_json(True, **conversion_json(done))
    else:
        is_stream = done.path is None or not (done.path.is_file() or done.path.is_dir())
        show_conversion(done, sys.stderr if is_stream else None)
    return 0


def _read_frozen(part: Model, arguments: list[str], out: Path) -> dict[str, Any]:
    """The values of --freeze, by their inputs' names."""
    from nnkit.data.read_inputs import gather_inputs
    from nnkit.support.files import refuse_overwrite

    for argument in arguments:
        if "=" not in argument or os.path.isfile(argument):  # noqa: PTH113 (it never raises)
            message = f"--freeze {quote(argument)} names no input"
            raise UsageError.of("usage", message, "write NAME=INPUT, such as rate=16000")
    given = gather_inputs(arguments, part)
    refuse_overwrite([out], given.files)
    return {x.name: value for x, value in given.values.items()}


def _read_samples(
    plan: EditPlan, arguments: list[str], lenient: bool, out: Path
) -> tuple[list[Any] | dict[str, Any], bool]:
    """The values of --input, as `convert` takes them, and whether one was an image."""
    from nnkit.data import read_inputs
    from nnkit.data.coerce import is_picture
    from nnkit.formats.variants import with_overrides
    from nnkit.support.files import refuse_overwrite
    from nnkit.validation.shape_args import adapt_to_shapes

    edits, part, shapes, pixels = plan
    model = adapt_to_shapes(
        edits.batch.with_any_batch(part) if edits.batch else part, shapes, lenient
    )
    given = read_inputs.gather_inputs(arguments, model)
    refuse_overwrite([out], given.files)
    model = with_overrides(model, given.overridden(model))
    has_image = any(map(is_picture, given.values.values()))
    pixels = pixels if has_image or edits.images else None  # they may be meant for --calibrate
    values = read_inputs.call_inputs(
        model, given, shapes, random_seed=None, padding=False, lenient=lenient, pixels=pixels
    )
    if len(model.inputs) == len(part.inputs):
        return values, has_image
    # A default can be overridden by name only.
    return {x.name: value for x, value in zip(model.inputs, values, strict=True)}, has_image
