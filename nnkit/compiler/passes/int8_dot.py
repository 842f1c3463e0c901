"""Give exact products of 8-bit data and constant weights to the dot-product kernels.

A quantised layer decomposes into ExactConv or ExactMatMul of `x - zero` and integer weights `w`.
With `w = b + c`, where `b` fits int8, that is `x @ b + c * (x @ 1) - zero * sum(w)`. The products
then take the stored integers, and the rest is their epilogue. Sums wrap alike either way.
"""

import numpy as np

from nnkit.compiler.schedule.schedule import rules_for
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Array, DType, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.ops.nn.conv import group_count, is_depthwise
from nnkit.passes.patterns import Op, Var
from nnkit.passes.rewrite import Editor

_8_BIT = (INT8, UINT8)
_WIDE = (INT32, FLOAT32)  # these hold any 8-bit value, and any difference of two

_DATA, _ZERO = Var(), Var()
_DIFFERENCE = (_DATA - _ZERO).where(lambda y, _: y.type in _WIDE)
_CENTERED = _DIFFERENCE | Op("Cast", _DIFFERENCE.where(lambda y, _: y.type == INT32))


def use_int8_dot(graph: Graph, target: DeviceTraits) -> Graph:
    if "Int8MatMul" not in rules_for(target):
        return graph
    return _Editor(graph, target.dot_input).edited()


class _Editor(Editor):
    def __init__(self, graph: Graph, wanted: DType | None) -> None:
        super().__init__(graph)
        self.wanted = wanted

    def rule(self, node: Node) -> Tensor | None:
        if node.op not in ("ExactConv", "ExactMatMul"):
            return None
        steps, weights = node.operands
        is_conv = node.op == "ExactConv"
        fits = weights.rank <= 5 if is_conv else weights.rank == 2
        if not (fits and weights.constant and weights.size and (found := self._stored(steps))):
            return None
        x, zero = found
        # The shape of one value for each filter, among the weights and in the result.
        each = (-1, *(1,) * (weights.rank - 1)) if is_conv else (1, -1)
        placed = each[:-1] if is_conv and not node.attrs["channels_last"] else (-1,)
        others = [axis for axis, size in enumerate(each) if size == 1]
        apart = is_conv and is_depthwise(x, weights, node.attrs)
        excess = np.zeros((), INT32) if apart else _excess(weights, others)
        grouped = is_conv and group_count(x, weights, node.attrs) > 1
        if excess is None or (grouped and excess.any()):
            return None
        if zero.size != 1 and (is_conv or zero.sizes[-1] != 1 or zero.rank > x.rank):
            return None
        zero = self.reshape(zero, ()) if zero.size == 1 else zero
        x = self.cast(x, INT16) if not apart and self.wanted == INT16 else x
        flip = not apart and self.wanted is not None and self.wanted != x.type
        fill = [self.cast(zero, x.type)] if is_conv else []

        def times(b: Tensor) -> Tensor:
            op = "Int8Conv" if is_conv else "Int8MatMul"
            return self.op(op, x, b, *fill, flip=int(flip), **node.attrs)

        wide = self.cast(weights, INT32)
        if excess.any():
            ones = [size if axis in others else 1 for axis, size in enumerate(weights.sizes)]
            sums = times(self.cast(self.op("Sub", wide, Tensor.of(excess)), INT8))
            totals = times(Tensor.of(np.ones(ones, INT8)))
            rest = self.op("Mul", totals, Tensor.of(excess.reshape(placed)))
            sums = self.op("Add", sums, rest)
        else:
            sums = times(weights if apart else self.cast(weights, INT8))
        moved = Tensor.of(flip * (-128 if x.type == INT8 else 128), INT32)
        total = self.reshape(self.op("ReduceSum", wide, self.ints(others)), placed)
        offset = self.op("Sub", moved, self.cast(zero, INT32))
        return self.op("Add", sums, self.op("Mul", offset, total))

    def _uncast(self, x: Tensor) -> Tensor:
        """What `x` was before it was widened."""
        node = self.made_by.get(x)
        is_widened = node and node.op == "Cast" and x.type in _WIDE
        if node and is_widened and (source := self._uncast(node.operands[0])).type in _8_BIT:
            return source
        return x

    def _stored(self, steps: Tensor) -> tuple[Tensor, Tensor] | None:
        """The 8-bit data and a zero point in its range, if `steps` is their difference."""
        if (x := self._uncast(steps)).type in _8_BIT:
            return x, Tensor.of(0, x.type)
        if (found := self.match(_CENTERED, steps)) is None:
            return None
        x, zero = self._uncast(found[_DATA]), self._uncast(found[_ZERO])
        if x.type not in _8_BIT or x.shape != steps.shape:
            return None
        if zero.constant is not None:
            low, high = integer_range(x.type)
            is_inside = ((zero.data >= low) & (zero.data <= high)).all()
            return (x, zero) if is_inside else None
        return (x, zero) if zero.type == x.type else None


def _excess(weights: Tensor, others: list[int]) -> Array | None:
    """For each filter, what to take off its weights to make them fit int8, if anything does."""
    if weights.type == INT8:
        return np.zeros((), INT32)
    low, high = (f(weights.data, tuple(others), keepdims=True) for f in (np.min, np.max))
    low, high = low.astype(INT32), high.astype(INT32)
    if (high - low > 255).any():
        return None
    return np.asarray(np.clip(0, high - 127, low + 128), INT32)
