"""Reductions, softmax, normalisation and resampling, along the middle of [row][length][column]."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nnkit.compiler.schedule.cpu.reduce_softmax import COMBINERS, identity_of
from nnkit.compiler.schedule.elementwise import as_defines, fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.gpu.scheduler import gpu_rule
from nnkit.compiler.schedule.gpu.workgroup import ITEMS, MAX_SERIAL, Teams
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import larger, surely, typical
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.math.reduce import reduced_axes
from nnkit.support.arithmetic import ceil_div

PART_TERMS = 32  # for each member of a team, at the least, if a line is cut into parts
LONG_PART_TERMS = 4096  # the same, if it is cut only so that no launch takes too long
MIN_PARTS = 4  # fewer do not pay for the further launches


@dataclass(frozen=True)
class _Lines:
    """A tensor as [row][length][column], and how its lines are shared. See `source/gpu/line.h`."""

    x: View
    teams: Teams
    parts: int

    @classmethod
    def of(cls, s: Scheduler, x: View, first: int, end: int) -> "_Lines":
        """Make lines of the axes from `first` up to `end`."""
        shape = [math.prod(part) for part in (x.shape[:first], x.shape[first:end], x.shape[end:])]
        x = s.reshape(x, shape)
        rows, length, columns, *strides = (abs(typical(n)) for n in (*shape, *x.strides))
        cells, nearest = max(rows * columns, 1), strides[2 if columns > 1 else 0]
        teams = Teams.choose(s.target, cells, length, cells == 1 or strides[1] < nearest)
        to_fill = s.target.workers * MIN_PARTS // (cells * teams.size)
        parts = min(to_fill, length // (teams.size * PART_TERMS))
        parts = parts if parts >= MIN_PARTS else 1
        if shape[1] > parts * teams.size * MAX_SERIAL:  # far longer than is typical
            parts = larger(ceil_div(shape[1], teams.size * LONG_PART_TERMS), MIN_PARTS)
        return cls(x, teams, parts)

    def launch(self, s: Scheduler, kernel: Kernel, arguments: Mapping[str, Any]) -> None:
        rows, length, columns = self.x.shape
        cells, piece = rows * self.parts * columns, ceil_div(length, self.parts)
        sizes = {"cells": cells, "length": length, "columns": columns, "piece": piece}
        own = {"x": self.x, "strides": list(self.x.strides), "parts": self.parts, **sizes}
        s.launch(kernel, self.teams.tasks(cells), {**arguments, **own}, ITEMS)


@gpu_rule(*COMBINERS)
def _reduce(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    x = s.view(node.operands[0])
    gone = reduced_axes(len(x.shape), node.input(1), node.attrs["noop_with_empty_axes"])
    end = gone[-1] + 1 if gone else 0
    order = sorted(range(len(x.shape)), key=lambda axis: (axis >= end, axis in gone))
    lines = _Lines.of(s, x.transposed(order), end - len(gone), end)
    rows, _, columns = lines.x.shape
    if lines.parts > 1:
        partials = View.allocate(x.dtype, (rows, lines.parts, columns))
        _reduce_into(s, node, lines, FusedExpr([], node.outputs[0]), partials)
        lines = replace(_Lines.of(s, partials, 1, 2), parts=1)
    return _reduce_into(s, node, lines, expr, s.output(expr.output))


def _reduce_into(s: Scheduler, node: Node, lines: _Lines, expr: FusedExpr, y: View) -> View:
    columns = lines.x.shape[-1]
    shape = (y.size // columns, columns)
    kernel, arguments = fused_kernel(
        "gpu/reduce",
        expr,
        s.epilogue(expr, shape),
        [s.reshape(y, shape)],
        ELEMENT=c_type(lines.x.dtype),
        RESULT=c_type(y.dtype),
        COMBINE=COMBINERS[node.op],
        START=identity_of(node.op, lines.x.dtype),
        **lines.teams.defines,
    )
    lines.launch(s, kernel, {**arguments, "y": y})
    return y


def _along_axis(s: Scheduler, node: Node) -> _Lines:
    x = s.view(node.operands[0])
    axis = node.attrs["axis"] % len(x.shape)
    return _Lines.of(s, x, axis, axis + 1)


@gpu_rule("ArgMax", "ArgMin")
def _extremum(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    lines, y = _along_axis(s, node), s.output(expr.output)
    if lines.parts == 1:
        _extremum_into(s, node, lines, y)
        return y
    rows, _, columns = lines.x.shape
    found = View.allocate(INT64, (rows, lines.parts, columns))
    values = _extremum_into(s, node, lines, found)
    _extremum_into(s, node, replace(_Lines.of(s, values, 1, 2), parts=1), y, found)
    return y


def _extremum_into(
    s: Scheduler, node: Node, lines: _Lines, y: View, found: View | None = None
) -> View:
    """Launch `source/gpu/extremum.cl`, and return the values at the positions that y gets."""
    values = View.allocate(lines.x.dtype, y.shape)
    defines = {"ELEMENT": c_type(lines.x.dtype), "LARGEST": node.op == "ArgMax"}
    kernel = Kernel("gpu/extremum", as_defines(**defines, **lines.teams.defines))
    switches = {"last": node.attrs["select_last_index"], "joins": int(found is not None)}
    lines.launch(s, kernel, {"y": y, "values": values, "found": found or y, **switches})
    return values


@gpu_rule("Softmax", "LogSoftmax")
def _softmax(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    logarithmic = node.op == "LogSoftmax"
    lines, statistics = _along_axis(s, node), 3 if logarithmic else 2
    return _normalize(s, "gpu/softmax", lines, expr, statistics, {}, LOGARITHMIC=logarithmic)


@gpu_rule("Standardize")
def _standardize(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    x, centered = s.view(node.operands[0]), bool(node.attrs["center"])
    lines = _Lines.of(s, x, node.attrs["axis"], len(x.shape))
    given = {"epsilon": node.attrs["epsilon"]}
    statistics = 2 if centered else 1
    return _normalize(s, "gpu/standardize", lines, expr, statistics, given, CENTERED=centered)


def _normalize(
    s: Scheduler,
    name: str,
    lines: _Lines,
    expr: FusedExpr,
    statistics: int,
    given: Mapping[str, Any],
    **defines: object,
) -> View:
    """Launch a kernel that totals each line and then rewrites it: `source/gpu/statistics.h`."""
    y, (rows, length, columns), in_parts = s.output(expr.output), lines.x.shape, lines.parts > 1
    one_column = surely(columns == 1)
    shape = (rows, length) if one_column else (rows * length, columns)
    totals = rows * columns * statistics * lines.parts if in_parts else 0
    partials = View.allocate(FLOAT32, [totals])
    operands = s.epilogue(expr, shape)
    defines |= {"STATISTICS": statistics, "IN_PARTS": in_parts, "ONE_COLUMN": one_column}
    defines |= {"RESULT": c_type(y.dtype), **lines.teams.defines}
    for known in range(statistics + 1 if in_parts else 1):
        kernel, arguments = fused_kernel(
            name, expr, operands, [s.reshape(y, shape)], KNOWN=known, **defines
        )
        lines.launch(s, kernel, {**arguments, **given, "partials": partials, "y": y})
    return y


@gpu_rule("Resample")
def _resample(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    views = [s.dense(s.view(operand)) for operand in node.operands]
    y, axis = s.output(expr.output), node.attrs["axis"] % len(views[0].shape)
    columns = math.prod(y.shape[axis + 1 :])
    shape = (y.size // columns, columns)
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    kernel, arguments = fused_kernel(
        "gpu/resample", expr, operands, own, LANES=1, RESULT=c_type(y.dtype)
    )
    arguments |= zip(("x", "indices", "weights"), views, strict=True)
    arguments |= zip(("outputs", "taps"), views[1].shape, strict=True)
    s.launch(
        kernel, y.size, {**arguments, "y": y, "columns": columns, "size": views[0].shape[axis]}
    )
    return y
