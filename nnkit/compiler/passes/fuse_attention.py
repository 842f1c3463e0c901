"""Recognise softmax(masked scores) @ values, however it is written, as one `FusedAttention`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nnkit.compiler.passes.sink_reshapes import reframed
from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.graph.dims import same, same_shape
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.ops.core.traits import is_reshape
from nnkit.ops.math.reduce import reduced_axes
from nnkit.ops.nn.fused_attention import ZeroedRows
from nnkit.ops.tensor.shape import permutation
from nnkit.passes.patterns import Const, Match, Number, Op, Pattern, Reshaped, Var
from nnkit.passes.rewrite import Editor

FUSES_ATTENTION = True  # False leaves two matmuls and a softmax, to time them against it
MAX_STEPS = 16  # element-wise nodes between the matmul and the softmax
SAFE_FACTORS = 1e-6, 1e6  # a scale in this range can move without an overflow


def fuse_attention(graph: Graph, target: DeviceTraits) -> Graph:
    """Fuse attention where the target has a kernel for it. The CPU's needs vectors."""
    if not FUSES_ATTENTION or (target.kind == "cpu" and target.lanes < 4):
        return graph
    return _Fuser(graph).edited() if any(node.op == "Softmax" for node in graph.nodes) else graph


@dataclass
class _Step:
    """An element-wise node between the matmul and the softmax."""

    node: Node
    scores: Tensor  # the operand that comes from the matmul

    @property
    def masks(self) -> list[Tensor]:
        return [x for x in self.node.operands if x is not self.scores]


def _is_on_last_axis(node: Node) -> bool:
    if node.op != "Softmax":
        return False
    rank = node.outputs[0].rank
    return bool(node.attrs["axis"] % rank == rank - 1)


def _reduces_rows(node: Node) -> bool:
    if node.op != "ReduceMax":
        return False
    rank = node.operands[0].rank
    return reduced_axes(rank, node.input(1), node.attrs["noop_with_empty_axes"]) == (rank - 1,)


def _not(x: Pattern) -> Pattern:
    return Op("Not", x).read_once()


def _kept_has_reads(count: int) -> Callable[[Tensor, Match], bool]:
    return lambda _, found: found.reads(found[_KEPT]) == count


def _fits_the_scores(condition: Tensor, found: Match) -> bool:
    """Whether it has a value for each row, and only it and the softmax read the scores."""
    scores = found[_SCORES]
    return condition.sizes == (*scores.sizes[:-1], 1) and found.reads(scores) == 2


def _is_safe_scaling(y: Tensor, found: Match) -> bool:
    low, high = SAFE_FACTORS
    return same_shape(found[_UNSCALED].shape, y.shape) and low < abs(found.number(_FACTOR)) < high


_UNSCALED, _FACTOR = Var(), Number()
_DIVIDED = _UNSCALED / _FACTOR
_SCALED = (_UNSCALED * _FACTOR | _DIVIDED).where(_is_safe_scaling)

# The weights are a softmax. A guard may set to 0 those that are NaN, or, as PyTorch has it,
# the rows whose scores are all -inf: not any(not (scores == -inf)).
_SCORES = Var()
_SOFTMAX = Op(_is_on_last_axis, _SCORES)
_KEPT = _SOFTMAX | Op(is_reshape, Reshaped(_SOFTMAX), ...)
_IS_NAN = Op("IsNaN", _KEPT).read_once().where(_kept_has_reads(2))
_IS_NOT_ITSELF = _not(Op("Equal", _KEPT, _KEPT).read_once()).where(_kept_has_reads(3))
_IS_VISIBLE = _not(Op("Equal", _SCORES, -math.inf).read_once())
_IS_ALL_MASKED = _not(Reshaped(Op(_reduces_rows, _IS_VISIBLE, ...))).where(_fits_the_scores)
_ZERO = Const().where(lambda x, _: not x.data.any())
_NAN_GUARD = Op("Where", _IS_NAN | _IS_NOT_ITSELF, _ZERO, _KEPT)
_MASK_GUARD = Op("Where", _IS_ALL_MASKED, _ZERO, _KEPT.read_once()).where(
    lambda _, found: found[_KEPT].shape == found[_SCORES].shape
)
_GUARDED = (_NAN_GUARD | _MASK_GUARD).where(lambda y, found: y.shape == found[_KEPT].shape)
_WEIGHTS = Reshaped(_SOFTMAX | _GUARDED)

_COMPUTED = Op(lambda node: not is_reshape(node), ...)
_MAYBE_RESHAPED = _COMPUTED | Op(is_reshape, Reshaped(_COMPUTED), ...)


def _order(node: Node) -> list[int]:
    return list(permutation(node.operands[0].rank, node.input(1)))


def _swap(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _keeps_matrices(node: Node) -> bool:
    return is_reshape(node) and same_shape(node.operands[0].sizes[-2:], node.outputs[0].sizes[-2:])


class _Fuser(Editor):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.conditions: dict[Tensor, Tensor] = {}  # boolean masks as floats, for all layers

    def rule(self, node: Node) -> Tensor | None:
        if node.op != "MatMul" or node.outputs[0].type != FLOAT32 or not node.outputs[0].size:
            return None
        if (matched := self.match(_WEIGHTS, node.operands[0])) is None:
            return None
        softmax, guard = matched.nodes[_SOFTMAX], ZeroedRows.NONE
        if _GUARDED in matched:
            guard = ZeroedRows.NAN if _NAN_GUARD in matched else ZeroedRows.BLIND
        found = self._scores(softmax.operands[0], MAX_STEPS, tested=guard == ZeroedRows.BLIND)
        if found is None:
            return None
        matmul, steps = found
        scores, weights = matmul.outputs[0], node.operands[0]
        if min(x.rank for x in (*matmul.operands, *node.operands)) < 2:
            return None
        if not matmul.operands[0].size or not scores.size:
            return None
        if scores.sizes[-2:] != weights.sizes[-2:]:
            return None
        if softmax.outputs[0].sizes[-1] != scores.sizes[-1]:
            return None
        if math.prod(node.outputs[0].sizes[:-2]) != math.prod(scores.sizes[:-2]):
            return None
        self.origin = softmax.source
        return self._attend(matmul, steps, node, guard)

    def _scaling(self, node: Node) -> tuple[Tensor, float] | None:
        """What the node multiplies by a constant number, and that number."""
        if (found := self.match(_SCALED, node)) is None:
            return None
        factor = found.number(_FACTOR)
        return found[_UNSCALED], 1 / factor if _DIVIDED in found else factor

    def _scores(
        self, x: Tensor, most: int, tested: bool = False
    ) -> tuple[Node, list[_Step]] | None:
        """The matmul that `x` comes from, and the steps since. A guard too reads a `tested` x."""
        computed = self.match(_MAYBE_RESHAPED if tested else Reshaped(_COMPUTED), x)
        if computed is None or (node := computed.nodes[_COMPUTED]).outputs[0].type != FLOAT32:
            return None
        if node.op == "MatMul":
            return None if any(side.constant for side in node.operands) else (node, [])
        values = node.operands[1:] if node.op == "Where" else node.operands
        if not most or not is_fusable(node) or any(value.type != FLOAT32 for value in values):
            return None
        for value in values:
            if same(value.size, x.size) and (found := self._scores(value, most - 1)):
                return found[0], [*found[1], _Step(node, value)]
        return None

    def _attend(
        self, matmul: Node, steps: list[_Step], last: Node, guard: ZeroedRows
    ) -> Tensor | None:
        scale, shape = 1.0, matmul.outputs[0].sizes
        while steps and (found := self._scaling(steps[0].node)):
            scale, steps = scale * found[1], steps[1:]
        masked = [step for step in steps if any(not same(x.size, 1) for x in step.masks)]
        frame = max((step.node.outputs[0].sizes for step in masked), key=len, default=shape)
        # The queries of the heads that share their keys may come stacked, as more rows.
        if len(frame) < 2 or frame[-1] != shape[-1] or shape[-2] % frame[-2]:
            return None
        queries, stacked = frame[-2], shape[-2] // frame[-2]
        if (masking := self._masking(steps, frame)) is None:
            return None

        q, q_scale = self._unscaled(matmul.operands[0])
        k, k_scale = self._unscaled(matmul.operands[1])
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
        if node and (found := self._scaling(node)):
            inner, factor = self._unscaled(found[0])
            return inner, factor * found[1]
        if node and (is_reshape(node) or node.op == "Transpose"):
            inner, factor = self._unscaled(node.operands[0])
            if inner is not node.operands[0]:
                return self.op(node.op, inner, *node.inputs[1:], **node.attrs), factor
        return x, 1.0

    def _for_each_head(self, x: Tensor, heads: tuple[int, ...], repeats: int) -> Tensor:
        """The matrices, as early as they appear: a reshape of the heads might take a copy."""
        matrix = x.sizes[-2:]
        if not same(math.prod(x.sizes[:-2]), math.prod(heads)):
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
            if node.op == "Transpose" and same_shape(y.sizes[-2:], matrix):
                order = _order(node)
                return y.sizes[:-2], order.index(y.rank - 2) if order[-1] == y.rank - 1 else -2
            if not is_reshape(node):
                break
            y = node.outputs[0]
        return heads, -2
