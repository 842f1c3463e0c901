"""The program and its commands."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from nnkit import __version__
from nnkit.commands import bench, cache, compare, convert, devices, inspect, terminal, validate
from nnkit.commands.errors import as_program, guarded
from nnkit.commands.options import examples
from nnkit.commands.run import command as run
from nnkit.support.errors import UsageError
from nnkit.support.hints import called_by
from nnkit.support.log import note
from nnkit.support.text import quote, series, suggestion


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not (ctx.resilient_parsing or args[0].startswith("-")):
            hint = f"{suggestion(args[0], self.commands)}choose {series(self.commands, 'or')}"
            raise UsageError.of("usage", f"there is no command {quote(args[0])}", hint)
        return super().resolve_command(ctx, args)


class _Command(TyperCommand):
    """It tells the library which flags it has, and which were given.

    Its help shows arguments as the manual does: without braces, and without Python's types.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        given = Counter(self.make_parser(ctx).parse_args(ctx.meta["words"])[2])
        flags = {x: x.opts[0] for x in self.params if isinstance(x, TyperOption)}
        for parameter, flag in flags.items():
            if given[parameter] > 1 and not (parameter.multiple or parameter.is_flag):
                note(f"no effect from an earlier {flag}: it takes one value, and the last counts")
        used = [flag for parameter, flag in flags.items() if parameter in given]
        with called_by(terminal.command_line(flags.values(), used)):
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


app = typer.Typer(
    cls=_Commands,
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
    ("cache", cache),
):
    app.command(_name, cls=_Command, epilog=_module.EXAMPLES)(_module.command)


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
        raise _misuse(error) from None


def _misuse(error: typer.TyperException) -> UsageError:
    """In the words of nnkit's other messages."""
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


def main() -> NoReturn:
    as_program(partial(invoke, sys.argv[1:]), sys.argv[1:])
