"""A plan: all that running a graph at fixed sizes takes, as data with no address in it.

The compiler makes one, the disk cache stores it, and the executor loads it on a device. A warm run
imports this module, so it must not import the rest of the compiler.

Memory is a list of numbered blocks: the slots of the arena, and then the constants. The numbers
that depend on a call's sizes are the slots' sizes, the regions, and the tables' `arguments`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from nnkit.kernels.device import LaunchTable, Region

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.graph.model import Node
    from nnkit.kernels.device import Kernel

FAULT_WORDS = 3  # for each bounds check: a flag, the bad index and the size of its axis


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


class Plan:
    """Launches, with the memory that they work on.

    steps        Run in order. A plan with a `HostCall` cannot be stored.
    slots        The size of each slot of the arena, in bytes and without slack.
    constants    The key and the size of each.
    inputs       For each that is used, its position among a call's values, and where it goes.
    outputs      Where each is found, or its value if that is constant.
    faults       The words in which the bounds checks report, if there are any.
    peak_bytes   The memory that a call needs in all.
    explain      For each bounds check, what makes its error from the index and the axis's size.
                 These name nodes of the model, so a plan from the cache has none.
    """

    def __init__(
        self,
        steps: list[LaunchTable | HostCall],
        slots: list[int],
        constants: list[tuple[str, int]],
        inputs: list[tuple[int, Region]],
        outputs: list[Region | Array],
        faults: Region | None,
        peak_bytes: int,
        explain: list[Callable[[int, int], Exception]] | None = None,
    ) -> None:
        self.steps, self.slots, self.constants = steps, slots, constants
        self.inputs, self.outputs, self.faults = inputs, outputs, faults
        self.peak_bytes, self.explain = peak_bytes, explain

    @property
    def tables(self) -> list[LaunchTable]:
        return [step for step in self.steps if isinstance(step, LaunchTable)]

    @property
    def host_nodes(self) -> list[Node]:
        return [step.node for step in self.steps if isinstance(step, HostCall)]

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(kernel for table in self.tables for kernel in table.kernels))
