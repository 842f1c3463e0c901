"""Kernels that apply a formula to strided views: their variants and their layout table."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.compiler.schedule.fused_expr import Formula, c_type
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Axis, View, merged_axes
from nnkit.kernels.codegen import Kernel
from nnkit.kernels.launch import Target

WORTH_A_VARIANT = 4096  # elements; fewer gain nothing from a kernel with narrower vectors
TRANSPOSE_BLOCK = 256  # columns at a time, so that a strided operand's cache lines are used again


def formula_kernel(
    name: str,
    formula: Formula,
    operands: Sequence[View],
    own: Sequence[View],
    **defines: object,
) -> tuple[Kernel, dict[str, Any]]:
    """A kernel with its `layout` and operand arguments.

    All views are [outer axes..., rows, columns] with the same outer axes.
    See `source/include/layout.h`.
    """
    views = [*operands, *own]
    outer = merged_axes(own[0].shape[:-2], [view.steps[:-2] for view in views])
    layout = [len(outer), *(size for size, _ in outer)]
    for position, view in enumerate(views):
        layout += [*view.steps[-2:], *(steps[position] for _, steps in outer)]
    kinds = tuple((str(c_type(view.dtype)), _access(view)) for view in operands)
    arguments = {"layout": layout, **{f"operand{n}": view for n, view in enumerate(operands)}}
    text = formula.text(in_lanes=defines.get("LANES", 1) != 1)
    return Kernel(name, named(**defines, LIGHT_FORMULA=formula.is_light), kinds, text), arguments


def named(**defines: object) -> tuple[tuple[str, str], ...]:
    return tuple((name, str(int(v) if isinstance(v, bool) else v)) for name, v in defines.items())


def _access(view: View) -> str:
    moving = [size > 1 and step != 0 for size, step in zip(view.shape, view.steps, strict=True)]
    if not moving[-1]:
        return "PER_ROW" if any(moving) else "SCALAR"
    if view.steps[-1] != 1:
        return "STRIDED"
    return "DENSE" if moving[-2] else "PER_COLUMN"


def elementwise(
    target: Target, formula: Formula, operands: Sequence[View], y: View
) -> tuple[Kernel, int, dict[str, Any]]:
    axes = _walk_order(merged_axes(y.shape, [view.steps for view in (*operands, y)]))
    axes[:0] = [(1, (0,) * (len(operands) + 1))] * (2 - len(axes))
    shape = tuple(size for size, _ in axes)
    *operands, y = (
        replace(view, shape=shape, steps=tuple(steps[n] for _, steps in axes))
        for n, view in enumerate((*operands, y))
    )
    outers, (rows, columns) = math.prod(shape[:-2]), shape[-2:]
    contiguous = all(step in (0, 1) for step in axes[-1][1])
    lanes = target.lanes_for(columns) if y.size >= WORTH_A_VARIANT else target.lanes
    lanes = lanes if contiguous and formula.has_lanes else 1
    kernel, arguments = formula_kernel(
        "elementwise",
        formula,
        operands,
        [y],
        LANES=lanes,
        RESULT=c_type(y.dtype),
        DENSE_RESULT=y.steps[-1] in (0, 1),
    )
    cells = target.block(y.size, (len(formula.nodes) + len(operands)) * (1 if lanes > 1 else 4))
    transposing = not contiguous and any(view.steps[-2] == 1 for view in operands)
    width = min(-(-cells // 64) * 64, TRANSPOSE_BLOCK if transposing else columns, columns)
    height = min(max(cells // width, 1), rows)
    depth = max(cells // (rows * columns), 1) if (height, width) == (rows, columns) else 1
    tasks = -(-outers // depth) * -(-rows // height) * -(-columns // width)
    sizes = {"outers": outers, "rows": rows, "columns": columns}
    blocks = {"block_outers": depth, "block_rows": height, "block_columns": width}
    return kernel, tasks, {**arguments, **sizes, **blocks, "y": y}


def _walk_order(axes: list[Axis]) -> list[Axis]:
    """The axes, ending with the two that make the best inner loops."""
    if len(axes) > 1 and any(step not in (0, 1) for step in axes[-1][1]):
        # Transposing: the rows run along the axis on which an operand is contiguous.
        along = next((axis for axis in axes[:-1] if 1 in axis[1]), axes[-2])
        axes = [*(axis for axis in axes[:-1] if axis is not along), along, axes[-1]]
    if len(axes) > 1 and axes[-1][0] < 4 <= axes[-2][0]:
        axes = [*axes[:-2], axes[-1], axes[-2]]
    return axes


def copy(target: Target, source: View, y: View) -> tuple[Kernel, int, dict[str, Any]]:
    """Any type moves as the unsigned integer, or float, of its size."""
    dtype = FLOAT32 if y.dtype.itemsize == 4 else np.dtype(f"u{y.dtype.itemsize}")
    x = Tensor("", dtype, y.shape)
    formula = Formula([Node("Cast", [x], [x.retyped()])])
    return elementwise(target, formula, [replace(source, dtype=dtype)], replace(y, dtype=dtype))
