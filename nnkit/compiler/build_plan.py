"""Make the plan of an optimised graph: schedule it, lay out its memory and encode its launches."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nnkit.compiler import memory
from nnkit.compiler.plan import HostCall, Plan
from nnkit.compiler.schedule.schedule import schedule
from nnkit.compiler.schedule.scheduler import Explain, HostStep, Schedule
from nnkit.graph.dtypes import INT64, Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.timeline import on_host
from nnkit.kernels.buffer import Buffer, View
from nnkit.kernels.device import Kernel, LaunchTable, Region
from nnkit.kernels.launch import DeviceTraits, Launch
from nnkit.ops.core.errors import run_error
from nnkit.ops.interpreter import evaluate
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory

Blocks = dict[Buffer, int]  # the number of the block that each buffer is in


def build_plan(
    graph: Graph, target: DeviceTraits, positions: Sequence[int]
) -> tuple[Plan, list[Buffer]]:
    """The plan, and for each of its constants a buffer that can produce the bytes.

    `positions` says where the graph's inputs are among the values of a call.
    """
    scheduled = schedule(graph, target)
    results = [view for view in scheduled.outputs if view is not None]
    slots, constants, blocks = _lay_out(scheduled, results)

    on_the_host = [step.views for step in scheduled.steps if isinstance(step, HostStep)]
    copied_out = max(map(_total_bytes, [results, *on_the_host]))
    keys = [(x.contents.key, int(x.size)) for x in constants if x.contents]
    peak_bytes = int(sum(slots) + sum(dict(keys).values()) + copied_out)
    require_memory(peak_bytes, "running the model at these sizes")

    steps: list[LaunchTable | HostCall] = []
    for are_launches, group in groupby(scheduled.steps, lambda step: isinstance(step, Launch)):
        run: list[Any] = list(group)
        if are_launches:
            steps.append(_launch_table(run, blocks))
        else:
            steps += [_host_call(step, blocks) for step in run]

    read = {view.buffer for step in scheduled.steps for view in step.views}
    read.update(view.buffer for view in results)
    inputs = [
        (position, _region(view, blocks))
        for position, view in zip(positions, scheduled.inputs, strict=True)
        if view.buffer in read
    ]
    outputs = [
        y.data if view is None else _region(view, blocks)
        for y, view in zip(graph.outputs, scheduled.outputs, strict=True)
    ]
    faults = None
    if scheduled.checked:
        words = scheduled.faults.size // INT64.itemsize
        faults = Region(blocks[scheduled.faults], 0, (words,), INT64)
    plan = Plan(steps, slots, keys, inputs, outputs, faults, peak_bytes)
    plan.explain = [partial(_check_error, node, explain) for node, explain in scheduled.checked]
    return plan, constants


def _lay_out(scheduled: Schedule, results: list[View]) -> tuple[list[int], list[Buffer], Blocks]:
    """The sizes of the arena's slots, the constants, and the block of every buffer."""
    views = [scheduled.inputs, *(step.views for step in scheduled.steps), results]
    uses = [[x.buffer for x in step if x.buffer is not scheduled.faults] for step in views]
    slot_of = memory.assign_slots([[x for x in step if x.contents is None] for step in uses])
    if scheduled.checked:
        slot_of[scheduled.faults] = memory.ArenaSlot(scheduled.faults.size)
    numbers = {slot: number for number, slot in enumerate(dict.fromkeys(slot_of.values()))}
    constants = list(dict.fromkeys(x for step in uses for x in step if x.contents is not None))
    blocks = {buffer: numbers[slot] for buffer, slot in slot_of.items()}
    blocks.update((buffer, number) for number, buffer in enumerate(constants, len(numbers)))
    return [int(slot.size) for slot in numbers], constants, blocks


def _total_bytes(views: Iterable[View]) -> int:
    return sum(view.size * view.dtype.itemsize for view in views)


def _region(view: View, blocks: Blocks) -> Region:
    shape = tuple(map(int, view.shape))
    return Region(blocks[view.buffer], int(view.byte_offset), shape, view.dtype)


def _launch_table(launches: list[Launch], blocks: Blocks) -> LaunchTable:
    kernels: dict[Kernel, int] = {}
    rows, arguments, pointers = [], list[int](), list[tuple[int, int]]()
    for launch in launches:
        start = len(arguments)
        rows.append((kernels.setdefault(launch.kernel, len(kernels)), start, launch.group))
        values, buffers = launch.encode()
        arguments += values
        pointers += [(start + position, blocks[buffer]) for position, buffer in buffers]
    as_array = partial(np.array, dtype=INT64)
    return LaunchTable(
        list(kernels), as_array(rows), as_array(arguments), as_array(pointers), launches
    )


def _host_call(step: HostStep, blocks: Blocks) -> HostCall:
    is_read = [view is not None for view in step.inputs]
    inputs = [_region(view, blocks) for view in step.inputs if view is not None]
    outputs = [_region(view, blocks) for view in step.outputs]
    return HostCall(step.node, partial(_compute, step.node, is_read), inputs, outputs)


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
