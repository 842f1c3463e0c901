"""Run another program so that it, and all that it starts, can be stopped at once."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import CompletedProcess

_groups: set[int] = set()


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
            out, err = child.communicate(text, timeout)
        except BaseException:
            _kill(child.pid)
            raise
        finally:
            _groups.discard(child.pid)
    return CompletedProcess(line, child.returncode, out, err)


def stop_children() -> None:
    for group in list(_groups):
        _kill(group)


def _kill(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
