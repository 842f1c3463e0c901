"""Random numbers. NumPy promises that RandomState's streams never change between its versions."""

from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT64
from nnkit.kernels.reference.registry import kernel
from nnkit.support.errors import RuleError


def _source(seed: float | None) -> Any:
    return np.random.default_rng() if seed is None else np.random.RandomState(int(seed) % 2**32)


@kernel("RandomUniformLike")
def uniform(x: Tensor, *, low: float, high: float, seed: float | None, **_: Any) -> Any:
    return low + (high - low) * _source(seed).random(x.sizes)


@kernel("RandomNormalLike")
def normal(x: Tensor, *, mean: float, scale: float, seed: float | None, **_: Any) -> Any:
    return mean + scale * _source(seed).standard_normal(x.sizes)


@kernel("Multinomial")
def multinomial(logits: Tensor, *, sample_size: int, seed: float | None, **_: Any) -> Any:
    totals = np.exp(logits.data - logits.data.max(1, keepdims=True)).cumsum(1, FLOAT64)
    if np.isnan(totals).any():
        detail = "a row has a NaN or +inf, or nothing but -inf"
        raise RuleError("operand-value", "has logits that give no probabilities", detail)
    draws = _source(seed).random((len(totals), sample_size)) * totals[:, -1:]
    chosen = [np.searchsorted(row, own, "right") for row, own in zip(totals, draws, strict=True)]
    return np.reshape(chosen, draws.shape)
