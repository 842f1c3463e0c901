"""Add hints to a failed conversion, and note what a successful one has lost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkit.conversion.encode import Changes, rebuild_model
from nnkit.conversion.output import OutputFile
from nnkit.conversion.quantize.precision import Precision
from nnkit.graph.dims import Shape
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Error, Fault, Unsupported
from nnkit.support.hints import option
from nnkit.support.log import holding, note
from nnkit.support.text import quote, series
from nnkit.validation.default_sizes import working_sizes
from nnkit.validation.validate import Checked


def advise_fixed_sizes(
    error: Unsupported,
    checked: Checked,
    output: OutputFile,
    changes: Changes,
    known: Mapping[Tensor, Shape],
) -> None:
    """Add a hint to each of the error's faults that fixing the inputs' sizes would cure.

    `known` has the shapes that the caller has chosen, or given samples of.
    """
    inputs = [x for x in checked.model.inputs if not x.is_container]
    is_fixed = all(Tensor(shape=changes.shapes.get(x, x.shape)).is_static for x in inputs)
    if is_fixed or not any(fault.operator for fault in error.faults):
        return
    inference = working_sizes(checked.graph, known, changes.lenient)
    shapes = {x: shape for x in inputs if (shape := inference.of(x).shape) is not None}
    left = None
    if len(shapes) == len(inputs):
        left = _refusals(checked, output, replace(changes, shapes=shapes, precision=Precision()))

    def is_cured(fault: Fault) -> bool:
        if left is None:  # no sizes could be tried, so the exporter's word counts
            return "fixed size" in fault.message
        return fault.operator is not None and all(
            other.operator != fault.operator for other in left
        )

    hint = (
        f"fix the inputs' sizes with {option('shapes')}, "
        f"or with {option('static')} and a sample in {option('inputs')}"
    )
    error.faults = [
        replace(fault, hint=hint) if is_cured(fault) and not fault.hint else fault
        for fault in error.faults
    ]


def _refusals(checked: Checked, output: OutputFile, changes: Changes) -> list[Fault] | None:
    """What the format cannot express with these changes. None if the model refuses them."""
    try:
        with holding():
            rebuild_model(checked, output, changes)
    except Unsupported as error:
        return error.faults
    except Error:
        return None
    return []


def note_lost_defaults(model: Model, overridden: Sequence[str]) -> None:
    """Tell what a rebuild has made of the inputs that had a default."""
    if model.overridable:
        names = series(quote(x.name) for x in model.overridable)
        note(
            f"the default of input {names} is now a constant, which no caller can override; "
            f"to keep an input, give it a sample with {option('inputs')}"
        )
    if overridden:
        note(f"input {series(map(quote, overridden))} has no default any more, and must be given")
