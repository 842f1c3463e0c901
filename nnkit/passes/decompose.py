"""Decompose the operators of a typed graph that would stand in the way of folding or layout."""

from contextlib import suppress
from dataclasses import replace

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import decompose, is_narrow
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.passes.annotate_types import fix_target
from nnkit.passes.rewrite import Rewriter
from nnkit.support.errors import RuleError


def decompose_operators(graph: Graph, trait: Trait) -> Graph:
    """Decompose the operators with this trait, except where that needs more than is known."""
    writer, read = Rewriter(), {*graph.readers(), *graph.state.values()}
    for node in graph.nodes:
        decomposed = None
        if has_trait(node, trait) and _may_decompose(node):
            with suppress(Unknown, RuleError):
                decomposed = _decomposed(replace(node, inputs=writer.operands(node)), read)
        if decomposed is None:
            writer.copy(node)
        else:
            writer.nodes += decomposed.nodes
            writer.new.update(
                zip([y for y in node.outputs if y in read], decomposed.outputs, strict=True)
            )
    return writer.finish(graph)


def _may_decompose(node: Node) -> bool:
    found = {tensor.quant for tensor in (node.operands[0], *node.outputs)}
    if has_trait(node, Trait.DECOMPOSES_TO_ONE):
        return True
    if OPERATORS[node.op].kind == "moves":
        return len(found) == 1 and not any(quant and quant.per_channel for quant in found)
    return found == {None} and not is_narrow(node) and not node.attrs.get("training_mode")


def _decomposed(node: Node, read: set[Tensor]) -> Graph | None:
    """The nodes that give the results in `read`, unless they would read sizes from nowhere."""
    t = Rewriter(node.source)
    results = decompose(t, node)
    for new in t.nodes:
        if new.op == "Reshape":
            fix_target(new)
        for y in new.outputs:
            y.quant = node.outputs[0].quant
    made = {y for new in t.nodes for y in new.outputs}
    pairs = [(old, new) for old, new in zip(node.outputs, results, strict=True) if old in read]
    for old, y in pairs:
        if y in made:
            y.name, y.dtype, y.shape = old.name, old.dtype, old.shape
    graph = Graph(node.operands, [new for _, new in pairs], t.nodes).pruned()
    is_constant = any(y.constant is not None for y in graph.outputs)
    return None if graph.captures() or is_constant else graph
