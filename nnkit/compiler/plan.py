"""A plan: all that running a graph takes, as data with no address in it.

The compiler makes one, the disk cache stores it, and the executor loads it on a device. A warm run
imports this module, so it must not import the rest of the compiler.

A plan serves a range of sizes. Every number that may depend on them is in a *register*, which the
plan names by its position. The first registers hold a call's sizes, and `Formulas` fills the rest.
Memory is a list of numbered blocks: the arena's slots, the fault words, the states, the constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nnkit.graph.sizes.operations import OPERATIONS
from nnkit.kernels.device import Instruction, LaunchTable, Region

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.graph.model import Node
    from nnkit.kernels.kernel import Kernel

FAULT_WORDS = 3  # for each bounds check: a flag, the bad index and the size of its axis
INT64_RANGE = -(2**63), 2**63 - 1

Condition = tuple[int, int, int]  # a register, and the least and the most that it may hold


class Formulas:
    """The arithmetic from a call's sizes to a plan's numbers, and the conditions on them.

    registers   Their first values. Those that are no constants are 0.
    accepted    The least and the most that each of a call's sizes may be.
    operations  In order. Each sets its first register from the other two.
    guards      The further conditions under which the plan is valid.
    """

    def __init__(
        self,
        registers: list[int],
        accepted: list[tuple[int, int]],
        operations: list[Instruction],
        guards: list[Condition],
    ) -> None:
        self.registers, self.accepted = registers, accepted
        self.operations, self.guards = operations, guards
        self._last: tuple[list[int], list[int] | None] | None = None
        self.freedom = sum(low < high for low, high in accepted)  # how many of the sizes may vary

    def evaluate(self, sizes: Sequence[int]) -> list[int] | None:
        """The registers for a call, or None if the plan is not valid for it."""
        if self._last is None or self._last[0] != sizes:  # choosing a plan and using it both ask
            self._last = list(sizes), self._compute(sizes)
        return self._last[1]

    def _compute(self, sizes: Sequence[int]) -> list[int] | None:
        for size, (low, high) in zip(sizes, self.accepted, strict=True):
            if not low <= size <= high:
                return None
        registers = [*sizes, *self.registers[len(sizes) :]]
        for name, result, left, right in self.operations:
            registers[result] = OPERATIONS[name](registers[left], registers[right])
        for register, low, high in self.guards:
            if not low <= registers[register] <= high:
                return None
        return registers

    def as_instructions(self) -> list[Instruction]:
        """What `evaluate` does, for a device that runs instructions itself."""

        def require(register: int, low: int, high: int) -> Instruction:
            return "require", register, max(low, INT64_RANGE[0]), min(high, INT64_RANGE[1])

        accepted = [require(n, *limits) for n, limits in enumerate(self.accepted)]
        return [*accepted, *self.operations, *(require(*guard) for guard in self.guards)]


class HostCall:
    """A node without a compiled kernel, which `compute` evaluates in NumPy."""

    def __init__(
        self,
        node: Node,
        compute: Callable[[list[Array]], list[Array]],
        inputs: list[Region],
        outputs: list[Region],
    ) -> None:
        self.node, self.compute, self.inputs, self.outputs = node, compute, inputs, outputs


class StateLayout(NamedTuple):
    """How a state lies in its block, before a call and after it. All are registers.

    It is the leading part of a dense array of the shape `before`, and then of one of the shape
    `after`. Those are larger than the state where it has room to grow.
    """

    position: int  # among a call's values
    before: tuple[int, ...]
    after: tuple[int, ...]
    shape: tuple[int, ...]  # after the call


class Plan:
    """Launches, with the memory that they work on.

    steps        Run in order, unless there is `control`. A plan with a `HostCall` cannot be stored.
    control      For a plan with loops or branches, the instructions that run its steps.
    reads        The numbers in memory that those instructions load.
    commit       The launches that put new values in the states, once a call has succeeded.
    slots        The register with the size of each slot of the arena, in bytes and without slack.
    fault_words  How many words the bounds checks report in.
    states       The inputs that stay on the device from call to call.
    constants    The key and the size of each.
    inputs       For each that is used, its position among a call's values, and where it goes.
    outputs      Where each is found, its value if that is constant, or None if it is a state's.
    peak_bytes   The register with the memory that a call needs in all.
    device_bytes The register with the part of that which is on the device.
    explain      For each bounds check, what makes its error from the index and the axis's size.
                 These name nodes of the model, so a plan from the cache has none.
    """

    def __init__(self, formulas: Formulas) -> None:
        self.formulas = formulas
        self.steps: list[LaunchTable | HostCall] = []
        self.control: list[Instruction] = []
        self.reads: list[Region] = []
        self.commit: LaunchTable | None = None
        self.slots: list[int] = []
        self.fault_words = 0
        self.states: list[StateLayout] = []
        self.constants: list[tuple[str, int]] = []
        self.inputs: list[tuple[int, Region]] = []
        self.outputs: list[Region | Array | None] = []
        self.peak_bytes = self.device_bytes = 0
        self.explain: list[Callable[[int, int], Exception]] | None = None

    @property
    def tables(self) -> list[LaunchTable]:
        return [step for step in (*self.steps, self.commit) if isinstance(step, LaunchTable)]

    @property
    def host_nodes(self) -> list[Node]:
        return [step.node for step in self.steps if isinstance(step, HostCall)]

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(kernel for table in self.tables for kernel in table.kernels))
