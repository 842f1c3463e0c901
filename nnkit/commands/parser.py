"""Read a valid command line without typer, which takes longer to import than most commands run.

It follows typer's grammar and words no message: help, completion and every mistake go to typer.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnkit.commands.declaration import COMMANDS, Command, Parameter

# Python reads more forms than these, and need not agree with typer on them.
_NUMBERS = {int: r"[-+]?[0-9]{1,18}", float: r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"}


class ParsedLine(NamedTuple):
    command: Command
    values: dict[str, Any]  # of every parameter, by name
    given: Counter[str]  # how often the line holds each option


def parse(line: Sequence[str]) -> ParsedLine | None:
    """The command that a line asks for, with its values. None if typer has to read the line."""
    if not line or line[0] not in COMMANDS:
        return None
    command = Command(line[0])
    try:
        texts, positional = _split_options(command, line[1:])
        given = Counter({name: len(found) for name, found in texts.items()})
        texts |= _assign_arguments(command, positional)
        values = {x.name: _value(x, texts.get(x.name, [])) for x in command.parameters}
    except ValueError:
        return None
    return ParsedLine(command, values, given)


def _split_options(command: Command, line: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The texts that each option is given, by its parameter's name, and the words left over."""
    names = {flag: name for name, option in command.options.items() for flag in option.flags}
    texts: dict[str, list[str]] = {}
    positional: list[str] = []
    words = iter(line)
    for word in words:
        if word == "--":
            positional += words
        elif word == "-" or not word.startswith("-"):
            positional.append(word)
        else:
            flag, text = _split_flag(word)
            if flag not in names:
                raise ValueError(f"{flag} is unknown")
            if command.options[names[flag]].metavar is None:
                if text is not None:
                    raise ValueError(f"{flag} takes no value")
                text = ""
            elif text is None and (text := next(words, None)) is None:
                raise ValueError(f"{flag} lacks its value")
            texts.setdefault(names[flag], []).append(text)
    return texts, positional


def _split_flag(word: str) -> tuple[str, str | None]:
    """The flag, and any value that is attached to it, as in `--output=y.npy` or `-oy.npy`."""
    if word.startswith("--"):
        flag, equals, text = word.partition("=")
        return flag, text if equals else None
    return word[:2], word[2:] or None


def _assign_arguments(command: Command, words: list[str]) -> dict[str, list[str]]:
    """Each argument takes a word, and a list takes all that remain."""
    texts = {}
    for x in command.parameters:
        if x.name not in command.options:
            count = len(words) if x.is_list else 1
            texts[x.name], words = words[:count], words[count:]
    if words:
        raise ValueError("there are too many arguments")
    return texts


def _value(parameter: Parameter, texts: list[str]) -> Any:
    if not texts:
        if parameter.is_required:
            raise ValueError(f"{parameter.name} is missing")
        return parameter.default
    if parameter.is_list:
        return [_convert(parameter, text) for text in texts]
    return _convert(parameter, texts[-1])


def _convert(parameter: Parameter, text: str) -> Any:
    kind = parameter.value_type
    if kind is bool:
        return True
    if kind is Path and os.access(text, os.F_OK) and not os.access(text, os.R_OK):
        raise ValueError(f"{text} is not readable")
    if kind in _NUMBERS:
        minimum = getattr(parameter.declaration, "minimum", None)
        if not re.fullmatch(_NUMBERS[kind], text) or (minimum is not None and kind(text) < minimum):
            raise ValueError(f"{text} is no number in range")
    return kind(text)
