"""Emit nodes on quantised tensors, beside the float nodes that they are to replace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT64, INT16, UINT8, Array, Quantization
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS


class StaysFloat(Exception):
    """No integer kernel would give the operator's numbers."""


def widened(params: QuantParams) -> QuantParams:
    """Symmetric int16 parameters that hold every value of 8-bit ones exactly."""
    if params.dtype == INT16:
        return params
    return QuantParams(Quantization((params.quant.scale[0] / 128,), (0,)), INT16)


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

    def is_constant(self, real: Tensor) -> bool:
        """Whether it is a float constant, or a dequantised one."""
        node = self.made_by.get(real)
        stored = node.operands[0] if node and node.op == "Requantize" else real
        return stored.constant is not None

    def real(self, constant: Tensor) -> Array:
        """The values of a float constant, or of a dequantised one."""
        if constant.constant:
            return constant.data.astype(FLOAT64)
        stored = self.quantized(constant)
        return QuantParams.of(stored).real(stored.data)

    def with_params(self, x: Tensor, params: QuantParams) -> Tensor:
        """The same real values in another scale or type."""
        if QuantParams.of(x) == params:
            return x
        if x.constant:
            return params.constant(QuantParams.of(x).real(x.data), x.name)
        return self.emit("Requantize", [x], params.tensor(x.shape))

    def in_one_type(
        self, operands: Sequence[Tensor], params: QuantParams
    ) -> tuple[list[Tensor], QuantParams]:
        """Operands and a result's parameters in a type that holds all their values."""
        types = {params.dtype, *(x.type for x in operands)}
        if len(types) == 1:
            return [*operands], params
        change = widened if INT16 in types else QuantParams.signed
        return [self.with_params(x, change(QuantParams.of(x))) for x in operands], change(params)

    def scaled(self, x: Tensor, factor: float, params: QuantParams) -> Tensor:
        """Multiply by one number, which is a single step of a scale of its own."""
        quant = Quantization((float(np.float32(abs(factor))),), (int(x.type == UINT8),))
        constant = QuantParams(quant, x.type).constant(np.array(factor))
        return self.emit("Mul", [x, constant], params.tensor(x.shape))

    def signed(self, x: Tensor) -> Tensor:
        return self.with_params(x, QuantParams.of(x).signed())
