"""What the runtime needs of a place to run compiled kernels."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from nnkit.graph.dtypes import INT16, Array, DType
from nnkit.graph.model import Node
from nnkit.kernels.buffer import Buffer, Contents, View
from nnkit.kernels.codegen import Kernel, parameters
from nnkit.support.arithmetic import ceil_div

Memory = TypeVar("Memory")

MIN_LANES = 4
TASKS_PER_WORKER = 8
MIN_TASK_WORK = 4_000  # in the time of scalar operations; less is not worth another thread


@dataclass(frozen=True)
class DeviceTraits:
    """The facts about a device that schedules depend on."""

    lanes: int  # floats in a vector
    registers: int  # vector registers
    workers: int
    gpu: bool = False  # whether it gets the schedules for GPUs
    dot_input: DType | None = INT16  # what it multiplies int8 by best; None for any bytes

    def lanes_for(self, count: int) -> int:
        """Narrower vectors are often faster, where the wide ones would be half empty."""
        lanes = self.lanes
        while lanes > MIN_LANES and count <= lanes // 2:
            lanes //= 2
        return lanes

    def block(self, items: int, work_per_item: float) -> int:
        """How many items each task should take."""
        most = self.workers * TASKS_PER_WORKER if self.workers > 1 else 1
        least = MIN_TASK_WORK * max(math.log2(self.workers), 1)  # more threads meet slower
        tasks = int(min(max(items * work_per_item // least, 1), most))
        if tasks > self.workers:  # equal shares, so that each thread meets its own data again
            tasks -= tasks % self.workers
        return max(ceil_div(items, tasks), 1)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    tasks: int
    arguments: Mapping[str, Any]  # by parameter: a View, a number or a list of integers
    node: Node  # what it computes
    group: int = 0  # on a GPU, the work-items that share a task; 0 for one, in any grouping

    @property
    def views(self) -> list[View]:
        """In the order of the kernel's parameters."""
        return [self.arguments[p.name] for p in parameters(self.kernel) if p.kind == "buffer"]

    def encoded(self, address: Callable[[View], int]) -> list[int]:
        """The arguments as `program.source` describes them."""
        own = parameters(self.kernel)
        values, tables = [self.tasks], list[int]()
        for name, _, kind in own:
            value = self.arguments[name]
            if kind == "table":
                values.append(1 + len(own) + len(tables))
                tables += value
            elif kind == "float":
                values += struct.unpack("<i", struct.pack("<f", value))
            else:
                values.append(address(value) if kind == "buffer" else value)
        return values + tables


class Device(Generic[Memory]):
    name: str
    target: DeviceTraits

    def __init__(self) -> None:
        self._constants: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def allocate(self, size: int) -> Memory:
        """Zeroed memory of this many bytes, and the slack after them."""
        raise NotImplementedError

    def upload(self, size: int, contents: Contents) -> Memory:
        raise NotImplementedError

    def write(self, memory: Memory, array: Array, offset: int = 0) -> None:
        """The array must stay as it is until the next read."""
        raise NotImplementedError

    def read(self, memory: Memory, array: Array, offset: int = 0) -> None:
        """Fill a contiguous array, once all that was launched has finished."""
        raise NotImplementedError

    def read_all(self, reads: Iterable[tuple[Memory, Array, int]]) -> None:
        """Several reads, with one wait for them all."""
        for memory, array, offset in reads:
            self.read(memory, array, offset)

    def build(self, kernels: set[Kernel]) -> None:
        """Compile kernels, or fetch them from the cache, ahead of `bind`."""
        raise NotImplementedError

    def bind(
        self, launches: Sequence[Launch], memory: Mapping[Buffer, Memory]
    ) -> Callable[[], None]:
        """A function that runs the launches in order. The caller keeps `memory` alive."""
        raise NotImplementedError

    def constant(self, buffer: Buffer) -> Memory:
        """A constant's memory, shared for as long as any plan holds it."""
        assert buffer.contents is not None
        memory: Memory | None = self._constants.get(buffer.contents.key)
        if memory is None:
            memory = self._constants[buffer.contents.key] = self.upload(
                buffer.size, buffer.contents
            )
        return memory
