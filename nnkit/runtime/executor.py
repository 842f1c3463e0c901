"""Load a plan on a device, and run it. This is the only executor, whatever the backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.compiler.plan import FAULT_WORDS, HostCall, Plan
from nnkit.kernels.device import BoundControl, BoundTable, DeviceArray, LaunchTable, Region
from nnkit.runtime.state import State, StateGroup
from nnkit.support.host import require_memory

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.kernels.device import Device
    from nnkit.runtime.arena import Arena


class CacheMiss(Exception):
    """The call needs more than the cache holds: a new plan, or the words for a fault."""


class GuardFailed(Exception):
    """A loop has met values that its plan is not valid for. No result of the call counts."""


def require_room(device: Device[Any], plan: Plan, registers: Sequence[int] | None) -> None:
    """Refuse a plan that the device cannot hold at some sizes, before any of it is put there."""
    if device.limits and registers:
        blocks = [*(registers[size] for size in plan.slots), *(size for _, size in plan.constants)]
        device.require_room(registers[plan.device_bytes], max(blocks, default=0))


class Executor:
    """A plan with its memory on a device, whose kernels must have been built.

    `resize` readies it for a call's sizes, and `run` may then be called any number of times.
    """

    def __init__(self, plan: Plan, arena: Arena, constants: Sequence[Any]) -> None:
        self.plan, self._arena, self._device = plan, arena, arena.device
        self._no_faults = bytes(8 * plan.fault_words)
        self._faults = Region(len(plan.slots), 0, (plan.fault_words,), np.dtype(np.int64))
        self._fault_block = (
            self._device.allocate(len(self._no_faults)) if plan.fault_words else None
        )
        self._needs_clearing = False
        self._constants = constants
        self._registers: list[int] = []
        self._register_array: Array  # the same
        self._states = StateGroup.of(plan.states)
        self._fixed_outputs = [(n, y) for n, y in enumerate(plan.outputs) if type(y) is not Region]
        self.unbind()

    def unbind(self) -> None:
        """Let go of the arena's memory. The next run takes it anew."""
        self._blocks: list[Any] = []
        self._state_blocks: list[Any] = [None] * len(self.plan.states)
        self._tables: dict[LaunchTable, BoundTable] = {}
        self._control: BoundControl | None = None
        self._steps: list[Callable[[], object]] | None = None  # None until they fit the sizes
        self._inputs: list[tuple[int, Callable[[Array], None]]] = []
        self._read_outputs: Callable[[], Any] = list
        self._keep_outputs: Callable[[], Any] | None = None  # made on first use

    def resize(self, sizes: Sequence[int]) -> bool:
        """Take on a call's sizes, unless the plan is not valid for them."""
        if (array := self._evaluate(sizes)) is None:
            return False
        registers = array.tolist()
        require_room(self._device, self.plan, registers)
        require_memory(registers[self.plan.peak_bytes], "running the model at these sizes")
        self._register_array, self._registers, self._steps = array, registers, None
        for group in self._states:
            group.resize(registers)
        return True

    def _evaluate(self, sizes: Sequence[int]) -> Array | None:
        """The plan's registers, or None if it is not valid for the sizes or they overflow."""
        formulas = self.plan.formulas
        try:
            # Preparing the native form pays off only for a plan that meets other sizes.
            if not self._registers or (native := self._native_formulas) is None:
                found = formulas.evaluate(sizes)
                return None if found is None else np.array(found, np.int64)
            registers = self._register_array.copy()
            registers[: len(sizes)] = sizes
        except OverflowError:
            return None
        native.set_registers(registers)
        return registers if native.run() else None

    @cached_property
    def _native_formulas(self) -> BoundControl | None:
        return self._device.bind_control(self.plan.formulas.as_instructions(), [], [], [])

    def run(self, values: Sequence[Any], are_placed: bool = False, keep: bool = False) -> list[Any]:
        """The plan's outputs, as new arrays. A state's is None, and waits for `commit`.

        `are_placed` says that the states among the values are as the last call left them. With
        `keep`, an output may be a `DeviceArray`.
        """
        if self._states and not are_placed:
            self._place_states(values)
        if (steps := self._steps) is None:
            steps = self._bind()
        if self._no_faults:  # the plan has bounds checks, whose words only a failed call leaves set
            if self._needs_clearing:
                self._device.write(self._fault_block, np.zeros(self._faults.shape, np.int64))
            self._needs_clearing = True
        for position, write in self._inputs:
            write(values[position])
        for step in steps:
            step()
        outputs = [*(self._keeper() if keep else self._read_outputs)()]
        if self._no_faults:
            if type(words := outputs.pop()) is DeviceArray:
                words = words.array()
            if words.tobytes() != self._no_faults:
                _raise_first_fault(self.plan, words)
            self._needs_clearing = False
        for position, value in self._fixed_outputs:
            outputs.insert(position, None if value is None else value.copy())  # type: ignore[union-attr]
        return outputs

    def commit(self, values: Sequence[Any]) -> None:
        """Give the states among these values what the last run has computed for them."""
        self.copy_states()
        for group in self._states:
            for _, position in group.members:
                values[position].advance(group.after, group.shape)

    def copy_states(self) -> None:
        """The device's part of `commit`."""
        if self.plan.commit:
            self._tables[self.plan.commit].run()

    def keeps_shapes(self, values: Sequence[Any]) -> bool:
        """Whether `commit` will leave each of the states as large as it is, and where it is."""
        return all(
            group.before == group.after and values[position].shape == group.shape
            for group in self._states
            for _, position in group.members
        )

    def _place_states(self, values: Sequence[Any]) -> None:
        for group in self._states:
            layout, elements = group.before, group.elements
            for number, position in group.members:
                state: State = values[position]
                if state.layout != layout or state.room < elements * state.dtype.itemsize:
                    state.move_to(self._device, layout, elements * state.dtype.itemsize)
                if state.memory is not self._state_blocks[number]:
                    self._state_blocks[number], self._blocks, self._steps = state.memory, [], None

    def _bind(self) -> list[Callable[[], object]]:
        """Find memory for the present sizes, and give every launch its arguments."""
        plan, device, registers = self.plan, self._device, self._registers
        states = self._state_blocks
        sizes = [registers[size] for size in plan.slots]
        slots = self._arena.reserve(sizes, self, registers[plan.device_bytes] - sum(sizes))
        if not self._blocks:
            self._state_blocks = states
            blocks = [*slots, self._fault_block, *states, *self._constants]
            self._tables = {table: device.bind(table, blocks) for table in plan.tables}
            self._control = None
            if plan.control and not plan.host_nodes:
                tables = list(self._tables.values())
                self._control = device.bind_control(plan.control, tables, plan.reads, blocks)
            self._blocks = blocks
        for table, bound in self._tables.items():
            bound.set_arguments(table.arguments_at(self._register_array))
        self._inputs = [(n, device.writer(x.at(registers), self._blocks)) for n, x in plan.inputs]
        self._read_outputs, self._keep_outputs = self._reader(self._output_regions()), None
        if plan.control:
            self._steps = [self._with_control()]
        else:
            self._steps = [self._step(step, registers) for step in plan.steps]
        return self._steps

    def _output_regions(self) -> list[Region]:
        return [y.at(self._registers) for y in self.plan.outputs if type(y) is Region]

    def _keeper(self) -> Callable[[], Any]:
        if self._keep_outputs is None:
            self._keep_outputs = self._reader(self._output_regions(), keep=True)
        return self._keep_outputs

    def _reader(self, regions: list[Region], keep: bool = False) -> Callable[[], Any]:
        """A function that reads the regions, and then the fault words if there are any."""
        faults = [self._faults] if self._no_faults else []
        make = self._device.keeper if keep else self._device.reader
        return make([*regions, *faults], self._blocks)

    def _step(self, step: LaunchTable | HostCall, registers: Sequence[int]) -> Callable[[], None]:
        if isinstance(step, LaunchTable):
            return self._tables[step].run
        read = self._reader([x.at(registers) for x in step.inputs])
        writers = [partial(self._device.write, self._blocks[y.block]) for y in step.outputs]
        return partial(_call_host, step, read, partial(_raise_first_fault, self.plan), writers)

    def _with_control(self) -> Callable[[], None]:
        """A function that runs a plan with loops or branches, in the quickest way at hand."""
        if self._control is None:
            return self._unrolled() or partial(_require, self._interpret)
        self._control.set_registers(self._register_array)
        if not any(table.launches for table in self._tables):
            return partial(_require, self._control.run)
        from nnkit.graph.timeline import RECORDING

        native = self._control.run
        return lambda: _require(native if RECORDING.get() is None else self._interpret)

    def _unrolled(self) -> Callable[[], None] | None:
        from nnkit.runtime.control import unroll

        if self.plan.host_nodes:
            return None
        tables = self.plan.tables
        arguments = [table.arguments_at(self._register_array) for table in tables]
        if (table := unroll(self.plan.control, list(self._registers), tables, arguments)) is None:
            return None
        bound = self._device.bind(table, self._blocks)
        bound.set_arguments(table.arguments)
        return bound.run

    def _interpret(self) -> bool:
        from nnkit.runtime.control import arguments_in_loop, interpret

        plan, registers = self.plan, list(self._registers)

        def run(number: int) -> None:
            step = plan.steps[number]
            if isinstance(step, LaunchTable) and len(step.in_loop):
                arguments = step.arguments_at(self._register_array)
                self._tables[step].set_arguments(arguments_in_loop(step, arguments, registers))
            self._step(step, registers)()

        def read(number: int) -> int:
            (value,) = self._device.reader([plan.reads[number].at(registers)], self._blocks)()
            return int(value)

        return interpret(plan.control, registers, run, read)


def _require(run: Callable[[], bool]) -> None:
    if not run():
        raise GuardFailed


def _raise_first_fault(plan: Plan, words: Array) -> None:
    """Raise the error of the first bounds check that has failed, if any has."""
    for number, (failed, index, size) in enumerate(words.reshape(-1, FAULT_WORDS).tolist()):
        if failed:
            raise plan.explain[number](index, size) if plan.explain else CacheMiss


def _call_host(
    call: HostCall,
    read: Callable[[], Any],
    raise_fault: Callable[[Array], None],
    writers: Sequence[Callable[[Array], None]],
) -> None:
    operands = [*read()]
    if len(operands) > len(call.inputs) and (words := operands.pop()).any():
        raise_fault(words)
    for write, result in zip(writers, call.compute(operands), strict=True):
        write(result)
