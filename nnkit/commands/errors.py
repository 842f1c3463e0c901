"""The one place where a failure becomes a message and an exit code. It needs no typer."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from nnkit.commands import terminal
from nnkit.support.errors import Error, Fault, Unsupported

BUG, INTERRUPTED, CLOSED_PIPE = 4, 130, 141

# A command, ready to run. It returns its exit code.
Action = Callable[[], int]


def guarded(action: Action, arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. A failure is reported as its `arguments` ask."""
    terminal.show_notes()
    try:
        return _attempt(action, arguments)
    except BrokenPipeError:
        with suppress(OSError, Error):
            sys.stdout.flush()
        if sys.stderr is sys.__stderr__:  # it may be the closed one, and is flushed again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        return CLOSED_PIPE


def _attempt(action: Action, arguments: Sequence[str]) -> int:
    try:
        try:
            return action()
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception as error:
        faults, code = _explain(error, "--debug" in arguments)
    for fault in faults:
        terminal.show_fault(fault, to=sys.stderr)
    if "--json" in arguments:
        with suppress(Error):  # a full disk
            terminal.write_json(False, exit_code=code, faults=[f.as_json() for f in faults])
            sys.stdout.flush()
    return code


def _explain(error: Exception, debug: bool) -> tuple[list[Fault], int]:
    if isinstance(error, Error):
        return error.faults, error.exit_code
    if isinstance(error, MemoryError):
        return [Fault("memory", "there is not enough memory")], Unsupported.exit_code
    if debug:
        import traceback

        traceback.print_exception(error)
    message = f"this is a bug in nnkit: {type(error).__name__}: {error}"
    return [Fault("bug", message, "please report it, with the traceback that --debug shows")], BUG
