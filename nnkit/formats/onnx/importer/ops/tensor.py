"""Import constants, Split, OneHot and scatters, where opsets differ from the core."""

from typing import Any

from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import special
from nnkit.formats.onnx.opset_upgrade import SCATTERS_SINCE
from nnkit.graph.dtypes import FLOAT32, INT64, STRING
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of
from nnkit.support.errors import RuleError
from nnkit.support.text import count


@special("Constant")
def _constant(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    if len(attrs) != 1:
        raise RuleError("attribute", f"has {count(len(attrs), 'value')} and takes one")
    ((name, value),) = attrs.items()
    if isinstance(value, Tensor):
        return value
    return Tensor.of(value, FLOAT32 if "float" in name else INT64 if "int" in name else STRING)


@special("ConstantOfShape")
def _constant_of_shape(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {name: value.data for name, value in attrs.items()})


@special("Split")
def _split(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {"num_outputs": len(node.outputs), "even": int(e.opset < 18), **attrs})


@special("OneHot")
def _one_hot(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {**attrs, "negative": int(e.opset >= 11)})


@special("Scatter", "ScatterElements", "ScatterND")
def _scatter(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    allowed = [name for name, opset in SCATTERS_SINCE.items() if opset <= e.opset]
    one_of("reduction", attrs.get("reduction", "none"), allowed)
    return e.op("ScatterElements" if node.op == "Scatter" else node.op, *node.inputs, **attrs)
