"""What a model becomes on the compiled backends, found without compiling it."""

from nnkit.compiler.pipeline import optimize
from nnkit.compiler.schedule.schedule import schedule
from nnkit.compiler.schedule.steps import HostStep
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.kernels.launch import DeviceTraits, Launch
from nnkit.validation.validate import check

AVX2 = DeviceTraits(8, 16, 2)
LARGE_GPU = DeviceTraits(1, 16, 64 * 1024, kind="gpu")


def optimized(case, target=AVX2, env=None):
    graph = check(case.load()).graph
    return optimize(graph, [x.retyped() for x in graph.inputs], target, False, env or ShapeEnv())[1]


def operators(case, target=AVX2):
    """The core operators, those inside fused nodes too."""
    return [node.op for node in optimized(case, target).walk()]


def launches(case, target=AVX2):
    env = ShapeEnv()
    steps = schedule(optimized(case, target, env), target, env, {}).steps
    assert not any(isinstance(step, HostStep) for step in steps)
    return [step for step in steps if isinstance(step, Launch)]


def kernels(case, target=AVX2):
    return [launch.kernel.name for launch in launches(case, target)]


def stored_bytes(case):
    """Of all the constants that the device holds."""
    buffers = {view.buffer for launch in launches(case) for view in launch.views}
    return sum(buffer.size for buffer in buffers if buffer.contents)
