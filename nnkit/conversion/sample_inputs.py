"""The inputs that a conversion is tried on, and the sizes that it fixes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.conversion.other_sizes import Shapes, size_candidates
from nnkit.conversion.quantize.samples import Sample
from nnkit.data.calibration_set import CalibrationData, load_samples
from nnkit.data.pixel_options import Pixels
from nnkit.data.random_inputs import random_inputs
from nnkit.formats.variants import substitute
from nnkit.graph.dims import Shape, best_known, shapes_differ
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import infer_shapes
from nnkit.runtime.inputs import described, fit, in_order
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.log import note
from nnkit.support.text import listing, quote, series
from nnkit.targets.target import Target
from nnkit.validation.default_sizes import working_sizes
from nnkit.validation.shape_args import Sizes, chosen_shapes
from nnkit.validation.validate import Checked

Inputs = Sequence[Any] | Mapping[str, Any] | np.ndarray[Any, Any]
Call = list[Any]  # a value for each input

STATEFUL_CALLS = 3


def values_by_input(model: Model, inputs: Inputs | None) -> dict[Tensor, Any]:
    """Match the caller's values to the model's inputs. Those without one are left out."""
    listed = [inputs] if isinstance(inputs, np.ndarray) else inputs or ()
    values = in_order(listed, model.inputs, model.inputs_by_name(), "input")
    return {x: value for x, value in zip(model.inputs, values, strict=True) if value is not None}


class SampleInputs:
    """What the caller has said of a model's inputs: values for some, and sizes."""

    frozen: Collection[Tensor] = ()  # former inputs, which calibration samples may still hold

    def __init__(
        self,
        checked: Checked,
        inputs: Inputs | None,
        shapes: Sizes | None,
        seed: int,
        lenient: bool,
    ) -> None:
        model, self.graph, self.seed, self.lenient = checked.model, checked.graph, seed, lenient
        self.model, self.chosen = model, chosen_shapes(model, shapes)
        values = values_by_input(model, inputs)
        self.given = {x: self._fit_value(x, value) for x, value in values.items()}

    def _fit_value(self, x: Tensor, value: Any) -> Any:
        if x.is_container:
            return value
        array, chosen = fit(x, value, None, False), self.chosen.get(x)
        if chosen is not None and shapes_differ(chosen, array.shape):
            message = f"input {quote(x.name)} was given {listing(array.shape)}"
            raise UsageError.of("input-shape", f"{message}, and its shape is {listing(chosen)}")
        return array

    def must_fix_for(self, target: Target | None) -> bool:
        """Whether some sizes are still dynamic, though the target takes none. A note says so."""
        tensors = (x for x in self.model.inputs if not x.is_container)
        dynamic = [quote(x.name) for x in tensors if _is_dynamic(self.chosen.get(x, x.shape))]
        if target is None or target.resizes or not dynamic:
            return False
        note(f"{target.title} needs fixed sizes, so those of {series(dynamic)} are the samples'")
        return True

    def calibrate_on(
        self, data: CalibrationData, pixels: Pixels | None = None, static: bool = False
    ) -> list[Sample]:
        """Load calibration samples at the chosen sizes. The first serves if none is given.

        With `static`, they all have the sizes that the conversion will fix.
        """
        inputs, shapes = self.model.inputs, self._known_shapes() if static else self.chosen
        sized = {x: replace(x, shape=shapes.get(x, x.shape)) for x in inputs}
        model = substitute(self.model, sized)
        samples = load_samples(
            data, model, pixels, one_size=static, lenient=self.lenient, frozen=self.frozen
        )
        self.given = self.given or dict(zip(inputs, samples[0], strict=True))
        return samples

    def _known_shapes(self) -> dict[Tensor, Shape]:
        """The sizes that were chosen or given, and those that share a symbol with them."""
        given = {x: value.shape for x, value in self.given.items() if not x.is_container}
        sole = {x.name: s for x, s in given.items() if self.model.inputs_by_name()[x.name] is x}
        implied = chosen_shapes(self.model, sole)
        pairs = ((x, shape, implied.get(x, shape)) for x, shape in self.chosen.items())
        return {x: tuple(map(best_known, own, other)) for x, own, other in pairs} | given

    def fixed_shapes(self, static: bool) -> dict[Tensor, Shape]:
        """The inputs whose shapes the conversion changes."""
        shapes = self._known_shapes() if static else self.chosen
        tensors = [x for x in self.model.inputs if not x.is_container]
        still_dynamic = [x for x in tensors if x not in shapes or _is_dynamic(shapes[x])]
        if static and still_dynamic:
            message = f"{option('static')} has no sizes for {described(still_dynamic)}"
            hint = f"give a sample with {option('inputs')}, or use {option('shapes')}"
            raise UsageError.of("input-shape", message, hint)
        return {x: shapes[x] for x in tensors if shapes.get(x, x.shape) != x.shape}

    @property
    def missing(self) -> list[Tensor]:
        return [x for x in self.model.inputs if x not in self.given and not x.is_optional]

    def values(self) -> list[Any]:
        """The first call, with one value for each input: as given, or else made up."""
        values, known = dict(self.given), self._known_shapes()
        if self.missing:
            sized = working_sizes(self.graph, known, self.lenient)
            wanted = [x for x in self.missing if not x.is_container]
            guessed = {x: sized.of(x).dims for x in wanted if _is_dynamic(known.get(x))}
            values |= random_inputs(
                self.model, self.missing, known | guessed, self.seed, self.lenient
            )
            if guessed:
                sizes = series(f"{quote(x.name)} {listing(shape)}" for x, shape in guessed.items())
                advice = f"try others with {option('inputs')}"
                note(f"verifying with {sizes}, whose sizes stay dynamic; {advice}")
        return [values.get(x) for x in self.model.inputs]

    def other_sizes(self, first: Call, fixed: Mapping[Tensor, Shape]) -> list[Iterator[Call]]:
        """For each further call, the inputs to try in turn. `fixed` has the shapes that change."""
        values = dict(zip(self.model.inputs, first, strict=True))
        shapes = {x: v.shape for x, v in values.items() if isinstance(v, np.ndarray)}
        declared = {x: shape for x in shapes if (shape := fixed.get(x, x.shape)) is not None}

        def calls(candidates: Iterator[Shapes]) -> Iterator[Call]:
            for sized in candidates:
                is_new = any(shape != shapes[x] for x, shape in sized.items())
                if (
                    is_new
                    and not infer_shapes(self.graph, shapes | dict(sized), self.lenient).faults
                ):
                    yield self._call(values, shapes | dict(sized), 0)

        return [calls(candidates) for candidates in size_candidates(declared, shapes)]

    def later_calls(self, first: Call) -> list[Call]:
        """The calls that follow the first, for a model that keeps state. Their sizes are its."""
        values = dict(zip(self.model.inputs, first, strict=True))
        shapes = {x: v.shape for x, v in values.items() if isinstance(v, np.ndarray)}
        numbers = range(1, STATEFUL_CALLS if self.graph.state else 0)
        return [self._call(values, shapes, number) for number in numbers]

    def _call(self, first: dict[Tensor, Any], shapes: Shapes, number: int) -> Call:
        """Inputs of these shapes. Samples are cut or repeated to fit, and the rest are made up."""
        samples = {x: _fit_sizes(v, shapes[x]) for x, v in self.given.items() if x in shapes}
        made_up = {}
        if self.missing:
            seed = self.seed + number
            made_up = random_inputs(self.model, self.missing, shapes, seed, self.lenient)
        return list((first | samples | made_up).values())


def _fit_sizes(array: Array, shape: Shape) -> Array:
    """The array cut short or repeated along each axis, so that it keeps its kinds of value."""
    sizes = Tensor(shape=shape).sizes
    if not array.size:
        return np.zeros(sizes, array.dtype)
    for axis, size in enumerate(sizes):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _is_dynamic(shape: Shape | None) -> bool:
    return shape is not None and not all(isinstance(dim, int) for dim in shape)
