"""`--dtype float32`: store and compute in float32 what a typed graph has in narrower floats."""

from dataclasses import replace

import numpy as np

from nnkit.graph.dtypes import FLOAT32, is_narrow_float
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.tracer import Tracer


def has_narrow_floats(graph: Graph) -> bool:
    """Whether any operator reads floats that are narrower than float32."""
    return any(_is_narrow(x) for node in graph.walk() for x in node.operands)


def widen_floats(graph: Graph) -> Graph:
    """Widen the weights and the operators. Inputs and outputs keep their types, behind Casts."""
    t = Tracer()
    wide: dict[Tensor, Tensor] = {}

    def operand(x: Tensor | None) -> Tensor | None:
        if x is None or not _is_narrow(x):
            return x
        if x not in wide:
            wide[x] = Tensor.of(x.data, FLOAT32, x.name) if x.constant else t.cast(x, FLOAT32)
        return wide[x]

    for node in graph.nodes:
        t.origin = node.origin
        if not _can_widen(node):
            bodies = {k: widen_floats(v) for k, v in node.attrs.items() if isinstance(v, Graph)}
            t.nodes.append(replace(node, attrs=node.attrs | bodies))
            continue
        narrow = [*filter(_is_narrow, node.outputs)]
        wide.update({y: Tensor("", FLOAT32, y.shape) for y in narrow})
        inputs, outputs = [*map(operand, node.inputs)], [wide.get(y, y) for y in node.outputs]
        t.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for y in narrow:  # dropped below, unless it is an output or something needs it narrow
            attrs = OPERATORS["Cast"].complete({"to": y.type})
            t.nodes.append(Node("Cast", [wide[y]], [y], attrs, origin=node.origin))
    return replace(graph, nodes=t.nodes).pruned()


def _is_narrow(x: Tensor) -> bool:
    return x.dtype is not None and is_narrow_float(x.dtype) and not (x.quant or x.is_container)


def _can_widen(node: Node) -> bool:
    """Whether the node means the same on wider operands. One that names a narrow type does not."""
    reads_bits = OPERATORS[node.op].kind == "exact" and node.op != "Cast"
    if reads_bits or not any(map(_is_narrow, node.operands)):
        return False
    if any(x.is_container or x.quant for x in (*node.operands, *node.outputs)):
        return False
    return not any(isinstance(v, np.dtype) and is_narrow_float(v) for v in node.attrs.values())
