"""Turn inputs into constants."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.data.coerce import adapted
from nnkit.data.pixel_options import Pixels
from nnkit.formats.variants import substitute, with_overrides
from nnkit.graph.dims import Symbolic
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import in_order
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.text import quote
from nnkit.validation.validate import Report, check


def freeze_inputs(
    model: Model, values: Mapping[str, Any], pixels: Pixels | None, lenient: bool
) -> tuple[Model, dict[Tensor, Tensor]]:
    """The model with constants in the place of the named inputs, and each input's constant."""
    if not isinstance(values, Mapping):
        message = f"{option('freeze')} takes a dict of values by their inputs' names"
        raise UsageError.of("usage", message)
    if not values:
        return model, {}
    source = with_overrides(model, values)
    listed = in_order(values, source.inputs, source.inputs_by_name(), "input")
    named = {source.inputs_by_name()[name] for name in values}
    constants = {
        x: _constant(x, value, pixels)
        for x, value in zip(source.inputs, listed, strict=True)
        if x in named
    }
    frozen = _without_inputs(substitute(source, constants))
    errors = Report(check(frozen, lenient=lenient).faults).errors
    if errors and Report(check(model, lenient=lenient).faults).ok:
        hint = f"the values of {option('freeze')} do not suit the model"
        raise UsageError(replace(errors[0], hint=hint), *errors[1:])
    return frozen, constants


def settled_dimensions(model: Model, constants: Mapping[Tensor, Tensor]) -> dict[str, int]:
    """The size of each named dimension that the frozen inputs share with the remaining ones."""
    remaining = {dim for x in model.inputs for dim in x.shape or ()}
    return {
        dim.name: size
        for x, constant in constants.items()
        for dim, size in zip(x.shape or (), constant.sizes, strict=False)
        if isinstance(dim, Symbolic) and dim.name and dim in remaining
    }


def _constant(x: Tensor, value: Any, pixels: Pixels | None) -> Tensor:
    if x.is_container or value is None:
        reason = f"it is {x.type_text}" if x.is_container else "it has no value"
        raise UsageError.of("usage", f"input {quote(x.name)} cannot be frozen, as {reason}")
    value = np.asarray(value) if hasattr(value, "__array__") else value
    array = np.array(adapted(x, value, x.shape, False, pixels))
    return replace(Tensor.of(array, name=x.name), quant=x.quant)


def _without_inputs(model: Model) -> Model:
    """The model whose graph and signatures list no constant as an input."""
    graph = replace(model.graph, inputs=[x for x in model.graph.inputs if x.constant is None])
    signatures = [
        replace(s, inputs={name: x for name, x in s.inputs.items() if x.constant is None})
        for s in model.signatures
    ]
    return replace(model, graphs=[graph, *model.graphs[1:]], signatures=signatures)
