"""nnkit run"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nnkit.commands import options, terminal

if TYPE_CHECKING:
    from nnkit.analysis.differences import Difference
    from nnkit.graph.tensor import Tensor

EXAMPLES = options.examples(
    "run model.onnx x.npy",
    "run model.onnx input_ids=ids.npy mask=mask.npy -o outputs.npz",
    "run model.tflite --random --shape batch=4 --backend cl",
    "run model.onnx x.npy --tensor 'layer1/*' -o layers.npz",
    "run model.circle x.npy --expect y.npy --atol 1e-5",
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
    shape: options.Shapes = None,
    seed: options.Seed = 0,
    padding: options.Padding = False,
    signature: options.Signature = None,
    backend: options.Backend = "cpu",
    device: options.Device = None,
    threads: options.Threads = None,
    no_fallback: options.NoFallback = False,
    lenient: options.Lenient = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> int:
    """Run a model once. Without -o, print a table of its outputs."""
    from nnkit.analysis.intermediates import select_tensors, with_outputs
    from nnkit.commands import feeding, results
    from nnkit.formats.load import load
    from nnkit.formats.signatures import with_signature
    from nnkit.runtime.session import Session

    model = with_signature(load(model_path), signature)
    if tensor:
        model = with_outputs(model, select_tensors(model, tensor))
    session = Session(
        model, backend, device=device, threads=threads, fallback=not no_fallback, lenient=lenient
    )
    arguments = [*(inputs or ()), *(more_inputs or ())]
    given = feeding.gather(arguments, model.inputs, model.inputs_by_name(), "input")
    wanted = feeding.gather(
        expect or (), model.outputs, {y.name: y for y in model.outputs}, "output"
    )
    read = [*filter(None, [model.path]), *given.files, *wanted.files]
    destination = (
        None if output is None else results.Destination(output, len(model.outputs), read, as_json)
    )
    values = feeding.call_inputs(
        model, given, shape, random_seed=seed if random else None, padding=padding, lenient=lenient
    )
    outputs = session.run(values)
    arrays = results.named_arrays(model.outputs, outputs)
    if destination:
        destination.write(arrays)
    checks = _compared(dict(zip(model.outputs, outputs, strict=True)), wanted.values, atol, rtol)
    ok = all(difference.ok for _, difference in checks)
    if as_json:
        terminal.write_json(
            ok,
            backend=backend,
            device=session.device_name,
            fallbacks=session.fallbacks,
            outputs=[
                results.output_row(name, y, not (destination or top), top)
                for name, y in arrays.items()
            ],
            expected=[{"name": name, **vars(difference)} for name, difference in checks],
        )
        return 0 if ok else 1
    if top and output != "-":
        results.show_top(arrays, top)
    elif not destination:
        results.show_outputs(arrays)
    for name, difference in checks:
        verdict = ("matches", "green") if difference.ok else ("differs", "bold red")
        terminal.write(
            f"{name} ", verdict, f": {difference.summary}", to=sys.stderr if output == "-" else None
        )
    return 0 if ok else 1


def _compared(
    outputs: dict[Tensor, Any], expected: dict[Tensor, Any], atol: float | None, rtol: float | None
) -> list[tuple[str, Difference]]:
    import numpy as np

    from nnkit.analysis.differences import compare_arrays
    from nnkit.support.errors import UsageError
    from nnkit.support.text import quote

    checks = []
    for tensor, value in expected.items():
        found = outputs[tensor]
        try:
            if isinstance(value, memoryview):
                value = np.frombuffer(value, found.dtype).reshape(found.shape)
            checks.append(
                (tensor.name, compare_arrays(np.asarray(found), np.asarray(value), atol, rtol))
            )
        except ValueError:
            message = f"what is expected of output {quote(tensor.name)} is no array of its size"
            raise UsageError.of("array-file", message) from None
    return checks
