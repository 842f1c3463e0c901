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
        self._checks = checks = plan.faults and _BoundsChecks(plan, plan.faults, device, blocks)
        faults = [plan.faults] if plan.faults else []  # read last, with whatever else is read

        self._inputs = [(position, device.writer(x, blocks)) for position, x in plan.inputs]
        self._steps: list[Callable[[], None]] = []
        for step in plan.steps:
            if isinstance(step, HostCall):
                read = device.reader([*step.inputs, *faults], blocks)
                writers = [partial(device.write, blocks[y.block]) for y in step.outputs]
                self._steps.append(partial(_call_host, step, read, checks, writers))
            else:
                self._steps.append(device.bind(step, blocks))
        computed = [y for y in plan.outputs if isinstance(y, Region)]
        self._read_outputs = device.reader([*computed, *faults], blocks)
        self._constant_outputs = [
            (position, y) for position, y in enumerate(plan.outputs) if not isinstance(y, Region)
        ]

    def run(self, values: Sequence[Any]) -> list[Array]:
        """The plan's outputs, as new arrays."""
        if checks := self._checks:
            if not checks.is_clear:
                checks.clear()
            checks.is_clear = False
        for position, write in self._inputs:
            write(values[position])
        for step in self._steps:
            step()
        outputs = [*self._read_outputs()]
        if checks:
            if (words := outputs.pop()).tobytes() != checks.no_faults:
                checks.raise_first(words)
            checks.is_clear = True
        for position, value in self._constant_outputs:
            outputs.insert(position, value.copy())
        return outputs


class _BoundsChecks:
    """The words in which kernels report a bad index. Only a call that fails leaves any set."""

    def __init__(self, plan: Plan, faults: Region, device: Device[Any], blocks: list[Any]) -> None:
        zeros = np.zeros(faults.shape, faults.dtype)
        self.clear = partial(device.writer(faults, blocks), zeros)
        self.no_faults, self.is_clear = zeros.tobytes(), True
        self._explain = plan.explain

    def raise_first(self, words: Array) -> None:
        """Raise the error of the first check that has failed, if any has."""
        for number, (failed, index, size) in enumerate(words.reshape(-1, FAULT_WORDS).tolist()):
            if failed:
                raise self._explain[number](index, size) if self._explain else CacheMiss


def _call_host(
    call: HostCall,
    read: Callable[[], Iterable[Array]],
    checks: _BoundsChecks | None,
    writers: Sequence[Callable[[Array], None]],
) -> None:
    operands = [*read()]
    if checks and (words := operands.pop()).any():
        checks.raise_first(words)
    for write, result in zip(writers, call.compute(operands), strict=True):
        write(result)
