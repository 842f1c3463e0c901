"""The commands as typer sees them. It gives the help, the completion and the usage errors."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from nnkit import __version__
from nnkit.commands import terminal
from nnkit.commands.declaration import COMMANDS, Argument, Command, Parameter
from nnkit.commands.errors import guarded
from nnkit.support.errors import UsageError
from nnkit.support.text import quote, series, suggestion


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not (ctx.resilient_parsing or args[0].startswith("-")):
            hint = f"{suggestion(args[0], self.commands)}choose {series(self.commands, 'or')}"
            raise UsageError.of("usage", f"there is no command {quote(args[0])}", hint)
        return super().resolve_command(ctx, args)


class _Command(TyperCommand):
    """A command whose help shows arguments as the manual does: without braces or Python's types."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Count the options on the line, of which typer keeps only the values."""
        found = self.make_parser(ctx).parse_args(ctx.meta["words"])[2]
        ctx.meta["given"] = Counter(x.name for x in found if x.param_type_name == "option")
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = f"{parameter.param_type_name.title()}s"
                sections.setdefault(title, []).append((record[0].partition(" <")[0], record[1]))
        for title, rows in sorted(sections.items()):
            with formatter.section(title):
                formatter.write_dl(rows)


def _complete(choices: Sequence[str]) -> Callable[[str], list[str]]:
    """Offer the choices to the shell, also after a comma, as in `--backend cpu,cl`."""

    def complete(incomplete: str) -> list[str]:
        before, comma, _ = incomplete.rpartition(",")
        return [before + comma + choice for choice in choices]

    return complete


def _typer_parameter(parameter: Parameter) -> inspect.Parameter:
    name, annotation, default, declared = parameter
    if isinstance(declared, Argument):
        info = typer.Argument(metavar=declared.metavar, help=declared.help)
    else:
        info = typer.Option(
            *declared.flags,
            metavar=declared.metavar,
            help=declared.help,
            min=declared.minimum,
            autocompletion=_complete(declared.choices) if declared.choices else None,
        )
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=Annotated[annotation, info])


def _typer_function(command: Command) -> Callable[..., int]:
    """A function whose signature declares the command in typer's terms."""

    def function(context: typer.Context, **values: Any) -> int:
        return command.run(values, context.meta["given"])

    context = inspect.signature(function).parameters["context"]
    parameters = [context, *map(_typer_parameter, command.parameters)]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {x.name: x.annotation for x in parameters}
    function.__doc__ = command.function.__doc__
    return function


def _epilog(examples: Sequence[str]) -> str:
    """A help page's closing section. The backspace keeps its lines from being wrapped."""
    return "\n".join(["\b", "Examples:", *(f"  nnkit {line}" for line in examples)])


app = typer.Typer(
    cls=_Commands,
    name="nnkit",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_epilog(
        ["inspect model.onnx", "run model.tflite --random", "convert model.onnx model.circle"]
    ),
)
for _command in map(Command, COMMANDS):
    _register = app.command(_command.name, cls=_Command, epilog=_epilog(_command.examples))
    _register(_typer_function(_command))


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
        raise _as_usage_error(error) from None


def _as_usage_error(error: typer.TyperException) -> UsageError:
    """Put typer's complaint in the words of nnkit's other messages."""
    context, message, hint = getattr(error, "ctx", None), error.format_message(), ""
    where = context.command_path if context else "nnkit"
    if context and hasattr(error, "possibilities"):
        flag = vars(error)["option_name"]
        flags = [name for option in context.command.get_params(context) for name in option.opts]
        message = f"{where} has no option {quote(flag)}"
        hint = suggestion(flag, [name for name in flags if name.startswith("--")])
        if flag[1:2].isdigit():
            hint = "write a negative number as NAME=-1.5; "
    elif "extra argument" in message and where.endswith("convert"):
        hint = "give a sample with -i; "
    message = message.replace(": Input should", ": it should")
    return UsageError.of("usage", message, f"{hint}see {where} --help")


def dispatch(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    return guarded(partial(invoke, arguments), arguments)
