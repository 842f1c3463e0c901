"""The `cpu` backend's device: host memory, kernels compiled from C, and the thread pool.

A warm run imports this module, so what only compiling or profiling needs is imported late.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from nnkit.graph.dtypes import INT8, INT16, INT64, UINT8, Array
from nnkit.kernels.cpu.cc import Compiler
from nnkit.kernels.cpu.libraries import cached_library, library_key, load_library
from nnkit.kernels.cpu.thread_pool import CODES, PoolControl, PoolTable, pool_library
from nnkit.kernels.device import SLACK_BYTES, BoundTable, Device, Instruction, LaunchTable, Region
from nnkit.kernels.kernel import Kernel
from nnkit.support.host import processor_name, usable_cores

if TYPE_CHECKING:
    from nnkit.kernels.buffer import Contents
    from nnkit.kernels.launch import DeviceTraits

ALIGNMENT = 64

_entries: dict[str, int] = {}  # each kernel's address, by its library's key; none is ever unloaded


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
        self._keys: dict[Kernel, str] = {}  # of the kernels that are built

    @cached_property
    def target(self) -> DeviceTraits:  # type: ignore[override]
        return vector_target(self._compiler, self.threads)

    @property
    def identity(self) -> str:
        return f"cpu, {self._compiler.identity}, {self.threads} threads"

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
        keys = keys or [_library_key(self._compiler, kernel) for kernel in kernels]
        by_kernel = dict(zip(kernels, keys, strict=True))
        if missing := {_c_source(k) for k, key in by_kernel.items() if not _load_entry(key)}:
            self._compile(missing)
        self._keys.update(by_kernel)
        return list(keys)

    def _compile(self, sources: set[str]) -> None:
        from nnkit.support.parallel import in_parallel
        from nnkit.support.progress import progress

        def compile_one(text: str) -> None:
            _load_entry(library_key(self._compiler, text), load_library(self._compiler, text))
            advance()

        longest_first = sorted(sources, key=len, reverse=True)
        with progress("compiling kernels", len(sources)) as advance:
            in_parallel([partial(compile_one, text) for text in longest_first], usable_cores())

    def bind(self, table: LaunchTable, blocks: Sequence[Array]) -> PoolTable:
        entries = np.array([_entries[self._keys[kernel]] for kernel in table.kernels], INT64)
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
def _library_key(compiler: Compiler, kernel: Kernel) -> str:
    return library_key(compiler, _c_source(kernel))


def _load_entry(key: str, library: ctypes.CDLL | None = None) -> bool:
    """Make a kernel ready to launch. Without a library, it says whether the cache has one."""
    if key not in _entries and (library := library or cached_library(key)):
        _entries[key] = ctypes.cast(library.entry, ctypes.c_void_p).value or 0
    return key in _entries


def vector_target(compiler: Compiler, workers: int) -> DeviceTraits:
    """The traits of the CPU that a compiler builds for, from its predefined macros."""
    from nnkit.kernels.launch import DeviceTraits

    has = compiler.defines
    if has("__aarch64__"):
        dot_input = INT8 if has("__ARM_FEATURE_DOTPROD") else None
        return DeviceTraits(4, 32, workers, dot_input=dot_input)
    is_wide = has("__AVX512BW__") and has("__AVX512VL__")
    has_vnni = (is_wide and has("__AVX512VNNI__")) or has("__AVXVNNI__")
    lanes = 16 if is_wide else 8 if has("__AVX__") else 4
    return DeviceTraits(
        lanes, 32 if is_wide else 16, workers, dot_input=UINT8 if has_vnni else INT16
    )
