"""Reinterpret, which is a new view of a dense buffer."""

from nnkit.graph.model import Node
from nnkit.kernels.schedule.movement import is_plain
from nnkit.kernels.schedule.scheduler import Scheduler, method
from nnkit.kernels.views import View, dense_steps


@method("Reinterpret", when=is_plain)
def _reinterpret(s: Scheduler, node: Node) -> View:
    x, y = s.dense(s.view(node.operands[0])), node.outputs[0]
    if x.byte_offset % y.type.itemsize:
        x = s.copy(x, View.allocate(x.dtype, x.shape))
    return View(x.buffer, y.type, y.sizes, dense_steps(y.sizes), x.byte_offset // y.type.itemsize)
