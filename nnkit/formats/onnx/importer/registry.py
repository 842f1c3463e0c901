"""The table of ONNX operators that do not become the core operator of their name as they are."""

from collections.abc import Sequence

from nnkit.formats.onnx.tensors import dtype_of
from nnkit.formats.rule_table import RuleTable
from nnkit.graph.dtypes import DType
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError

# translate(importer, node, attrs). `attrs` is a copy of the node's, to use up.
# By Node.kind. An operator that onnx has no schema for must check its own operands and attributes.
SPECIAL: RuleTable[Tensor | Sequence[Tensor]] = RuleTable()
special = SPECIAL.register
EXPERIMENTAL = "experimental "  # prefixes the form that an operator had before it was standard


def named_type(code: int) -> DType:
    if (dtype := dtype_of(code)) is None:
        raise RuleError("attribute", f"names the element type {code}, which ONNX does not define")
    return dtype
