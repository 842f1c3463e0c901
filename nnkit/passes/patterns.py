"""The pattern matcher, with which a fusion describes the nodes that it replaces.

A pattern stands for one tensor, and is written like the arithmetic that computes it:

    x = Var()
    swish = x * Op("Sigmoid", x)
    if found := match(swish, node, graph.producers().get):
        ...  # found[x] is the input

`+` and `*` take their operands in either order, and `a | b` tries `a` and then `b`. A pattern
object that appears twice stands for the same tensor both times. The search backtracks, so a
condition that fails sends it on to the next alternative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.traits import is_reshape

Producer = Callable[[Tensor], Node | None]
Readers = Mapping[Tensor, Sequence[Node | None]]


class _Graph(NamedTuple):
    producer: Producer
    readers: Readers | None
    only: Callable[[Node], bool] | None


@dataclass(slots=True)
class Match:
    """The tensor that each part of a pattern stands for, and the nodes that were matched."""

    graph: _Graph
    tensors: dict[Pattern, Tensor]
    nodes: dict[Pattern, Node]

    def __getitem__(self, pattern: Pattern) -> Tensor:
        return self.tensors[pattern]

    def __contains__(self, pattern: Pattern) -> bool:
        return pattern in self.tensors

    def number(self, pattern: Number) -> float:
        return float(self[pattern].data.item())

    def reads(self, x: Tensor) -> int:
        """How often the graph reads a tensor. Being an output counts as a read."""
        if self.graph.readers is None:
            raise ValueError("this pattern counts reads, so `match` needs the graph's readers")
        return len(self.graph.readers.get(x, ()))


def match(
    pattern: Pattern,
    root: Node | Tensor,
    producer: Producer,
    readers: Readers | None = None,
    only: Callable[[Node], bool] | None = None,
) -> Match | None:
    """The first way in which a tensor, or a node's result, fits the pattern.

    `producer` gives the node that computes a tensor. Every matched node must satisfy `only`.
    """
    y, last = (root.outputs[0], root) if isinstance(root, Node) else (root, producer(root))
    if not pattern.may_fit(last):
        return None
    graph = _Graph(lambda x: last if x is y else producer(x), readers, only)
    return next(pattern.matches(y, Match(graph, {}, {})), None)


def is_unquantized(node: Node) -> bool:
    return not any(x.quant for x in (*node.operands, *node.outputs))


class Pattern:
    ops: frozenset[str] | None = None  # the operators that can compute its tensor; None for any

    def may_fit(self, producer: Node | None) -> bool:
        """A quick test, which rules most tensors out before a search."""
        return self.ops is None or (producer is not None and producer.op in self.ops)

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        """Each extension of `found` under which `x` has this pattern's form."""
        raise NotImplementedError

    def matches(self, x: Tensor, found: Match) -> Iterator[Match]:
        """Search, and record that this pattern stands for `x`."""
        if self not in found.tensors:
            for way in self.search(x, found):
                yield Match(way.graph, {**way.tensors, self: x}, way.nodes)
        elif found[self] is x:
            yield found

    def where(self, condition: Callable[[Tensor, Match], object]) -> Pattern:
        """Add a condition on the tensor and the match so far. It fails if it raises Unknown."""
        return _Conditional(self, condition)

    def read_once(self) -> Pattern:
        """Require that nothing else reads the tensor."""
        return self.where(lambda x, found: found.reads(x) <= 1)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def __add__(self, other: Pattern | float) -> Op:
        return Op("Add", self, other, commutes=True)

    def __mul__(self, other: Pattern | float) -> Op:
        return Op("Mul", self, other, commutes=True)

    def __sub__(self, other: Pattern | float) -> Op:
        return Op("Sub", self, other)

    def __truediv__(self, other: Pattern | float) -> Op:
        return Op("Div", self, other)


class Var(Pattern):
    """Any tensor."""

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        yield found


class Const(Pattern):
    """Any constant that depends on no dynamic size."""

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        if x.is_fixed:
            yield found


class Number(Pattern):
    """A constant of one element: any, or `value` within a relative tolerance.

    As an operand it may not have more axes than the node's data, whose shape it would change.
    """

    def __init__(self, value: float | None = None, tolerance: float = 0.0) -> None:
        self.value, self.tolerance = value, tolerance

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        if not x.is_fixed or x.size != 1 or x.type.kind in "cO":
            return
        if self.value is None or math.isclose(x.data.item(), self.value, rel_tol=self.tolerance):
            yield found


def about(value: float) -> Number:
    """The number, as an exporter may have rounded it to float32."""
    return Number(value, 1e-6)


class Op(Pattern):
    """The result of an operator, given by its name or by a test of the node.

    A float operand is exactly that number, and a final `...` allows further operands.
    """

    def __init__(
        self,
        op: str | Callable[[Node], bool],
        *operands: Pattern | float | EllipsisType,
        commutes: bool = False,
    ) -> None:
        self.ops = frozenset([op]) if isinstance(op, str) else None
        self.test = None if isinstance(op, str) else op
        self.commutes, self.allows_more = commutes, ... in operands
        self.operands = [
            x if isinstance(x, Pattern) else Number(x)
            for x in operands
            if not isinstance(x, EllipsisType)
        ]

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        producer, _, only = found.graph
        node = producer(x)
        if node is None or not self.may_fit(node) or (self.test and not self.test(node)):
            return
        operands = node.operands[: len(self.operands)] if self.allows_more else node.operands
        if len(operands) != len(self.operands):
            return
        for order in (operands, operands[::-1]) if self.commutes else (operands,):
            may_fit = all(map(Pattern.may_fit, self.operands, map(producer, order)))
            if may_fit and (only is None or only(node)):
                with_node = Match(found.graph, found.tensors, {**found.nodes, self: node})
                yield from self._search_operands(order, 0, with_node)

    def _search_operands(self, operands: list[Tensor], first: int, found: Match) -> Iterator[Match]:
        if first == len(operands):
            yield found
            return
        pattern, x = self.operands[first], operands[first]
        data = operands[-1 if first == 0 else 0]
        if isinstance(pattern, Number) and len(x.shape or ()) > len(data.shape or ()):
            return
        for way in pattern.matches(x, found):
            yield from self._search_operands(operands, first + 1, way)


class Reshaped(Pattern):
    """The pattern after any number of reshapes. No tensor on the way has a second reader."""

    def __init__(self, inner: Pattern) -> None:
        self.inner = inner

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        while found.reads(x) <= 1:
            node = found.graph.producer(x)
            if node is None or not is_reshape(node):
                yield from self.inner.matches(x, found)
                return
            x = node.operands[0]


class _Either(Pattern):
    def __init__(self, first: Pattern, second: Pattern) -> None:
        self.options = first, second
        self.ops = first.ops | second.ops if first.ops and second.ops else None

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        node = found.graph.producer(x)
        for option in self.options:
            if option.may_fit(node):
                yield from option.matches(x, found)


class _Conditional(Pattern):
    def __init__(self, inner: Pattern, condition: Callable[[Tensor, Match], object]) -> None:
        self.inner, self.condition, self.ops = inner, condition, inner.ops

    def search(self, x: Tensor, found: Match) -> Iterator[Match]:
        for way in self.inner.matches(x, found):
            try:
                holds = self.condition(x, way)
            except Unknown:
                continue
            if holds:
                yield way
