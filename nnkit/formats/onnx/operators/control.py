"""ONNX's control flow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnkit.formats.lowering import close_over
from nnkit.formats.onnx.table import special
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import RuleError
from nnkit.support.text import count, quote

if TYPE_CHECKING:
    from nnkit.formats.onnx.lower import OnnxLowering


def _check_fit(name: str, graph: Graph, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        found = f"{count(len(graph.inputs), 'input')} and {count(len(graph.outputs), 'output')}"
        detail = f"{quote(name)} has {found}; it must have {inputs} and {outputs}"
        raise RuleError("subgraph", "has a subgraph that does not fit it", detail)


@special("If")
def _if(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    for name, branch in attrs.items():
        _check_fit(name, branch, 0, len(node.outputs))
    branches = {name: e.graph(branch) for name, branch in attrs.items()}
    return e.emit("If", [*node.inputs, *close_over(branches.values())], branches, len(node.outputs))


@special("Loop")
def _loop(e: OnnxLowering, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    limit, condition = (*node.inputs, None, None)[:2]
    carried, body = [x for x in node.inputs[2:] if x is not None], attrs["body"]
    least = 1 + max(len(node.outputs), len(carried))  # the last outputs may be left out
    _check_fit("body", body, 2 + len(carried), max(least, len(body.outputs)))
    return e.loop(e.graph(body), limit, condition, carried)
