"""The heart of attention as one operator, which the passes make for the compiled kernels."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import Primitive, affine, primitives

# Where, with a condition of floats, so that it runs on whole vectors.
primitives({"FloatWhere": Primitive("F F F -> F", np.where, "pick({0} != 0.0f, {1}, {2})")})


class ZeroedRows(IntEnum):
    """The queries whose weights are made 0. `source/include/online_softmax.h` has these too."""

    NONE = 0
    BLIND = 1  # those whose scores are all minus infinity
    NAN = 2  # those and any others whose weights are NaN


@define("FusedAttention", "F F F F?* -> F", traits=Trait.TAKES_STRIDES | Trait.GIVES_STRIDES)
def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *masks: Tensor,
    masking: Graph,
    heads: tuple[int, ...],
    scale: float = 1.0,
    guard: int = ZeroedRows.NONE,
    queries_at: int = -2,
) -> Shape:
    """softmax(masking(scale * q @ k^T, *masks)) @ v, as [*heads, queries, value size].

    The leading axes of q, k, v and the scores each count the same heads, whatever their shapes.
    `masking` is element-wise. `queries_at` is the place in memory that the result's axis of queries
    had best take.
    """
    return (*heads, q.dims[-2], v.dims[-1])


@attend.cost
def _attend_macs(y: Tensor, q: Tensor, k: Tensor, *others: Tensor, **_: Any) -> Dim:
    return product(y.dims[:-1]) * k.dims[-2] * (q.dims[-1] + y.dims[-1])


@attend.decomposition
def _attend(t: Tracer, *operands: Tensor, masking: Graph, **attrs: Any) -> Tensor:
    heads = math.prod(attrs["heads"])
    q, k, v = (t.reshape(x, [heads, *x.sizes[-2:]]) for x in operands[:3])
    scores = t.op("MatMul", affine(t, q, attrs["scale"], 0), t.transpose(k, [0, 2, 1]))
    framed = t.reshape(scores, masking.inputs[0].sizes)
    values = dict(zip(masking.inputs, [framed, *operands[3:]], strict=True))
    for step in masking.nodes:
        values[step.outputs[0]] = t.op(step.op, *(values[x] for x in step.operands), **step.attrs)
    scores = t.reshape(values[masking.outputs[0]], scores.sizes)
    weights, nought = t.op("Softmax", scores), t.like(0, scores)
    if attrs["guard"] == ZeroedRows.NAN:
        weights = t.op("Where", t.op("IsNaN", weights), nought, weights)
    elif attrs["guard"] == ZeroedRows.BLIND:
        seen = t.op("NotEqual", scores, t.like(-math.inf, scores))
        weights = t.op("Where", t.op("ReduceMax", seen, t.ints([-1])), weights, nought)
    return t.reshape(t.op("MatMul", weights, v), [*attrs["heads"], q.sizes[1], v.sizes[2]])
