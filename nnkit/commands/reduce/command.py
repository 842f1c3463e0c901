"""`nnkit reduce`: shrink a model to the fewest operators that still show a fault."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Argument, Option
from nnkit.commands.stdio import check_standard_input
from nnkit.support.errors import InvalidModel, UsageError
from nnkit.support.log import note_no_effect
from nnkit.support.text import count, quote, series

if TYPE_CHECKING:
    from nnkit.analysis.reduce.probes import Probe
    from nnkit.analysis.reduce.reduction import Reduction
    from nnkit.graph.model import Model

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
    from nnkit.analysis.reduce.probes import CommandProbe
    from nnkit.analysis.reduce.reduction import reduce_model
    from nnkit.commands import read_inputs
    from nnkit.conversion.output import files_of
    from nnkit.formats.load import load
    from nnkit.formats.signatures import with_signature
    from nnkit.runtime.runnable import require_runnable_on

    if (backend is None) == (check is None):
        hint = "give --backend A,B for two backends that differ, or --check COMMAND"
        raise UsageError.of("usage", "reduce needs exactly one way to see the fault", hint)
    arguments = inputs.arguments()
    check_standard_input([model_path], arguments)
    if check is None:
        probe = _backend_probe(backend, hardware, atol, rtol, lenient)
    else:
        probe = CommandProbe(check)
        note_no_effect(
            "the command of --check does the judging",
            atol=atol is not None,
            rtol=rtol is not None,
            device=hardware.device is not None,
            threads=hardware.threads is not None,
            fallback=hardware.no_fallback,
        )
    pixels, model = images.pixels(), with_signature(load(model_path), signature)
    sources = files_of(model)
    _check_out(out, model, sources)
    if probe.backends:
        require_runnable_on(model, probe.backends, lenient)
    elif damage := [fault for fault in model.faults if fault.severity == "error"]:
        raise InvalidModel(*damage)  # any other fault may be the very one to reduce
    model, values, files = read_inputs.model_and_inputs(
        model,
        arguments,
        shape,
        random_seed=seed if random or not arguments else None,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    done = reduce_model(
        model,
        values,
        Path(out),
        probe,
        lenient=lenient,
        protected=[*sources, *files],
        progress=_show_trial,
    )
    (_write_json if as_json else _show)(done)
    return 0


def _backend_probe(
    chosen: str | None,
    hardware: options.Hardware,
    atol: float | None,
    rtol: float | None,
    lenient: bool,
) -> Probe:
    from nnkit.analysis.compare.compare import Tolerance
    from nnkit.analysis.reduce.probes import BackendProbe
    from nnkit.runtime.open_device import session_options

    backends = options.two_backends(chosen)
    sessions = session_options(backends, **hardware.keywords())
    keywords = {name: {**each, "lenient": lenient} for name, each in sessions.items()}
    values = {"--backend": ",".join(backends), "--atol": atol, "--rtol": rtol}
    values |= {"--device": hardware.device, "--threads": hardware.threads}
    flags = [word for flag, x in values.items() if x is not None for word in (flag, str(x))]
    switches = {"--no-fallback": hardware.no_fallback, "--lenient": lenient}
    flags += [flag for flag, is_set in switches.items() if is_set]
    return BackendProbe(backends, keywords, Tolerance(atol, rtol), flags)


def _check_out(out: str, model: Model, sources: list[Path]) -> None:
    """Refuse what could not be written, before any work is done."""
    from nnkit.conversion.output import OutputFile

    suffix = f".{model.format}"
    if Path(out).suffix.lower() != suffix:
        message = f"the reduced model keeps its format, so {quote(out)} must end in {suffix}"
        raise UsageError.of("usage", message, "a converted model might not show the fault")
    OutputFile.of(out, None).check(sources)


def _show_trial(number: int, operators: int, shows: bool) -> None:
    verdict = ("the fault shows", "bold") if shows else "it does not show"
    terminal.write(f"trial {number}, {count(operators, 'operator')}: ", verdict, to=sys.stderr)
    sys.stderr.flush()


def _write_json(done: Reduction) -> None:
    finding = done.finding
    terminal.write_json(
        True,
        path=done.files.model,
        inputs=done.files.inputs,
        operators=done.operators,
        operator_count=sum(done.operators.values()),
        source_operator_count=done.source_operators,
        finding={"kind": finding.kind, "message": finding.message, "details": [*finding.details]},
        command=done.command,
        trials=done.trials,
        confirmed=done.confirmed,
    )


def _show(done: Reduction) -> None:
    kinds = series(kind if n == 1 else f"{kind} x{n}" for kind, n in done.operators.items())
    left = sum(done.operators.values())
    terminal.write(f"reduced {count(done.source_operators, 'operator')} to {left:,}: {kinds}")
    terminal.write(done.finding.message)
    for line in done.finding.details:
        terminal.write(f"  {line}")
    terminal.write(f"wrote {series(map(quote, [done.files.model, *done.files.inputs]))}")
    terminal.write("to see it again:")
    terminal.write(f"  {done.command}")
