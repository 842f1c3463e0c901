"""Turn each function of one 8-bit tensor into a look-up in a table of 256 entries.

Such a function is an element-wise chain from 8 bits to 8 bits whose other operands are scalar
constants: a quantised activation, a change of scale, or what lies between a DequantizeLinear and a
QuantizeLinear. The NumPy kernels fill the table, so it holds what `ref` computes.

An int16 function that is decomposed into a Gather from a table becomes a look-up in that table.
"""

from dataclasses import dataclass

import numpy as np

from nnkit.compiler.schedule.fused_expr import CHEAP_OPS, is_fusable
from nnkit.graph.dtypes import INT8, INT16, UINT8, Array, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS
from nnkit.ops.interpreter import evaluate
from nnkit.ops.quant.fixed_point import every_value

_8_BIT = (INT8, UINT8)


@dataclass(frozen=True)
class _Function:
    """How a tensor follows from the 8-bit tensor `source`, element by element."""

    source: Tensor
    nodes: tuple[Node, ...] = ()  # each comes after those that it reads

    @property
    def is_cheap(self) -> bool:
        """Whether computing it is as fast as looking it up."""
        return all(node.op in CHEAP_OPS for node in self.nodes)

    def tabulate(self) -> Array:
        """The last node's result for every value of the source."""
        dtype = self.source.type
        values = {self.source: Tensor.of(every_value(dtype).astype(dtype))}
        for node in self.nodes:
            operands = [x and values.get(x, x) for x in node.inputs]
            values[node.outputs[0]] = evaluate(node, operands)[0]
        return values[self.nodes[-1].outputs[0]].data.ravel()


def use_lookup_tables(graph: Graph) -> Graph:
    if not any(y.dtype in (*_8_BIT, INT16) for node in graph.nodes for y in node.outputs):
        return graph
    readers, functions, nodes = graph.readers(), dict[Tensor, _Function](), []
    for node in graph.nodes:
        y, function = node.outputs[0], _function_of(node, functions)
        if function and y.type in _8_BIT and not function.is_cheap:
            attrs = {"table": function.tabulate(), "to": y.type}
            node = Node("LookUp", [function.source], [y], attrs, origin=node.source)
            function = _Function(function.source, (node,))
        elif y.dtype == INT16 and _is_table_gather(node, (INT16,)):
            table, index = node.operands
            attrs = {"table": np.ascontiguousarray(table.data), "to": INT16}
            node = Node("LookUp", [index], [y], attrs, origin=node.source)
        # An 8-bit tensor with several readers is stored anyway, so their functions start from it.
        if function and (y.type not in _8_BIT or len(readers.get(y, ())) == 1):
            functions[y] = function
        nodes.append(node)
    return Graph(graph.inputs, graph.outputs, nodes).pruned()


def _function_of(node: Node, functions: dict[Tensor, _Function]) -> _Function | None:
    """The node's result as a function of one 8-bit tensor, if it is one."""
    variables = [x for x in node.operands if x.constant is None]
    if not variables or not all(x in functions or x.dtype in _8_BIT for x in variables):
        return None
    parts = [functions.get(x) or _Function(x) for x in variables]
    source = parts[0].source
    if any(part.source is not source for part in parts):
        return None
    if not (_is_table_gather(node, _8_BIT) or _maps_each_element(node, source.rank)):
        return None
    earlier = dict.fromkeys(step for part in parts for step in part.nodes)
    return _Function(source, (*earlier, node))


def _maps_each_element(node: Node, rank: int) -> bool:
    """Whether it is element-wise, with constants that are scalars and add no axes."""
    operator = OPERATORS[node.op]
    if operator.random or (operator.kind != "elementwise" and not is_fusable(node)):
        return False
    return all(x.size == 1 and x.rank <= rank for x in node.operands if x.constant)


def _is_table_gather(node: Node, index_types: tuple[DType, ...]) -> bool:
    """Whether it gathers from a constant that has an entry for every value of its indices' type."""
    if node.op != "Gather":
        return False
    table, indices = node.operands
    if indices.type not in index_types or not table.constant:
        return False
    is_always_inside = indices.type == UINT8 or node.attrs["negative"]
    return bool(is_always_inside and table.shape == (256**indices.type.itemsize,))
