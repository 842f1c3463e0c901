"""Load a plan on a device, and run it. This is the only executor, whatever the backend."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.compiler.plan import FAULT_WORDS, HostCall, Plan
from nnkit.kernels.device import Device, Region

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array


class CacheMiss(Exception):
    """The call needs more than the cache holds: a new plan, or the words for a fault."""


class Executor:
    """A plan with its memory on a device, whose kernels must have been built.

    It keeps only what running needs, so that folded weights are freed once they are packed.
    """

    def __init__(self, plan: Plan, device: Device[Any], constants: Sequence[Any]) -> None:
        self._blocks = blocks = [*device.allocate_arena(plan.slots), *constants]
        faults = [plan.faults] if plan.faults else []  # read last, with whatever else is read
        zeros = np.zeros(plan.faults.shape if plan.faults else 0, np.int64)
        self._no_faults = zeros.tobytes()
        self._needs_clearing = False
        if plan.faults:
            self._clear_faults = partial(device.writer(plan.faults, blocks), zeros)
        self._raise_fault = partial(_raise_first_fault, plan.explain)

        self._inputs = [(position, device.writer(x, blocks)) for position, x in plan.inputs]
        self._steps: list[Callable[[], None]] = []
        for step in plan.steps:
            if isinstance(step, HostCall):
                read = device.reader([*step.inputs, *faults], blocks)
                writers = [partial(device.write, blocks[y.block]) for y in step.outputs]
                self._steps.append(partial(_call_host, step, read, self._raise_fault, writers))
            else:
                self._steps.append(device.bind(step, blocks))
        computed = [y for y in plan.outputs if isinstance(y, Region)]
        self._read_outputs = device.reader([*computed, *faults], blocks)
        self._constant_outputs = [
            (position, y) for position, y in enumerate(plan.outputs) if not isinstance(y, Region)
        ]

    def run(self, values: Sequence[Any]) -> list[Array]:
        """The plan's outputs, as new arrays."""
        if self._no_faults:  # the plan has bounds checks, whose words only a failed call leaves set
            if self._needs_clearing:
                self._clear_faults()
            self._needs_clearing = True
        for position, write in self._inputs:
            write(values[position])
        for step in self._steps:
            step()
        outputs = [*self._read_outputs()]
        if self._no_faults:
            if (words := outputs.pop()).tobytes() != self._no_faults:
                self._raise_fault(words)
            self._needs_clearing = False
        for position, value in self._constant_outputs:
            outputs.insert(position, value.copy())
        return outputs


def _raise_first_fault(explain: list[Callable[[int, int], Exception]] | None, words: Array) -> None:
    """Raise the error of the first bounds check that has failed, if any has."""
    for number, (failed, index, size) in enumerate(words.reshape(-1, FAULT_WORDS).tolist()):
        if failed:
            raise explain[number](index, size) if explain else CacheMiss


def _call_host(
    call: HostCall,
    read: Callable[[], Iterable[Array]],
    raise_fault: Callable[[Array], None],
    writers: Sequence[Callable[[Array], None]],
) -> None:
    operands = [*read()]
    if len(operands) > len(call.inputs) and (words := operands.pop()).any():
        raise_fault(words)
    for write, result in zip(writers, call.compute(operands), strict=True):
        write(result)
