"""Export If, Loop and Scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.loops import scan, write_while
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.circle.exporter.writer import with_fresh_dimensions
from nnkit.graph.dims import unknown
from nnkit.graph.dtypes import BOOL, INT64
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.control_flow import counter_shape, loop_operands, scan_operands


@rule("If")
def _if(
    w: CircleExporter, y: Tensor, condition: Tensor, *operands: Tensor, **branches: Graph
) -> list[Tensor]:
    """Export as IF. Constants are not passed in, so that they stay constants."""
    if condition.constant is not None:
        return w.inline(
            branches["then_branch" if condition.data.item() else "else_branch"], operands
        )
    passed = list(dict.fromkeys(x for x in operands if x.constant is None))
    options = {}
    for side in ("then", "else"):
        inner = CircleExporter(w.job)
        own = {x: inner.enter(replace(with_fresh_dimensions(x), name="")) for x in passed}
        results = inner.inline(branches[f"{side}_branch"], [own.get(x, x) for x in operands])
        options[f"{side}_subgraph_index"] = inner.finish([*own.values()], results)
    return w.write_all("IF", [condition, *passed], w.node.outputs, **options)


@rule("Loop")
def _loop(w: CircleExporter, y: Tensor, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    limit, condition, carried, shared = loop_operands(operands, attrs)
    body: Graph = attrs["body"]
    if limit is not None:
        limit = w.reshape(limit, [])

    def should_continue(t: CircleExporter, index: Tensor, flag: Tensor, *values: Tensor) -> Tensor:
        if limit is None:
            return flag
        return t.op("And", flag, t.op("Less", t.cast(index, INT64), limit))

    def step(t: CircleExporter, index: Tensor, flag: Tensor, *values: Tensor) -> Sequence[Tensor]:
        pairs = zip((t.cast(index, INT64), flag), body.inputs, strict=False)
        counters = [t.reshape(x, counter_shape(declared)) for x, declared in pairs]
        again, *results = t.inline(body, [*counters, *values, *shared])
        return [t.reshape(again, []), *results]

    first = Tensor.of(True) if condition is None else w.reshape(condition, [])
    likes = [Tensor("", BOOL, ()), *body.inputs[2 : 2 + len(carried)]]
    return write_while(w, [first, *carried], likes, should_continue, step, unknown())[1:]


@rule("Scan")
def _scan(w: CircleExporter, y: Tensor, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    states, sequences, shared = scan_operands(operands, attrs)
    return scan(w, lambda t, *given: t.inline(attrs["body"], [*given, *shared]), states, sequences)
