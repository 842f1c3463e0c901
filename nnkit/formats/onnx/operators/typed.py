"""Standard operators whose attributes name element types, which ONNX gives as numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnkit.formats.onnx.table import named_type, special
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor

if TYPE_CHECKING:
    from nnkit.formats.onnx.lower import OnnxLowering


@special("BitCast")
def _bit_cast(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> Tensor:
    return e.op("BitCast", *node.inputs, to=named_type(attrs["to"]))
