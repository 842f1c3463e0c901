"""The interface between the executor and a backend: kernels, memory and tables of launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

import numpy as np

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array, DType
    from nnkit.graph.model import Node
    from nnkit.kernels.buffer import Contents
    from nnkit.kernels.kernel import Kernel
    from nnkit.kernels.launch import DeviceTraits, Launch

Memory = TypeVar("Memory")

SLACK_BYTES = 320  # after every buffer: kernels may read, but not write, a tile row past the end


# A name and three operands. An operation of `graph/sizes/operations.py` takes three registers, the
# result first. The others are:
#   read REGISTER READ           loads one of the plan's `reads`
#   run STEP                     runs one of the plan's steps
#   jump_unless REGISTER PLACE   goes on at that instruction if the register holds 0
#   require REGISTER LOW HIGH    gives up the call if the register is outside that range
Instruction = tuple[str, int, int, int]


class Region(NamedTuple):
    """A dense array in one of a plan's numbered blocks of memory. The offset is in bytes.

    In a plan, the offset and the sizes are registers. `at` gives the region with their values.
    """

    block: int
    offset: int
    shape: tuple[int, ...]
    dtype: DType

    def at(self, registers: Sequence[int]) -> Region:
        shape = tuple([registers[size] for size in self.shape])
        return Region(self.block, registers[self.offset], shape, self.dtype)


class LaunchTable:
    """Consecutive launches as plain numbers, which mean the same in any process.

    kernels    Each kernel once.
    rows       For each launch: its kernel's number, where its arguments start, and its `group`.
    arguments  Those of all the launches, as `Launch.encode` gives them. A buffer is an offset.
    pointers   For each such offset: its position in `arguments`, and the block that it is into.
    variables  For each argument that is no constant: its position, and its register.
    in_loop    Those of the variables that change within a call.
    launches   What the table was made from, for profiles. Without them no kernel is recorded.
    """

    def __init__(
        self,
        kernels: list[Kernel],
        rows: Array,
        arguments: Array,
        pointers: Array,
        variables: Array,
        in_loop: Array,
        launches: Sequence[Launch] = (),
    ) -> None:
        self.kernels, self.rows, self.arguments, self.pointers = kernels, rows, arguments, pointers
        self.variables, self.in_loop, self.launches = variables, in_loop, launches

    def arguments_at(self, registers: Array) -> Array:
        arguments = self.arguments.copy()
        arguments[self.variables[:, 0]] = registers[self.variables[:, 1]]
        return arguments

    def addresses(self, blocks: Sequence[int]) -> Array:
        """For each argument, the address of the block that it is an offset into, or else 0."""
        found = np.zeros_like(self.arguments)
        found[self.pointers[:, 0]] = np.array(blocks, np.int64)[self.pointers[:, 1]]
        return found


class BoundTable:
    """A table of launches on a device's memory. It needs arguments before it can run."""

    def set_arguments(self, arguments: Array) -> None:
        raise NotImplementedError

    def run(self) -> None:
        raise NotImplementedError


class BoundControl(Protocol):
    """A plan's instructions, on a device that runs them itself."""

    def set_registers(self, registers: Array) -> None: ...

    def run(self) -> bool:
        """Run to the end, or return False at a guard that fails."""


class MemoryLimits(NamedTuple):
    """What a device can hold, in bytes. A block's slack is not counted."""

    total: float
    largest: int  # in one block

    def allow(self, total: int, largest: int) -> bool:
        return total <= self.total and largest <= self.largest


class DeviceArray:
    """A result that has stayed on its device, where a later plan can take it. It never changes."""

    def __init__(self, device: Device[Any], memory: Any, region: Region) -> None:
        self._device, self.memory = device, memory
        self.shape, self.dtype = region.shape, region.dtype
        self._array: Array | None = None

    def array(self) -> Array:
        """The values, on the host."""
        if self._array is None:
            array = np.empty(self.shape, self.dtype)
            self._device.read([(self.memory, array, 0)])
            self._array = array
        return self._array


class Device(Generic[Memory]):
    """A place to run compiled kernels. `Memory` is its handle for one block."""

    name: str
    threads: int
    target: DeviceTraits
    can_compile = True  # or else it runs only the kernels that are in the cache
    tuning = ""  # names the tuned tiles, which a plan depends on and its weights do not
    limits: MemoryLimits | None = None  # None if only the host's memory limits it

    def __init__(self) -> None:
        self._constants: WeakValueDictionary[str, Any] = WeakValueDictionary()

    @property
    def identity(self) -> str:
        """All that a plan depends on besides `tuning`. The cache serves it to no other device."""
        raise NotImplementedError

    def report_fallback(self, nodes: Sequence[Node], new_kinds: list[str], allowed: bool) -> None:
        """Hear that a new plan leaves these nodes to NumPy. A device may tell the user, or raise.

        `new_kinds` are their operators that no earlier plan of the session has left.
        """

    def require_room(self, total: int, largest: int) -> None:
        """Raise Unsupported unless `limits` allow so many bytes in all, and in one block."""

    def allocate(self, size: int) -> Memory:
        """Zeroed memory of this many bytes, and the slack after them."""
        raise NotImplementedError

    def allocate_arena(self, sizes: Sequence[int]) -> list[Memory]:
        """The slots of one plan, which are freed together."""
        return [self.allocate(size) for size in sizes]

    def upload(self, size: int, contents: Contents) -> Memory:
        """New memory that holds a constant."""
        raise NotImplementedError

    def constant(self, size: int, contents: Contents) -> Memory:
        """A constant's memory, shared for as long as any plan holds it."""
        memory: Memory | None = self._constants.get(contents.key)
        if memory is None:
            memory = self._constants[contents.key] = self.upload(size, contents)
        return memory

    def mapped_constant(self, key: str, size: int, data: Array) -> Memory:
        """Like `constant`, for one whose bytes and slack are at the start of a mapped `data`."""
        from nnkit.kernels.buffer import Contents

        return self.constant(size, Contents(key, partial(np.copyto, src=data[:size])))

    def write(self, memory: Memory, array: Array, offset: int = 0) -> None:
        """Copy an array to the device. It must stay as it is until the next read."""
        raise NotImplementedError

    def read(self, reads: Iterable[tuple[Memory, Array, int]]) -> None:
        """Fill contiguous arrays from these offsets, once all that was launched has finished."""
        raise NotImplementedError

    def writer(self, region: Region, blocks: Sequence[Memory]) -> Callable[[Array], None]:
        """A function that writes an array into the region."""
        return partial(self.write, blocks[region.block], offset=region.offset)

    def reader(
        self, regions: Sequence[Region], blocks: Sequence[Memory]
    ) -> Callable[[], Iterable[Array]]:
        """A function that gives a new copy of each region, and waits for the device only once."""

        def read() -> list[Array]:
            reads = [(blocks[x.block], np.empty(x.shape, x.dtype), x.offset) for x in regions]
            self.read(reads)
            return [array for _, array, _ in reads]

        return read

    def keeper(
        self, regions: Sequence[Region], blocks: Sequence[Memory]
    ) -> Callable[[], Iterable[Array | DeviceArray]]:
        """Like `reader`, but the device may keep a copy. Its writers must then take that too."""
        return self.reader(regions, blocks)

    def build(self, kernels: Sequence[Kernel], keys: Sequence[str] = ()) -> list[str]:
        """Compile kernels, or fetch them from the disk cache, ahead of `bind`.

        A device may return the keys under which the cache holds their code. Given those, a later
        process finds the code without generating its source.
        """
        raise NotImplementedError

    def bind(self, table: LaunchTable, blocks: Sequence[Memory]) -> BoundTable:
        """Prepare a table to run on these blocks, which the caller keeps alive."""
        raise NotImplementedError

    def bind_control(
        self,
        instructions: Sequence[Instruction],
        tables: Sequence[BoundTable],
        reads: Sequence[Region],
        blocks: Sequence[Memory],
    ) -> BoundControl | None:
        """Prepare a plan's loops and branches, or return None to leave them to the executor."""
        return None
