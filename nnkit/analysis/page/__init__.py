"""A model drawn as one self-contained HTML page.

The model's text goes in as JSON, and the page's script shows it only through `textContent`.
"""

import json
from pathlib import Path
from typing import Any

from nnkit.analysis.inspection.inspector import Inspector
from nnkit.analysis.page.layout import arrange
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault
from nnkit.support.text import json_value, plain, strict_json

ASSETS = Path(__file__).parent

Row = dict[str, Any]


def render_page(inspector: Inspector, faults: list[Fault]) -> str:
    rows = dict(zip(inspector.nodes, json_value(inspector.node_summaries()), strict=True))
    blame = _Blame(faults)
    numbers = {graph: number for number, graph in enumerate(inspector.graphs)}
    data = {
        "summary": json_value(inspector.summary()),
        "faults": [{"severity": fault.severity, "text": str(fault)} for fault in faults],
        "graphs": [_drawn(graph, inspector, rows, blame, numbers) for graph in numbers],
    }
    # With "<" escaped, no name can end the script element or open a comment in it.
    text = json.dumps(strict_json(data), default=str, separators=(",", ":")).replace("<", "\\u003c")
    page = (ASSETS / "page.html").read_text("utf-8")
    for name in ("page.css", "page.js"):
        page = page.replace(f"/* {name} */", (ASSETS / name).read_text("utf-8"))
    return page.replace("/* model */", text)


class _Blame:
    """Which faults belong on which box."""

    def __init__(self, faults: list[Fault]) -> None:
        self.by_operator: dict[str, list[int]] = {}
        self.by_tensor: dict[str, list[int]] = {}
        for number, fault in enumerate(faults):
            if fault.operator:
                self.by_operator.setdefault(fault.operator, []).append(number)
            else:
                for row in fault.tensors:
                    self.by_tensor.setdefault(row.name, []).append(number)

    def of(self, node: Node) -> list[int]:
        """A constant has no box, so its faults go to the operators that read it."""
        own = [x for x in node.operands if x.constant or x.damaged] + node.outputs
        by_tensor = (n for tensor in own for n in self.by_tensor.get(tensor.name, ()))
        return sorted({*self.by_operator.get(node.label, ()), *by_tensor})


def _drawn(
    graph: Graph,
    inspector: Inspector,
    rows: dict[Node, Row],
    blame: _Blame,
    numbers: dict[Graph, int],
) -> dict[str, Any]:
    """The boxes: inputs, operators and outputs. Constants appear in their readers' details."""
    nodes = [node for node in graph.nodes if node.kind != "Constant" or blame.of(node)]
    hidden = {y for node in graph.nodes if node.kind == "Constant" for y in node.outputs}
    inputs = [
        x for x in (*graph.inputs, *graph.captures()) if x.constant is None and x not in hidden
    ]

    def end(role: str, tensor: Tensor) -> Row:
        marks = blame.by_tensor.get(tensor.name, [])
        return {
            "role": role,
            "op": role,
            "outputs": [json_value(inspector.tensor_summary(tensor))],
            "faults": marks,
        }

    boxes = [end("state" if x.variable else "input", x) for x in inputs]
    for node in nodes:
        subgraphs = [numbers[subgraph] for subgraph in node.subgraphs]
        boxes.append(
            {**rows[node], "role": "operator", "faults": blame.of(node), "subgraphs": subgraphs}
        )
    boxes += [end("output", y) for y in graph.outputs]
    source = {x: number for number, x in enumerate(inputs)}
    source |= {y: number for number, node in enumerate(nodes, len(inputs)) for y in node.outputs}
    reads = [
        *([] for _ in inputs),
        *(node.reads() for node in nodes),
        *([y] for y in graph.outputs),
    ]
    edges = [(source[x], to) for to, read in enumerate(reads) for x in read if x in source]
    places, paths = arrange(len(boxes), list(dict.fromkeys(edges)))
    scope = graph.nodes[0].scope if graph.nodes else graph.name
    return {
        "name": plain(scope or "main graph"),
        "boxes": [{**box, "at": at} for box, at in zip(boxes, places, strict=True)],
        "edges": [{"from": a, "to": b, "via": via} for (a, b), via in paths.items()],
    }
