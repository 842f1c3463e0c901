"""Give exact products of 8-bit data and constant weights to the dot-product kernels.

Every quantised layer is spelled as ExactConv or ExactMatMul of `x - zero` and whole weights `w`.
With `w = b + c`, where `b` fits int8, that is `x @ b + c * (x @ 1) - zero * sum(w)`. The products
then take the stored bytes, and the rest is their epilogue. Sums wrap alike either way.
"""

import numpy as np

from nnkit.compiler.schedule.schedule import rules_for
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Array, DType, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.ops.nn.conv import group_count, is_depthwise
from nnkit.passes.rewrite import Editor

BYTES = (INT8, UINT8)
_WIDE = (INT32, FLOAT32)  # these hold any byte, and any difference of two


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

        whole = self.cast(weights, INT32)
        if excess.any():
            ones = [size if axis in others else 1 for axis, size in enumerate(weights.sizes)]
            sums = times(self.cast(self.op("Sub", whole, Tensor.of(excess)), INT8))
            totals = times(Tensor.of(np.ones(ones, INT8)))
            rest = self.op("Mul", totals, Tensor.of(excess.reshape(placed)))
            sums = self.op("Add", sums, rest)
        else:
            sums = times(weights if apart else self.cast(weights, INT8))
        moved = Tensor.of(flip * (-128 if x.type == INT8 else 128), INT32)
        total = self.reshape(self.op("ReduceSum", whole, self.ints(others)), placed)
        offset = self.op("Sub", moved, self.cast(zero, INT32))
        return self.op("Add", sums, self.op("Mul", offset, total))

    def _uncast(self, x: Tensor) -> Tensor:
        """What `x` was before it was widened."""
        node = self.made_by.get(x)
        is_widened = node and node.op == "Cast" and x.type in _WIDE
        if node and is_widened and (source := self._uncast(node.operands[0])).type in BYTES:
            return source
        return x

    def _stored(self, steps: Tensor) -> tuple[Tensor, Tensor] | None:
        """The bytes and the zero point, which is in their range, if `steps` is their difference."""
        if (x := self._uncast(steps)).type in BYTES:
            return x, Tensor.of(0, x.type)
        node = self.made_by.get(steps)
        if node and node.op == "Cast" and node.operands[0].type == INT32:
            node = self.made_by.get(node.operands[0])
        if node is None or node.op != "Sub" or node.outputs[0].type not in _WIDE:
            return None
        x, zero = map(self._uncast, node.operands)
        if x.type not in BYTES or x.shape != steps.shape:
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
