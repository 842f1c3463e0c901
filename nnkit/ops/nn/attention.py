"""Scaled dot-product attention and rotary embeddings.

Inside decompositions, queries, keys and values are [batch, heads, length, head size].
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from nnkit.graph.dims import Dim, Shape, exact_quotient, product
from nnkit.graph.dtypes import BOOL, INT64, DType, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    broadcasts_to,
    first_operands,
    has_rank,
    has_shape,
    one_of,
    replaced,
)
from nnkit.ops.core.composite import positions
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine
from nnkit.support.errors import RuleError

FARTHEST = 2**31 - 1  # no window reaches further


def share(total: Dim, parts: Dim, detail: str) -> Dim:
    """One of the equal parts. `detail` has two `{}`, for the total and for the number of parts."""
    if isinstance(total, int) and isinstance(parts, int) and (parts < 1 or total % parts):
        raise RuleError("shape", "has sizes that do not fit its heads", detail.format(total, parts))
    return exact_quotient(total, parts)


def head_dims(x: Tensor, role: str, heads: int | None) -> Shape:
    """[batch, heads, length, head size], also of a tensor that is [batch, length, features]."""
    if len(has_rank(x, role, 3, 4)) == 4:
        if heads:
            agree(x.dims[1], heads, f"{role} has {{}} heads, and the attribute says {{}}")
        return x.dims
    if not heads:
        raise RuleError("attribute", f"does not give the number of heads, and {role} has rank 3")
    size = share(x.dims[2], heads, f"{role} has {{}} features, which do not make {{}} heads")
    return x.dims[0], heads, x.dims[1], size


def attended(q: Shape, k: Shape, v: Shape, past: Sequence[Tensor | None] = ()) -> list[Shape]:
    """The shapes of the result, of the keys and the values with their past, and of the scores."""
    batch = agree(q[0], k[0], "the batch is {} in the query and {} in the key")
    batch = agree(batch, v[0], "the batch is {} in the query and {} in the value")
    groups = agree(k[1], v[1], "the key has {} heads and the value {}")
    share(q[1], groups, "the query's {} heads do not divide among the key's {}")
    size = agree(q[3], k[3], "a head has {} features in the query and {} in the key")
    total = agree(k[2], v[2], "there are {} keys and {} values")
    if any(past):
        past_key, past_value = past
        if past_key is None or past_value is None:
            raise RuleError("operand-count", "has only one of the past key and the past value")
        before = has_rank(past_key, "the past key", 4, 4)[2]
        has_shape(past_key, "the past key", (batch, groups, before, size))
        has_shape(past_value, "the past value", (batch, groups, before, v[3]))
        total = before + total
    rows, cached = (batch, q[1], q[2]), (batch, groups, total)
    return [(*rows, v[3]), (*cached, size), (*cached, v[3]), (*rows, total)]


def merged(shape: Shape) -> Shape:
    batch, heads, length, size = shape
    return batch, length, heads * size


def attention_macs(shapes: Sequence[Shape]) -> Dim:
    """Of the two products, given what `attended` found."""
    _, keys, values, scores = shapes
    return product(scores) * (keys[3] + values[3])


def split_heads(t: Tracer, x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    batch, length, features = x.sizes
    return t.transpose(t.reshape(x, [batch, length, heads, features // heads]), [0, 2, 1, 3])


def merge_heads(t: Tracer, x: Tensor) -> Tensor:
    batch, heads, length, size = x.sizes
    return t.reshape(t.transpose(x, [0, 2, 1, 3]), [batch, length, heads * size])


def after(t: Tracer, past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else t.op("Concat", past, x, axis=2)


def grouped_product(t: Tracer, a: Tensor, b: Tensor) -> Tensor:
    """a @ b, where each head of b serves a run of a's heads. Those become more rows."""
    (batch, heads, rows, depth), groups = a.sizes, b.sizes[1]
    if heads == groups:
        return t.op("MatMul", a, b)
    stacked = t.reshape(a, [batch, groups, heads // groups * rows, depth])
    return t.reshape(t.op("MatMul", stacked, b), [batch, heads, rows, b.sizes[3]])


def scores_of(t: Tracer, q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    scale = max(int(q.sizes[3]), 1) ** -0.5 if scale is None else scale
    return grouped_product(t, affine(t, q, scale, 0), t.transpose(k, [0, 1, 3, 2]))


def capped(t: Tracer, scores: Tensor, softcap: float) -> Tensor:
    if softcap <= 0:
        return scores
    return affine(t, t.op("Tanh", affine(t, scores, 1 / softcap, 0)), softcap, 0)


def by_batch(t: Tracer, each: Tensor, rank: int = 4) -> Tensor:
    return t.reshape(t.cast(each, INT64), [each.size, *[1] * (rank - 1)])


def window(t: Tracer, places: Tensor, keys: int, left: int, right: int) -> list[Tensor]:
    """Which keys the queries at `places` see: a test for each bound that is not negative."""
    bounds = (("GreaterOrEqual", "Sub", left), ("LessOrEqual", "Add", right))
    return [
        t.op(compare, positions(t, keys), t.op(step, places, t.ints(min(reach, FARTHEST))))
        for compare, step, reach in bounds
        if reach >= 0
    ]


def as_bias(t: Tracer, seen: Sequence[Tensor], like: Tensor, unseen: float = -math.inf) -> Tensor:
    """What to add to the scores so that only the keys that pass every test count."""
    allowed = reduce(lambda a, b: t.op("And", a, b), seen)
    return t.op("Where", allowed, t.like(0, like), t.like(unseen, like))


def _attention_shapes(*operands: Any, **attrs: Any) -> list[Shape]:
    q, k, v = operands[:3]
    has_rank(k, "the key", q.rank, q.rank)
    has_rank(v, "the value", q.rank, q.rank)
    return attended(
        head_dims(q, "the query", attrs["q_num_heads"]),
        head_dims(k, "the key", attrs["kv_num_heads"]),
        head_dims(v, "the value", attrs["kv_num_heads"]),
        first_operands(operands[4:], 2),
    )


@define("Attention", "F F F2 any? F? F2? int64? -> F F? F2? F?")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Shape]:
    """`lengths` counts the keys that are no padding. The queries are the last of those."""
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    at_least("window sizes", [left_window_size, right_window_size], -1)
    if softmax_precision is not None:
        precisions = ("bfloat16", "float16", "float32", "float64")
        one_of("softmax_precision", type_name(softmax_precision), precisions)
    if lengths is not None and past_key is not None:
        raise RuleError("operand-count", "has both a past and the lengths of an outside cache")
    heads = {"q_num_heads": q_num_heads, "kv_num_heads": kv_num_heads}
    y, keys, values, scores = _attention_shapes(q, k, v, mask, past_key, past_value, **heads)
    has_shape(lengths, "the vector of lengths", y[:1])
    if mask is not None and mask.shape:
        columns, total = mask.shape[-1], scores[3]
        short = isinstance(columns, int) and isinstance(total, int) and columns < total
        broadcasts_to(mask, "the mask", replaced(scores, 3, columns) if short else scores)
    return [y if q.rank == 4 else merged(y), keys, values, scores]


@attention.cost
def _attention_macs(y: Tensor, *operands: Any, **attrs: Any) -> Dim:
    return attention_macs(_attention_shapes(*operands, **attrs))


def _attention_bias(
    t: Tracer, scores: Tensor, mask: Tensor | None, lengths: Tensor | None, first: int, **attrs: Any
) -> Tensor | None:
    queries, keys = scores.sizes[2:]
    start, seen = t.ints(first), []
    if lengths is not None:
        start = t.op("Sub", by_batch(t, lengths), t.ints(queries))
        seen.append(t.op("Less", positions(t, keys), by_batch(t, lengths)))
    right = 0 if attrs["is_causal"] else attrs["right_window_size"]
    places = t.op("Add", positions(t, queries, 1), start)
    seen += window(t, places, keys, attrs["left_window_size"], right)
    if mask is None:
        return as_bias(t, seen, scores) if seen else None
    bias = as_bias(t, [mask], scores) if mask.type == BOOL else t.cast(mask, scores.type)
    if bias.rank and (missing := keys - bias.sizes[-1]) > 0:
        bias = t.op("Pad", bias, t.ints([0, missing]), t.like(-math.inf, bias), t.ints([-1]))
    return t.op("Add", bias, as_bias(t, seen, scores)) if seen else bias


def _blind_rows(t: Tracer, bias: Tensor | None) -> Tensor | None:
    """The queries that see no key, unless there are sure to be none."""
    if bias is None:
        return None
    best = t.op("ReduceMax", bias, t.ints([-1])) if bias.rank else bias
    blind = t.op("Equal", best, t.like(-math.inf, best))
    return blind if not blind.is_fixed or blind.data.any() else None


@attention.decomposition
def _attention(
    t: Tracer, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None, **attrs: Any
) -> list[Tensor]:
    mask, past_key, past_value, lengths = first_operands(optional, 4)
    keys = after(t, past_key, split_heads(t, k, attrs["kv_num_heads"]))
    values = after(t, past_value, split_heads(t, v, attrs["kv_num_heads"]))
    raw = scores_of(t, split_heads(t, q, attrs["q_num_heads"]), keys, attrs["scale"])
    bounded = capped(t, raw, attrs["softcap"])
    bias = _attention_bias(t, raw, mask, lengths, past_key.sizes[2] if past_key else 0, **attrs)
    biased = bounded if bias is None else t.op("Add", bounded, bias)
    precision = q.type if attrs["softmax_precision"] is None else attrs["softmax_precision"]
    weights = t.cast(t.op("Softmax", t.cast(biased, precision)), q.type)
    y = grouped_product(t, weights, t.cast(values, q.type))
    if blind := _blind_rows(t, bias):
        y = t.op("Where", blind, t.like(0, y), y)
        if attrs["qk_matmul_output_mode"] == 3:
            weights = t.op("Where", blind, t.like(0, y), weights)
    shown = (raw, bounded, biased, weights)[attrs["qk_matmul_output_mode"]]
    return [y if q.rank == 4 else merge_heads(t, y), keys, values, shown]


def check_rotation(size: Dim, pairs: Dim) -> None:
    if isinstance(size, int) and isinstance(pairs, int) and 2 * pairs > size:
        detail = f"it rotates {2 * pairs} features, and a head has {size}"
        raise RuleError("shape", "rotates more features than there are", detail)


def rotate(t: Tracer, x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn the leading features of x's last axis in pairs, one for each angle on the tables'.

    A pair is two neighbours if `interleaved`, and else one feature from each half.
    """
    *lead, size = x.sizes
    pairs, axis = cos.sizes[-1], -1 if interleaved else -2
    turning = t.slice(x, -1, 0, 2 * pairs)
    paired = t.reshape(turning, [*lead, pairs, 2] if interleaved else [*lead, 2, pairs])
    signs = Tensor.of([-1, 1] if interleaved else [[-1], [1]], x.type)
    across = t.op("Mul", t.flip(paired, axis), t.op("Mul", t.unsqueeze(sin, axis), signs))
    turned = t.op("Add", t.op("Mul", paired, t.unsqueeze(cos, axis)), across)
    y = t.reshape(turned, turning.sizes)
    return y if 2 * pairs == size else t.op("Concat", y, t.slice(x, -1, 2 * pairs, size), axis=-1)


@define("RotaryEmbedding", "F F F int? -> F")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    places: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Shape:
    """The tables have a row for each position if `places` is given, and else for each token."""
    batch, _, length, size = head_dims(x, "the input", num_heads if x.rank == 3 else None)
    at_least("rotary_embedding_dim", [rotary_embedding_dim], 0)
    rank = 3 if places is None else 2
    pairs = has_rank(cos, "the cosine table", rank, rank)[-1]
    has_shape(sin, "the sine table", cos.dims)
    agree(2 * pairs, rotary_embedding_dim or size, "the tables rotate {} features, and must {}")
    check_rotation(size, pairs)
    if places is None:
        broadcasts_to(cos, "the cosine table", (batch, length, pairs))
    else:
        has_rank(places, "the tensor of positions", 2, 2)
        broadcasts_to(places, "the tensor of positions", (batch, length))
    return x.dims


@rotary_embedding.decomposition
def _rotary_embedding(
    t: Tracer, x: Tensor, cos: Tensor, sin: Tensor, places: Tensor | None = None, **attrs: Any
) -> Tensor:
    if places is not None:
        cos, sin = (t.op("Gather", table, places, negative=0) for table in (cos, sin))
    if x.rank == 4:
        return rotate(t, x, t.unsqueeze(cos, 1), t.unsqueeze(sin, 1), attrs["interleaved"])
    heads = t.reshape(x, [*x.sizes[:2], attrs["num_heads"], x.sizes[2] // attrs["num_heads"]])
    y = rotate(t, heads, t.unsqueeze(cos, 2), t.unsqueeze(sin, 2), attrs["interleaved"])
    return t.reshape(y, x.sizes)
