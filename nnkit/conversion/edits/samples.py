"""What an edited model is tried on: images of 8-bit pixels, and batches of a new size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.conversion.edits.plan import Edits
from nnkit.conversion.edits.preprocessing import LEVELS
from nnkit.conversion.edits.reference import joined, on_pixel_levels, sample_count, with_samples
from nnkit.conversion.sample_inputs import Call, Inputs, SampleInputs
from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import UINT8, Array, is_float
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import check_shape, fit, misfit
from nnkit.support.arithmetic import ceil_div
from nnkit.support.text import listing
from nnkit.validation.shape_args import Sizes
from nnkit.validation.validate import Checked


class EditedInputs(SampleInputs):
    """Its calls are in the source's types and layout, and have the new batch."""

    def __init__(
        self,
        checked: Checked,
        inputs: Inputs | None,
        shapes: Sizes | None,
        seed: int,
        lenient: bool,
        edits: Edits,
    ) -> None:
        self._edits, self._rng = edits, np.random.default_rng(seed)
        self.frozen = edits.frozen
        self._batches: dict[int, Array] = {}  # by position: all the samples that were given
        super().__init__(checked, inputs, shapes, seed, lenient)

    def _fit_value(self, x: Tensor, value: Any) -> Any:
        """Take pixels for an image, and any number of samples, of which one old batch is kept."""
        position, batch = self.model.inputs.index(x), self._edits.batch
        image = self._edits.images.get(position)
        declared = batch.with_any_batch(self.model).inputs[position] if batch else x
        if image and isinstance(value, np.ndarray) and value.dtype == UINT8 != x.dtype:
            check_shape(declared, value.shape)
            value = image.to_source(value)
        if batch and (axis := batch.axes.get(position)) is not None:
            self._batches[position] = value = fit(declared, value, None, False)
            if not value.shape[axis]:
                raise misfit(declared, "input-shape", f"{listing(value.shape)}, with no sample")
            value = value.take(range(batch.old), axis, mode="wrap")
        return super()._fit_value(x, value)

    def require_images(self, samples: Sequence[Sequence[Array]]) -> None:
        """Raise UsageError unless pixels can stand for the given inputs, and for these samples."""
        given = [self.given.get(x) for x in self.model.inputs]
        for position, image in self._edits.images.items():
            for call in (given, *samples):
                if (value := call[position]) is not None:
                    image.require_image(value)

    def values(self) -> Call:
        call = self._with_images(super().values())
        if batch := self._edits.batch:
            given = [samples.shape[batch.axes[n]] for n, samples in self._batches.items()]
            call = self._with_batch(call, max([batch.old + 1, *given]))
            for position, samples in self._batches.items():
                ours, theirs = (
                    v.swapaxes(0, batch.axes[position]) for v in (call[position], samples)
                )
                ours[: len(theirs)] = theirs[: len(ours)]
        return on_pixel_levels(self._edits, call)

    def other_sizes(self, first: Call, fixed: Mapping[Tensor, Shape]) -> list[Iterator[Call]]:
        """Also a smaller and a larger batch, if that has become dynamic."""
        if (batch := self._edits.batch) is None:
            return [map(self._edited, calls) for calls in super().other_sizes(first, fixed)]
        one = with_samples(batch, first, range(batch.old))
        found = [map(self._edited, calls) for calls in super().other_sizes(one, fixed)]
        if isinstance(batch.new, int):
            return list(found)
        counts = {1, 2 * batch.old + 1} - {sample_count(batch, first)}
        calls = [on_pixel_levels(self._edits, self._with_batch(one, n)) for n in sorted(counts)]
        return [*(iter([call]) for call in calls), *found]

    def later_calls(self, first: Call) -> list[Call]:
        return [*map(self._edited, super().later_calls(first))]

    def _edited(self, call: Call) -> Call:
        call = self._with_images(call)
        if batch := self._edits.batch:
            call = self._with_batch(call, batch.old + 1)
        return on_pixel_levels(self._edits, call)

    def _with_images(self, call: Call) -> Call:
        """The call with random pixels for each image that was made up."""
        values = list(call)
        for position, image in self._edits.images.items():
            if self.model.inputs[position] not in self.given:
                pixels = self._rng.integers(0, LEVELS, values[position].shape, UINT8)
                values[position] = image.to_source(pixels)
        return values

    def _with_batch(self, call: Call, count: int) -> Call:
        """A call of the old batch, with further samples up to the new one, or else to `count`."""
        batch = self._edits.batch
        assert batch is not None
        count = batch.new if isinstance(batch.new, int) else count
        calls = [
            [_varied(v, number) if n in batch.axes else v for n, v in enumerate(call)]
            for number in range(ceil_div(count, batch.old))
        ]
        return with_samples(batch, joined(batch, calls), range(count))


def _varied(value: Array, number: int) -> Array:
    """Another sample with the same kinds of value. Equal samples would hide that they are mixed.

    Floats also shrink, since a network that pools gives nearly the same for a shifted image.
    """
    shifted = np.roll(value, number)
    return (
        (shifted / (1 + number % 5 / 2)).astype(value.dtype) if is_float(value.dtype) else shifted
    )
