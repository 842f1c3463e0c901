"""`nnkit validate`: report every fault in each model."""

import gc
import sys
from typing import Annotated

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Argument, Option
from nnkit.commands.stdio import check_standard_input
from nnkit.kernels.names import BACKENDS
from nnkit.support.errors import Error, Fault
from nnkit.support.text import count
from nnkit.targets.names import TARGETS, find_target
from nnkit.validation.ignore import WARNING_CODES, ignored_codes

EXAMPLES = [
    "validate model.onnx",
    "validate models/*.tflite --strict --ignore unused-input",
    "validate model.onnx --shape batch=4 --backend cl",
    "validate model.tflite --target tflite-micro",
]


def command(
    models: Annotated[list[str], Argument("MODEL", "One or more model files.")],
    shape: options.Shapes = None,
    backend: Annotated[
        str | None,
        Option("--backend B", "Also say what would fall back or not run on it.", choices=BACKENDS),
    ] = None,
    target: Annotated[
        str | None,
        Option("--target T", "Also fail on what this runtime cannot run.", choices=TARGETS),
    ] = None,
    strict: Annotated[bool, Option("--strict", "Fail on warnings too.")] = False,
    ignore: Annotated[
        list[str] | None,
        Option(
            "--ignore CODE",
            "Pass over the warnings of this code. May be repeated.",
            choices=WARNING_CODES,
        ),
    ] = None,
    lenient: options.Lenient = False,
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Find every fault in each model, without running it. Exit 1 if there is one."""
    from nnkit.formats.custom_ops import load_ops
    from nnkit.validation.validate import check_forecast_backend, validate

    if backend is not None:
        check_forecast_backend(backend)
    if target is not None:
        find_target(target)
    ignored = ignored_codes(ignore or ())
    check_standard_input(models)
    definitions = load_ops(ops)
    results: list[dict[str, object]] = []
    all_faults, codes = [], []
    for path in models:
        if results:
            gc.collect(0)  # free the model before, since `entry.py` turns the collector off
        try:
            report = validate(
                path,
                shapes=shape,
                backend=backend,
                target=target,
                ignore=ignored,
                lenient=lenient,
                ops=definitions,
            )
        except Error as error:  # such as a missing file, which must not stop the others
            faults, passed_over, code = error.faults, [], error.exit_code
            for fault in faults:
                terminal.show_fault(fault, to=sys.stderr)
        else:
            faults, passed_over = report.faults, report.ignored
            passed = not faults if strict else report.ok
            code = 0 if passed else 1
            if not as_json:
                _show_report(path, faults, len(passed_over), passed, target)
        rows = [fault.as_json() for fault in faults]
        results.append(
            {
                "path": path,
                "ok": not code,
                "faults": rows,
                "ignored": [fault.as_json() for fault in passed_over],
            }
        )
        all_faults += rows
        codes.append(code)
    if as_json:
        terminal.write_json(not any(codes), exit_code=max(codes), faults=all_faults, models=results)
    return max(codes)


def _show_report(
    path: str, faults: list[Fault], ignored: int, passed: bool, target: str | None
) -> None:
    for fault in faults:
        terminal.show_fault(fault)
    errors = sum(fault.severity == "error" for fault in faults)
    tally = [
        count(n, noun) for n, noun in ((errors, "error"), (len(faults) - errors, "warning")) if n
    ]
    if ignored:
        tally.append(f"{count(ignored, 'warning')} ignored")
    failure = "invalid" if errors else "fails --strict"
    if any(fault.code.startswith("target-") for fault in faults):  # so it has no other error
        failure = f"valid, but not for {target}"
    verdict = ("valid", "green") if passed else (failure, "bold red")
    detail = f" ({', '.join(tally)})" if tally else ""
    terminal.write(f"{path}: ", verdict, detail)
