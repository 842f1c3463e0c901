"""Import casts, Clip (with Pad), DFT and random operators, where opsets differ from the core."""

from typing import Any

import numpy as np

from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import named_type, special
from nnkit.formats.onnx.opset_upgrade import attributes_to_operands
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of

_LARGEST_FLOAT = float(np.finfo(FLOAT32).max)


@special("Cast")
def _cast(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {**attrs, "to": named_type(attrs["to"])})


@special("Clip", "Pad")
def _float_attributes(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    """Before opset 11 the bounds and the fill value are float32, whatever the data's type."""
    one_of("mode", attrs.get("mode", "constant"), ("constant", "reflect", "edge", "wrap"))
    if node.op == "Clip" and e.opset < 11:
        attrs = {"min": -_LARGEST_FLOAT, "max": _LARGEST_FLOAT, **attrs}
    x, *others = attributes_to_operands(node.op, node.inputs, attrs)
    if e.opset < 11:
        others = [e.op("CastLike", v, x) if v and v.type == FLOAT32 else v for v in others]
    return e.op(node.op, x, *others, **attrs)


@special("Dropout")
def _dropout(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    x, training = node.input(0), node.input(2)
    assert x is not None
    if training is not None and (training.constant is None or training.data.any()):
        return e.emit_same(node, attrs)
    mask = Tensor.of(True) if e.opset >= 10 else e.op("CastLike", Tensor.of(1.0), x)
    return [x, e.op("Expand", mask, e.op("Shape", x))] if len(node.outputs) > 1 else [x]


@special("DFT")
def _dft(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {"axis": 1, **attrs} if e.opset < 20 else attrs)


@special("PRelu")
def _prelu(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, {"one_way": 1})


@special("RandomNormal", "RandomUniform")
def _random(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    template = e.fill(attrs.pop("shape"), 0, named_type(attrs.pop("dtype", 1)))
    return e.op(f"{node.op}Like", template, **attrs)


@special("EyeLike", "MelWeightMatrix", "Bernoulli", "Multinomial")
@special("RandomNormalLike", "RandomUniformLike")
def _with_result_type(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    named = {name: named_type(attrs[name]) for name in attrs.keys() & {"dtype", "output_datatype"}}
    return e.emit_same(node, attrs | named)


@special("BitCast")
def _bit_cast(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    return e.op("BitCast", *node.inputs, to=named_type(attrs["to"]))
