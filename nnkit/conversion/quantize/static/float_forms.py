"""Rewrite a float graph into the equal form that loses least when it is quantised."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.int8_rules import rule_for
from nnkit.conversion.quantize.layers import is_real
from nnkit.conversion.quantize.static.filters import Filters
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.decompose import decompose, is_foldable
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.interpreter import evaluate
from nnkit.passes.fuse_activations import fuse_gelu
from nnkit.passes.rewrite import fold
from nnkit.passes.simplify import simplify
from nnkit.support.errors import RuleError


def to_float_forms(graph: Graph) -> Graph:
    """Every operator gets a form with an integer rule if it has one, and scalings join layers."""
    graph = _decompose_for_integers(fuse_gelu(graph).pruned())
    simpler = simplify(replace(graph, nodes=[*map(_as_fully_connected, graph.nodes)]))
    for new, old in zip(simpler.outputs, graph.outputs, strict=True):
        new.name, new.shape = old.name, old.shape
    return _absorb_input_scalings(simpler)


def _decompose_for_integers(graph: Graph) -> Graph:
    """Make the weights float32 constants, and decompose operators into ones with integer rules."""
    new: dict[Tensor, Tensor] = {}
    nodes = []
    for old in graph.nodes:
        node = replace(old, inputs=[x and _widened(new.get(x, x)) for x in old.inputs])
        unpacks = node.op in ("Cast", "Requantize", "DequantizeLinear", "Transpose", "Reshape")
        if unpacks and is_foldable(node) and node.outputs[0] not in graph.outputs:
            (value,) = evaluate(node, node.inputs)
            new[node.outputs[0]] = replace(value, name=node.operands[0].name)
        else:
            nodes += _decompose_node(node) or [node]
    return replace(graph, nodes=nodes)


def _widened(x: Tensor) -> Tensor:
    """Integer weights of a float layer, as the numbers that they stand for."""
    if x.constant and x.quant:
        return Tensor.of(QuantParams.of(x).real(x.data), FLOAT32, x.name)
    return x


class _Folder(Tracer):
    def place(self, node: Node) -> list[Tensor]:
        if is_foldable(node):
            return fold(node)
        if node.op == "Div" and is_real(node.outputs[0]):
            with np.errstate(divide="ignore", over="ignore"):
                return [self.op("Mul", node.operands[0], Tensor.of(1 / node.operands[1].data))]
        if rule_for(node) and all(x.constant or x.symbols is None for x in node.operands):
            return super().place(node)
        return decompose(self, node)


def _decompose_node(node: Node) -> list[Node] | None:
    """Decompose an operator that has no int8 rule, such as HardSigmoid, into ones that have."""
    if node.subgraphs or not all(map(is_real, node.outputs)):
        return None
    if rule_for(node) and node.op != "Div":
        return None
    t = _Folder(node.origin)
    try:
        results = t.place(node)
    except (Unknown, RuleError):
        return None
    ends = dict(zip(results, node.outputs, strict=False))
    made = {y for inner in t.nodes for y in inner.outputs}
    if len(ends) != len(node.outputs) or not made.issuperset(ends):
        return None
    for inner in t.nodes:
        inner.inputs = [x and ends.get(x, x) for x in inner.inputs]
        inner.outputs = [ends.get(y, y) for y in inner.outputs]
    return t.nodes


def _as_fully_connected(node: Node) -> Node:
    """A product with a constant matrix, in the one form that has a bias at any rank."""
    attrs, weights, bias = node.attrs, node.input(1), node.input(2)
    is_product = node.op in ("MatMul", "Gemm") and is_real(node.outputs[0])
    if not (is_product and weights and weights.constant and weights.rank == 2):
        return node
    x, matrix = node.operands[0], weights.data if attrs.get("transB") else weights.data.T
    if attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return node
    if x.shape is None or x.rank < 2 or not isinstance(x.dims[-1], int):
        return node
    inputs: list[Tensor | None] = [x, Tensor.of(np.ascontiguousarray(matrix), name=weights.name)]
    if bias is not None:
        if (each := _for_each_channel(bias, 2, 1, len(matrix))) is None:
            return node
        inputs.append(Tensor.of(each, name=bias.name))
    attrs = OPERATORS["circle.FullyConnected"].complete({"keep_dims": int(x.rank != 2)})
    return replace(node, op="circle.FullyConnected", inputs=inputs, attrs=attrs)


def _for_each_channel(x: Tensor, rank: int, axis: int, channels: int) -> Array | None:
    """A finite constant's value for each channel, if it varies along no other axis."""
    if x.constant is None or x.rank > rank or not np.isfinite(x.data).all():
        return None
    sizes = (1,) * (rank - x.rank) + x.sizes
    if x.size not in (1, channels) or x.size != sizes[axis]:
        return None
    return np.broadcast_to(x.data.ravel(), [channels]).astype(FLOAT32)


def _absorb_input_scalings(graph: Graph) -> Graph:
    """A constant factor or term just before a layer joins its weights, and is not rounded apart."""
    readers, made_by = graph.readers(), graph.producers()

    def sole_producer(x: Tensor | None) -> Node | None:
        return made_by.get(x) if x and len(readers[x]) == 1 else None

    nodes = []
    for node in graph.nodes:
        with suppress(Unknown):
            while joined := _absorb(sole_producer(node.input(0)), node):
                node = joined
        nodes.append(node)
    return replace(graph, nodes=nodes).pruned()


def _absorb(before: Node | None, layer: Node) -> Node | None:
    """The layer with the Mul or Add before it in its weights or bias, if that gives the same."""
    if before is None or before.op not in ("Mul", "Add") or not (filters := Filters.of(layer)):
        return None
    x, constant = sorted(before.operands, key=lambda operand: operand.constant is not None)
    y = before.outputs[0]
    each = _for_each_channel(constant, y.rank, filters.input_axis, filters.input_channels)
    if each is None or x.constant is not None or x.shape != y.shape:
        return None
    if before.op == "Mul":
        joined = filters.scaled(each, np.ones(filters.output_channels))
    elif filters.reads_only_its_input:
        joined = filters.with_bias(filters.bias + filters.response(each))
    else:
        return None
    return replace(joined.node, inputs=[x, *joined.node.inputs[1:]])
