"""Operators that scale, fill in, pick and join a sample's numeric features, on the last axis."""

import math
from collections.abc import Sequence

from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT64, is_float, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, at_least, has_rank, one_of
from nnkit.ops.core.composite import define_composite
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.ml.scores import floats, has_count
from nnkit.support.errors import RuleError

_NORMS = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}


def _real(t: Tracer, x: Tensor) -> Tensor:
    return x if x.type == FLOAT64 else t.cast(x, FLOAT32)


def _per_feature(name: str, values: Sequence[float], x: Tensor) -> Tensor:
    """An attribute with a value for each feature, or one for all, in the input's type."""
    if len(values) == 1:
        return Tensor.of(values[0], x.type)
    features = has_rank(x, "the input", 1)[-1]
    agree(features, len(values), f"the input has {{}} features, and {name} has {{}} values")
    return Tensor.of(values, x.type)


@define_composite("ml.Scaler", "num -> float32")
def _scaler(
    t: Tracer, x: Tensor, *, offset: tuple[float, ...] = (), scale: tuple[float, ...] = ()
) -> Tensor:
    x = _real(t, x)
    centred = t.op("Sub", x, _per_feature("offset", offset or (0,), x))
    return t.cast(t.op("Mul", centred, _per_feature("scale", scale or (1,), x)), FLOAT32)


@define_composite("ml.Normalizer", "num -> float32")
def _normalizer(t: Tracer, x: Tensor, *, norm: str = "MAX") -> Tensor:
    """MAX divides by the greatest value, whatever its sign. A norm of 0 leaves the row as it is."""
    one_of("norm", norm, _NORMS)
    has_rank(x, "the input", 1, 2)
    x = t.cast(x, FLOAT32)
    size = t.op(_NORMS[norm], x, t.ints([-1]))
    return t.op("Div", x, t.op("Where", t.op("Equal", size, floats(0)), floats(1), size))


@define_composite("ml.Binarizer", "N -> N")
def _binarizer(t: Tracer, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    real = _real(t, x)
    return t.cast(t.op("Greater", real, t.like(threshold, real)), x.type)


@define_composite("ml.Imputer", "N -> N")
def _imputer(
    t: Tracer,
    x: Tensor,
    *,
    imputed_value_floats: tuple[float, ...] = (),
    imputed_value_int64s: tuple[int, ...] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values: Sequence[float]
    if is_float(x.type):
        name, values, replaced = "imputed_value_floats", imputed_value_floats, replaced_value_float
    else:
        name, values, replaced = "imputed_value_int64s", imputed_value_int64s, replaced_value_int64
    if not values:
        raise RuleError("attribute", f"lacks {name}, which an input of {type_name(x.type)} needs")
    wide = x if is_float(x.type) else t.cast(x, INT64)
    is_nan = math.isnan(replaced)
    is_missing = t.op("IsNaN", wide) if is_nan else t.op("Equal", wide, t.like(replaced, wide))
    return t.cast(t.op("Where", is_missing, _per_feature(name, values, wide), wide), x.type)


@define_composite("ml.ArrayFeatureExtractor", "T int64 -> T", "exact")
def _array_feature_extractor(t: Tracer, x: Tensor, indices: Tensor) -> Tensor:
    """The indices count as a vector, whatever their shape, and a vector of features as one row."""
    rows = t.unsqueeze(x, 0) if len(has_rank(x, "the input", 1)) == 1 else x
    if indices.constant is not None and indices.is_fixed:
        flat = Tensor.of(indices.data.ravel())
    else:
        flat = indices if indices.rank == 1 else t.op("Reshape", indices, t.ints([-1]))
    return t.op("Gather", rows, flat, axis=-1, negative=0)


@define_composite("ml.FeatureVectorizer", "num* -> float32")
def _feature_vectorizer(t: Tracer, *inputs: Tensor, inputdimensions: tuple[int, ...]) -> Tensor:
    """Join the inputs' rows, each cut to its stated width or filled up with zeros."""
    has_count("inputdimensions", inputdimensions, len(inputs))
    at_least("inputdimensions", inputdimensions, 0)
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        axis = 0 if len(has_rank(x, "an input", 1)) == 1 else 1
        rows = t.op("Flatten", t.cast(x, FLOAT32), axis=axis)
        if rows.dims[1] != width:
            rows = t.slice(t.op("Pad", rows, t.ints([0, 0, 0, width])), 1, 0, width)
        parts.append(rows)
    return t.op("Concat", *parts, axis=1)
