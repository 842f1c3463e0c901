"""Import the quantisation operators and Attention, whose attributes give types by number."""

from typing import Any

from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import named_type, special
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of
from nnkit.support.errors import RuleError

_TYPE_ATTRIBUTES = ("output_dtype", "output_type", "precision", "softmax_precision")


def _with_types(attrs: dict[str, Any]) -> dict[str, Any]:
    """Turn the types' numbers into types. 0 names none, and leaves the attribute at its default."""
    types = {name: attrs.pop(name, 0) for name in _TYPE_ATTRIBUTES}
    return attrs | {name: named_type(code) for name, code in types.items() if code}


@special("Attention", "DequantizeLinear", "DequantizePacked", "QuantizeLinear")
def _with_type_attributes(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    return e.emit_same(node, _with_types(attrs))


@special("Pack", "Unpack")
def _packing(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> Tensor:
    if attrs.keys() & {"bits", "radix", "group_size"} not in ({"bits"}, {"radix", "group_size"}):
        raise RuleError("attribute", "needs either bits, or both radix and group_size")
    if "bits" in attrs:
        one_of("bits", attrs["bits"], range(1, 9))
        attrs["radix"] = 2 ** attrs.pop("bits")
    return e.op(f"{node.op}Codes", *node.inputs, **_with_types(attrs))
