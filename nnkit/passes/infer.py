"""Symbolic shape inference over a core graph, without running it.

Small tensors carry their values, as constants or as symbolic dimensions, so that the shape
arithmetic that exporters spell out can be followed. After a fault, inference goes on from the
declared type, so that one cause gives one message.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, best_known, exact_quotient, product, shapes_differ, unknown
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import MOST_TRACKED_VALUES, Tensor, Unknown
from nnkit.graph.types import BOOL, INT64
from nnkit.kernels.reference import evaluate
from nnkit.ops import OPERATORS
from nnkit.ops.control import chosen_branch
from nnkit.ops.expand import infer_node
from nnkit.ops.faults import contradiction
from nnkit.ops.shaping import holding
from nnkit.support.errors import Error, Fault, NotSupported, RuleError

MOST_EVALUATED = 1024  # elements; larger constants are left unread


@dataclass
class Inference:
    lenient: bool = False
    types: dict[Tensor, Tensor] = field(default_factory=dict)  # declared: what it turns out as
    faults: list[Fault] = field(default_factory=list)
    unsupported: list[tuple[Node, str]] = field(default_factory=list)

    def of(self, tensor: Tensor) -> Tensor:
        return self.types.get(tensor) or tensor.stored()

    def graph(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.types.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._node(node)
        return [self.of(tensor) for tensor in graph.outputs]

    def _node(self, node: Node) -> None:
        operands = [tensor and self.of(tensor) for tensor in node.inputs]
        try:
            results = infer_node(node, operands)
            if node.op == "If":
                results = self._branches(node, [x for x in operands if x is not None])
            elif node.op != "Opaque":
                results = _with_values(node, operands, results)
        except NotSupported as error:
            self.unsupported.append((node, error.summary))
            results = [Tensor() for _ in node.outputs]
        except RuleError as error:
            self.faults.append(node.fault(error, self.types))
            results = [Tensor() for _ in node.outputs]
        for declared, found in zip(node.outputs, results, strict=True):
            if fault := contradiction(node, declared, found, self.types, self.lenient):
                self.faults.append(fault)
                found, declared_shape = _either(declared, found), None
            else:
                declared_shape = None if self.lenient else declared.shape
                found = found if found.dtype is not None else replace(found, dtype=declared.dtype)
            self.types[declared] = _refined(found, declared_shape)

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
            if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
                detail = f"one gives {a.type_text} and the other {b.type_text}"
                raise RuleError("type", "has branches whose results differ in type", detail)
        return [_either(a, b) for a, b in zip(*sound, strict=True)]


_AT_ANY_SIZE = ("type", "declared-type", "attribute", "operand-count")


def infer_shapes(graph: Graph, shapes: Mapping[Tensor, Shape], lenient: bool = False) -> Inference:
    """`shapes` overrides what the graph's inputs declare."""
    inference = Inference(lenient)
    inputs = [Tensor(x.name, x.dtype, shapes.get(x, x.shape), kind=x.kind) for x in graph.inputs]
    inference.graph(graph, inputs)
    return inference


def _either(a: Tensor, b: Tensor) -> Tensor:
    """What holds of a value that is one of these two."""
    same_type = a.dtype is not None and b.dtype is not None and a.dtype == b.dtype
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Tensor("", a.dtype if same_type else None)
    shape = tuple(x if x == y else unknown() for x, y in zip(a.shape, b.shape, strict=True))
    return Tensor("", a.dtype if same_type else None, shape)


def _refined(found: Tensor, declared: Shape | None) -> Tensor:
    if declared is None or found.is_static:
        return found
    if found.shape is not None and not shapes_differ(found.shape, declared):
        declared = tuple(map(best_known, found.shape, declared))
    return replace(found, shape=declared)


def _with_values(node: Node, operands: list[Tensor | None], results: list[Tensor]) -> list[Tensor]:
    """The results with their values, where they are small and follow from what is known."""
    present = [operand for operand in operands if operand is not None]
    if not all(x.is_static and x.size <= MOST_EVALUATED for x in (*results, *present)):
        return results
    if all(x.constant is not None for x in present):
        try:
            return evaluate(node, operands)
        except Error:  # from a subgraph, or past a limit: running the model will say so
            return results
    if any(x.symbols is not None for x in present):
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
    return [_typed(value, result) for value, result in zip(values, results, strict=True)]


def _typed(values: Any, result: Tensor) -> Tensor:
    if result.type == BOOL and all(isinstance(value, bool) for value in values.flat):
        return Tensor.of(values, BOOL)
    if result.type.kind != "i" or result.type.itemsize < 4 or result.size > MOST_TRACKED_VALUES:
        raise Unknown
    found = holding(tuple(values.flat), result.sizes)
    if found.constant is not None and result.type != INT64:
        return Tensor.of(found.data.astype(result.type))
    return replace(found, dtype=result.dtype)
