"""Emit nodes on quantised tensors, beside the float nodes that they are to replace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS


class StaysFloat(Exception):
    """No integer kernel would give the operator's numbers."""


class Int8Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.made_by: dict[Tensor | None, Node] = {}
        self.origin: Node | None = None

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
