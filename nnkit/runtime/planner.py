"""Run a core graph: on the reference kernels, or by plans that each serve a range of sizes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nnkit.compiler.build_plan import build_plan
from nnkit.compiler.pipeline import optimize
from nnkit.compiler.plan import Plan
from nnkit.graph.dims import Shape
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import NotPinnable
from nnkit.graph.tensor import Tensor
from nnkit.graph.timeline import COUNTS
from nnkit.kernels.buffer import Buffer
from nnkit.ops.core.decompose import is_bookkeeping
from nnkit.ops.interpreter import run_graph
from nnkit.ops.tensor.control_flow import loop_operands, scan_operands
from nnkit.passes.qdq_to_integer import qdq_to_integer
from nnkit.passes.specialize import Specialized, value_inputs
from nnkit.runtime.arena import Arena
from nnkit.runtime.cache.plan_store import PlanStore
from nnkit.runtime.executor import Executor, require_room
from nnkit.runtime.program import Call, InputRoles, Program, Stage, Values
from nnkit.runtime.state import State
from nnkit.runtime.symbols import CallSymbols
from nnkit.runtime.values import as_tensor, as_value, from_caller, to_caller
from nnkit.runtime.weights import DeviceWeights
from nnkit.support.disk_cache import digest
from nnkit.support.errors import Error, Unsupported
from nnkit.support.fork_safety import preparing
from nnkit.support.parallel import in_parallel

PINS_AFTER_A_BUG = True  # the tests turn this off, so that they see such bugs

Inputs = Sequence[Tensor | None]


class InterpretedProgram:
    """Runs a graph node by node in NumPy, where there is no device."""

    def __init__(self, graph: Graph, lenient: bool) -> None:
        self._graph, self._lenient = qdq_to_integer(graph), lenient

    def run(self, values: Values) -> list[Any]:
        arrays = (x.array() if isinstance(x, State) else x for x in values)
        inputs = [*map(from_caller, self._graph.inputs, arrays)]
        return [to_caller(y) for y in run_graph(self._graph, inputs, self._lenient)]

    def commit(self, values: Values) -> None:
        """Does nothing, as no state is on a device."""


@dataclass(frozen=True)
class Resources:
    """What all the plans of a session share.

    `on_fallback` hears of the nodes that a new plan leaves to NumPy, and may raise.
    """

    arena: Arena
    weights: DeviceWeights
    store: PlanStore | None = None
    on_fallback: Callable[[list[Node]], None] = lambda nodes: None


@dataclass
class _Draft:
    """A plan before it is loaded, with what its `Stage` will need."""

    plan: Plan
    constants: list[Buffer]
    parts: Specialized
    picks: list[int]
    fixed_results: list[Any]
    as_arrays: list[int]


class CompiledProgram(Program):
    """Makes the plans that the cache does not have, and offers them to it.

    shapes  What is declared of each input's shape, which says the sizes that may change.
    states  How many of the last inputs are states.
    fixed   Inputs that never change.
    """

    def __init__(
        self,
        graph: Graph,
        resources: Resources,
        lenient: bool,
        name: str,
        shapes: Sequence[Shape | None],
        states: int = 0,
        fixed: Mapping[Tensor, Tensor] | None = None,
    ) -> None:
        super().__init__(input_roles(graph, states), name, resources.store)
        self.containers = [(i, x) for i, x in enumerate(graph.inputs) if x.is_container]
        self._graph, self._resources, self._lenient = graph, resources, lenient
        self._shapes, self._fixed, self._device = shapes, fixed or {}, resources.arena.device

    def compile_stage(self, values: Values, call: Call, name: str) -> Stage:
        with preparing() as notes:
            COUNTS["plans"] += 1
            draft = self._best_draft(values, call)
            plan, host = draft.plan, draft.parts.host
            if in_numpy := [*plan.host_nodes, *(x for x in host.nodes if not is_bookkeeping(x))]:
                self._resources.on_fallback(in_numpy)
            store = self._resources.store
            if not (name and store and store.has_room) or plan.host_nodes or host.nodes:
                store = None
            require_room(self._device, plan, plan.formulas.evaluate(call.sizes))
            executor = self._load(plan, draft.constants, to_store=store is not None)
            if not executor.resize(call.sizes):
                raise Unsupported.of("limit", "a size of the model is too large to address")
            stage = self._stage(executor, draft, len(values), name)
            if store and (places := self._resources.weights.locations(draft.constants)) is not None:
                store.save(name, call.sizes, places, stage, notes)
            return stage

    def _best_draft(self, values: Values, call: Call) -> _Draft:
        """The most general plan that can be made.

        A loop may turn out to need a number or an amount of memory that no plan can give it, and
        then goes to the host. And should some rule fail on a symbol, fixed sizes still give the
        right result.
        """
        try:
            with suppress(NotPinnable, Unsupported):
                return self._draft(values, call, CallSymbols(pinned=False), self.plans_control)
            return self._draft(values, call, CallSymbols(pinned=False), plans_control=False)
        except Exception as error:
            if isinstance(error, Error | MemoryError) or not PINS_AFTER_A_BUG:
                raise
        return self._draft(values, call, CallSymbols(pinned=True), plans_control=False)

    def _draft(
        self, values: Values, call: Call, symbols: CallSymbols, plans_control: bool
    ) -> _Draft:
        inputs, target = self._inputs(values, call, symbols), self._device.target
        env = symbols.env
        parts, graph = optimize(self._graph, inputs, target, self._lenient, env, plans_control)
        places = {x: i for i, x in enumerate([*inputs, *parts.ready.outputs])}
        positions = [places[x] for x in parts.ready.inputs]
        picks, host, fixed = [places[x] for x in parts.sources], parts.host, list[Tensor]()
        if not host.nodes:  # its outputs are then picked straight away, and constants count back
            fixed = [y for y in dict.fromkeys(host.outputs) if y not in host.inputs]
            where = dict(zip(host.inputs, picks, strict=True))
            where |= {y: n - len(fixed) for n, y in enumerate(fixed)}
            picks = [where[y] for y in host.outputs]
        states: dict[int, int | None] = {}
        as_arrays = list(self.roles.states)
        if not host.nodes and parts.rest is None:
            states, as_arrays = _keep_on_device(graph, positions, picks, len(inputs), as_arrays)
        plan, constants = build_plan(graph, target, env, symbols.sizes, positions, states)
        return _Draft(plan, constants, parts, picks, [*map(as_value, fixed)], as_arrays)

    def _load(self, plan: Plan, constants: list[Buffer], to_store: bool) -> Executor:
        """Load a new plan on the device. Its kernels are compiled while its weights are packed."""
        memory: list[Any] = []

        def load_weights() -> None:
            memory.extend(self._resources.weights.load(constants, to_store))

        build = partial(self._device.build, plan.kernels)
        in_parallel([load_weights, build], 2 if constants else 1)
        if to_store:  # as when it is read back, it holds no node, and so none of their constants
            for table in plan.tables:
                table.launches = ()
        return Executor(plan, self._resources.arena, memory)

    def _inputs(self, values: Values, call: Call, symbols: CallSymbols) -> list[Tensor | None]:
        shapes = [
            self._fixed[x].shape if x in self._fixed else shape
            for x, shape in zip(self._graph.inputs, self._shapes, strict=True)
        ]
        plain = symbols.tensors(values, shapes, call, self.roles.static)
        inputs: list[Tensor | None] = []
        for position, (declared, value) in enumerate(zip(self._graph.inputs, values, strict=True)):
            x = plain.get(position) or as_tensor(
                value.array() if isinstance(value, State) else value
            )
            if x is None or declared in self._fixed or position in call.traced:
                inputs.append(self._fixed.get(declared, x))
            elif position in self.roles.static:
                given = as_tensor(value.array() if isinstance(value, State) else value)
                inputs.append(given and Tensor.of(given.data.copy()))
            else:
                inputs.append(replace(x.retyped(), name=declared.name))
        return inputs

    def _stage(self, executor: Executor, draft: _Draft, given: int, name: str) -> Stage:
        """Put a loaded plan together with what follows it."""
        parts, picks, host, rest = draft.parts, draft.picks, None, None
        if parts.host.nodes:
            bodies = {
                body: self._body(node) for node in parts.host.nodes for body in node.subgraphs
            }
            host = partial(_on_host, parts.host, self._lenient, bodies)
        if parts.rest is not None:
            # The same formulas and guards mean the same decisions, and so the same rest.
            formulas = draft.plan.formulas
            made = formulas.accepted, formulas.registers, formulas.operations, formulas.guards
            rest_name = name and digest(
                name, repr((made, picks)), *(x.name for x in parts.rest.inputs)
            )
            rest = CompiledProgram(
                parts.rest, self._resources, self._lenient, rest_name, parts.rest_shapes
            )
        in_order = [*range(given, given + len(draft.plan.outputs))]
        is_direct = host is None and rest is None and picks == in_order
        return Stage(
            executor, None if is_direct else picks, draft.fixed_results, host, rest, draft.as_arrays
        )

    def _body(self, node: Node) -> "CompiledProgram":
        """The program of a loop's body. Constants that all iterations share become its weights."""
        body: Graph = node.attrs["body"]
        split = loop_operands if node.op == "Loop" else scan_operands
        shared = split(node.inputs, node.attrs)[-1]
        pairs = zip(reversed(body.inputs), reversed(shared), strict=False)
        fixed = {inner: outer.stored() for inner, outer in pairs if outer.constant is not None}
        shapes = [None] * len(body.inputs)  # a body declares those of one iteration
        return CompiledProgram(body, self._resources, True, "", shapes, fixed=fixed)


def input_roles(graph: Graph, states: int) -> InputRoles:
    count = len(graph.inputs)
    return InputRoles(*value_inputs(graph), [*range(count - states, count)])


def _keep_on_device(
    graph: Graph, positions: list[int], picks: list[int], given: int, states: list[int]
) -> tuple[dict[int, int | None], list[int]]:
    """Choose the states that stay on the device, as `build_plan` takes them, and list the others.

    A next value that is also wanted for something else becomes one more of the graph's outputs.
    """
    kept: dict[int, int | None] = {}
    others = []
    for result, position in enumerate(states, len(picks) - len(states)):
        pick, is_read = picks[result], position in positions
        if picks.count(position) > (pick == position):  # the old value goes elsewhere too
            others.append(position)
        elif pick == position:
            kept |= {positions.index(position): None} if is_read else {}
        elif is_read and pick >= given and not graph.outputs[pick - given].is_fixed:
            if picks.count(pick) > 1:
                picks[result] = given + len(graph.outputs)
                graph.outputs = [*graph.outputs, graph.outputs[pick - given]]
            kept[positions.index(position)] = picks[result] - given
        else:
            others.append(position)
    return kept, others


def _on_host(
    graph: Graph, lenient: bool, bodies: dict[Graph, CompiledProgram], values: Values
) -> Values:
    def run_body(body: Graph, inputs: Inputs) -> list[Any]:
        results = bodies[body].call([x and as_value(x) for x in inputs], keep=True)[0]
        return [as_tensor(y) for y in results]

    results = run_graph(graph, [as_tensor(value) for value in values], lenient, run_body)
    return [as_value(y) for y in results]
