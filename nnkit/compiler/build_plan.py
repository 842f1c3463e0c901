"""Make the plan of an optimised graph: schedule it, lay out its memory and encode its steps."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nnkit.compiler import memory
from nnkit.compiler.plan import Formulas, HostCall, Plan, StateLayout
from nnkit.compiler.registers import Registers
from nnkit.compiler.schedule.schedule import schedule
from nnkit.compiler.schedule.steps import Assign, Explain, HostStep, Jump, Label, Schedule, Step
from nnkit.graph.dtypes import INT64, Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.sizes.symint import (
    NotPinnable,
    hinted,
    is_dynamic,
    is_run_time,
    larger,
    typical,
    unwrap,
    wrap,
)
from nnkit.graph.tensor import Tensor
from nnkit.graph.timeline import on_host
from nnkit.kernels.buffer import Buffer, View
from nnkit.kernels.device import LaunchTable, Region
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits, Launch
from nnkit.ops.core.errors import run_error
from nnkit.ops.interpreter import evaluate
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory


def build_plan(
    graph: Graph,
    target: DeviceTraits,
    env: ShapeEnv,
    sizes: Sequence[int],
    positions: Sequence[int],
    states: Mapping[int, int | None],
) -> tuple[Plan, list[Buffer]]:
    """The plan, and for each of its constants a buffer that can produce the bytes.

    sizes      A symbol or a fixed number for each of a call's sizes.
    positions  Where the graph's inputs are among the values of a call.
    states     The inputs that stay on the device, each with the output that is its next value.
    """
    scheduled = schedule(graph, target, env, states)
    results = [view for view in scheduled.outputs if view is not None]
    outputs = [y.data if y.is_fixed else None for y in graph.outputs]
    slots, constants, blocks = _lay_out(scheduled, results, env)
    keys = [(x.contents.key, int(x.size)) for x in constants if x.contents]

    on_the_host = [step.views for step in scheduled.steps if isinstance(step, HostStep)]
    copied_out = larger(*(_total_bytes(views, env) for views in (results, *on_the_host)))
    held = sum(dict(keys).values()) + sum(state.buffer.size for state in scheduled.states)
    device_bytes = sum(slots) + held
    peak_bytes = device_bytes + copied_out
    require_memory(hinted(peak_bytes), "running the model at these sizes")

    encoder = _Encoder(Registers(env, sizes), blocks)
    plan, number = encoder.plan, encoder.registers.of
    encoder.add_steps(scheduled.steps)
    plan.commit = encoder.table(scheduled.commit) if scheduled.commit else None
    plan.slots, plan.peak_bytes = [*map(number, slots)], number(peak_bytes)
    plan.device_bytes = number(device_bytes)
    plan.constants, plan.fault_words = keys, scheduled.faults.size // INT64.itemsize
    plan.states = [
        StateLayout(positions[x.input], *(tuple(map(number, shape)) for shape in x.shapes))
        for x in scheduled.states
    ]
    read = {view.buffer for step in (*scheduled.steps, *scheduled.commit) for view in step.views}
    read.update(view.buffer for view in results)
    read.difference_update(state.buffer for state in scheduled.states)
    inputs = zip(positions, scheduled.inputs, strict=True)
    plan.inputs = [(position, encoder.region(x)) for position, x in inputs if x.buffer in read]
    plan.outputs = [
        value if view is None else encoder.region(view)
        for value, view in zip(outputs, scheduled.outputs, strict=True)
    ]
    plan.explain = [partial(_check_error, node, explain) for node, explain in scheduled.checked]
    plan.formulas = encoder.registers.formulas()
    return plan, constants


def _lay_out(
    scheduled: Schedule, results: list[View], env: ShapeEnv
) -> tuple[list[int], list[Buffer], dict[Buffer, int]]:
    """The sizes of the arena's slots, the constants, and the number of every buffer's block."""
    last = [*results, *(view for launch in scheduled.commit for view in launch.views)]
    ends = ([view.buffer for view in views] for views in (scheduled.inputs, last))
    uses = memory.buffers_used(scheduled.steps, *ends)
    own = [scheduled.faults, *(state.buffer for state in scheduled.states)]
    constants = list(dict.fromkeys(x for step in uses for x in step if x.contents is not None))
    apart = {*own, *constants}
    in_arena = [[x for x in step if x not in apart] for step in uses]
    for buffer in dict.fromkeys(x for step in in_arena for x in step):
        buffer.size = _upper_bound(buffer.size, env)
    slot_of = memory.assign_slots(in_arena)
    # Largest first, so that the plans which share an arena want alike slots.
    slots = sorted(dict.fromkeys(slot_of.values()), key=lambda slot: -typical(slot.size))
    numbers = {slot: number for number, slot in enumerate(slots)}
    blocks = {buffer: numbers[slot] for buffer, slot in slot_of.items()}
    blocks.update((buffer, n) for n, buffer in enumerate([*own, *constants], len(slots)))
    return [slot.size for slot in slots], constants, blocks


def _upper_bound(size: int, env: ShapeEnv) -> int:
    """Memory is allocated before a call, so a size that is found during it needs a bound."""
    if not is_run_time(size):
        return size
    if (bound := env.upper_bound(unwrap(size))) is None:
        raise NotPinnable
    return wrap(env, bound)  # type: ignore[no-any-return]


def _total_bytes(views: Iterable[View], env: ShapeEnv) -> int:
    return sum(_upper_bound(view.size * view.dtype.itemsize, env) for view in views)


class _Encoder:
    """Writes a schedule's steps into a plan, with registers for their numbers."""

    def __init__(self, registers: Registers, blocks: dict[Buffer, int]) -> None:
        self.registers, self._blocks = registers, blocks
        self.plan = Plan(Formulas([], [], [], []))

    def add_steps(self, steps: Sequence[Step]) -> None:
        control = self.registers.control
        places: dict[Label, int] = {}
        jumps: dict[int, Label] = {}
        for are_launches, group in groupby(steps, lambda step: isinstance(step, Launch)):
            run: list[Any] = list(group)
            for step in [run] if are_launches else run:
                if isinstance(step, Label):
                    places[step] = len(control)
                    self.registers.forget()
                elif isinstance(step, Jump):
                    control.append(("jump_unless", self.registers.of(step.unless), 0, 0))
                    jumps[len(control) - 1] = step.label
                elif isinstance(step, Assign):
                    self._assign(step)
                else:
                    self.plan.steps.append(
                        self._call(step) if isinstance(step, HostStep) else self.table(run)
                    )
                    control.append(("run", len(self.plan.steps) - 1, 0, 0))
        for at, label in jumps.items():
            control[at] = ("jump_unless", control[at][1], places[label], 0)
        self.plan.control = control if len(control) > len(self.plan.steps) else []

    def _assign(self, step: Assign) -> None:
        registers = self.registers
        if isinstance(step.value, View):
            self.plan.reads.append(self.region(step.value))
            registers.control.append(
                ("read", registers.assigned(step.symbol), len(self.plan.reads) - 1, 0)
            )
        else:
            operands = registers.of(step.value), registers.of(0)
            registers.control.append(("add", registers.assigned(step.symbol), *operands))
        registers.check(step.symbol)

    def region(self, view: View) -> Region:
        offset, *shape = map(self.registers.of, (view.byte_offset, *view.shape))
        return Region(self._blocks[view.buffer], offset, tuple(shape), view.dtype)

    def table(self, launches: Sequence[Launch]) -> LaunchTable:
        kernels: dict[Kernel, int] = {}
        rows, arguments, pointers = [], list[int](), list[tuple[int, int]]()
        for launch in launches:
            start = len(arguments)
            rows.append((kernels.setdefault(launch.kernel, len(kernels)), start, launch.group))
            values, buffers = launch.encode()
            arguments += values
            pointers += [(start + position, self._blocks[buffer]) for position, buffer in buffers]
        variables = {n: self.registers.of(x) for n, x in enumerate(arguments) if is_dynamic(x)}
        fixed = [0 if n in variables else int(x) for n, x in enumerate(arguments)]
        in_loop = [(n, register) for n, register in variables.items() if is_run_time(arguments[n])]
        return LaunchTable(
            list(kernels),
            np.array(rows, INT64),
            np.array(fixed, INT64),
            _pairs(pointers),
            _pairs(variables.items()),
            _pairs(in_loop),
            launches,
        )

    def _call(self, step: HostStep) -> HostCall:
        is_read = [view is not None for view in step.inputs]
        inputs = [self.region(view) for view in step.inputs if view is not None]
        outputs = [self.region(view) for view in step.outputs]
        return HostCall(step.node, partial(_compute, step.node, is_read), inputs, outputs)


def _pairs(pairs: Iterable[tuple[int, int]]) -> Array:
    return np.array(list(pairs), INT64).reshape(-1, 2)


def _compute(node: Node, is_read: list[bool], arrays: list[Array]) -> list[Array]:
    """Evaluate a node. `arrays` has the operands that are read from the device."""
    remaining = iter(arrays)
    operands = [
        Tensor.of(next(remaining)) if from_device else x
        for x, from_device in zip(node.inputs, is_read, strict=True)
    ]
    try:
        with on_host(node):
            results = evaluate(node, operands)
    except RuleError as error:
        raise run_error(node, error) from None
    return [y.data for y in results]


def _check_error(node: Node, explain: Explain, value: int, size: int) -> Exception:
    return run_error(node, explain(value, size))
