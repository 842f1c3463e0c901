"""Float islands: the operators that `fold_qdq` leaves between a dequantisation and a quantisation.

Many compute an element-wise function of one quantised tensor, as HardSigmoid, Swish and a batch
normalisation do. Such an input takes few values. So the function is decomposed into operators that
have integer kernels, its intermediates get the ranges that those values give them, and the result
is tried on every one. It replaces the island only if it is right on all.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.fold_qdq import fold_qdq
from nnkit.conversion.quantize.int8_builder import StaysFloat, widened
from nnkit.conversion.quantize.int8_rules import LOOKED_UP, fixed_params, rule_for
from nnkit.conversion.quantize.layers import is_real
from nnkit.conversion.quantize.static.scales import covering, has_scale
from nnkit.graph.dtypes import FLOAT32, INT16, Array, DType, integer_range
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import decompose, is_foldable
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import has_trait
from nnkit.ops.interpreter import evaluate
from nnkit.passes.fuse_activations import fuse_gelu, fuse_hard_swish
from nnkit.support.errors import RuleError
from nnkit.support.log import note
from nnkit.support.text import count, series

MAX_NODES = 12  # of one island
MAX_TRIED = 1 << 20  # the input's values, times the elements of the constants
MAX_ERROR = 0.75  # in steps, of which rounding the exact result takes 0.5


def shrink_islands(graph: Graph, has_int16: bool) -> Graph:
    """Compute element-wise islands in integers: in their own type, or else by way of int16."""
    producers, nodes = graph.producers(), []
    for node in graph.nodes:
        found = [node]
        if node.op == "Requantize" and not node.operands[0].quant and node.outputs[0].quant:
            with suppress(StaysFloat, Unknown, RuleError):
                found = _Island(node, producers).in_integers(has_int16)
        nodes += found
    return replace(graph, nodes=nodes).pruned()


def note_islands(graph: Graph) -> None:
    """Name the operators that compute in floats between two integer ones."""

    live, after, before = set(graph.inputs), set[Tensor](), set[Tensor]()
    for node in graph.nodes:
        if not live.isdisjoint(node.operands):
            live.update(node.outputs)
            if node.op in ("Requantize", "DequantizeLinear") or not after.isdisjoint(node.operands):
                after.update(filter(is_real, node.outputs))
    sources = set()
    for node in reversed(graph.nodes):
        if node.op in ("Requantize", "QuantizeLinear"):
            before.update(filter(is_real, node.operands[:1]))
        elif node.op != "DequantizeLinear" and not before.isdisjoint(node.outputs):
            before.update(filter(is_real, node.operands))
            if not after.isdisjoint(node.outputs):
                sources.add(node.source)
    if kinds := sorted({node.kind for node in sources}):
        stayed = f"{count(len(sources), 'operator')} stayed in float32 between integer ones"
        note(f"{stayed}, as no integer kernel gives the same numbers: {series(kinds, most=50)}")


class _Decomposer(Tracer):
    """Decomposes element-wise operators until each has an integer rule."""

    def place(self, node: Node) -> list[Tensor]:
        if is_foldable(node):
            return evaluate(node, node.inputs)
        if node.op == "Div":
            if not node.operands[1].constant:
                raise StaysFloat
            return [self.op("Mul", node.operands[0], self.op("Reciprocal", node.operands[1]))]
        if not rule_for(node):
            return decompose(self, node)
        if OPERATORS[node.op].kind != "elementwise":
            raise StaysFloat
        return super().place(node)


class _Island:
    """The function that leads from one quantised tensor to the node `end`, which quantises it."""

    def __init__(self, end: Node, producers: Mapping[Tensor, Node]) -> None:
        self.y, self._producers = end.outputs[0], producers
        self._sources: set[Tensor] = set()
        self._found: dict[Tensor, Tensor] = {}
        self._nodes: list[Node] = []
        self.real = Tensor("", FLOAT32)  # stands for the dequantised input
        result = self._follow(end.operands[0], 0)
        if len(self._sources) != 1 or not self._nodes or QuantParams.of(self.y).quant.per_channel:
            raise StaysFloat
        (self.x,) = self._sources
        if QuantParams.of(self.x).quant.per_channel or self.x.type.itemsize > 2:
            raise StaysFloat
        self.function = _decomposed(Graph([self.real], [result], self._nodes))
        self.origin = self._nodes[-1].origin

    def _follow(self, real: Tensor, depth: int) -> Tensor:
        """Copy the nodes that lead to a tensor, with dequantised constants as float ones."""
        if real.constant or real in self._found:
            return self._found.get(real, real)
        node = self._producers.get(real)
        if node is None or real.type != FLOAT32 or max(depth, len(self._nodes)) > MAX_NODES:
            raise StaysFloat
        if node.op == "Requantize" and (x := node.operands[0]).quant:
            if x.constant:
                return Tensor.of(QuantParams.of(x).real(x.data), FLOAT32)
            self._sources.add(x)
            self.real.shape = x.shape
            return self.real
        is_elementwise = OPERATORS[node.op].kind == "elementwise" or node.op == "BatchNormalization"
        if not is_elementwise or len(node.outputs) > 1:
            raise StaysFloat
        inputs = [x and self._follow(x, depth + 1) for x in node.inputs]
        self._found[real] = replace(real, name="")
        self._nodes.append(replace(node, inputs=inputs, outputs=[self._found[real]]))
        return self._found[real]

    def in_integers(self, has_int16: bool) -> list[Node]:
        """The nodes that compute `y` from `x` with no float tensor. Raises StaysFloat."""
        stored = self._every_value()
        real = QuantParams.of(self.x).real(stored).astype(FLOAT32)
        values = _evaluated(self.function.nodes, self.real, real)
        params = QuantParams.of(self.y)
        ends = params.real(np.array(integer_range(params.dtype)))
        exact = values[self.function.outputs[0]].clip(*ends)
        for dtype in dict.fromkeys([self.x.type, INT16] if has_int16 else [self.x.type]):
            with suppress(StaysFloat, RuleError):
                nodes = fold_qdq(self._with_qdq(values, dtype)).nodes
                if all(y.quant for node in nodes for y in node.outputs):
                    found = params.real(_evaluated(nodes, self.x, stored)[self.y])
                    if (np.abs(found - exact) <= MAX_ERROR * params.quant.scale[0]).all():
                        return nodes
        raise StaysFloat

    def _every_value(self) -> Array:
        """All that `x` can store, along an axis in front of those of the constants."""
        operands = (x for node in self.function.nodes for x in node.operands)
        shape = np.broadcast_shapes((), *(x.sizes for x in operands if x.constant))
        low, high = integer_range(self.x.type)
        if not 0 < (high - low + 1) * math.prod(shape) <= MAX_TRIED:
            raise StaysFloat
        levels = np.arange(low, high + 1).astype(self.x.type).reshape(-1, *[1] * len(shape))
        return np.broadcast_to(levels, (len(levels), *shape))

    def _with_qdq(self, values: Mapping[Tensor, Array], dtype: DType) -> Graph:
        """The function with its constants and intermediates quantised to `dtype`."""
        nodes: list[Node] = []

        def converted(x: Tensor, params: QuantParams | None) -> Tensor:
            y = params.tensor(x.shape) if params else Tensor("", FLOAT32, x.shape)
            nodes.append(Node("Requantize", [x], [y], origin=self.origin))
            return y

        def operand(x: Tensor) -> Tensor:
            if not x.constant:
                return restored[x]
            return converted(_holding(x.data, dtype).constant(x.data), None)

        is_wider = dtype != self.x.type
        x = converted(self.x, widened(QuantParams.of(self.x))) if is_wider else self.x
        restored, readers = {self.real: converted(x, None)}, self.function.readers()
        for node in self.function.nodes:
            data = 1 if has_trait(node, Trait.CLAMPS) else len(node.inputs)
            y, real = node.outputs[0], replace(node.outputs[0])
            inputs = [*map(operand, node.operands[:data]), *node.inputs[data:]]
            nodes.append(replace(node, inputs=inputs, outputs=[real]))
            # The last node, and one before a clamp, round straight to their reader's parameters.
            if all(reader is None or has_trait(reader, Trait.CLAMPS) for reader in readers[y]):
                restored[y] = real
            else:
                params = _holding(values[y], dtype)
                restored[y] = converted(converted(real, fixed_params(node, params) or params), None)
        result = restored[self.function.outputs[0]]
        nodes.append(Node("Requantize", [result], [self.y], origin=self.origin))
        return Graph([self.x], [self.y], nodes)


def _holding(values: Array, dtype: DType) -> QuantParams:
    low, high = float(values.min()), float(values.max())
    if not has_scale(low, high):
        raise StaysFloat
    return covering(low, high, dtype)


def _decomposed(function: Graph) -> Graph:
    t, new = _Decomposer(), dict[Tensor, Tensor]()
    for node in fuse_gelu(fuse_hard_swish(function)).pruned().nodes:
        t.origin = node.origin
        inputs = [x and new.get(x, x) for x in node.inputs]
        (new[node.outputs[0]],) = t.emit(node.op, inputs, node.attrs)
    return Graph(function.inputs, [new[function.outputs[0]]], t.nodes).pruned()


def _evaluated(nodes: Sequence[Node], x: Tensor, value: Array) -> dict[Tensor, Array]:
    """Each tensor's values, for an input of any shape."""
    values = {x: value}
    for node in nodes:
        first, y = node.operands[0], node.outputs[0]
        if node.op in LOOKED_UP and y.quant:
            real = Tensor.of(QuantParams.of(first).real(values[first]), FLOAT32)
            (found,) = evaluate(replace(node, inputs=[real], outputs=[Tensor("", FLOAT32)]), [real])
            values[y] = QuantParams.of(y).stored(found.data)
        else:
            operands = [
                z and (z.stored() if z.constant else Tensor.of(values[z])) for z in node.inputs
            ]
            values[y] = evaluate(node, operands)[0].data
    return values
