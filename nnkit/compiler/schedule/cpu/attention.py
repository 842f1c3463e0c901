"""Attention in one launch. See `source/cpu/attention.cl`."""

import math
from typing import Any

import numpy as np

from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View, merged_axes
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.arithmetic import ceil_div

MAX_LONE_QUERIES = 3  # up to so many are faster one at a time than in the lanes of a vector


def _layout(view: View) -> list[int]:
    """The table of `source/include/layout.h` for one tensor."""
    outer = merged_axes(view.shape[:-2], [view.strides[:-2]])
    sizes, strides = [size for size, _ in outer], [step for _, (step,) in outer]
    return [len(outer), *sizes, *view.strides[-2:], *strides]


def _by_key(s: Scheduler, mask: Tensor) -> View:
    """The mask as [..., keys, queries], with the queries contiguous."""
    *heads, queries, keys = mask.sizes
    if mask.constant and mask.is_fixed and min(queries, keys) > 1:
        key, shape = f"{mask.constant.key} by key", (*heads, keys, queries)
        return s.derived(key, FLOAT32, shape, lambda to: np.copyto(to, mask.data.swapaxes(-1, -2)))
    view = s.view(mask).moved(-1, -2)
    return s.lines(view, view.shape, broadcast=True)


def _value_vectors(target: DeviceTraits, columns: int, most: int) -> int:
    """The width of the tile of values, in vectors: the widest among those that waste least."""
    vectors = ceil_div(typical(columns), target.lanes)
    return min(range(most, 0, -1), key=lambda n: ceil_div(vectors, n) * max(n, 1.5))


def _tiles(target: DeviceTraits, queries: int, columns: int) -> dict[str, int]:
    """The tile sizes that fit the target's registers."""
    roomy = target.registers > 16
    value_vectors = _value_vectors(target, columns, 4 if roomy else 3)
    tall = value_vectors <= (3 if roomy else 1)
    return {
        "QUERY_VECTORS": 1 if target.lanes >= max(typical(queries), 8) else 2,
        "TILE_KEYS": 8 if roomy else 6,
        "TILE_QUERIES": 8 if tall else 4,
        "VALUE_VECTORS": value_vectors,
    }


def allocate_result(node: Node) -> View:
    """Room for the result, with its axis of queries where the node wants that in memory."""
    *stored, queries, columns = node.outputs[0].sizes
    stored.append(columns)
    stored.insert(node.attrs["queries_at"] % (len(stored) + 1), queries)
    return View.allocate(FLOAT32, stored).moved(node.attrs["queries_at"], -2)


def masking_of(node: Node) -> tuple[FusedExpr, list[Tensor], tuple[int, ...]]:
    """What is applied to the scores, the operands of that, and the shape that it sees."""
    masking = node.attrs["masking"]
    expr = FusedExpr(masking.nodes, masking.inputs[0])
    given = dict(zip(masking.inputs[1:], node.operands[3:], strict=True))
    return expr, [given[x] for x in expr.operands], masking.inputs[0].sizes


def attention_arguments(node: Node, q: View, k: View, v: View, y: View) -> dict[str, Any]:
    """What every attention kernel takes."""
    views = {"q": q, "k": k, "v": v, "y": y}
    sizes = zip(
        ("queries", "head_size", "keys", "columns"), (*q.shape[-2:], *v.shape[-2:]), strict=True
    )
    return {
        **views,
        **{f"{role}_layout": _layout(view) for role, view in views.items()},
        **dict(sizes),
        "scale": node.attrs["scale"],
        "guard": node.attrs["guard"],
    }


@schedule_rule("FusedAttention")
def _attend(s: Scheduler, node: Node) -> View:
    (q, k, v), y = (s.view(x) for x in node.operands[:3]), allocate_result(node)
    (queries, head_size), (keys, columns) = q.shape[-2:], v.shape[-2:]
    (expr, masks, frame), heads = masking_of(node), math.prod(node.attrs["heads"])
    sizes: dict[str, int] = {}
    if queries <= MAX_LONE_QUERIES:
        name, k = "attention_row", s.lines(k, k.shape)
        operands = [s.lines(s.view(x), x.sizes, broadcast=True) for x in masks]
        tiles = {"VALUE_VECTORS": _value_vectors(s.target, columns, 4)}
        block = s.target.block(heads * queries, keys * (10 + (head_size + columns) // 2))
        sizes |= {"rows": heads * queries, "block_rows": block}
        tasks = ceil_div(heads * queries, block)
    else:
        name, frame = "attention", (*frame[:-2], keys, queries)
        operands, tiles = [_by_key(s, x) for x in masks], _tiles(s.target, queries, columns)
        tasks = heads * ceil_div(queries, tiles["QUERY_VECTORS"] * s.target.lanes)

    scores = View(y.buffer, FLOAT32, frame, (0,) * len(frame))  # only its shape counts
    operands = [view.broadcast(frame) for view in operands]
    kernel, arguments = fused_kernel(name, expr, operands, [scores], LANES=s.target.lanes, **tiles)
    arguments |= attention_arguments(node, s.lines(q, q.shape), k, s.lines(v, v.shape), y)
    s.launch(kernel, tasks, {**arguments, **sizes})
    return y
