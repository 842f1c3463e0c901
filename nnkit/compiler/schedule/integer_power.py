"""Integer powers of integers."""

from dataclasses import replace

from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View


@schedule_rule("Pow", when=lambda node: all(x.type.kind in "iu" for x in node.operands))
def _integer_power(s: Scheduler, node: Node) -> View:
    return s.elementwise(FusedExpr([replace(node, op="IntegerPow")]))
