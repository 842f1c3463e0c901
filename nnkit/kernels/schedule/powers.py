"""Integer powers of integers."""

from dataclasses import replace

from nnkit.graph.model import Node
from nnkit.kernels.schedule.formula import Formula
from nnkit.kernels.schedule.scheduler import Scheduler, method
from nnkit.kernels.schedule.strided import elementwise
from nnkit.kernels.views import View


@method("Pow", when=lambda node: all(x.type.kind in "iu" for x in node.operands))
def _whole_power(s: Scheduler, node: Node) -> View:
    formula = Formula([replace(node, op="WholePow")])
    y = View.allocate(formula.output.type, formula.output.sizes)
    operands = [s.view(x).broadcast(y.shape) for x in formula.operands]
    s.launch(*elementwise(s.target, formula, operands, y))
    return y
