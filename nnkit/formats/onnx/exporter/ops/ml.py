"""Export the operators of classical models as their file had them, in their own domains."""

from typing import Any

from nnkit.formats.onnx.checks import ML_DOMAIN, ML_OPERATORS
from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS

_DOMAINS = {"ml": ML_DOMAIN, "microsoft": "com.microsoft"}


@rewrites(*(f"ml.{op}" for op in ML_OPERATORS), "microsoft.Tokenizer", "microsoft.MurmurHash3")
def _in_own_domain(w: OnnxExporter, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    node, defaults = w.node, OPERATORS[w.node.op].attrs
    prefix, _, op = node.op.partition(".")
    if "forest" in attrs:
        written = dict(attrs["forest"].attributes)
    else:
        written = {name: value for name, value in attrs.items() if value is not defaults[name]}
    inputs: list[Tensor | None] = [*map(w.sizes.materialize, operands)]
    w.nodes.append(
        Node(op, inputs, node.outputs, written, domain=_DOMAINS[prefix], origin=w.origin)
    )
    w.sizes.define(node.outputs)
    return node.outputs
