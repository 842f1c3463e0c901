"""The one place where a failure becomes a message and an exit code. It needs no typer."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

from nnkit.commands import terminal
from nnkit.commands.interrupts import stop_on_signals
from nnkit.support.errors import Error, Fault, Unsupported

BUG, INTERRUPTED, CLOSED_PIPE = 4, 130, 141

# A command, ready to run. It returns its exit code.
Action = Callable[[], int]


def as_program(action: Action, arguments: Sequence[str]) -> NoReturn:
    """Run a command as the whole life of this process."""
    stop_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    sys.exit(guarded(action, arguments))


def guarded(action: Action, arguments: Sequence[str]) -> int:
    """The command's exit code, with any failure reported as its `arguments` ask."""
    terminal.show_notes()
    try:
        try:
            return _attempt(action, arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return CLOSED_PIPE


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Starts each message with the record or the sample that it is about."""
    try:
        yield
    except Error as error:
        error.faults = [replace(f, message=f"{place}: {f.message}") for f in error.faults]
        raise


def _attempt(action: Action, arguments: Sequence[str]) -> int:
    try:
        return action()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception as error:
        faults, code = _explained(error, "--debug" in arguments)
    for fault in faults:
        terminal.show_fault(fault, to=sys.stderr)
    if "--json" in arguments:
        terminal.write_json(False, exit_code=code, faults=[fault.as_json() for fault in faults])
    return code


def _explained(error: Exception, debug: bool) -> tuple[list[Fault], int]:
    if isinstance(error, Error):
        return error.faults, error.exit_code
    if isinstance(error, MemoryError):
        return [Fault("memory", "there is not enough memory")], Unsupported.exit_code
    if debug:
        import traceback

        traceback.print_exception(error)
    message = f"this is a bug in nnkit: {type(error).__name__}: {error}"
    return [Fault("bug", message, "please report it, with the traceback that --debug shows")], BUG
