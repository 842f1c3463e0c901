"""From a graph of fixed sizes to kernel launches."""

from nnkit.compiler.schedule.fused_expr import is_link
from nnkit.compiler.schedule.scheduler import (
    Guard,
    HostStep,
    Schedule,
    Scheduler,
    has_kernel,
    takes_epilogue,
)
from nnkit.graph.model import Graph
from nnkit.kernels.launch import Target
from nnkit.support.modules import import_all

__all__ = ["Guard", "HostStep", "Schedule", "has_kernel", "is_link", "schedule", "takes_epilogue"]

import_all("nnkit.compiler.schedule", leaving_out=("gpu",))


def schedule(graph: Graph, target: Target) -> Schedule:
    if target.gpu:
        from nnkit.compiler.schedule.gpu.scheduler import GpuScheduler

        import_all("nnkit.compiler.schedule.gpu")
        return GpuScheduler(target).schedule(graph)
    return Scheduler(target).schedule(graph)
