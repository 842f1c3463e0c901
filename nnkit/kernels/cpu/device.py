"""Host memory, compiled kernels and the thread pool, as a `Device`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from nnkit.graph.dtypes import INT8, INT16, INT64, UINT8, Array
from nnkit.graph.timeline import RECORDING, Event
from nnkit.kernels.buffer import SLACK_BYTES, Buffer, Contents, View
from nnkit.kernels.codegen import Kernel, source
from nnkit.kernels.cpu.cc import Compiler
from nnkit.kernels.cpu.thread_pool import (
    Batch,
    BoundBatch,
    aligned_zeros,
    load_kernel,
    pool_library,
)
from nnkit.kernels.launch import Device, DeviceTraits, Launch
from nnkit.support.host import processor_name, usable_cores
from nnkit.support.parallel import in_parallel
from nnkit.support.progress import progress


@cache
def _key(compiler: Compiler, kernel: Kernel) -> str:
    return compiler.key(source(kernel, "c"))


class _Place(int):
    """An offset among a launch's arguments, which knows the number of its buffer."""

    buffer: int


class Bound:
    """Runs launches. `batch` is what the cache keeps of them, and numbers these `buffers`."""

    def __init__(
        self, launches: Sequence[Launch], batch: Batch, buffers: list[Buffer], bound: BoundBatch
    ) -> None:
        self._launches, self.batch, self.buffers = launches, batch, buffers
        self.unrecorded = bound.run  # it holds no node, and so none of their constants

    def __call__(self) -> None:
        if (events := RECORDING.get()) is None:
            return self.unrecorded()
        stamps = np.zeros(len(self._launches) + 1, INT64)
        self.unrecorded(stamps.ctypes.data)
        for launch, (start, end) in zip(self._launches, pairwise(stamps.tolist()), strict=True):
            events.append(Event("kernel", start, end, launch.node, launch))
        return None


class CpuDevice(Device[Array]):
    """Raises Unsupported if the compiler turns out not to work."""

    def __init__(self, compiler: Compiler, threads: int) -> None:
        super().__init__()
        self.name, self.target = processor_name(), vector_target(compiler, threads)
        self._compiler = compiler
        pool_library(compiler)

    def allocate(self, size: int) -> Array:
        return aligned_zeros(size + SLACK_BYTES)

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
        def compile_one(text: str) -> None:
            load_kernel(self._compiler.key(text), self._compiler.load(text))
            advance()

        missing = {source(k, "c") for k in kernels if not load_kernel(_key(self._compiler, k))}
        if missing:
            longest_first = sorted(missing, key=len, reverse=True)
            with progress("compiling kernels", len(missing)) as advance:
                in_parallel([partial(compile_one, text) for text in longest_first], usable_cores())

    def bind(
        self, launches: Sequence[Launch], memory: Mapping[Buffer, Array]
    ) -> Callable[[], None]:
        batch, buffers = self._encoded(launches)
        addresses = [memory[buffer].ctypes.data for buffer in buffers]
        bound = BoundBatch(batch, addresses, self._compiler, self.target.workers)
        return Bound(launches, batch, buffers, bound)

    def _encoded(self, launches: Sequence[Launch]) -> tuple[Batch, list[Buffer]]:
        buffers: dict[Buffer, int] = {}
        kernels: dict[Kernel, int] = {}

        def place(view: View) -> int:
            offset = _Place(view.byte_offset)
            offset.buffer = buffers.setdefault(view.buffer, len(buffers))
            return offset

        steps, arguments = [], list[int]()
        for launch in launches:
            kernel = kernels.setdefault(launch.kernel, len(kernels))
            steps.append((kernel, len(arguments), launch.tasks))
            arguments += launch.encoded(place)
        places = [(at, value.buffer) for at, value in enumerate(arguments) if type(value) is _Place]
        batch = Batch(
            [_key(self._compiler, kernel) for kernel in kernels],
            np.array(steps, INT64).reshape(-1, 3),
            np.array(arguments, INT64),
            np.array(places, INT64).reshape(-1, 2),
        )
        return batch, list(buffers)


def vector_target(compiler: Compiler, workers: int) -> DeviceTraits:
    has = compiler.defines
    if has("__aarch64__"):
        return DeviceTraits(
            4, 32, workers, dot_input=INT8 if has("__ARM_FEATURE_DOTPROD") else None
        )
    is_wide = has("__AVX512BW__") and has("__AVX512VL__")
    dot_input = UINT8 if (is_wide and has("__AVX512VNNI__")) or has("__AVXVNNI__") else INT16
    if is_wide:
        return DeviceTraits(16, 32, workers, dot_input=dot_input)
    return DeviceTraits(8 if has("__AVX__") else 4, 16, workers, dot_input=dot_input)
