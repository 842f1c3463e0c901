"""From a graph of fixed sizes to kernel launches."""

from nnkit.graph.model import Graph
from nnkit.kernels.device import Target
from nnkit.kernels.schedule.formula import is_link
from nnkit.kernels.schedule.scheduler import (
    Guard,
    HostStep,
    Schedule,
    Scheduler,
    has_kernel,
    takes_epilogue,
)
from nnkit.support.modules import import_all

__all__ = ["Guard", "HostStep", "Schedule", "has_kernel", "is_link", "schedule", "takes_epilogue"]

import_all(__name__)


def schedule(graph: Graph, target: Target) -> Schedule:
    if target.gpu:
        from nnkit.kernels.schedule.gpu.scheduler import GpuScheduler

        import_all(f"{__name__}.gpu")
        return GpuScheduler(target).schedule(graph)
    return Scheduler(target).schedule(graph)
