"""Run tables of launches, and loops over them, through `thread_pool.c` and `control.c`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnkit.graph.sizes.operations import NATIVE_OPERATIONS
from nnkit.kernels.cpu.libraries import load_library
from nnkit.kernels.device import BoundTable, Instruction, LaunchTable
from nnkit.support.host import system

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.kernels.cpu.cc import Compiler

PACE_WORDS = 5  # of `Pace` in thread_pool.c
FINISHED = -1
CODES = {
    name: n for n, name in enumerate([*NATIVE_OPERATIONS, "read", "run", "jump_unless", "require"])
}

_pools: dict[int, int | None] = {}  # by thread count; each makes spares when it is busy

system.after_fork(_pools.clear)  # threads do not survive a fork


def pool_source() -> str:
    here = Path(__file__)
    parts = system.threads_header, here.with_name("thread_pool.c"), here.with_name("control.c")
    return "\n".join(part.read_text() for part in parts)


@cache
def pool_library(compiler: Compiler) -> ctypes.CDLL:
    """The compiled pool. Raises Unsupported if the compiler turns out not to work."""
    library = load_library(compiler, pool_source())
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.pool_create.argtypes, library.pool_create.restype = [ctypes.c_int], pointer
    library.table_run.argtypes, library.table_run.restype = [pointer] * 3, None
    library.control_run.argtypes, library.control_run.restype = [pointer, pointer, number], number
    return library


def _pool(library: ctypes.CDLL, threads: int) -> int | None:
    if threads not in _pools:
        _pools.setdefault(threads, library.pool_create(threads) if threads > 1 else None)
    return _pools[threads]


def _words(*fields: int | Array) -> Array:
    """A C struct of numbers and of the addresses of arrays, which the caller keeps alive."""
    return np.array([x if isinstance(x, int) else x.ctypes.data for x in fields], np.int64)


class PoolTable(BoundTable):
    """Launches that the pool runs in one native call.

    entries    The address of each of the table's kernels.
    addresses  For each argument, the address that it is an offset from, or 0.
    """

    def __init__(
        self,
        library: ctypes.CDLL,
        threads: int,
        table: LaunchTable,
        entries: Array,
        addresses: Array,
    ) -> None:
        self._library, self._threads, self._run = library, threads, library.table_run
        self._arguments, self._addresses = np.zeros_like(addresses), addresses
        kernels, starts, _ = table.rows.T
        steps = np.zeros((len(starts), 3), np.int64)  # an array of `Step`
        steps[:, 0] = entries[kernels]
        steps[:, 1] = self._arguments.ctypes.data + addresses.itemsize * starts
        in_loop = np.ascontiguousarray(table.in_loop)
        fields = steps, len(steps), self._arguments, addresses, in_loop, len(in_loop)
        self.struct, self._held = _words(*fields, *[0] * PACE_WORDS), (steps, in_loop)
        self._pointer = ctypes.c_void_p(self.struct.ctypes.data)
        self._count = len(steps)

    def set_arguments(self, arguments: Array) -> None:
        np.add(arguments, self._addresses, out=self._arguments)

    def run(self) -> None:
        threads = self._threads
        pool = _pools[threads] if threads in _pools else _pool(self._library, threads)
        self._run(pool, self._pointer, None)

    def run_timed(self) -> list[int]:
        """Run, and give the time of the start and then that of each launch's end."""
        times = (ctypes.c_int64 * (self._count + 1))()
        self._run(_pool(self._library, self._threads), self._pointer, times)
        return list(times)


class PoolControl:
    """A plan's instructions, which run its tables in native code.

    `reads` has, for each, the address of its block, the register of its offset, and its bytes.
    """

    def __init__(
        self,
        library: ctypes.CDLL,
        threads: int,
        instructions: Sequence[Instruction],
        tables: Sequence[PoolTable],
        reads: Sequence[tuple[int, int, int]],
    ) -> None:
        self._library, self._threads, self._tables = library, threads, tables
        code = np.array([(CODES[name], *operands) for name, *operands in instructions], np.int64)
        self._held = code, _words(*(table.struct for table in tables)), np.array(reads, np.int64)
        self._struct = _words(code, len(code), 0, *self._held[1:])
        self._pointer = ctypes.c_void_p(self._struct.ctypes.data)

    def set_registers(self, registers: Array) -> None:
        self._registers, self._struct[2] = registers, registers.ctypes.data

    def run(self) -> bool:
        """Run to the end, or return False at a guard that fails."""
        pool, at = _pool(self._library, self._threads), 0
        while at >= 0:
            at = self._library.control_run(pool, self._pointer, at)
        return bool(at == FINISHED)
