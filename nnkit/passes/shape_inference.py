"""Symbolic shape inference over a core graph, without running it.

Small tensors carry their values, as constants or as symbolic dimensions, so that the shape
arithmetic that exporters write can be followed. After a fault, inference goes on from the
declared type, so that one cause gives one message.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, best_known, exact_quotient, product, shapes_differ, unknown
from nnkit.graph.dtypes import BOOL, INT64
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import MAX_TRACKED_VALUES, Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import is_single
from nnkit.ops.core.decompose import infer_node, is_foldable
from nnkit.ops.core.errors import contradiction, stale_shape
from nnkit.ops.interpreter import evaluate
from nnkit.ops.tensor.control_flow import chosen_branch, counter_shape, loop_operands, scan_operands
from nnkit.ops.tensor.shape import holding
from nnkit.support.errors import Error, Fault, NotSupported, RuleError

MAX_EVALUATED = 1024  # elements; larger constants are left unread
MAX_PASSES = 3  # over a loop's body, to find which carried sizes stay as they are
MAX_REPEATED = 3  # how deep in nested loops a body still gets several passes


@dataclass
class Inference:
    lenient: bool = False
    types: dict[Tensor, Tensor] = field(default_factory=dict)  # declared: what it turns out as
    faults: list[Fault] = field(default_factory=list)
    stale: list[Fault] = field(default_factory=list)  # advisory shapes that are wrong
    unsupported: list[tuple[Node, str]] = field(default_factory=list)
    loops: int = 0  # how many bodies the current node is in

    def of(self, tensor: Tensor) -> Tensor:
        return self.types.get(tensor) or tensor.stored()

    def graph(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.types.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self.node(node)
        return [self.of(tensor) for tensor in graph.outputs]

    def node(self, node: Node) -> None:
        operands = [tensor and _readable(self.of(tensor)) for tensor in node.inputs]
        try:
            results = infer_node(node, operands)
            if node.op == "If":
                results = self._branches(node, [x for x in operands if x is not None])
            elif node.op == "Loop":
                results = self._loop(node.attrs["body"], *loop_operands(operands, node.attrs))
            elif node.op == "Scan":
                results = self._scan(node.attrs["body"], *scan_operands(operands, node.attrs))
            elif node.op != "Opaque":
                results = _with_values(node, operands, results)
        except NotSupported as error:
            self.unsupported.append((node, error.summary))
            results = [Tensor() for _ in node.outputs]
        except RuleError as error:
            self.faults.append(node.fault(error, self.types))
            results = [Tensor() for _ in node.outputs]
        lenient = self.lenient or self.loops > 0  # a body declares the shapes of one iteration
        for declared, found in zip(node.outputs, results, strict=True):
            if fault := contradiction(node, declared, found, self.types, lenient):
                self.faults.append(fault)
                found = _either(declared, found)
            else:
                if found.dtype is None and (declared.dtype is not None or declared.is_container):
                    found = replace(found, dtype=declared.dtype, kind=_kind(declared, found))
                if not (lenient or declared.is_container):
                    found = self._refined(node, declared, found)
            self.types[declared] = found

    def _refined(self, node: Node, declared: Tensor, found: Tensor) -> Tensor:
        """The result, with what its declaration adds to that which is known of its shape."""
        if (shape := declared.shape) is None:
            return found
        if found.shape is not None and shapes_differ(found.shape, shape):
            self.stale.append(stale_shape(node, declared, found, self.types))
            return found
        if found.is_static:
            return found
        if declared.advisory and node.op != "Opaque":  # its numbers may be those of one example
            shape = tuple(unknown() if isinstance(dim, int) else dim for dim in shape)
        if found.shape is not None:
            shape = tuple(map(best_known, found.shape, shape))
        return replace(found, shape=shape)

    def _branches(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        """A branch that fails for the sizes at hand is no fault unless it is sure to be taken."""
        condition, *arguments = operands
        if condition.constant is not None:
            return self.graph(chosen_branch(condition, node.attrs), arguments)
        before, outcomes = len(self.faults), []
        for branch in node.subgraphs:
            results = self.graph(branch, arguments)
            outcomes.append((results, self.faults[before:]))
            del self.faults[before:]
        sound = [results for results, faults in outcomes if not faults]
        found = [fault for _, faults in outcomes for fault in faults]
        self.faults += [fault for fault in found if not sound or fault.code in _AT_ANY_SIZE]
        if len(sound) < 2:
            return sound[0] if sound else [Tensor() for _ in node.outputs]
        for a, b in zip(*sound, strict=True):
            _same_type(a, b, "has branches whose results differ in type", "they are {} and {}")
        return [_either(a, b) for a, b in zip(*sound, strict=True)]

    def _loop(
        self,
        body: Graph,
        limit: Tensor | None,
        condition: Tensor | None,
        carried: list[Tensor],
        shared: list[Tensor],
    ) -> list[Tensor]:
        counter, flag = map(counter_shape, body.inputs[:2])
        start = [Tensor("", INT64, counter), Tensor("", BOOL, flag)]
        before = len(self.faults)
        carried, (going, *results) = self._iterate(body, start, carried, shared, 1)
        if any(x and x.constant is not None and x.data.item() <= 0 for x in (limit, condition)):
            self.faults[before:] = [f for f in self.faults[before:] if f.code in _AT_ANY_SIZE]
        _same_type(going, start[1], "has a body that yields no condition", "it is {}, not {}")
        is_single(going, "the body's condition")
        return [*carried, *_stacked(results[len(carried) :], unknown())]

    def _scan(
        self, body: Graph, states: list[Tensor], sequences: list[Tensor], shared: list[Tensor]
    ) -> list[Tensor]:
        items = [Tensor("", x.dtype, x.shape and x.shape[1:]) for x in sequences]
        steps = reduce(best_known, [x.shape[0] for x in sequences if x.shape] or [unknown()])
        states, results = self._iterate(body, [], states, [*items, *shared], 0)
        return [*states, *_stacked(results[len(states) :], steps)]

    def _iterate(
        self, body: Graph, first: list[Tensor], initial: list[Tensor], last: list[Tensor], skip: int
    ) -> tuple[list[Tensor], list[Tensor]]:
        """What holds of the carried values after any iteration, and of the body's results.

        The carried values come between `first` and `last`, and after `skip` of the results. Each
        pass forgets the sizes that the one before has changed.
        """
        for declared, x in zip(body.inputs, [*first, *initial, *last], strict=True):
            _same_type(declared, x, "has a body of the wrong type", "it takes {} and is given {}")
        carried, before = [x.retyped() for x in initial], len(self.faults)
        passes = MAX_PASSES if self.loops < MAX_REPEATED else 1
        for left in reversed(range(passes)):
            entering = carried if left else [replace(x, shape=None) for x in carried]
            self.loops += 1
            results = self.graph(body, [*first, *entering, *last])
            self.loops -= 1
            pairs = list(zip(entering, results[skip:], strict=False))
            for a, b in pairs:
                _same_type(a, b, "changes the type of a carried value", "{} becomes {}")
            carried = [replace(_either(a, b), dtype=a.dtype) for a, b in pairs]
            if self.faults[before:] or _kept(initial, carried) == _kept(initial, entering):
                break
        ends = zip(carried, results[skip:], strict=False)
        return [x if y.dtype is None else replace(x, kind=y.kind) for x, y in ends], results


_AT_ANY_SIZE = ("type", "declared-type", "attribute", "operand-count")


def infer_shapes(graph: Graph, shapes: Mapping[Tensor, Shape], lenient: bool = False) -> Inference:
    """`shapes` overrides what the graph's inputs declare."""
    inference = Inference(lenient)
    inference.graph(graph, [as_input(x, shapes.get(x, x.shape)) for x in graph.inputs])
    return inference


def as_input(declared: Tensor, shape: Shape | None) -> Tensor:
    """The shapes of the tensors within a sequence or an optional are not followed."""
    return replace(declared.retyped(), shape=None if declared.is_container else shape)


def _same_type(a: Tensor, b: Tensor, summary: str, detail: str) -> None:
    known = a.dtype is not None and b.dtype is not None
    if known and (a.dtype != b.dtype or a.is_sequence != b.is_sequence):
        raise RuleError("type", summary, detail.format(a.type_text, b.type_text))


def _kind(a: Tensor, b: Tensor) -> str:
    """The kind that covers both: a container rather than a tensor, and an optional one first."""
    found = max(a, b, key=lambda x: (x.is_optional, x.is_container))
    return found.kind if found.is_container else "tensor"


def _either(a: Tensor, b: Tensor) -> Tensor:
    """What holds of a value that is one of these two."""
    same_type = a.dtype is not None and b.dtype is not None and a.dtype == b.dtype
    found = Tensor("", a.dtype if same_type else None, kind=_kind(a, b))
    if a.shape is not None and b.shape is not None and a.rank == b.rank and not found.is_container:
        pairs = zip(a.shape, b.shape, strict=True)
        found.shape = tuple(x if x == y else unknown() for x, y in pairs)
    return found


def _kept(initial: Sequence[Tensor], now: Sequence[Tensor]) -> int:
    """How many of the initial ranks and sizes still hold."""
    pairs = [(a.dims, b.shape) for a, b in zip(initial, now, strict=True) if b.shape is not None]
    return sum(1 + sum(x == y for x, y in zip(a, b, strict=True)) for a, b in pairs)


def _stacked(items: Sequence[Tensor], height: Dim) -> list[Tensor]:
    for item in items:
        if item.is_container:
            raise RuleError("type", "stacks what is no tensor", f"its body yields {item.type_text}")
    return [Tensor("", x.dtype, None if x.shape is None else (height, *x.shape)) for x in items]


def _readable(x: Tensor) -> Tensor:
    """A constant of a kind that nnkit cannot decode holds its file's bytes, and not its values."""
    is_raw = x.constant is not None and x.kind != "tensor" and not x.is_container
    return replace(x, constant=None) if is_raw else x


def _with_values(node: Node, operands: list[Tensor | None], results: list[Tensor]) -> list[Tensor]:
    """The results with their values, where they are small and follow from what is known."""
    present = [operand for operand in operands if operand is not None]
    if any(x.constant is None for x in present) and all(x.symbols is None for x in present):
        return results
    sized = [*present, *(y for y in results if y.is_static)]
    if not all(x.is_static and x.size <= MAX_EVALUATED for x in sized):
        return results
    if is_foldable(replace(node, inputs=operands)):
        try:
            return evaluate(node, operands)
        except Error:  # from a subgraph, or past a limit: running the model will say so
            return results
    if any(x.symbols is not None for x in present) and all(y.is_static for y in results):
        with suppress(Unknown):
            return _symbolic(node, operands, results)
    return results


def _equal(a: Dim, b: Dim) -> bool:
    """Sizes are never negative, which settles the `Equal(shape, -1)` that exporters write."""
    known = [dim for dim in (a, b) if isinstance(dim, int)]
    symbol = b if isinstance(a, int) else a
    if len(known) == 2 or (known and known[0] < 0 and getattr(symbol, "name", None)):
        return a == b
    raise Unknown


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": exact_quotient,
    "Cast": lambda a: a,
    "Equal": _equal,
}


def _symbolic(node: Node, operands: list[Tensor | None], results: list[Tensor]) -> list[Tensor]:
    def objects(x: Tensor) -> Tensor:
        if x.type.kind != "i" or x.type.itemsize < 4:
            raise Unknown
        return Tensor.of(np.array(x.values(), object).reshape(x.sizes))

    operator, present = OPERATORS[node.op], [x for x in operands if x is not None]
    if node.op in _ARITHMETIC:
        apply = np.frompyfunc(_ARITHMETIC[node.op], len(present), 1)
        values = [np.asarray(apply(*(objects(x).data for x in present)), object)]
    elif node.op == "ReduceProd" and results[0].size == 1:
        values = [np.array([product(present[0].values())], object)]
    elif operator.kind == "moves" and node.op != "Pad":
        slots = (operator.signature.operand(position).word for position in range(len(operands)))
        moved = [
            x and (objects(x) if w == "T" else x) for x, w in zip(operands, slots, strict=True)
        ]
        if not all(x is None or x.constant is not None for x in moved):
            raise Unknown
        values = [result.data for result in evaluate(node, moved)]
    else:
        raise Unknown
    return [_from_values(value, result) for value, result in zip(values, results, strict=True)]


def _from_values(values: Any, result: Tensor) -> Tensor:
    if result.type == BOOL and all(isinstance(value, bool) for value in values.flat):
        return Tensor.of(values, BOOL)
    if result.type.kind != "i" or result.type.itemsize < 4 or result.size > MAX_TRACKED_VALUES:
        raise Unknown
    found = holding(tuple(values.flat), result.sizes)
    if found.constant is not None and result.type != INT64:
        return Tensor.of(found.data.astype(result.type))
    return replace(found, dtype=result.dtype)
