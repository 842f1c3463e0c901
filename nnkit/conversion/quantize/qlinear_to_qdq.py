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
    nodes = []
    for node in graph.nodes:
        t, y = Tracer(node.origin), None
        with suppress(Unknown):
            y = _as_qdq(t, node)
        nodes += [*t.nodes[:-1], replace(t.nodes[-1], outputs=node.outputs)] if y else [node]
    return replace(graph, nodes=nodes).pruned()


def _as_qdq(t: Tracer, node: Node) -> Tensor | None:
    operands = [node.input(position) for position in range(9)]
    if node.op in ("QLinearConv", "QLinearMatMul"):
        return _layer(t, node.op.removeprefix("QLinear"), operands, node.attrs)
    if node.op == "microsoft.QGemm" and node.attrs["alpha"] == 1:
        return _layer(t, "Gemm", operands, {})
    return None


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
