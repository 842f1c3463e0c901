"""Sum narrow integers as they are stored, with no int32 copy of them.

A quantised MEAN or SUM decomposes into a cast to int32, the subtraction of a zero point, and a
ReduceSum. Those become one CenteredSum. The SumPool of a quantised average drops its cast too.
"""

from nnkit.compiler.schedule.schedule import rules_for
from nnkit.graph.dtypes import INT8, INT16, INT32, UINT8
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.launch import DeviceTraits
from nnkit.passes.patterns import Const, Op, Var, match

_STORED = Var().where(lambda x, _: x.type in (INT8, UINT8, INT16))
_ZERO = Const().where(lambda x, _: x.shape == ())
_WIDE = Op("Cast", _STORED).where(lambda y, _: y.type == INT32)
_SUM = Op("ReduceSum", _WIDE - _ZERO | _WIDE, ...)
_POOL = Op("SumPool", _WIDE)


def fuse_centered_sums(graph: Graph, target: DeviceTraits) -> Graph:
    if "CenteredSum" not in rules_for(target):
        return graph
    made_by = graph.producers()

    def fused(node: Node) -> Node:
        if found := match(_POOL, node, made_by.get):
            return Node(
                "WideSumPool", [found[_STORED]], node.outputs, node.attrs, origin=node.source
            )
        if (found := match(_SUM, node, made_by.get)) is None:
            return node
        zero = found[_ZERO] if _ZERO in found else Tensor.of(0, INT32)
        inputs = [found[_STORED], node.input(1), zero]
        return Node("CenteredSum", inputs, node.outputs, node.attrs, origin=node.source)

    nodes = [fused(node) for node in graph.nodes]
    return graph if nodes == graph.nodes else Graph(graph.inputs, graph.outputs, nodes).pruned()
