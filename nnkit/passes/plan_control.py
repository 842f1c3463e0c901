"""Make loops and branches part of a plan.

A body is specialised once. Its counter, and the small integers that it carries or needs as slice
bounds, become run-time symbols. The sizes of the other carried values must stay as they are. What
the body assumes of the symbols is checked while the plan runs, and a call that breaks such a guard
is made again with the loop on the host.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from nnkit.graph.dtypes import BOOL, INT32, INT64, DType, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import hinted, is_run_time, larger, surely, unwrap, wrap
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.control_flow import (
    Carried,
    LoopControl,
    counter_shape,
    loop_operands,
    scan_operands,
    stacked_count,
)
from nnkit.passes.specializer import NeedsHost, Setting, Specializer
from nnkit.support.errors import Error

MAX_SYMBOLS = 8  # the elements of a tensor whose values become run-time symbols
MAX_GUESSED_BYTES = 1 << 26  # of stacked results, for a loop that might end early
TYPICAL_COUNTER = 16


def _can_be_symbols(x: Tensor) -> bool:
    is_integer = x.kind == "tensor" and x.dtype is not None and x.dtype in (INT32, INT64, BOOL)
    return is_integer and all(type(n) is int for n in x.sizes) and 0 < x.size <= MAX_SYMBOLS


def _require_same_form(a: Tensor, b: Tensor) -> None:
    if a.stays_on_host or b.stays_on_host or a.type != b.type or a.rank != b.rank:
        raise NeedsHost
    if a.sizes != b.sizes:
        raise NeedsHost


class ControlSpecializer(Specializer):
    def __init__(self, setting: Setting, lenient: bool, origin: Node | None = None) -> None:
        super().__init__(setting, lenient, origin)
        self.is_body = False
        self.reads: dict[Tensor, Tensor] = {}  # the tensors whose values the plan reads
        self.tokens: list[Tensor] = []  # the results of those reads, which keep them in the graph

    def nested(self) -> Self:
        inner = super().nested()
        inner.is_body = True
        return inner

    # Run-time symbols

    def _symbol(self, hint: int, dtype: DType = INT64) -> int:
        limits = (0, 1) if dtype == BOOL else integer_range(dtype)
        env, typical = self.setting.env, min(TYPICAL_COUNTER, limits[1])
        number: int = wrap(env, env.symbol(hint, limits, typical, run_time=True))
        return number

    def _counter(self, count: int | None) -> int:
        counter, env = self._symbol(0), self.setting.env
        env.assume(unwrap(counter), 0, 2**62)
        if count is not None and not is_run_time(count):
            env.assume(unwrap(count - counter), 1, 2**64)
        return counter

    def values_of(self, x: Tensor) -> Tensor | None:
        """Only a body reads sizes from memory. Elsewhere a next stage has real values for them."""
        may_read = self.is_body and self.setting.plans_control and _can_be_symbols(x)
        return self._read(x) if may_read else None

    def _read(self, x: Tensor) -> Tensor:
        if x.constant is None and x not in self.reads:
            # Nothing is known of the values. Later reads get larger hints, as ends follow starts.
            first = 1 if x.type == BOOL else 2 * len(self.reads) + 1
            symbols = [self._symbol(first, x.type) for _ in range(x.size)]
            node = Node("ReadValues", [x], [x.retyped()], {"symbols": symbols}, origin=self.origin)
            self.tokens += self.append(node)
            self.reads[x] = Tensor.of_numbers(symbols, x.type, x.sizes)
        return self.reads.get(x, x)

    def _number(self, x: Tensor) -> int:
        """The one value of a trip count or a condition."""
        if not _can_be_symbols(x) or x.size != 1:
            raise NeedsHost
        return self._read(x).numbers()[0]

    # Bodies

    def _walk_body(self, body: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Write a model's subgraph. One that fails may never run, so the host is left to try it."""
        self.new.update(zip(body.inputs, arguments, strict=True))
        try:
            self.walk(body.nodes)
        except Error:
            raise NeedsHost from None
        results = [self.get(y) for y in body.outputs]
        if self.host or self.later or any(y.stays_on_host for y in results):
            raise NeedsHost
        return results

    def _graph(self, inputs: list[Tensor], outputs: list[Tensor]) -> Graph:
        return Graph(inputs, [*outputs, *self.tokens], self.nodes).pruned()

    def _require_kernels(self, *bodies: Graph) -> None:
        """Leave a body that needs NumPy to the host, which reports a fallback only if it runs."""
        if not all(self.setting.has_kernel(node) for body in bodies for node in body.nodes):
            raise NeedsHost

    def plan_control(self, node: Node, operands: list[Tensor | None]) -> list[Tensor]:
        if node.op == "Scan":
            return self._model_scan(node.attrs["body"], *scan_operands(operands, node.attrs))
        if not self.setting.plans_control or any(x and x.stays_on_host for x in operands):
            raise NeedsHost
        return self._branches(node, operands) if node.op == "If" else self._loop(node, operands)

    def _branches(self, node: Node, operands: list[Any]) -> list[Tensor]:
        condition, bodies = self._number(operands[0]), []
        for branch in (node.attrs["then_branch"], node.attrs["else_branch"]):
            inner = self.nested()
            bodies.append(inner._graph([], inner._walk_body(branch, operands[1:])))
        self._require_kernels(*bodies)
        first, second = (body.outputs[: len(node.outputs)] for body in bodies)
        for a, b in zip(first, second, strict=True):
            _require_same_form(a, b)
        results = [Tensor("", y.dtype, y.shape) for y in first]
        if any(is_run_time(size) for y in results for size in y.sizes):
            raise NeedsHost
        captured = list(dict.fromkeys(x for body in bodies for x in body.captures()))
        then_branch, else_branch = (replace(body, inputs=captured) for body in bodies)
        attrs = {"condition": condition, "then_branch": then_branch, "else_branch": else_branch}
        inputs = [*captured, *self.tokens]
        return self.append(Node("PlannedIf", [*inputs], results, attrs, origin=node.source))

    def _model_scan(
        self, body: Graph, states: list[Tensor], sequences: list[Tensor], shared: list[Tensor]
    ) -> list[Tensor]:
        def step(inner: ControlSpecializer, *arguments: Tensor) -> list[Tensor]:
            results = inner._walk_body(body, [*arguments, *shared])
            for state, result in zip(states, results, strict=False):
                _require_same_form(state, result)
            return results

        if not sequences[0].sizes[0]:
            raise NeedsHost
        return self._scan(step, states, sequences)

    def scan(
        self,
        step: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        sequences: Sequence[Tensor],
    ) -> list[Tensor]:
        steps = sequences[0].sizes[0]
        if surely(steps == 1):
            found = step(self, *states, *(self.reshape(x, x.sizes[1:]) for x in sequences))
            return [*found[: len(states)], *(self.unsqueeze(y, 0) for y in found[len(states) :])]
        if steps:
            return self._scan(step, states, sequences)
        items = [Tensor("", x.dtype, x.dims[1:]) for x in sequences]
        rows = step(self.nested(), *states, *items)[len(states) :]
        return [*states, *(self.fill([0, *row.sizes], 0, row.type) for row in rows)]

    def _scan(
        self,
        step: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        sequences: Sequence[Tensor],
    ) -> list[Tensor]:
        inner, steps = self.nested(), sequences[0].sizes[0]
        control = LoopControl(self._counter(steps), steps)
        inputs = [Tensor("", state.dtype, state.shape) for state in states]
        items = [inner.op("Gather", x, self.ints(control.counter), negative=0) for x in sequences]
        results = list(step(inner, *inputs, *items))
        return self._place_loop(inner._graph(inputs, results), states, len(results), control)

    def _loop(self, node: Node, operands: list[Tensor | None]) -> list[Tensor]:
        body: Graph = node.attrs["body"]
        limit, condition, carried, shared = loop_operands(operands, node.attrs)
        count = None if limit is None else self._number(limit)
        starts = 1 if condition is None else self._number(condition)
        changing = [k for k in range(len(carried)) if not _passes_through(body, k)]
        symbolic = [k for k in changing if carried[k].constant and _can_be_symbols(carried[k])]
        if stacked_count(node) and (count is None or is_run_time(count) or not count > 0):
            raise NeedsHost
        if surely(starts == 0) or (count is not None and surely(count <= 0)):
            raise NeedsHost

        while True:  # until all that is carried as symbols comes back as expressions
            inner, counter, values = self.nested(), self._counter(count), list(carried)
            symbols = {k: self._symbols_like(carried[k]) for k in symbolic}
            for k in changing:
                x = values[k] = Tensor("", carried[k].dtype, carried[k].shape)
                if k in symbols:
                    values[k] = Tensor.of_numbers(symbols[k], x.type, x.sizes)
            trip = Tensor.of_numbers([counter], INT64, counter_shape(body.inputs[0]))
            true = Tensor.of_numbers([1], BOOL, counter_shape(body.inputs[1]))
            again, *results = inner._walk_body(body, [trip, true, *values, *shared])
            if all(results[k].constant is not None for k in symbolic):
                break
            symbolic = [k for k in symbolic if results[k].constant is not None]

        for k in changing:
            _require_same_form(carried[k], results[k])
        stored, rows = [k for k in changing if k not in symbolic], results[len(carried) :]
        numbers = [Carried(carried[k], symbols[k], results[k]) for k in symbolic]
        control = LoopControl(counter, count, starts, inner._number(again), numbers)
        if rows:
            self._require_full_count(control, rows)
        graph = inner._graph([values[k] for k in stored], [*(results[k] for k in stored), *rows])
        self._require_kernels(graph)
        self.origin = node.source
        first = [carried[k] for k in stored]
        found = self._place_loop(graph, first, len(stored) + len(rows), control)
        finals = dict(zip(stored, found, strict=False))
        finals |= zip(symbolic, found[len(stored) + len(rows) :], strict=True)
        stacks = found[len(stored) :][: len(rows)]
        return [*(finals.get(k, x) for k, x in enumerate(carried)), *stacks]

    def _symbols_like(self, first: Tensor) -> list[int]:
        return [self._symbol(hinted(number), first.type) for number in first.numbers()]

    def _require_full_count(self, control: LoopControl, rows: list[Tensor]) -> None:
        """Stacks are as high as the trip count, so guard that no condition ends the loop early."""
        assert control.count is not None
        if surely(control.starts) and surely(control.again):
            return
        size = control.count * sum(y.size * y.type.itemsize for y in rows)
        if not (is_run_time(control.starts) or control.starts) or size > MAX_GUESSED_BYTES:
            raise NeedsHost
        is_last = control.counter + 1 >= control.count
        for condition in (control.starts, larger(control.again, is_last)):
            self.setting.env.require(unwrap(condition), 1, 1)

    def _place_loop(
        self, body: Graph, states: Sequence[Tensor], results: int, control: LoopControl
    ) -> list[Tensor]:
        """Add the loop. Its results: the last states, the stacks, and the last carried numbers."""
        rows = body.outputs[len(states) : results]
        if any(is_run_time(size) for row in rows for size in row.sizes):
            raise NeedsHost
        outputs = [Tensor("", x.dtype, x.shape) for x in states]
        outputs += [Tensor("", row.dtype, (control.count or 0, *row.dims)) for row in rows]
        outputs += [Tensor("", x.first.dtype, x.first.shape) for x in control.carried]
        if not outputs:
            return []
        captured = body.captures()
        attrs = {
            "body": replace(body, inputs=[*body.inputs, *captured]),
            "states": len(states),
            "control": control,
        }
        inputs = [*states, *captured, *self.tokens]
        return self.append(Node("PlannedLoop", [*inputs], outputs, attrs, origin=self.origin))


def _passes_through(body: Graph, position: int) -> bool:
    """Whether the body yields a carried value as it got it, as TFLite's do with their weights."""
    y, producers = body.outputs[1 + position], body.producers()
    while (node := producers.get(y)) is not None and node.op == "Identity":
        y = node.operands[0]
    return y is body.inputs[2 + position]
