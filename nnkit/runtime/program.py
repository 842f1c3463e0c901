"""Run a core graph: on the reference kernels, or by a plan for each set of input sizes."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.device import Device
from nnkit.kernels.reference import run_graph
from nnkit.kernels.schedule import HostStep, schedule
from nnkit.ops.control import loop_operands, scan_operands
from nnkit.ops.expand import is_bookkeeping
from nnkit.passes.optimize import optimize
from nnkit.passes.specialize import static_inputs
from nnkit.runtime.plan import Plan
from nnkit.runtime.values import exported, imported

MOST_PLANS = 8  # kept for each graph; they share their weights

Inputs = Sequence[Tensor | None]


class Interpreted:
    def __init__(self, graph: Graph, lenient: bool) -> None:
        self._graph, self._lenient = graph, lenient

    def run(self, values: Sequence[Any]) -> list[Any]:
        inputs = [*map(imported, self._graph.inputs, values)]
        return [exported(y) for y in run_graph(self._graph, inputs, self._lenient)]


@dataclass(frozen=True)
class _Stage:
    """A plan, the nodes that the host computes after it, and then the rest of the graph."""

    plan: Plan
    fed: list[int]  # the inputs that the plan takes
    host: Graph
    sources: list[int]  # where the host's inputs are, among the inputs and then the plan's results
    bodies: "dict[Graph, Compiled]"  # of the host's loops
    rest: "Compiled | None"

    def run_body(self, body: Graph, inputs: Inputs) -> list[Tensor]:
        return self.bodies[body].call(inputs)[0]


@dataclass(eq=False)
class Compiled:
    """`on_fallback` hears of the nodes that a new plan leaves to NumPy, and may raise."""

    graph: Graph
    device: Device[Any]
    lenient: bool
    on_fallback: Callable[[list[Node]], None]
    fixed: Mapping[Tensor, Tensor] = field(default_factory=dict)  # inputs that never change

    def __post_init__(self) -> None:
        self._static = static_inputs(self.graph)
        self._stages: OrderedDict[object, _Stage] = OrderedDict()

    def run(self, values: Sequence[Any]) -> list[Any]:
        results, unshared = self.call([*map(imported, self.graph.inputs, values)])
        return [
            y.data if y in unshared and y not in results[:position] else exported(y)
            for position, y in enumerate(results)
        ]

    def call(self, inputs: Inputs) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and some tensors whose arrays nothing else refers to."""
        program = self
        while True:
            stage = program._stage(inputs)
            given: Sequence[Any] = inputs
            computed = [Tensor.of(y) for y in stage.plan.run([given[i].data for i in stage.fed])]
            known = [*inputs, *computed]
            arguments = [known[position] for position in stage.sources]
            results = run_graph(stage.host, arguments, self.lenient, stage.run_body)
            if stage.rest is None:
                return results, computed
            program, inputs = stage.rest, results

    def _stage(self, inputs: Inputs) -> _Stage:
        types = [x and (x.shape, x.dtype, x.kind) for x in inputs]
        key = (*types, *(_contents(inputs[position]) for position in self._static))
        if (stage := self._stages.get(key)) is None:
            stage = self._stages[key] = self._prepare(inputs)
            if len(self._stages) > MOST_PLANS:
                self._stages.popitem(last=False)
        self._stages.move_to_end(key)
        return stage

    def _prepare(self, given: Inputs) -> _Stage:
        inputs = [
            self.fixed.get(declared) or (x and replace(x.retyped(), name=declared.name))
            for declared, x in zip(self.graph.inputs, given, strict=True)
        ]
        for position in self._static:
            if (x := given[position]) is not None:
                inputs[position] = Tensor.of(x.data.copy())
        found, graph = optimize(self.graph, inputs, self.device.target, self.lenient)
        steps = schedule(graph, self.device.target)
        in_numpy = [step.node for step in steps.steps if isinstance(step, HostStep)]
        in_numpy += [node for node in found.host.nodes if not is_bookkeeping(node)]
        if in_numpy:
            self.on_fallback(in_numpy)
        positions = {x: position for position, x in enumerate([*inputs, *found.ready.outputs])}
        return _Stage(
            Plan(graph, steps, self.device),
            [positions[x] for x in found.ready.inputs],
            found.host,
            [positions[x] for x in found.sources],
            {body: self._body(node) for node in found.host.nodes for body in node.subgraphs},
            replace(self, graph=found.rest, fixed={}) if found.rest else None,
        )

    def _body(self, node: Node) -> "Compiled":
        """The constants that all iterations share are built into the plans, like any weights."""
        body: Graph = node.attrs["body"]
        shared = (loop_operands if node.op == "Loop" else scan_operands)(node.inputs, node.attrs)[
            -1
        ]
        pairs = zip(reversed(body.inputs), reversed(shared), strict=False)
        fixed = {inner: outer.stored() for inner, outer in pairs if outer.constant is not None}
        return replace(self, graph=body, lenient=True, fixed=fixed)


def _contents(x: Tensor | None) -> object:
    return x and (tuple(x.data.flat) if x.stays_on_host else x.data.tobytes())
