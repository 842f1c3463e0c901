"""The program and its commands."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated, NoReturn

import typer

from nnkit import __version__
from nnkit.commands import bench, compare, convert, devices, inspect, run, terminal, validate
from nnkit.commands.failures import as_program, guarded
from nnkit.commands.options import examples
from nnkit.support.errors import UsageError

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


def invoke(arguments: Sequence[str]) -> int:
    """Parse one command line and run it. Wrong usage is raised as nnkit's own error."""
    try:
        return int(app(list(arguments), "nnkit", standalone_mode=False) or 0)
    except SystemExit as error:  # typer's own answer to a closed pipe, and to shell completion
        if isinstance(error.__context__, BrokenPipeError):
            raise error.__context__ from None
        raise
    except typer.Abort:
        raise KeyboardInterrupt from None
    except typer.TyperException as error:
        where = getattr(getattr(error, "ctx", None), "command_path", "nnkit")
        raise UsageError.of("usage", error.format_message(), f"see {where} --help") from None


def dispatch(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    return guarded(partial(invoke, arguments), arguments)


def main() -> NoReturn:
    as_program(partial(invoke, sys.argv[1:]), sys.argv[1:])
