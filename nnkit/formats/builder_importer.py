"""Import `GraphBuilder` models, whose operators are the core ones already."""

from typing import Any

import numpy as np

from nnkit.formats.importer import Importer
from nnkit.formats.onnx.opset_upgrade import attributes_to_operands
from nnkit.graph.dtypes import dtype_named
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS, full_name
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import quote, suggestion

_INTERNAL = {"If", "Loop", "Scan", "Fused", "Opaque"}
_INTERNAL |= {"Resample", "ResampleImage", "Int8Conv", "Int8MatMul", "WideSumPool"}
_ALIASES = {"Pack": "Stack"}


class BuilderImporter(Importer):
    def translate(self, node: Node) -> list[Tensor]:
        op = _ALIASES.get(node.op) or full_name(node.op)
        if op not in OPERATORS or op in _INTERNAL:
            hint = suggestion(op, OPERATORS.keys() - _INTERNAL).strip()
            raise NotSupported(f"is not an operator that nnkit knows{hint and '; '}{hint}")
        attrs = {name: _attribute(name, value) for name, value in node.attrs.items()}
        inputs = attributes_to_operands(op, node.inputs, attrs)
        if op == "Split":
            attrs.setdefault("num_outputs", len(node.outputs))
        return self.emit(op, inputs, attrs, len(node.outputs))


def _attribute(name: str, value: Any) -> Any:
    if name == "to":
        try:
            return dtype_named(value) if isinstance(value, str) else np.dtype(value)
        except TypeError:
            raise RuleError("attribute", f"casts to {quote(value)}, which is no type") from None
    if name == "value":
        return np.asarray(value, np.float32 if isinstance(value, float) else None)
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(plain) if isinstance(plain, list) else plain
