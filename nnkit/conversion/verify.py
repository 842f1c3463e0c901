"""Verify a conversion: run the source and the file that was written, and compare them.

The source runs on the reference kernels, so it shares no pass with the conversion.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nnkit.analysis.compare.compare import (
    Gap,
    Run,
    Tolerance,
    available_layer_gaps,
    namesakes,
    output_gaps,
)
from nnkit.analysis.compare.real_values import is_quantized_model
from nnkit.analysis.compare.tolerance import MAX_DRIFT, distance
from nnkit.conversion.edits.reference import Reference
from nnkit.conversion.sample_inputs import Call
from nnkit.graph.dtypes import is_float, is_narrow_float
from nnkit.graph.model import Model
from nnkit.ops import OPERATORS
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, Fault, InvalidModel
from nnkit.support.hints import EXTERNAL_BACKENDS, join_hints, option
from nnkit.support.text import listing, quote, series
from nnkit.validation.validate import Checked, Report, check

Orders = Mapping[str, Sequence[int]]  # by name: how an input or output of the source was transposed
Opener = Callable[[Model], Session]

# A few values may all lie near zero by accident. So in a further call, an output's magnitude counts
# as at least this part of what it was in the first.
MIN_MAGNITUDE_RATIO = 0.1


@dataclass(frozen=True)
class Verification:
    """What was compared. The gaps are those of the first call."""

    outputs: list[Gap] = field(default_factory=list)
    layers: list[Gap] = field(default_factory=list)  # judged one by one, for a quantised model
    skipped: str = ""  # why the values could not be compared, if they could not
    sizes: list[dict[str, tuple[int, ...]]] = field(default_factory=list)  # the inputs' shapes
    calls: int = 1  # how many in a row agreed, with the state that each left to the next
    unverified: list[str] = field(default_factory=list)  # the other sizes or calls, and why
    runtime: str = ""  # the one that ran the written file, with its version, if it was not nnkit

    @property
    def by_layer(self) -> bool:
        return bool(self.layers)


def verify(
    source: Model | Reference,
    written: Model,
    inputs: Call,
    *,
    other_sizes: Sequence[Iterable[Call]] = (),
    later_calls: Sequence[Call] = (),
    atol: float | None = None,
    rtol: float | None = None,
    narrow: bool = False,
    lenient: bool = False,
    open_written: Opener | None = None,
    runtime: str = "",
) -> Verification:
    """Raises an Error with the code `outputs-differ`, and exit code 1, unless the two agree.

    source        With how its inputs and outputs relate to the written model's, if they differ.
    inputs        One for each input of the source. If it refuses them, its UsageError is raised.
    other_sizes   For each further call, inputs to try until the source accepts some.
    later_calls   The calls to make after `inputs`, for a model that keeps state.
    narrow        The weights became float16, so outputs get that type's tolerance.
    open_written  How to run the written model. By default on `ref`, which needs no compiler.
    runtime       The other runtime that `open_written` uses, if any. It must run the written model
                  even where there is nothing to compare its outputs with.
    """
    reference = source if isinstance(source, Reference) else Reference(source)
    checked = check(reference.model, lenient=lenient)
    if faults := Report(check(written, lenient=lenient).faults).errors:
        raise _failure(
            "the converted model is invalid", [str(fault).split("\n")[0] for fault in faults]
        )
    on_ref = partial(Session, backend="ref", lenient=lenient)
    pair = _Pair(reference, written, on_ref, open_written or on_ref, runtime)
    first, second = pair.runs([inputs])
    if reason := _why_not_comparable(checked):
        if runtime:
            _require_runs(second)
        return Verification(skipped=f"{reason}; {runtime} runs it" if runtime else reason)
    tolerance = Tolerance(atol, rtol, narrow or _computes_narrow(checked))
    first.outputs  # noqa: B018  (an input that does not fit is the caller's fault, not the file's)
    found = replace(pair.compare(first, second, tolerance), sizes=[pair.shapes(inputs)])
    found = replace(found, runtime=runtime)
    tolerance = replace(tolerance, magnitudes=_min_magnitudes(first))
    found = _verify_other_sizes(pair, found, other_sizes, tolerance)
    return _verify_later_calls(pair, found, [inputs, *later_calls], tolerance)


def require_runtime(backend: str, format: str) -> str:
    """Raise unless the backend can verify files of this format.

    Returns the runtime's name and version, or "" for nnkit's own backends.
    """
    if backend not in EXTERNAL_BACKENDS:
        return ""
    from nnkit.runtime.external.runtimes import RUNTIMES

    runtime = RUNTIMES[backend]
    runtime.require_format(format, f"write a .{runtime.formats[0]} file")
    runtime.require_installed()
    return runtime.label


def in_layouts(source: Model, call: Sequence[Any], layouts: Orders) -> Call:
    """A call of the source, as the written model takes it."""
    return [*map(_transposed, call, (layouts.get(x.name) for x in source.inputs))]


def _why_not_comparable(source: Checked) -> str:
    if unsupported := source.unsupported():
        return f"nnkit cannot run the model: {unsupported[0].message}"
    if any(OPERATORS[node.op].random for node in source.pruned.walk()):
        return "the model draws random numbers, so no two runs agree"
    return ""


def _require_runs(written: Run) -> None:
    try:
        written.outputs  # noqa: B018
    except Error as error:
        fault = error.faults[0]
        if fault.code in _MACHINE_FAULTS or isinstance(error, InvalidModel):
            raise
        lines = str(error).split("\n")
        if fault.code.startswith("runtime-"):  # its hint is about a file that exists
            lines = [fault.message, *fault.details]
        raise _failure("the converted model does not run", lines) from error


def _require_sound_whole(written: Run, gaps: Sequence[Gap], runtime: str) -> None:
    """Raise if the layers are right one by one, and the file as a whole is not.

    A runtime fuses operators and shares their memory only in an ordinary run. Where that run has
    drifted from the source, it must at least be near the runtime's own unfused one.
    """
    if not (drifted := {gap.name for gap in gaps if not gap.ok}):
        return
    model = written.model
    layers = namesakes(model, model)
    unfused = written.observe(list(dict.fromkeys([*layers, *model.outputs])))
    for y, found in written.observed(model.outputs, written.outputs).items():
        if y.name in drifted and (share := distance(found.real, unfused[y].real)) > MAX_DRIFT:
            message = f"{runtime} computes each layer rightly, but not the whole model"
            detail = f"output {quote(y.name)} is {share:.0%} of its norm from the layers' result"
            raise _failure(message, [detail])


class _Pair:
    """The source and the written model, each with one session for all the calls."""

    def __init__(
        self,
        reference: Reference,
        written: Model,
        open_source: Opener,
        open_written: Opener,
        runtime: str,
    ) -> None:
        self._runtime, self._reference = runtime, reference
        self.source, self.written, self._layouts = reference.model, written, reference.layouts
        # By side and not by model, since one model may be held against itself on two backends.
        self._openers: dict[str, Opener] = {
            "source": lambda model: reference.at_any_batch(open_source(model), model),
            "written": open_written,
        }
        self._sessions: dict[str, Session] = {}

    def shapes(self, call: Call) -> dict[str, tuple[int, ...]]:
        named = zip(self.source.inputs, call, strict=True)
        return {x.name: value.shape for x, value in named if isinstance(value, np.ndarray)}

    def runs(self, calls: Sequence[Call]) -> tuple[Run, Run]:
        """The last of the calls in each model, with the state that those before it leave."""
        pixels = map(self._reference.to_pixels, calls)
        transposed = [in_layouts(self.source, call, self._layouts) for call in pixels]
        first = self._run("source", self.source, calls)
        return first, self._run("written", self.written, transposed)

    def _run(self, side: str, full_model: Model, calls: Sequence[Call]) -> Run:
        def open_after_earlier_calls(model: Model) -> Session:
            known = self._sessions.get(side) if model is full_model else None
            session = known or self._openers[side](model)
            if model is full_model:
                self._sessions[side] = session
            session.reset()
            for call in calls[:-1]:
                session.run(call)
            return session

        return Run(full_model, calls[-1], open_after_earlier_calls)

    def compare(
        self, first: Run, second: Run, tolerance: Tolerance, end_to_end: bool = False
    ) -> Verification:
        """Raise unless two runs agree. Quantised ones may do so layer by layer."""
        _require_runs(second)
        orders = {y: self._layouts.get(y.name) for y in self.source.outputs}
        outputs = output_gaps(first, second, tolerance, [orders[y] for y in self.source.outputs])
        outputs = [_check_type(gap, first, second) for gap in outputs]
        comparable = all(gap.max_error is not None or gap.ok for gap in outputs)
        if comparable and is_quantized_model(self.source) and not end_to_end:
            layers = available_layer_gaps(first, second, tolerance, forced=True, orders=orders)
            # An output that is no shared layer, such as a constant, must still be right as it is.
            judged = {gap.name for gap in layers}
            gaps = [*layers, *(gap for gap in outputs if gap.name not in judged)]
            if wrong := [gap for gap in gaps if not gap.ok]:
                raise _mismatch(wrong[0], None)
            if self._runtime:
                _require_sound_whole(second, outputs, self._runtime)
            return Verification(outputs, layers)
        if wrong := [gap for gap in outputs if not gap.ok]:
            culprits = (gap for gap in available_layer_gaps(first, second, tolerance) if not gap.ok)
            raise _mismatch(next(culprits, wrong[0]), wrong[0])
        return Verification(outputs)


_MACHINE_FAULTS = ("no-device", "broken-device", "fallback", "compiler", "memory", "no-runtime")


def _verify_other_sizes(
    pair: _Pair,
    found: Verification,
    candidate_lists: Sequence[Iterable[Call]],
    tolerance: Tolerance,
) -> Verification:
    """Compare the models once for each list of candidates, at the first that the source takes."""
    sizes = list(found.sizes)
    for candidates in candidate_lists:
        for call in candidates:
            if (shapes := pair.shapes(call)) in sizes:
                break
            first, second = pair.runs([call])
            if not _is_accepted(first):
                continue
            listed = series(f"{quote(name)} {listing(shape)}" for name, shape in shapes.items())
            cure = f"fix the sizes that you need with {option('shapes')} or {option('static')}"
            try:
                with _explain_mismatch(
                    f"this is at the sizes {listed}; at the first ones they agree", cure
                ):
                    pair.compare(first, second, tolerance)
            except Error as error:
                cause = error.__cause__
                if isinstance(cause, Error) and cause.faults[0].code == "runtime-sizes":
                    remark = f"other sizes, as {found.runtime} runs only those in the file"
                    return replace(found, unverified=[remark])
                raise
            sizes.append(shapes)
            break
    is_alone = bool(candidate_lists) and len(sizes) == 1
    remarks = ["other sizes, as the source took none of those tried"] if is_alone else []
    return replace(found, sizes=sizes, unverified=remarks)


def _verify_later_calls(
    pair: _Pair, found: Verification, calls: Sequence[Call], tolerance: Tolerance
) -> Verification:
    """Compare calls that depend on state, by their outputs: state cannot be fed layer by layer."""

    def stopped(number: int, reason: str) -> Verification:
        remark = f"calls from number {number} on, as {reason}"
        return replace(found, calls=number - 1, unverified=[*found.unverified, remark])

    for number in range(2, len(calls) + 1):
        first, second = pair.runs(calls[:number])
        if not _is_accepted(first):
            return stopped(number, "the source refused the inputs")
        try:
            with _explain_mismatch(
                f"this is in call {number}, with the state that earlier ones left"
            ):
                pair.compare(first, second, tolerance, end_to_end=True)
        except Error as error:
            if error.faults[0].code == "outputs-differ" and pair.written.format == "onnx":
                return stopped(number, "they differ: ONNX has no variables to keep the state in")
            if not all(gap.ok for gap in found.outputs):
                return stopped(number, "rounding has already set the first call's outputs apart")
            raise
    return replace(found, calls=len(calls))


def _min_magnitudes(first: Run) -> dict[str, float]:
    observed = first.observed(first.model.outputs, first.outputs)
    reals = {y.name: abs(v.real) for y, v in observed.items() if is_float(v.array.dtype)}
    return {
        name: MIN_MAGNITUDE_RATIO * float(np.max(real, initial=0, where=np.isfinite(real)))
        for name, real in reals.items()
    }


def _is_accepted(run: Run) -> bool:
    """Whether the source runs on inputs that the caller did not choose."""
    try:
        run.outputs  # noqa: B018
    except Error:
        return False
    return True


@contextmanager
def _explain_mismatch(detail: str, cure: str = "") -> Iterator[None]:
    """Add to a mismatch which call it was in."""
    try:
        yield
    except Error as error:
        if (fault := error.faults[0]).code == "outputs-differ":
            hint = join_hints(cure, fault.hint)
            error.faults = [replace(fault, details=(*fault.details, detail), hint=hint)]
        raise


def _transposed(value: Any, order: Sequence[int] | None) -> Any:
    return value if order is None or value is None else np.transpose(value, order)


def _computes_narrow(checked: Checked) -> bool:
    """Whether activations are float16 or narrower. Weights alone are the same on both sides."""
    live = set(checked.graph.inputs)
    for node in checked.graph.nodes:
        live.update(() if live.isdisjoint(node.operands) else node.outputs)
    types = (checked.inference.of(tensor).dtype for tensor in live)
    return any(dtype is not None and is_narrow_float(dtype) for dtype in types)


def _check_type(gap: Gap, first: Run, second: Run) -> Gap:
    """Fail an output whose type has changed, whatever its values."""
    position = [y.name for y in first.model.outputs].index(gap.name)
    old, new = (getattr(run.outputs[position], "dtype", None) for run in (first, second))
    if str(old) == str(new):
        return gap
    return replace(gap, ok=False, max_error=None, problem=f"it is {old}, and the other {new}")


def _failure(message: str, details: Sequence[str]) -> Error:
    hint = f"no file was written; {option('verify')} writes it anyway, for nnkit compare to examine"
    return Error(Fault("outputs-differ", message, hint, details=tuple(details)))


def _mismatch(culprit: Gap, output: Gap | None) -> Error:
    made_by = f", the output of {culprit.operator}" if culprit.operator else ""
    details = [str(culprit)]
    if output is not None and output.name != culprit.name:
        details.append(f"at output {quote(output.name)}, {output}")
    return _failure(f"the converted model first differs at {quote(culprit.name)}{made_by}", details)
