"""Integer powers of integers."""

from dataclasses import replace

from nnkit.graph.model import Node
from nnkit.kernels.schedule.formula import Formula
from nnkit.kernels.schedule.scheduler import Scheduler, method
from nnkit.kernels.views import View


@method("Pow", when=lambda node: all(x.type.kind in "iu" for x in node.operands))
def _whole_power(s: Scheduler, node: Node) -> View:
    return s.elementwise(Formula([replace(node, op="WholePow")]))
