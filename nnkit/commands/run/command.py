"""nnkit run"""

from typing import Annotated

from typer import Option

from nnkit.commands import options

EXAMPLES = options.examples(
    "run model.onnx x.npy",
    "run model.onnx input_ids=ids.npy mask=mask.npy -o outputs.npz",
    "run model.tflite --random --shape batch=4 --backend cl",
    "run model.onnx x.npy --tensor 'layer1/*' -o layers.npz",
    "run model.circle x.npy --expect y.npy --atol 1e-5",
    "run model.onnx photo.jpg --mean 127.5 --std 127.5 --top 5 --labels labels.txt",
    "run a.onnx x.npy -o - | nnkit run b.circle - -o y.npy",
    "run model.onnx --each samples/ -o results/ --shard 3/8",
)


def command(
    model_path: options.ModelPath,
    inputs: options.Inputs = None,
    more_inputs: options.MoreInputs = None,
    random: options.Random = False,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="y.npy, y.npz, a folder, or - for stdout."),
    ] = None,
    tensor: Annotated[
        list[str] | None,
        Option("--tensor", metavar="NAME", help="Give these tensors instead. Globs work too."),
    ] = None,
    top: Annotated[
        int | None,
        Option("--top", min=1, metavar="K", help="List each output's K largest values."),
    ] = None,
    expect: Annotated[
        list[str] | None,
        Option("--expect", metavar="FILE", help="Outputs to compare with; exit 1 if they differ."),
    ] = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    each: Annotated[
        str | None,
        Option("--each", metavar="FOLDER", help="Run each sample in it. -o names a folder."),
    ] = None,
    shard: Annotated[
        str | None,
        Option("--shard", metavar="K/N", help="With --each, do only the Kth of N parts."),
    ] = None,
    labels: options.LabelFile = None,
    dequantize: options.Dequantize = False,
    mean: options.Mean = None,
    std: options.Std = None,
    pixel_range: options.PixelRange = None,
    bgr: options.Bgr = False,
    shape: options.Shapes = None,
    seed: options.Seed = 0,
    padding: options.Padding = False,
    signature: options.Signature = None,
    signature_names: options.SignatureNames = False,
    backend: options.Backend = "cpu",
    device: options.Device = None,
    threads: options.Threads = None,
    no_fallback: options.NoFallback = False,
    lenient: options.Lenient = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> int:
    """Run a model on files, a stream or a data set.

    It runs once, for each .npy record on stdin, or for each sample of --each.
    Without -o, print a table of its outputs.
    """
    from nnkit.commands.run.main import run

    return run(
        model_path,
        inputs=[*(inputs or ()), *(more_inputs or ())],
        random=random,
        output=output,
        tensor=tensor or (),
        top=top,
        expect=expect or (),
        atol=atol,
        rtol=rtol,
        each=each,
        shard=shard,
        labels=labels,
        dequantize=dequantize,
        mean=mean,
        std=std,
        pixel_range=pixel_range,
        bgr=bgr,
        shape=shape or (),
        seed=seed,
        padding=padding,
        signature=signature,
        signature_names=signature_names,
        backend=backend,
        device=device,
        threads=threads,
        no_fallback=no_fallback,
        lenient=lenient,
        as_json=as_json,
    )
