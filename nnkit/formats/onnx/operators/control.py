"""ONNX's control flow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnkit.formats.lowering import close_over
from nnkit.formats.onnx.table import special
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError
from nnkit.support.text import count, quote

if TYPE_CHECKING:
    from nnkit.formats.onnx.lower import OnnxLowering


@special("If")
def _if(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    for name, branch in attrs.items():
        if branch.inputs or len(branch.outputs) != len(node.outputs):
            found = (
                f"{count(len(branch.inputs), 'input')} and {count(len(branch.outputs), 'output')}"
            )
            detail = f"{quote(name)} has {found}; it must have none and {len(node.outputs)}"
            raise RuleError("subgraph", "has a branch that does not fit it", detail)
    branches = {name: e.graph(branch) for name, branch in attrs.items()}
    return e.emit("If", [*node.inputs, *close_over(branches.values())], branches, len(node.outputs))
