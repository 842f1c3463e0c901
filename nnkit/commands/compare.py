"""`nnkit compare`: find where two backends, or two models, give different values."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

from nnkit.commands import options, terminal
from nnkit.commands.compare_report import gap_json, show_gaps
from nnkit.commands.declaration import Option
from nnkit.commands.stdio import check_standard_input
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.analysis.compare.compare import Gap
    from nnkit.graph.names import NamePair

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
        str | None, Option("--with OTHER_MODEL", "A second model, in any format.")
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
    from nnkit.analysis.compare.compare import (
        Run,
        Tolerance,
        available_layer_gaps,
        output_gaps,
        worst_gaps,
    )
    from nnkit.analysis.compare.match_io import paired
    from nnkit.commands import read_inputs
    from nnkit.formats.load import load
    from nnkit.formats.signatures import with_signature
    from nnkit.runtime.open_device import session_options
    from nnkit.runtime.runnable import require_runnable_on
    from nnkit.runtime.session import Session

    arguments = inputs.arguments()
    check_standard_input([model_path, other_path], arguments)
    pixels = images.pixels()
    backends = options.two_backends(backend, two_models=other_path is not None)
    chosen = session_options(backends, **hardware.keywords())
    model = with_signature(load(model_path), signature)
    other = None if other_path is None else load(other_path)
    other = with_signature(other, signature) if other and other.signatures else other
    require_runnable_on(model, backends[:1] if other else backends, lenient)
    if other:
        require_runnable_on(other, backends[1:], lenient)
    model, values, _ = read_inputs.model_and_inputs(
        model,
        arguments,
        shape,
        random_seed=seed if random or not arguments else None,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    openers = [partial(Session, lenient=lenient, **chosen[name]) for name in backends]
    first = Run(model, values, openers[0])
    second, orders = paired(first, other or model, openers[1], resize=lenient and bool(shape))
    tolerance = Tolerance(atol, rtol)
    outputs = output_gaps(first, second, tolerance, orders)
    layers = available_layer_gaps(first, second, tolerance, forced=isolate)
    if not layers:
        note_no_effect("the two runs share no layer", isolate=isolate)
    names = {y.name: pair for y, pair in zip(model.outputs, model.output_names, strict=True)}
    ok = all(gap.ok for gap in outputs)
    culprit = next((gap for gap in layers if not gap.ok), None)
    nan = next((gap for gap in layers if gap.has_nan), None)
    worst = worst_gaps(layers)
    if as_json:
        terminal.write_json(
            ok,
            backends=backends,
            outputs=[gap_json(gap, names) for gap in outputs],
            layers=[gap_json(gap, names) for gap in layers],
            first_difference=culprit and culprit.name,
            first_nan=nan and nan.name,
            worst_layers=[gap.name for gap in worst],
        )
    else:
        _show(layers, outputs, worst, names, culprit, nan)
    return 0 if ok else 1


def _show(
    layers: list[Gap],
    outputs: list[Gap],
    worst: list[Gap],
    names: dict[str, NamePair],
    culprit: Gap | None,
    nan: Gap | None,
) -> None:
    if layers:
        show_gaps(layers, "layer", names)
        terminal.write()
    show_gaps(outputs, "output", names)
    terminal.write()
    if worst:
        terminal.write("the layers that differ most:")
    for rank, gap in enumerate(worst, 1):
        terminal.write(f"  {rank}. {quote(gap.name)}, from {gap.operator}: {gap}")
    if nan:
        terminal.write(f"the first NaN is in {quote(nan.name)}, from {nan.operator}")
    if culprit:
        where = f"{quote(culprit.name)}, from {culprit.operator}"
        terminal.write(f"the first layer past tolerance is {where}: {culprit}")
    ok = all(gap.ok for gap in outputs)
    terminal.write(("the outputs agree", "green") if ok else ("the outputs differ", "bold red"))
