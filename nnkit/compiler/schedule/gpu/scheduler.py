"""The scheduler for GPUs, and their table of schedule rules.

The CPU's kernels are OpenCL C too, so an operator without a rule of its own here borrows the CPU's.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.gpu import elementwise
from nnkit.compiler.schedule.scheduler import SCHEDULE_RULES, Rules, Scheduler
from nnkit.graph.model import Node
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.sizes.symint import larger
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.codegen import NARROW
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits, TileChoice
from nnkit.support.arithmetic import ceil_div

NARROW_BELOW = 1 << 30  # half of int32's range, so that rounding a size up cannot overflow

# The operators whose kernels suit only a CPU's vectors and caches. A GPU gets the decomposition of
# the first five, and the passes that would make the others leave the graph as it is.
_CPU_ONLY = (
    "ConvTranspose",
    "StoredBilinear",
    "LongConv",
    "LongConvTranspose",
    "LongMatMul",
    "ResampleImage",
    "Int8Conv",
    "Int8MatMul",
    "CenteredSum",
    "WideSumPool",
)

Run = Callable[..., Any]
Arguments = dict[str, Any]

_OWN_RUNS: dict[str, Run] = {}


def gpu_rule(*ops: str) -> Callable[[Run], Run]:
    """Register `run(scheduler, node, expr)` for the nodes that the CPU's rule applies to."""

    def register(run: Run) -> Run:
        for op in ops:
            assert op not in _OWN_RUNS, f"{op} has two GPU rules"
            _OWN_RUNS[op] = run
        return run

    return register


def gpu_rules() -> Rules:
    """Make the GPU's table, once all rules are registered. Its epilogues are float32 only."""
    rules = {}
    for op, rule in SCHEDULE_RULES.items():
        run = _OWN_RUNS.get(op, rule.run)
        if op in _OWN_RUNS and not rule.takes_epilogue:
            run = partial(_without_epilogue, run)
        if op not in _CPU_ONLY:
            rules[op] = replace(rule, run=run, any_types=False)
    return rules


def _without_epilogue(run: Run, s: Scheduler, node: Node) -> Any:
    return run(s, node, FusedExpr([], node.outputs[0]))


def _gather_tasks(arguments: Arguments) -> tuple[int, Arguments]:
    return arguments["y"].size, arguments


def _update_cache_tasks(arguments: Arguments) -> tuple[int, Arguments]:
    """A work-item for each element of the update, and more if much else may be written."""
    width = arguments["width"]
    apart = larger(arguments["count"] * width, ceil_div(arguments["length"] * width, 64))
    return arguments["rows"] * apart, {**arguments, "apart": apart}


# The borrowed kernels that have a body for GPUs, with what gives its tasks and its arguments.
_GPU_FORMS = {"gather": _gather_tasks, "update_cache": _update_cache_tasks}


class _FineTarget(DeviceTraits):
    """Makes the tasks of the borrowed kernels as small as they go."""

    def block(self, items: int, work_per_item: int) -> int:
        return 1


class GpuScheduler(Scheduler):
    """Launches element-wise work as a GPU needs it, and gives kernels 32-bit indices if it can."""

    def __init__(self, target: DeviceTraits, rules: Rules, env: ShapeEnv) -> None:
        super().__init__(_FineTarget(**vars(target)), rules, env)

    def output(self, tensor: Tensor, seen_as: Sequence[int] | None = None) -> View:
        """Room for a result. The GPU's kernels write dense ones, so it is never in a Concat."""
        return View.allocate(tensor.type, tensor.sizes)

    def elementwise(self, expr: FusedExpr) -> View:
        y = self.output(expr.output)
        operands = [self.view(operand).broadcast(y.shape) for operand in expr.operands]
        elementwise.elementwise(self, expr, operands, y)
        return y

    def copy(self, source: View, target: View) -> View:
        if not target.is_empty:
            elementwise.copy(self, source.broadcast(target.shape), target)
        return target

    def launch(
        self,
        kernel: Kernel,
        tasks: int,
        arguments: Arguments,
        group: int = 0,
        choice: TileChoice | None = None,
    ) -> None:
        if kernel.name in _GPU_FORMS:
            tasks, arguments = _GPU_FORMS[kernel.name](arguments)
            kernel = kernel._replace(name=f"gpu/{kernel.name}")
        if kernel.name.startswith("gpu/"):
            defines = [("ITEMS", str(group))] if group else []
            numbers = [tasks, *(n for value in arguments.values() for n in _reach(value))]
            if all(-NARROW_BELOW < number < NARROW_BELOW for number in numbers):
                defines.append(NARROW)
            kernel = kernel._replace(defines=(*kernel.defines, *defines))
        super().launch(kernel, tasks, arguments, group, choice)


def _reach(argument: View | Sequence[int] | float) -> Sequence[float]:
    """The numbers that an argument brings into a kernel's index arithmetic."""
    if isinstance(argument, View):
        return argument.buffer.size, argument.size
    return argument if isinstance(argument, Sequence) else [argument]
