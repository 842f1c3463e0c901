"""What a model becomes on the compiled backends, found without compiling it."""

from nnkit.compiler.pipeline import optimize
from nnkit.compiler.schedule.schedule import schedule
from nnkit.kernels.launch import DeviceTraits, Launch
from nnkit.validation.validate import check

AVX2 = DeviceTraits(8, 16, 2)


def optimized(case, target=AVX2):
    graph = check(case.load()).graph
    return optimize(graph, [x.retyped() for x in graph.inputs], target, False)[1]


def operators(case, target=AVX2):
    """The core operators, those inside fused nodes too."""
    return [node.op for node in optimized(case, target).walk()]


def launches(case, target=AVX2):
    steps = schedule(optimized(case, target), target).steps
    assert all(isinstance(step, Launch) for step in steps)
    return steps


def kernels(case, target=AVX2):
    return [launch.kernel.name for launch in launches(case, target)]


def stored_bytes(case):
    """Of all the constants that the device holds."""
    buffers = {view.buffer for launch in launches(case) for view in launch.views}
    return sum(buffer.size for buffer in buffers if buffer.contents)
