"""Kernels that work along one axis: reductions, softmax and normalisation."""

import math

from nnkit.compiler.schedule.elementwise import as_defines, fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import BOOL, FLOAT32, DType, integer_range
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import larger, smaller, surely, typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.math.reduce import reduced_axes
from nnkit.support.arithmetic import ceil_div

# A long reduction is split into parts for the threads to share. The split does not depend on the
# number of threads, and so neither does the rounding.
MAX_PARTS = 16
MIN_PART = 32  # terms
MIN_SPLIT_SIZE = 1 << 15  # elements in all

COMBINERS = {
    "ReduceSum": "SUM",
    "ReduceProd": "PRODUCT",
    "ReduceMax": "MAXIMUM",
    "ReduceMin": "MINIMUM",
}


def identity_of(op: str, dtype: DType) -> str:
    """The value that a reduction starts from, in C."""
    if op in ("ReduceSum", "ReduceProd"):
        number = "1" if op == "ReduceProd" else "0"
        return f"{number}.0f" if dtype == FLOAT32 else number
    if dtype == FLOAT32:
        return "-INFINITY" if op == "ReduceMax" else "INFINITY"
    low, high = (0, 1) if dtype == BOOL else integer_range(dtype)
    return f"((ELEMENT){(low if op == 'ReduceMax' else high) % 2**64:#x}UL)"


def _can_reduce(node: Node) -> bool:
    dtype = node.operands[0].type
    return dtype == FLOAT32 or (dtype.kind in "biu" and c_type(dtype) is not None)


@schedule_rule(*COMBINERS, when=_can_reduce, epilogue=True, takes_empty=True)
def _reduce(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    """Move the reduced axes together, to the place of the last of them, and reduce them as one."""
    x = s.view(node.operands[0])
    rank = len(x.shape)
    gone = reduced_axes(rank, node.input(1), node.attrs["noop_with_empty_axes"])
    after = range(gone[-1] + 1 if gone else 0, rank)
    before = [axis for axis in range(rank) if axis not in gone and axis not in after]
    shape = [math.prod(x.shape[i] for i in part) for part in (before, gone, after)]
    data = s.dense(x.transposed([*before, *gone, *after]))
    return reduce_middle(s, node.op, s.reshape(data, shape), expr)


def reduce_middle(s: Scheduler, op: str, x: View, expr: FusedExpr) -> View:
    """Reduce the middle axis of three. A long one is first reduced in parts."""
    rows, length, columns = x.shape
    parts = next(n for n in range(MAX_PARTS, 0, -1) if surely(length % n == 0))
    is_long = typical(length) >= MIN_PART * parts and typical(x.size) >= MIN_SPLIT_SIZE
    if parts > 1 and typical(rows) < MAX_PARTS and is_long:
        partial = FusedExpr([], Tensor("", x.dtype, (rows, parts, columns)))
        x = _reduce_once(s, op, s.reshape(x, (rows * parts, length // parts, columns)), partial)
    return _reduce_once(s, op, x, expr)


def _reduce_once(s: Scheduler, op: str, x: View, expr: FusedExpr) -> View:
    (rows, length, columns), combine = x.shape, COMBINERS[op]
    y = View.allocate(expr.output.type, expr.output.sizes)
    lanes = s.target.lanes if x.dtype == FLOAT32 else 1
    scalars = f"{combine}_OF_SCALARS" if combine in ("MAXIMUM", "MINIMUM") else combine
    kernel, arguments = fused_kernel(
        "reduce",
        expr,
        s.epilogue(expr, (rows, columns)),
        [s.reshape(y, (rows, columns))],
        LANES=lanes,
        ELEMENT=c_type(x.dtype),
        COMBINE=combine,
        COMBINE_SCALARS=scalars,
        START=identity_of(op, x.dtype),
        ALONG_ROWS=surely(columns == 1),
        INTEGERS=x.dtype != FLOAT32,
    )
    cells = rows * ceil_div(columns, lanes)
    block = s.target.block(cells, 30 + length * smaller(columns, lanes))
    sizes = {"rows": rows, "length": length, "columns": columns, "block_cells": block}
    s.launch(kernel, ceil_div(cells, block), {**arguments, **sizes, "x": s.dense(x), "y": y})
    return y


def by_rows(s: Scheduler, size: int, columns: int, work: int) -> tuple[int, dict[str, int]]:
    """Split rows of `columns` elements into tasks. `work` is the cost of one element."""
    rows = size // columns
    block = s.target.block(rows, work * larger(columns, s.target.lanes))
    return ceil_div(rows, block), {"rows": rows, "columns": columns, "block_rows": block}


@schedule_rule("Softmax", "LogSoftmax")
def _softmax(s: Scheduler, node: Node) -> View:
    axis = node.attrs["axis"]
    x = s.dense(s.view(node.operands[0]).moved(axis, -1))
    y = View.allocate(FLOAT32, x.shape)
    tasks, sizes = by_rows(s, x.size, x.shape[-1], work=8)
    kernel = Kernel(
        "softmax", as_defines(LANES=s.target.lanes, LOGARITHMIC=node.op == "LogSoftmax")
    )
    s.launch(kernel, tasks, {**sizes, "x": x, "y": y})
    return y.moved(-1, axis)


@schedule_rule("Standardize", epilogue=True)
def _standardize(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    x, y = s.dense(s.view(node.operands[0])), View.allocate(FLOAT32, expr.output.sizes)
    tasks, sizes = by_rows(s, x.size, math.prod(x.shape[node.attrs["axis"] :]), work=4)
    shape = sizes["rows"], sizes["columns"]
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    kernel, arguments = fused_kernel("standardize", expr, operands, own, LANES=s.target.lanes)
    s.launch(kernel, tasks, {**arguments, **sizes, **node.attrs, "x": x, "y": y})
    return y
