"""Prove a conversion: run the source and the file that was written, and compare them.

The source runs on the reference kernels, so it shares no pass with the conversion.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nnkit.analysis.comparison import Gap, Run, Tolerance, layer_gaps, output_gaps
from nnkit.analysis.observation import is_quantized_model
from nnkit.graph.model import Model
from nnkit.graph.types import is_narrow_float
from nnkit.ops import OPERATORS
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, Fault, Unsupported, UsageError
from nnkit.support.text import quote
from nnkit.validation.validate import Checked, Report, check

Orders = Mapping[str, Sequence[int]]  # by name: how an input or output of the source was transposed


@dataclass(frozen=True)
class Verification:
    outputs: list[Gap] = field(default_factory=list)
    layers: list[Gap] = field(default_factory=list)  # judged one by one, for a quantised model
    skipped: str = ""  # why the values could not be compared, if they could not

    @property
    def by_layer(self) -> bool:
        return bool(self.layers)


def verify(
    source: Model,
    written: Model,
    inputs: Sequence[Any],
    *,
    layouts: Orders | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    narrow: bool = False,
    lenient: bool = False,
    open_written: Callable[[Model], Session] | None = None,
) -> Verification:
    """Raises an Error with the code `outputs-differ`, and exit code 1, unless the two agree.

    inputs        One for each input of the source. If it refuses them, its UsageError is raised.
    narrow        The weights became float16, so outputs get that type's tolerance.
    open_written  How to run the written model. By default on `ref`, which needs no compiler.
    """
    checked = check(source, lenient=lenient)
    if faults := Report(check(written, lenient=lenient).faults).errors:
        raise _failure(
            "the converted model is invalid", [str(fault).split("\n")[0] for fault in faults]
        )
    if unsupported := checked.unsupported():
        return Verification(skipped=f"nnkit cannot run the model: {unsupported[0].message}")
    if any(OPERATORS[node.op].random for node in checked.graph.pruned().walk()):
        return Verification(skipped="the model draws random numbers, so no two runs agree")
    layouts = layouts or {}
    on_ref = partial(Session, backend="ref", lenient=lenient)
    turned = [
        _transposed(v, layouts.get(x.name)) for x, v in zip(source.inputs, inputs, strict=True)
    ]
    first, second = Run(source, inputs, on_ref), Run(written, turned, open_written or on_ref)
    tolerance = Tolerance(atol, rtol, narrow or _computes_narrow(checked))
    first.outputs  # noqa: B018  (an input that does not fit is the caller's fault, not the file's)
    try:
        second.outputs  # noqa: B018
    except (UsageError, Unsupported) as error:
        if error.faults[0].code in ("no-device", "broken-device", "fallback", "compiler", "memory"):
            raise
        raise _failure("the converted model does not run", str(error).split("\n")) from None
    orders = {y: layouts.get(y.name) for y in source.outputs}
    outputs = output_gaps(first, second, tolerance, [orders[y] for y in source.outputs])
    outputs = [_retyped(gap, first, second) for gap in outputs]
    comparable = all(gap.max_error is not None or gap.ok for gap in outputs)
    if comparable and is_quantized_model(source):
        layers = layer_gaps(first, second, tolerance, forced=True, orders=orders)
        # An output that is no shared layer, such as a constant, must still be right as it is.
        judged = {gap.name for gap in layers}
        wrong = [
            gap for gap in (*layers, *(g for g in outputs if g.name not in judged)) if not gap.ok
        ]
        if wrong:
            raise _mismatch(wrong[0], None)
        return Verification(outputs, layers)
    if wrong := [gap for gap in outputs if not gap.ok]:
        culprit = next(
            (gap for gap in layer_gaps(first, second, tolerance) if not gap.ok), wrong[0]
        )
        raise _mismatch(culprit, wrong[0])
    return Verification(outputs)


def _transposed(value: Any, order: Sequence[int] | None) -> Any:
    return value if order is None or value is None else np.transpose(value, order)


def _computes_narrow(checked: Checked) -> bool:
    """Whether activations are float16 or narrower. Weights alone are the same on both sides."""
    live = set(checked.graph.inputs)
    for node in checked.graph.nodes:
        live.update(() if live.isdisjoint(node.operands) else node.outputs)
    types = (checked.inference.of(tensor).dtype for tensor in live)
    return any(dtype is not None and is_narrow_float(dtype) for dtype in types)


def _retyped(gap: Gap, first: Run, second: Run) -> Gap:
    """The interface is kept, so an output of another type is wrong whatever its values."""
    position = [y.name for y in first.model.outputs].index(gap.name)
    old, new = (getattr(run.outputs[position], "dtype", None) for run in (first, second))
    if str(old) == str(new):
        return gap
    return replace(gap, ok=False, max_error=None, problem=f"it is {old}, and the other {new}")


def _failure(message: str, details: Sequence[str]) -> Error:
    hint = "no file was written; --no-verify writes it anyway, for nnkit compare to examine"
    return Error(Fault("outputs-differ", message, hint, details=tuple(details)))


def _mismatch(culprit: Gap, output: Gap | None) -> Error:
    made_by = f", the output of {culprit.operator}" if culprit.operator else ""
    details = [str(culprit)]
    if output is not None and output.name != culprit.name:
        details.append(f"at output {quote(output.name)}, {output}")
    return _failure(f"the converted model first differs at {quote(culprit.name)}{made_by}", details)
