"""Run a core graph: on the reference kernels, or by a plan for each set of input sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnkit.compiler.build_plan import build_plan
from nnkit.compiler.pipeline import optimize
from nnkit.compiler.plan import Plan
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Buffer
from nnkit.kernels.device import Device
from nnkit.ops.core.decompose import is_bookkeeping
from nnkit.ops.interpreter import run_graph
from nnkit.ops.tensor.control_flow import loop_operands, scan_operands
from nnkit.passes.qdq_to_integer import qdq_to_integer
from nnkit.passes.specialize import Specialized, static_inputs
from nnkit.runtime.cache.plan_store import PlanStore
from nnkit.runtime.executor import Executor
from nnkit.runtime.program import Program, Stage, Values
from nnkit.runtime.values import as_tensor, as_value, from_caller, to_caller
from nnkit.runtime.weights import DeviceWeights
from nnkit.support.disk_cache import digest
from nnkit.support.fork_safety import preparing
from nnkit.support.parallel import in_parallel

Inputs = Sequence[Tensor | None]


class InterpretedProgram:
    """Runs a graph node by node in NumPy, where there is no device."""

    def __init__(self, graph: Graph, lenient: bool) -> None:
        self._graph, self._lenient = qdq_to_integer(graph), lenient

    def run(self, values: Values) -> list[Any]:
        inputs = [*map(from_caller, self._graph.inputs, values)]
        return [to_caller(y) for y in run_graph(self._graph, inputs, self._lenient)]


class CompiledProgram(Program):
    """Makes the plans that the cache does not have, and offers them to it.

    on_fallback  Hears of the nodes that a new plan leaves to NumPy, and may raise.
    fixed        Inputs that never change.
    """

    def __init__(
        self,
        graph: Graph,
        device: Device[Any],
        lenient: bool,
        on_fallback: Callable[[list[Node]], None],
        weights: DeviceWeights | None = None,
        store: PlanStore | None = None,
        name: str = "",
        fixed: Mapping[Tensor, Tensor] | None = None,
    ) -> None:
        super().__init__(static_inputs(graph), name, store)
        self.containers = [(i, x) for i, x in enumerate(graph.inputs) if x.is_container]
        self._graph, self._device, self._lenient = graph, device, lenient
        self._on_fallback, self._weights = on_fallback, weights or DeviceWeights(device)
        self._fixed = fixed or {}

    def _part(
        self, graph: Graph, lenient: bool, name: str = "", fixed: dict[Tensor, Tensor] | None = None
    ) -> "CompiledProgram":
        shared = self._on_fallback, self._weights, self.store
        return CompiledProgram(graph, self._device, lenient, *shared, name, fixed)

    def compile_stage(self, values: Values, name: str) -> Stage:
        with preparing() as notes:
            inputs, target = self._inputs([as_tensor(x) for x in values]), self._device.target
            parts, graph = optimize(self._graph, inputs, target, self._lenient)
            positions = {x: i for i, x in enumerate([*inputs, *parts.ready.outputs])}
            plan, constants = build_plan(graph, target, [positions[x] for x in parts.ready.inputs])
            in_numpy = [*plan.host_nodes, *(x for x in parts.host.nodes if not is_bookkeeping(x))]
            if in_numpy:
                self._on_fallback(in_numpy)
            is_storable = name and not plan.host_nodes and not parts.host.nodes
            store = self.store if is_storable and self.store and self.store.has_room else None
            executor = self._load(plan, constants, to_store=store is not None)
            sources = [positions[x] for x in parts.sources]
            stage = self._stage(executor, parts, sources, len(inputs), name)
            if store and (locations := self._weights.locations(constants)) is not None:
                store.save(name, plan, locations, stage, notes)
            return stage

    def _load(self, plan: Plan, constants: list[Buffer], to_store: bool) -> Executor:
        """Load a new plan on the device. Its kernels are compiled while its weights are packed."""
        memory: list[Any] = []

        def load_weights() -> None:
            memory.extend(self._weights.load(constants, to_store))

        build = partial(self._device.build, plan.kernels)
        in_parallel([load_weights, build], 2 if constants else 1)
        if to_store:  # as when it is read back, it holds no node, and so none of their constants
            for table in plan.tables:
                table.launches = ()
        return Executor(plan, self._device, memory)

    def _inputs(self, given: Inputs) -> list[Tensor | None]:
        inputs = [
            self._fixed.get(declared) or (x and replace(x.retyped(), name=declared.name))
            for declared, x in zip(self._graph.inputs, given, strict=True)
        ]
        for position in self.static:
            if (x := given[position]) is not None:
                inputs[position] = Tensor.of(x.data.copy())
        return inputs

    def _stage(
        self,
        executor: Executor,
        parts: Specialized,
        sources: list[int],
        given: int,
        name: str,
    ) -> Stage:
        """Put a loaded plan together with what follows it.

        `sources` says where the host's inputs are, among the `given` values and then the computed.
        """
        graph, known = parts.host, given + len(parts.ready.outputs)
        host, picks, constants = None, sources, []
        if graph.nodes:
            bodies = {body: self._body(node) for node in graph.nodes for body in node.subgraphs}
            host = partial(_on_host, graph, self._lenient, bodies)
        else:
            fixed = [y for y in dict.fromkeys(graph.outputs) if y not in graph.inputs]
            places = [*sources, *range(known, known + len(fixed))]
            where = dict(zip([*graph.inputs, *fixed], places, strict=True))
            picks, constants = [where[y] for y in graph.outputs], [as_value(y) for y in fixed]
        if parts.rest is None:
            is_direct = host is None and picks == [*range(given, known)]
            return Stage(executor, None if is_direct else picks, constants, host, None)
        rest_name = name and digest(name, repr(picks), *(x.name for x in parts.rest.inputs))
        return Stage(
            executor, picks, constants, host, self._part(parts.rest, self._lenient, rest_name)
        )

    def _body(self, node: Node) -> "CompiledProgram":
        """The program of a loop's body. Constants that all iterations share become its weights."""
        body: Graph = node.attrs["body"]
        split = loop_operands if node.op == "Loop" else scan_operands
        shared = split(node.inputs, node.attrs)[-1]
        pairs = zip(reversed(body.inputs), reversed(shared), strict=False)
        fixed = {inner: outer.stored() for inner, outer in pairs if outer.constant is not None}
        return self._part(body, True, fixed=fixed)


def _on_host(
    graph: Graph, lenient: bool, bodies: dict[Graph, CompiledProgram], values: Values
) -> Values:
    def run_body(body: Graph, inputs: Inputs) -> list[Any]:
        results = bodies[body].call([x and as_value(x) for x in inputs])[0]
        return [as_tensor(y) for y in results]

    results = run_graph(graph, [as_tensor(value) for value in values], lenient, run_body)
    return [as_value(y) for y in results]
