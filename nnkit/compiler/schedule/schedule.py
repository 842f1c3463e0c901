"""Turn a specialised graph into launches, with the scheduler and the rules of its target."""

from collections.abc import Mapping
from functools import cache

from nnkit.compiler.schedule.scheduler import (
    SCHEDULE_RULES,
    Rules,
    Scheduler,
    has_kernel,
    takes_epilogue,
)
from nnkit.compiler.schedule.states import commit_states, place_states
from nnkit.compiler.schedule.steps import Schedule
from nnkit.graph.model import Graph
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.kernels.buffer import View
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


def schedule(
    graph: Graph, target: DeviceTraits, env: ShapeEnv, states: Mapping[int, int | None]
) -> Schedule:
    """Schedule a graph. `states` has the inputs that stay on the device, as for `place_states`."""
    scheduler, rules = _backend(target.kind)
    s = scheduler(target, rules, env)
    result = s.result
    result.inputs = [View.allocate(x.type, x.sizes) for x in graph.inputs]
    updates = place_states(s, graph, states)
    s.run(graph, result.inputs)
    kept = set(states.values())
    result.outputs = [
        None if y.is_fixed or number in kept else s.dense(s.view(y))
        for number, y in enumerate(graph.outputs)
    ]
    commit_states(s, updates)
    return result
