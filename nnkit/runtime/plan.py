"""An execution plan: a graph of fixed sizes, scheduled, given memory and bound to a device."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nnkit.compiler.memory import ArenaSlot, assign_slots
from nnkit.compiler.schedule.scheduler import HostStep, Schedule
from nnkit.graph.dtypes import INT64, Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.timeline import on_host
from nnkit.kernels.buffer import SLACK_BYTES, Buffer, View
from nnkit.kernels.cpu.device import Bound, CpuDevice
from nnkit.kernels.launch import Device, Launch
from nnkit.ops.core.errors import run_error
from nnkit.ops.interpreter import evaluate
from nnkit.ops.tensor.slice_gather_pad import index_error
from nnkit.runtime.cache.plan_store import PURPOSE, Blueprint, Region
from nnkit.runtime.executor import DirectPlan, Values, no_launches
from nnkit.runtime.weights import DeviceWeights
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory
from nnkit.support.parallel import in_parallel

Guards = list[tuple[Node, int, int]]  # a node, whether it takes negative indices, and its position
Source = tuple[Any, View]  # with its memory


def bound_plan(
    graph: Graph,
    schedule: Schedule,
    fed: list[int],
    device: Device[Any],
    weights: DeviceWeights,
    to_store: bool,
) -> tuple[Callable[[Values], list[Array]], Blueprint | None]:
    """A function that runs the plan, and with `to_store`, what the cache can keep of it, if any.

    `fed` says where its inputs are among the values that the function gets. The function holds only
    what running needs, so that folded weights are freed once packed.
    """
    launches = [step for step in schedule.steps if isinstance(step, Launch)]
    is_direct = isinstance(device, CpuDevice) and len(launches) == len(schedule.steps)
    layout = _Layout(schedule, fed)
    require_memory(layout.needed, PURPOSE)
    memory = _allocated(layout, launches, device, weights, to_store and is_direct)
    guards = [(g.node.source, g.node.attrs["negative"], g.position) for g in schedule.guards]
    results = [
        y.data if view is None else view
        for y, view in zip(graph.outputs, schedule.outputs, strict=True)
    ]
    if not is_direct:
        return _Plan(schedule, layout, results, guards, memory, device).run, None

    def array(view: View) -> Array:
        return np.ndarray(view.shape, view.dtype, memory[view.buffer].data, view.byte_offset)

    launch = device.bind(launches, memory) if launches else None
    bound = launch if isinstance(launch, Bound) else None
    plan = DirectPlan(
        [(position, array(view)) for position, view in layout.inputs],
        bound.unrecorded if bound and to_store else launch or no_launches,
        [array(y) if isinstance(y, View) else y for y in results],
        array(layout.faults),
        partial(_check_faults, guards),
        list(memory.values()),
    )
    can_store = to_store and bound is launch and all(map(weights.place, layout.constants))
    return plan.run, _blueprint(layout, results, bound, weights) if can_store else None


class _Layout:
    """A schedule's buffers: those that share slots, and the constants."""

    def __init__(self, schedule: Schedule, fed: list[int]) -> None:
        outputs = [view for view in schedule.outputs if view is not None]
        ends = [schedule.inputs, *(step.views for step in schedule.steps), outputs]
        uses = [[v.buffer for v in views if v.buffer is not schedule.faults] for views in ends]
        used = dict.fromkeys(buffer for buffers in uses[1:] for buffer in buffers)
        self.inputs = [
            (i, v) for i, v in zip(fed, schedule.inputs, strict=True) if v.buffer in used
        ]
        self.constants = [buffer for buffer in used if buffer.contents is not None]
        self.slots = assign_slots([[b for b in buffers if b.contents is None] for buffers in uses])
        self.slots[schedule.faults] = ArenaSlot(schedule.faults.size)
        self.faults = View(schedule.faults, INT64, (schedule.faults.size // INT64.itemsize,), (1,))
        weights = {b.contents.key: b.size for b in self.constants if b.contents}
        on_host = [step.views for step in schedule.steps if isinstance(step, HostStep)]
        self.needed = sum(slot.size for slot in set(self.slots.values())) + sum(weights.values())
        self.needed += max(map(_bytes, [outputs, *on_host]))  # they are read out


def _bytes(views: Iterable[View]) -> int:
    return sum(view.size * view.dtype.itemsize for view in views)


def _allocated(
    layout: _Layout,
    launches: list[Launch],
    device: Device[Any],
    weights: DeviceWeights,
    to_store: bool,
) -> dict[Buffer, Any]:
    """The kernels are built too: on the CPU, while the weights are packed."""
    allocated = {slot: device.allocate(slot.size) for slot in set(layout.slots.values())}
    memory = {buffer: allocated[slot] for buffer, slot in layout.slots.items()}
    kernels = {launch.kernel for launch in launches}

    def fetch_weights() -> None:
        memory.update(weights.memory(layout.constants, to_store))

    is_parallel = isinstance(device, CpuDevice) and layout.constants
    in_parallel([fetch_weights, partial(device.build, kernels)], 2 if is_parallel else 1)
    return memory


def _blueprint(
    layout: _Layout, results: list[Any], bound: Bound | None, weights: DeviceWeights
) -> Blueprint:
    numbers = {buffer: number for number, buffer in enumerate(bound.buffers if bound else [])}

    def region(view: View) -> Region:
        number = numbers.setdefault(view.buffer, len(numbers))
        return number, int(view.byte_offset), tuple(map(int, view.shape)), view.dtype.name

    blueprint = Blueprint(bound.batch if bound else None, int(layout.needed))
    blueprint.inputs = [(position, region(view)) for position, view in layout.inputs]
    blueprint.outputs = [region(y) if isinstance(y, View) else y for y in results]
    blueprint.faults = region(layout.faults) if layout.faults.size else None
    slots = {slot: number for number, slot in enumerate(dict.fromkeys(layout.slots.values()))}
    blueprint.slots = [int(slot.size) + SLACK_BYTES for slot in slots]
    for buffer in numbers:
        place = buffer.contents and weights.place(buffer)
        blueprint.buffers.append(place or slots[layout.slots[buffer]])
    return blueprint


class _Plan:
    """On any device, and with steps on the host."""

    def __init__(
        self,
        schedule: Schedule,
        layout: _Layout,
        results: list[Any],
        guards: Guards,
        memory: dict[Buffer, Any],
        device: Device[Any],
    ) -> None:
        def source(view: View) -> Source:
            return memory[view.buffer], View(Buffer(0), view.dtype, view.shape, (), view.offset)

        self._device, self._memory = device, list(memory.values())
        self._inputs = [(position, memory[view.buffer]) for position, view in layout.inputs]
        self._reader = _Reader(device, guards, source(layout.faults))
        self._results = [None if isinstance(y, View) else y for y in results]
        self._outputs = self._reader.of([source(y) for y in results if isinstance(y, View)])
        self._steps: list[Callable[[], None]] = []
        for native, run in groupby(schedule.steps, lambda step: isinstance(step, Launch)):
            steps: list[Any] = list(run)
            if native:
                self._steps.append(device.bind(steps, memory))
                continue
            for step in steps:
                read = self._reader.of([source(view) for view in step.inputs if view])
                given = [view is not None for view in step.inputs]
                outputs = [memory[view.buffer] for view in step.outputs]
                self._steps.append(partial(_compute, device, step.node, given, read, outputs))

    def run(self, values: Values) -> list[Array]:
        self._reader.start()
        write = self._device.write
        for position, memory in self._inputs:
            write(memory, values[position])
        for step in self._steps:
            step()
        computed = iter(self._outputs())
        self._reader.is_clean = True
        return [next(computed) if y is None else y.copy() for y in self._results]


class _Reader:
    """Reads results, and with them the fault words, so that the device is waited for once."""

    def __init__(self, device: Device[Any], guards: Guards, faults: Source) -> None:
        self._device, self._guards, self._faults = device, guards, faults
        self.is_clean = True  # whether the last call came to its end

    def start(self) -> None:
        if self._guards and not self.is_clean:
            self._device.write(self._faults[0], np.zeros(self._faults[1].shape, INT64))
        self.is_clean = False

    def of(self, sources: list[Source]) -> Callable[[], list[Array]]:
        sources = [*sources, self._faults] if self._guards else sources
        rows = [(memory, view.shape, view.dtype, view.byte_offset) for memory, view in sources]
        read_all, guards = self._device.read_all, self._guards

        def read() -> list[Array]:
            reads = [(memory, np.empty(shape, dtype), at) for memory, shape, dtype, at in rows]
            read_all(reads)
            arrays = [array for _, array, _ in reads]
            if guards and (words := arrays.pop()).any():
                _check_faults(guards, words)
            return arrays

        return read


def _check_faults(guards: Guards, words: Array) -> None:
    for node, negative, position in guards:
        if words[position]:
            raise run_error(node, index_error(words[position + 1], words[position + 2], negative))


def _compute(
    device: Device[Any],
    node: Node,
    given: Sequence[bool],
    read: Callable[[], list[Array]],
    outputs: list[Any],
) -> None:
    arrays = iter(read())
    operands = [
        Tensor.of(next(arrays)) if is_read else x
        for x, is_read in zip(node.inputs, given, strict=True)
    ]
    try:
        with on_host(node):
            results = evaluate(node, operands)
    except RuleError as error:
        raise run_error(node, error) from None
    for memory, result in zip(outputs, results, strict=True):
        device.write(memory, result.data)
