"""Launches of a fused expression on strided views, and the layout table that describes them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.graph.dtypes import FLOAT32, UINT8
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import larger, smaller, surely, typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import Axis, Contents, View, merged_axes
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.arithmetic import ceil_div, round_up
from nnkit.support.disk_cache import digest

MIN_VARIANT_SIZE = 4096  # elements; fewer gain nothing from a kernel with narrower vectors
TRANSPOSE_BLOCK = 256  # columns at a time, so that a strided operand's cache lines are used again


def fused_kernel(
    name: str,
    expr: FusedExpr,
    operands: Sequence[View],
    own: Sequence[View],
    **defines: object,
) -> tuple[Kernel, dict[str, Any]]:
    """Make a kernel that applies `expr`, with its `layout` and operand arguments.

    `operands` are the expression's, and `own` are the kernel's other tensors, the result first. All
    are [outer axes..., rows, columns] with the same outer axes. See `source/include/layout.h`.
    """
    kinds = tuple((str(c_type(view.dtype)), _access(view)) for view in operands)
    kinds += (("Entry", "TABLE"),) * len(expr.look_ups)
    operands = [*operands, *(_table_of(node).broadcast(own[0].shape) for node in expr.look_ups)]
    views = [*operands, *own]
    outer = merged_axes(own[0].shape[:-2], [view.strides[:-2] for view in views])
    layout = [len(outer), *(size for size, _ in outer)]
    for position, view in enumerate(views):
        layout += [*view.strides[-2:], *(strides[position] for _, strides in outer)]
    arguments = {"layout": layout, **{f"operand{n}": view for n, view in enumerate(operands)}}
    text = expr.text(vectorized=defines.get("LANES", 1) != 1)
    return Kernel(
        name, as_defines(**defines, UNROLL_EPILOGUE=expr.is_cheap), kinds, text
    ), arguments


def _table_of(look_up: Node) -> View:
    """The first entry of a LookUp's table."""
    entries = look_up.attrs["table"].view(UINT8)
    contents = Contents(digest("table", entries.tobytes()), lambda to: np.copyto(to, entries))
    return View.allocate(UINT8, entries.shape, contents).at(0)


def as_defines(**defines: object) -> tuple[tuple[str, str], ...]:
    """Turn keywords into the preprocessor definitions of a `Kernel`."""
    return tuple((name, str(int(v) if isinstance(v, bool) else v)) for name, v in defines.items())


def _access(view: View) -> str:
    """The macro of `source/include/fused_expr.h` that reads this operand."""
    axes = zip(view.shape, view.strides, strict=True)
    moving = [not (surely(size <= 1) or surely(stride == 0)) for size, stride in axes]
    if not moving[-1]:
        return "PER_ROW" if any(moving) else "SCALAR"
    if not surely(view.strides[-1] == 1):
        return "STRIDED"
    return "DENSE" if moving[-2] else "PER_COLUMN"


def _is_unit(stride: int) -> bool:
    """Whether an axis with this stride is contiguous or broadcast."""
    return surely(stride == 1) or surely(stride == 0)


def elementwise(
    target: DeviceTraits, expr: FusedExpr, operands: Sequence[View], y: View
) -> tuple[Kernel, int, dict[str, Any]]:
    """The CPU kernel, task count and arguments that compute `expr` into `y`."""
    axes = _walk_order(merged_axes(y.shape, [view.strides for view in (*operands, y)]))
    axes[:0] = [(1, (0,) * (len(operands) + 1))] * (2 - len(axes))
    shape = tuple(size for size, _ in axes)
    *operands, y = (
        replace(view, shape=shape, strides=tuple(strides[n] for _, strides in axes))
        for n, view in enumerate((*operands, y))
    )
    outers, (rows, columns) = math.prod(shape[:-2]), shape[-2:]
    contiguous = all(map(_is_unit, axes[-1][1]))
    lanes = target.lanes_for(columns) if typical(y.size) >= MIN_VARIANT_SIZE else target.lanes
    lanes = lanes if contiguous and expr.is_vectorizable else 1
    kernel, arguments = fused_kernel(
        "elementwise",
        expr,
        operands,
        [y],
        LANES=lanes,
        RESULT=c_type(y.dtype),
        DENSE_RESULT=_is_unit(y.strides[-1]),
    )
    cells = target.block(y.size, (len(expr.nodes) + len(operands)) * (1 if lanes > 1 else 4))
    transposing = not contiguous and any(surely(view.strides[-2] == 1) for view in operands)
    widest = smaller(TRANSPOSE_BLOCK, columns) if transposing else columns
    width = larger(smaller(round_up(cells, 64), widest), 1)
    height = larger(smaller(cells // width, rows), 1)
    block_outers = larger(cells // larger(rows * columns, 1), 1)
    tasks = ceil_div(outers, block_outers) * ceil_div(rows, height) * ceil_div(columns, width)
    sizes = {"outers": outers, "rows": rows, "columns": columns}
    blocks = {"block_outers": block_outers, "block_rows": height, "block_columns": width}
    return kernel, tasks, {**arguments, **sizes, **blocks, "y": y}


def _walk_order(axes: list[Axis]) -> list[Axis]:
    """The axes, ending with the two that make the best inner loops."""
    if len(axes) > 1 and not all(map(_is_unit, axes[-1][1])):
        # Transposing: the rows run along the axis on which an operand is contiguous.
        units = (axis for axis in axes[:-1] if any(surely(stride == 1) for stride in axis[1]))
        along = next(units, axes[-2])
        axes = [*(axis for axis in axes[:-1] if axis is not along), along, axes[-1]]
    if len(axes) > 1 and typical(axes[-1][0]) < 4 <= typical(axes[-2][0]):
        axes = [*axes[:-2], axes[-1], axes[-2]]
    return axes


def copy(target: DeviceTraits, source: View, y: View) -> tuple[Kernel, int, dict[str, Any]]:
    """The launch that copies a view. A type moves as the float or unsigned integer of its size."""
    dtype = FLOAT32 if y.dtype.itemsize == 4 else np.dtype(f"u{y.dtype.itemsize}")
    x = Tensor("", dtype, y.shape)
    expr = FusedExpr([Node("Cast", [x], [x.retyped()])])
    return elementwise(target, expr, [replace(source, dtype=dtype)], replace(y, dtype=dtype))
