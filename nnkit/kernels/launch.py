"""What the scheduler knows of a device, and the launches that it makes for one."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nnkit.graph.dtypes import INT16, DType
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import larger, smaller, typical
from nnkit.kernels.buffer import Buffer, View
from nnkit.kernels.codegen import parameters
from nnkit.kernels.kernel import Kernel
from nnkit.support.arithmetic import ceil_div

MIN_LANES = 4
TASKS_PER_WORKER = 8
MIN_TASK_WORK = 4_000  # in the time of scalar operations; less is not worth another thread

Tiles = Mapping[str, tuple[int, ...]]  # by the name of the work that each is for


class TileChoice(NamedTuple):
    """The tile that a launch has, and those that tuning may try in its place."""

    work: str  # names the kernel and the sizes; launches with one name get one tile
    tile: tuple[int, ...]
    candidates: Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class DeviceTraits:
    """The facts about a device that schedules depend on."""

    lanes: int  # floats in a vector
    registers: int  # vector registers
    workers: int
    kind: Literal["cpu", "gpu"] = "cpu"  # whose scheduler and schedule rules it gets
    dot_input: DType | None = INT16  # what it multiplies int8 by best; None for any bytes
    byte_pairs: bool = False  # whether its only dot product of bytes is AVX2's, of two
    tuned: Tiles = field(default_factory=dict, repr=False, hash=False)

    def lanes_for(self, count: int) -> int:
        """The vector width for rows of `count`. A wide vector is slower when half empty."""
        lanes = self.lanes
        while lanes > MIN_LANES and typical(count) <= lanes // 2:
            lanes //= 2
        return lanes

    def block(self, items: int, work_per_item: int) -> int:
        """How many items each task should take."""
        if self.workers == 1:
            return larger(items, 1)
        least = int(MIN_TASK_WORK * math.log2(self.workers))  # more threads meet slower
        tasks = smaller(items * work_per_item // least, self.workers * TASKS_PER_WORKER)
        # Equal shares, so that each thread meets its own data again.
        tasks = larger(tasks // self.workers * self.workers, smaller(tasks, self.workers), 1)
        return larger(ceil_div(items, tasks), 1)


@dataclass(frozen=True)
class Launch:
    """One call of a kernel. Its tasks are independent, and run in any order on any thread."""

    kernel: Kernel
    tasks: int
    arguments: Mapping[str, Any]  # by parameter: a View, a number or a list of integers
    node: Node  # what it computes
    group: int = 0  # on a GPU, the work-items that share a task; 0 for one, in any grouping
    choice: TileChoice | None = None

    def __post_init__(self) -> None:
        missing = [p.name for p in parameters(self.kernel) if p.name not in self.arguments]
        assert not missing, f"{self.kernel.name} needs {missing}, and got {[*self.arguments]}"

    @property
    def views(self) -> list[View]:
        """The arguments that are buffers, in the order of the kernel's parameters."""
        return [self.arguments[p.name] for p in parameters(self.kernel) if p.kind == "buffer"]

    def encode(self) -> tuple[list[int], list[tuple[int, Buffer]]]:
        """The arguments as `codegen.source` describes them, and the position of each buffer.

        A buffer's argument is the view's offset into it, in bytes.
        """
        own = parameters(self.kernel)
        values, tables, buffers = [self.tasks], list[int](), []
        for name, _, kind in own:
            value = self.arguments[name]
            if kind == "buffer":
                buffers.append((len(values), value.buffer))
                values.append(value.byte_offset)
            elif kind == "table":
                values.append(1 + len(own) + len(tables))
                tables += value
            elif kind == "float":
                values += struct.unpack("<i", struct.pack("<f", value))
            else:
                values.append(value)
        return values + tables, buffers
