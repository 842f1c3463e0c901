"""Attention for open sizes. Its decomposition needs fixed ones, for its constant masks."""

import math
from typing import Any

from nnkit.formats.circle.write.open_sizes import OpenTracer, opened, original
from nnkit.formats.circle.write.writer import Writer, rule
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.graph.types import BOOL
from nnkit.ops.attention import after, capped, grouped_product, merge_heads, scores_of, split_heads
from nnkit.ops.spelled import filled


@rule("Attention")
def _attention(w: Writer, y: Tensor, *operands: Tensor | None, **attrs: Any) -> list[Tensor] | None:
    if all(x.is_static for x in w.node.operands):
        return None
    given: list[Any] = [x and opened(x) for x in (*operands, None, None, None, None)]
    q, k, v, mask, past_key, past_value, lengths = given[:7]
    windowed = max(attrs["left_window_size"], attrs["right_window_size"]) >= 0
    if lengths or windowed or len(w.node.outputs) > 3:
        raise Unknown
    t = OpenTracer(w)
    keys = after(t, past_key, split_heads(t, k, attrs["kv_num_heads"]))
    values = after(t, past_value, split_heads(t, v, attrs["kv_num_heads"]))
    raw = scores_of(t, split_heads(t, q, attrs["q_num_heads"]), keys, attrs["scale"])
    scores, never = capped(t, raw, attrs["softcap"]), t.like(-math.inf, q)
    if mask and mask.type == BOOL:
        scores = t.op("Where", mask, scores, never)
    elif mask:
        scores = t.op("Add", scores, t.cast(mask, q.type))
    if attrs["is_causal"]:
        earlier = t.ints(past_key.dims[2] if past_key else 0)
        seen = t.op("Trilu", filled(t, scores.dims[2:], True, BOOL), earlier, upper=0)
        scores = t.op("Where", seen, scores, never)
    weights = t.op("Softmax", scores)
    if mask:  # a query that sees no key gives zeros
        blind = t.op("ReduceMin", t.op("Equal", scores, never), t.ints([-1]))
        weights = t.op("Where", blind, t.like(0, q), weights)
    found = grouped_product(t, weights, t.cast(values, q.type))
    return [*map(original, (found if q.rank == 4 else merge_heads(t, found), keys, values))]
