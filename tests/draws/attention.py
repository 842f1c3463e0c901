"""Attention and rotary embeddings, both ONNX's and onnxruntime's."""

import numpy as np
from helpers.case import Const
from helpers.models.onnx_nets import onnx_op

MICROSOFT = {"domain": "com.microsoft"}


def some(d, **attrs):
    return {name: value for name, value in attrs.items() if d.flip()}


def by_token(x):
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


def draw_attention(d):
    batch, groups, queries, keys, size, value_size = d.ints(6, 1, 4)
    heads, before = groups * d.int(1, 3), d.one(0, d.int(1, 5))
    keys = queries if before else keys  # onnxruntime shows a lone query all new keys, causal or not
    q, k = d.data(batch, heads, queries, size), d.data(batch, groups, keys, size)
    v = d.data(batch, groups, keys, value_size)
    past = [d.data(batch, groups, before, n) if before else None for n in (size, value_size)]
    shape = [*d.one([], [batch, 1], [1, heads]), queries, before + keys]
    mask = d.one(None, d.data(*shape), d.data(*shape, dtype=bool))
    lengths = None if before or d.flip() else np.int64(d.ints(batch, 1, keys))
    attrs = some(d, is_causal=1, scale=0.3, softcap=2.0)
    if d.flip():
        q, k, v = map(by_token, (q, k, v))
        attrs |= {"q_num_heads": heads, "kv_num_heads": groups}
    operands = [q, k, v, mask, *past, lengths]
    return onnx_op("Attention", *operands, outputs=3 if before else 1, opset=24, **attrs)


def draw_rotary_embedding(d):
    batch, heads, length, pairs = d.ints(4, 1, 4)
    x, attrs = d.data(batch, heads, length, 2 * pairs + d.one(0, 2)), {"interleaved": d.flip()}
    if x.shape[3] > 2 * pairs:
        attrs |= {"rotary_embedding_dim": 2 * pairs, "num_heads": heads}
    x, places = d.one(x, by_token(x)), d.rng.integers(0, 9, (batch, length))
    tables = [d.weights(9, pairs) for _ in range(2)]
    if d.flip():
        places = d.one(places, np.int64([d.int(0, 5)]))
        return onnx_op("RotaryEmbedding", x, places, *tables, **attrs, **MICROSOFT)
    operands = d.one([*tables, places], list(d.data(2, batch, length, pairs)))
    return onnx_op("RotaryEmbedding", x, *operands, opset=23, **attrs | {"num_heads": heads})


def draw_tensor_scatter(d):
    shape, mode = d.ints(d.int(2, 4), 1, 5), d.one("linear", "circular")
    axis = d.int(1, len(shape) - 1)
    update = d.data(*shape[:axis], length := d.int(1, shape[axis]), *shape[axis + 1 :])
    starts = np.int64(d.ints(shape[0], 0, shape[axis] - length if mode == "linear" else 20))
    operands = [d.data(*shape), update, d.one(None, starts, starts)]
    return onnx_op("TensorScatter", *operands, axis=axis, mode=mode, opset=24)


def padding(d, batch, queries, keys):
    """Every query keeps the first key, or scores near -10000 would lose their precision."""
    flags = d.data(batch, queries, keys, dtype=bool).astype("int32")
    flags[..., 0] = 1
    return d.one(None, flags, flags[:, 0].copy(), np.int32(d.ints(batch, 1, keys)))


def draw_multi_head_attention(d):
    batch, heads, queries, keys, size = d.ints(5, 1, 4)
    before, cached = d.one((0, False), (0, True), (d.int(1, 4), False))
    value_size = size if before or cached else d.int(1, 4)
    q = d.data(batch, queries, heads * size)
    k, v = (d.data(batch, heads, keys, n) for n in (size, value_size))
    k, v = (k, v) if cached else (by_token(k), by_token(v))
    bias = d.one(None, Const(d.data(heads * (2 * size + value_size))))
    extra = d.one(None, d.data(d.one(1, batch), d.one(1, heads), queries, before + keys))
    past = list(d.data(2, batch, heads, before, size)) if before else []
    operands = [q, k, v, bias, padding(d, batch, queries, before + keys), extra, *past]
    attrs = some(d, unidirectional=1, scale=0.3) | {"num_heads": heads}
    outputs = 3 if before else 1
    return onnx_op("MultiHeadAttention", *operands, outputs=outputs, **attrs, **MICROSOFT)


def draw_attention_with_projection(d):
    batch, heads, length, size, features = d.ints(5, 1, 4)
    before, attrs = d.one(0, d.int(1, 4)), some(d, unidirectional=1, scale=0.3)
    widths = [heads * size] * 3
    if not before and d.flip():
        attrs["qkv_hidden_sizes"] = widths = [*widths[:2], heads * d.int(1, 4)]
    operands = [
        d.data(batch, length, features) / 2,
        d.weights(features, sum(widths)),
        d.weights(sum(widths)),
        padding(d, batch, length, before + length),
        d.data(2, batch, heads, before, size) if before else None,
        None if before or d.flip() else d.data(1, heads, length, length),
    ]
    outputs = 2 if before else 1
    return onnx_op("Attention", *operands, outputs=outputs, num_heads=heads, **attrs, **MICROSOFT)


def draw_group_query_attention(d):
    """A first prompt, a later one, or a step whose batch entries have different pasts."""
    groups, size = d.int(1, 2), d.one(16, 32)
    heads, length = groups * d.int(1, 3), d.one(1, d.int(2, 5))
    before = d.one(0, d.int(1, 6))
    batch, total = 1 if before and length > 1 else d.int(1, 3), before + length
    ends = [total, *(d.int(1, total) if length == 1 else total for _ in range(batch - 1))]
    parts = [d.data(batch, length, count * size) / 2 for count in (heads, groups, groups)]
    parts = d.one(parts, [np.concatenate(parts, -1), None, None])
    past = list(d.data(2, batch, groups, before + d.one(0, 0, 7), size))
    attrs = some(d, scale=0.2, softcap=3.0, smooth_softmax=1, local_window_size=d.int(1, 4))
    rotation = [None] * 3
    if d.flip():
        attrs |= {"do_rotary": 1, "rotary_interleaved": d.flip()}
        tables = d.data(2, 12, d.one(8, size // 2)) / 2
        rotation = [*map(Const, tables), d.one(None, d.rng.integers(0, 8, (batch, length)))]
    extra = d.one(None, d.data(d.one(1, batch), d.one(1, heads), length, total))
    operands = [*parts, *past, np.int32(ends) - 1, np.array(total, "int32"), *rotation, extra]
    attrs |= {"num_heads": heads, "kv_num_heads": groups}
    sink = d.one(None, Const(d.data(heads)))
    return onnx_op("GroupQueryAttention", *operands, sink, outputs=3, **attrs, **MICROSOFT)
