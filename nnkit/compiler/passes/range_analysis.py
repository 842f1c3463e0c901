"""Shorten the integer arithmetic around quantised operators. Every result stays the same.

Each operator is decomposed on its own, so a chain of them narrows and widens, adds constants twice
and clamps what is clamped already. The range of each integer tensor tells what can go.
"""

import operator
from collections.abc import Callable

import numpy as np

from nnkit.graph.dims import same_shape
from nnkit.graph.dtypes import INT8, INT16, INT32, INT64, UINT8, Array, integer_range, is_integer
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import surely
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.decompose import is_foldable
from nnkit.passes.rewrite import Rewriter, copy_tensor

Range = tuple[int, int]

MAX_EXAMINED = 1 << 16  # elements of a constant
_TYPES = (INT8, UINT8, INT16, INT32)


def shorten_integers(graph: Graph) -> Graph:
    if not any(node.op in _RULES and node.outputs[0].type in _TYPES for node in graph.nodes):
        return graph
    writer, readers = _Writer(), graph.readers()
    for node in graph.nodes:
        writer.origin = node.source
        outputs = [copy_tensor(y) for y in node.outputs]
        redone = Node(node.op, writer.operands(node), outputs, node.attrs, origin=node.source)
        writer.bind(node, writer.place(redone) if node.op in _RULES else writer.append(redone))
        writer.shared.update(writer.get(y) for y in node.outputs if len(readers.get(y, ())) > 1)
    return writer.finish(graph)


class _Writer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.made_by: dict[Tensor, Node] = {}
        self.shared: set[Tensor] = set()  # these are stored anyway, and so are best left narrow
        self.ranges: dict[Tensor, Range] = {}

    def place(self, node: Node) -> list[Tensor]:
        y = node.outputs[0]
        if node.op == "Cast" and not is_foldable(node):
            self.made_by[y] = node
        if node.op not in _RULES or y.type not in _TYPES or node.operands[0].constant:
            return super().place(node)
        if surely(y.size == 0):
            return super().place(node)
        if (shorter := _RULES[node.op](self, node)) and same_shape(shorter.shape, y.shape):
            return [shorter]
        self.made_by[y] = node
        if (found := self._range_of(node)) and _within(found, integer_range(y.type)):
            self.ranges[y] = found
        return self.append(node)

    def range(self, x: Tensor) -> Range:
        if (values := _values(x)) is not None:
            return int(values.min()), int(values.max())
        return self.ranges.get(x) or integer_range(x.type)

    def _range_of(self, node: Node) -> Range | None:
        if any(x.type not in _TYPES for x in node.operands):
            return None
        if node.op == "Cast":
            return self.range(node.operands[0])
        if (combine := _ARITHMETIC.get(node.op)) is None:
            return None
        left, right = map(self.range, node.operands)
        ends = [combine(a, b) for a in left for b in right]
        return min(ends), max(ends)

    def before(self, x: Tensor, op: str) -> list[Tensor]:
        """The operands, if `x` is the result of `op` and is not needed for itself."""
        node = self.made_by.get(x)
        return node.operands if node and node.op == op and x not in self.shared else []

    def with_constant(self, x: Tensor, op: str) -> tuple[Tensor, Array] | None:
        operands = self.before(x, op)
        values = _values(operands[1]) if operands else None
        return None if values is None else (operands[0], values)

    def wider(self, x: Tensor) -> Tensor | None:
        """The same values, if `x` was cast from another integer type without loss."""
        if not is_integer(x.type):
            return None
        for source in self.before(x, "Cast"):
            if source.type in _TYPES and _within(self.range(source), integer_range(x.type)):
                return source
        return None


def _values(x: Tensor) -> Array | None:
    is_small = x.is_fixed and 0 < x.size <= MAX_EXAMINED
    return x.data.astype(INT64) if is_small else None


def _within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _int32(values: Array | int) -> Tensor:
    return Tensor.of(np.asarray(values, INT64).astype(INT32))


def _cast(w: _Writer, node: Node) -> Tensor | None:
    source = w.wider(node.operands[0])
    return source and w.cast(source, node.outputs[0].type)


def _add(w: _Writer, node: Node) -> Tensor | None:
    (x, other), sign = node.operands, 1 if node.op == "Add" else -1
    if x.type != INT32 or (values := _values(other)) is None:
        return None
    if not values.any():
        return x
    inner = w.with_constant(x, "Add")
    if inner and max(inner[1].size, values.size) == np.broadcast(inner[1], values).size:
        return w.op("Add", inner[0], _int32(inner[1] + sign * values))
    return None


def _bound(w: _Writer, node: Node) -> Tensor | None:
    x, bound = node.operands
    if not bound.is_fixed or bound.size != 1:
        return None
    (low, high), (value,), is_floor = w.range(x), bound.ints(), node.op == "Max"
    if value <= low if is_floor else value >= high:
        return x
    if (source := w.wider(x)) and source.type == INT32:
        return w.cast(w.op(node.op, source, _int32(value)), x.type)
    if (same := w.with_constant(x, node.op)) and same[1].size == 1:
        return w.op(node.op, same[0], bound)  # the new bound is the tighter one
    if not is_floor:
        return None
    if (ceiling := w.with_constant(x, "Min")) and value <= ceiling[1].min():
        return w.op("Min", w.op("Max", ceiling[0], bound), Tensor.of(ceiling[1], x.type))
    steps, zero = w.with_constant(x, "Add") or (x, np.zeros((), INT64))
    if (
        zero.size == 1
        and -(2**16) < zero.item() <= min(value, 2**16)
        and (rounded := _ties_up(w, steps, zero.item()))
    ):
        return w.op("Max", rounded, bound)
    return None


def _ties_up(w: _Writer, x: Tensor, zero: int) -> Tensor | None:
    """`x + zero` for a Rescale whose negative results are clamped away, so that their ties may
    round either way. Its two roundings are then one product and one shift."""
    operands = w.before(x, "Rescale")
    multiplier, shift = map(_values, operands[1:]) if operands else (None, None)
    if multiplier is None or shift is None:
        return None
    places = np.where(multiplier == 0, 1, -shift - 1)
    if places.min() < 1 or places.max() > 30:
        return None
    high, half = w.op("HighProduct", *operands[:2]), 1 << (places - 1)
    early = zero if np.abs(half + (zero << places)).max() < 2**30 else 0
    shifted = w.op("ShiftDown", w.op("Add", high, _int32(half + (early << places))), _int32(places))
    return w.op("Add", shifted, _int32(zero - early))


def _rescale(w: _Writer, node: Node) -> Tensor | None:
    """A factor of one half, after a doubling that did not overflow, is exact."""
    x, multiplier, shift = node.operands
    scaled, values, places = w.with_constant(x, "Mul"), _values(multiplier), _values(shift)
    if scaled is None or values is None or places is None or x not in w.ranges:
        return None
    if (values != 2**30).any() or places.any() or (scaled[1] % 2).any():
        return None
    return w.op("Mul", scaled[0], _int32(scaled[1] // 2))


def _rescale_double(w: _Writer, node: Node) -> Tensor | None:
    """With a small factor and int32 sums, no operand needs 64 bits."""
    wide, mantissa, exponent = node.operands
    sums, values, powers = w.before(wide, "Cast"), _values(mantissa), _values(exponent)
    if not sums or sums[0].type != INT32 or values is None or powers is None or powers.max() >= 0:
        return None
    return w.op("RescaleSmall", sums[0], _int32(values >> 27), _int32(values % 2**27), exponent)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Max": max,
    "Min": min,
}
_RULES: dict[str, Callable[[_Writer, Node], Tensor | None]] = {
    "Cast": _cast,
    "Add": _add,
    "Sub": _add,
    "Mul": lambda w, node: None,
    "Max": _bound,
    "Min": _bound,
    "Rescale": _rescale,
    "RescaleDouble": _rescale_double,
}
