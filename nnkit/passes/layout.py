"""Go channels-last or channels-first, and cancel transposes.

A Transpose is not performed but remembered. Operators that do not mind the order of axes then work
on the untransposed tensor and pass the pending transpose on, until another Transpose cancels it or
some operator needs the real thing. Spatial operators ask for data in the chosen layout, and leave a
pending transpose on their result.

Sizes may be symbolic, and tensors quantised.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from nnkit.graph.dims import Shape, same
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import typical
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import aligns_operands, has_trait
from nnkit.ops.math.reduce import reduced_axes
from nnkit.ops.tensor.shape import permutation, to_channels_first, to_channels_last
from nnkit.ops.tensor.slice_gather_pad import gather_axes, static_pad_widths
from nnkit.passes.channel_axes import FIRST, LAST, channel_axis, reordered
from nnkit.passes.rewrite import Rewriter, reshape_target

Order = tuple[int, ...]

MAX_TRANSPOSED_AXES = 6  # LiteRT's limit; no transpose is left pending on more axes
_DYNAMIC_SIZE = 64  # what a symbolic size counts as, where the largest operand is sought


@dataclass(frozen=True)
class _PendingTranspose:
    """The tensor is `base` transposed: its axis i is axis order[i] of `base`."""

    base: Tensor
    order: Order


def channels_last(graph: Graph) -> Graph:
    return arrange(graph, last=True)


def arrange(graph: Graph, last: bool) -> Graph:
    writer = _LayoutWriter(last, graph.outputs)
    for node in graph.nodes:
        writer.visit(node)
    return writer.finish(graph)


def _inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _per_channel(x: Tensor) -> bool:
    return x.quant is not None and x.quant.per_channel


class _LayoutWriter(Rewriter):
    def __init__(self, last: bool, outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.last, self.outputs = last, set(outputs)
        self.deferred: dict[Tensor, _PendingTranspose] = {}
        self.performed: dict[tuple[Tensor, Order], Tensor] = {}
        self.stored: dict[Tensor, Tensor] = {}  # dequantised weights: their constant

    def get(self, old: Tensor) -> Tensor:
        return self.seen_as(old, range(old.rank)) if old in self.deferred else super().get(old)

    def pending(self, old: Tensor) -> _PendingTranspose:
        return self.deferred.get(old) or _PendingTranspose(super().get(old), tuple(range(old.rank)))

    def seen_as(self, old: Tensor, order: Sequence[int]) -> Tensor:
        """Transpose(old, order), broadcast up to that rank first."""
        if added := len(order) - old.rank:
            x = self.get(old)
            if all(same(dim, 1) for dim in old.dims):
                return x
            wide = self.unsqueeze(x, *range(added))
            wide.quant = x.quant and replace(x.quant, axis=x.quant.axis + added * _per_channel(x))
            return self._transposed(wide, tuple(order))
        pending = self.pending(old)
        key = pending.base, tuple(pending.order[axis] for axis in order)
        if key not in self.performed:
            self.performed[key] = self._transposed(*key)
        return self.performed[key]

    def _transposed(self, x: Tensor, order: Order) -> Tensor:
        """Where only axes of size 1 move, that is a Reshape. Weights move while quantised."""
        like, long = reordered(x, order), [axis for axis in order if not same(x.dims[axis], 1)]
        if list(order) == sorted(order):
            return x
        if x in self.stored:
            weights, like.name = self._transposed(self.stored[x], order), ""
            return self.append(Node("Requantize", [weights], [like], origin=self.origin))[0]
        if long == sorted(long) and (target := reshape_target(like.dims)) is not None:
            y = self.op("Reshape", x, self.ints(target))
        else:
            y = self.transpose(x, order)
        y.shape, y.quant = like.shape, like.quant
        return y

    def defer(self, old: Tensor, base: Tensor, order: Sequence[int]) -> None:
        if list(order) == sorted(order):
            self.new[old] = base
        else:
            self.deferred[old] = _PendingTranspose(base, tuple(order))

    def redo(
        self, node: Node, inputs: Sequence[Tensor | None], order: Sequence[int], **attrs: Any
    ) -> bool:
        """Emit the node on other inputs. Each old result is a new one transposed by `order`."""
        results = [reordered(y, _inverse(order)) for y in node.outputs]
        self.append(Node(node.op, [*inputs], results, {**node.attrs, **attrs}, origin=self.origin))
        for old, base in zip(node.outputs, results, strict=True):
            self.defer(old, base, order)
            if old in self.outputs and old in self.deferred:
                base.name = ""
        return True

    def others(self, node: Node) -> list[Tensor | None]:
        return [old and self.get(old) for old in node.inputs[1:]]

    def visit(self, node: Node) -> None:
        self.origin = node.source
        try:
            handled = bool(node.operands) and self._pass_on(node)
        except Unknown:
            handled = False
        if not handled:
            self.copy(node)
        if node.op == "Requantize" and node.operands[0].constant is not None:
            self.stored[self.get(node.outputs[0])] = node.operands[0]

    def _pass_on(self, node: Node) -> bool:
        x, y = node.operands[0], node.outputs[0]
        if node.op == "Transpose":
            pending, perm = self.pending(x), permutation(x.rank, node.input(1))
            if reordered(x, perm).quant != y.quant:
                return False
            self.defer(y, pending.base, [pending.order[axis] for axis in perm])
            return True
        if "channels_last" in node.attrs:
            is_wrong = bool(node.attrs["channels_last"]) != self.last
            return is_wrong and len(node.outputs) == 1 and self._spatial(node)
        if node.op == "Resize" and (axis := channel_axis(node)):
            order = self._to_wanted(4)
            wrong = FIRST if self.last else LAST
            return axis == wrong and _resize(
                self, node, _PendingTranspose(self.seen_as(x, order), _inverse(order))
            )
        if aligns_operands(node):
            return self._together(node)
        rule = _rule_for(node) if x in self.deferred else None
        return rule is not None and rule(self, node, self.deferred[x])

    def _to_wanted(self, rank: int) -> list[int]:
        return to_channels_last(rank) if self.last else to_channels_first(rank)

    def _spatial(self, node: Node) -> bool:
        order = self._to_wanted(node.operands[0].rank)
        inputs = [self.seen_as(node.operands[0], order), *self.others(node)]
        if node.op == "ConvTranspose" and (shape := first_operands(inputs, 4)[3]) is not None:
            inputs[3] = self.picked(shape, order)
        return self.redo(node, inputs, _inverse(order), channels_last=int(self.last))

    def picked(self, sizes: Tensor, axes: Sequence[int]) -> Tensor:
        """Some entries of a shape."""
        result = self.op("Gather", sizes, self.ints(axes), axis=0)
        result.symbols = None if sizes.symbols is None else sizes.symbols[list(axes)]
        return result

    def _together(self, node: Node) -> bool:
        """All operands take the order of the largest, if that one has a pending transpose."""

        def weight(x: Tensor) -> tuple[int, bool]:
            size = math.prod(typical(n) if isinstance(n, int) else _DYNAMIC_SIZE for n in x.dims)
            return size, x in self.deferred

        rank = node.outputs[0].rank
        live = [x for x in node.operands if x.rank == rank and x.constant is None]
        largest = max(live, key=weight, default=None)
        if largest not in self.deferred:
            return False
        order = self.deferred[largest].order
        attrs = {"axis": order[node.attrs["axis"]]} if has_trait(node, Trait.JOINS) else {}
        operands = [old and self.seen_as(old, _inverse(order)) for old in node.inputs]
        return self.redo(node, operands, order, **attrs)


# A rule emits the node on the untransposed tensor, and returns whether it could.
_Rule = Callable[[_LayoutWriter, Node, _PendingTranspose], bool]


def _along_axis(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    axis, end = node.attrs["axis"], len(pending.order) - 1
    leaves_the_end = axis in (-1, end) and pending.order[end] != end
    if leaves_the_end and has_trait(node, Trait.BEST_ON_LAST_AXIS):
        return False
    inputs = [pending.base, *writer.others(node)]
    return writer.redo(node, inputs, pending.order, axis=pending.order[axis])


def _gather(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    x, indices = node.operands
    if indices.rank != 1:
        return False
    _, batch_dims = gather_axes(x, indices, node.attrs["axis"], node.attrs["batch_dims"])
    return not batch_dims and _along_axis(writer, node, pending)


def _linear_quantization(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    if node.attrs["block_size"]:
        return False
    if node.operands[1].size == 1:
        return writer.redo(node, [pending.base, *writer.others(node)], pending.order)
    return _along_axis(writer, node, pending)


def _slice(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    _, starts, ends, axes, steps = map(node.input, range(5))
    assert starts is not None
    moved = [pending.order[axis] for axis in (axes.ints() if axes else range(starts.size))]
    starts, ends, steps = (old and writer.get(old) for old in (starts, ends, steps))
    return writer.redo(node, [pending.base, starts, ends, writer.ints(moved), steps], pending.order)


def _pad(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    _, pads, value, axes = map(node.input, range(4))
    if pads is None or pads.constant is None:
        return False
    widths = static_pad_widths(len(pending.order), pads, axes)
    moved = writer.ints([widths[axis][end] for end in (0, 1) for axis in _inverse(pending.order)])
    return writer.redo(node, [pending.base, moved, value and writer.get(value)], pending.order)


def _tile(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    repeats = writer.picked(writer.get(node.operands[1]), _inverse(pending.order))
    return writer.redo(node, [pending.base, repeats], pending.order)


def _resize(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    """Scales or sizes for all axes change their order. Where axes are named, the names change."""
    named, others = node.attrs["axes"], writer.others(node)
    if named or node.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
        axes = tuple(pending.order[axis] for axis in named or range(len(pending.order)))
        return writer.redo(node, [pending.base, *others], pending.order, axes=axes)
    targets = [
        writer.picked(x, _inverse(pending.order)) if x and x.size else None for x in others[1:]
    ]
    return writer.redo(node, [pending.base, None, *targets], pending.order)


def _remaining(order: Order, gone: Sequence[int]) -> list[int]:
    """The order of the axes that are left."""
    kept = [place for axis, place in enumerate(order) if axis not in gone]
    return [sorted(kept).index(place) for place in kept]


def _reduce(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    rank, attrs = len(pending.order), node.attrs
    gone = reduced_axes(rank, node.input(1), attrs["noop_with_empty_axes"])
    axes = writer.ints(sorted(pending.order[axis] for axis in gone))
    order = pending.order if attrs["keepdims"] else _remaining(pending.order, gone)
    return writer.redo(node, [pending.base, axes], order, noop_with_empty_axes=int(not gone))


def _reduce_axis(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    axis = node.attrs["axis"] % len(pending.order)
    order = pending.order if node.attrs["keepdims"] else _remaining(pending.order, [axis])
    return writer.redo(node, [pending.base], order, axis=pending.order[axis])


def _shape(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    axes = pending.order[node.attrs["start"] : node.attrs["end"]]
    writer.bind(node, [writer.picked(writer.op("Shape", pending.base), axes)])
    return True


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of axes that a Reshape turns into each other. Axes of size 1 are left out."""
    sides = [[axis for axis, dim in enumerate(shape) if not same(dim, 1)] for shape in (old, new)]
    totals = [
        list(accumulate((shape[axis] for axis in axes[:-1]), mul))
        for shape, axes in zip((old, new), sides, strict=True)
    ]
    cuts = [
        (i, j) for i, a in enumerate(totals[0], 1) for j, b in enumerate(totals[1], 1) if same(a, b)
    ]
    bounds = pairwise([(0, 0), *cuts, (len(sides[0]), len(sides[1]))])
    return [(sides[0][a:c], sides[1][b:d]) for (a, b), (c, d) in bounds]


def _reshape(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    """Axes can be split and joined in the base too, if those joined are neighbours there."""
    x, y = node.operands[0], node.outputs[0]
    if reshape_target(y.dims) is None or 0 in x.dims or _per_channel(x) or _per_channel(y):
        return False
    groups = sorted(_groups(x.dims, y.dims), key=lambda pair: [pending.order[a] for a in pair[0]])
    places = [pending.order[axis] for old, _ in groups for axis in old]
    axes = [axis for _, new in groups for axis in new]
    is_costly = y.rank > MAX_TRANSPOSED_AXES or (pending.base, pending.order) in writer.performed
    if places != sorted(places) or (is_costly and axes != sorted(axes)):
        return False
    for axis in (axis for axis, dim in enumerate(y.dims) if same(dim, 1)):
        axes.insert(axes.index(axis - 1) + 1 if axis else 0, axis)
    target = writer.ints(reshape_target(reordered(y, axes).dims) or ())
    plain = replace(node, op="Reshape", attrs={"allowzero": 0})
    return writer.redo(plain, [pending.base, target], _inverse(axes))


def _instance_norm(writer: _LayoutWriter, node: Node, pending: _PendingTranspose) -> bool:
    """ONNX has it for channels-first images, and Circle for channels-last ones."""
    x, scale, bias = node.operands
    to_last = node.op == "InstanceNormalization"
    deferred = to_channels_first(4) if to_last else to_channels_last(4)
    channels = (x.dims[FIRST if to_last else -1],)
    if list(pending.order) != deferred or not scale.shape == bias.shape == channels or x.quant:
        return False
    twin = replace(node, op="circle.InstanceNorm" if to_last else "InstanceNormalization")
    return writer.redo(twin, [pending.base, *writer.others(node)], pending.order)


def _rule_for(node: Node) -> _Rule | None:
    by_trait = (rule for trait, rule in _BY_TRAIT.items() if has_trait(node, trait))
    return _BY_NAME.get(node.op) or next(by_trait, None)


_BY_TRAIT: dict[Trait, _Rule] = {
    Trait.ALONG_AXIS: _along_axis,
    Trait.REDUCES: _reduce,
    Trait.REDUCES_AXIS: _reduce_axis,
    Trait.RESHAPE: _reshape,
}
# Operators whose operands or attributes name axes in a way of their own.
_BY_NAME: dict[str, _Rule] = {
    "QuantizeLinear": _linear_quantization,
    "DequantizeLinear": _linear_quantization,
    "InstanceNormalization": _instance_norm,
    "circle.InstanceNorm": _instance_norm,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
    "Shape": _shape,
    "Slice": _slice,
    "Tile": _tile,
}
