"""Run another program so that it, and all that it starts, can be stopped at once."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import CompletedProcess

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
