"""The com.microsoft attention operators, as onnxruntime's CPU kernels compute them."""

from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, differ, product, unknown
from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.sizes.symint import larger
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    broadcasts_to,
    first_operands,
    has_length,
    has_rank,
    has_shape,
    is_single,
    one_of,
    replaced,
)
from nnkit.ops.core.composite import positions
from nnkit.ops.core.registry import REQUIRED, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.nn.attention import (
    after,
    as_bias,
    attended,
    attention_macs,
    by_batch,
    capped,
    check_rotation,
    grouped_product,
    head_dims,
    merge_heads,
    merged,
    rotary_embedding,
    rotate,
    scores_of,
    share,
    split_heads,
    window,
)
from nnkit.ops.nn.cache import checked_range
from nnkit.support.errors import NotSupported, RuleError

_LOWEST = float(np.finfo(FLOAT32).min)

# A scale of 0 stands for 1 / sqrt(head size).
_MASKED = {"num_heads": REQUIRED, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}


def _check_padding(mask: Tensor | None, scores: Shape) -> None:
    """The mask has a flag for each key, or else holds the ends, and perhaps the starts, of runs."""
    if mask is None or mask.shape is None:
        return
    batch, _, queries, keys = scores
    if mask.rank == 4:
        raise NotSupported("is not supported with a mask of rank 4")
    if len(has_rank(mask, "the mask", 1, 3)) > 1:
        broadcasts_to(mask, "the mask", (batch, keys) if mask.rank == 2 else (batch, queries, keys))
    elif all(differ(mask.dims[0], size) for size in (batch, 2 * batch, 3 * batch + 2)):
        has_shape(mask, "the mask", (batch,))


def _unpadded(t: Tracer, mask: Tensor, batch: int, keys: int) -> list[Tensor]:
    if mask.rank > 1:
        return [t.op("Greater", t.unsqueeze(mask, *range(1, 5 - mask.rank)), t.like(0, mask))]
    seen = [t.op("Less", positions(t, keys), by_batch(t, t.slice(mask, 0, 0, batch)))]
    if mask.size > batch:  # it has the starts too
        starts = by_batch(t, t.slice(mask, 0, batch, 2 * batch))
        seen.append(t.op("GreaterOrEqual", positions(t, keys), starts))
    return seen


def _projected_dims(q: Tensor, k: Tensor | None, v: Tensor | None, heads: int) -> list[Shape]:
    """The query, the key and the value. The last ones may be packed into the one before them."""
    at_least("num_heads", [heads], 1)
    if k is None and v is not None:
        raise RuleError("operand-count", "has a value but no key")
    if k is None:
        batch, length, _, _, size = has_rank(q, "the packed query", 5, 5)
        has_shape(q, "the packed query", (batch, length, heads, 3, size))
        return [(batch, heads, length, size)] * 3
    has_rank(q, "the query", 3, 3)
    if v is None:
        batch, length, _, _, size = has_rank(k, "the packed key", 5, 5)
        has_shape(k, "the packed key", (batch, length, heads, 2, size))
        return [head_dims(q, "the query", heads), *[(batch, heads, length, size)] * 2]
    has_rank(v, "the value", k.rank, k.rank)
    roles = ("the query", "the key", "the value")
    return [head_dims(x, role, heads) for x, role in zip((q, k, v), roles, strict=True)]


def _multi_head_shapes(*operands: Tensor | None, num_heads: int, **_: Any) -> list[Shape]:
    q, k, v, _bias, _mask, _extra, *past = first_operands(operands, 8)
    queries, keys, values = _projected_dims(q, k, v, num_heads)
    return attended(queries, keys, values, past)


@define("microsoft.MultiHeadAttention", "F F? F? F? int? F? F? F? -> F F? F?", attrs=_MASKED)
def multi_head_attention(*operands: Tensor | None, **attrs: Any) -> list[Shape]:
    """The operands: query, key, value, their bias, a padding mask, the scores' bias, the past."""
    bias, mask, extra = first_operands(operands[3:], 3)
    y, keys, values, scores = _multi_head_shapes(*operands, **attrs)
    has_shape(bias, "the bias", (y[1] * (2 * keys[3] + values[3]),))
    _check_padding(mask, scores)
    broadcasts_to(extra, "the attention bias", scores)
    return [merged(y), keys, values]


@multi_head_attention.cost
def _multi_head_macs(y: Tensor, *operands: Tensor | None, **attrs: Any) -> Dim:
    return attention_macs(_multi_head_shapes(*operands, **attrs))


def _projected(t: Tracer, *operands: Tensor | None, heads: int) -> list[Tensor]:
    """The query, the key and the value by head, with their biases."""
    *given, bias = first_operands(operands, 4)
    *parts, last = filter(None, given)
    biased = 1 if last.rank == 4 else 3  # keys and values that come by head have had theirs
    if last.rank == 5:
        batch, length, _, count, size = last.sizes
        parts += [t.reshape(x, [batch, length, heads * size]) for x in t.split(last, 3, count)]
    else:
        parts.append(last)
    start = 0
    for position in range(biased if bias else 0):
        end = start + parts[position].sizes[2]
        parts[position], start = t.op("Add", parts[position], t.slice(bias, 0, start, end)), end
    return [split_heads(t, x, heads) for x in parts]


@multi_head_attention.decomposition
def _multi_head_attention(t: Tracer, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    mask, extra, past_key, past_value = first_operands(operands[4:], 4)
    q, k, v = _projected(t, *operands, heads=attrs["num_heads"])
    keys, values = after(t, past_key, k), after(t, past_value, v)
    scores = scores_of(t, q, keys, attrs["scale"] or None)
    batch, _, queries, total = scores.sizes
    bias = mask and as_bias(t, _unpadded(t, mask, batch, total), q, attrs["mask_filter_value"])
    if attrs["unidirectional"]:  # the last query sees every key, however many new ones there are
        rows = positions(t, queries, 1)
        own = t.op("Add", rows, t.ints(total - k.sizes[2]))
        places = t.op("Where", t.op("Less", rows, t.ints(queries - 1)), own, t.ints(total))
        (earlier,) = window(t, places, total, -1, 0)
        bias = t.op("Where", earlier, bias or t.like(0, q), t.like(_LOWEST, q))
    for term in filter(None, (extra, bias)):
        scores = t.op("Add", scores, term)
    return [merge_heads(t, t.op("MatMul", t.op("Softmax", scores), values)), keys, values]


def _widths(joined: Tensor, sizes: tuple[int, ...] | None) -> Shape:
    features = has_rank(joined, "the input", 3, 3)[2]
    if sizes is None:
        return (share(features, 3, "the weights have {} columns, which do not make {} parts"),) * 3
    has_length("qkv_hidden_sizes", sizes, 3)
    at_least("qkv_hidden_sizes", sizes, 1)
    agree(features, sum(sizes), "the weights have {} columns, and qkv_hidden_sizes adds up to {}")
    return sizes


def _as_multi_head(*operands: Tensor | None, sizes: tuple[int, ...] | None) -> list[Tensor | None]:
    """The shapes of a microsoft.Attention's operands as MultiHeadAttention would take them."""
    joined, mask, past, extra = first_operands(operands, 4)
    parts = [Tensor(shape=(*joined.dims[:2], width)) for width in _widths(joined, sizes)]
    if past is not None:
        has_shape(past, "the past", (2, *has_rank(past, "the past", 5, 5)[1:]))
    return [*parts, None, mask, extra, *[past and Tensor(shape=past.dims[1:])] * 2]


@define("microsoft.Attention", "F int? F? F? -> F F?", attrs=_MASKED)
def joined_attention(
    *operands: Tensor | None, qkv_hidden_sizes: tuple[int, ...] | None = None, **attrs: Any
) -> list[Shape]:
    """com.microsoft's Attention, from its projection on: query, key and value side by side.

    The other operands: a padding mask, the past keys stacked on the values, and the scores' bias.
    """
    shapes: Any = multi_head_attention.rule(
        *_as_multi_head(*operands, sizes=qkv_hidden_sizes), **attrs
    )
    y, keys, values = shapes
    return [y] if differ(keys[3], values[3]) else [y, (2, *keys)]


@joined_attention.cost
def _joined_macs(y: Tensor, *operands: Tensor | None, **attrs: Any) -> Dim:
    return _multi_head_macs(y, *_as_multi_head(*operands, sizes=attrs["qkv_hidden_sizes"]), **attrs)


@joined_attention.decomposition
def _joined_attention(t: Tracer, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    joined, mask, past, extra = first_operands(operands, 4)
    widths = Tensor.of(_widths(joined, attrs.pop("qkv_hidden_sizes")), INT64)
    parts = t.emit("Split", [joined, widths], {"axis": 2, "num_outputs": 3}, 3)
    earlier = [t.reshape(half, past.sizes[1:]) for half in t.split(past, 0, 2)] if past else []
    y, keys, values = t.emit(
        "microsoft.MultiHeadAttention", [*parts, None, mask, extra, *earlier], attrs, 3
    )
    return [y, t.op("Stack", keys, values)] if keys.shape == values.shape else [y]


def _grouped_shapes(*operands: Tensor | None, **attrs: Any) -> list[Shape]:
    q, k, v, past_key, past_value, _, total = first_operands(operands, 7)
    heads, groups = attrs["num_heads"], attrs["kv_num_heads"]
    at_least("numbers of heads", [heads, groups], 1)
    has_rank(q, "the query", 3, 3)
    if (k is None) != (v is None):
        raise RuleError("operand-count", "has only one of the key and the value")
    if k is None:
        batch, _, length, size = head_dims(q, "the packed query", heads + 2 * groups)
        parts: list[Shape] = [(batch, count, length, size) for count in (heads, groups, groups)]
    else:
        parts = [head_dims(q, "the query", heads)]
        for x, role in ((k, "the key"), (v, "the value")):
            has_rank(x, role, 3, 3)
            parts.append(head_dims(x, role, groups))
    y, keys, values, scores = attended(parts[0], parts[1], parts[2], [past_key, past_value])
    if differ(y[2], parts[1][2]):
        raise NotSupported("is supported only with as many new keys as queries")
    is_single(total, "the total length")
    (length,) = total.values()
    room = _longest(length, past_key.dims[2] if past_key else 0, y[2])
    return [y, replaced(keys, 2, room), replaced(values, 2, room), replaced(scores, 3, length)]


def _longest(total: Dim, past: Dim, new: Dim) -> Dim:
    """The cache's length after the call. It keeps any spare room that it came with."""
    if isinstance(total, int) and isinstance(new, int):
        at_least("total length", [total], new, "operand-value")
    if isinstance(total, int) and isinstance(past, int):
        return larger(total, past)
    return total if total in (past, past + new) or past == 0 else unknown()


@define("microsoft.GroupQueryAttention", "F F? F? F? F? int int! F? F? int? F? F? -> F F? F?")
def group_query_attention(
    *operands: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> list[Shape]:
    """Attention over a cache that each batch entry has filled to its own length.

    The operands: query, key, value, past key, past value, each entry's last position, the longest
    length, the cosine and sine tables, positions to rotate by, the scores' bias, and a score for
    each head that joins its softmax but has no value.
    """
    lasts, _, cos, sin, places, extra, sink = first_operands(operands[5:], 7)
    one_of("causal", causal, (0, 1))
    if local_window_size != -1:
        at_least("local_window_size", [local_window_size], 1)
        one_of("causal", causal, (1,))
    shapes = _grouped_shapes(*operands, num_heads=num_heads, kv_num_heads=kv_num_heads)
    y, keys, values, scores = shapes
    agree(y[0], product(lasts.dims), "the batch is {}, and there are {} sequence lengths")
    if do_rotary == 1:
        if cos is None or sin is None:
            raise RuleError("operand-count", "has do_rotary set, and lacks a table for it")
        check_rotation(keys[3], has_rank(cos, "the cosine table", 2, 2)[1])
        has_shape(sin, "the sine table", cos.dims)
        if places is not None:
            has_rank(places, "the tensor of positions", 2, 2)
            broadcasts_to(places, "the tensor of positions", (y[0], y[2]))
    if extra is not None:
        columns = has_rank(extra, "the attention bias", 4, 4)[3]
        spare = isinstance(columns, int) and isinstance(scores[3], int) and columns > scores[3]
        broadcasts_to(
            extra, "the attention bias", replaced(scores, 3, columns) if spare else scores
        )
    has_shape(sink, "the head sink", (num_heads,))
    return [merged(y), keys, values]


@group_query_attention.cost
def _grouped_macs(y: Tensor, *operands: Tensor | None, **attrs: Any) -> Dim:
    return attention_macs(_grouped_shapes(*operands, **attrs))


def _cached(t: Tracer, past: Tensor | None, new: Tensor, starts: Tensor, longest: int) -> Tensor:
    """Each entry's past up to its start, then what is new, then zeros."""
    past = past or t.fill([*new.sizes[:2], 0, new.sizes[3]], 0, new.type)
    return t.op("UpdateCache", past, new, starts, t.ints(longest), axis=2, mode="truncating")


def _softmax_with(t: Tracer, scores: Tensor, sink: Tensor | None) -> Tensor:
    if sink is None:
        return t.op("Softmax", scores)
    column = t.op("Expand", t.reshape(sink, [-1, 1, 1]), t.ints([*scores.sizes[:3], 1]))
    return t.slice(t.op("Softmax", t.op("Concat", scores, column, axis=3)), 3, 0, -1)


@group_query_attention.decomposition
def _group_query_attention(t: Tracer, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    q, k, v, past_key, past_value, lasts, total = first_operands(operands, 7)
    cos, sin, turns, extra, sink = first_operands(operands[7:], 5)
    counts = [attrs["num_heads"], attrs["kv_num_heads"], attrs["kv_num_heads"]]
    if k is None:
        packed = [split_heads(t, q, sum(counts)), t.ints(counts)]
        q, k, v = t.emit("Split", packed, {"axis": 1, "num_outputs": 3}, 3)
    q, k, v = (split_heads(t, x, count) for x, count in zip((q, k, v), counts, strict=True))
    (longest,), length, kept = total.numbers(), q.sizes[2], past_key.sizes[2] if past_key else 0
    ends = t.op("Add", checked_range(t, by_batch(t, lasts), longest), t.ints(1))
    if longest == length:  # a first prompt, whose shorter entries are padded on the right
        starts = t.fill(ends.sizes, 0, INT64)
    else:
        starts = checked_range(t, t.op("Sub", ends, t.ints(length)), kept + 1)
    places = t.op("Add", positions(t, length, 1), starts)
    if attrs["do_rotary"] == 1:
        if turns is None:
            turns = t.reshape(places, [places.sizes[0], length])
        elif longest == length:  # a first prompt counts on from the very first position
            turns = t.op("Add", t.slice(t.reshape(turns, [1, -1]), 1, 0, 1), positions(t, length))
        rows = t.unsqueeze(turns, 1)
        cos, sin = (t.op("Gather", table, rows, negative=0) for table in (cos, sin))
        q, k = (rotate(t, x, cos, sin, attrs["rotary_interleaved"] == 1) for x in (q, k))
    keys = _cached(t, past_key, k, starts, longest)
    values = _cached(t, past_value, v, starts, longest)

    scores = scores_of(t, q, t.slice(keys, 2, 0, longest), attrs["scale"] or None)
    scores = capped(t, scores, attrs["softcap"])
    scores = t.op("Add", scores, t.slice(extra, 3, 0, longest)) if extra else scores
    last = t.op(
        "Min", places, t.op("Sub", ends, t.ints(1))
    )  # padding sees what the last token does
    seen = window(t, last, longest, attrs["local_window_size"] - 1, 0)
    bias = as_bias(t, seen if attrs["causal"] else [t.op("Less", positions(t, longest), ends)], q)
    sink = t.like(0, q) if sink is None and attrs["smooth_softmax"] == 1 else sink
    weights = _softmax_with(t, t.op("Add", scores, bias), sink)
    y = grouped_product(t, weights, t.slice(values, 2, 0, longest))
    return [merge_heads(t, y), keys, values]


def _as_standard(x: Tensor, cos: Tensor, attrs: dict[str, Any]) -> dict[str, Any]:
    """Without rotary_embedding_dim, the tables' width gives the size of a head."""
    if x.rank != 3 or attrs["rotary_embedding_dim"]:
        return attrs
    size = 2 * has_rank(cos, "the cosine table", 2, 2)[1]
    heads = share(x.dims[2], size, "the input has {} features, which do not make heads of {}")
    return {**attrs, "num_heads": attrs["num_heads"] or Tensor(shape=(heads,)).size}


@define("microsoft.RotaryEmbedding", "F int F F -> F", attrs=rotary_embedding.attrs)
def offset_rotary_embedding(
    x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, **attrs: Any
) -> Any:
    """com.microsoft's RotaryEmbedding, where a lone position is that of the first token."""
    if places.rank < 2:
        is_single(places, "a tensor of positions of rank 0 or 1")
        places = Tensor(shape=(1, 1))
    return rotary_embedding.rule(x, cos, sin, places, **_as_standard(x, cos, attrs))


@offset_rotary_embedding.decomposition
def _offset_rotary_embedding(
    t: Tracer, x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, **attrs: Any
) -> Tensor:
    if places.rank < 2:
        places = t.op("Add", by_batch(t, places, 2), positions(t, x.sizes[-2]))
    return t.op("RotaryEmbedding", x, cos, sin, places, **_as_standard(x, cos, attrs))
