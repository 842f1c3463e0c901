"""Choose builtin operators for core ones.

A rule either writes a builtin operator, or emits simpler core ones, which come back here. An
operator that no rule takes is decomposed. Attempts that come to nothing leave unused nodes behind,
which `prune_and_fuse` drops.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter import loops, retype
from nnkit.formats.circle.exporter.lookup_table import export_as_table
from nnkit.formats.circle.exporter.registry import RULES, NoKernel, Rejected
from nnkit.formats.circle.exporter.writer import INT32_MAX, CircleWriter, with_fresh_dimensions
from nnkit.formats.dynamic_shapes import decompose_dynamic
from nnkit.graph.dtypes import FLOAT32, UINT8, Quantization
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import decompose_quantized, is_foldable, is_narrow, widen
from nnkit.passes.fuse_activations import fuse_gelu
from nnkit.passes.rewrite import fold
from nnkit.support.errors import NotSupported, RuleError

MAX_STEPS = 1024  # that are unrolled where a loop will not do


class CircleExporter(CircleWriter):
    # The model's graph

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Export a typed graph's nodes. Those that cannot be written are noted in the job."""
        new, origin = dict(zip(graph.inputs, arguments, strict=True)), self.origin
        for old in fuse_gelu(graph).nodes:
            self.origin = old.source
            operands = [x and new.get(x, x) for x in old.inputs]
            outputs = [*map(with_fresh_dimensions, old.outputs)]
            results = self._export_or_refuse(
                Node(old.op, operands, outputs, old.attrs, origin=old.source)
            )
            for declared, y in zip(old.outputs, results, strict=True):
                new[declared] = y
                if y.constant is None:
                    y.name = y.name or declared.name
        self.origin = origin
        return [new.get(y, y) for y in graph.outputs]

    def _export_or_refuse(self, node: Node) -> list[Tensor]:
        try:
            if maps := [x for x in (*node.operands, *node.outputs) if x.holds_maps]:
                raise NotSupported(f"needs a {maps[0].type_text}, and the format has no maps")
            if any(x.is_container for x in (*node.operands, *node.outputs)):
                raise NotSupported(
                    "needs a sequence or an optional at run time, and the format has none"
                )
            if node.op == "Opaque":
                raise NotSupported(node.attrs["reason"] or "is not supported")
            pairs = zip(self.place(node), node.outputs, strict=True)
            return [self._match_declaration(y, declared) for y, declared in pairs]
        except Unknown:
            reason = (
                f"can be written {self.job.destination} only with fixed sizes and constant settings"
            )
        except Rejected as error:
            self.job.refuse(node.source, reason := error.summary, error.hint)
        except RuleError as error:
            reason = error.summary
        except OverflowError:
            reason = f"has a size past {INT32_MAX:,}, the most that {self.job.format} holds"
        self.job.refuse(node.source, reason)
        return [self.enter(y) for y in node.outputs]

    def _match_declaration(self, y: Tensor, declared: Tensor) -> Tensor:
        """Give a result the quantisation and the known sizes of the graph's own tensor."""
        if y.quant != declared.quant:
            return self.copy(y, replace(y, quant=declared.quant))
        if y in self.live and declared.shape is not None and not y.is_static:
            pairs = zip(y.shape or declared.shape, declared.shape, strict=True)
            y.shape = tuple(known if isinstance(known, int) else own for own, known in pairs)
            self.enter(y)
        return y

    # Core nodes

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        """Export a new core node. Moved values keep their scale, and others take `self.node`'s."""
        operator, scaled = OPERATORS[op], [x for x in inputs if x and x.quant]
        if not scaled or operator.kind == "exact":
            return super().emit(op, inputs, attrs, count)
        attrs, moves = operator.complete(attrs), operator.kind == "moves"
        plain = [
            Tensor("", FLOAT32, x.shape) if x and x.quant and not moves else x and x.stored()
            for x in inputs
        ]
        outputs, like = operator.infer(plain, attrs, count), self.node.outputs[0]
        for y in outputs:
            if moves:
                y.quant = _moved_scales(op, scaled[0], inputs, y)
            elif y.dtype == FLOAT32 and like.quant:
                y.dtype, y.quant = like.dtype, like.quant
        return self.place(Node(op, list(inputs), outputs, attrs, origin=self.origin))

    def place(self, node: Node) -> list[Tensor]:
        """Fold the node or export it, in another type if there is no kernel for its own."""
        if all(y.constant is not None for y in node.outputs):
            return node.outputs
        if all(map(_is_empty, node.outputs)):
            return [*map(_fold_if_empty, node.outputs)]
        node = replace(node, inputs=[x and _fold_if_empty(x) for x in node.inputs])
        tensors = (*node.operands, *node.outputs)
        quantized = any(x.quant for x in tensors) and OPERATORS[node.op].kind != "exact"
        only_moves = OPERATORS[node.op].kind == "moves" and node.op != "Concat"
        if is_foldable(node) and (only_moves or not quantized) and not node.subgraphs:
            return self._fold(node)
        if is_narrow(node) and not quantized:
            return widen(self, node)
        try:
            return self.export_node(node)
        except NoKernel as lack:
            if not quantized:
                return retype.export_in_another_type(self, node, lack.dtype)
        except Rejected:
            if quantized and any(x.quant for x in (node.operands[0], *node.outputs)):
                return export_as_table(self, node) or retype.export_as_float(self, node)
            if quantized:  # it quantises its input as it runs, and float weights would not
                return decompose_quantized(self, node, [x and x.stored() for x in node.inputs])
            if (results := self._decompose_instead(node)) is None:
                raise
            return results
        if any(x.quant and x.dtype == UINT8 for x in tensors):
            with suppress(NoKernel):
                return retype.export_as_int8(self, node, self.export_node)
        return export_as_table(self, node) or retype.export_as_float(self, node)

    def _decompose_instead(self, node: Node) -> list[Tensor] | None:
        """Export the decomposition of a node whose rule the target rejects, if that helps."""
        attempt = node.op, *(x.dtype for x in node.operands[:1])
        if OPERATORS[node.op].decompose is None or attempt in self.job.attempts:
            return None
        self.job.attempts.add(attempt)
        try:
            return decompose_dynamic(self, node)
        except (NoKernel, NotSupported, Unknown):
            return None
        finally:
            self.job.attempts.remove(attempt)

    def export_node(self, node: Node) -> list[Tensor]:
        """Apply the node's rule, or else its decomposition."""
        outer, self.node = self.node, node
        try:
            if node.op in RULES:
                found = RULES[node.op](self, node.outputs[0], *node.inputs, **node.attrs)
                if found is not None:
                    return [found] if isinstance(found, Tensor) else [*found][: len(node.outputs)]
            operator = OPERATORS[node.op]
            scaled = [x for x in (*node.operands, *node.outputs) if x.quant]
            if scaled and operator.kind in ("elementwise", "computes"):
                raise NoKernel(scaled[0].type)
            if operator.decompose is None:
                raise NotSupported(f"has no {self.job.format} form")
            if operator.kind == "exact":
                stored = [x.stored() if x and x.constant else x for x in node.inputs]
                return decompose_dynamic(self, replace(node, inputs=stored))
            return decompose_dynamic(self, node)
        finally:
            self.node = outer

    def _fold(self, node: Node) -> list[Tensor]:
        """Compute a constant node now. Widened float16 weights are remembered as such."""
        inputs, outputs = [x and x.stored() for x in node.inputs], node.outputs
        found = fold(replace(node, inputs=inputs, outputs=[y.stored() for y in outputs]))
        results = [replace(y, quant=like.quant) for y, like in zip(found, outputs, strict=True)]
        self.job.rounded.follow(node, results)
        floats = [x for x in node.operands if x.type.kind == "f"]
        kinds = {self.job.compact.get(x, x.type) for x in floats}
        if len(kinds) == 1 and (node.op == "Cast" or OPERATORS[node.op].kind == "moves"):
            (kind,) = kinds
            if kind.itemsize < 4:
                self.job.compact.update({y: kind for y in results if y.dtype == FLOAT32})
        return results

    def scan(
        self,
        step: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        sequences: Sequence[Tensor],
    ) -> list[Tensor]:
        """Unroll more steps for a target whose loops cannot gather their results."""
        if self.job.target and not self.job.target.grows_in_loops:
            return loops.scan(self, step, states, sequences, MAX_STEPS)
        return loops.scan(self, step, states, sequences)


def _is_empty(x: Tensor) -> bool:
    return x.is_static and not x.size and x.dtype is not None


def _fold_if_empty(x: Tensor) -> Tensor:
    """Make a tensor without elements a constant, since many kernels fail on one."""
    if x.constant is not None or not _is_empty(x):
        return x
    return replace(Tensor.of(np.empty(x.sizes, x.type)), quant=x.quant)


def _moved_scales(op: str, x: Tensor, inputs: Sequence[Any], y: Tensor) -> Quantization | None:
    """The quantisation of `y`, which `op` moved from `x`: per-channel scales follow their axis."""
    if x.quant is None or not x.quant.per_channel:
        return x.quant
    if op == "Transpose":
        return replace(x.quant, axis=inputs[1].ints().index(x.quant.axis))
    if op == "Unsqueeze":
        added = {axis % y.rank for axis in inputs[1].ints()}
        return replace(x.quant, axis=[a for a in range(y.rank) if a not in added][x.quant.axis])
    if y.shape == x.shape:
        return x.quant
    raise NoKernel(x.type)
