"""Go channels-last, and cancel transposes.

A Transpose is not performed but remembered. Operators that do not mind the order of axes then work
on the untransposed tensor and pass the debt on, until another Transpose cancels it or some operator
needs the real thing. Spatial operators ask for channels-last data and leave such a debt.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.indexing import gather_axes
from nnkit.ops.reduction import REDUCTIONS, reduced_axes
from nnkit.ops.shaping import permutation, to_channels_first, to_channels_last
from nnkit.passes.rewrite import Rewriter

Order = tuple[int, ...]


@dataclass(frozen=True)
class _Owed:
    """The tensor is `base` transposed: its axis i is axis order[i] of `base`."""

    base: Tensor
    order: Order


def channels_last(graph: Graph) -> Graph:
    writer = _LayoutWriter()
    for node in graph.nodes:
        writer.visit(node)
    return writer.finish(graph)


def _inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


class _LayoutWriter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.owed: dict[Tensor, _Owed] = {}
        self.paid: dict[tuple[Tensor, Order], Tensor] = {}

    def get(self, old: Tensor) -> Tensor:
        return self.seen_as(old, range(old.rank)) if old in self.owed else super().get(old)

    def debt(self, old: Tensor) -> _Owed:
        return self.owed.get(old) or _Owed(super().get(old), tuple(range(old.rank)))

    def seen_as(self, old: Tensor, order: Sequence[int]) -> Tensor:
        """Transpose(old, order), broadcast up to that rank first."""
        if old.rank < len(order):
            if all(dim == 1 for dim in old.dims):
                return self.get(old)
            return self.transpose(
                self.unsqueeze(self.get(old), *range(len(order) - old.rank)), order
            )
        debt = self.debt(old)
        key = debt.base, tuple(debt.order[axis] for axis in order)
        if key not in self.paid:
            self.paid[key] = self.transpose(*key)
        return self.paid[key]

    def owe(self, node: Node, base: Tensor, order: Sequence[int]) -> None:
        if list(order) == sorted(order):
            self.bind(node, [base])
        else:
            self.owed[node.outputs[0]] = _Owed(base, tuple(order))

    def visit(self, node: Node) -> None:
        self.origin = node.source
        try:
            handled = len(node.outputs) == 1 and self._pass_on(node)
        except Unknown:
            handled = False
        if not handled:
            self.copy(node)

    def _pass_on(self, node: Node) -> bool:
        x, operator = node.operands[0], OPERATORS[node.op]
        if node.op == "Transpose":
            debt, perm = self.debt(x), (*node.inputs, None)[1]
            self.owe(node, debt.base, [debt.order[axis] for axis in permutation(x.rank, perm)])
            return True
        if node.attrs.get("channels_last") == 0:
            data = self.seen_as(x, to_channels_last(x.rank))
            others = [old and self.get(old) for old in node.inputs[1:]]
            y = self.op(node.op, data, *others, **{**node.attrs, "channels_last": 1})
            self.owe(node, y, to_channels_first(x.rank))
            return True
        if operator.kind == "elementwise" or node.op in ("Cast", "Where", "Concat"):
            return self._together(node)
        rule = _BY_AXIS.get(node.op)
        return x in self.owed and rule is not None and rule(self, node, self.owed[x])

    def _together(self, node: Node) -> bool:
        """All operands take the order of the largest, if that one is owed."""
        rank = node.outputs[0].rank
        live = [x for x in node.operands if x.constant is None and x.rank == rank]
        largest = max(
            live, key=lambda x: (x.size if x.is_static else 0, x in self.owed), default=None
        )
        if largest not in self.owed:
            return False
        order, attrs = self.owed[largest].order, dict(node.attrs)
        if node.op == "Concat":
            attrs["axis"] = order[attrs["axis"]]
        operands = [old and self.seen_as(old, _inverse(order)) for old in node.inputs]
        self.owe(node, self.op(node.op, *operands, **attrs), order)
        return True


def _along_axis(writer: _LayoutWriter, node: Node, debt: _Owed) -> bool:
    if node.op == "Gather":
        x, indices = node.operands
        if (
            indices.rank != 1
            or gather_axes(x, indices, node.attrs["axis"], node.attrs["batch_dims"])[1]
        ):
            return False
    attrs = {**node.attrs, "axis": debt.order[node.attrs["axis"]]}
    others = [old and writer.get(old) for old in node.inputs[1:]]
    writer.owe(node, writer.op(node.op, debt.base, *others, **attrs), debt.order)
    return True


def _slice(writer: _LayoutWriter, node: Node, debt: _Owed) -> bool:
    _, starts, ends, axes, steps = (*node.inputs, None, None)[:5]
    assert starts is not None
    moved = writer.ints(
        [debt.order[axis] for axis in (axes.ints() if axes else range(starts.size))]
    )
    bounds = [old and writer.get(old) for old in (starts, ends, steps)]
    writer.owe(node, writer.op("Slice", debt.base, *bounds[:2], moved, bounds[2]), debt.order)
    return True


def _reduce(writer: _LayoutWriter, node: Node, debt: _Owed) -> bool:
    rank, attrs = len(debt.order), node.attrs
    gone = reduced_axes(rank, (*node.inputs, None)[1], attrs["noop_with_empty_axes"])
    axes = writer.ints([debt.order[axis] for axis in gone])
    y = writer.op(node.op, debt.base, axes, keepdims=attrs["keepdims"], noop_with_empty_axes=1)
    kept = [debt.order[axis] for axis in range(rank) if attrs["keepdims"] or axis not in gone]
    writer.owe(node, y, [sorted(kept).index(axis) for axis in kept])
    return True


_BY_AXIS: dict[str, Callable[[_LayoutWriter, Node, _Owed], bool]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Resample", "Gather"), _along_axis),
    **dict.fromkeys(REDUCTIONS, _reduce),
    "Slice": _slice,
}
