"""Run launches in the thread pool of `pool.c`. A plan from the cache needs no more than this."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnkit.kernels.cpu.cc import Compiler, cached_library

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array

ALIGNMENT = 64
PACE_WORDS = 5  # of `Pace` in pool.c, whose first says that the plan now runs on one thread

_pools: dict[int, int | None] = {}  # by thread count; all sessions share them
_entries: dict[str, int] = {}  # by the library's key; none is ever unloaded

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # threads do not survive a fork


@cache
def pool_library(compiler: Compiler) -> ctypes.CDLL:
    """Raises Unsupported if the compiler turns out not to work."""
    library = compiler.load(Path(__file__).with_name("thread_pool.c").read_text())
    library.pool_create.argtypes, library.pool_create.restype = [ctypes.c_int], ctypes.c_void_p
    for run in (library.pool_run, library.pool_run_paced):
        run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p]
        run.restype = None
    return library


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def aligned_zeros(size: int) -> Array:
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :]


def load_kernel(key: str, library: ctypes.CDLL | None = None) -> bool:
    """Make a kernel ready to launch. Without a library, it says whether the cache has one."""
    if key not in _entries and (library := library or cached_library(key)):
        _entries[key] = ctypes.cast(library.entry, ctypes.c_void_p).value or 0
    return key in _entries


class Batch:
    """Launches as plain numbers, which mean the same in any process.

    kernels    The keys of their libraries.
    steps      A row for each launch: its kernel, where its arguments start, and its tasks.
    arguments  Those of all the launches, with an offset wherever an address belongs.
    places     A row for each such offset: its position, and the number of its buffer.
    """

    def __init__(self, kernels: list[str], steps: Array, arguments: Array, places: Array) -> None:
        self.kernels, self.steps, self.arguments, self.places = kernels, steps, arguments, places


class BoundBatch:
    """A batch with addresses. Its kernels must be loaded, and the caller keeps its memory alive."""

    def __init__(
        self, batch: Batch, addresses: Sequence[int], compiler: Compiler, workers: int
    ) -> None:
        self._arguments, self._steps = arguments, steps = batch.arguments.copy(), batch.steps.copy()
        arguments[batch.places[:, 0]] += np.array(addresses, np.int64)[batch.places[:, 1]]
        steps[:, 0] = np.array([_entries[key] for key in batch.kernels], np.int64)[steps[:, 0]]
        steps[:, 1] = arguments.ctypes.data + arguments.itemsize * steps[:, 1]
        self._threads = workers if (steps[:, 2] > 1).any() else 1
        library = pool_library(compiler)
        self._create, self._run = library.pool_create, library.pool_run
        self._run_paced, self._pace = library.pool_run_paced, (ctypes.c_int64 * PACE_WORDS)()
        self._first, self._count = ctypes.c_void_p(steps.ctypes.data), ctypes.c_int64(len(steps))

    def run(self, stamps: int | None = None) -> None:
        """`stamps` is the address of room for the time of the start, and of each launch's end."""
        if (threads := self._threads) not in _pools:
            _pools[threads] = self._create(threads) if threads > 1 else None
        if stamps is None:
            self._run_paced(_pools[threads], self._first, self._count, self._pace)
        else:
            self._run(None if self._pace[0] else _pools[threads], self._first, self._count, stamps)
