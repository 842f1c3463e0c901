"""The `cpu` backend's device: host memory, kernels compiled from C, and the thread pool.

A warm run imports this module, so what only compiling or profiling needs is imported late.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from nnkit.graph.dtypes import INT64, Array, dtype_named
from nnkit.kernels.cpu.cc import Compiler
from nnkit.kernels.cpu.libraries import find_kernel
from nnkit.kernels.cpu.thread_pool import CODES, PoolControl, PoolTable, pool_library
from nnkit.kernels.device import SLACK_BYTES, BoundTable, Device, Instruction, LaunchTable, Region
from nnkit.kernels.kernel import Kernel
from nnkit.support.disk_cache import digest
from nnkit.support.host import processor_name

if TYPE_CHECKING:
    from nnkit.kernels.buffer import Contents
    from nnkit.kernels.launch import DeviceTraits

ALIGNMENT = 64


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def aligned_zeros(size: int) -> Array:
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :]


class CpuDevice(Device[Array]):
    """Runs kernels in this process. Raises Unsupported if the compiler turns out not to work."""

    def __init__(self, compiler: Compiler, threads: int) -> None:
        super().__init__()
        self.name, self.threads = processor_name(), threads
        self._compiler, self._pool_library = compiler, pool_library(compiler)
        self.can_compile = compiler.is_installed
        self._keys: dict[Kernel, str] = {}  # of the kernels that are built

    @cached_property
    def target(self) -> DeviceTraits:  # type: ignore[override]
        return vector_target(self._compiler, self.threads)

    @property
    def identity(self) -> str:
        return f"cpu, {self._compiler.vectors}, {self.threads} threads"

    def allocate(self, size: int) -> Array:
        return aligned_zeros(size + SLACK_BYTES)

    def allocate_arena(self, sizes: Sequence[int]) -> list[Array]:
        """The slots are in one piece, which may get huge pages."""
        starts = list(accumulate((aligned(size + SLACK_BYTES) for size in sizes), initial=0))
        arena = aligned_zeros(starts[-1])
        return [arena[start:end] for start, end in pairwise(starts)]

    def upload(self, size: int, contents: Contents) -> Array:
        if contents.exact and (data := contents.exact()).flags.c_contiguous and data.flags.aligned:
            return data.reshape(-1).view(np.uint8)
        memory = self.allocate(size)
        contents.fill(memory[:size])
        return memory

    def mapped_constant(self, key: str, size: int, data: Array) -> Array:
        """Kernels read the mapping itself."""
        return data[: size + SLACK_BYTES]

    def write(self, memory: Array, array: Array, offset: int = 0) -> None:
        np.ndarray(array.shape, array.dtype, memory.data, offset)[...] = array

    def read(self, reads: Iterable[tuple[Array, Array, int]]) -> None:
        for memory, array, offset in reads:
            array[...] = np.ndarray(array.shape, array.dtype, memory.data, offset)

    # Every call goes through these two functions, so neither runs any Python code.

    def writer(self, region: Region, blocks: Sequence[Array]) -> Callable[[Array], None]:
        return partial(operator.setitem, _array(region, blocks), ...)

    def reader(
        self, regions: Sequence[Region], blocks: Sequence[Array]
    ) -> Callable[[], Iterable[Array]]:
        return partial(map, np.ndarray.copy, [_array(region, blocks) for region in regions])

    def build(self, kernels: Sequence[Kernel], keys: Sequence[str] = ()) -> list[str]:
        """The keys are digests of the sources, and so the same for every compiler."""
        keys, compiler = keys or [*map(_source_digest, kernels)], self._compiler
        by_key = dict(zip(keys, kernels, strict=True))
        if missing := {
            key: _c_source(x) for key, x in by_key.items() if not find_kernel(compiler, key)
        }:
            from nnkit.kernels.cpu.units import compile_kernels

            compile_kernels(compiler, missing)
        self._keys.update(zip(kernels, keys, strict=True))
        return list(keys)

    def bind(self, table: LaunchTable, blocks: Sequence[Array]) -> PoolTable:
        entries = np.array(
            [find_kernel(self._compiler, self._keys[x]) for x in table.kernels], INT64
        )
        used = set(table.pointers[:, 1].tolist())
        addresses = table.addresses(
            [x.ctypes.data if n in used else 0 for n, x in enumerate(blocks)]
        )
        if not table.launches:
            return PoolTable(self._pool_library, self.threads, table, entries, addresses)
        from nnkit.kernels.cpu.recording import RecordableTable

        return RecordableTable(self._pool_library, self.threads, table, entries, addresses)

    def bind_control(
        self,
        instructions: Sequence[Instruction],
        tables: Sequence[BoundTable],
        reads: Sequence[Region],
        blocks: Sequence[Array],
    ) -> PoolControl | None:
        own = [table for table in tables if isinstance(table, PoolTable)]
        if not all(name in CODES for name, *_ in instructions):
            return None
        places = [(blocks[x.block].ctypes.data, x.offset, x.dtype.itemsize) for x in reads]
        return PoolControl(self._pool_library, self.threads, instructions, own, places)


def _array(region: Region, blocks: Sequence[Array]) -> Array:
    return np.ndarray(region.shape, region.dtype, blocks[region.block].data, region.offset)


def _c_source(kernel: Kernel) -> str:
    from nnkit.kernels.codegen import source

    return source(kernel, "c")


@cache
def _source_digest(kernel: Kernel) -> str:
    return digest(_c_source(kernel))


def vector_target(compiler: Compiler, workers: int) -> DeviceTraits:
    """The traits of the CPU that a compiler builds for."""
    from nnkit.kernels.launch import DeviceTraits

    lanes, registers, dot_name, byte_pairs = compiler.vectors
    dot_input = dtype_named(dot_name) if dot_name else None
    return DeviceTraits(lanes, registers, workers, dot_input=dot_input, byte_pairs=byte_pairs)
