"""Recognise softmax(masked scores) @ values, however it is spelled, as one `FusedAttention`."""

import math
from dataclasses import dataclass

from nnkit.compiler.passes.sink_reshapes import reframed
from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.compiler.schedule.schedule import rules_for
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.ops.math.reduce import reduced_axes
from nnkit.ops.nn.fused_attention import ZeroedRows
from nnkit.ops.tensor.shape import RESHAPES, permutation
from nnkit.passes.rewrite import Editor

FUSES_ATTENTION = True  # False leaves two products and a softmax, to time them against it
MAX_LINKS = 16  # between the product and the softmax
SAFE_FACTORS = 1e-6, 1e6  # a scale in this range can move without an overflow


def fuse_attention(graph: Graph, target: DeviceTraits) -> Graph:
    """The graph's sizes are fixed. The kernel is for the vectors and caches of a CPU."""
    if not FUSES_ATTENTION or "FusedAttention" not in rules_for(target) or target.lanes < 4:
        return graph
    return _Fuser(graph).edited() if any(node.op == "Softmax" for node in graph.nodes) else graph


@dataclass
class _Step:
    """An element-wise node between the product and the softmax."""

    node: Node
    scores: Tensor  # the operand that comes from the product

    @property
    def masks(self) -> list[Tensor]:
        return [x for x in self.node.operands if x is not self.scores]


def _scaling(node: Node) -> tuple[Tensor, float] | None:
    """What the node multiplies by a constant number, and that number."""
    if node.op not in ("Mul", "Div"):
        return None
    for x, other in (node.operands, node.operands[::-1])[: 1 + (node.op == "Mul")]:
        if other.constant and other.size == 1 and x.shape == node.outputs[0].shape:
            factor = float(other.data.item())
            if SAFE_FACTORS[0] < abs(factor) < SAFE_FACTORS[1]:
                return x, factor if node.op == "Mul" else 1 / factor
    return None


def _is_minus_infinity(x: Tensor, most_rank: int) -> bool:
    single = x.constant is not None and x.size == 1 and x.rank <= most_rank
    return single and x.data.item() == -math.inf


def _order(node: Node) -> list[int]:
    return list(permutation(node.operands[0].rank, node.input(1)))


def _swap(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _keeps_matrices(node: Node) -> bool:
    return node.op in RESHAPES and node.operands[0].sizes[-2:] == node.outputs[0].sizes[-2:]


class _Fuser(Editor):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.conditions: dict[Tensor, Tensor] = {}  # boolean masks as floats, for all layers

    def rule(self, node: Node) -> Tensor | None:
        if node.op != "MatMul" or node.outputs[0].type != FLOAT32 or not node.outputs[0].size:
            return None
        softmax, guard = self._softmax(node.operands[0])
        if softmax is None:
            return None
        found = self._scores(softmax.operands[0], MAX_LINKS, tested=guard == ZeroedRows.BLIND)
        if found is None:
            return None
        product, steps = found
        scores, weights = product.outputs[0], node.operands[0]
        if min(x.rank for x in (*product.operands, *node.operands)) < 2:
            return None
        if not product.operands[0].size or not scores.size:
            return None
        if scores.sizes[-2:] != weights.sizes[-2:]:
            return None
        if softmax.outputs[0].sizes[-1] != scores.sizes[-1]:
            return None
        if math.prod(node.outputs[0].sizes[:-2]) != math.prod(scores.sizes[:-2]):
            return None
        self.origin = softmax.source
        return self._attend(product, steps, node, guard)

    def _inner(self, x: Tensor) -> Node | None:
        """The node before any reshapes, if nothing else reads what lies between."""
        while (node := self.only_for_one(x)) and node.op in RESHAPES:
            x = node.operands[0]
        return node

    def _softmax(self, weights: Tensor) -> tuple[Node | None, ZeroedRows]:
        """The softmax that gives the weights, and which of them become 0 on the way."""
        node, guard = self._inner(weights), ZeroedRows.NONE
        if node and node.op == "Where":
            condition, zero, kept = node.operands
            if not zero.constant or zero.data.any() or kept.shape != node.outputs[0].shape:
                return None, guard
            node = self.made_by.get(kept)
            node = self._inner(node.operands[0]) if node and node.op in RESHAPES else node
            if self._is_nan(condition, kept):
                guard = ZeroedRows.NAN
            elif node and len(self.readers[kept]) == 1 and self._is_blind(condition, node, kept):
                guard = ZeroedRows.BLIND
            else:
                return None, guard
        if node is None or node.op != "Softmax":
            return None, guard
        rank = node.outputs[0].rank
        return node if node.attrs["axis"] % rank == rank - 1 else None, guard

    def _operands(self, x: Tensor | None, op: str) -> list[Tensor]:
        """Those of the node that makes x, if it is an `op` and x is read just once."""
        node = self.only_for_one(x) if x else None
        return node.operands if node and node.op == op else []

    def _negated(self, x: Tensor | None) -> Tensor | None:
        return next(iter(self._operands(x, "Not")), None)

    def _is_nan(self, condition: Tensor, x: Tensor) -> bool:
        """Whether the condition tests x for that, and only one other node reads x."""
        tested = self._operands(condition, "IsNaN")
        tested = tested or self._operands(self._negated(condition), "Equal")
        return set(tested) == {x} and len(self.readers[x]) == len(tested) + 1

    def _is_blind(self, condition: Tensor, softmax: Node, weights: Tensor) -> bool:
        """Whether it is not any(not (scores == -inf)) along each row, as PyTorch has it."""
        if softmax.op != "Softmax":
            return False
        scores, seen = softmax.operands[0], self._negated(condition)
        reduction = self._inner(seen) if seen else None
        if not reduction or reduction.op != "ReduceMax" or weights.shape != scores.shape:
            return False
        axes, noop = reduction.input(1), reduction.attrs["noop_with_empty_axes"]
        tested = self._operands(self._negated(reduction.operands[0]), "Equal")
        return (
            tested[:1] == [scores]
            and _is_minus_infinity(tested[1], scores.rank)
            and reduced_axes(scores.rank, axes, noop) == (scores.rank - 1,)
            and condition.sizes == (*scores.sizes[:-1], 1)
            and len(self.readers[scores]) == 2
        )

    def _scores(
        self, x: Tensor, most: int, tested: bool = False
    ) -> tuple[Node, list[_Step]] | None:
        """The product that `x` comes from, and the steps since. A guard too reads a `tested` x."""
        node = self.made_by.get(x) if tested else self.only_for_one(x)
        node = self._inner(node.operands[0]) if node and node.op in RESHAPES else node
        if node is None or node.outputs[0].type != FLOAT32:
            return None
        if node.op == "MatMul":
            return None if any(side.constant for side in node.operands) else (node, [])
        values = node.operands[node.op == "Where" :]
        if not most or not is_fusable(node) or any(value.type != FLOAT32 for value in values):
            return None
        for value in values:
            if value.size == x.size and (found := self._scores(value, most - 1)):
                return found[0], [*found[1], _Step(node, value)]
        return None

    def _attend(
        self, product: Node, steps: list[_Step], last: Node, guard: ZeroedRows
    ) -> Tensor | None:
        scale, shape = 1.0, product.outputs[0].sizes
        while steps and (found := _scaling(steps[0].node)):
            scale, steps = scale * found[1], steps[1:]
        masked = [step for step in steps if any(x.size > 1 for x in step.masks)]
        frame = max((step.node.outputs[0].sizes for step in masked), key=len, default=shape)
        # The queries of the heads that share their keys may come stacked, as more rows.
        if len(frame) < 2 or frame[-1] != shape[-1] or shape[-2] % frame[-2]:
            return None
        queries, stacked = frame[-2], shape[-2] // frame[-2]
        if (masking := self._masking(steps, frame)) is None:
            return None

        q, q_scale = self._unscaled(product.operands[0])
        k, k_scale = self._unscaled(product.operands[1])
        q = self._for_each_head(q, shape[:-2], 1)
        if stacked > 1:
            q = self.reshape(self.before_reshapes(q), [*frame[:-1], q.sizes[-1]])
        k = self._for_each_head(self.transpose(k, _swap(k.rank)), shape[:-2], stacked)
        v = self._for_each_head(last.operands[1], last.outputs[0].sizes[:-2], stacked)
        heads, queries_at = self._wanted_layout(last.outputs[0], queries, frame[:-2])
        return self.op(
            "FusedAttention",
            *(q, k, v, *masking[1]),
            masking=masking[0],
            heads=heads,
            scale=scale * q_scale * k_scale,
            guard=int(guard),
            queries_at=queries_at,
        )

    def _masking(
        self, steps: list[_Step], frame: tuple[int, ...]
    ) -> tuple[Graph, list[Tensor]] | None:
        """The steps as a graph of their own on scores of this shape, and its other operands."""
        shapes = {
            (step.node, x): reframed(x.sizes, step.node.outputs[0].sizes, frame)
            for step in steps
            for x in step.masks
        }
        if None in shapes.values():
            return None
        value = Tensor("", FLOAT32, frame)
        inputs, masks, nodes = [value], [], []
        for step in steps:
            operands = {step.scores: value}
            for x in dict.fromkeys(step.masks):
                if x.type != FLOAT32 and x not in self.conditions:
                    self.conditions[x] = self.cast(x, FLOAT32)
                masks.append(self.shaped(self.conditions.get(x, x), shapes[step.node, x] or ()))
                inputs.append(operands.setdefault(x, masks[-1].retyped()))
            op = "FloatWhere" if step.node.op == "Where" else step.node.op
            value = Tensor("", FLOAT32, frame)
            inner = [operands[x] for x in step.node.operands]
            nodes.append(Node(op, [*inner], [value], step.node.attrs, origin=step.node.source))
        return Graph(inputs, [value], nodes), masks

    def _unscaled(self, x: Tensor) -> tuple[Tensor, float]:
        """x without the constant factors that it got before or after its reshapes."""
        node = self.only_for_one(x)
        if node and (found := _scaling(node)):
            inner, factor = self._unscaled(found[0])
            return inner, factor * found[1]
        if node and node.op in (*RESHAPES, "Transpose"):
            inner, factor = self._unscaled(node.operands[0])
            if inner is not node.operands[0]:
                return self.op(node.op, inner, *node.inputs[1:], **node.attrs), factor
        return x, 1.0

    def _for_each_head(self, x: Tensor, heads: tuple[int, ...], repeats: int) -> Tensor:
        """The matrices, as early as they appear: a reshape of the heads might take a copy."""
        matrix = x.sizes[-2:]
        if math.prod(x.sizes[:-2]) != math.prod(heads):
            x = self.op("Expand", x, self.ints([*heads, *matrix]))
        swapped = False
        while node := self.made_by.get(x):
            swaps = node.op == "Transpose" and _order(node) == _swap(x.rank)
            if not swaps and not _keeps_matrices(node):
                break
            x, swapped = node.operands[0], swapped != swaps
        x = self.transpose(x, _swap(x.rank)) if swapped else x
        if repeats == 1:
            return x
        return self.op("Expand", self.unsqueeze(x, -3), self.ints([repeats, *matrix]))

    def _wanted_layout(
        self, y: Tensor, queries: int, heads: tuple[int, ...]
    ) -> tuple[tuple[int, ...], int]:
        """The shape of the heads and the place of the queries, so that a Transpose is free."""
        matrix = queries, y.sizes[-1]
        while len(readers := self.readers.get(y, [])) == 1 and (node := readers[0]):
            if node.op == "Transpose" and y.sizes[-2:] == matrix:
                order = _order(node)
                return y.sizes[:-2], order.index(y.rank - 2) if order[-1] == y.rank - 1 else -2
            if node.op not in RESHAPES:
                break
            y = node.outputs[0]
        return heads, -2
