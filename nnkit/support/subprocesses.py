"""Run another program so that it, and all that it starts, can be stopped at once."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from nnkit.support.errors import UsageError
from nnkit.support.text import quote

if TYPE_CHECKING:
    from subprocess import CompletedProcess

TIMEOUT_VARIABLE, DEFAULT_SECONDS, MAX_SECONDS = "NNKIT_TIMEOUT", 60, 1_000_000
MAX_LINES, MAX_LINE_LENGTH = 8, 1000  # of a program's last words

_groups: set[int] = set()
_stopped = threading.Event()


def run_child(
    line: Sequence[str],
    text: str = "",
    *,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> CompletedProcess[str]:
    """`subprocess.run` with `text` as input and the output captured, in a new process group."""
    from subprocess import PIPE, CompletedProcess, Popen

    with Popen(
        line, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, errors="replace", process_group=0
    ) as child:
        _groups.add(child.pid)
        try:
            _halt_if_stopped()
            out, err = child.communicate(text, timeout)
            _halt_if_stopped()
        except BaseException:
            _kill(child.pid)
            raise
        finally:
            _groups.discard(child.pid)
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
    if status >= 0:
        return f"exited with {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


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
    for group in list(_groups):
        _kill(group)


def _kill(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
