"""What classifiers and regressors share: their samples, their labels and their post-transforms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.graph.dtypes import FLOAT32, INT64, STRING, Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, has_rank, one_of
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError
from nnkit.support.text import count

# In the order of TreeEnsemble's numbers for them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

_ZERO_BELOW = 1e-7  # a score that SOFTMAX_ZERO leaves out
_WINITZKI = 0.147  # the constant in his approximation of the inverse error function


def floats(values: Any) -> Tensor:
    return Tensor.of(values, FLOAT32)


def one_list(**lists: Sequence[Any]) -> Array:
    """The values of the only one of these attributes that is set."""
    given = [values for values in lists.values() if len(values)]
    if len(given) != 1:
        raise RuleError("attribute", f"must have either {' or '.join(lists)}")
    (values,) = given
    if isinstance(values, np.ndarray):
        return values
    return np.array(values, {str: STRING, int: INT64, float: FLOAT32}[type(values[0])])


def has_count(name: str, values: Sequence[Any] | Array, *allowed: int) -> None:
    """Check the length of an attribute that may be too long to show."""
    if len(values) not in allowed:
        wanted = " or ".join(f"{length:,}" for length in dict.fromkeys(allowed))
        detail = f"{name} has {count(len(values), 'value')}, and must have {wanted}"
        raise RuleError("attribute", "has an attribute of the wrong length", detail)


def matrix_of(name: str, values: Sequence[float], rows: int) -> Array:
    if not values or len(values) % rows:
        detail = f"{name} has {count(len(values), 'value')}, which do not make {count(rows, 'row')}"
        raise RuleError("attribute", "has an attribute of the wrong length", detail)
    return np.array(values, FLOAT32).reshape(rows, -1)


def samples(t: Tracer, x: Tensor, features: int | None = None) -> Tensor:
    """The input as [sample, feature]. A vector is one sample."""
    width = has_rank(x, "the input", 1, 2)[-1]
    if features is not None:
        agree(width, features, "the input has {} features, and the model takes {}")
    return t.unsqueeze(x, 0) if x.rank == 1 else x


def best_label(t: Tracer, scores: Tensor, labels: Array) -> Tensor:
    """Each sample's class with the greatest score. Of equals, the first wins."""
    return _labelled(t, t.op("ArgMax", scores, axis=1, keepdims=0), labels)


def binary_label(t: Tracer, score: Tensor, threshold: float, labels: Array) -> Tensor:
    """The second label where a column of scores is above the threshold, and else the first."""
    is_second = t.op("Greater", t.op("Squeeze", score, t.ints([1])), floats(threshold))
    return _labelled(t, t.cast(is_second, INT64), labels)


def _labelled(t: Tracer, classes: Tensor, labels: Array) -> Tensor:
    if labels.dtype == INT64 and np.array_equal(labels, np.arange(len(labels))):
        return classes
    return t.op("Gather", Tensor.of(labels), classes)


def transformed(t: Tracer, scores: Tensor, transform: str) -> Tensor:
    """Apply a post-transform to [sample, score]. Only PROBIT applies to a single score."""
    one_of("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        return _probit(t, scores)
    if transform == "NONE" or scores.dims[1] == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        return _softmax_of_nonzero(t, scores)
    return t.op("Sigmoid", scores) if transform == "LOGISTIC" else t.op("Softmax", scores, axis=1)


def both_scores(t: Tracer, score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """The transformed scores of two classes, from a column with those of the second.

    The first class has the rest of a probability, or the opposite of any other score. Neither kind
    of softmax applies.
    """
    one_of("post_transform", transform, TRANSFORMS)
    pair = t.op("Mul", score, floats([-1, 1]))
    if is_probability and transform != "LOGISTIC":
        pair = t.op("Add", pair, floats([1, 0]))
    return pair if transform.startswith("SOFTMAX") else transformed(t, pair, transform)


def _softmax_of_nonzero(t: Tracer, scores: Tensor) -> Tensor:
    axis = t.ints([1])
    powers = t.op("Exp", t.op("Sub", scores, t.op("ReduceMax", scores, axis)))
    counts = t.op("Greater", t.op("Abs", scores), t.like(_ZERO_BELOW, scores))
    kept = t.op("Where", counts, powers, t.like(0, scores))
    return t.op("Div", kept, t.op("ReduceSum", kept, axis))


def _probit(t: Tracer, p: Tensor) -> Tensor:
    """The normal distribution's quantile, by the approximation that ONNX's runtimes use."""

    def number(value: float) -> Tensor:
        return t.like(value, p)

    x = t.op("Sub", t.op("Mul", p, number(2)), number(1))
    log = t.op("Log", t.op("Mul", t.op("Sub", number(1), x), t.op("Add", number(1), x)))
    middle = t.op("Add", t.op("Mul", log, number(0.5)), number(2 / (math.pi * _WINITZKI)))
    root = t.op(
        "Sqrt", t.op("Sub", t.op("Mul", middle, middle), t.op("Div", log, number(_WINITZKI)))
    )
    size = t.op("Sqrt", t.op("Mul", t.op("Sub", root, middle), number(2)))
    return t.op("Mul", t.op("Sign", x), size)
