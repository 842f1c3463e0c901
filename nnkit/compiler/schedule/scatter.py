"""Scatter: a copy of the data, which one launch then updates in place."""

import math

from nnkit.compiler.schedule.cpu.argmax_topk_cumsum import has_c_arithmetic
from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import c_type
from nnkit.compiler.schedule.movement import is_plain
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import smaller
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.support.arithmetic import ceil_div

WIDTH = 1024  # columns of a slice that stay with one task

COMBINERS = {
    "none": "REPLACE",
    "add": "SUM",
    "mul": "PRODUCT",
    "max": "MAXIMUM_OF_SCALARS",
    "min": "MINIMUM_OF_SCALARS",
}


def _can_scatter(node: Node) -> bool:
    reduction = node.attrs["reduction"]
    fits = is_plain(node) if reduction == "none" else has_c_arithmetic(node)
    return fits and reduction in COMBINERS and node.operands[1].type.kind in "iu"


def scatter_defines(node: Node) -> dict[str, object]:
    (x, indices, _), reduction = node.operands, node.attrs["reduction"]
    element = f"u{8 * x.type.itemsize}" if reduction == "none" else c_type(x.type)
    return {"ELEMENT": element, "INDEX": c_type(indices.type), "COMBINE": COMBINERS[reduction]}


@schedule_rule("ScatterND", when=_can_scatter)
def _scatter(s: Scheduler, node: Node) -> View:
    """Copy the data, and update the copy with `source/cpu/scatter.cl`."""
    x, indices, updates = map(s.view, node.operands)
    if not updates.size:
        return x
    batch, parts = node.attrs["batch_dims"], indices.shape[-1]
    count, piece = math.prod(indices.shape[batch:-1]), math.prod(x.shape[batch + parts :])
    cells = math.prod(x.shape[:batch]) * ceil_div(piece, WIDTH)
    block = s.target.block(cells, count * (20 + smaller(piece, WIDTH)))
    y = s.copy(x, View.allocate(x.dtype, x.shape))
    arguments = {
        "updates": s.dense(updates),
        "indices": s.dense(indices),
        "y": y,
        "fault": s.add_bounds_check(node.attrs["negative"]),
        "sizes": list(x.shape[batch:][:parts]),
        "parts": parts,
        "negative": node.attrs["negative"],
        "count": count,
        "slice": piece,
        "width": WIDTH,
        "cells": cells,
        "block_cells": block,
    }
    kernel = Kernel("scatter", as_defines(LANES=1, **scatter_defines(node)))
    s.launch(kernel, ceil_div(cells, block), arguments)
    return y
