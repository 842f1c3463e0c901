"""What Circle asks of an operator's tensors, beyond what its core form does."""

from collections.abc import Mapping

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError


def check_node(node: Node, types: Mapping[Tensor, Tensor]) -> None:
    if node.kind == "PACK" and len({x.quant for x in (*node.operands, *node.outputs)}) > 1:
        raise RuleError("quantization", "joins tensors that are quantised differently")
