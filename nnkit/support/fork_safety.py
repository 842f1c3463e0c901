"""Keep sessions usable in a forked child, or else say why they are not."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

from nnkit.support.errors import Unsupported
from nnkit.support.log import holding, note

# A module that another thread is importing at a fork stays locked in the child for good. So a fork
# waits for the threads that are loading or planning a model, but not for ever, lest they deadlock.
MAX_WAIT_SECONDS = 20


class ForkSafeLock:
    """A lock that is free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _locks.add(self)


_locks: WeakSet[ForkSafeLock] = WeakSet()
_preparing: dict[int, threading.Event] = {}  # by thread: an event that it sets when it is done
_forking = threading.RLock()  # held during a fork, so that no further thread starts to prepare
_inherited_opencl = False


@contextmanager
def preparing(*, quietly: bool = False) -> Iterator[list[str]]:
    """Mark a block that loads or plans a model. Any number of threads may be in such blocks.

    The block's notes are collected in a list, and given at its end unless `quietly` is set.
    """
    notes: list[str] = []
    thread, done = threading.get_ident(), threading.Event()
    try:
        if thread not in _preparing:  # else an outer block has done this
            with _forking:
                _preparing[thread] = done
        with holding() as notes:
            yield notes
    finally:
        if _preparing.get(thread) is done:
            del _preparing[thread]
            done.set()
        if not quietly:
            for message in notes:
                note(message)


def require_own_opencl() -> None:
    """Raise Unsupported in a process that has inherited OpenCL through a fork."""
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
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    _forking.acquire(timeout=MAX_WAIT_SECONDS)
    for thread, done in _preparing.copy().items():
        if thread != threading.get_ident():
            done.wait(deadline - time.monotonic())


def _in_parent() -> None:
    with suppress(RuntimeError):  # the wait for it had timed out
        _forking.release()


def _in_child() -> None:
    global _forking, _inherited_opencl
    _forking, _inherited_opencl = threading.RLock(), "pyopencl" in sys.modules
    _preparing.clear()
    for each in _locks:
        each.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
