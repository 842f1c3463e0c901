"""Operators that draw random numbers. With a seed, one draws the same numbers at every call."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import BOOL, FLOAT64, INT32, DType
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_rank, is_single
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import affine
from nnkit.support.errors import RuleError


def drawn(x: Tensor, *, dtype: DType | None = None, seed: float | None = None, **_: Any) -> Tensor:
    if seed is not None and not math.isfinite(seed):
        raise RuleError("attribute", "has a seed that is not finite")
    return Tensor("", x.dtype if dtype is None else dtype, x.shape)


uniform = define(
    "RandomUniformLike", "any -> any", "exact", {"low": 0.0, "high": 1.0}, random=True
)(drawn)
normal = define(
    "RandomNormalLike", "any -> any", "exact", {"mean": 0.0, "scale": 1.0}, random=True
)(drawn)
bernoulli = define("Bernoulli", "float -> any", random=True)(drawn)


def _random_mask(t: Tracer, x: Tensor, probability: Tensor, seed: float | None) -> Tensor:
    """True with this probability, in the shape of `x`."""
    noise = t.op("RandomUniformLike", x, dtype=FLOAT64, seed=seed)
    return t.op("Less", noise, t.cast(probability, FLOAT64))


@bernoulli.decomposition
def _bernoulli(t: Tracer, x: Tensor, *, dtype: DType | None, seed: float | None) -> Tensor:
    return t.cast(_random_mask(t, x, x, seed), x.type if dtype is None else dtype)


@define("Multinomial", "float -> @dtype", random=True)
def multinomial(
    logits: Tensor, *, dtype: DType = INT32, sample_size: int = 1, seed: float | None = None
) -> Shape:
    drawn(logits, seed=seed)
    at_least("sample_size", [sample_size], 1)
    batch, classes = has_rank(logits, "the input", 2, 2)
    at_least("class count", [classes], 1, "shape")
    return batch, sample_size


def _source(seed: float | None) -> Any:
    return np.random.default_rng() if seed is None else np.random.RandomState(int(seed) % 2**32)


@uniform.numpy_kernel
def _numpy_uniform(x: Tensor, *, low: float, high: float, seed: float | None, **_: Any) -> Any:
    return low + (high - low) * _source(seed).random(x.sizes)


@normal.numpy_kernel
def _numpy_normal(x: Tensor, *, mean: float, scale: float, seed: float | None, **_: Any) -> Any:
    return mean + scale * _source(seed).standard_normal(x.sizes)


@multinomial.numpy_kernel
def _numpy_multinomial(logits: Tensor, *, sample_size: int, seed: float | None, **_: Any) -> Any:
    totals = np.exp(logits.data - logits.data.max(1, keepdims=True)).cumsum(1, FLOAT64)
    if np.isnan(totals).any():
        detail = "a row has a NaN or +inf, or nothing but -inf"
        raise RuleError("operand-value", "has logits that give no probabilities", detail)
    draws = _source(seed).random((len(totals), sample_size)) * totals[:, -1:]
    chosen = [np.searchsorted(row, own, "right") for row, own in zip(totals, draws, strict=True)]
    return np.reshape(chosen, draws.shape)


@define(
    "Dropout",
    "F float?! bool! -> F bool?",
    random=True,
    traits=Trait.DECOMPOSE_FOR_NCHW | Trait.DECOMPOSE_FOR_NHWC | Trait.KEEPS_AXES,
)
def dropout(
    x: Tensor, ratio: Tensor | None, training: Tensor, *, seed: int | None = None
) -> list[Shape]:
    is_single(training, "training_mode")
    is_single(ratio, "the ratio")
    known = ratio is not None and ratio.constant is not None and training.constant is not None
    if ratio and known and training.data.any() and not 0 <= ratio.data.item() < 1:
        detail = f"it is {ratio.data.item():g}; it must be at least 0 and less than 1"
        raise RuleError("operand-value", "has an invalid ratio", detail)
    return [x.dims] * 2


@dropout.decomposition
def _dropout(
    t: Tracer, x: Tensor, ratio: Tensor | None, training: Tensor, *, seed: int | None
) -> list[Tensor]:
    if not training.data.any():
        return [x, t.fill(x.sizes, True, BOOL)]
    ratio = t.like(0.5, x) if ratio is None else t.reshape(ratio, ())
    kept = t.op("Not", _random_mask(t, x, ratio, seed))
    scaled = t.op("Div", x, affine(t, t.cast(ratio, x.type), -1, 1))
    return [t.op("Mul", scaled, t.cast(kept, x.type)), kept]
