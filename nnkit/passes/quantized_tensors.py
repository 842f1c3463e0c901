"""ONNX's QDQ and QLinear operators as single nodes on quantised tensors, which is Circle's form.

It works on a typed graph, before its layout is changed. First every QuantizeLinear and
DequantizeLinear becomes a Requantize between a float tensor and one that carries its scale.
`integer_nodes` then joins those with the operators between them.
"""

from collections.abc import Iterator
from dataclasses import replace

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.graph.types import FLOAT32, INT32, Quantization
from nnkit.passes.integer_nodes import MOVES, integer_nodes

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_ACTIVATION_TYPES = ("int8", "uint8", "int16")
_WEIGHT_TYPES = (*_ACTIVATION_TYPES, "int4", "int32", "int64")


def to_quantized_tensors(graph: Graph) -> Graph:
    """Whatever has no such form keeps its operators, and so its numbers."""
    if not any(node.op in _CONVERSIONS or node.op.startswith("QLinear") for node in graph.nodes):
        return graph
    graph = replace(graph, nodes=[new for node in graph.nodes for new in _as_qdq(node)])
    _annotate(graph)
    return integer_nodes(replace(graph, nodes=[*map(_requantizing, graph.nodes)]))


def _as_qdq(node: Node) -> Iterator[Node]:
    """A QLinear operator as its float twin between conversions."""
    if node.op not in ("QLinearConv", "QLinearMatMul") or any(
        x.shape is None for x in node.operands
    ):
        yield node
        return
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = node.operands
    if x_scale.size != 1 or w_scale.rank > 1 or not all(t.constant for t in (x_scale, w_scale)):
        yield node
        return
    is_conv, real = node.op == "QLinearConv", []
    sides = [(x, x_scale, x_zero, 0), (w, w_scale, w_zero, 0 if is_conv else -1)]
    for stored in bias:
        scale = Tensor.of(x_scale.data.reshape(()) * w_scale.data)
        sides.append((stored, scale, Tensor.of(scale.data * 0, INT32), 0))
    for stored, scale, zero, axis in sides:
        real.append(Tensor("", FLOAT32, stored.shape))
        attrs = {"axis": axis, "block_size": 0, "output_dtype": FLOAT32}
        yield Node("DequantizeLinear", [stored, scale, zero], real[-1:], attrs, origin=node.origin)
    y = Tensor("", FLOAT32, node.outputs[0].shape)
    yield Node("Conv" if is_conv else "MatMul", [*real], [y], node.attrs, origin=node.origin)
    attrs = {"axis": 1, "block_size": 0, "saturate": 1, "output_dtype": None, "precision": None}
    yield Node("QuantizeLinear", [y, y_scale, y_zero], node.outputs, attrs, origin=node.origin)


def _ends(node: Node) -> tuple[Tensor, Tensor]:
    """A conversion's integer side and its float side."""
    x, y = node.operands[0], node.outputs[0]
    return (y, x) if node.op == "QuantizeLinear" else (x, y)


def _stated(node: Node) -> Quantization | None:
    """A conversion's parameters, if a tensor can carry them."""
    (stored, real), (scale, *zero) = _ends(node), node.operands[1:]
    types = _WEIGHT_TYPES if stored.constant else _ACTIVATION_TYPES
    try:
        if node.attrs["block_size"] or real.type != FLOAT32 or stored.type.name not in types:
            return None
        scales = tuple(scale.data.astype(FLOAT32).ravel().tolist())
        zeros = tuple(zero[0].ints()) if zero else (0,)
        if min(scales) <= 0 or (len(scales) > 1 and not stored.constant):
            return None
        axis = node.attrs["axis"] % stored.rank if len(scales) > 1 else 0
    except Unknown:
        return None
    return Quantization(scales, zeros * (len(scales) // len(zeros)), axis)


def _annotate(graph: Graph) -> None:
    """Give integer activations their scale.

    Tensors that only pass each other's values on share one. If anything else computes with them,
    or their conversions disagree, a scale would change the graph's meaning, and they get none.
    """
    touching: dict[Tensor, list[Node]] = {}
    for node in graph.nodes:
        for tensor in (*node.operands, *node.outputs):
            touching.setdefault(tensor, []).append(node)
    seen: set[Tensor] = set()
    for start in (_ends(node)[0] for node in graph.nodes if node.op in _CONVERSIONS):
        if start.constant or start in seen:
            continue
        family, found = [start], set[Quantization | None]()
        seen.add(start)
        for tensor in family:
            for node in touching[tensor]:
                passed = [*node.operands[: None if node.op == "Concat" else 1], *node.outputs]
                if node.op in _CONVERSIONS and _ends(node)[0] is tensor:
                    found.add(_stated(node))
                elif (node.op in MOVES or node.op == "Concat") and tensor in passed:
                    found.update(None for x in passed if x.constant or x.dtype != tensor.dtype)
                    family += [x for x in dict.fromkeys(passed) if x not in seen and not x.constant]
                    seen.update(passed)
                else:
                    found.add(None)
        if len(found) == 1:
            for tensor in family:
                tensor.quant = next(iter(found))


def _requantizing(node: Node) -> Node:
    if node.op not in _CONVERSIONS or (quant := _stated(node)) is None:
        return node
    x, stored = node.operands[0], _ends(node)[0]
    if stored.constant:
        x = replace(x, quant=quant)
    elif stored.quant != quant:
        return node
    return Node("Requantize", [x], node.outputs, origin=node.origin)
