"""The `cl` backend's device. Tensors stay on it from a call's inputs to its outputs."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from itertools import compress
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from nnkit.graph.dtypes import Array
from nnkit.graph.model import Node
from nnkit.kernels.buffer import Contents
from nnkit.kernels.device import (
    SLACK_BYTES,
    BoundTable,
    Device,
    DeviceArray,
    LaunchTable,
    MemoryLimits,
    Region,
)
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits
from nnkit.kernels.opencl import pocl_link, tuned_tiles
from nnkit.kernels.opencl.discovery import FoundDevice, device_error, opencl
from nnkit.kernels.opencl.launcher import Launcher, Part
from nnkit.kernels.opencl.probe import verdict
from nnkit.kernels.opencl.programs import Programs
from nnkit.kernels.opencl.queue import Queue, QueuedBatch
from nnkit.support.errors import Fault, Unsupported
from nnkit.support.fork_safety import require_own_opencl
from nnkit.support.hints import option
from nnkit.support.log import note, note_once
from nnkit.support.text import byte_size, quote, series

P = ParamSpec("P")
R = TypeVar("R")

GPU_ITEMS_PER_UNIT = 1024  # that keep a compute unit busy
MIN_KEPT_BYTES = (
    1024  # a smaller result is likely to be a size or a condition, which the host needs
)
ALIGNMENT = 128  # of OpenCL's largest type
COUNTER_BYTES = 64  # see `source/include/entry_opencl.h` and `pocl_link.cl`


@dataclass(eq=False)
class Memory:
    buffer: Any
    address: int = 0  # where the host holds it, if the device works on it in place


def _byte_count(region: Region) -> int:
    return math.prod(region.shape) * region.dtype.itemsize


@cache
def _open(found: FoundDevice, threads: int | None, doubles: bool) -> Programs:
    """A context and its programs, which all sessions on the device share."""
    cl, handle = opencl(), found.handle
    if threads is not None and threads < handle.max_compute_units:
        with suppress(cl.Error):
            handle = handle.create_sub_devices([cl.device_partition_property.EQUALLY, threads])[0]
    return Programs(cl.Context([handle]), found, doubles)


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
            if isinstance(error, opencl().MemoryError):
                message = f"the OpenCL device {quote(name)} has too little free memory"
                raise device_error("memory", message, details) from None
            message = f"the OpenCL device {quote(name)} failed"
            raise device_error("device-error", message, details) from None

    return guarded


class OpenClDevice(Device[Memory]):
    """One session's queue on an OpenCL device. `threads` limits a CPU that can be divided."""

    @_calls_driver
    def __init__(self, found: FoundDevice, threads: int | None) -> None:
        super().__init__()
        self.name, self._cl, tried = found.name, opencl(), verdict(found)
        gpu, lanes, registers = tried.gpu_schedules, tried.lanes, tried.registers
        self._programs = _open(found, threads if found.kind == "cpu" else None, tried.doubles)
        self._queue = Queue(self._programs.context)
        self._handle = self._programs.context.devices[0]
        units = self._handle.max_compute_units
        if threads not in (None, units):
            note_once(f"{self.name} runs on its {units} compute units, whatever the thread count")
        self._is_gpu, self._in_place = gpu, tried.in_place
        self._chains: dict[frozenset[Kernel], Any] = {}
        self.target = DeviceTraits(lanes, registers, units)
        if gpu:
            workers, tuned = units * GPU_ITEMS_PER_UNIT, tuned_tiles.load(found)
            self.target = DeviceTraits(1, registers, workers, kind="gpu", tuned=tuned)
            self.tuning = repr(sorted(tuned.items()))
        total = found.memory if gpu else math.inf  # a CPU's driver goes on past what it reports
        self.limits: MemoryLimits = MemoryLimits(
            total, self._handle.max_mem_alloc_size - SLACK_BYTES
        )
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

    def require_room(self, total: int, largest: int) -> None:
        if self.limits.allow(total, largest):
            return
        device = f"the OpenCL device {quote(self.name)}"
        if largest > self.limits.largest:
            need, most = byte_size(largest), byte_size(self.limits.largest)
            message = f"a tensor takes {need}, and {device} allows {most} in one allocation"
        else:
            need, most = byte_size(total), byte_size(int(self.limits.total))
            message = f"running the model at these sizes needs {need}, and {device} has {most}"
        raise device_error("memory", message)

    def allocate(self, size: int) -> Memory:
        return self.upload(size, Contents("", lambda raw: None))

    @_calls_driver
    def upload(self, size: int, contents: Contents) -> Memory:
        self.require_room(size, size)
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
    def write(self, memory: Memory, array: Array | DeviceArray, offset: int = 0) -> None:
        if isinstance(array, DeviceArray):
            self._queue.copy(
                array.memory.buffer, 0, memory.buffer, offset, array.memory.buffer.size
            )
        elif array.size:
            raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self._queue.write(memory.buffer, raw, offset)

    @_calls_driver
    def read(self, reads: Iterable[tuple[Memory, Array, int]]) -> None:
        for memory, array, offset in reads:
            if array.size:
                self._queue.read(memory.buffer, array.reshape(-1).view(np.uint8), offset)
        self._queue.finish()

    def keeper(
        self, regions: Sequence[Region], blocks: Sequence[Memory]
    ) -> Callable[[], Iterable[Array | DeviceArray]]:
        kept = [self._is_gpu and _byte_count(x) >= MIN_KEPT_BYTES for x in regions]
        read = self.reader([x for x, keeps in zip(regions, kept, strict=True) if not keeps], blocks)

        def keep() -> list[Array | DeviceArray]:
            copies = iter([self._copy_of(x, blocks[x.block]) for x in compress(regions, kept)])
            arrays = iter(read())
            return [next(copies) if keeps else next(arrays) for keeps in kept]

        return keep

    @_calls_driver
    def _copy_of(self, region: Region, block: Memory) -> DeviceArray:
        """The arena is about to serve another plan, so what stays needs memory of its own."""
        size = _byte_count(region)
        buffer = self._cl.Buffer(self._programs.context, self._cl.mem_flags.READ_WRITE, size)
        self._queue.copy(block.buffer, region.offset, buffer, 0, size)
        return DeviceArray(self, Memory(buffer), region)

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
