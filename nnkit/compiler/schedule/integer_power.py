"""Integer powers of integers."""

from dataclasses import replace

from nnkit.compiler.schedule.fused_expr import Formula
from nnkit.compiler.schedule.scheduler import Scheduler, method
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View


@method("Pow", when=lambda node: all(x.type.kind in "iu" for x in node.operands))
def _whole_power(s: Scheduler, node: Node) -> View:
    return s.elementwise(Formula([replace(node, op="WholePow")]))
