"""Find a node's weights, and see each as a matrix with a row for each output channel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import product

import numpy as np

from nnkit.graph.dtypes import FLOAT32, Array, is_float, is_integer
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.passes.rewrite import peek

MIN_WEIGHTS = 1024  # fewer save nothing worth their rounding
MIN_TABLE_WIDTH = 16  # a narrower table holds data, such as anchors, and no embeddings


class Role(Enum):
    """How a layer uses its weights, which decides the forms that they can take."""

    DENSE = auto()  # it multiplies rows of its input by this one matrix
    TABLE = auto()  # it picks rows
    FILTER = auto()  # it is a convolution
    RECURRENT = auto()  # its decomposition multiplies by some of the rows at each step
    OTHER = auto()


@dataclass(frozen=True)
class WeightOperand:
    """Its axes in `order` make the matrix, whose rows run over the first `row_axes` of them."""

    node: Node
    position: int
    role: Role
    order: tuple[int, ...]
    row_axes: int
    is_tied: bool = False  # one matrix is both an embedding and a dense layer's weights

    @property
    def tensor(self) -> Tensor:
        tensor = self.node.inputs[self.position]
        assert tensor is not None
        return tensor

    @property
    def rows(self) -> int:
        return math.prod(self.tensor.sizes[axis] for axis in self.order[: self.row_axes])

    @property
    def depth(self) -> int:
        return self.tensor.size // self.rows

    def matrix(self) -> Array:
        values = peek(self.tensor).transpose(self.order)
        return values.reshape(self.rows, self.depth).astype(FLOAT32, copy=False)

    def from_matrix(self, matrix: Array) -> Array:
        """Values that are laid out as `matrix`, in the operand's own shape."""
        sizes = [self.tensor.sizes[axis] for axis in self.order]
        return matrix.reshape(sizes).transpose(np.argsort(self.order))

    @cached_property
    def peak(self) -> float:
        """The largest magnitude, or NaN."""
        values = peek(self.tensor)
        return float(np.maximum(np.abs(values.max()), np.abs(values.min())))


# The positions of the matrices that have a row for each unit.
_RECURRENT = {
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (1, 2)),
    "circle.RNN": (1, 2, 6),
    "circle.LSTM": (*range(1, 9), 16, *range(25, 29)),
    "circle.SVDF": (1,),
}
_PRODUCTS = ("MatMul", "Gemm", "circle.BatchMatMul", "microsoft.FusedMatMul")
_QUANTIZED_LOOKUPS = (
    *("PackedGather", "circle.EmbeddingLookup", "circle.BlockEmbeddingLookup"),
    "microsoft.GatherBlockQuantized",
)


def weights_by_node(graph: Graph) -> dict[Node, list[WeightOperand]]:
    """The weights of each node that has any. Those in a body belong to its loop or branch."""
    found = _find_weights(graph)
    everything = [x for weights in found.values() for x in weights]
    tables, dense = ([x for x in everything if x.role == role] for role in (Role.TABLE, Role.DENSE))
    tied = {x for pair in product(tables, dense) if _are_equal(*pair) for x in pair}
    return {
        node: [replace(x, is_tied=x in tied) for x in weights] for node, weights in found.items()
    }


def _are_equal(a: WeightOperand, b: WeightOperand) -> bool:
    return (a.rows, a.depth) == (b.rows, b.depth) and np.array_equal(a.matrix(), b.matrix())


def _find_weights(graph: Graph) -> dict[Node, list[WeightOperand]]:
    exempt, found = _position_encodings(graph), {}
    for node in graph.nodes:
        bodies = (_find_weights(body).values() for body in node.subgraphs)
        inner = (x for body in bodies for weights in body for x in weights)
        if node not in exempt and (weights := [*_own_weights(node), *inner]):
            found[node] = weights
    return found


def has_integer_weights(node: Node) -> bool:
    constants = [x for x in node.operands if x.constant and x.dtype is not None and x.rank > 1]
    if node.attrs.get("byte_factors") or any(x.quant for x in constants):
        return True
    reads_weights = OPERATORS[node.op].count_macs or node.op in _QUANTIZED_LOOKUPS
    if not (reads_weights or has_trait(node, Trait.DEQUANTIZES)):
        return False
    return any(is_integer(x.type) and x.type.itemsize == 1 for x in constants)


def _position_encodings(graph: Graph) -> set[Node]:
    """The Gathers whose rows only multiply other activations, as rotary sines and cosines do.

    Such a table is computed and not learnt, and its rounding would reach every layer.
    """
    readers = graph.readers()

    def is_factor(node: Node) -> bool:
        def multiplies(reader: Node | None) -> bool:
            if reader is None:
                return False
            if reader.op == "Mul":
                return not any(x.constant for x in reader.operands)
            moves = OPERATORS[reader.op].kind == "moves" or reader.op == "Cast"
            return reader.op == "RotaryEmbedding" or (moves and is_factor(reader))

        return all(multiplies(reader) for y in node.outputs for reader in readers.get(y, ()))

    tables = (x for node in graph.nodes if node.op == "Gather" for x in _own_weights(node))
    return {x.node for x in tables if is_factor(x.node) and 0.9 < x.peak < 2}


def _own_weights(node: Node) -> Iterator[WeightOperand]:
    """The node's float weights that are large enough to quantise."""
    if all(x.constant for x in node.operands) or any(x.quant for x in node.operands):
        return
    for position, x in enumerate(node.inputs):
        if x is None or x.constant is None or x.dtype is None or x.is_container:
            continue
        if not is_float(x.type) or x.type.itemsize < 2 or x.rank < 2 or x.size < MIN_WEIGHTS:
            continue
        if use := _use(node, position, x):
            role, channels = use
            others = [axis for axis in range(x.rank) if axis not in channels]
            yield WeightOperand(node, position, role, (*channels, *others), len(channels))


def _use(node: Node, position: int, x: Tensor) -> tuple[Role, Sequence[int]] | None:
    """The role of a constant operand and the axes that run over channels, if it holds weights."""
    if node.op in _PRODUCTS and position < 2:
        is_swapped = bool(node.attrs.get("transB" if position else "transA"))
        summed = x.rank - 1 if position == is_swapped else x.rank - 2
        is_dense = position and x.rank == 2 and not node.attrs.get("transBatchA")
        role = Role.DENSE if is_dense else Role.OTHER
        return role, [axis for axis in range(x.rank) if axis != summed]
    if position in _RECURRENT.get(node.op, ()):
        return Role.RECURRENT, range(x.rank - 1)
    if node.op == "Einsum":
        return _use_in_einsum(node.attrs["equation"], position)
    if node.op == "Gather" and position == 0:
        picks_rows = node.attrs["axis"] % x.rank == 0 and not node.attrs["batch_dims"]
        is_table = picks_rows and x.rank == 2 and x.sizes[1] >= MIN_TABLE_WIDTH
        return (Role.TABLE, [0]) if is_table else None
    if node.op == "microsoft.EmbedLayerNormalization":
        return Role.OTHER, [0]
    by_operator = {
        "circle.FullyConnected": (Role.DENSE, [0]),
        "Conv": (Role.FILTER, [0]),
        "DeformConv": (Role.OTHER, [0]),
        # With groups, the second axis runs only over the filters of one group.
        "ConvTranspose": (Role.OTHER, [1 if node.attrs.get("group") == 1 else 0]),
    }
    return by_operator.get(node.op) if position == 1 else None


def _use_in_einsum(equation: str, position: int) -> tuple[Role, Sequence[int]] | None:
    """The channels are the axes that the result keeps."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    labels = terms.split(",")[position]
    if "." in labels:
        return None
    kept = result if arrow else [label for label in terms if terms.count(label) == 1]
    channels = [axis for axis, label in enumerate(labels) if label in kept]
    return (Role.OTHER, channels) if len(channels) < len(labels) else None
