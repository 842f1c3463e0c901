"""Support vector machines, in the form that libsvm gives them."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, one_of
from nnkit.ops.core.composite import define_composite
from nnkit.ops.core.registry import OPERATORS, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.ml.linear import linear_scores
from nnkit.ops.ml.scores import (
    TRANSFORMS,
    best_label,
    both_scores,
    floats,
    has_count,
    matrix_of,
    one_list,
    samples,
    transformed,
)
from nnkit.support.host import require_memory

Floats = tuple[float, ...]

# libsvm's bounds for estimating probabilities
_MIN_PROBABILITY = 1e-7
_MAX_ROUNDS = 100
_TOLERANCE = 0.005


def _kernel(t: Tracer, x: Tensor, vectors: Array, kind: str, parameters: Floats) -> Tensor:
    """The kernel function of each sample and each support vector."""
    one_of("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    has_count("kernel_params", parameters, 0, 3)
    gamma, offset, degree = map(floats, parameters or (0, 0, 0))
    if kind == "RBF":
        rows = t.cast(samples(t, x, vectors.shape[1]), FLOAT32)
        distances = t.op("ml.SquaredDistances", rows, floats(np.ascontiguousarray(vectors.T)))
        return t.op("Exp", t.op("Mul", distances, floats(-gamma.data)))
    products = linear_scores(t, x, vectors, ())
    if kind == "LINEAR":
        return products
    scaled = t.op("Add", t.op("Mul", products, gamma), offset)
    return t.op("Pow", scaled, degree) if kind == "POLY" else t.op("Tanh", scaled)


@define_composite("ml.SVMRegressor", "num -> float32")
def _svm_regressor(
    t: Tracer,
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Tensor:
    """Without support vectors it is a linear model. No post-transform applies to its score."""
    one_of("post_transform", post_transform, TRANSFORMS)
    at_least("n_supports", [n_supports], 0)
    has_count("rho", rho, 1)
    if n_supports:
        has_count("coefficients", coefficients, n_supports)
        vectors = matrix_of("support_vectors", support_vectors, n_supports)
        x = _kernel(t, x, vectors, kernel_type, kernel_params)
    score = linear_scores(t, x, matrix_of("coefficients", coefficients, 1), rho)
    if one_class:
        return t.op("Where", t.op("Greater", score, floats(0)), floats(1), floats(-1))
    return score


@define_composite("ml.SVMClassifier", "num -> any float32?")
def _svm_classifier(
    t: Tracer,
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[str, ...] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: tuple[int, ...] = (),
) -> list[Tensor]:
    """Each pair of classes has a score, and votes for the first of them if that is positive.

    The second result has those scores, or with `prob_a` each class's probability. Without support
    vectors it is a linear model, with a score for each class.
    """
    labels = one_list(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    classes, pairs = len(labels), len(labels) * (len(labels) - 1) // 2
    at_least("vectors_per_class", vectors_per_class, 0)
    if not (total := sum(vectors_per_class)):
        has_count("rho", rho[:1], 1)
        scores = linear_scores(t, x, matrix_of("coefficients", coefficients, classes), rho[:1])
        return [best_label(t, scores, labels), transformed(t, scores, post_transform)]
    at_least("class counts", [classes], 2)
    has_count("vectors_per_class", vectors_per_class, classes)
    has_count("coefficients", coefficients, (classes - 1) * total)
    has_count("rho", rho, pairs)
    has_count("prob_a", prob_a, 0, pairs)
    has_count("prob_b", prob_b, len(prob_a))
    vectors = matrix_of("support_vectors", support_vectors, total)
    kernel = _kernel(t, x, vectors, kernel_type, kernel_params)
    scores = linear_scores(t, kernel, _weights_of_pairs(coefficients, vectors_per_class), rho)
    label = best_label(t, _votes(t, scores, classes), labels)
    if prob_a:
        logits = t.op("Add", t.op("Mul", scores, floats(prob_a)), floats(prob_b))
        scores = t.op("ml.CouplePairs", t.op("Sigmoid", t.op("Neg", logits)), classes=classes)
    elif classes == 2:
        return [label, both_scores(t, scores, post_transform, post_transform != "NONE")]
    return [label, transformed(t, scores, post_transform)]


def _weights_of_pairs(coefficients: Floats, vectors_per_class: tuple[int, ...]) -> Array:
    """[pair, support vector]. A vector has a coefficient against each class but its own."""
    against = matrix_of("coefficients", coefficients, len(vectors_per_class) - 1)
    spans = [slice(*ends) for ends in pairwise(accumulate(vectors_per_class, initial=0))]
    firsts, seconds = np.triu_indices(len(spans), 1)
    size = len(firsts) * (against.shape[1] + len(spans)) * FLOAT32.itemsize
    require_memory(size, "a support vector machine of so many classes")
    weights = np.zeros((len(firsts), against.shape[1]), FLOAT32)
    for row, first, second in zip(weights, firsts, seconds, strict=True):
        row[spans[first]] = against[second - 1, spans[first]]
        row[spans[second]] = against[first, spans[second]]
    return weights


def _votes(t: Tracer, scores: Tensor, classes: int) -> Tensor:
    """How many of its pairs each class wins."""
    firsts, seconds = (np.eye(classes, dtype=FLOAT32)[side] for side in np.triu_indices(classes, 1))
    first_wins = t.cast(t.op("Greater", scores, floats(0)), FLOAT32)
    return t.op("Add", t.op("MatMul", first_wins, floats(firsts - seconds)), floats(seconds.sum(0)))


@OPERATORS["ml.SVMRegressor"].cost
@OPERATORS["ml.SVMClassifier"].cost
def _svm_macs(y: Tensor, x: Tensor, **attrs: Any) -> Dim:
    return product(x.dims[:-1]) * (len(attrs["support_vectors"]) + len(attrs["coefficients"]))


@define("ml.CouplePairs", "float32 -> float32")
def couple_pairs(x: Tensor, *, classes: int) -> Shape:
    """Each class's probability, from the probability that the first class of each pair wins it.

    It is the second method of Wu, Lin and Weng (2004), which stops early just as libsvm's does.
    """
    return x.dims[0], classes


@couple_pairs.numpy_kernel
def _numpy_couple_pairs(x: Tensor, *, classes: int) -> Array:
    (firsts, seconds), own = np.triu_indices(classes, 1), np.arange(classes)
    wins = np.zeros((len(x.data), classes, classes), FLOAT32)
    wins[:, firsts, seconds] = x.data.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    wins[:, seconds, firsts] = 1 - wins[:, firsts, seconds]
    form = -wins * wins.swapaxes(1, 2)  # the probabilities p minimise p @ form @ p
    form[:, own, own] = np.square(wins).sum(axis=1)
    found = np.full((len(wins), classes), 1 / classes, FLOAT32)
    rows = np.arange(len(wins))
    for _ in range(_MAX_ROUNDS):
        errors = _gradient_errors(form[rows], found[rows])
        rows = rows[np.abs(errors).max(axis=1) >= _TOLERANCE / classes]
        if not rows.size:
            break
        forms, p = form[rows], found[rows]
        for each in own:
            p[:, each] -= _gradient_errors(forms, p)[:, each] / forms[:, each, each]
            p /= p.sum(axis=1, keepdims=True)
        found[rows] = p
    return found


def _gradient_errors(form: Array, p: Array) -> Any:
    """How far each part of the gradient is from their weighted mean. At the minimum, none is."""
    gradient = np.einsum("nij,nj->ni", form, p)
    return gradient - (gradient * p).sum(axis=1, keepdims=True)
