"""Standard input and output, pipes and devices, as the places that a command line names."""

import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnkit.support.errors import UsageError
from nnkit.support.files import unwritable
from nnkit.support.host import system
from nnkit.support.text import quote

_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


class PendingValue(int):
    """Stands for a value from standard input. Its number is its place in each record."""


class _StandardOutput(io.FileIO):
    """Standard output that discards all writes after one fails, since Python flushes it at exit."""

    def isatty(self) -> bool:
        return system.is_terminal(self.fileno())

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if system.is_closed_pipe(error):
                raise BrokenPipeError(*error.args) from None
            raise unwritable(Path("/dev/stdout"), error) from None


def prepare_standard_streams() -> None:
    """Make a closed stream act as /dev/null, and escape text that does not fit the encoding.

    Standard output always gets a buffer: without one, as under `python -u`, a write that the
    system cuts short would lose data in silence.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(null, mode, errors="replace", closefd=False))
    system.prepare_streams()
    if not system.takes_bytes(sys.stdout.fileno()):
        return
    raw = _StandardOutput(sys.stdout.fileno(), "w", closefd=False)
    by_line = raw.isatty() or getattr(sys.stdout, "write_through", False)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(raw),
        sys.stdout.encoding,
        "backslashreplace",
        "\n",
        line_buffering=by_line,
    )


def is_standard_input(argument: str) -> bool:
    return argument == "-" or argument.endswith("=-")


def is_standard_output(target: str) -> bool:
    return target in _STANDARD_OUTPUT


def is_pipe_or_device(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.is_fifo() or path.is_char_device()
    return False


def check_free_of_json(target: str, what: str, as_json: bool) -> None:
    if is_standard_output(target) and as_json:
        message = f"--json and {what} cannot share standard output"
        raise UsageError.of("usage", message, "name a file to write, or leave --json out")


def check_binary_target(target: str, what: str, as_json: bool) -> None:
    """Refuse to write binary data to a terminal, or into the middle of a JSON document."""
    check_free_of_json(target, what, as_json)
    if sys.stdout.isatty() if is_standard_output(target) else _is_terminal(Path(target)):
        place = "standard output" if target == "-" else quote(target)
        message = f"{place} is a terminal, which is no place for {what}"
        raise UsageError.of("usage", message, "pipe or redirect it, or name a file")


def _is_terminal(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_char_device():
            with os.fdopen(system.open_device(path), "wb") as device:
                return system.is_terminal(device.fileno())
    return False


def check_standard_input(models: Iterable[str | None], arguments: Iterable[str] = ()) -> None:
    """Refuse a line that uses standard input twice, or at all when it is a terminal."""
    uses = [*models].count("-")
    if any(map(is_standard_input, arguments)):
        uses += 1  # all such inputs share one stream of records
    if uses > 1:
        hint = "give the model as a file, or as a process substitution: <(cat model.onnx)"
        raise UsageError.of("usage", "standard input cannot carry a model and more besides", hint)
    if uses and sys.stdin.isatty():
        message = "- stands for standard input, which is a terminal"
        raise UsageError.of("usage", message, "pipe the data in, or name a file")
