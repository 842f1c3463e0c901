"""Matmuls of one input with several weights, as for queries, keys and values, become one."""

from dataclasses import dataclass

import numpy as np

from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait, is_reshape
from nnkit.passes.patterns import Const, Match, Op, Var
from nnkit.passes.rewrite import Editor, passing


def _adds_a_bias(y: Tensor, found: Match) -> bool:
    bias = found[_BIAS]
    return y.shape == found[_MATMUL].shape and bias.sizes[-1:] == (bias.size,) == y.sizes[-1:]


_MATRIX, _BIAS = Const().where(lambda x, _: x.rank == 2 and x.size), Const()
_MATMUL = Op("MatMul", Var(), _MATRIX).where(lambda y, _: y.type == FLOAT32 and y.size)
_BIASED = (_MATMUL.read_once() + _BIAS).where(_adds_a_bias)


@dataclass
class _Projection:
    matmul: Node
    bias: Tensor | None
    last: Node  # the matmul, or the Add of its bias

    @property
    def weights(self) -> Tensor:
        return self.matmul.operands[1]


def fuse_qkv(graph: Graph) -> Graph:
    """Only matmuls that would have no epilogue but a bias join, so no fusion is lost."""
    joiner = _Joiner(graph)
    return joiner.edited() if joiner.families else graph


class _Joiner(Editor):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        by_input: dict[tuple[Tensor, int], list[_Projection]] = {}
        for node in graph.nodes:
            if found := self._projection(node):
                key = self.before_reshapes(node.operands[0]), found.weights.sizes[0]
                by_input.setdefault(key, []).append(found)
        self.families = {
            p.last: group for group in by_input.values() if len(group) > 1 for p in group
        }
        self.parts: dict[Node, Tensor] = {}

    def _projection(self, node: Node) -> _Projection | None:
        if not self.match(_MATMUL, node):
            return None
        found, reader = _Projection(node, None, node), self.readers[node.outputs[0]][0]
        if reader and (biased := self.match(_BIASED, reader)):
            found = _Projection(node, biased[_BIAS], reader)
        return found if self._may_be_strided(found.last.outputs[0]) else None

    def _may_be_strided(self, y: Tensor, reshaped: bool = False) -> bool:
        """Whether no reader would need a copy, or could have been the matmul's epilogue."""

        def accepts(reader: Node) -> bool:
            if is_reshape(reader):
                return self._may_be_strided(reader.outputs[0], True)
            return has_trait(reader, Trait.TAKES_STRIDES) or (reshaped and is_fusable(reader))

        return all(reader and accepts(reader) for reader in self.readers[y])

    def rule(self, node: Node) -> Tensor | None:
        if node in self.families and node not in self.parts:
            self._join(self.families[node], next(p for p in self.families[node] if p.last is node))
        return self.parts.get(node)

    def _join(self, family: list[_Projection], first: _Projection) -> None:
        self.origin = first.matmul.source
        parts, widths = [p.weights for p in family], [p.weights.sizes[1] for p in family]
        shape = parts[0].sizes[0], sum(widths)
        weights = passing("side by side", parts, lambda *each: np.hstack(each), FLOAT32, shape)
        y = self.op("MatMul", first.matmul.operands[0], weights)
        if any(p.bias for p in family):
            biases = [
                self.reshape(p.bias, [width]) if p.bias else self.fill([width], -0.0, FLOAT32)
                for p, width in zip(family, widths, strict=True)
            ]
            y = self.op("Add", y, self.op("Concat", *biases, axis=0))
        start = 0
        for projection, width in zip(family, widths, strict=True):
            self.parts[projection.last] = self.slice(y, -1, start, start + width)
            start += width
