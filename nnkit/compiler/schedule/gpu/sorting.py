"""TopK and Scatter, which both come down to a stable sort. See `source/gpu/merge.cl`."""

import math
from typing import NamedTuple

import numpy as np

from nnkit.compiler.schedule.cpu.argmax_topk_cumsum import as_lines
from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.gpu.scheduler import NARROW_BELOW, gpu_rule
from nnkit.compiler.schedule.gpu.workgroup import serial_spans
from nnkit.compiler.schedule.scatter import scatter_defines
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.dtypes import FLOAT32, INT32, INT64
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import is_dynamic, larger, smaller
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.support.arithmetic import ceil_div

WAYS = 16  # runs that one pass merges
MIN_DYNAMIC_LENGTH = WAYS**3  # a dynamic length gets the passes for this, so that few plans do


class _Entries(NamedTuple):
    """Unsigned keys, and the position that each has come from. Both are [line][entry]."""

    keys: View
    positions: View

    @classmethod
    def allocate(cls, lines: int, length: int, wide_keys: bool) -> "_Entries":
        keys = View.allocate(np.dtype("u8" if wide_keys else "u4"), (lines, length))
        return cls(keys, View.allocate(INT32 if length < NARROW_BELOW else INT64, keys.shape))

    def kernel(self, name: str, **defines: object) -> Kernel:
        types = {"KEY": c_type(self.keys.dtype), "POSITION": c_type(self.positions.dtype)}
        return Kernel(name, as_defines(LANES=1, **types, **defines))


def _sort(s: Scheduler, entries: _Entries, count: int) -> _Entries:
    """The `count` entries of each line that have the least keys, in order."""
    lines, length = entries.keys.shape
    covered = larger(length, MIN_DYNAMIC_LENGTH) if is_dynamic(length) else length
    span, kept = 1, 1
    while span < covered:
        runs, merged_kept = ceil_div(length, span), smaller(span * WAYS, count)
        shape = (lines, ceil_div(length, span * WAYS) * merged_kept)
        merged = _Entries(*(View.allocate(view.dtype, shape) for view in entries))
        views = {"merged_keys": merged.keys, "merged_positions": merged.positions}
        sizes = {"length": length, "span": span, "runs": runs, "kept": kept}
        arguments = {**entries._asdict(), **views, **sizes, "merged_kept": merged_kept}
        s.launch(entries.kernel("gpu/merge", WAYS=WAYS), lines * runs * kept, arguments)
        entries, span, kept = merged, span * WAYS, merged_kept
    return entries


@gpu_rule("TopK")
def _top_k(s: Scheduler, node: Node, _: FusedExpr) -> list[View]:
    axis, shape = node.attrs["axis"], node.outputs[0].sizes
    x = as_lines(s, s.view(node.operands[0]), axis)
    (rows, length, columns), bits = x.shape, 8 * x.dtype.itemsize
    of_x = {"x": x, "strides": list(x.strides), "columns": columns}

    entries = _Entries.allocate(rows * columns, length, wide_keys=bits > 32)
    sign = f"(KEY){0 if x.dtype.kind == 'u' else 1 << (bits - 1):#x}UL"
    kernel = entries.kernel(
        "gpu/top_keys", ELEMENT=f"u{bits}", SIGN=sign, IS_FLOAT=x.dtype == FLOAT32
    )
    order = {"length": length, "largest": int(bool(node.attrs["largest"]))}
    s.launch(kernel, x.size, {**of_x, **entries._asdict(), **order})

    best = {"sorted": _sort(s, entries, shape[axis]).positions, "count": shape[axis]}
    y, positions = View.allocate(x.dtype, shape), View.allocate(INT64, shape)
    kernel = entries.kernel("gpu/top", ELEMENT=f"u{bits}")
    s.launch(kernel, y.size, {**of_x, **best, "y": y, "positions": positions})
    return [y, positions][: len(node.outputs)]


@gpu_rule("ScatterND")
def _scatter(s: Scheduler, node: Node, _: FusedExpr) -> View:
    """Copy the data, sort the updates by the slice that each is for, and apply them to the copy."""
    x, indices, updates = map(s.view, node.operands)
    if not updates.size:
        return x
    batch, parts = node.attrs["batch_dims"], indices.shape[-1]
    rows, piece = math.prod(indices.shape[:-1]), math.prod(x.shape[batch + parts :])
    indexing = {
        "indices": s.dense(indices),
        "sizes": list(x.shape[batch:][:parts]),
        "parts": parts,
        "negative": node.attrs["negative"],
    }
    entries = _Entries.allocate(1, rows, wide_keys=bool(x.size >= NARROW_BELOW))
    kernel = entries.kernel("gpu/scatter_keys", INDEX=c_type(indices.dtype))
    count = math.prod(indices.shape[batch:-1])
    s.launch(kernel, rows, {**indexing, **entries._asdict(), "count": count})

    entries, y = _sort(s, entries, rows), s.copy(x, View.allocate(x.dtype, x.shape))
    views = {"updates": s.dense(updates), "y": y, "fault": s.add_bounds_check(indexing["negative"])}
    arguments = {**indexing, **entries._asdict(), **views, "slice": piece}
    replaces = node.attrs["reduction"] == "none"
    kernel = entries.kernel("gpu/scatter", REPLACES=replaces, **scatter_defines(node))
    for first, end in [(0, rows)] if replaces else serial_spans(rows):
        s.launch(kernel, (end - first) * piece, {**arguments, "first": first, "end": end})
    return y
