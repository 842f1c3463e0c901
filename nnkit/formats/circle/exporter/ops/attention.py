"""Export Attention, with dynamic dimensions too.

Kernels turn -inf into the lowest float, so the masks must tell which queries see no key.
"""

import math
from functools import partial, reduce
from typing import Any

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.formats.dynamic_shapes import DynamicTracer, original, with_dynamic_sizes
from nnkit.graph.dims import differ
from nnkit.graph.dtypes import BOOL, INT32
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.composite import positions
from nnkit.ops.nn.attention import (
    after,
    capped,
    grouped_product,
    merge_heads,
    scores_of,
    split_heads,
)


def _position_masks(
    t: DynamicTracer,
    scores: Tensor,
    past: Tensor | None,
    lengths: Tensor | None,
    attrs: dict[str, Any],
) -> list[Tensor]:
    """The conditions on a key's position, each shaped to broadcast against the scores."""
    queries, keys = scores.dims[2:]
    places, found = t.cast(positions(t, keys), INT32), []
    start = t.cast(t.ints(past.dims[2] if past else 0), INT32)
    if lengths is not None:
        ends = t.reshape(t.cast(lengths, INT32), [-1, 1, 1, 1])
        start = t.op("Sub", ends, t.cast(t.ints(queries), INT32))
        found.append(t.op("Less", places, ends))
    right = 0 if attrs["is_causal"] else attrs["right_window_size"]
    for op, sign, reach in (
        ("LessOrEqual", 1, right),
        ("GreaterOrEqual", -1, attrs["left_window_size"]),
    ):
        if reach >= 0:
            own = t.op("Add", t.cast(positions(t, queries, 1), INT32), start)
            ahead = t.op("Sub", places, own)
            found.append(t.op(op, ahead, t.like(sign * min(reach, 2**31 - 1), ahead)))
    return found


@rule("Attention")
def _attention(
    w: CircleExporter, y: Tensor, *operands: Tensor | None, **attrs: Any
) -> list[Tensor] | None:
    if any(x.quant for x in w.node.operands):
        return None
    given = [x and with_dynamic_sizes(x) for x in operands]
    q, k, v, mask, past_key, past_value, lengths = first_operands(given, 7)
    t, never = DynamicTracer(w), w.like(-math.inf, q)
    keys = after(t, past_key, split_heads(t, k, attrs["kv_num_heads"]))
    values = after(t, past_value, split_heads(t, v, attrs["kv_num_heads"]))
    queries = split_heads(t, q, attrs["q_num_heads"])
    if attrs["scale"] is None and not isinstance(queries.dims[3], int):
        raise Unknown  # the scale follows from the heads' size
    raw = scores_of(t, queries, keys, attrs["scale"])
    scores = bounded = capped(t, raw, attrs["softcap"])
    limits = _position_masks(t, raw, past_key, lengths, attrs)
    seen = [*limits]
    if mask is not None:
        mask = mask if mask.type == BOOL else t.cast(mask, q.type)
        # A mask may stop short of the keys. If those are dynamic, only a padded cache says so.
        if mask.rank and (lengths or differ(mask.dims[-1], raw.dims[3])):
            pads = t.ints([0, raw.dims[3] - mask.dims[-1]])
            mask = t.op("Pad", mask, pads, None if mask.type == BOOL else never, t.ints([-1]))
        seen.append(mask if mask.type == BOOL else t.op("NotEqual", mask, never))
        if mask.type == BOOL:
            limits.append(mask)
        else:
            scores = t.op("Add", scores, mask)
    if limits:
        scores = t.op("Where", reduce(partial(t.op, "And"), limits), scores, never)
    weights = t.op("Softmax", scores)
    if seen:
        visible = reduce(partial(t.op, "And"), seen)
        sees_a_key = t.op("ReduceMax", visible, t.ints([-1])) if visible.rank else visible
        if sees_a_key.constant is None or not sees_a_key.data.all():
            weights = t.op("Where", sees_a_key, weights, t.like(0, q))
    found = grouped_product(t, weights, t.cast(values, q.type))
    shown = (raw, bounded, scores, weights)[attrs["qk_matmul_output_mode"]]
    return [*map(original, (found if q.rank == 4 else merge_heads(t, found), keys, values, shown))]
