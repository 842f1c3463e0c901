"""Local rewrites that save work.

Batch normalisation goes into weights, padding into convolutions, and a layer normalisation that an
exporter spelled out becomes one node again.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.graph.types import is_float
from nnkit.passes.patterns import match_standardize
from nnkit.passes.rewrite import Rewriter


def simplify(graph: Graph) -> Graph:
    writer = _Simplifier(graph)
    for node in graph.nodes:
        writer.visit(node)
    return writer.finish(graph)


class _Simplifier(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.readers = graph.readers()
        self.made_by: dict[Tensor, Node] = {}
        self.shared: set[Tensor] = set()  # new tensors that several nodes read

    def place(self, node: Node) -> list[Tensor]:
        results = super().place(node)
        self.made_by.update(dict.fromkeys(node.outputs, node))
        return results

    def producer(self, tensor: Tensor, op: str) -> Node | None:
        """The node that makes `tensor`, if it is an `op` that nothing else needs."""
        node = self.made_by.get(tensor)
        return node if node and node.op == op and tensor not in self.shared else None

    def visit(self, node: Node) -> None:
        self.origin, result = node.source, None
        for rule in _RULES.get(node.op, ()):
            with suppress(Unknown):
                current = Node(node.op, self.operands(node), node.outputs, node.attrs)
                result = result or rule(self, current)
        if result is None:
            self.copy(node)
        else:
            self.bind(node, [result])
        self.shared.update(self.get(y) for y in node.outputs if len(self.readers.get(y, ())) > 1)


def _into_weights(writer: _Simplifier, node: Node) -> Tensor | None:
    """A constant factor or term for each channel joins the convolution before it."""
    x, other = node.operands
    x, other = (other, x) if x.constant is not None else (x, other)
    conv = writer.producer(x, "Conv")
    if conv is None or other.constant is None or node.outputs[0].shape != x.shape:
        return None
    data, weights, bias = (*conv.inputs, None)[:3]
    assert weights is not None
    filters, axis = weights.sizes[0], -1 if conv.attrs["channels_last"] else 1 - x.rank
    if other.size != 1 and (other.rank < -axis or not other.size == other.sizes[axis] == filters):
        return None
    constant = all(operand.constant is not None for operand in conv.operands[1:])
    if not constant or not is_float(x.type) or not np.isfinite(other.data).all():
        return None
    writer.origin = conv.origin
    each = Tensor.of(np.broadcast_to(other.data.ravel(), [filters]))
    if node.op == "Mul":
        weights = writer.op("Mul", weights, writer.unsqueeze(each, *range(1, weights.rank)))
    if bias is not None or node.op == "Add":
        bias = each if bias is None else writer.op(node.op, bias, each)
    return writer.op("Conv", data, weights, bias, **conv.attrs)


def _is_zero(x: Tensor) -> bool:
    return x.constant is not None and not x.data.any()


def _absorb_padding(writer: _Simplifier, node: Node) -> Tensor | None:
    """Zeros joined to a spatial axis become the convolution's own padding."""
    x, attrs = node.operands[0], node.attrs
    rank, first = x.rank - 2, 1 if attrs["channels_last"] else 2
    pads = (
        list(attrs["pads"] or [0] * 2 * rank) if attrs["auto_pad"] == "NOTSET" else [0] * 2 * rank
    )
    if attrs["auto_pad"].startswith("SAME"):
        return None
    while (joined := writer.made_by.get(x)) and joined.op == "Concat" and len(joined.inputs) == 3:
        (head, middle, tail), axis = joined.operands, joined.attrs["axis"] % x.rank
        if not (0 <= axis - first < rank and _is_zero(head) and _is_zero(tail)):
            break
        pads[axis - first] += head.sizes[axis]
        pads[axis - first + rank] += tail.sizes[axis]
        x = middle
    if x is node.inputs[0]:
        return None
    return writer.op(
        "Conv", x, *node.inputs[1:], **{**attrs, "auto_pad": "NOTSET", "pads": (*pads,)}
    )


def _small_power(writer: _Simplifier, node: Node) -> Tensor | None:
    x, exponent = node.operands
    if exponent.size != 1 or exponent.data.item() not in (2, 3) or node.outputs[0].shape != x.shape:
        return None
    square = writer.op("Mul", x, x)
    return square if exponent.data.item() == 2 else writer.op("Mul", square, x)


def _standardize(writer: _Simplifier, node: Node) -> Tensor | None:
    found = match_standardize(node, writer.made_by)
    return writer.op("Standardize", found[0], **found[1]) if found else None


_RULES: dict[str, list[Callable[[_Simplifier, Node], Tensor | None]]] = {
    "Mul": [_into_weights, _standardize],
    "Add": [_into_weights],
    "Div": [_standardize],
    "Conv": [_absorb_padding],
    "Pow": [_small_power],
}
