"""The scheduler for GPUs. An operator with no method of its own here keeps the shared one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.gpu import elementwise
from nnkit.compiler.schedule.scheduler import Scheduler, ScheduleRule
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View
from nnkit.kernels.codegen import NARROW, Kernel
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.arithmetic import ceil_div

NARROW_BELOW = 1 << 30  # half of int32's range, so that rounding a size up cannot overflow

_RUNS: dict[str, Callable[..., Any]] = {}


def gpu_method(*ops: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `run(scheduler, node, formula)` for the nodes that the shared method takes."""

    def register(run: Callable[..., Any]) -> Callable[..., Any]:
        _RUNS.update(dict.fromkeys(ops, run))
        return run

    return register


class _FineTarget(DeviceTraits):
    """It makes the shared bodies' tasks as small as they go."""

    def block(self, items: int, work_per_item: float) -> int:
        return 1


class GpuScheduler(Scheduler):
    def __init__(self, target: DeviceTraits) -> None:
        super().__init__(_FineTarget(**vars(target)))

    def method(self, node: Node) -> ScheduleRule:
        shared = super().method(node)
        if (run := _RUNS.get(node.op)) is None:
            return shared
        if shared.takes_epilogue:
            return replace(shared, run=run)
        return replace(shared, run=lambda s, node: run(s, node, FusedExpr([], node.outputs[0])))

    def elementwise(self, expr: FusedExpr) -> View:
        y = self.output(expr.output)
        operands = [self.view(operand).broadcast(y.shape) for operand in expr.operands]
        elementwise.elementwise(self, expr, operands, y)
        return y

    def copy(self, source: View, target: View) -> View:
        if target.size:
            elementwise.copy(self, source.broadcast(target.shape), target)
        return target

    def launch(self, kernel: Kernel, tasks: int, arguments: dict[str, Any], group: int = 0) -> None:
        if kernel.name == "gather":  # its GPU form takes the same arguments
            kernel, tasks = kernel._replace(name="gpu/gather"), arguments["y"].size
        if kernel.name == "scatter":  # a task for each column of a slice
            tasks = arguments["cells"] // ceil_div(arguments["slice"], arguments["width"])
            tasks *= arguments["slice"]
            arguments = {**arguments, "width": 1, "cells": tasks}
        if kernel.name.startswith("gpu/"):
            is_narrow = max(tasks, *map(_reach, arguments.values())) < NARROW_BELOW
            defines = [("ITEMS", str(group))] * bool(group) + [NARROW] * is_narrow
            kernel = kernel._replace(defines=(*kernel.defines, *defines))
        super().launch(kernel, tasks, arguments, group)


def _reach(argument: View | Sequence[int] | float) -> float:
    """The largest number that an argument brings into a kernel's index arithmetic."""
    if isinstance(argument, View):
        return max(argument.buffer.size, argument.size)
    if isinstance(argument, Sequence):
        return max(map(abs, argument), default=0)
    return abs(argument)
