"""Join dequantise, compute and quantise into one node on quantised tensors.

`integer_forms` says which operators can be joined. The rest stay float, between their Requantize
nodes.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nnkit.conversion.quantize.int8_rules import FORMS, MOVES, StaysFloat, transposed_weights
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import is_foldable
from nnkit.ops.tensor.shape import permutation
from nnkit.passes.rewrite import fold


def fold_qdq(graph: Graph) -> Graph:
    joiner = QdqFolder()
    for node in graph.nodes:
        joiner.visit(node)
    for y in dict.fromkeys(graph.outputs):
        if y in joiner.alias:
            joiner.add(Node("Identity", [joiner.alias[y]], [y]))
    return replace(graph, nodes=joiner.nodes).pruned()


class QdqFolder:
    """Float nodes are copied as they come, and pruned later if an integer one took their place."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.made_by: dict[Tensor | None, Node] = {}
        self.alias: dict[Tensor, Tensor] = {}
        self.origin: Node | None = None

    def visit(self, old: Node) -> None:
        node = replace(old, inputs=[x and self.alias.get(x, x) for x in old.inputs])
        self.origin = node.origin
        with suppress(StaysFloat, Unknown):
            if node.op in MOVES:
                return self._move_integers(node)
            if node.op == "Requantize" and node.outputs[0].quant and not node.operands[0].quant:
                return self._join(node.operands[0], node.outputs[0])
        self.add(node)
        return None

    def add(self, node: Node) -> Tensor:
        self.nodes.append(node)
        self.made_by.update(dict.fromkeys(node.outputs, node))
        return node.outputs[0]

    def emit(self, op: str, inputs: Sequence[Tensor | None], y: Tensor, **attrs: Any) -> Tensor:
        return self.add(Node(op, [*inputs], [y], OPERATORS[op].complete(attrs), origin=self.origin))

    def like(self, node: Node, inputs: Sequence[Tensor | None], params: QuantParams) -> Tensor:
        """A float node's twin, on quantised operands."""
        y = params.tensor(node.outputs[0].shape)
        return self.add(replace(node, inputs=[*inputs], outputs=[y]))

    def quantized(self, real: Tensor | None) -> Tensor:
        """The quantised tensor that a float one was made from."""
        node = self.made_by.get(real)
        if node and node.op == "Requantize" and node.operands[0].quant:
            return node.operands[0]
        raise StaysFloat

    def activation(self, real: Tensor | None) -> Tensor:
        """The same, where it must have a single scale and at most 16 bits."""
        x = self.quantized(real)
        if QuantParams.of(x).quant.per_channel or x.type.name not in ("int8", "uint8", "int16"):
            raise StaysFloat
        return x

    def with_params(self, x: Tensor, params: QuantParams) -> Tensor:
        """The same real values in another scale or type."""
        if QuantParams.of(x) == params:
            return x
        if x.constant:
            return params.constant(QuantParams.of(x).real(x.data), x.name)
        return self.emit("Requantize", [x], params.tensor(x.shape))

    def signed(self, x: Tensor) -> Tensor:
        return self.with_params(x, QuantParams.of(x).signed())

    def computed(self, real: Tensor, params: QuantParams) -> Tensor:
        """A float tensor's values, computed in integers. Where there is a choice, on `grid`."""
        with suppress(StaysFloat):
            return self.activation(real)
        node = self.made_by.get(real)
        if node is None or node.op not in FORMS or len(node.outputs) > 1:
            raise StaysFloat
        self.origin = node.origin
        return FORMS[node.op](self, node, params)

    def _join(self, real: Tensor, y: Tensor) -> None:
        """Compute the quantised `y` without the float tensor `real`."""
        start = len(self.nodes)
        result = self.computed(real, QuantParams.of(y))
        if QuantParams.of(result) != QuantParams.of(y):
            self.emit("Requantize", [result], y)
        elif len(self.nodes) > start and self.nodes[-1].outputs == [result]:
            self.add(replace(self.nodes.pop(), outputs=[y]))
        else:
            result.name = result.name or y.name
            self.alias[y] = result

    def _move_integers(self, node: Node) -> None:
        """Move first, and dequantise afterwards."""
        x = self.quantized(node.inputs[0])
        if x.constant and node.op == "Transpose":
            moved = [transposed_weights(x, permutation(x.rank, node.input(1)))]
        elif node.op == "MaxPool" and len(node.outputs) > 1:
            raise StaysFloat
        else:
            params = QuantParams.of(self.activation(node.inputs[0]))
            moved = [params.tensor(y.shape) for y in node.outputs]
            twin = replace(node, inputs=[x, *node.inputs[1:]], outputs=moved)
            if is_foldable(twin):
                plain = replace(twin, inputs=[side and side.stored() for side in twin.inputs])
                moved = [replace(y, name=x.name, quant=x.quant) for y in fold(plain)]
            else:
                self.add(twin)
        for stored, y in zip(moved, node.outputs, strict=True):
            self.emit("Requantize", [stored], y)
