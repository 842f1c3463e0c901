"""From a graph of fixed sizes to kernel launches."""

from nnkit.compiler.schedule.scheduler import (
    Schedule,
    Scheduler,
)
from nnkit.graph.model import Graph
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.modules import import_all

import_all("nnkit.compiler.schedule", leaving_out=("gpu",))


def schedule(graph: Graph, target: DeviceTraits) -> Schedule:
    if target.gpu:
        from nnkit.compiler.schedule.gpu.scheduler import GpuScheduler

        import_all("nnkit.compiler.schedule.gpu")
        return GpuScheduler(target).schedule(graph)
    return Scheduler(target).schedule(graph)
