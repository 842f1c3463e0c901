"""Host memory, compiled kernels and the thread pool, as a `Device`."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from nnkit.graph.types import INT64, Array
from nnkit.kernels.cpu.compiler import Compiler
from nnkit.kernels.cpu.target import vector_target
from nnkit.kernels.device import Device, Launch
from nnkit.kernels.program import ENTRY, Kernel, source
from nnkit.kernels.timeline import RECORDING, Event
from nnkit.kernels.views import SLACK_BYTES, Buffer, Contents
from nnkit.support.machine import processor_name, usable_cores

ALIGNMENT = 64


@cache
def _pool_library(compiler: Compiler) -> ctypes.CDLL:
    library = compiler.load(Path(__file__).with_name("pool.c").read_text())
    library.pool_create.argtypes, library.pool_create.restype = [ctypes.c_int], ctypes.c_void_p
    library.pool_run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p]
    library.pool_run.restype = None
    return library


_pools: dict[int, int | None] = {}  # by thread count; all sessions share them
_entries: dict[tuple[Compiler, Kernel], int] = {}  # libraries are never unloaded

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # threads do not survive a fork


class CpuDevice(Device[Array]):
    """Raises Unsupported if the compiler turns out not to work."""

    def __init__(self, compiler: Compiler, threads: int) -> None:
        super().__init__()
        self.name, self.target = processor_name(), vector_target(compiler, threads)
        self._compiler, self._library = compiler, _pool_library(compiler)

    def allocate(self, size: int) -> Array:
        raw = np.zeros(size + SLACK_BYTES + ALIGNMENT, np.uint8)
        return raw[-raw.ctypes.data % ALIGNMENT :]

    def upload(self, size: int, contents: Contents) -> Array:
        if contents.exact and (data := contents.exact()).flags.c_contiguous and data.flags.aligned:
            return data.reshape(-1).view(np.uint8)
        memory = self.allocate(size)
        contents.fill(memory[:size])
        return memory

    def write(self, memory: Array, array: Array, offset: int = 0) -> None:
        np.ndarray(array.shape, array.dtype, memory.data, offset)[...] = array

    def read(self, memory: Array, array: Array, offset: int = 0) -> None:
        array[...] = np.ndarray(array.shape, array.dtype, memory.data, offset)

    def build(self, kernels: set[Kernel]) -> None:
        def load(kernel: Kernel) -> None:
            entry = getattr(self._compiler.load(source(kernel, "c")), ENTRY)
            _entries[self._compiler, kernel] = ctypes.cast(entry, ctypes.c_void_p).value or 0

        if missing := [kernel for kernel in kernels if (self._compiler, kernel) not in _entries]:
            with ThreadPoolExecutor(usable_cores()) as builders:
                list(builders.map(load, missing))

    def bind(
        self, launches: Sequence[Launch], memory: Mapping[Buffer, Array]
    ) -> Callable[[], None]:
        used = {view.buffer for launch in launches for view in launch.views}
        address = {buffer: memory[buffer].ctypes.data for buffer in used}
        rows = [launch.encoded(lambda v: address[v.buffer] + v.byte_offset) for launch in launches]
        arguments = np.array([value for row in rows for value in row], INT64)
        starts = accumulate((8 * len(row) for row in rows), initial=arguments.ctypes.data)
        steps = np.array(
            [
                (_entries[self._compiler, launch.kernel], start, launch.tasks)
                for launch, start in zip(launches, starts, strict=False)
            ],
            INT64,
        )
        threads = self.target.workers if any(launch.tasks > 1 for launch in launches) else 1
        library, first, count = self._library, steps.ctypes.data, len(steps)

        def run(_alive: object = (arguments, steps)) -> None:
            if threads not in _pools:
                _pools[threads] = library.pool_create(threads) if threads > 1 else None
            if (events := RECORDING.get()) is None:
                library.pool_run(_pools[threads], first, count, None)
                return
            stamps = np.zeros(count + 1, INT64)
            library.pool_run(_pools[threads], first, count, stamps.ctypes.data)
            for launch, (start, end) in zip(launches, pairwise(stamps.tolist()), strict=True):
                events.append(Event("kernel", start, end, launch.node, launch))

        return run
