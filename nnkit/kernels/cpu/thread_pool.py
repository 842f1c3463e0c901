"""Run launches in the native thread pool of `thread_pool.c`."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.kernels.cpu.cc import Compiler

PACE_WORDS = 5  # of `Pace` in thread_pool.c, whose first says that the job now runs on one thread

_pools: dict[int, int | None] = {}  # by thread count; each makes spares when it is busy

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # threads do not survive a fork


@cache
def pool_library(compiler: Compiler) -> ctypes.CDLL:
    """The compiled pool. Raises Unsupported if the compiler turns out not to work."""
    library = compiler.load(Path(__file__).with_name("thread_pool.c").read_text())
    library.pool_create.argtypes, library.pool_create.restype = [ctypes.c_int], ctypes.c_void_p
    for run in (library.pool_run, library.pool_run_paced):
        run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p]
        run.restype = None
    return library


class PoolJob:
    """Launches that the pool runs in one native call.

    entries    The address of each launch's kernel.
    arguments  Those of all the launches, with addresses. The caller keeps that memory alive.
    starts     Where each launch's arguments start. The first is its number of tasks.
    """

    def __init__(
        self, library: ctypes.CDLL, threads: int, entries: Array, arguments: Array, starts: Array
    ) -> None:
        tasks = arguments[starts]
        steps = np.empty((len(starts), 3), np.int64)  # an array of `Step`
        steps[:, 0], steps[:, 2] = entries, tasks
        steps[:, 1] = arguments.ctypes.data + arguments.itemsize * starts
        self._library, self._held = library, (arguments, steps)
        self._threads = threads if (tasks > 1).any() else 1
        self._run_paced, self._pace = library.pool_run_paced, (ctypes.c_int64 * PACE_WORDS)()
        self._first, self._count = ctypes.c_void_p(steps.ctypes.data), ctypes.c_int64(len(steps))

    def run(self) -> None:
        pool = _pools[self._threads] if self._threads in _pools else self._pool()
        self._run_paced(pool, self._first, self._count, self._pace)

    def run_timed(self) -> list[int]:
        """Run, and give the time of the start and then that of each launch's end."""
        times = (ctypes.c_int64 * (self._count.value + 1))()
        pool = None if self._pace[0] else self._pool()
        self._library.pool_run(pool, self._first, self._count, times)
        return list(times)

    def _pool(self) -> int | None:
        if (threads := self._threads) not in _pools:
            _pools.setdefault(threads, self._library.pool_create(threads) if threads > 1 else None)
        return _pools[threads]
