"""Import If, Loop and Scan."""

from collections.abc import Sequence
from typing import Any

from nnkit.formats.importer import close_over
from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import special
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_length, one_of
from nnkit.support.errors import RuleError
from nnkit.support.text import count, quote


def check_fit(name: str, graph: Graph, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        found = f"{count(len(graph.inputs), 'input')} and {count(len(graph.outputs), 'output')}"
        detail = f"{quote(name)} has {found}; it must have {inputs} and {outputs}"
        raise RuleError("subgraph", "has a subgraph that does not fit it", detail)


@special("If")
def _if(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    for name, branch in attrs.items():
        check_fit(name, branch, 0, len(node.outputs))
    branches = {name: e.graph(branch) for name, branch in attrs.items()}
    return e.emit("If", [*node.inputs, *close_over(branches.values())], branches, len(node.outputs))


@special("Loop")
def _loop(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    limit, condition = node.input(0), node.input(1)
    carried, body = [x for x in node.inputs[2:] if x is not None], attrs["body"]
    least = 1 + max(len(node.outputs), len(carried))  # the last outputs may be left out
    check_fit("body", body, 2 + len(carried), max(least, len(body.outputs)))
    feeds = [e.ints(0), Tensor.of(True), *carried]
    return e.loop(e.graph(body, feeds), limit, condition, carried)


@special("Scan")
def _scan(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    """The core Scan goes forwards along first axes, so the others are moved and flipped."""
    first = 1 if e.opset < 9 else 0  # opset 8 starts with the sequences' lengths
    values = [x for x in node.inputs[first:] if x is not None]
    scanned, body = attrs["num_scan_inputs"], attrs["body"]
    if not 1 <= scanned <= len(values):
        detail = f"num_scan_inputs is {scanned}; it must be 1 to {len(values)}"
        raise RuleError("attribute", "has an invalid num_scan_inputs", detail)
    states = len(values) - scanned
    check_fit("body", body, len(values), max(len(node.outputs), states, len(body.outputs)))
    body, stacked = e.graph(body, values), len(body.outputs) - states
    if e.opset < 9:
        directions = _directions(attrs, "directions", scanned)
        return _batched_scan(e, body, node.inputs[0], values, directions)
    axes = _per_operand(attrs, "scan_input_axes", scanned)
    directions = _directions(attrs, "scan_input_directions", scanned)
    for position, axis, backwards in zip(range(states, len(values)), axes, directions, strict=True):
        x = values[position]
        x = e.op("MoveAxis", x, source=axis, destination=0) if axis else x
        values[position] = e.flip(x, 0) if backwards else x
    results = _core_scan(e, body, values, scanned)
    axes = _per_operand(attrs, "scan_output_axes", stacked)
    directions = _directions(attrs, "scan_output_directions", stacked)
    for position, axis, backwards in zip(
        range(states, len(results)), axes, directions, strict=True
    ):
        y = e.flip(results[position], 0) if backwards else results[position]
        results[position] = e.op("MoveAxis", y, source=0, destination=axis) if axis else y
    return results


def _per_operand(attrs: dict[str, Any], name: str, length: int) -> Sequence[int]:
    values: Sequence[int] = attrs.get(name, [0] * length)
    has_length(name, values, length)
    return values


def _directions(attrs: dict[str, Any], name: str, length: int) -> Sequence[int]:
    for direction in (directions := _per_operand(attrs, name, length)):
        one_of("direction", direction, (0, 1))
    return directions


def _core_scan(e: OnnxImporter, body: Graph, values: list[Tensor], scanned: int) -> list[Tensor]:
    attrs = {"body": body, "states": len(values) - scanned, "sequences": scanned}
    return [*e.emit("Scan", [*values, *close_over([body])], attrs, len(body.outputs))]


def _batched_scan(
    e: OnnxImporter,
    body: Graph,
    lengths: Tensor | None,
    values: list[Tensor],
    directions: Sequence[int],
) -> list[Tensor]:
    """In opset 8 each entry of a batch is scanned by itself, up to its own length."""
    entries, length, first = [Tensor() for _ in values], Tensor(), len(values) - len(directions)
    with e.collect_subgraph() as nodes:
        states, sequences = entries[:first], entries[first:]
        if lengths:
            steps = e.op("Range", e.ints(0), length, e.ints(1))
            sequences = [e.op("Gather", x, steps) for x in sequences]
        pairs = zip(sequences, directions, strict=True)
        sequences = [e.flip(x, 0) if backwards else x for x, backwards in pairs]
        results = _core_scan(e, body, [*states, *sequences], len(sequences))
        if lengths:
            missing = e.op("Sub", *(e.op("Shape", x, end=1) for x in (entries[-1], steps)))
            pads = e.op("Concat", e.ints([0]), missing, axis=0)
            results[first:] = [e.op("Pad", y, pads, None, e.ints([0])) for y in results[first:]]
    if lengths:
        entries, values = [*entries, length], [*values, lengths]
    return _core_scan(e, Graph(entries, results, nodes), values, len(values))
