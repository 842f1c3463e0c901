"""Join dequantise, compute and quantise into one node on quantised tensors.

`int8_rules` says which operators can be joined, and `int8_readers` which need no floats to read.
The rest stay float, between their Requantize nodes.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from nnkit.conversion.quantize.int8_builder import Int8Builder, StaysFloat
from nnkit.conversion.quantize.int8_readers import READERS
from nnkit.conversion.quantize.int8_rules import (
    as_reduction,
    compute_in_integers,
    transposed_weights,
)
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.decompose import is_foldable
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import gives_indices, has_trait
from nnkit.ops.tensor.shape import permutation
from nnkit.passes.rewrite import fold


def fold_qdq(graph: Graph, kept_float: Collection[Tensor] = ()) -> Graph:
    """The nodes that give the tensors in `kept_float` are not joined, whatever surrounds them."""
    folder = _QdqFolder()
    for node in graph.nodes:
        folder.visit(node)
        if node.outputs[0] in kept_float:
            del folder.made_by[node.outputs[0]]
    for y in dict.fromkeys(graph.outputs):
        if y in folder.alias:
            folder.add(Node("Identity", [folder.alias[y]], [y]))
    return replace(graph, nodes=folder.nodes).pruned()


class _QdqFolder(Int8Builder):
    """Float nodes are copied as they come, and pruned later if an integer one took their place."""

    def __init__(self) -> None:
        super().__init__()
        self.alias: dict[Tensor, Tensor] = {}

    def visit(self, old: Node) -> None:
        node = replace(old, inputs=[x and self.alias.get(x, x) for x in old.inputs])
        self.origin = node.origin
        with suppress(StaysFloat, Unknown):
            if has_trait(node, Trait.SELECTS):
                return self._move_integers(node)
            if node.op == "GlobalMaxPool":
                return self._move_integers(as_reduction(node, "ReduceMax"))
            if node.op in READERS:
                return READERS[node.op](self, node)
            if node.op == "Requantize" and node.outputs[0].quant and not node.operands[0].quant:
                return self._join(node.operands[0], node.outputs[0])
        self.add(node)
        return None

    def _join(self, real: Tensor, y: Tensor) -> None:
        """Compute the quantised `y` without the float tensor `real`."""
        start = len(self.nodes)
        result = compute_in_integers(self, real, QuantParams.of(y))
        if QuantParams.of(result) != QuantParams.of(y):
            self.emit("Requantize", [result], y)
        elif len(self.nodes) > start and self.nodes[-1].outputs == [result]:
            self.add(replace(self.nodes.pop(), outputs=[y]))
        else:
            result.name = result.name or y.name
            self.alias[y] = result

    def _move_integers(self, node: Node) -> None:
        """Move first, and dequantise afterwards."""
        x = self.quantized(node.inputs[0])
        if x.constant and node.op == "Transpose":
            moved = [transposed_weights(x, permutation(x.rank, node.input(1)))]
        elif gives_indices(node):
            raise StaysFloat
        else:
            params = QuantParams.of(self.activation(node.inputs[0]))
            moved = [params.tensor(y.shape) for y in node.outputs]
            twin = replace(node, inputs=[x, *node.inputs[1:]], outputs=moved)
            if is_foldable(twin):
                plain = replace(twin, inputs=[side and side.stored() for side in twin.inputs])
                moved = [replace(y, name=x.name, quant=x.quant) for y in fold(plain)]
            else:
                self.add(twin)
        for stored, y in zip(moved, node.outputs, strict=True):
            self.emit("Requantize", [stored], y)
