"""Decompose a node into simpler ones. Every backend does it here, so all agree on its meaning."""

from collections.abc import Sequence

from nnkit.graph.dtypes import FLOAT32, INT32, INT64, is_narrow_float
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import hinted
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS, QUANTIZED_DECOMPOSITIONS
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import NotSupported
from nnkit.support.host import require_memory


def is_quantized(node: Node) -> bool:
    """Whether the node computes on the real numbers that quantised tensors stand for."""
    found = {x.quant for x in (*node.inputs, *node.outputs) if x and x.quant}
    if not found:
        return False
    operator = OPERATORS[node.op]
    if operator.kind == "moves":
        return len(found) > 1 and node.op in QUANTIZED_DECOMPOSITIONS
    return operator.kind != "exact"


def is_random(node: Node) -> bool:
    nested = (inner for graph in node.subgraphs for inner in graph.walk())
    return OPERATORS[node.op].random or any(OPERATORS[inner.op].random for inner in nested)


def is_foldable(node: Node) -> bool:
    """Whether the node's results can be computed once and for all."""
    return all(operand.constant is not None for operand in node.operands) and not is_random(node)


def is_bookkeeping(node: Node) -> bool:
    """Whether the node only controls flow or passes values along, and touches no elements."""
    operator = OPERATORS[node.op]
    return node.op == "Scan" or (operator.signature.has_containers and operator.kind == "exact")


def infer_node(node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
    """The results of a node of the model, given what its operands turned out to be."""
    operator = OPERATORS[node.op]
    if node.op == "Identity" and operands[0] is not None and operands[0].is_container:
        return [operands[0]]
    if not is_quantized(node):
        return operator.infer(operands, node.attrs, len(node.outputs))
    real = [
        Tensor("", FLOAT32, actual.shape) if actual and _is_real(node, position) else actual
        for position, actual in enumerate(operands)
    ]
    results = operator.infer(real, node.attrs, len(node.outputs))
    return [
        Tensor("", y.dtype, result.shape) if y.quant or _holds_sums(node, y) else result
        for y, result in zip(node.outputs, results, strict=True)
    ]


def _is_real(node: Node, position: int) -> bool:
    x = node.inputs[position]
    return x is not None and (x.quant is not None or (position == 2 and _holds_sums(node, x)))


def _holds_sums(node: Node, x: Tensor) -> bool:
    """A product's bias or result may be in the units of its sums, with no scale of its own."""
    is_product = OPERATORS[node.op].count_macs is not None and node.operands[0].quant is not None
    return is_product and x.dtype is not None and x.dtype in (INT32, INT64)


def decompose_quantized(t: Tracer, node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
    """A quantised node as exact arithmetic on the integers that its operands store."""
    decomposition = QUANTIZED_DECOMPOSITIONS.get(node.op)
    if decomposition is None:
        raise NotSupported("is not supported on quantised tensors")
    _require_room(node)
    return _listed(decomposition(t, node, *operands, **node.attrs), node)


def is_narrow(node: Node) -> bool:
    """Whether the node computes on floats narrower than float32."""
    if OPERATORS[node.op].kind not in ("elementwise", "computes"):
        return False
    return any(t.dtype is not None and is_narrow_float(t.dtype) for t in node.operands)


def widen(t: Tracer, node: Node) -> list[Tensor]:
    """The node computed in float32 and rounded once, at its outputs."""
    wide = [x and (t.cast(x, FLOAT32) if is_narrow_float(x.type) else x) for x in node.inputs]
    results = t.emit(node.op, wide, node.attrs, len(node.outputs))
    return [t.cast(y, like.type) for y, like in zip(results, node.outputs, strict=True)]


def decompose(t: Tracer, node: Node) -> list[Tensor]:
    decomposition = OPERATORS[node.op].decompose
    if decomposition is None:
        raise NotSupported("has no kernel")
    _require_room(node)
    return _listed(decomposition(t, *node.inputs, **node.attrs), node)


def _require_room(node: Node) -> None:
    """A decomposition may make tables that are as long as any axis, or as large as a result."""
    shapes = (x.shape or () for x in (*node.operands, *node.outputs))
    entries = max((n for shape in shapes for n in shape if type(n) is int), default=0)
    results = (
        y.size * y.dtype.itemsize for y in node.outputs if y.is_static and y.dtype is not None
    )
    if (size := max([entries * INT64.itemsize, *map(hinted, results)])) > 1 << 20:
        require_memory(size, node.label)


def _listed(results: Tensor | Sequence[Tensor], node: Node) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results[: len(node.outputs)])
