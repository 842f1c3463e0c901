"""An execution plan: a graph of fixed sizes, scheduled, given memory and bound to a device."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import INT64, Array
from nnkit.kernels.device import Device, Launch
from nnkit.kernels.reference import evaluate
from nnkit.kernels.schedule import HostStep, Schedule
from nnkit.kernels.timeline import on_host
from nnkit.kernels.views import Buffer, View
from nnkit.ops.faults import run_error
from nnkit.ops.indexing import index_error
from nnkit.runtime.memory import assign_slots
from nnkit.support.errors import RuleError
from nnkit.support.machine import require_memory


class Plan:
    """It keeps only what running needs, so that folded weights are freed once packed."""

    def __init__(self, graph: Graph, schedule: Schedule, device: Device[Any]) -> None:
        self._device = device
        memory = _allocate(schedule, device)
        self._memory = list(memory.values())
        needed = {view.buffer for step in schedule.steps for view in step.views}
        needed |= {view.buffer for view in schedule.outputs if view is not None}
        self._inputs = [memory[v.buffer] if v.buffer in needed else None for v in schedule.inputs]
        self._outputs = [
            y.data.copy if view is None else self._reader(view, memory)
            for y, view in zip(graph.outputs, schedule.outputs, strict=True)
        ]
        self._faults = memory[schedule.faults], schedule.faults.size // INT64.itemsize
        self._guards = [
            (g.node.source, g.node.attrs["negative"], g.position) for g in schedule.guards
        ]
        device.build({step.kernel for step in schedule.steps if isinstance(step, Launch)})
        self._steps: list[Callable[[], None]] = []
        for native, run in groupby(schedule.steps, lambda step: isinstance(step, Launch)):
            steps: list[Any] = list(run)
            if native:
                self._steps.append(device.bind(steps, memory))
                self._steps += [self._check_faults] if self._guards else []
            else:
                self._steps += [self._on_host(step, memory) for step in steps]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for memory, array in zip(self._inputs, arrays, strict=True):
            if memory is not None:
                self._device.write(memory, array)
        for step in self._steps:
            step()
        return [read() for read in self._outputs]

    def _reader(self, view: View, memory: dict[Buffer, Any]) -> Callable[[], Array]:
        return partial(
            _read, self._device, memory[view.buffer], view.byte_offset, view.shape, view.dtype
        )

    def _on_host(self, step: HostStep, memory: dict[Buffer, Any]) -> Callable[[], None]:
        readers = [self._reader(view, memory) if view else None for view in step.inputs]
        return partial(
            _compute, self._device, step.node, readers, [memory[v.buffer] for v in step.outputs]
        )

    def _check_faults(self) -> None:
        memory, size = self._faults
        words = _read(self._device, memory, 0, (size,), INT64)
        for node, negative, position in self._guards:
            if words[position]:
                self._device.write(memory, np.zeros_like(words))
                raise run_error(
                    node, index_error(words[position + 1], words[position + 2], negative)
                )


def _allocate(schedule: Schedule, device: Device[Any]) -> dict[Buffer, Any]:
    ends = [
        schedule.inputs,
        *(step.views for step in schedule.steps),
        filter(None, schedule.outputs),
    ]
    uses = [[view.buffer for view in views if view.buffer is not schedule.faults] for views in ends]
    slots = assign_slots([[b for b in buffers if b.contents is None] for buffers in uses])
    constants = dict.fromkeys(b for buffers in uses for b in buffers if b.contents is not None)
    weights = {buffer.contents.key: buffer.size for buffer in constants if buffer.contents}
    total = sum(slot.size for slot in set(slots.values())) + sum(weights.values())
    on_host = [step.views for step in schedule.steps if isinstance(step, HostStep)]
    total += max(map(_bytes, [filter(None, schedule.outputs), *on_host]))  # they are read out
    require_memory(total, "running the model at these sizes")
    allocated = {slot: device.allocate(slot.size) for slot in set(slots.values())}
    memory = {buffer: allocated[slot] for buffer, slot in slots.items()}
    memory[schedule.faults] = device.allocate(schedule.faults.size)
    return memory | {buffer: device.constant(buffer) for buffer in constants}


def _bytes(views: Iterable[View]) -> int:
    return sum(view.size * view.dtype.itemsize for view in views)


def _read(
    device: Device[Any], memory: Any, offset: int, shape: tuple[int, ...], dtype: Any
) -> Array:
    array = np.empty(shape, dtype)
    device.read(memory, array, offset)
    return array


def _compute(
    device: Device[Any], node: Node, readers: list[Callable[[], Array] | None], outputs: list[Any]
) -> None:
    operands = [
        x if read is None else Tensor.of(read())
        for x, read in zip(node.inputs, readers, strict=True)
    ]
    try:
        with on_host(node):
            results = evaluate(node, operands)
    except RuleError as error:
        raise run_error(node, error) from None
    for memory, result in zip(outputs, results, strict=True):
        device.write(memory, result.data)
