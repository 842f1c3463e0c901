"""Replace sequences of a known length with the tensors in them, for formats that have none.

A loop that builds or reads such a sequence is unrolled, if its trip count is known too.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.graph.dims import same_shape
from nnkit.graph.dtypes import INT64
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.tensor.control_flow import counter_shape, loop_operands
from nnkit.ops.tensor.sequence import BYTES_PER_ITEM, part_lengths
from nnkit.passes.annotate_types import Typer
from nnkit.support.host import require_memory

MAX_TRIPS = 1024  # of a loop that is unrolled


def unroll_sequences(graph: Graph) -> Graph:
    """Takes a typed graph. A sequence whose items are known only at run time stays."""
    if not any(y.is_sequence for node in graph.walk() for y in node.outputs):
        return graph
    return _Unroller(lenient=True).graph(graph, graph.inputs)


class _Unroller(Typer):
    """Types a graph again, now with the shapes of the items.

    The node that makes a sequence is kept, and is pruned in the end if nothing reads it any more.
    """

    def __init__(self, lenient: bool) -> None:
        super().__init__(lenient)
        self.items: dict[Tensor, list[Tensor]] = {}

    def visit(self, old: Node) -> None:
        operands = [x and self.get(x) for x in old.inputs]
        if any(x is not None and x.is_sequence for x in (*operands, *old.outputs)):
            with suppress(Unknown):
                results = self._follow(old, operands)
                for y, declared in zip(results, old.outputs, strict=False):
                    if y.constant is None:
                        y.name = y.name or declared.name
                    self.new[declared] = y
                return
        super().visit(old)

    def _follow(self, node: Node, operands: list[Any]) -> list[Tensor]:
        """Compute a node's results from the items. Raises Unknown if they are not known."""
        if node.op == "Loop":
            return self._unroll(node, operands)
        if node.op in ("SequenceEmpty", "SequenceConstruct"):
            return [self._sequence(node, operands)]
        if node.op == "SplitToSequence":
            return [self._sequence(node, self._split(node, *operands))]
        if not operands or operands[0] not in self.items:
            raise Unknown
        items, others = [*self.items[operands[0]]], [x for x in operands[1:] if x is not None]
        if node.op == "Identity":
            return [operands[0]]
        if node.op == "SequenceLength":
            if all(x in self.items and len(self.items[x]) == len(items) for x in others):
                return [Tensor.of(len(items), INT64)]
        elif node.op == "ConcatFromSequence" and items:
            op = "Stack" if node.attrs["new_axis"] else "Concat"
            return self._add(node, op, items, axis=node.attrs["axis"])
        elif node.op == "SequenceAt":
            return [self._item(node, items, others[0])]
        elif node.op == "SequenceInsert":
            position = _position(others[1], len(items), spare=1) if others[1:] else len(items)
            return [self._sequence(node, [*items[:position], others[0], *items[position:]])]
        elif node.op == "SequenceErase" and items:
            del items[_position(others[0], len(items)) if others else -1]
            return [self._sequence(node, items)]
        raise Unknown

    def _add(
        self, like: Node, op: str, inputs: Sequence[Tensor], count: int = 1, **attrs: Any
    ) -> list[Tensor]:
        """Add a node that stands for `like`, and give its typed results."""
        outputs = [Tensor() for _ in range(count)]
        super().visit(
            Node(op, [*inputs], outputs, OPERATORS[op].complete(attrs), origin=like.source)
        )
        return [self.get(y) for y in outputs]

    def _sequence(self, like: Node, items: list[Tensor]) -> Tensor:
        declared = like.outputs[0]
        y = Tensor("", declared.dtype, kind=declared.kind)
        op = "SequenceConstruct" if items else "SequenceEmpty"
        attrs = {} if items else {"dtype": y.dtype}
        self.nodes.append(Node(op, [*items], [y], attrs, origin=like.source))
        self.items[y] = items
        return y

    def _split(self, node: Node, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
        axis = node.attrs["axis"]
        if lengths is not None and lengths.rank:
            sizes = lengths
        else:
            sizes = Tensor.of(part_lengths(x.size_at(axis), lengths), INT64)
        if not (count := sizes.size):
            return []
        require_memory(count * BYTES_PER_ITEM, "a sequence of so many tensors")
        parts = self._add(node, "Split", [x, sizes], count, axis=axis, num_outputs=count)
        if lengths is not None or node.attrs["keepdims"]:
            return parts
        return [self._add(node, "Squeeze", [part, Tensor.of([axis], INT64)])[0] for part in parts]

    def _item(self, node: Node, items: list[Tensor], position: Tensor) -> Tensor:
        """One item. Among those of one shape, it may be chosen at run time."""
        if position.constant is not None:
            return items[_position(position, len(items))]
        if not items or not all(same_shape(x.shape, items[0].shape) for x in items):
            raise Unknown
        index = self._add(node, "Reshape", [position, Tensor.of([], INT64)])
        return self._add(node, "Gather", [*self._add(node, "Stack", items, axis=0), *index])[0]

    def _unroll(self, node: Node, operands: list[Tensor | None]) -> list[Tensor]:
        limit, condition, values, shared = loop_operands(operands, node.attrs)
        body: Graph = node.attrs["body"]
        trips = MAX_TRIPS + 1 if limit is None else limit.ints()[0]
        going = condition is None or bool(condition.data.item())
        rows: list[list[Tensor]] = []
        while going and len(rows) < trips:
            if len(rows) == MAX_TRIPS:
                raise Unknown
            counter = Tensor.of(np.full(counter_shape(body.inputs[0]), len(rows), INT64))
            flag = Tensor.of(np.full(counter_shape(body.inputs[1]), True))
            trip = body.applied([counter, flag, *values, *shared])
            for inner in trip.nodes:
                self.visit(inner)
            again, *results = map(self.get, trip.outputs)
            values, row = results[: len(values)], results[len(values) :]
            rows.append(row)
            going = len(rows) < trips and bool(again.data.item())
        if not rows and len(node.outputs) > len(values):
            raise Unknown
        stacks = [self._add(node, "Stack", column, axis=0)[0] for column in zip(*rows, strict=True)]
        return [*values, *stacks]


def _position(position: Tensor, length: int, spare: int = 0) -> int:
    """A constant position, counted from the front. One that is out of range is left to fail."""
    (index,) = position.ints()
    if not -length <= index < length + spare:
        raise Unknown
    return index + length if index < 0 else index
