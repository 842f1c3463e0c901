"""Run a core graph: on the reference kernels, or by a plan for each set of input sizes."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
from nnkit.kernels.device import Device
from nnkit.kernels.reference import run_graph
from nnkit.kernels.schedule import HostStep, has_kernel, is_link, schedule, takes_epilogue
from nnkit.passes.fuse import fuse
from nnkit.passes.layout import channels_last
from nnkit.passes.simplify import simplify
from nnkit.passes.specialize import specialize, static_inputs
from nnkit.runtime.plan import Plan

MOST_PLANS = 8  # kept for each graph; they share their weights

Inputs = Sequence[Array | None]


def optimize(graph: Graph) -> Graph:
    """The passes that both compiled backends run on a specialised graph."""
    nodes = [
        replace(node, attrs={**node.attrs, "body": optimize(node.attrs["body"])})
        if node.op == "Scan"
        else node
        for node in graph.nodes
    ]
    return fuse(simplify(channels_last(replace(graph, nodes=nodes))), is_link, takes_epilogue)


class Interpreted:
    def __init__(self, graph: Graph, lenient: bool) -> None:
        self._graph, self._lenient = graph, lenient

    def run(self, arrays: Inputs) -> list[Array]:
        inputs = [None if array is None else Tensor.of(array) for array in arrays]
        return [np.array(y.data, order="C") for y in run_graph(self._graph, inputs, self._lenient)]


@dataclass(frozen=True)
class _Stage:
    plan: Plan
    fed: list[int]  # the inputs that the plan takes; it has the others built in
    rest: "Compiled | None"


class Compiled:
    """`on_fallback` hears of the nodes that a new plan leaves to NumPy, and may raise."""

    def __init__(
        self,
        graph: Graph,
        device: Device[Any],
        lenient: bool,
        on_fallback: Callable[[list[Node]], None],
    ) -> None:
        self._graph, self._device, self._lenient = graph, device, lenient
        self._on_fallback = on_fallback
        self._static = static_inputs(graph)
        self._stages: OrderedDict[object, _Stage] = OrderedDict()

    def run(self, arrays: Inputs) -> list[Array]:
        given: Sequence[Any] = arrays
        types = [None if array is None else (array.shape, array.dtype) for array in arrays]
        key = (*types, *(given[i].tobytes() for i in self._static if given[i] is not None))
        if (stage := self._stages.get(key)) is None:
            stage = self._stages[key] = self._prepare(arrays)
            if len(self._stages) > MOST_PLANS:
                self._stages.popitem(last=False)
        self._stages.move_to_end(key)
        results = stage.plan.run([given[position] for position in stage.fed])
        return stage.rest.run(results) if stage.rest else results

    def _prepare(self, arrays: Inputs) -> _Stage:
        inputs = [
            None if array is None else Tensor(x.name, array.dtype, array.shape)
            for x, array in zip(self._graph.inputs, arrays, strict=True)
        ]
        for position in self._static:
            if (array := arrays[position]) is not None:
                inputs[position] = Tensor.of(array.copy())
        found = specialize(self._graph, inputs, has_kernel, self._lenient)
        graph = optimize(found.ready)
        steps = schedule(graph, self._device.target)
        if on_host := [step.node for step in steps.steps if isinstance(step, HostStep)]:
            self._on_fallback(on_host)
        fed = [position for position, x in enumerate(inputs) if x and x.constant is None]
        rest = (
            Compiled(found.rest, self._device, self._lenient, self._on_fallback)
            if found.rest
            else None
        )
        return _Stage(Plan(graph, steps, self._device), fed, rest)
