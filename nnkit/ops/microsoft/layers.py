"""Layers that onnxruntime's optimisers fuse into one com.microsoft operator."""

from functools import reduce
from typing import Any

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import FLOAT32, INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import broadcasts_to, first_operands, has_rank, has_shape
from nnkit.ops.core.composite import positions
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine
from nnkit.ops.math.matmul import matmul
from nnkit.support.errors import RuleError


def _total(t: Tracer, *terms: Tensor | None) -> Tensor:
    return reduce(lambda a, b: t.op("Add", a, b), filter(None, terms))


@define("microsoft.SkipLayerNormalization", "F F F F? F? -> F float32? float32? F?")
def skip_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    center: int = 1,
) -> list[Shape]:
    """x + skip + bias, normalised over the last axis; its mean and 1 / deviation; and the sum."""
    *lead, features = has_rank(x, "the input", 2, 3)
    broadcasts_to(skip, "the skipped input", x.dims)
    for operand, role in ((scale, "gamma"), (shift, "beta"), (bias, "the bias")):
        has_shape(operand, role, (features,))
    return [x.dims, (*lead, 1), (*lead, 1), x.dims]


@skip_normalization.decomposition
def _skip_normalization(
    t: Tracer, *operands: Tensor | None, epsilon: float, center: int
) -> list[Tensor]:
    x, skip, scale, shift, bias = first_operands(operands, 5)
    total = _total(t, x, bias, skip)
    if center:
        return [
            *t.emit("LayerNormalization", [total, scale, shift], {"epsilon": epsilon}, 3),
            total,
        ]
    y = _total(t, t.op("RMSNormalization", total, scale, epsilon=epsilon), shift)
    power = t.op("ReduceMean", t.op("Mul", total, total), t.ints([-1]))
    inverse = t.cast(t.op("Rsqrt", affine(t, power, 1, epsilon)), FLOAT32)
    return [y, t.fill(power.sizes, 0, FLOAT32), inverse, total]


@define("microsoft.EmbedLayerNormalization", "int int? F F F? F F int? int? -> F int32? F?")
def embed_layer_normalization(*operands: Tensor | None, epsilon: float = 1e-12) -> list[Shape]:
    """BERT's first layer. It also gives the number of tokens that the mask keeps, and the sum."""
    ids, segments, *tables, scale, shift, mask, places = first_operands(operands, 9)
    batch, length = has_rank(ids, "the tensor of ids", 2, 2)
    if (segments is None) != (tables[2] is None):
        raise RuleError("operand-count", "has only one of the segment ids and their embedding")
    has_shape(segments, "the tensor of segment ids", ids.dims)
    has_shape(mask, "the mask", ids.dims)
    broadcasts_to(places, "the tensor of positions", ids.dims)
    (features,) = has_rank(scale, "gamma", 1, 1)
    has_shape(shift, "beta", (features,))
    for table in filter(None, tables):
        has_shape(table, "an embedding", (has_rank(table, "an embedding", 2, 2)[0], features))
    return [(batch, length, features), (batch,), (batch, length, features)]


@embed_layer_normalization.decomposition
def _embed_layer_normalization(t: Tracer, *operands: Tensor | None, epsilon: float) -> list[Tensor]:
    ids, segments, *tables, scale, shift, mask, places = first_operands(operands, 9)
    lookups = zip(tables, (ids, places or positions(t, ids.sizes[1]), segments), strict=True)
    total = _total(t, *(table and t.op("Gather", table, at, negative=0) for table, at in lookups))
    kept = t.op("Equal", mask, t.like(1, mask)) if mask else t.fill(ids.sizes, 0, INT32)
    counts = t.op("ReduceSum", t.cast(kept, INT32), t.ints([1]), keepdims=0)
    return [t.op("LayerNormalization", total, scale, shift, epsilon=epsilon), counts, total]


@define("microsoft.NhwcGlobalAveragePool", "F -> F")
def channel_means(x: Tensor) -> Shape:
    """GlobalAveragePool with the channels last."""
    batch, *spatial, channels = has_rank(x, "the input", 3)
    return (batch, *[1] * len(spatial), channels)


channel_means.decomposition(lambda t, x: t.op("ReduceMean", x, t.ints(range(1, x.rank - 1))))


def _order(x: Tensor, side: str, attrs: dict[str, Any]) -> list[int]:
    """transBatch says that the first axis is the matrices' rows, and the batch follows it."""
    order = list(range(x.rank))
    if attrs[f"transBatch{side}"]:
        has_rank(x, "an input with transBatch", 3)
        order.insert(-1, order.pop(0))
    return [*order[:-2], *order[:-3:-1]] if attrs[f"trans{side}"] else order


def _arranged(x: Tensor, side: str, attrs: dict[str, Any]) -> Tensor:
    return Tensor(shape=tuple(x.dims[axis] for axis in _order(x, side, attrs)))


_TRANSPOSES = dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), 0)


@define("microsoft.FusedMatMul", "F F -> F", attrs=_TRANSPOSES)
def fused_matmul(a: Tensor, b: Tensor, *, alpha: float = 1.0, **attrs: Any) -> Any:
    return matmul.rule(_arranged(a, "A", attrs), _arranged(b, "B", attrs))


@fused_matmul.cost
def _fused_matmul_macs(y: Tensor, a: Tensor, b: Tensor, **attrs: Any) -> Dim:
    return product(y.dims) * _arranged(a, "A", attrs).dims[-1]


@fused_matmul.decomposition
def _fused_matmul(t: Tracer, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
    left, right = t.transpose(a, _order(a, "A", attrs)), t.transpose(b, _order(b, "B", attrs))
    return affine(t, t.op("MatMul", left, right), attrs["alpha"], 0)
