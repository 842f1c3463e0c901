"""Hold two runs against each other: their outputs, and their intermediates layer by layer."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, permutations
from typing import Any, TypeVar

import numpy as np

from nnkit.analysis.compare.real_values import Observed, quant_params_of
from nnkit.analysis.compare.tolerance import element_errors
from nnkit.formats.intermediates import computed_tensors, severed, with_outputs
from nnkit.graph.dtypes import Array, is_float, is_narrow_float, type_name
from nnkit.graph.maps import arrays_in, keys_of
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.runtime.session import Session
from nnkit.support.errors import Error
from nnkit.support.log import note
from nnkit.support.text import listing

FLOAT_SHARE, NARROW_SHARE = 1e-3, 1e-2  # of a tensor's largest magnitude
MAX_ORDERS = 24  # ways to line up two tensors' axes that are tried
MAX_RANKED = 5

G = TypeVar("G", bound="Gap")


@dataclass(frozen=True)
class Tolerance:
    """An element passes within atol + rtol * |expected|.

    With neither given, a float tensor passes within a share of its largest magnitude, a quantised
    one within that or one step, and other integers only if equal.
    """

    atol: float | None = None
    rtol: float | None = None
    narrow: bool = False  # float16 was involved, whatever the tensor's own type
    magnitudes: Mapping[str, float] = field(default_factory=dict)  # by name: the least to assume


@dataclass(frozen=True)
class Gap:
    """How far one tensor is from its counterpart."""

    name: str
    operator: str  # the kind that computes it in the first model
    shape: tuple[int, ...]
    ok: bool
    max_error: float | None = None  # None if they cannot be compared; `problem` says why
    relative_error: float | None = None  # as a share of the largest magnitude
    steps: float | None = None  # the largest error in quantisation steps
    cosine: float | None = None
    has_nan: bool = False  # on either side
    problem: str = ""

    @property
    def severity(self) -> float:
        """The relative error, or infinity if the tensors cannot even be compared."""
        if self.relative_error is None:
            return 0 if self.ok else np.inf
        return self.relative_error

    def __str__(self) -> str:
        if self.max_error is None:
            return self.problem
        size = f"{self.relative_error:.3g} of its largest magnitude"
        size = size if self.steps is None else f"{self.steps:.3g} steps"
        return f"largest error {self.max_error:.3g} ({size}), cosine {self.cosine:.6f}"


def measure_gap(
    tensor: Tensor, operator: str, expected: Observed, found: Observed, tolerance: Tolerance
) -> Gap:
    about = tensor.name, operator, expected.array.shape
    if found.array.shape != expected.array.shape:
        return Gap(*about, False, problem=f"the other is {listing(found.array.shape)}")
    if "O" in (expected.array.dtype.kind, found.array.dtype.kind):
        same = np.array_equal(expected.array.astype(str), found.array.astype(str))
        return Gap(*about, same, problem="" if same else "the strings differ")
    if "c" in (expected.array.dtype.kind, found.array.dtype.kind):
        expected, found = (
            Observed(np.stack([x.array.real, x.array.imag])) for x in (expected, found)
        )
    a, b = expected.real, found.real
    all_params = [x.params for x in (expected, found) if x.params]
    if len(all_params) == 1:  # the other is about to be quantised, and has not saturated yet
        a, b = (_saturated(x, expected if expected.params else found) for x in (a, b))
    with np.errstate(all="ignore"):
        errors = element_errors(*((a, b) if all_params else (expected.array, found.array)))
        finite = np.isfinite(a) & np.isfinite(b)
        largest, worst = float(np.abs(a).max(initial=0, where=finite)), float(errors.max(initial=0))
        step = max((float(params.step(a.ndim).max(initial=0)) for params in all_params), default=0)
        if tolerance.atol is None and tolerance.rtol is None:
            magnitude = max(largest, tolerance.magnitudes.get(tensor.name, 0))
            allowed: Any = max(_share(expected, found, tolerance) * magnitude, step * 1.001)
        else:
            allowed = (tolerance.atol or 0) + (tolerance.rtol or 0) * np.where(finite, np.abs(a), 0)
    return Gap(
        *about,
        ok=bool((errors <= allowed).all()),
        max_error=worst,
        relative_error=worst / largest if largest else np.inf if worst else 0.0,
        steps=worst / step if step else None,
        cosine=_cosine(a[finite], b[finite]),
        has_nan=bool(np.isnan(a).any() or np.isnan(b).any()),
    )


def _saturated(real: Array, quantized: Observed) -> Array:
    assert quantized.params is not None
    ends = (quantized.params.stored(np.full(real.shape, end)) for end in (-1e300, 1e300))
    return np.asarray(real.clip(*map(quantized.params.real, ends)))


def _share(expected: Observed, found: Observed, tolerance: Tolerance) -> float:
    types = expected.array.dtype, found.array.dtype
    if not (any(map(is_float, types)) or expected.params or found.params):
        return 0
    return NARROW_SHARE if tolerance.narrow or any(map(is_narrow_float, types)) else FLOAT_SHARE


def _cosine(a: Array, b: Array) -> float:
    a, b = (x / (np.abs(x).max(initial=0) or 1) for x in (a, b))
    lengths = float(np.sqrt((a * a).sum() * (b * b).sum()))
    return min(float((a * b).sum()) / lengths, 1.0) if lengths else float(not (a.any() or b.any()))


def aligned(values: Array, like: Array) -> Array | None:
    """`values` in the shape of `like`, by whichever order of its axes fits best.

    Converters change an intermediate's layout, and add or drop axes of size 1. Sizes alone cannot
    say how, since two of them may be equal.
    """
    source, target = values.squeeze(), like.squeeze()
    fitting: Iterator[tuple[int, ...]] = (
        order
        for order in permutations(range(source.ndim) if source.ndim <= 6 else ())
        if len(order) == source.ndim and tuple(source.shape[i] for i in order) == target.shape
    )
    candidates = [source.transpose(order) for order in islice(fitting, MAX_ORDERS)]
    if not candidates and source.shape == target.shape:
        candidates = [source]
    if len(candidates) > 1:
        with np.errstate(all="ignore"):
            candidates.sort(key=lambda x: np.nan_to_num(np.abs(x - target), nan=0).sum())
    return candidates[0].reshape(like.shape) if candidates else None


@dataclass(eq=False)
class Run:
    """A model, its inputs, and how to open it. It computes what is asked of it once."""

    model: Model
    inputs: Sequence[Any]
    open: Callable[[Model], Session]

    @cached_property
    def outputs(self) -> list[Any]:
        """From an ordinary run, with everything fused that can be."""
        return self.open(self.model).run(self.inputs)

    def observe(self, tensors: Sequence[Tensor]) -> dict[Tensor, Observed]:
        return self.observed(tensors, self.open(with_outputs(self.model, tensors)).run(self.inputs))

    def observed(self, tensors: Sequence[Tensor], values: Sequence[Any]) -> dict[Tensor, Observed]:
        all_params = quant_params_of(self.model)
        pairs = zip(tensors, values, strict=True)
        return {x: Observed(v, all_params.get(x)) for x, v in pairs if isinstance(v, np.ndarray)}


def output_gaps(
    first: Run,
    second: Run,
    tolerance: Tolerance,
    orders: Sequence[Sequence[int] | None] = (),
) -> list[Gap]:
    """By position. `orders` says how each output of the second is a transpose of the first's."""
    kinds = {y: node.kind for y, node in first.model.graph.producers().items()}
    all_params = [quant_params_of(run.model) for run in (first, second)]
    gaps = []
    for position, (x, y) in enumerate(zip(first.model.outputs, second.model.outputs, strict=True)):
        expected, found = (arrays_in(run.outputs[position]) for run in (first, second))
        if len(expected) != len(found):
            problem = f"it holds {len(expected)} tensors, and the other {len(found)}"
            gaps.append(Gap(x.name, kinds.get(x, ""), (), False, problem=problem))
        elif (own := keys_of(first.outputs[position])) != (
            other := keys_of(second.outputs[position])
        ):
            problem = f"its maps have the keys {listing(own)}, and the other's {listing(other)}"
            gaps.append(Gap(x.name, kinds.get(x, ""), (), False, problem=problem))
            continue
        for a, b in zip(expected, found, strict=False):
            if position < len(orders) and (order := orders[position]) and len(order) == b.ndim:
                b = b.transpose(np.argsort(order))
            sides = Observed(a, all_params[0].get(x)), Observed(b, all_params[1].get(y))
            gaps.append(measure_gap(x, kinds.get(x, ""), *_on_a_known_params(*sides), tolerance))
    return gaps


def _on_a_known_params(a: Observed, b: Observed) -> tuple[Observed, Observed]:
    """Integers whose scale only one of the models states have that scale in both."""
    if is_float(a.array.dtype) or is_float(b.array.dtype):
        return a, b
    return Observed(a.array, a.params or b.params), Observed(b.array, b.params or a.params)


def namesakes(first: Model, second: Model) -> dict[Tensor, Tensor]:
    """The computed tensors that the two share by name, in the first's order."""

    def by_name(model: Model) -> dict[str, Tensor]:
        live = set(model.inputs)
        for node in model.graph.nodes:
            if any(x in live or x.variable for x in node.reads()):
                live.update(node.outputs)
        tensors = [y for y in computed_tensors(model) if y in live and y.kind == "tensor"]
        counts = Counter(y.name for y in tensors)
        return {y.name: y for y in tensors if first is second or counts[y.name] == 1}

    theirs = by_name(second)
    return {y: theirs[name] for name, y in by_name(first).items() if name in theirs}


def layer_gaps(
    first: Run,
    second: Run,
    tolerance: Tolerance,
    forced: bool = False,
    orders: Mapping[Tensor, Sequence[int] | None] | None = None,
) -> list[Gap]:
    """The gap at each tensor that the two models share.

    With `forced`, each layer of the second is fed the first's values. A gap is then that layer's
    own, and not what has built up before it. `orders` has the first's tensors whose layout in the
    second is known: how they are transposed, or None. For the rest, the best fit is taken.
    """
    pairs = namesakes(first.model, second.model)
    expected, found = first.observe(list(pairs)), second.observe(list(pairs.values()))
    pairs = {
        x: y
        for x, y in pairs.items()
        if x in expected and y in found and _alike(expected[x], found[y])
    }
    same_model = first.model is second.model
    if not same_model:
        turned = {x: aligned(expected[x].real, found[y].real) for x, y in pairs.items()}
        fed = {
            y: found[y].holding(real) for x, y in pairs.items() if (real := turned[x]) is not None
        }
        pairs = {x: y for x, y in pairs.items() if y in fed}
    else:
        fed = {y: expected[x].array for x, y in pairs.items()}
    if forced:
        stand_ins = {y: Tensor(y.name, v.dtype, v.shape, y.quant) for y, v in fed.items()}
        session = second.open(severed(second.model, stand_ins))
        found = second.observed(list(fed), session.run([*second.inputs, *fed.values()]))
    kinds = {y: node.kind for y, node in first.model.graph.producers().items()}
    gaps = []
    for x, y in pairs.items():
        ours = found[y]
        if orders and x in orders:
            if (order := orders[x]) and len(order) == ours.array.ndim:
                ours = _like(ours, ours.real.transpose(np.argsort(order)), expected[x])
        elif not same_model and (real := aligned(ours.real, expected[x].real)) is not None:
            ours = _like(ours, real, expected[x])
        gaps.append(measure_gap(x, kinds[x], expected[x], ours, tolerance))
    return gaps


def available_layer_gaps(
    first: Run,
    second: Run,
    tolerance: Tolerance,
    forced: bool = False,
    orders: Mapping[Tensor, Sequence[int] | None] | None = None,
) -> list[Gap]:
    """`layer_gaps`, or a note and none if another runtime cannot give its intermediates."""
    try:
        return layer_gaps(first, second, tolerance, forced, orders)
    except Error as error:
        fault = error.faults[0]
        if not fault.code.startswith("runtime-") and fault.code != "uneditable":
            raise
        reason = ": ".join([fault.message, *fault.details[-1:]])
        note(f"the layers are not compared, because with each as an output, {reason}")
        return []


def worst_gaps(gaps: Sequence[G]) -> list[G]:
    """The few that differ most, the worst first: those past tolerance, and then by their error."""
    differing = [gap for gap in gaps if gap.max_error or not gap.ok]
    return sorted(differing, key=lambda gap: (gap.ok, -gap.severity))[:MAX_RANKED]


def _alike(a: Observed, b: Observed) -> bool:
    """Whether both are numbers of a known meaning: a bare integer is no match for a real one."""
    if any(x.array.dtype.kind in "Oc" for x in (a, b)):
        return False
    real = [bool(x.params) or is_float(x.array.dtype) for x in (a, b)]
    return real[0] == real[1] and (type_name(a.array.dtype) == "bool") == (
        type_name(b.array.dtype) == "bool"
    )


def _like(found: Observed, real: Array, expected: Observed) -> Observed:
    """`found` as its realigned real values, which its scales for each channel no longer fit."""
    if found.params is None:
        return Observed(found.holding(real))
    return Observed(real, expected.params if found.params.quant.per_channel else found.params)
