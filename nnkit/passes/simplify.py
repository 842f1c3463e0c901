"""Local rewrites that save work.

Batch normalisation goes into weights, padding into convolutions, and a layer normalisation that an
exporter decomposed becomes one node again. Sizes may be symbolic, and tensors quantised.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.graph.dims import same_shape
from nnkit.graph.dtypes import is_float, is_narrow_float
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.traits import is_reshape
from nnkit.ops.tensor.slice_gather_pad import static_pad_widths, zero_like
from nnkit.passes.fuse_norms import fuse_norm
from nnkit.passes.patterns import Const, Op, Var, is_unquantized, match
from nnkit.passes.rewrite import Rewriter, reshape_target


def simplify(graph: Graph) -> Graph:
    writer = _Simplifier(graph)
    for node in graph.nodes:
        writer.visit(node)
    return writer.finish(graph)


class _Simplifier(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.readers = replace(graph, outputs=[*graph.outputs, *graph.state.values()]).readers()
        self.made_by: dict[Tensor, Node] = {}
        self.shared: set[Tensor] = set()  # new tensors that several nodes read
        self.has_sums = any(node.op == "ReduceSum" for node in graph.nodes)  # as every mean has

    def append(self, node: Node) -> list[Tensor]:
        self.made_by.update(dict.fromkeys(node.outputs, node))
        return super().append(node)

    def instead(
        self, node: Node, op: str, inputs: list[Tensor | None], attrs: dict[str, Any]
    ) -> Tensor:
        """Emit another operator with the node's result."""
        y = replace(node.outputs[0])
        self.append(Node(op, inputs, [y], attrs, origin=self.origin))
        return y

    def producer(self, tensor: Tensor) -> Node | None:
        """The node that makes `tensor`, if nothing else needs it."""
        return None if tensor in self.shared else self.made_by.get(tensor)

    def visit(self, node: Node) -> None:
        self.origin, result = node.source, None
        rules = [_one_reshape] if is_reshape(node) else _RULES.get(node.op, [])
        current = Node(node.op, self.operands(node), node.outputs, node.attrs) if rules else node
        for rule in rules:
            with suppress(Unknown):
                result = result or rule(self, current)
        if result is None:
            self.copy(node)
        else:
            self.bind(node, [result])
        self.shared.update(self.get(y) for y in node.outputs if len(self.readers.get(y, ())) > 1)


def _filter_axis(layer: Node) -> int | None:
    """The axis of a layer's weights that runs over its output channels."""
    attrs = layer.attrs
    if layer.op == "Gemm":
        return int(not attrs["transB"]) if attrs["alpha"] == attrs["beta"] == 1 else None
    if layer.op == "ConvTranspose":
        return 1 if attrs["group"] == 1 else None
    return 0


_WEIGHTED = Var(), Const(), ...
_LAYER = (
    Op("Conv", *_WEIGHTED)
    | Op("ConvTranspose", *_WEIGHTED)
    | Op("Gemm", *_WEIGHTED)
    | Op("circle.FullyConnected", *_WEIGHTED)
)
_PER_CHANNEL = Const()
_SCALED_LAYER = _LAYER * _PER_CHANNEL | _LAYER + _PER_CHANNEL


def _into_weights(writer: _Simplifier, node: Node) -> Tensor | None:
    """A constant factor or term for each channel joins the layer before it."""
    found = match(_SCALED_LAYER, node, writer.producer, only=is_unquantized)
    if found is None:
        return None
    x, other = found[_LAYER], found[_PER_CHANNEL]
    layer = writer.made_by[x]
    if (own := _filter_axis(layer)) is None:
        return None
    (data, weights), bias = layer.operands[:2], layer.input(2)
    filters, axis = weights.sizes[own], -1 if layer.attrs.get("channels_last", 1) else 1 - x.rank
    if other.size != 1 and (other.rank < -axis or not other.size == other.sizes[axis] == filters):
        return None
    if other.rank > x.rank or not is_float(x.type) or is_narrow_float(x.type):
        return None
    if (bias and bias.constant is None) or not np.isfinite(other.data).all():
        return None
    writer.origin = layer.origin
    each = Tensor.of(np.broadcast_to(other.data.ravel(), [filters]), name=other.name)
    if node.op == "Mul":
        factors = writer.unsqueeze(each, *range(1, weights.rank - own))
        weights = writer.op("Mul", weights, factors)
    if bias is not None or node.op == "Add":
        bias = each if bias is None else writer.op(node.op, bias, each)
    return writer.instead(node, layer.op, [data, weights, bias, *layer.inputs[3:]], layer.attrs)


def _is_zero(x: Tensor, like: Tensor) -> bool:
    zero = like.quant.zero_point[0] if like.quant else 0
    return x.is_fixed and bool((x.data == zero).all())


def _zeros_added(node: Node) -> tuple[Tensor, list[tuple[int, int]]] | None:
    """The tensor that the node surrounds with zeros, and their number at the ends of each axis."""
    y = node.outputs[0]
    if node.op == "Concat" and len(node.inputs) == 3 and not y.quant:
        (head, x, tail), axis = node.operands, node.attrs["axis"] % y.rank
        if _is_zero(head, y) and _is_zero(tail, y):
            ends = head.sizes[axis], tail.sizes[axis]
            return x, [ends if i == axis else (0, 0) for i in range(y.rank)]
    if node.op == "Pad" and node.attrs["mode"] == "constant":
        x, pads = node.operands[:2]
        value, axes = node.input(2), node.input(3)
        if pads.is_fixed and x.quant == y.quant and _is_zero(value or zero_like(y), y):
            return x, static_pad_widths(y.rank, pads, axes)
    return None


def _absorb_padding(writer: _Simplifier, node: Node) -> Tensor | None:
    """Zeros around the spatial axes become the convolution's own padding."""
    x, attrs = node.operands[0], node.attrs
    rank, first = x.rank - 2, 1 if attrs["channels_last"] else 2
    if attrs["auto_pad"].startswith("SAME"):
        return None
    pads = (attrs["auto_pad"] == "NOTSET" and attrs["pads"]) or (0,) * 2 * rank
    while (before := writer.made_by.get(x)) and (found := _zeros_added(before)):
        inner, widths = found
        added = [widths[first + axis][end] for end in (0, 1) for axis in range(rank)]
        if min(added) < 0 or any(map(any, [*widths[:first], *widths[first + rank :]])):
            break
        x, pads = inner, tuple(a + b for a, b in zip(pads, added, strict=True))
    if x is node.inputs[0]:
        return None
    attrs = {**attrs, "auto_pad": "NOTSET", "pads": pads}
    return writer.instead(node, "Conv", [x, *node.inputs[1:]], attrs)


def _one_reshape(writer: _Simplifier, node: Node) -> Tensor | None:
    """Of two reshapes in a row only the second counts, and that only if it changes the shape."""
    x, y = node.operands[0], node.outputs[0]
    before = writer.made_by.get(x)
    first = before.operands[0] if before and is_reshape(before) else x
    if not first.quant == x.quant == y.quant or y.is_container:
        return None
    if same_shape(first.shape, y.dims):
        return first
    if first is x or (target := reshape_target(y.dims)) is None:
        return None
    return writer.instead(node, "Reshape", [first, writer.ints(target)], {"allowzero": 0})


def _small_power(writer: _Simplifier, node: Node) -> Tensor | None:
    x, exponent = node.operands
    if x.quant:
        return None
    if (
        not exponent.is_fixed
        or exponent.size != 1
        or exponent.data.item() not in (2, 3)
        or node.outputs[0].shape != x.shape
    ):
        return None
    square = writer.op("Mul", x, x)
    return square if exponent.data.item() == 2 else writer.op("Mul", square, x)


def _standardize(writer: _Simplifier, node: Node) -> Tensor | None:
    return fuse_norm(writer, node, writer.made_by.get) if writer.has_sums else None


_RULES: dict[str, list[Callable[[_Simplifier, Node], Tensor | None]]] = {
    "Mul": [_into_weights, _standardize],
    "Add": [_into_weights, _standardize],
    "Sub": [_standardize],
    "Div": [_standardize],
    "Conv": [_absorb_padding],
    "Pow": [_small_power],
}
