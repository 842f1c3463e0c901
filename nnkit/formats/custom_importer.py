"""Import an operator that the user has defined, in any format."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnkit.formats.builder import GraphBuilder, emit_built
from nnkit.formats.importer import Importer
from nnkit.graph.block_quantization import BLOCK_QUANTIZED, BlockQuantization
from nnkit.graph.custom_op import CustomOp
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.custom import CODE, DECOMPOSITION, CustomCall, read_only, stand_in
from nnkit.passes.shape_inference import Inference
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import quote


def import_custom(
    e: Importer, node: Node, op: CustomOp, options: Mapping[str, Any]
) -> list[Tensor]:
    """Emit the definition on real values: quantised inputs and outputs are converted around it."""
    for x in (*node.operands, *node.outputs):
        _require_plain(x)
    e.defined[node.source] = op
    call = CustomCall(op, node, {name: _option(name, value) for name, value in options.items()})
    operands = [e.op("Requantize", x) if x and x.quant else x for x in node.inputs]
    if op.decompose is None:
        results = e.emit("Custom", operands, {"call": call}, len(node.outputs))
    else:
        results = _decompose(e, call, operands)
    pairs = zip(results, node.outputs, strict=True)
    return [e.op("Requantize", y) if declared.quant else y for y, declared in pairs]


def _require_plain(x: Tensor) -> None:
    if x.variable:
        raise NotSupported(f"keeps state in {quote(x.name)}, which a CustomOp cannot")
    if x.kind != "tensor" or isinstance(x.quant, BlockQuantization):
        kind = BLOCK_QUANTIZED if x.kind == "tensor" else x.kind
        raise NotSupported(f"works on the type {kind}, which a CustomOp cannot")


def _option(name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_option(name, item) for item in value)
    if isinstance(value, Tensor) and value.constant is not None:
        return read_only(value.data)
    if isinstance(value, Graph | Tensor):
        raise NotSupported(f"has a graph or a type as {quote(name)}, which a CustomOp cannot take")
    return value


def _decompose(e: Importer, call: CustomCall, operands: Sequence[Tensor | None]) -> list[Tensor]:
    """Build the decomposition as a graph of its own, check it, and inline it."""
    types = [x and e.inferred(x).retyped() for x in operands]
    if any(x is not None and x.dtype is None for x in types):
        raise NotSupported("cannot be decomposed, as the type of an input is not known")
    graph, inference = _build(e, call, types), Inference()
    results = inference.graph(graph, [x for x in types if x is not None])
    for fault in inference.faults:
        summary = f"has a {DECOMPOSITION} in which {fault.message}"
        raise RuleError(CODE, summary, "; ".join(fault.details), fault.hint)
    if call.op.shape is not None:
        call.require_as_ruled(DECOMPOSITION, results, call.infer(types))
    for node in graph.nodes:
        node.origin = e.origin
        for x in (*node.operands, *node.outputs):
            x.name = ""  # the builder's would clash with the file's
    return e.inline(graph, [x for x in operands if x is not None])


def _build(e: Importer, call: CustomCall, types: Sequence[Tensor | None]) -> Graph:
    """Call the decomposition, and translate what it has built into core operators."""
    builder, inputs = GraphBuilder(), [x and stand_in(x) for x in types]
    found = call.call(DECOMPOSITION, call.op.decompose, builder, *inputs)
    outputs, built = call.one_for_each_output(DECOMPOSITION, found), builder.build()
    for y in outputs:
        if not isinstance(y, Tensor):
            summary = f"has a {DECOMPOSITION} that gives a {type(y).__name__}, not a tensor"
            raise RuleError(CODE, summary, hint="return what builder.op(...) gives")
    for fault in built.faults:
        raise RuleError(CODE, f"has a {DECOMPOSITION} in which {fault.message}", hint=fault.hint)
    with e.collect_subgraph() as nodes:
        for node in built.graph.nodes:
            e.origin = node
            try:
                emit_built(e, node)
            except RuleError as error:
                summary = f"has a {DECOMPOSITION} in which {node.label} {error.summary}"
                raise RuleError(CODE, summary, error.detail, error.hint) from None
            nodes[-1].outputs = node.outputs
    graph = Graph([x for x in inputs if x is not None], outputs, nodes).pruned()
    if graph.captures():
        summary = f"has a {DECOMPOSITION} that reads a tensor which is none of its inputs"
        raise RuleError(CODE, summary, hint="make tensors with builder.op and builder.constant")
    return graph
