"""Rebuild a graph node by node. Whatever is emitted from constants alone is folded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Constant, Tensor
from nnkit.graph.types import Array
from nnkit.kernels.reference import evaluate
from nnkit.ops.expand import is_foldable
from nnkit.ops.trace import Tracer
from nnkit.support.cache import digest

MOST_FOLDED_AT_ONCE = 4096  # elements
MOST_PENDING = 24  # how deep unevaluated constants may nest


class Rewriter(Tracer):
    def __init__(self, origin: Node | None = None) -> None:
        super().__init__(origin)
        self.new: dict[Tensor, Tensor] = {}  # the old graph's tensors in the new one

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old, old)

    def operands(self, node: Node) -> list[Tensor | None]:
        return [old and self.get(old) for old in node.inputs]

    def place(self, node: Node) -> list[Tensor]:
        if all(output.constant is not None for output in node.outputs):
            return node.outputs
        if is_foldable(node):
            return fold(node)
        return self.append(node)

    def append(self, node: Node) -> list[Tensor]:
        """Take the node as it is."""
        return super().place(node)

    def bind(self, node: Node, results: Sequence[Tensor]) -> None:
        """Let `results` stand for the old node's outputs."""
        for old, new in zip(node.outputs, results, strict=True):
            self.new[old] = new
            if new.constant is None and not new.name:
                new.name = old.name

    def copy(self, node: Node) -> None:
        """The node on the new operands. Its results keep their types and quantisation."""
        self.origin, outputs = node.source, [replace(y) for y in node.outputs]
        self.append(Node(node.op, self.operands(node), outputs, node.attrs, origin=node.source))
        self.bind(node, outputs)

    def finish(self, graph: Graph) -> Graph:
        inputs, outputs = ([*map(self.get, side)] for side in (graph.inputs, graph.outputs))
        state = {variable: self.get(value) for variable, value in graph.state.items()}
        return Graph(inputs, outputs, self.nodes, graph.name, state=state).pruned()


def reshape_target(shape: Shape) -> list[int] | None:
    """The shape as a constant that means the same to every format, if it can be one."""
    sizes = [dim if isinstance(dim, int) else -1 for dim in shape]
    return sizes if sizes.count(-1) <= 1 and 0 not in sizes else None


def fold(node: Node) -> list[Tensor]:
    """A constant node's results.

    Large ones are computed on first use and known by their recipe. So a plan for new input sizes
    finds its weights already on the device, and never computes them again.
    """
    tensors = [*node.operands, *node.outputs]
    constants = [operand.constant for operand in node.operands if operand.constant is not None]
    depth = max((constant.depth for constant in constants), default=0)
    if (
        not all(tensor.is_static for tensor in tensors)
        or max(tensor.size for tensor in tensors) <= MOST_FOLDED_AT_ONCE
        or depth >= MOST_PENDING
        or any(isinstance(value, Graph | np.ndarray) for value in node.attrs.values())
    ):
        return evaluate(node, node.inputs)
    keys = [operand.constant.key if operand and operand.constant else "" for operand in node.inputs]
    recipe = digest(node.op, repr(sorted(node.attrs.items())), *keys)
    results = cache(partial(evaluate, node, node.inputs))

    def compute(position: int) -> Array:
        return results()[position].data

    return [
        Tensor(
            "", y.dtype, y.shape, None, Constant(partial(compute, i), f"{recipe}:{i}", depth + 1)
        )
        for i, y in enumerate(node.outputs)
    ]
