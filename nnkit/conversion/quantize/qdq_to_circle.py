"""ONNX's QDQ and QLinear operators as single nodes on quantised tensors, which is Circle's form.

It works on a typed graph, before its layout is changed. First every QuantizeLinear and
DequantizeLinear becomes a Requantize between a float tensor and one that carries its scale.
`fold_qdq` then joins those with the operators between them.
"""

from collections.abc import Iterator
from dataclasses import replace

from nnkit.conversion.quantize.fold_qdq import fold_qdq
from nnkit.conversion.quantize.islands import note_islands, shrink_islands
from nnkit.conversion.quantize.qlinear_to_qdq import as_qdq
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, Quantization
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.traits import selected_operands
from nnkit.targets.target import Target

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_ACTIVATION_TYPES = ("int8", "uint8", "int16")
_WEIGHT_TYPES = (*_ACTIVATION_TYPES, "int4", "int32", "int64")


def to_quantized_tensors(graph: Graph, tflite: bool = True, target: Target | None = None) -> Graph:
    """Whatever has no such form keeps its operators, and so its numbers. A note names those."""
    graph = as_qdq(graph)
    conversions = [node for node in graph.nodes if node.op in _CONVERSIONS]
    if not conversions:
        return graph
    # LiteRT's int8 kernels take no uint8 activations, which onnxruntime often mixes with them.
    prefers_signed = any(map(_needs_int8_kernel, conversions))
    interface = {*graph.inputs, *graph.outputs}
    for family, params in _families(graph):
        own = params.signed() if prefers_signed and interface.isdisjoint(family) else params
        for tensor in family:
            tensor.dtype, tensor.quant = own.dtype, own.quant
    graph = fold_qdq(replace(graph, nodes=[*map(_requantizing, graph.nodes)]))
    # A Circle file is meant for onert, which has no int16 arithmetic.
    has_int16 = "q-int16" in target.kernels.get("MUL", ()) if target else tflite
    note_islands(graph := shrink_islands(graph, has_int16))
    return graph


def _integer_side(node: Node) -> Tensor:
    return node.outputs[0] if node.op == "QuantizeLinear" else node.operands[0]


def _stated(node: Node) -> QuantParams | None:
    """A conversion's parameters, if a tensor can carry them."""
    stored, (x, scale, *zero) = _integer_side(node), node.operands
    real = node.outputs[0] if stored is x else x
    types = _WEIGHT_TYPES if stored.constant else _ACTIVATION_TYPES
    try:
        if node.attrs["block_size"] or real.type != FLOAT32 or stored.type.name not in types:
            return None
        scales = tuple(scale.data.astype(FLOAT32).ravel().tolist())
        zeros = tuple(zero[0].ints()) if zero else (0,)
        axis = node.attrs["axis"] % stored.rank if len(scales) > 1 else 0
    except Unknown:
        return None
    if not scales or not all(0 < step < float("inf") for step in scales):
        return None
    if (len(scales) > 1 and not stored.constant) or (stored.type == INT16 and any(zeros)):
        return None
    return QuantParams(Quantization(scales, zeros * (len(scales) // len(zeros)), axis), stored.type)


def _needs_int8_kernel(node: Node) -> bool:
    weights, params = _integer_side(node), _stated(node)
    if params is None or not weights.constant or weights.rank < 2:
        return False
    return params.dtype == INT8 or params.quant.per_channel


def _families(graph: Graph) -> Iterator[tuple[list[Tensor], QuantParams]]:
    """Integer activations that only pass each other's values on, and their shared parameters.

    If anything else computes with them, or their conversions disagree, a scale would change the
    graph's meaning. Those are left out.
    """
    touching: dict[Tensor, list[Node]] = {}
    for node in graph.nodes:
        for tensor in (*node.operands, *node.outputs):
            touching.setdefault(tensor, []).append(node)
    seen: set[Tensor] = set()
    for start in (_integer_side(node) for node in graph.nodes if node.op in _CONVERSIONS):
        if start.constant or start in seen:
            continue
        family, all_params = [start], set[QuantParams | None]()
        seen.add(start)
        for tensor in family:
            for node in touching[tensor]:
                if node.op in _CONVERSIONS and _integer_side(node) is tensor:
                    all_params.add(_stated(node))
                elif tensor in (passed := _passed_on(node)):
                    family += [x for x in dict.fromkeys(passed) if x not in seen]
                    seen.update(passed)
                elif node.op != "Shape":
                    all_params.add(None)
        if len(all_params) == 1 and (params := all_params.pop()):
            yield family, params


def _passed_on(node: Node) -> list[Tensor]:
    """The operands whose values the node only moves, and its outputs."""
    moved = selected_operands(node)
    return [*moved, *node.outputs] if moved and not any(x.constant for x in moved) else []


def _requantizing(node: Node) -> Node:
    if node.op not in _CONVERSIONS:
        return node
    x, stored = node.operands[0], _integer_side(node)
    if stored.constant and (params := _stated(node)):
        x = replace(x, quant=params.quant)
    elif not stored.quant:
        return node
    return Node("Requantize", [x], node.outputs, origin=node.origin)
