"""nnkit validate"""

import sys
from typing import Annotated

from typer import Argument, Option

from nnkit.commands import completion, options, terminal
from nnkit.commands.stdio import check_standard_input
from nnkit.support.errors import Error, Fault
from nnkit.support.text import count

EXAMPLES = options.examples(
    "validate model.onnx",
    "validate models/*.tflite --strict",
    "validate model.onnx --shape batch=4 --backend cl",
)


def command(
    models: Annotated[list[str], Argument(metavar="MODEL", help="One or more model files.")],
    shape: options.Shapes = None,
    backend: Annotated[
        str | None,
        Option(
            "--backend",
            metavar="B",
            help="Also say what would fall back or not run on it.",
            autocompletion=completion.backends,
        ),
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    lenient: options.Lenient = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> int:
    """Find every fault in each model, without running it. Exit 1 if there is one."""
    from nnkit.kernels.names import check_backend
    from nnkit.validation.validate import validate

    if backend is not None:
        check_backend(backend)
    check_standard_input(models)
    results, codes = [], []
    for path in models:
        try:
            report = validate(path, shapes=shape, backend=backend, lenient=lenient)
            faults, code, judged = (
                report.faults,
                int(not report.ok or (strict and bool(report.faults))),
                True,
            )
        except Error as error:  # such as a missing file, which must not stop the others
            faults, code, judged = error.faults, error.exit_code, False
        codes.append(code)
        results.append({"path": path, "ok": not code, "faults": [f.as_json() for f in faults]})
        if not (judged and as_json):
            for fault in faults:
                terminal.show_fault(fault, None if judged else sys.stderr)
        if judged and not as_json:
            _show_verdict(path, faults, passed=not code)
    if as_json:
        every = [fault for result in results for fault in result["faults"]]  # type: ignore[attr-defined]
        terminal.write_json(not any(codes), exit_code=max(codes), faults=every, models=results)
    return max(codes)


def _show_verdict(path: str, faults: list[Fault], passed: bool) -> None:
    errors = sum(fault.severity == "error" for fault in faults)
    tally = [
        count(n, noun) for n, noun in ((errors, "error"), (len(faults) - errors, "warning")) if n
    ]
    verdict = "valid" if passed else "invalid" if errors else "fails --strict"
    detail = f" ({', '.join(tally)})" if tally else ""
    terminal.write(f"{path}: ", (verdict, "green" if passed else "bold red"), detail)
