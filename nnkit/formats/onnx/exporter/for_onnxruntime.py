"""Export only what onnxruntime runs.

A node that it would refuse or get wrong is computed in a wider type, or else decomposed.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from nnkit.formats.onnx.exporter.fit import WIDER, fit, holds
from nnkit.formats.onnx.exporter.qdq import QdqExporter
from nnkit.formats.onnx.exporter.registry import REWRITES
from nnkit.graph.dtypes import DType, integer_range, is_float
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.support.errors import NotSupported
from nnkit.targets.onnxruntime.rules import TARGET, findings_at_opset
from nnkit.targets.target import Finding

# Where its own choice of opset leaves something without a kernel. Opset 22 lost several.
FALLBACK_OPSETS = (21, 17)
# Their results depend on a type itself, and not only on the values that it holds.
_BOUND_TO_TYPES = (
    *("BitCast", "BitShift", "Cast", "CastLike", "DynamicQuantizeLinear", "QuantizeLinear"),
    *("QLinearConv", "QLinearMatMul"),
)


class RuntimeLacks(NotSupported):
    """ONNX can say this, and onnxruntime does not run it."""


class OnnxRuntimeExporter(QdqExporter):
    def place(self, node: Node) -> list[Tensor]:
        """Place the node, or its decomposition if what its rewrite wrote would not run."""
        try:
            return super().place(node)
        except RuntimeLacks as error:
            if node.op not in REWRITES or OPERATORS[node.op].decompose is None:
                raise
            self._in_progress.append(node)
            try:
                return self.decompose_current()
            except NotSupported:
                raise error from None
            finally:
                self._in_progress.pop()

    def write(self, node: Node) -> list[Tensor]:
        if not self.pairs.keys().isdisjoint(node.operands) or not (finding := self._finding(node)):
            return super().write(node)
        if all(y.is_static and y.size == 0 and not y.is_container for y in node.outputs):
            return [Tensor.of(np.empty(y.sizes, y.type)) for y in node.outputs]
        if padded := self._pad_before_max_pool(node):
            return padded
        for wider in _widenings(node):
            try:
                if self._finding(wider):
                    continue
            except NotSupported:
                continue
            return self._write_between_casts(node, wider)
        is_own = self.origin is not None and self.origin.source.kind == node.op
        summary = (
            finding.summary if is_own else f"is written with {node.op}, which {finding.summary}"
        )
        raise RuntimeLacks(f"{summary}: {TARGET.title} {TARGET.version} {finding.outcome.value}")

    def _finding(self, node: Node) -> Finding | None:
        """The first thing that the runtime cannot run in the node, as it would be written."""
        fitted = fit(node, self.opset)
        inputs = [
            x and _in_type(x, t) for x, t in zip(fitted.inputs, fitted.input_types, strict=True)
        ]
        outputs = [_in_type(y, t) for y, t in zip(node.outputs, fitted.output_types, strict=True)]
        written = Node(node.op, inputs, outputs, fitted.attrs)
        return next(chain(findings_at_opset(written, self.opset), TARGET.check_node(written)), None)

    def _pad_before_max_pool(self, node: Node) -> list[Tensor] | None:
        """Give a MaxPool's padding to a Pad. That would change its indices, and ceil_mode."""
        pads = node.attrs.get("pads")
        if node.op != "MaxPool" or not pads or len(node.outputs) > 1 or node.attrs["ceil_mode"]:
            return None
        x = node.operands[0]
        lowest = -np.inf if is_float(x.type) else integer_range(x.type)[0]
        axes = self.ints(range(2, 2 + len(pads) // 2))
        padded = self.op("Pad", x, self.ints(pads), self.like(lowest, x), axes)
        return self.write(replace(node, inputs=[padded], attrs=node.attrs | {"pads": None}))

    def _write_between_casts(self, node: Node, wider: Node) -> list[Tensor]:
        inputs = [
            self.cast(x, like.type) if x and like and like is not x else x
            for x, like in zip(node.inputs, wider.inputs, strict=True)
        ]
        results = super().write(replace(wider, inputs=inputs))
        pairs = zip(results, node.outputs, strict=True)
        return [y if y.dtype == like.dtype else self.cast(y, like.type) for y, like in pairs]


def _in_type(x: Tensor, dtype: DType | None) -> Tensor:
    if dtype is None or dtype == x.dtype:
        return x
    return Tensor("", dtype, x.shape)


def _widenings(node: Node) -> Iterator[Node]:
    """The node with one of its types replaced by another that gives the same values."""
    tensors = [*node.operands, *node.outputs]
    if node.op in _BOUND_TO_TYPES or node.subgraphs or any(x.is_container for x in tensors):
        return
    for narrow in dict.fromkeys(x.dtype for x in node.operands if x.dtype is not None):
        for wide in WIDER:
            if wide != narrow and holds(wide, narrow, node.op):
                inputs = [
                    x and _in_type(x, wide if x.dtype == narrow else None) for x in node.inputs
                ]
                outputs = [_in_type(y, wide if y.dtype == narrow else None) for y in node.outputs]
                yield replace(node, inputs=inputs, outputs=outputs)
