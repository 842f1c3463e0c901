"""Rebuild a graph node by node. Whatever is emitted from constants alone is folded."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from operator import attrgetter

import numpy as np

from nnkit.graph.dims import Shape, same_shape
from nnkit.graph.dtypes import INT32, INT64, Array, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Constant, Tensor
from nnkit.ops.core.decompose import is_foldable
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import is_reshape
from nnkit.ops.interpreter import evaluate
from nnkit.passes.fold_sizes import depends_on_sizes, fold_sizes
from nnkit.passes.patterns import Match, Pattern, match
from nnkit.support.disk_cache import digest

MAX_FOLDED_AT_ONCE = 4096  # elements
MAX_PENDING = 24  # how deep unevaluated constants may nest

_tensor_fields = attrgetter(*(field.name for field in fields(Tensor)))


def copy_tensor(x: Tensor) -> Tensor:
    """A new tensor like `x`. Every pass copies most tensors, and `replace` is much slower."""
    return Tensor(*_tensor_fields(x))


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
        if not is_foldable(node):
            return self.append(node)
        return (fold_sizes(node) or self.append(node)) if depends_on_sizes(node) else fold(node)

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
        self.origin, outputs = node.source, [copy_tensor(y) for y in node.outputs]
        self.append(Node(node.op, self.operands(node), outputs, node.attrs, origin=node.source))
        self.bind(node, outputs)

    def finish(self, graph: Graph) -> Graph:
        inputs, outputs = ([*map(self.get, side)] for side in (graph.inputs, graph.outputs))
        state = {variable: self.get(value) for variable, value in graph.state.items()}
        return Graph(inputs, outputs, self.nodes, graph.name, state=state).pruned()


class Editor(Rewriter):
    """Replace some nodes of a graph. All its tensors keep their identity."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.readers, self.made_by = graph, graph.readers(), graph.producers()

    def rule(self, node: Node) -> Tensor | None:
        """The elements of the node's result, in any shape, if it is to be replaced."""
        raise NotImplementedError

    def edited(self) -> Graph:
        changed = False
        for node in self.graph.nodes:
            self.origin = node.source
            if (result := self.rule(node)) is not None:
                node, changed = self.stand_in(result, node.outputs[0]), True
            self.append(node)
        return replace(self.graph, nodes=self.nodes).pruned() if changed else self.graph

    def stand_in(self, result: Tensor, old: Tensor) -> Node:
        inputs = [result, self.ints(old.sizes)]
        return Node("Reshape", [*inputs], [old], {"allowzero": 1}, origin=self.origin)

    def append(self, node: Node) -> list[Tensor]:
        self.made_by.update(dict.fromkeys(node.outputs, node))
        return super().append(node)

    def match(self, pattern: Pattern, root: Node | Tensor) -> Match | None:
        return match(pattern, root, self.made_by.get, self.readers)

    def only_for_one(self, x: Tensor) -> Node | None:
        """The node that makes x, if x is read just once."""
        return self.made_by.get(x) if len(self.readers.get(x, ())) <= 1 else None

    def before_reshapes(self, x: Tensor) -> Tensor:
        while is_reshape(self.made_by.get(x)):
            x = self.made_by[x].operands[0]
        return x

    def shaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if same_shape(x.sizes, shape) else self.reshape(x, shape)


class Folded(Constant):
    """A result of a node on constants. Until it is computed, a pass can still see the node."""

    __slots__ = ("node",)

    def __init__(self, node: Node, compute: Callable[[], Array], key: str, depth: int) -> None:
        super().__init__(compute, key, depth)
        self.node: Node | None = node

    @property
    def array(self) -> Array:
        self.node = None  # which frees its operands
        return super().array


def pending(x: Tensor) -> Node | None:
    """The node that makes a large constant which nothing has computed yet."""
    return x.constant.node if isinstance(x.constant, Folded) else None


def peek(x: Tensor) -> Array:
    """A constant's values, without keeping them, or any that they are computed from."""
    node = pending(x)
    if node is None or len(node.outputs) > 1:
        return x.constant.peek() if x.constant else x.data
    return evaluate(node, [operand and Tensor.of(peek(operand)) for operand in node.inputs])[0].data


class _Passing(Constant):
    __slots__ = ("compute",)

    def __init__(self, compute: Callable[[], Array], key: str) -> None:
        super().__init__(compute, key, 1)
        self.compute = compute

    @property
    def array(self) -> Array:
        return self.compute()


def passing(
    recipe: str, parts: Sequence[Tensor], compute: Callable[..., Array], dtype: DType, shape: Shape
) -> Tensor:
    """`compute(*arrays)` of other constants, made anew for each use: for weights to be packed."""
    keys = [part.constant.key for part in parts if part.constant]
    key = digest(recipe, str(shape), *keys)
    return Tensor("", dtype, shape, None, _Passing(lambda: compute(*map(peek, parts)), key))


def reshape_target(shape: Shape) -> list[int] | None:
    """The shape as a constant that means the same to every format, if it can be one."""
    sizes = [dim if isinstance(dim, int) else -1 for dim in shape]
    return sizes if sizes.count(-1) <= 1 and 0 not in sizes else None


def fold(node: Node) -> list[Tensor]:
    """A constant node's results, which keep the name of the weights that they are made from.

    Large ones are computed on first use and known by their recipe. So a plan for new input sizes
    finds its weights already on the device, and never computes them again.
    """
    return named_as_weights(node, _fold_unnamed(node))


def named_as_weights(node: Node, results: list[Tensor]) -> list[Tensor]:
    """Give the folded results that are weights the name of the node's largest weights, if any."""
    weights = max(node.operands, key=_weight_count, default=None)
    if weights is None or not weights.name or not _weight_count(weights):
        return results
    return [replace(y, name=weights.name) if _weight_count(y) else y for y in results]


def _weight_count(x: Tensor) -> int:
    """The number of a constant's elements, or 0 for a single number, sizes or indices."""
    is_weights = x.is_fixed and x.is_static and x.dtype not in (INT32, INT64)
    return x.size if is_weights and x.size > 1 else 0


def _fold_unnamed(node: Node) -> list[Tensor]:
    tensors = [*node.operands, *node.outputs]
    constants = [operand.constant for operand in node.operands if operand.constant is not None]
    depth = max((constant.depth for constant in constants), default=0)
    if (
        not all(tensor.is_static for tensor in tensors)
        or max(tensor.size for tensor in tensors) <= MAX_FOLDED_AT_ONCE
        or depth >= MAX_PENDING
        or any(isinstance(value, Graph | np.ndarray) for value in node.attrs.values())
    ):
        return evaluate(node, node.inputs)
    keys = [operand.constant.key if operand and operand.constant else "" for operand in node.inputs]
    recipe = digest(node.op, repr(sorted(node.attrs.items())), *keys)
    results = cache(partial(evaluate, node, node.inputs))

    def compute(position: int) -> Array:
        return results()[position].data

    def lazy(position: int) -> Folded:
        return Folded(node, partial(compute, position), f"{recipe}:{position}", depth + 1)

    return [Tensor("", y.dtype, y.shape, None, lazy(i)) for i, y in enumerate(node.outputs)]
