"""The ONNX operators that do not go into the core vocabulary as they are."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nnkit.formats.onnx.tensors import dtype_of
from nnkit.graph.dtypes import DType
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError

if TYPE_CHECKING:
    from nnkit.formats.onnx.importer.importer import OnnxImporter

# translate(importer, node, attrs). `attrs` is a copy of the node's, to use up.
Special = Callable[["OnnxImporter", Node, dict[str, Any]], Tensor | Sequence[Tensor]]

# By Node.kind. An operator that onnx has no schema for must check its own operands and attributes.
SPECIAL: dict[str, Special] = {}
EXPERIMENTAL = "experimental "  # prefixes the form that an operator had before it was standard


def special(*names: str) -> Callable[[Special], Special]:
    def register(function: Special) -> Special:
        SPECIAL.update(dict.fromkeys(names, function))
        return function

    return register


def named_type(code: int) -> DType:
    if (dtype := dtype_of(code)) is None:
        raise RuleError("attribute", f"names the element type {code}, which ONNX does not define")
    return dtype
