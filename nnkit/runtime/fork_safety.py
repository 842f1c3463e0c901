"""Keep sessions usable in a forked child, or else say why they are not."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from nnkit.support.errors import Unsupported
from nnkit.support.log import holding, note

# A module that another thread is importing at a fork stays locked in the child for good. So a fork
# waits for any model that is being loaded or planned, but not for ever, lest they deadlock.
LONGEST_WAIT = 20  # seconds


class ForkSafeLock:
    """A lock that is free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _all_turns.add(self)


_all_turns: WeakSet[ForkSafeLock] = WeakSet()
_preparing = threading.RLock()
_inherited_opencl = False


@contextmanager
def preparing(*, quietly: bool = False) -> Iterator[list[str]]:
    """Around loading and planning. It collects their notes, and gives them at the end."""
    notes: list[str] = []
    try:
        with _preparing, holding() as notes:
            yield notes
    finally:
        for message in [] if quietly else notes:
            note(message)


def require_own_opencl() -> None:
    if _inherited_opencl:
        message = (
            "OpenCL would hang here, since this process was forked from one that had loaded it"
        )
        hint = (
            'spawn the workers instead, with multiprocessing.get_context("spawn"), '
            "or use the backend cpu"
        )
        raise Unsupported.of("forked", message, hint)


def _before_fork() -> None:
    _preparing.acquire(timeout=LONGEST_WAIT)


def _in_parent() -> None:
    try:
        _preparing.release()
    except RuntimeError:  # the wait had timed out
        return


def _in_child() -> None:
    global _preparing, _inherited_opencl
    _preparing, _inherited_opencl = threading.RLock(), "pyopencl" in sys.modules
    for turns in _all_turns:
        turns.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
