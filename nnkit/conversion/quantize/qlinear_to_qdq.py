"""ONNX's integer layers as their float twins, between DequantizeLinear and QuantizeLinear."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.tracer import Tracer

Operands = Sequence[Tensor | None]


def as_qdq(graph: Graph) -> Graph:
    """A layer whose scales are computed, or differ by row, stays as it is."""
    nodes, producers = [], graph.producers()
    for node in graph.nodes:
        t, y = Tracer(node.origin), None
        with suppress(Unknown):
            y = _as_qdq(t, node, producers)
        nodes += [*t.nodes[:-1], replace(t.nodes[-1], outputs=node.outputs)] if y else [node]
    return replace(graph, nodes=nodes).pruned()


def _as_qdq(t: Tracer, node: Node, producers: dict[Tensor, Node]) -> Tensor | None:
    if node.op in ("QLinearConv", "QLinearMatMul"):
        op = node.op.removeprefix("QLinear")
        return _layer(t, op, (*node.inputs, None)[:9], node.attrs)
    if node.op == "QuantizeLinear" and node.source.kind == "com.microsoft.QGemm":
        return _gemm(t, node, producers)
    return None


def _gemm(t: Tracer, last: Node, producers: dict[Tensor, Node]) -> Tensor | None:
    """QGemm comes spelled out, with its scales multiplied together. The file has them apart."""
    source, node, bias = last.source, last, None
    while node.op != "MatMulInteger":
        node = producers[node.operands[0]]
        bias = node.operands[1] if node.op == "Add" else bias
    if source.attrs.get("alpha", 1) != 1:
        return None
    (a, b, a_zero, b_zero), stated = node.inputs, source.inputs
    operands = [a, stated[1], a_zero, b, stated[4], b_zero, stated[7], last.inputs[2], bias]
    return _layer(t, "Gemm", operands, {})


def _layer(t: Tracer, op: str, operands: Operands, attrs: dict[str, Any]) -> Tensor | None:
    """`operands` are in QLinearConv's order."""
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias = operands
    assert x_scale and w_scale and y_scale
    if x_scale.size != 1 or w_scale.rank > 1 or y_scale.data.size != 1:
        return None
    if any(scale.type != FLOAT32 for scale in (x_scale, w_scale, y_scale)):
        return None
    if w_zero is not None and w_zero.size != w_scale.size:
        if w_zero.size != 1:
            return None
        w_zero = Tensor.of(np.full(w_scale.sizes, w_zero.data.item()), w_zero.type)
    sum_scale = Tensor.of(x_scale.data.reshape(()) * w_scale.data)
    real = [
        t.op("DequantizeLinear", x, x_scale, x_zero),
        t.op("DequantizeLinear", weights, w_scale, w_zero, axis=0 if op == "Conv" else -1),
    ]
    if bias is not None:
        wide = np.broadcast_shapes(bias.sizes, sum_scale.sizes)
        bias = Tensor.of(np.broadcast_to(bias.data, wide), name=bias.name)
        real.append(t.op("DequantizeLinear", bias, sum_scale, axis=-1))
    return t.op("QuantizeLinear", t.op(op, *real, **attrs), y_scale, y_zero)
