"""Turn a graph of fixed sizes into launches, with the scheduler and the rules of its target."""

from functools import cache

from nnkit.compiler.schedule.scheduler import (
    SCHEDULE_RULES,
    Rules,
    Schedule,
    Scheduler,
    has_kernel,
    takes_epilogue,
)
from nnkit.graph.model import Graph
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.modules import import_all

# `has_kernel` and `takes_epilogue` are to be imported from here, where the rules are loaded.
__all__ = ["has_kernel", "rules_for", "schedule", "takes_epilogue"]

import_all("nnkit.compiler.schedule", leaving_out=("gpu",))


@cache
def _backend(kind: str) -> tuple[type[Scheduler], Rules]:
    """What a kind of target brings to the compiler. The GPU's part is imported on first use."""
    if kind == "cpu":
        return Scheduler, SCHEDULE_RULES
    from nnkit.compiler.schedule.gpu.scheduler import GpuScheduler, gpu_rules

    import_all("nnkit.compiler.schedule.gpu")
    return GpuScheduler, gpu_rules()


def rules_for(target: DeviceTraits) -> Rules:
    """The operators that a target has kernels for. A pass makes no other fused operator."""
    return _backend(target.kind)[1]


def schedule(graph: Graph, target: DeviceTraits) -> Schedule:
    scheduler, rules = _backend(target.kind)
    return scheduler(target, rules).schedule(graph)
