"""An OpenCL device, as a `Device`. Tensors stay on it from a call's inputs to its outputs."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from nnkit.graph.types import INT64, Array
from nnkit.kernels.device import Device, Launch, Target
from nnkit.kernels.opencl.commands import Command, Queue
from nnkit.kernels.opencl.discovery import Found, opencl
from nnkit.kernels.opencl.probe import vector_shape
from nnkit.kernels.program import ENTRY, Kernel, source
from nnkit.kernels.views import SLACK_BYTES, Buffer, Contents
from nnkit.support.errors import Unsupported
from nnkit.support.notes import note_once
from nnkit.support.text import byte_size, quote

GPU_GROUP = 64  # work-items
GPU_ITEMS_PER_UNIT = 256


@dataclass(eq=False)
class Memory:
    buffer: Any


@cache
def _open(handle: Any, threads: int | None) -> tuple[Any, dict[Kernel, Any]]:
    """A context and its programs, which all sessions on the device share."""
    cl = opencl()
    if threads is not None and threads < handle.max_compute_units:
        with suppress(cl.Error):
            handle = handle.create_sub_devices([cl.device_partition_property.EQUALLY, threads])[0]
    return cl.Context([handle]), {}


class OpenClDevice(Device[Memory]):
    def __init__(self, found: Found, threads: int | None) -> None:
        super().__init__()
        self.name, self._cl, self._is_cpu = found.name, opencl(), found.kind == "cpu"
        lanes, registers = vector_shape(found)
        with self._reported():
            self._context, self._programs = _open(found.handle, threads if self._is_cpu else None)
            self._queue = Queue(self._context)
        self._handle = self._context.devices[0]
        units = self._handle.max_compute_units
        if threads not in (None, units):
            note_once(f"{self.name} runs on its {units} compute units, whatever the thread count")
        self.target = Target(
            lanes, registers, units if self._is_cpu else units * GPU_ITEMS_PER_UNIT
        )
        self._counters = self._copied(np.zeros(16 * (units + 1), np.int32))

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            message = f"the OpenCL device {quote(self.name)} failed"
            details = [line for line in str(error).splitlines() if line.strip()][:6]
            raise Unsupported.of("device-error", message, "try --backend cpu", details) from None

    def allocate(self, size: int) -> Memory:
        return self.upload(size, Contents("", lambda raw: None))

    def upload(self, size: int, contents: Contents) -> Memory:
        if size + SLACK_BYTES > (most := self._handle.max_mem_alloc_size):
            message = f"a tensor takes {byte_size(size)}, and {self.name} allows {byte_size(most)}"
            raise Unsupported.of("memory", message, "try --backend cpu")
        raw = np.zeros(size + SLACK_BYTES, np.uint8)
        contents.fill(raw[:size])
        return Memory(self._copied(raw))

    def _copied(self, array: Array) -> Any:
        with self._reported():
            return self._cl.Buffer(self._context, self._cl.mem_flags.COPY_HOST_PTR, hostbuf=array)

    def write(self, memory: Memory, array: Array, offset: int = 0) -> None:
        if array.size:
            raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            enqueue = partial(self._cl.enqueue_copy, dst_offset=offset, is_blocking=False)
            with self._reported():
                self._queue.transfer(Command("write", enqueue, (memory.buffer, raw), size=raw.size))

    def read(self, memory: Memory, array: Array, offset: int = 0) -> None:
        self.read_all([(memory, array, offset)])

    def read_all(self, reads: Iterable[tuple[Memory, Array, int]]) -> None:
        with self._reported():
            for memory, array, offset in reads:
                if array.size:
                    raw = array.reshape(-1).view(np.uint8)
                    enqueue = partial(self._cl.enqueue_copy, src_offset=offset, is_blocking=False)
                    arguments = raw, memory.buffer
                    self._queue.transfer(Command("read", enqueue, arguments, size=raw.size))
            self._queue.finish()

    def build(self, kernels: set[Kernel]) -> None:
        exact = (
            self._cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT & self._handle.single_fp_config
        )
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        options += ["-DSHARE_TASKS"] * self._is_cpu
        for kernel in kernels - self._programs.keys():
            with self._reported(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                program = self._cl.Program(self._context, source(kernel, "opencl"))
                self._programs[kernel] = program.build(options)

    def _work_sizes(self, tasks: int) -> tuple[tuple[int], tuple[int] | None]:
        """Global and local. See `source/entry_opencl.h`. None leaves the groups to the driver."""
        if self._is_cpu:
            return (min(tasks, self.target.workers),), (1,)
        return (-(-tasks // GPU_GROUP) * GPU_GROUP,), None

    def bind(
        self, launches: Sequence[Launch], memory: Mapping[Buffer, Memory]
    ) -> Callable[[], None]:
        calls, tables = [], []
        for launch in launches:
            tables.append(self._copied(np.array(launch.encoded(lambda v: v.byte_offset), INT64)))
            with self._reported():
                kernel = self._cl.Kernel(self._programs[launch.kernel], ENTRY)
                buffers = [memory[view.buffer].buffer for view in launch.views]
                for position, buffer in enumerate([self._counters, tables[-1], *buffers]):
                    kernel.set_arg(position, buffer)
            arguments = kernel, *self._work_sizes(launch.tasks)
            calls.append(Command("kernel", self._cl.enqueue_nd_range_kernel, arguments, launch))

        def run(_alive: object = tables) -> None:
            with self._reported():
                self._queue.launch(calls)

        return run
