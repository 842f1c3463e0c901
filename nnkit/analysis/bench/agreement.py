"""Whether two backends compute the same thing, without which their times mean nothing."""

from collections.abc import Mapping

from nnkit.analysis.compare.real_values import is_quantized_model
from nnkit.analysis.compare.tolerance import MAX_DRIFT, compare_arrays, distance, scaled_tolerance
from nnkit.graph.dtypes import INT8, UINT8, Array
from nnkit.graph.model import Model


def rounds_to_integers(model: Model) -> bool:
    """Whether a runtime may round its activations, as they or its weights are quantised."""
    weights = (x for graph in model.all_graphs() for x in graph.tensors if x.constant)
    return is_quantized_model(model) or any(x.quant or x.dtype in (INT8, UINT8) for x in weights)


def disagreement(
    found: Mapping[str, Array],
    expected: Mapping[str, Array],
    atol: float | None = None,
    rtol: float | None = None,
    may_drift: bool = False,
) -> tuple[str, str] | None:
    """The name of the first output that differs, and how it does.

    With `may_drift` and no tolerance given, an output also passes if it is near enough as a whole.
    """
    for name in {**expected, **found}:
        if name not in expected or name not in found:
            return name, "only one of them has it"
        ours, theirs = found[name], expected[name]
        allowed = scaled_tolerance(theirs) if atol is None else atol
        if (difference := compare_arrays(ours, theirs, allowed, rtol)).ok:
            continue
        is_numeric = difference.differing and theirs.dtype.kind in "fiu"
        if not (may_drift and is_numeric and atol is None and rtol is None):
            return name, difference.summary
        if (share := distance(ours, theirs)) > MAX_DRIFT:
            return name, f"they are {share:.0%} of its norm apart; {difference.summary}"
    return None
