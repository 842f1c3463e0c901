"""The program: its commands, and the one place where a failure becomes an exit code."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from nnkit import __version__
from nnkit.commands import bench, compare, convert, devices, inspect, run, terminal, validate
from nnkit.commands.options import examples
from nnkit.support.errors import Error, Fault, Unsupported, UsageError

BUG, INTERRUPTED, CLOSED_PIPE = 4, 130, 141

app = typer.Typer(
    name="nnkit",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "inspect model.onnx", "run model.tflite --random", "convert model.onnx model.circle"
    ),
)
for _name, _module in (
    ("inspect", inspect),
    ("validate", validate),
    ("run", run),
    ("convert", convert),
    ("bench", bench),
    ("compare", compare),
    ("devices", devices),
):
    app.command(_name, epilog=_module.EXAMPLES)(_module.command)


@app.callback(invoke_without_command=True)
def program(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Inspect, validate, run, convert and benchmark ONNX, Circle and TFLite models."""
    if version:
        terminal.write(f"nnkit {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        sys.stderr.write(context.get_help() + "\n")
        raise typer.Exit(UsageError.exit_code)


def dispatch(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    terminal.show_notes()
    try:
        try:
            return _attempt(arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        return _closed_pipe()


def _attempt(arguments: Sequence[str]) -> int:
    try:
        return int(app(list(arguments), "nnkit", standalone_mode=False) or 0)
    except SystemExit as error:  # typer's own answer to a closed pipe, and to shell completion
        if isinstance(error.__context__, BrokenPipeError):
            return _closed_pipe()
        raise
    except (typer.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except Exception as error:
        faults, code = _explained(error, arguments)
    for fault in faults:
        terminal.show_fault(fault, to=sys.stderr)
    if "--json" in arguments:
        terminal.write_json(False, exit_code=code, faults=[fault.as_json() for fault in faults])
    return code


def _explained(error: Exception, arguments: Sequence[str]) -> tuple[list[Fault], int]:
    if isinstance(error, Error):
        return error.faults, error.exit_code
    if isinstance(error, typer.TyperException):
        where = getattr(getattr(error, "ctx", None), "command_path", "nnkit")
        return [Fault("usage", error.format_message(), f"see {where} --help")], UsageError.exit_code
    if isinstance(error, MemoryError):
        return [Fault("memory", "there is not enough memory")], Unsupported.exit_code
    if "--debug" in arguments:
        import traceback

        traceback.print_exception(error)
    message = f"this is a bug in nnkit: {type(error).__name__}: {error}"
    return [Fault("bug", message, "please report it, with the traceback that --debug shows")], BUG


def _closed_pipe() -> int:
    """End quietly. Python flushes standard output once more as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return CLOSED_PIPE


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    sys.exit(dispatch(sys.argv[1:]))
