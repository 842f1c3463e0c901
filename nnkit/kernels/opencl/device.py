"""The `cl` backend's device. Tensors stay on it from a call's inputs to its outputs."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from nnkit.graph.dtypes import Array
from nnkit.graph.model import Node
from nnkit.kernels.buffer import Contents
from nnkit.kernels.device import SLACK_BYTES, BoundTable, Device, LaunchTable
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits
from nnkit.kernels.opencl import pocl_link
from nnkit.kernels.opencl.discovery import FoundDevice, device_error, opencl
from nnkit.kernels.opencl.launcher import Launcher, Part
from nnkit.kernels.opencl.probe import abilities
from nnkit.kernels.opencl.programs import Programs
from nnkit.kernels.opencl.queue import Queue, QueuedBatch
from nnkit.support.errors import Fault, Unsupported, UsageError
from nnkit.support.fork_safety import require_own_opencl
from nnkit.support.hints import option
from nnkit.support.log import note, note_once
from nnkit.support.text import byte_size, quote, series

P = ParamSpec("P")
R = TypeVar("R")

GPU_ITEMS_PER_UNIT = 1024  # that keep a compute unit busy
ALIGNMENT = 128  # of OpenCL's largest type
COUNTER_BYTES = 64  # see `source/include/entry_opencl.h` and `pocl_link.cl`


@dataclass(eq=False)
class Memory:
    buffer: Any
    address: int = 0  # where the host holds it, if the device works on it in place


def takes_gpu_schedules(found: FoundDevice) -> bool:
    forced = os.environ.get("NNKIT_CL_SCHEDULES", "")
    if forced not in ("", "gpu", "cpu"):
        message = f"NNKIT_CL_SCHEDULES is {quote(forced)}"
        raise UsageError.of("usage", message, "set it to gpu or cpu, or leave it unset")
    return forced == "gpu" if forced else found.kind != "cpu"


@cache
def _open(found: FoundDevice, threads: int | None) -> Programs:
    """A context and its programs, which all sessions on the device share."""
    cl, handle = opencl(), found.handle
    if threads is not None and threads < handle.max_compute_units:
        with suppress(cl.Error):
            handle = handle.create_sub_devices([cl.device_partition_property.EQUALLY, threads])[0]
    return Programs(cl.Context([handle]), found)


def _calls_driver(method: Callable[P, R]) -> Callable[P, R]:
    """Make a device's method report the driver's errors, and refuse to run in a forked child."""

    @wraps(method)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> R:
        require_own_opencl()
        try:
            return method(*arguments, **keywords)
        except opencl().Error as error:
            name = cast("OpenClDevice", arguments[0]).name
            details = [line for line in str(error).splitlines() if line.strip()][:6]
            message = f"the OpenCL device {quote(name)} failed"
            raise device_error("device-error", message, details) from None

    return guarded


class OpenClDevice(Device[Memory]):
    """One session's queue on an OpenCL device. `threads` limits a CPU that can be divided."""

    @_calls_driver
    def __init__(self, found: FoundDevice, threads: int | None) -> None:
        super().__init__()
        self.name, self._cl, gpu = found.name, opencl(), takes_gpu_schedules(found)
        lanes, registers, in_place = abilities(found)
        self._programs = _open(found, threads if found.kind == "cpu" else None)
        self._queue = Queue(self._programs.context)
        self._handle = self._programs.context.devices[0]
        units = self._handle.max_compute_units
        if threads not in (None, units):
            note_once(f"{self.name} runs on its {units} compute units, whatever the thread count")
        self._is_gpu, self._in_place = gpu, in_place and not gpu
        self._chains: dict[frozenset[Kernel], Any] = {}
        self.target = DeviceTraits(lanes, registers, units)
        if gpu:
            self.target = DeviceTraits(1, registers, units * GPU_ITEMS_PER_UNIT, kind="gpu")
        self.threads, self._driver = self.target.workers, found.identity
        self._counters = self.allocate(COUNTER_BYTES * (1 + pocl_link.MAX_AT_ONCE * (units + 1)))

    @property
    def identity(self) -> str:
        return f"cl, {self._driver}, {self.target}"

    def report_fallback(self, nodes: Sequence[Node], new_kinds: list[str], allowed: bool) -> None:
        """The user has asked for this device, so work that leaves it gets a note or an error."""
        if not allowed:
            hint = f"leave out {option('fallback')} to run it on the CPU"
            first = {node.source.kind: node.label for node in reversed(nodes)}
            faults = [
                Fault("fallback", f"{x} has no OpenCL kernel for its types", hint, "error", x)
                for x in reversed(first.values())
            ]
            raise Unsupported(*faults)
        if new_kinds:
            note(f"{series(new_kinds, most=50)} ran on the CPU, for want of an OpenCL kernel")

    def allocate(self, size: int) -> Memory:
        return self.upload(size, Contents("", lambda raw: None))

    @_calls_driver
    def upload(self, size: int, contents: Contents) -> Memory:
        if size + SLACK_BYTES > (most := self._handle.max_mem_alloc_size):
            message = f"a tensor takes {byte_size(size)}, and {self.name} allows {byte_size(most)}"
            raise device_error("memory", message)
        room = np.zeros(size + SLACK_BYTES + ALIGNMENT, np.uint8)
        raw = room[-room.ctypes.data % ALIGNMENT :][: size + SLACK_BYTES]
        contents.fill(raw[:size])
        if self._in_place:
            return Memory(self._buffer(raw, self._cl.mem_flags.USE_HOST_PTR), raw.ctypes.data)
        return Memory(self._buffer(raw))

    def _buffer(self, array: Array, flags: int = 0) -> Any:
        flags = flags or self._cl.mem_flags.COPY_HOST_PTR
        return self._cl.Buffer(self._programs.context, flags, hostbuf=array)

    @_calls_driver
    def write(self, memory: Memory, array: Array, offset: int = 0) -> None:
        if array.size:
            raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self._queue.write(memory.buffer, raw, offset)

    @_calls_driver
    def read(self, reads: Iterable[tuple[Memory, Array, int]]) -> None:
        for memory, array, offset in reads:
            if array.size:
                self._queue.read(memory.buffer, array.reshape(-1).view(np.uint8), offset)
        self._queue.finish()

    def build(self, kernels: Sequence[Kernel], keys: Sequence[str] = ()) -> list[str]:
        """Does nothing: only `bind` knows whether the kernels are to share a program."""
        return []

    @_calls_driver
    def bind(self, table: LaunchTable, blocks: Sequence[Memory]) -> BoundTable:
        linked = self._link(table)
        self._programs.build(set(table.kernels) - linked, self._is_gpu)
        launcher = Launcher(self._programs, self._counters.buffer, self.target)
        addresses = table.addresses([block.address if block else 0 for block in blocks])
        buffers = [block and block.buffer for block in blocks]
        parts = launcher.parts(table, buffers, addresses, linked, self._chains.get(linked))
        return _QueuedTable(self.name, self._queue, parts, table, [*blocks, self._counters])

    def _link(self, table: LaunchTable) -> frozenset[Kernel]:
        """The kernels of the program that runs most of the launches in chains."""
        if not self._in_place or len(table.rows) < pocl_link.MIN_CHAINED:
            return frozenset()
        needed = frozenset(table.kernels)
        if len(self._chains) < pocl_link.MAX_LINKED and not any(map(needed.issubset, self._chains)):
            with suppress(self._cl.Error):  # a driver that cannot link runs single kernels
                self._chains[needed] = self._programs.linked(needed)
        return max([frozenset(), *self._chains], key=lambda known: len(known & needed))


class _QueuedTable(BoundTable):
    def __init__(
        self, name: str, queue: Queue, parts: list[Part], table: LaunchTable, held: list[Any]
    ) -> None:
        self.name, self._queue, self._parts = name, queue, parts
        self._launches, self._held = table.launches, held

    @_calls_driver
    def set_arguments(self, arguments: Array) -> None:
        self._batch = QueuedBatch([], [], self._launches, [self._held])
        for part in self._parts:
            part(self._batch, arguments)

    @_calls_driver
    def run(self) -> None:
        self._queue.launch(self._batch)
