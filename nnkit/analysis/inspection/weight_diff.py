"""Match two models' weights, and measure how far they are apart as real numbers."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnkit.analysis.compare.compare import aligned
from nnkit.analysis.compare.real_values import quant_params_of
from nnkit.analysis.compare.sqnr import decibels
from nnkit.analysis.compare.tolerance import element_errors
from nnkit.analysis.inspection.inspector import Inspector, is_parameter
from nnkit.analysis.inspection.result import TensorSummary, WeightChange
from nnkit.graph.dtypes import FLOAT64, Array, is_float, is_integer
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Error

# Weights of different names are taken for the same if they are equal, or else large and alike.
MIN_ALIKE_SIZE, MIN_ALIKE_SQNR = 16, 12
MAX_TRIED = 3  # of those with the same sizes, and the nearest norms


@dataclass(eq=False)
class _Weight:
    summary: TensorSummary
    tensor: Tensor
    params: QuantParams | None
    is_scale: bool  # or a zero point, of another tensor of an ONNX model

    @property
    def stored(self) -> Array | None:
        """None for a sparse tensor that is too large to unpack."""
        try:
            return self.tensor.constant.peek() if self.tensor.constant else None
        except Error:
            return None

    @property
    def real(self) -> Array | None:
        """The numbers that it stands for, or None if those cannot be read off it."""
        x, stored = self.tensor, self.stored
        if stored is None or x.kind != "tensor" or (x.quant and not self.params):
            return None
        if self.params:
            scales, axis = self.params.quant.scale, self.params.quant.axis
            fits = len(scales) == 1 or stored.shape[axis:][:1] == (len(scales),)
            is_sound = fits and len(self.params.quant.zero_point) in (1, len(scales))
            return self.params.real(stored) if is_sound else None
        is_number = is_float(stored.dtype) or is_integer(stored.dtype) or stored.dtype == bool
        return stored.astype(FLOAT64) if is_number else None

    @cached_property
    def norm(self) -> float:
        real = self.real
        return 0 if real is None else math.sqrt(np.square(real).sum(where=np.isfinite(real)))

    @property
    def sizes(self) -> tuple[int, ...]:
        """What its shape has in common with any other layout of it."""
        return tuple(sorted(size for size in self.tensor.sizes if size != 1))


def compare_weights(
    first: Inspector, second: Inspector, same_terms: bool
) -> tuple[list[WeightChange], int]:
    """The weights that differ, and how many are equal.

    Unless both files are in the same terms, their layouts may differ, and the constants that hold
    sizes and indices are left out.
    """
    before, free = _weights(first, same_terms), dict.fromkeys(_weights(second, same_terms))
    by_name: dict[str, list[_Weight]] = {}
    for new in free:
        by_name.setdefault(new.summary.name, []).append(new)
    found: dict[_Weight, WeightChange | None] = {}
    with np.errstate(all="ignore"):
        for old in before:
            if namesakes := by_name.get(old.summary.name):
                del free[new := namesakes.pop(0)]
                found[old] = _change(old, new, same_terms)
        by_sizes: dict[tuple[int, ...], list[_Weight]] = {}
        # A scale that only one model has shows in the tensor that it is for.
        before = [old for old in before if old in found or not old.is_scale]
        for new in (new for new in free if not new.is_scale):
            by_sizes.setdefault(new.sizes, []).append(new)
        for old in (old for old in before if old not in found):
            found[old] = _under_another_name(old, by_sizes.get(old.sizes, []), same_terms)
    added = {new for group in by_sizes.values() for new in group}
    changes = [change for old in before if (change := found[old])]
    changes += [WeightChange(None, new.summary) for new in free if new in added]
    return changes, sum(change is None for change in found.values())


def _weights(inspector: Inspector, with_indices: bool) -> list[_Weight]:
    params = quant_params_of(inspector.model)
    readers = inspector.model.graph.readers()

    def is_scale(x: Tensor) -> bool:
        return x in readers and all(
            node and node.op in ("QuantizeLinear", "DequantizeLinear")
            and node.outputs[0] in params and node.inputs[0] is not x
            for node in readers[x]
        )  # fmt: skip

    found = []
    for x, weight in inspector.weights.items():
        if with_indices or x in params or is_parameter(weight):
            summary, own = inspector.tensor_summary(x), params.get(x)
            summary = replace(summary, quantization=own.quant.as_json()) if own else summary
            found.append(_Weight(summary, weight, own, is_scale(x)))
    return found


def _under_another_name(old: _Weight, candidates: list[_Weight], same_terms: bool) -> WeightChange:
    """Take the candidate that has the same values, or nearly. Without one, the weight is gone."""
    for new in sorted(candidates, key=lambda new: abs(new.norm - old.norm))[:MAX_TRIED]:
        error, sqnr = _distance(old, new, same_terms)
        is_alike = old.tensor.size >= MIN_ALIKE_SIZE and (sqnr or 0) >= MIN_ALIKE_SQNR
        if error == 0 or is_alike:
            candidates.remove(new)
            return WeightChange(old.summary, new.summary, error, sqnr)
    return WeightChange(old.summary, None)


def _change(old: _Weight, new: _Weight, same_terms: bool) -> WeightChange | None:
    """None if the two are equal."""
    error, sqnr = _distance(old, new, same_terms)
    has_layout = not same_terms or old.summary.shape == new.summary.shape
    if error == 0 and has_layout and old.summary.dtype == new.summary.dtype:
        return None
    return WeightChange(old.summary, new.summary, error, sqnr)


def _distance(old: _Weight, new: _Weight, same_terms: bool) -> tuple[float | None, float | None]:
    """The largest error and the signal-to-noise ratio, or Nones if the two cannot be compared."""
    is_alike = replace(old.summary, name="") == replace(new.summary, name="")
    if is_alike and _are_equal(old.stored, new.stored):
        return 0.0, math.inf
    expected, found = old.real, new.real
    if expected is None or found is None or old.sizes != new.sizes:
        return None, None
    if not (same_terms and expected.shape == found.shape):
        found = aligned(found, expected)
    if found is None:
        return None, None
    errors = element_errors(expected, found)
    return float(errors.max(initial=0)), decibels(old.norm**2, float(np.square(errors).sum()))


def _are_equal(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None:
        return False
    return np.array_equal(a, b) if a.dtype.hasobject else a.tobytes() == b.tobytes()
