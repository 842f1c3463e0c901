"""BitCast, which is a new view of the same buffer."""

from dataclasses import replace

from nnkit.graph.model import Node
from nnkit.graph.types import BOOL
from nnkit.kernels.schedule.movement import is_plain
from nnkit.kernels.schedule.scheduler import Scheduler, method
from nnkit.kernels.views import View


@method("BitCast", when=lambda node: is_plain(node) and node.attrs["to"] != BOOL)
def _bit_cast(s: Scheduler, node: Node) -> View:
    return replace(s.view(node.operands[0]), dtype=node.attrs["to"])
