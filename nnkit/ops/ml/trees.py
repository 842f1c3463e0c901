"""Tree ensembles. Each walks its forest with `ml.TreeScores`, and then finishes the scores."""

from collections.abc import Sequence

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, FLOAT64, Array, DType
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_rank, one_of
from nnkit.ops.core.composite import define_composite, exceeds
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.ml.forest import Forest
from nnkit.ops.ml.scores import (
    TRANSFORMS,
    best_label,
    binary_label,
    both_scores,
    floats,
    has_count,
    one_list,
    samples,
    transformed,
)
from nnkit.support.errors import RuleError

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order of TreeEnsemble's numbers for them

_COMBINE = {"SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}


@define("ml.TreeScores", "F -> @to", "exact")
def tree_scores(x: Tensor, *, forest: Forest, combine: str, to: DType) -> Shape:
    """For each row and target, the SUM, MIN or MAX of its leaves' votes, or 0 if there are none.

    Sums have the input's type, and go in the order of the trees, so that no backend and no batch
    size can turn a tied vote another way.
    """
    rows, features = has_rank(x, "the input", 2, 2)
    if exceeds(forest.width, features):
        detail = f"a tree tests feature {forest.width - 1}, and the input has {features}"
        raise RuleError("shape", "has an input with too few features", detail)
    return rows, forest.targets


@tree_scores.numpy_kernel
def _numpy_tree_scores(x: Tensor, *, forest: Forest, combine: str, to: DType) -> Array:
    votes, weights = forest.votes, forest.votes.weights.astype(x.type)
    scores = np.full((len(x.data), forest.targets), 0 if combine == "SUM" else np.nan, x.type)
    for root in forest.roots:
        leaves = _leaves(x.data, forest, root)
        starts, ends = votes.starts[leaves], votes.starts[leaves + 1]
        for step in range((ends - starts).max()):
            rows = np.flatnonzero(starts + step < ends)
            cast = starts[rows] + step
            cells = rows, votes.targets[cast]
            scores[cells] = _COMBINE[combine](scores[cells], weights[cast])
    return scores if combine == "SUM" else np.where(np.isnan(scores), 0, scores)


def _leaves(x: Array, forest: Forest, root: int) -> Array:
    """The leaf of one tree that each row reaches."""
    tests, nodes, rows = forest.tests, np.full(len(x), root), np.arange(len(x))
    while (rows := rows[~tests.is_leaf[nodes[rows]]]).size:
        at = nodes[rows]
        values = x[rows, tests.features[at]]
        is_inside = (tests.low[at] <= values) & (values <= tests.high[at])
        nodes[rows] = np.where(is_inside, tests.inside[at], tests.outside[at])
    return nodes


def _aggregated(t: Tracer, x: Tensor, forest: Forest, aggregate: str, to: DType) -> Tensor:
    one_of("aggregate_function", aggregate, AGGREGATES)
    rows = samples(t, x if x.type == FLOAT64 else t.cast(x, FLOAT32))
    combine = "SUM" if aggregate == "AVERAGE" else aggregate
    scores = t.op("ml.TreeScores", rows, forest=forest, combine=combine, to=to)
    if aggregate == "AVERAGE":
        return t.op("Div", scores, t.like(len(forest.roots), scores))
    return scores


def _plus(t: Tracer, scores: Tensor, base_values: Sequence[float]) -> Tensor:
    return t.op("Add", scores, floats(base_values)) if any(base_values) else scores


@define_composite("ml.TreeEnsemble", "F -> F")
def _tree_ensemble(
    t: Tracer, x: Tensor, *, forest: Forest, aggregate_function: int = 1, post_transform: int = 0
) -> Tensor:
    one_of("aggregate_function", aggregate_function, range(len(AGGREGATES)))
    one_of("post_transform", post_transform, range(len(TRANSFORMS)))
    scores = _aggregated(t, x, forest, AGGREGATES[aggregate_function], x.type)
    return transformed(t, scores, TRANSFORMS[post_transform])


@define_composite("ml.TreeEnsembleRegressor", "num -> float32")
def _tree_regressor(
    t: Tracer,
    x: Tensor,
    *,
    forest: Forest,
    aggregate_function: str = "SUM",
    base_values: tuple[float, ...] = (),
    post_transform: str = "NONE",
) -> Tensor:
    has_count("base_values", base_values, 0, forest.targets)
    scores = _aggregated(t, x, forest, aggregate_function, FLOAT32)
    return transformed(t, _plus(t, scores, base_values), post_transform)


@define_composite("ml.TreeEnsembleClassifier", "num -> any float32?")
def _tree_classifier(
    t: Tracer,
    x: Tensor,
    *,
    forest: Forest,
    base_values: tuple[float, ...] = (),
    classlabels_int64s: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    post_transform: str = "NONE",
) -> list[Tensor]:
    """Of two classes, the trees usually vote for one only, and then score the second class.

    That score is a probability unless some weight is negative.
    """
    labels = one_list(
        classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings
    )
    is_binary = len(labels) == 2 and len(forest.voted_targets) == 1
    has_count("base_values", base_values, 0, 1 if len(labels) == 2 else 0, len(labels))
    sums = _aggregated(t, x, forest, "SUM", FLOAT32)
    if not is_binary:
        padded = (*base_values, *[0.0] * (len(labels) - len(base_values)))
        scores = _plus(t, sums, padded)
        return [best_label(t, scores, labels), transformed(t, scores, post_transform)]
    (voted,), is_probability = forest.voted_targets, not forest.has_negative_weights
    base = base_values[voted : voted + 1] if len(base_values) == 2 else base_values
    score = _plus(t, t.slice(sums, 1, voted, voted + 1), base)
    label = binary_label(t, score, 0.5 if is_probability else 0, labels)
    if voted == 0 and len(base_values) < 2:
        return [label, both_scores(t, score, post_transform, is_probability)]
    in_place = t.op("Mul", score, floats([voted == 0, voted == 1]))
    return [label, transformed(t, in_place, post_transform)]
