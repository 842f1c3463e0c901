"""Give a typed graph another batch size, by following the batch through its nodes.

Each node is typed again with a symbol for the batch, which shows where its results have it. Where
an operand spells the old batch out, as a Reshape's target does, a rule rewrites that operand. A
node that loses the batch, or is seen to work across it, is refused. Others that mix the samples,
such as a scatter, are left for the verification to find.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.conversion.edits.batch_change import BatchChange
from nnkit.conversion.prepare import with_outputs
from nnkit.graph.dims import (
    Dim,
    Shape,
    Symbolic,
    distinct,
    exact_quotient,
    product,
    symbol,
    unknown_shape,
)
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import first_operands, given, replaced
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import aligns_operands, has_trait, is_reshape
from nnkit.ops.tensor.slice_gather_pad import FAR
from nnkit.passes.annotate_types import Typer, annotate_types
from nnkit.passes.decompose import decompose_operators
from nnkit.passes.rewrite import reshape_target
from nnkit.support.errors import Error, Fault, InvalidModel, NotSupported, Unsupported
from nnkit.support.text import listing, quote

Operands = list[Tensor | None]

_HINT = "export the model again with the batch that you need, or run it on one batch at a time"
_MIXES = "works across the batch, so each sample's result would depend on the others"


class Place(NamedTuple):
    """Where a tensor has the batch: as the middle factor of an axis of outer * batch * inner."""

    axis: int
    outer: Dim = 1


def rebatch(graph: Graph, change: BatchChange, lenient: bool) -> tuple[Graph, dict[str, Place]]:
    """The graph for the new batch, and by name, where each tensor that has the batch has it."""
    if graph.state:
        message = "the batch cannot change, as the model keeps state for the samples that it has"
        raise Unsupported.of("unsupported", message, _HINT)
    is_dynamic = isinstance(change.new, Symbolic)
    writer = _BatchWriter(change.old, distinct(change.new if is_dynamic else symbol("")), lenient)
    inputs = [writer.enter(x, change.axes.get(n)) for n, x in enumerate(graph.inputs)]
    for node in graph.nodes:
        writer.visit(node)
    outputs = [writer.get(y) for y in graph.outputs]
    for old, y in zip(graph.outputs, outputs, strict=True):
        if y in writer.places and writer.places[y].outer != 1:
            message = f"the batch cannot change, as output {quote(old.name)} has no axis for it"
            raise Unsupported.of("unsupported", message, _HINT)
    places = {x.name: writer.places[y] for x, y in writer.new.items() if y in writer.places}
    result = Graph(inputs, outputs, writer.typer.nodes, graph.name).pruned()
    if not is_dynamic:
        fixed = {inputs[n]: replaced(inputs[n].dims, a, change.new) for n, a in change.axes.items()}
        try:
            result = annotate_types(result, fixed, lenient)
        except InvalidModel as error:
            raise _refused(error.faults[0]) from None
    names = {y: Tensor(y.name) for y in graph.outputs}
    return with_outputs(result, [names[y] for y in graph.outputs]), places


class _BatchWriter(Emitter):
    """Builds the new graph. Its tensors keep the old sizes on all axes but the batch's."""

    def __init__(self, old: int, batch: Dim, lenient: bool) -> None:
        super().__init__()
        self.old, self.batch, self.typer = old, batch, Typer(lenient)
        self.new: dict[Tensor, Tensor] = {}
        self.places: dict[Tensor, Place] = {}  # of the new tensors
        self._size: Tensor | None = None

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old, old)

    def enter(self, x: Tensor, axis: int | None) -> Tensor:
        self.new[x] = new = replace(x)
        if axis is not None:
            new.shape, self.places[new] = replaced(x.dims, axis, self.batch), Place(axis)
        return new

    @property
    def size(self) -> Tensor:
        """The batch size at run time, as a vector of one element."""
        if self._size is None:
            x, place = next(iter(self.places.items()))
            self._size = self.slice(self.op("Shape", x), 0, place.axis, place.axis + 1)
        return self._size

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        """Add a node that computes sizes, or that moves the values of its first operand."""
        quant = inputs[0].quant if inputs[0] and OPERATORS[op].kind == "moves" else None
        outputs = [Tensor(quant=quant) for _ in range(count)]
        return self._add(Node(op, [*inputs], outputs, OPERATORS[op].complete(attrs)))

    def _add(self, node: Node) -> list[Tensor]:
        self.typer.visit(replace(node, origin=self.origin))
        return [self.typer.get(y) for y in node.outputs]

    def redo(self, node: Node, inputs: Operands, op: str = "", **attrs: Any) -> list[Tensor]:
        """Add the old node on new operands, with some other attributes or as another operator."""
        outputs = [replace(y, shape=y.shape and unknown_shape(y.rank)) for y in node.outputs]
        attrs = OPERATORS[op].complete(attrs) if op else node.attrs | attrs
        return self._add(Node(op or node.op, inputs, outputs, attrs))

    def visit(self, node: Node) -> None:
        self.origin = node.source
        try:
            self._follow(node)
        except (Error, NotSupported, Unknown) as error:
            # Circle's slices and layers keep their sizes in forms that no rule reads.
            parts = decompose_operators(Graph([], node.outputs, [node]), Trait.DECOMPOSE_FOR_NCHW)
            if any(part.op == node.op for part in parts.nodes):
                raise _refusal(node, error) from None
            for part in parts.nodes:
                self.visit(part)
            self.new.update(zip(node.outputs, map(self.get, parts.outputs), strict=True))

    def _follow(self, node: Node) -> None:
        inputs = [x and self.get(x) for x in node.inputs]
        batched = [x for x in inputs if x in self.places]
        if not batched:
            results = self.redo(node, inputs)
        elif node.subgraphs:
            raise NotSupported("is a loop or a branch, into which nnkit does not follow the batch")
        else:
            results = _rule_for(node)(self, node, inputs)
        for old, y in zip(node.outputs, results, strict=True):
            if y.constant is None and y not in self.places:
                self._locate(old, y, batched)
            if batched and y not in self.places and node.op != "Shape":
                raise NotSupported(f"gives {listing(old.dims)}, which has no axis for the batch")
            self.new[old] = y

    def _locate(self, old: Tensor, y: Tensor, batched: Sequence[Tensor]) -> None:
        """Find the batch in a result, and give its other axes their old sizes."""
        if old.shape is None or y.shape is None:
            return
        axes = [axis for axis, dim in enumerate(y.dims) if _divides(self.batch, dim)]
        if len(axes) > 1 or any(y.dims[axis] != self.scaled(old.dims[axis]) for axis in axes):
            raise NotSupported(_MIXES)
        y.shape = old.shape
        for axis in axes:
            size = self.scaled(old.dims[axis])
            alike = (self.places[x].outer for x in batched if x.dims[self.places[x].axis] == size)
            self.settle(old, y, Place(axis, next(alike, 1)))

    def settle(self, old: Tensor, y: Tensor, place: Place) -> None:
        y.shape = replaced(old.dims, place.axis, self.scaled(old.dims[place.axis]))
        self.places[y] = place

    def scaled(self, size: Dim) -> Dim:
        """The new size of an axis that holds the batch."""
        return exact_quotient(size, self.old) * self.batch

    def for_one_sample(self, x: Tensor, axis: int) -> Tensor:
        """One sample's part of an operand that does not depend on the samples."""
        if self.old == 1:
            return x
        if x.constant is not None and x.sizes[axis] % self.old == 0:
            first, *others = np.split(x.data, self.old, axis)
            if all(np.array_equal(first, part) for part in others):
                return replace(Tensor.of(first, name=x.name), quant=x.quant)
        raise NotSupported(f"has an operand with other values for each of the {self.old} samples")

    def repeated(self, x: Tensor, axis: int) -> Tensor:
        """One sample's operand, once for each sample."""
        return self.op("Tile", x, self.with_entry(self.ints([1] * x.rank), axis, self.size))

    def with_entry(self, vector: Tensor, index: int, entry: Tensor) -> Tensor:
        ends = [(0, index), (index + 1, vector.size)]
        before, after = ([self.slice(vector, 0, a, b)] if a < b else [] for a, b in ends)
        return self.op("Concat", *before, self.cast(entry, vector.type), *after, axis=0)


def _divides(factor: Dim, size: Dim) -> bool:
    return size != 0 and exact_quotient(size, factor) * factor == size


def _refusal(node: Node, error: Exception) -> Unsupported:
    if isinstance(error, NotSupported):
        cause = error.summary
    elif isinstance(error, Error):
        cause = "has an operand that suits only the old batch"
    else:
        cause = "has operands that are not known before it runs, and may hold the old batch"
    return _refused(node.fault(NotSupported(cause)))


def _refused(fault: Fault) -> Unsupported:
    return Unsupported(
        replace(
            fault,
            code="unsupported",
            message=f"the batch cannot change: {fault.message}",
            hint=_HINT,
        )
    )


# A rule adds a node that has the batch in some of its operands, and returns its results.
_Rule = Callable[[_BatchWriter, Node, Operands], list[Tensor]]


def _unchanged(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    x = inputs[0]
    is_along = x in w.places and has_trait(node, Trait.ALONG_AXIS)
    if x and is_along and node.attrs["axis"] % x.rank == w.places[x].axis:
        raise NotSupported(_MIXES)
    return w.redo(node, inputs)


def _reshape(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    """The batch keeps its place in the order of the elements."""
    (x, target), (old_x, old_y) = first_operands(inputs, 2), (node.operands[0], node.outputs[0])
    if x not in w.places:
        raise Unknown
    axis, outer = w.places[x]
    before = product(old_x.dims[:axis]) * outer
    place = _place_after(before, old_y.dims, w.old)
    if node.op != "Reshape":  # it stays, unless it drops the batch's own axis or could restore it
        (y,) = w.redo(node, inputs)
        for axis, dim in enumerate(y.dims):
            if dim == w.batch or (_divides(w.batch, dim) and old_y.dims[place.axis] != w.old):
                w.settle(old_y, y, Place(axis, exact_quotient(before, product(old_y.dims[:axis]))))
                return [y]
    size = w.scaled(old_y.dims[place.axis])
    if (sizes := reshape_target(replaced(old_y.dims, place.axis, size))) is not None:
        (y,) = w.redo(node, [x, w.ints(sizes)], "Reshape")
    elif node.op != "Reshape":
        raise Unknown
    elif isinstance(each := exact_quotient(size, w.batch), int):
        entry = w.size if each == 1 else w.op("Mul", w.size, w.ints([each]))
        (y,) = w.redo(node, [x, w.with_entry(target, place.axis, entry)])
    else:
        (y,) = w.redo(node, [x, w.with_entry(target, place.axis, w.ints([-1]))])
    w.settle(old_y, y, place)
    return [y]


def _place_after(before: Dim, shape: Shape, batch: int) -> Place:
    """Where a shape has the batch, if the sizes in front of it multiply to `before`.

    A batch of 1 fits on either side of a boundary. It takes an axis of its own if there is one,
    and else joins the later axis, unless that is the last, which holds a layer's features.
    """
    places = [
        Place(axis, outer)
        for axis, size in enumerate(shape)
        if _divides(front := product(shape[:axis]), before)
        and _divides((outer := exact_quotient(before, front)) * batch, size)
    ]
    if not places:
        raise NotSupported(f"gives {listing(shape)}, which has no axis for the batch")

    def rank(place: Place) -> tuple[bool, bool, bool]:
        return shape[place.axis] != batch, place.axis == len(shape) - 1, place.outer != 1

    return min(places, key=rank)


def _aligned(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    """An operand without the batch is repeated for each sample, unless it broadcasts."""
    rank, joins = node.outputs[0].rank, has_trait(node, Trait.JOINS)
    batched = [(x, w.places[x]) for x in inputs if x and x in w.places]
    found = {(axis - x.rank, outer, x.dims[axis]) for x, (axis, outer) in batched}
    (axis, outer, _), *others = found
    if others or (joins and (node.attrs["axis"] - axis) % rank == 0):
        raise NotSupported(_MIXES)

    def for_all_samples(x: Tensor) -> Tensor:
        if x in w.places or (not joins and (x.rank < -axis or x.dims[axis] == 1)):
            return x
        if outer != 1:
            raise NotSupported("has an operand that suits only the old batch")
        part = w.for_one_sample(x, axis)
        return part if part.dims[axis] == 1 and not joins else w.repeated(part, x.rank + axis)

    return w.redo(node, [x and for_all_samples(x) for x in inputs])


def _slice(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    """Bounds that take all of the old batch take all of the new."""
    x, starts, ends, axes, steps = first_operands(inputs, 5)
    if x not in w.places:
        raise Unknown
    axis = w.places[x].axis
    sliced = [each % x.rank for each in (axes.ints() if axes else range(starts.size))]
    if axis in sliced:
        index, old_size = sliced.index(axis), node.operands[0].dims[axis]
        if node.outputs[0].dims[axis] != old_size or (steps and steps.ints()[index] != 1):
            raise NotSupported("takes only some of the samples")
        starts, ends = (w.with_entry(v, index, w.ints([n])) for v, n in ((starts, 0), (ends, FAR)))
    return w.redo(node, [x, starts, ends, *inputs[3:]])


def _expand(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    x, shape = first_operands(inputs, 2)
    if x in w.places and (axis := w.places[x].axis - x.rank) >= -shape.size:
        shape = w.with_entry(shape, shape.size + axis, w.ints([1]))
    return w.redo(node, [x, shape])


def _resize(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    x, roi, scales, sizes = first_operands(inputs, 4)
    axes = [axis % x.rank for axis in node.attrs["axes"] or range(x.rank)]
    if x in w.places and given(sizes) and (axis := w.places[x].axis) in axes:
        sizes = w.with_entry(sizes, axes.index(axis), w.size)
    return w.redo(node, [x, roi, scales, sizes][: len(inputs)])


def _conv_transpose(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    """Circle gives the whole shape of the result."""
    if (shape := first_operands(inputs, 4)[3]) is not None:
        inputs[3] = w.with_entry(shape, 0, w.slice(w.op("Shape", inputs[0]), 0, 0, 1))
    return w.redo(node, inputs)


def _recurrent(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    """Lengths and first states that are the same for all samples are repeated."""
    state_axis = 0 if node.attrs["layout"] else 1
    if (x := inputs[0]) not in w.places or x is None or w.places[x].axis != state_axis:
        raise NotSupported(_MIXES)
    for position, axis in ((4, 0), (5, state_axis), (6, state_axis)):
        operand = inputs[position] if position < len(inputs) else None
        if operand and operand not in w.places:
            inputs[position] = w.repeated(w.for_one_sample(operand, axis), axis)
    return w.redo(node, inputs)


def _gather_nd(w: _BatchWriter, node: Node, inputs: Operands) -> list[Tensor]:
    """Pairs of (0, column), which is how a traced attention mask is read, become a Gather."""
    (x, indices), y = first_operands(inputs, 2), node.outputs[0]
    has_one_row = w.old == 1 and w.places.get(x) == Place(0) and x.dims[0] == w.batch
    if not has_one_row or node.attrs["batch_dims"] or indices.dims[-1] != 2 or y.dims[:1] != (1,):
        return w.redo(node, inputs)
    columns = Tensor.of(indices.data[0, ..., 1])
    return w.redo(node, [x, columns], "Gather", axis=1, negative=node.attrs["negative"])


_BY_NAME: dict[str, _Rule] = {
    "ConvTranspose": _conv_transpose,
    "Expand": _expand,
    "GatherND": _gather_nd,
    "Resize": _resize,
    "Slice": _slice,
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
}


def _rule_for(node: Node) -> _Rule:
    if is_reshape(node):
        return _reshape
    return _BY_NAME.get(node.op, _aligned if aligns_operands(node) else _unchanged)
