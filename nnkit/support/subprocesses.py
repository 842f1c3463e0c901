"""Run another program so that it, and all that it starts, can be stopped at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from nnkit.support.errors import UsageError
from nnkit.support.host import system
from nnkit.support.text import quote

if TYPE_CHECKING:
    from subprocess import CompletedProcess, Popen

TIMEOUT_VARIABLE, DEFAULT_SECONDS, MAX_SECONDS = "NNKIT_TIMEOUT", 60, 1_000_000
MAX_LINES, MAX_LINE_LENGTH = 8, 1000  # of a program's last words

_running: set[Popen[str]] = set()
_stopped = threading.Event()


def run_child(
    line: str | Sequence[str],
    text: str = "",
    *,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> CompletedProcess[str]:
    """`subprocess.run` with `text` as input and the output captured, in a new process group."""
    from subprocess import PIPE, CompletedProcess

    with system.start_group(
        line, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, encoding="utf-8", errors="replace"
    ) as child:
        _running.add(child)
        try:
            _halt_if_stopped()
            out, err = child.communicate(text, timeout)
            _halt_if_stopped()
        except BaseException:
            system.kill_group(child)
            raise
        finally:
            _running.discard(child)
    return CompletedProcess(line, child.returncode, out, err)


def time_limit() -> float:
    """The seconds after which another runtime, or a user's command, is taken to hang."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_SECONDS)
    with suppress(ValueError):
        if (seconds := float(text)) > 0:
            return min(seconds, MAX_SECONDS)
    message = f"{TIMEOUT_VARIABLE} must be a number of seconds above 0, not {quote(text)}"
    raise UsageError.of("usage", message)


def ending(status: int) -> str:
    """How a process ended, as a predicate: "exited with 1"."""
    cause = system.crash_cause(status)
    return f"was ended by {cause}" if cause else f"exited with {status}"


def last_lines(output: str) -> list[str]:
    """The end of what a program printed, short enough for a message."""
    lines = dict.fromkeys(filter(None, map(str.strip, output.splitlines())))
    return [line[:MAX_LINE_LENGTH] for line in [*lines][-MAX_LINES:]]


def _halt_if_stopped() -> None:
    """The caller must neither report a killed child as a failure, nor start the next one."""
    if _stopped.is_set():
        stop_children()
        threading.Event().wait()


def stop_children() -> None:
    """For a process that is about to end."""
    _stopped.set()
    for child in list(_running):
        system.kill_group(child)
