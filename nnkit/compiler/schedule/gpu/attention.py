"""Attention in one kernel. See `source/gpu/attention.cl`."""

import math
from typing import NamedTuple

from nnkit.compiler.schedule.cpu.attention import allocate_result, attention_arguments, masking_of
from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.gpu.scheduler import gpu_rule
from nnkit.compiler.schedule.gpu.tiles import choose_tile, shape_name
from nnkit.compiler.schedule.gpu.workgroup import task_spans
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import typical
from nnkit.kernels.buffer import View
from nnkit.support.arithmetic import ceil_div

MAX_LONE_QUERIES = 3  # up to so many, a work-group takes only one
COLUMNS = 64, 128  # of the results, for one work-group


class AttentionTile(NamedTuple):
    """The queries of a work-group and its block of keys, and each item's share of both."""

    queries: int
    keys: int
    item_queries: int
    item_keys: int

    @property
    def items_across(self) -> int:
        return self.keys // self.item_keys

    @property
    def items(self) -> int:
        return self.queries // self.item_queries * self.items_across


# The first of each is the default.
TILES = (
    AttentionTile(16, 64, 2, 4),
    AttentionTile(32, 32, 4, 2),
    AttentionTile(8, 64, 1, 2),
    AttentionTile(16, 32, 1, 2),
)
LONE_TILES = (AttentionTile(1, 128, 1, 1), AttentionTile(1, 128, 1, 2), AttentionTile(1, 64, 1, 1))


@gpu_rule("FusedAttention")
def _attend(s: Scheduler, node: Node, _: FusedExpr) -> View:
    (q, k, v), y = (s.view(x) for x in node.operands[:3]), allocate_result(node)
    (queries, head_size), (keys, columns) = q.shape[-2:], v.shape[-2:]
    (expr, masks, frame), heads = masking_of(node), math.prod(node.attrs["heads"])
    tiles = LONE_TILES if typical(queries) <= MAX_LONE_QUERIES else TILES
    work = f"attention {shape_name(heads, queries, keys, head_size, columns)}"
    tile, choice = choose_tile(s.target, work, tiles, tiles[0])
    width = max(COLUMNS[typical(columns) > COLUMNS[0]], tile.items_across)
    kernel, arguments = fused_kernel(
        "gpu/attention",
        expr,
        [s.view(x).broadcast(frame) for x in masks],
        [View(y.buffer, FLOAT32, frame, (0,) * len(frame))],  # the scores; only their shape counts
        LANES=1,
        TILE_QUERIES=tile.queries,
        TILE_COLUMNS=width,
        ITEMS_ACROSS=tile.items_across,
        ITEM_QUERIES=tile.item_queries,
        ITEM_KEYS=tile.item_keys,
    )
    tasks = heads * ceil_div(queries, tile.queries) * ceil_div(columns, width)
    arguments |= attention_arguments(node, q, k, v, y)
    for first, end in task_spans(s.target, tasks, tile.queries * keys * (head_size + width)):
        s.launch(kernel, end - first, {**arguments, "skipped": first}, tile.items, choice)
    return y
