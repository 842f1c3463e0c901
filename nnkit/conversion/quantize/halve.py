"""`--dtype float16`: store a typed graph's weights in float16."""

from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.layers import is_real
from nnkit.graph.dtypes import FLOAT16, FLOAT32
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.support.log import note
from nnkit.support.text import quote

MIN_HALVED = 16  # elements; smaller constants, such as an epsilon, save nothing and may matter


def halve_weights(graph: Graph) -> Graph:
    """Each weight becomes a float16 constant behind a Cast. The arithmetic stays float32."""
    widened: dict[Tensor, Tensor] = {}
    nodes = []

    def operand(node: Node, position: int, x: Tensor | None) -> Tensor | None:
        is_weight = x and x.constant and is_real(x) and x.size >= MIN_HALVED
        if x is None or not is_weight or OPERATORS[node.op].signature.is_static(position):
            return x
        if has_trait(node, Trait.QUANTIZES | Trait.DEQUANTIZES):  # its constants are scales
            return x
        if x not in widened:
            with np.errstate(over="ignore"):
                half = Tensor.of(x.data.astype(FLOAT16), name=x.name)
            if np.isinf(half.data).sum() > np.isinf(x.data).sum():
                note(f"constant {quote(x.name)} stays float32, as its values overflow float16")
                widened[x] = x
            else:
                widened[x] = Tensor("", FLOAT32, x.shape)
                attrs = OPERATORS["Cast"].complete({"to": FLOAT32})
                nodes.append(Node("Cast", [half], [widened[x]], attrs, origin=node.origin))
        return widened[x]

    for node in graph.nodes:
        attrs = {k: halve_weights(v) if isinstance(v, Graph) else v for k, v in node.attrs.items()}
        inputs = [operand(node, position, x) for position, x in enumerate(node.inputs)]
        nodes.append(replace(node, inputs=inputs, attrs=attrs))
    return replace(graph, nodes=nodes)
