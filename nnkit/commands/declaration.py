"""How a command declares its arguments and options, without importing typer.

A command is a function, and each of its parameters is `Annotated` with an `Argument` or an
`Option`. A parameter whose type is a NamedTuple stands for a group of those, one for each field.
`app.py` builds typer's commands from the declarations, and `parser.py` reads valid lines by them.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from nnkit.support.hints import Caller, called_by
from nnkit.support.log import note

# In the order of the help page. Each module has a function `command`, and a list of `EXAMPLES`.
COMMANDS = {
    "inspect": "inspect",
    "validate": "validate",
    "run": "run.command",
    "convert": "convert.command",
    "bench": "bench.command",
    "compare": "compare",
    "eval": "evaluate.command",
    "reduce": "reduce.command",
    "devices": "devices",
    "cache": "cache",
}


class Argument(NamedTuple):
    metavar: str
    help: str


class Option:
    """An option of a command.

    usage    Its flags, the long one first, and then the name of any value: "--output -o OUT".
    choices  What the shell offers for its value. The command itself checks the value.
    keyword  Its name in the library, where that is not the words of its long flag.
    """

    def __init__(
        self,
        usage: str,
        help: str,
        *,
        minimum: int | None = None,
        choices: Sequence[str] = (),
        keyword: str = "",
    ) -> None:
        words = usage.split()
        self.metavar = None if words[-1].startswith("-") else words.pop()
        self.flags, self.flag = words, words[0]
        self.help, self.minimum, self.choices = help, minimum, choices
        self.keyword = keyword or self.flag.removeprefix("--").replace("-", "_")


class Parameter(NamedTuple):
    """An argument or an option, with what the function's signature says of it."""

    name: str
    annotation: Any
    default: Any
    declaration: Argument | Option

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def is_list(self) -> bool:
        return any(get_origin(t) is list for t in (self.annotation, *get_args(self.annotation)))

    @property
    def value_type(self) -> Any:
        """The type of one value: `str` for `list[str] | None`."""
        found = self.annotation
        while get_args(found):
            found = get_args(found)[0]
        return found


# Every command has it. `errors.py` looks for it itself, since a failure may come before parsing.
_DEBUG = Parameter("debug", bool, False, Option("--debug", "Show the traceback of a bug in nnkit."))


class Command:
    def __init__(self, name: str) -> None:
        module = import_module(f"nnkit.commands.{COMMANDS[name]}")
        self.name, self.function, self.examples = name, module.command, module.EXAMPLES
        self.parameters = [*_parameters_of(self.function), _DEBUG]
        self.options = {
            x.name: x.declaration for x in self.parameters if isinstance(x.declaration, Option)
        }

    def run(self, values: Mapping[str, Any], given: Counter[str]) -> int:
        """Call the function and return its exit code.

        `values` has each parameter's value, and `given` says how often the line holds each option.
        """
        for x in self.parameters:
            if given[x.name] > 1 and not x.is_list and x.value_type is not bool:
                flag = self.options[x.name].flag
                note(f"no effect from an earlier {flag}: it takes one value, and the last counts")
        with called_by(self._caller([self.options[name] for name in given])):
            return int(_call(self.function, values))

    def _caller(self, given: list[Option]) -> Caller:
        """Tell the library which flags its messages can advise."""
        flags = {option.keyword: option.flag for option in self.options.values()}
        return Caller(flags, {option.keyword for option in given})


@cache
def _signature(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, eval_str=True).parameters


def _parameters_of(function: Callable[..., Any]) -> Iterator[Parameter]:
    for name, x in _signature(function).items():
        if get_origin(x.annotation) is Annotated:
            annotation, declaration = get_args(x.annotation)
            yield Parameter(name, annotation, x.default, declaration)
        else:
            yield from _parameters_of(x.annotation)


def _call(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    keywords = {
        name: values[name] if get_origin(x.annotation) is Annotated else _call(x.annotation, values)
        for name, x in _signature(function).items()
    }
    return function(**keywords)
