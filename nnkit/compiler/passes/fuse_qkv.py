"""Products of one input with several weights, as for queries, keys and values, become one."""

from dataclasses import dataclass

import numpy as np

from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.shape import RESHAPES
from nnkit.passes.rewrite import Editor, passing

_TAKE_STRIDES = ("Transpose", "Slice", "Concat", "FusedAttention")


@dataclass
class _Projection:
    product: Node
    bias: Tensor | None
    last: Node  # the product, or the Add of its bias

    @property
    def weights(self) -> Tensor:
        return self.product.operands[1]


def fuse_qkv(graph: Graph) -> Graph:
    """Only products that would have no epilogue but a bias join, so no fusion is lost."""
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
        self.families = {p.last: group for group in by_input.values() if group[1:] for p in group}
        self.parts: dict[Node, Tensor] = {}

    def _projection(self, node: Node) -> _Projection | None:
        if node.op != "MatMul" or node.outputs[0].type != FLOAT32 or not node.outputs[0].size:
            return None
        found, y = _Projection(node, None, node), node.outputs[0]
        if found.weights.constant is None or found.weights.rank != 2 or not found.weights.size:
            return None
        add, *others = self.readers[y]
        if add and add.op == "Add" and not others and add.outputs[0].shape == y.shape:
            bias = add.operands[add.operands[0] is y]
            if bias.constant and bias.sizes[-1:] == (bias.size,) == y.sizes[-1:]:
                found = _Projection(node, bias, add)
        return found if self._may_be_strided(found.last.outputs[0]) else None

    def _may_be_strided(self, y: Tensor, reshaped: bool = False) -> bool:
        """Whether no reader would need a copy, or could have been the product's epilogue."""

        def accepts(reader: Node) -> bool:
            if reader.op in RESHAPES:
                return self._may_be_strided(reader.outputs[0], True)
            return reader.op in _TAKE_STRIDES or (reshaped and is_fusable(reader))

        return all(reader and accepts(reader) for reader in self.readers[y])

    def rule(self, node: Node) -> Tensor | None:
        if node in self.families and node not in self.parts:
            self._join(self.families[node], next(p for p in self.families[node] if p.last is node))
        return self.parts.get(node)

    def _join(self, family: list[_Projection], first: _Projection) -> None:
        self.origin = first.product.source
        parts, widths = [p.weights for p in family], [p.weights.sizes[1] for p in family]
        shape = parts[0].sizes[0], sum(widths)
        weights = passing("side by side", parts, lambda *all: np.hstack(all), FLOAT32, shape)
        y = self.op("MatMul", first.product.operands[0], weights)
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
