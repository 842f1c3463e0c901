"""Export control flow. ONNX's subgraphs read what they share from the graph around them."""

from dataclasses import replace

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.graph.dtypes import BOOL, INT64
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.control_flow import chosen_branch, loop_operands, scan_operands
from nnkit.ops.tensor.variable import read_variable
from nnkit.support.errors import NotSupported


@rewrites("If")
def _if(e: OnnxExporter, condition: Tensor, *operands: Tensor, **branches: Graph) -> list[Tensor]:
    if condition.constant is not None:
        return e.walk(chosen_branch(condition, branches).applied(operands), [])
    graphs = {name: e.subgraph(branch, [], operands) for name, branch in branches.items()}
    return e.keep(condition, **graphs)


def _own_inputs(body: Graph, feeds: list[Tensor]) -> list[Tensor]:
    pairs = zip(body.inputs, feeds, strict=False)
    return [
        replace((feed if x.dtype is None else x).retyped(), name=x.name, shape=x.shape)
        for x, feed in pairs
    ]


@rewrites("Loop")
def _loop(e: OnnxExporter, *operands: Tensor | None, body: Graph, carried: int) -> list[Tensor]:
    limit, condition, values, shared = loop_operands(operands, {"carried": carried})
    own = _own_inputs(body, [Tensor("", INT64), Tensor("", BOOL), *values])
    for counter in own[:2]:
        counter.shape = counter.shape or ()
    if condition is not None and condition.shape is not None:
        condition = e.reshape(condition, own[1].sizes)
    return e.keep(limit, condition, *values, body=e.subgraph(body, own, shared))


@rewrites("Scan")
def _scan(e: OnnxExporter, *operands: Tensor, body: Graph, **counts: int) -> list[Tensor]:
    states, sequences, shared = scan_operands(operands, counts)
    own = _own_inputs(body, [*states, *sequences])
    graph = e.subgraph(body, own, [e.sizes.materialize(x) for x in shared])
    return e.keep(*states, *sequences, body=graph, num_scan_inputs=len(sequences))


@rewrites("ReadVariable")
def _read_variable(e: OnnxExporter, value: Tensor, *, name: str) -> Tensor:
    if value.constant is not None:
        read_variable.rule(value, name=name)
    return value


@rewrites("RequireFalse")
def _require_false(e: OnnxExporter, x: Tensor, flag: Tensor, *, what: str) -> Tensor:
    raise NotSupported(f"can be written as ONNX only if {what} is a constant")


@rewrites("OptionalGetElement", "OptionalHasElement")
def _optional(e: OnnxExporter, x: Tensor | None = None) -> list[Tensor]:
    """Keep these only on an optional: before opset 18 they take no plain value."""
    return (
        e.keep(x) if x is not None and (x.is_optional or x.dtype is None) else e.decompose_current()
    )


@rewrites("SequenceLength")
def _sequence_length(e: OnnxExporter, first: Tensor, *others: Tensor) -> list[Tensor]:
    """Drop the other operands, which are only there to be checked for the same length."""
    return e.keep(first)


@rewrites("Opaque")
def _opaque(e: OnnxExporter, *operands: Tensor | None, reason: str, count: int) -> None:
    raise NotSupported(reason or "is not supported")
