"""Rewrite a typed core graph as a graph of ONNX's own operators, at one opset.

A node goes across as it is if it fits its schema. `REWRITES` holds those whose form or meaning
differs. An operator that is neither is replaced by its decomposition.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnkit.formats.dynamic_shapes import decompose_dynamic
from nnkit.formats.onnx.checks import first_opset
from nnkit.formats.onnx.exporter.cleanup import (
    cast_before_transposing,
    keep_activations_real,
    needed_for,
)
from nnkit.formats.onnx.exporter.fit import fit
from nnkit.formats.onnx.exporter.registry import COMPLEX, REWRITES, NeedsLaterOpset, OnnxExport
from nnkit.formats.onnx.exporter.sizes import Sizes
from nnkit.graph.dims import best_known, shapes_differ
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.composite import reshaped
from nnkit.ops.core.decompose import is_foldable
from nnkit.ops.tensor.shape import RESHAPES
from nnkit.ops.tensor.variable import initial_value
from nnkit.passes.rewrite import Rewriter, fold
from nnkit.passes.specializer import static_operands
from nnkit.support.errors import NotSupported, RuleError

MAX_GROWTH = 256  # the elements that folding may add to the file, or widen
MAX_NESTED = 4  # how often an operator may recur within its own rewrite


class OnnxExporter(Rewriter):
    def __init__(self, target: OnnxExport, outer: OnnxExporter | None = None) -> None:
        super().__init__(outer.origin if outer else None)
        self.target, self.outer = target, outer
        self.sizes: Sizes = Sizes(self, outer.sizes if outer else None)
        self.pairs: dict[Tensor, Tensor] = outer.pairs if outer else {}  # complex: as two reals
        self._in_progress: list[Node] = []  # the nodes being exported, outermost first

    @property
    def opset(self) -> int:
        return self.target.opset

    @property
    def node(self) -> Node:
        """The node being rewritten."""
        return self._in_progress[-1]

    def nested(self) -> Rewriter:
        """A decomposition's subgraph stays in core operators until its node is placed."""
        return Rewriter(self.origin)

    def get(self, old: Tensor) -> Tensor:
        return self.new.get(old) or old.stored()

    def main(self, graph: Graph) -> Graph:
        """Export the main graph. Its variables become constants of their first values."""
        for variable in graph.state:
            try:
                self.new[variable] = Tensor.of(initial_value(variable), name=variable.name)
            except NotSupported:
                readers = (node for node in graph.nodes if variable in node.operands)
                for node in readers:
                    self.target.refused[node.source] = "has a state of no fixed size"
        given = [x for x in graph.inputs if x not in graph.state]
        inputs = [x.retyped() for x in given]
        self.walk(replace(graph, inputs=given), inputs)
        return self.build_graph(graph, inputs, [self.get(y) for y in graph.outputs])

    def subgraph(self, graph: Graph, own: Sequence[Tensor], shared: Sequence[Tensor]) -> Graph:
        """ONNX's subgraph takes the inputs `own`, and reads `shared` from the graph around it."""
        inner = type(self)(self.target, self)
        return inner.build_graph(graph, own, inner.walk(graph, [*own, *shared]))

    def walk(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        self.new.update(zip(graph.inputs, arguments, strict=True))
        self.sizes.define(arguments)
        for node in graph.nodes:
            self.visit(node)
        return [self.get(y) for y in graph.outputs]

    def build_graph(self, old: Graph, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Graph:
        """Build the graph. Each output is made within it, and has its name and declared type."""
        free = {y for node in self.nodes for y in node.outputs}
        made: dict[Tensor, Tensor] = {}
        outputs = []
        for declared, y in zip(old.outputs, results, strict=True):
            if self.outer is None and (declared in made or declared in old.inputs):
                outputs.append(made.get(declared, y))
                continue
            if y in self.pairs:
                producer = old.producers().get(declared) or old.nodes[-1]
                self.target.refused[producer.source] = COMPLEX
            if y not in free:
                self.nodes.append(Node("Identity", [y], [y := y.retyped()]))
            free.discard(y)
            y.name, y.shape = declared.name, y.shape if declared.shape is None else declared.shape
            y.dtype = y.dtype if declared.dtype is None else declared.dtype
            y.kind = declared.kind if declared.is_container else y.kind
            made[declared] = y
            outputs.append(y)
        nodes = cast_before_transposing(self.nodes)
        if self.target.source.format != "onnx":  # an ONNX model's author may count on that kernel
            nodes = keep_activations_real(nodes)
        return Graph(list(inputs), outputs, needed_for(outputs, nodes), old.name)

    def visit(self, node: Node) -> None:
        """Write a node of a core graph, or record why that cannot be done."""
        self.origin = node.origin or self.origin
        try:
            results = self.export_node(node)
        except (RuleError, Unknown) as error:
            self._refuse(node, error)
            results = [replace(y.retyped(), name="") for y in node.outputs]
        for old, new in zip(node.outputs, results, strict=True):
            if new.constant is not None:
                new = new if new.name else replace(new, name=old.name)
            elif not new.name:
                new.name = old.name
                _refine(new, old)
            self.new[old] = new
            self.sizes.define([new])

    def export_node(self, node: Node) -> list[Tensor]:
        return self.export_plain(node, self.operands(node))

    def _refuse(self, node: Node, error: RuleError | Unknown) -> None:
        if isinstance(error, NeedsLaterOpset) and not self.target.fixed:
            self.target.wanted = max(self.target.wanted, error.opset)
        if isinstance(error, RuleError):
            reason = error.summary
        elif all(x.is_static for x in node.operands):
            reason = "can be written as ONNX only if its run-time operands are constants"
        else:
            reason = "can be written as ONNX only at fixed sizes"
        self.target.refused.setdefault(self.origin or node, reason)

    def export_plain(self, node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
        """Export the node on these operands, with no regard to quantisation."""
        outputs = [
            Tensor("", y.dtype, y.shape, symbols=y.symbols, kind=y.kind) for y in node.outputs
        ]
        attrs = {**node.attrs, **OPERATORS[node.op].quantized_attrs}
        return self.place(Node(node.op, list(operands), outputs, attrs, origin=self.origin))

    def place(self, node: Node) -> list[Tensor]:
        """Fold the node, or apply its rewrite, or else write it as it is."""
        if all(y.constant is not None for y in node.outputs):
            return node.outputs
        if _is_worth_folding(node):
            return fold(node)
        if sum(outer.op == node.op for outer in self._in_progress) >= MAX_NESTED:
            raise NotSupported("has no counterpart in ONNX for these types")
        self.sizes.prefer(node.operands)
        self._in_progress.append(node)
        try:
            rewrite = REWRITES.get(node.op)
            found = rewrite(self, *node.inputs, **node.attrs) if rewrite else None
            results = self._write_or_decompose(node) if found is None else found
        finally:
            self._in_progress.pop()
        results = [results] if isinstance(results, Tensor) else results[: len(node.outputs)]
        for result, like in zip(results, node.outputs, strict=True):
            _refine(result, like)
        return list(results)

    def _write_or_decompose(self, node: Node) -> list[Tensor]:
        try:
            return self.write(node)
        except NotSupported as error:
            later = error.opset if isinstance(error, NeedsLaterOpset) else None
            should_rise = later and self.target.would_rise_to(later, node.op)
            if should_rise or OPERATORS[node.op].decompose is None:
                raise
            try:
                return self.decompose_current()
            except (NotSupported, Unknown):
                if later:
                    raise error from None
                raise

    def decompose_current(self) -> list[Tensor]:
        """Export the current node through its decomposition."""
        is_standard = first_opset(self.node.op) is not None
        if is_standard and any(x.constant is None for x in static_operands(self.node)):
            raise Unknown  # their decompositions count on a plan's constants
        return decompose_dynamic(self, self.node)

    def keep(self, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
        """Write the current node as the ONNX operator of its name, with these operands."""
        return self.write(replace(self.node, inputs=list(operands), attrs=attrs))

    def write(self, node: Node) -> list[Tensor]:
        """Add an ONNX node, with casts around it if it cannot take its types."""
        if not self.pairs.keys().isdisjoint(node.operands):
            return self._reshape_complex(node)
        fitted = fit(node, self.opset)
        inputs = [x and self.sizes.materialize(x) for x in fitted.inputs]
        inputs = [
            x if x is None or dtype is None else self.cast(x, dtype)
            for x, dtype in zip(inputs, fitted.input_types, strict=True)
        ]
        outputs = [
            y if dtype is None or y.dtype == dtype else Tensor("", dtype, y.shape)
            for y, dtype in zip(node.outputs, fitted.output_types, strict=True)
        ]
        self.nodes.append(Node(node.op, inputs, outputs, fitted.attrs, origin=self.origin))
        self.sizes.define(outputs)
        pairs = zip(outputs, node.outputs, strict=True)
        return [
            y if y is like or like.dtype is None else self.cast(y, like.type) for y, like in pairs
        ]

    def _reshape_complex(self, node: Node) -> list[Tensor]:
        """Reshape complex numbers, kept as pairs of reals. Nothing else can be done with them."""
        if node.op not in RESHAPES:
            raise NotSupported(COMPLEX)
        (y,), pairs = node.outputs, self.pairs[node.operands[0]]
        self.pairs[y] = reshaped(self, pairs, (*y.dims, 2))
        return [y]


def _refine(found: Tensor, known: Tensor) -> None:
    """Add to a result what was known of it before its node was rewritten."""
    if found.constant is not None or found is known or found.name:
        return
    if found.shape is None:
        found.shape = known.shape
    elif known.shape is not None and not shapes_differ(found.shape, known.shape):
        found.shape = tuple(map(best_known, known.shape, found.shape))
    if found.symbols is None and known.symbols is not None and found.shape == known.shape:
        found.symbols = known.symbols


def _is_worth_folding(node: Node) -> bool:
    """Whether the node can be folded without undoing quantisation or growing the file much."""
    if node.op in ("QuantizeLinear", "DequantizeLinear") or node.subgraphs or not is_foldable(node):
        return False
    tensors = [*node.operands, *node.outputs]
    if not all(x.is_static and x.dtype is not None and not x.is_container for x in tensors):
        return False
    before, after = (
        sum(x.size * x.type.itemsize for x in xs) for xs in (node.operands, node.outputs)
    )
    return after <= before or sum(y.size for y in node.outputs) <= MAX_GROWTH
