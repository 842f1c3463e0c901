"""Find the layers that have no integer kernel in a format or on a target, by exporting them."""

from collections.abc import Callable
from dataclasses import replace

from nnkit.conversion.quantize.layers import Layer, is_real
from nnkit.conversion.quantize.scheme import Destination
from nnkit.conversion.quantize.static.network import Network
from nnkit.graph.dtypes import INT16
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Unsupported
from nnkit.support.hints import option

FIRST_OPSET_WITH_INT16 = 21


def require_int16(destination: Destination) -> None:
    """Refuse a destination that has no int16 layers at all."""
    target = destination.target
    if _predates_int16(destination):
        message = f"opset {destination.opset} cannot quantise to int16"
        hint = f"use opset {FIRST_OPSET_WITH_INT16} or later, or leave out {option('opset')}"
        raise Unsupported.of("unsupported", message, hint)
    if destination.family != "onnx" and target and "q-int16" not in target.kernels["CONV_2D"]:
        message = f"{target.title} has no int16 kernels"
        raise Unsupported.of("unsupported", message, f"give {option('dtype')} an 8-bit type")


def _predates_int16(destination: Destination) -> bool:
    return destination.opset is not None and destination.opset < FIRST_OPSET_WITH_INT16


def layers_without_kernel(
    network: Network, build: Callable[[], Graph], destination: Destination, strict: bool
) -> set[Layer]:
    """The layers that compute in floats when the graph that `build` gives is exported.

    With `strict`, those that cannot be exported at all count too.
    """
    origins = {node: node.origin for node in network.layer_of}
    marks = {layer: replace(layer.head.source, origin=None) for layer in network.layers}
    try:  # several layers may come from one operator of the file, so each gets a mark of its own
        for node, layer in network.layer_of.items():
            node.origin = marks[layer]
        graph = build()
    finally:
        for node, origin in origins.items():
            node.origin = origin
    marked = {mark: layer for layer, mark in marks.items()}
    return {
        marked[node.source]
        for node in graph.nodes
        if node.source in marked
        and node.op != "Requantize"
        and not _stays_integer(node, destination, strict)
    }


def _stays_integer(node: Node, destination: Destination, strict: bool) -> bool:
    if any(map(is_real, node.outputs)):
        return False
    if destination.family != "onnx":
        written = _as_builtins(node, destination)
        if written is None:
            return not strict
        return not any(is_real(y) for builtin in written for y in builtin.outputs)
    if all(y.dtype != INT16 for y in node.outputs):
        return True
    from nnkit.formats.onnx.exporter.qdq import is_coarse

    return not _predates_int16(destination) and not is_coarse(node)


def _as_builtins(node: Node, destination: Destination) -> list[Node] | None:
    from nnkit.formats.circle.exporter.encode import export_alone

    inputs: list[Tensor] = [x for x in dict.fromkeys(node.operands) if x.constant is None]
    alone = Graph(inputs, node.outputs, [node])
    return export_alone(alone, tflite=destination.family == "tflite", target=destination.target)
