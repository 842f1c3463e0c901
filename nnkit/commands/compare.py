"""`nnkit compare`: find where two backends, or two models, give different values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from nnkit.commands import options, terminal
from nnkit.commands.compare_report import show_gaps
from nnkit.commands.declaration import Option
from nnkit.commands.stdio import check_standard_input
from nnkit.support.text import json_value, quote

if TYPE_CHECKING:
    from nnkit.analysis.compare.comparison import Comparison

EXAMPLES = [
    "compare model.onnx x.npy",
    "compare model.onnx --backend ref,cl",
    "compare model.tflite --backend ref,litert --isolate",
    "compare model.onnx x.npy --with model.tflite",
]


def command(
    *,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    other_path: Annotated[
        str | None, Option("--with OTHER_MODEL", "A second model, in any format.", keyword="with_")
    ] = None,
    backend: Annotated[
        str | None,
        Option(
            "--backend A,B",
            "By default ref,cpu, or ref for two models. Runtimes count too: ref,litert.",
            choices=options.ALL_BACKENDS,
        ),
    ] = None,
    isolate: Annotated[
        bool, Option("--isolate", "Feed each layer of the second run the first run's values.")
    ] = False,
    random: options.Random = False,
    atol: options.ScaledAtol = None,
    rtol: options.ScaledRtol = None,
    shape: options.Shapes = None,
    seed: options.Seed = 0,
    padding: options.Padding = False,
    images: options.Images,
    signature: options.Signature = None,
    hardware: options.Hardware,
    lenient: options.Lenient = False,
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Show where two backends, or two models, part.

    With no inputs it makes them up. By default a tensor passes within 1e-3 of its largest magnitude
    (1e-2 for float16), or one step if it is quantised. Exit 1 if the outputs differ.
    """
    from nnkit.analysis.compare.comparison import compare

    arguments = inputs.arguments()
    check_standard_input([model_path, other_path], arguments)
    found = compare(
        model_path,
        arguments,
        with_=other_path,
        backend=backend,
        isolate=isolate,
        random=random,
        atol=atol,
        rtol=rtol,
        shapes=shape,
        seed=seed,
        padding=padding,
        **images._asdict(),
        signature=signature,
        **hardware.keywords(),
        lenient=lenient,
        ops=ops,
    )
    if as_json:
        terminal.write_json(
            found.ok,
            **json_value(found),
            first_difference=found.first_difference and found.first_difference.name,
            first_nan=found.first_nan and found.first_nan.name,
            worst_layers=[gap.name for gap in found.worst_layers],
        )
    else:
        _show(found)
    return 0 if found.ok else 1


def _show(found: Comparison) -> None:
    if found.layers:
        show_gaps(found.layers, "layer")
        terminal.write()
    show_gaps(found.outputs, "output")
    terminal.write()
    if worst := found.worst_layers:
        terminal.write("the layers that differ most:")
    for rank, gap in enumerate(worst, 1):
        terminal.write(f"  {rank}. {quote(gap.name)}, from {gap.operator}: {gap}")
    if nan := found.first_nan:
        terminal.write(f"the first NaN is in {quote(nan.name)}, from {nan.operator}")
    if culprit := found.first_difference:
        where = f"{quote(culprit.name)}, from {culprit.operator}"
        terminal.write(f"the first layer past tolerance is {where}: {culprit}")
    terminal.write(
        ("the outputs agree", "green") if found.ok else ("the outputs differ", "bold red")
    )
