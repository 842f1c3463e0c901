"""Standard input and output, pipes and devices, as the places that a command line names."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nnkit.support.errors import UsageError
from nnkit.support.text import quote

STANDARD_INPUT = Path("/dev/stdin")
_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


class Slot(int):
    """Stands for a value that comes later. An inference reads its slots in rising order."""


def is_standard_output(target: str) -> bool:
    return target in _STANDARD_OUTPUT


def is_pipe_or_device(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.is_fifo() or path.is_char_device()
    return False


def check_binary_target(target: str, what: str, as_json: bool) -> None:
    """Binary data goes neither to a terminal nor into the middle of a JSON document."""
    if is_standard_output(target) and as_json:
        message = f"--json and {what} cannot share standard output"
        raise UsageError.of("usage", message, "name a file to write, or leave --json out")
    if sys.stdout.isatty() if is_standard_output(target) else _is_terminal(Path(target)):
        place = "standard output" if target == "-" else quote(target)
        message = f"{place} is a terminal, which is no place for {what}"
        raise UsageError.of("usage", message, "pipe or redirect it, or name a file")


def _is_terminal(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_char_device():
            with os.fdopen(
                os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb"
            ) as device:
                return device.isatty()
    return False


def check_standard_input(models: Iterable[str | None], arguments: Iterable[str] = ()) -> None:
    """It carries one model or the records of inputs, and a keyboard types neither."""
    uses = [*models].count("-") + any(a == "-" or a.endswith("=-") for a in arguments)
    if uses > 1:
        hint = "give the model as a file, or as a process substitution: <(cat model.onnx)"
        raise UsageError.of("usage", "standard input cannot carry a model and more besides", hint)
    if uses and sys.stdin.isatty():
        message = "- stands for standard input, which is a terminal"
        raise UsageError.of("usage", message, "pipe the data in, or name a file")
