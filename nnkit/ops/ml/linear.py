"""Linear classifiers and regressors."""

import numpy as np

from nnkit.graph.dims import Dim, product
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least
from nnkit.ops.core.composite import define_composite
from nnkit.ops.core.registry import OPERATORS
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.ml.scores import (
    best_label,
    binary_label,
    both_scores,
    floats,
    has_count,
    matrix_of,
    one_list,
    samples,
    transformed,
)


def linear_scores(t: Tracer, x: Tensor, weights: Array, intercepts: tuple[float, ...]) -> Tensor:
    """`weights` has a row for each score."""
    rows = t.cast(samples(t, x, weights.shape[1]), FLOAT32)
    scores = t.op("MatMul", rows, floats(np.ascontiguousarray(weights.T)))
    return t.op("Add", scores, floats(intercepts)) if any(intercepts) else scores


@define_composite("ml.LinearRegressor", "num -> float32")
def _linear_regressor(
    t: Tracer,
    x: Tensor,
    *,
    coefficients: tuple[float, ...],
    intercepts: tuple[float, ...] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    at_least("targets", [targets], 1)
    has_count("intercepts", intercepts, 0, targets)
    weights = matrix_of("coefficients", coefficients, targets)
    return transformed(t, linear_scores(t, x, weights, intercepts), post_transform)


@define_composite("ml.LinearClassifier", "num -> any float32?")
def _linear_classifier(
    t: Tracer,
    x: Tensor,
    *,
    coefficients: tuple[float, ...],
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    intercepts: tuple[float, ...] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    """Two classes may share one row of coefficients. `multi_class` only tells of the training."""
    labels = one_list(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    has_count("intercepts", intercepts, 0, 1 if len(labels) == 2 else 0, len(labels))
    if intercepts:
        rows = len(intercepts)
    else:
        rows = 1 if len(labels) == 2 and x.dims[-1:] == (len(coefficients),) else len(labels)
    scores = linear_scores(t, x, matrix_of("coefficients", coefficients, rows), intercepts)
    if rows < len(labels):
        return [binary_label(t, scores, 0, labels), both_scores(t, scores, post_transform, True)]
    return [best_label(t, scores, labels), transformed(t, scores, post_transform)]


@OPERATORS["ml.LinearRegressor"].cost
@OPERATORS["ml.LinearClassifier"].cost
def _linear_macs(y: Tensor, x: Tensor, *, coefficients: tuple[float, ...], **_: object) -> Dim:
    return product(x.dims[:-1]) * len(coefficients)
