"""Line up a second model's inputs and outputs with a first's, across layout and quantisation."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from nnkit.analysis.compare.compare import Run
from nnkit.analysis.compare.real_values import Observed, quant_params_of
from nnkit.formats.intermediates import with_outputs
from nnkit.formats.variants import with_overrides, with_resized
from nnkit.graph.dims import Shape, shapes_differ
from nnkit.graph.dtypes import is_integer
from nnkit.graph.interface import resized_axes
from nnkit.graph.model import Model
from nnkit.graph.names import NamePair
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops.tensor.shape import to_channels_first, to_channels_last
from nnkit.runtime.inputs import described
from nnkit.runtime.session import Session
from nnkit.support.errors import UsageError
from nnkit.support.log import note
from nnkit.support.text import listing, quote

Order = Sequence[int] | None


def paired(
    first: Run, other: Model, open_other: Callable[[Model], Session], resize: bool = False
) -> tuple[Run, list[Order]]:
    """The other model's run on the same inputs, and how each of its outputs is transposed.

    With `resize`, its resizable inputs take the sizes of the values.
    """
    model = first.model
    if other is model:
        return Run(model, first.inputs, open_other), []
    other = with_overrides(other, [x.name for x in model.inputs])
    ours, theirs = quant_params_of(model), quant_params_of(other)
    values = {
        y: _fed(value, ours.get(x), y, theirs.get(y))
        for x, y, value in zip(
            model.inputs,
            counterparts(model, other, "input"),
            first.inputs,
            strict=True,
        )
    }
    inputs = [values[y] for y in other.inputs]
    if resize:
        shapes = {y: getattr(value, "shape", None) for y, value in values.items()}
        other = with_resized(other, resized_axes(other, shapes))
    outputs = counterparts(model, other, "output")
    second = Run(with_outputs(other, outputs), inputs, open_other)
    orders = [
        _order(a.shape, b.shape, f"output {quote(y.name)}")
        if hasattr(a, "shape") and hasattr(b, "shape")
        else None
        for y, a, b in zip(outputs, first.outputs, second.outputs, strict=True)
    ]
    return second, orders


def counterparts(model: Model, other: Model, noun: str) -> list[Tensor]:
    """The other's inputs or outputs in the model's order: by name if they can, else by position."""
    (ours, our_names), (theirs, their_names) = (
        (each.inputs, each.input_names) if noun == "input" else (each.outputs, each.output_names)
        for each in (model, other)
    )
    if len(ours) != len(theirs):
        details = [f"one has {described(ours)}", f"the other has {described(theirs)}"]
        raise UsageError.of(f"{noun}-count", f"the models differ in their {noun}s", details=details)
    for wanted, offered in product(_namings(our_names), _namings(their_names)):
        by_name = dict(zip(offered, theirs, strict=True))
        if len(by_name) == len(theirs) and by_name.keys() == set(wanted):
            return [by_name[name] for name in wanted]
    return theirs


def _namings(pairs: list[NamePair]) -> list[list[str]]:
    """The signature's names come first, since a converter numbers the tensors as it likes."""
    own = [pair.tensor_name for pair in pairs]
    return [[pair.signature_name or pair.tensor_name for pair in pairs], own]


def _order(shape: tuple[int, ...], wanted: Shape | None, what: str) -> Order:
    """The change of image layout that makes one shape the other, if they differ by just that."""
    if wanted is None or len(shape) < 3 or not shapes_differ(shape, wanted):
        return None
    for order in (to_channels_last(len(shape)), to_channels_first(len(shape))):
        if not shapes_differ(tuple(shape[axis] for axis in order), wanted):
            note(f"the second model's {what} is the first's, transposed by {listing(order)}")
            return order
    return None


def _fed(
    value: Any, params: QuantParams | None, tensor: Tensor, its_params: QuantParams | None
) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    is_stored = tensor.dtype is not None and is_integer(tensor.dtype)
    if its_params and is_stored and (params or not is_integer(value.dtype)):
        value = its_params.stored(Observed(value, params).real)
    elif params and tensor.dtype is not None and not is_stored:
        value = Observed(value, params).real.astype(tensor.dtype)
    order = _order(value.shape, tensor.shape, f"input {quote(tensor.name)}")
    return value if order is None else value.transpose(order)
