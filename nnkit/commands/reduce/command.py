"""`nnkit reduce`: shrink a model to the fewest operators that still show a fault."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Argument, Option
from nnkit.commands.stdio import check_standard_input
from nnkit.support.text import count, quote, series

if TYPE_CHECKING:
    from nnkit.analysis.reduce.reduction import Reduction

EXAMPLES = [
    "reduce model.tflite small.tflite x.npy --backend ref,litert",
    "reduce model.onnx small.onnx --backend ref,cpu",
    "reduce model.onnx small.onnx --check 'python compile.py {model}'",
    "reduce model.circle small.circle x.npy --check './on_device.sh {model} {inputs}'",
]


def command(
    *,
    model_path: options.ModelPath,
    out: Annotated[
        str, Argument("OUT", "The reduced model, in MODEL's format. Its inputs go beside it.")
    ],
    inputs: options.Inputs,
    backend: Annotated[
        str | None,
        Option(
            "--backend A,B",
            "Two backends that differ, or of which one fails.",
            choices=options.ALL_BACKENDS,
        ),
    ] = None,
    check: Annotated[
        str | None,
        Option(
            "--check COMMAND",
            "A shell command that fails. It gets the model last, or at {model} and {inputs}.",
        ),
    ] = None,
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
    """Shrink a model to the fewest operators that still show a fault.

    It writes that model and its inputs, and prints the command that shows the fault again.
    With no inputs it makes them up. Exit 1 if the whole model shows no fault.
    """
    from nnkit.analysis.reduce.reduce import reduce

    arguments = inputs.arguments()
    check_standard_input([model_path], arguments)
    done = reduce(
        model_path,
        out,
        arguments,
        backend=backend,
        check=check,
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
        progress=_show_trial,
    )
    (_write_json if as_json else _show)(done)
    return 0


def _show_trial(number: int, operators: int, shows: bool) -> None:
    verdict = ("the fault shows", "bold") if shows else "it does not show"
    terminal.write(f"trial {number}, {count(operators, 'operator')}: ", verdict, to=sys.stderr)
    sys.stderr.flush()


def _write_json(done: Reduction) -> None:
    finding = done.finding
    terminal.write_json(
        True,
        path=done.path,
        inputs=done.inputs,
        operators=done.operators,
        operator_count=done.operator_count,
        source_operator_count=done.source_operator_count,
        finding={"kind": finding.kind, "message": finding.message, "details": [*finding.details]},
        command=done.command,
        trials=done.trials,
        confirmed=done.confirmed,
    )


def _show(done: Reduction) -> None:
    kinds = series(kind if n == 1 else f"{kind} x{n}" for kind, n in done.operators.items())
    left = done.operator_count
    terminal.write(f"reduced {count(done.source_operator_count, 'operator')} to {left:,}: {kinds}")
    terminal.write(done.finding.message)
    for line in done.finding.details:
        terminal.write(f"  {line}")
    terminal.write(f"wrote {series(map(quote, [done.path, *done.inputs]))}")
    terminal.write("to see it again:")
    terminal.write(f"  {done.command}")
