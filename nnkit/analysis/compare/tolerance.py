"""How far one array is from another."""

from dataclasses import dataclass

import numpy as np

from nnkit.graph.dtypes import FLOAT64, Array, is_float, is_integer, type_name
from nnkit.support.text import listing

# (atol, rtol) by a float's size in bytes. Integers must match exactly.
DEFAULT_TOLERANCE = {1: (1e-1, 1e-1), 2: (1e-2, 1e-2), 4: (1e-4, 1e-3), 8: (1e-4, 1e-3)}
# The `distance` that two runtimes may drift apart on a quantised model. They round at different
# places, and each layer's rounding feeds the next.
MAX_DRIFT = 0.15


@dataclass(frozen=True)
class Difference:
    ok: bool
    summary: str
    atol: float
    rtol: float
    differing: int | None = None  # elements past the tolerance; None if the shapes differ
    max_error: float | None = None


def compare_arrays(
    found: Array, expected: Array, atol: float | None = None, rtol: float | None = None
) -> Difference:
    """Elements match within atol + rtol * |expected|. NaN matches NaN, and an infinity itself."""
    part = found.real.dtype if found.dtype.kind == "c" else found.dtype
    defaults = DEFAULT_TOLERANCE[part.itemsize] if is_float(part) else (0.0, 0.0)
    atol, rtol = defaults[0] if atol is None else atol, defaults[1] if rtol is None else rtol
    if found.shape != expected.shape:
        summary = f"the shape is {listing(found.shape)}, and {listing(expected.shape)} was expected"
        return Difference(False, summary, atol, rtol)
    if _is_number(found) != _is_number(expected):
        summary = f"it is {type_name(found.dtype)}, and {type_name(expected.dtype)} was expected"
        return Difference(False, summary, atol, rtol)
    got, wanted = found.ravel(), expected.ravel()
    errors = element_errors(got, wanted)
    with np.errstate(all="ignore"):
        allowed = atol + rtol * np.abs(_widened(wanted)) if _is_number(wanted) else 0
        wrong = (errors > np.nan_to_num(allowed)) | np.isinf(errors)
    largest, count = float(errors.max(initial=0)), int(wrong.sum())
    if not count:
        return Difference(True, f"the largest error is {largest:.3g}", atol, rtol, 0, largest)
    worst = int(np.where(wrong, errors, -1).argmax())
    summary = (
        f"{count:,} of {found.size:,} values differ (atol {atol:g}, rtol {rtol:g}); the worst, at "
        f"{listing(np.unravel_index(worst, found.shape))}, is {got[worst]!s} for {wanted[worst]!s}"
    )
    return Difference(False, summary, atol, rtol, count, largest)


def _is_number(array: Array) -> bool:
    return array.dtype.kind in "bc" or is_float(array.dtype) or is_integer(array.dtype)


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else FLOAT64, copy=False)


def element_errors(got: Array, wanted: Array) -> Array:
    """Each element's absolute error. It is infinite where no tolerance could cover it."""
    if not _is_number(got):
        return np.where(got.astype(str) == wanted.astype(str), 0, np.inf)
    with np.errstate(all="ignore"):
        a, b = _widened(got), _widened(wanted)
        errors = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
    if got.dtype.kind in "iu" and wanted.dtype.kind in "iu":  # float64 cannot tell large ones apart
        errors = np.maximum(errors, got != wanted)
    return np.where(np.isnan(errors), np.inf, errors)


def distance(found: Array, expected: Array) -> float:
    """The norm of the errors, as a share of the norm of what was expected."""
    if not (error := float(np.linalg.norm(element_errors(found, expected).ravel()))):
        return 0
    wanted = _widened(expected).ravel()
    size = float(np.linalg.norm(wanted[np.isfinite(wanted)]))
    return error / size if size else np.inf


def scaled_tolerance(expected: Array) -> float:
    """An atol for two correct runs of one model: a share of the output's largest magnitude."""
    if not is_float(expected.dtype):
        return 0
    sizes = np.abs(expected.astype(FLOAT64))
    share = DEFAULT_TOLERANCE[expected.dtype.itemsize][1]
    return share * float(sizes.max(initial=0, where=np.isfinite(sizes)))
