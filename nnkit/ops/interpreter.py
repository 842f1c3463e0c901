"""Run core nodes one by one on constant tensors."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.timeline import RECORDING, Event
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import (
    decompose,
    decompose_quantized,
    infer_node,
    is_foldable,
    is_narrow,
    is_quantized,
    widen,
)
from nnkit.ops.core.errors import check_declared, run_error
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import is_reshape
from nnkit.ops.tensor.control_flow import chosen_branch
from nnkit.ops.tensor.run_loops import LOOPS, RunBody
from nnkit.support.errors import RuleError
from nnkit.support.host import require_more_memory


def run_graph(
    graph: Graph,
    inputs: Sequence[Tensor | None],
    lenient: bool = True,
    run_body: RunBody | None = None,
) -> list[Tensor]:
    """`run_body` runs the bodies of loops, which by default are interpreted too."""
    values = {old: new for old, new in zip(graph.inputs, inputs, strict=True) if new is not None}
    absent = set(graph.inputs) - set(values)
    last_reader = {tensor: node for node in graph.nodes for tensor in node.operands}
    for tensor in (*graph.inputs, *graph.outputs):
        last_reader.pop(tensor, None)
    events = RECORDING.get()
    for node in graph.nodes:
        operands = [
            None if x is None or x in absent else values.get(x) or x.stored() for x in node.inputs
        ]
        start = time.perf_counter_ns()
        try:
            results = evaluate(node, operands, lenient, run_body)
        except RuleError as error:
            raise run_error(node, error, values) from None
        if events is not None and not node.subgraphs:  # a body's nodes are recorded instead
            events.append(
                Event("host", start, time.perf_counter_ns(), _sized(node, operands, results))
            )
        check_declared(node, results, values, lenient)
        values.update(zip(node.outputs, results, strict=True))
        for tensor in node.operands:
            if last_reader.get(tensor) is node:
                values.pop(tensor, None)
    return [values.get(tensor) or tensor.stored() for tensor in graph.outputs]


def _sized(node: Node, operands: Sequence[Tensor | None], results: Sequence[Tensor]) -> Node:
    """The node with the sizes that it ran at, and without the data."""
    inputs, outputs = [x and x.retyped() for x in operands], [y.retyped() for y in results]
    return Node(node.op, inputs, outputs, node.attrs, origin=node.source)


def evaluate(
    node: Node,
    operands: Sequence[Tensor | None],
    lenient: bool = True,
    run_body: RunBody | None = None,
) -> list[Tensor]:
    """The node's results as constants. Raises RuleError if the operands break its rules."""
    results = infer_node(node, operands)
    if all(result.constant is not None for result in results):
        return results
    if node.op == "If":
        assert operands[0] is not None
        return run_graph(chosen_branch(operands[0], node.attrs), operands[1:], lenient)
    if node.op in LOOPS:
        return LOOPS[node.op](node, operands, run_body or run_graph)
    takes_tensors = not OPERATORS[node.op].signature.has_containers
    if takes_tensors and any(x is not None and x.is_optional for x in operands):
        raise RuleError("type", "is given an optional that holds no value")
    if is_quantized(node):
        return _run_decomposition(node, lambda t: decompose_quantized(t, node, operands))
    if all(map(_is_empty, results)):  # a kernel might still walk their other axes, however long
        return [Tensor.of(np.empty(result.sizes, result.type)) for result in results]
    for result in results:
        if result.is_static and result.dtype is not None:
            require_more_memory(result.size * result.dtype.itemsize, node.label)
    typed = Node(node.op, list(operands), results, node.attrs, origin=node.source)
    if is_reshape(node):
        return [Tensor.of(typed.operands[0].data.reshape(results[0].sizes))]
    if node.op == "Fused":
        return [Tensor.of(run_graph(node.attrs["body"], operands)[0].data, results[0].dtype)]
    if is_narrow(typed):
        return _run_decomposition(node, partial(widen, node=typed))
    if (compute := OPERATORS[node.op].compute) is None:
        return _run_decomposition(node, partial(decompose, node=typed))
    with np.errstate(all="ignore"):
        found = compute(*operands, **node.attrs)
        arrays = found if isinstance(found, list) else [found]
        return [_constant(array, result) for array, result in zip(arrays, results, strict=False)]


def _is_empty(y: Tensor) -> bool:
    return y.kind == "tensor" and y.dtype is not None and y.is_static and not y.size


def _constant(found: Any, result: Tensor) -> Tensor:
    found = found() if callable(found) else found
    return found if isinstance(found, Tensor) else Tensor.of(found, result.dtype)


def _run_decomposition(node: Node, trace: Callable[[Tracer], list[Tensor]]) -> list[Tensor]:
    return trace(_Eager(node.source))


class _Eager(Tracer):
    """Computes each node of a decomposition as it is emitted."""

    def place(self, node: Node) -> list[Tensor]:
        return evaluate(node, node.inputs)

    def nested(self) -> Tracer:
        return _Folding(self.origin)


class _Folding(Tracer):
    """Writes the body of a Scan, and computes only what all its steps share."""

    def place(self, node: Node) -> list[Tensor]:
        return evaluate(node, node.inputs) if is_foldable(node) else super().place(node)
