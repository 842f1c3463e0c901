"""Run a model on many samples, in batches where that gives the same results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from nnkit.analysis.compare.real_values import quant_params_of
from nnkit.analysis.compare.tolerance import distance
from nnkit.data.audio import sound_array, with_sample_rate
from nnkit.data.coerce import adapted, is_picture, is_sound
from nnkit.data.npy import Value
from nnkit.data.pixel_options import Pixels
from nnkit.data.preprocess import picture_array
from nnkit.data.stack import with_unit_axes
from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import is_integer
from nnkit.graph.interface import Interface
from nnkit.graph.maps import MapTable, keys_of
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, UsageError, blamed_on
from nnkit.support.log import note

MAX_BATCH, BATCH_BYTES = 64, 1 << 22  # samples, and the bytes of their inputs and outputs
MAX_BATCH_DISTANCE = 1e-4  # between a sample's output in a batch and alone

Call = tuple[str, list[Value]]  # a sample's name, and a value for each input


class Runner:
    """A session that takes samples one by one, and gives their outputs as real values.

    `interface` has the inputs as samples must fit them: with the sizes in `shapes`, with any
    scale that ONNX's operators imply, and with a free first axis in place of a fixed batch.
    """

    def __init__(
        self, session: Session, shapes: Mapping[Tensor, Shape], pixels: Pixels | None
    ) -> None:
        self.session, self.model, self._pixels = session, session.model, pixels
        own, params = session.interface, quant_params_of(self.model)
        self._fixed_batch = _fixed_batch(own.inputs, own.outputs)
        self._may_batch: bool | None = None if _has_free_batch(own.inputs) else False
        self.output_params = [params.get(y) for y in self.model.outputs]
        self._declared: dict[Tensor, Tensor] = {}
        views = {}
        for x, in_model in zip(own.inputs, self.model.inputs, strict=True):
            is_stored = in_model in params and x.dtype is not None and is_integer(x.dtype)
            quant = params[in_model].quant if is_stored else None
            declared = replace(x, shape=shapes.get(x, x.shape), quant=quant)
            views[x] = (
                replace(declared, shape=(unknown(), *declared.dims[1:]))
                if self._fixed_batch
                else declared
            )
            self._declared[views[x]] = declared
        by_name = {name: views[x] for name, x in own.inputs_by_name().items() if x in views}
        self.interface = Interface(
            [*views.values()], own.outputs, by_name, own.outputs_by_name(), own.path
        )
        self.interface.optional = {views[x] for x in own.optional}

    def decoded(self, x: Tensor, value: Value) -> Value:
        """An image or sound as an array, and an array with the axes of size 1 that it lacks."""
        declared = self._declared[x]
        if is_picture(value):
            return picture_array(x if len(x.shape or ()) == 4 else declared, value, self._pixels)
        if is_sound(value):
            return sound_array(x, with_sample_rate(self.model, {x: value}, [])[x])
        return with_unit_axes(x, value)

    def fitted(self, x: Tensor, value: Value) -> Value:
        """A decoded value in the input's type."""
        if value is None and not (x.is_optional or x in self.interface.optional):
            raise UsageError.of("missing-input", f"no value is given for {described([x])}")
        target = self._declared[x] if isinstance(value, memoryview) else x
        return adapted(target, value, target.shape, False, None)

    def batch_size(self, inputs: Sequence[Value], outputs: Sequence[Any]) -> int:
        """How many samples like this one to run at a time."""
        if self._fixed_batch:
            return self._fixed_batch
        size = sum(getattr(value, "nbytes", 0) for value in (*inputs, *outputs))
        return min(max(BATCH_BYTES // max(size, 1), 1), MAX_BATCH)

    def run(self, calls: Sequence[Call]) -> Iterator[list[Any]]:
        """Each sample's outputs."""
        for shapes, alike in groupby(calls, lambda call: _row_shapes(call[1])):
            group = list(alike)
            if shapes is not None and len(group) > 1 and self._may_batch is None:
                self._may_batch = self._is_sound_in_batches(group)
            if shapes is not None and (self._fixed_batch or (self._may_batch and len(group) > 1)):
                with blamed_on(group[0][0] + (" or one after it" if len(group) > 1 else "")):
                    results = self._run_together([inputs for _, inputs in group])
                yield from map(self._real, results)
                continue
            for name, inputs in group:
                with blamed_on(name):
                    outputs = self._call(inputs)
                yield self._real(outputs)

    def _call(self, inputs: Sequence[Value]) -> list[Any]:
        self.session.reset()  # so that no result depends on the samples' order
        return [*map(_as_scores, self.session.run(inputs))]

    def _real(self, outputs: list[Any]) -> list[Any]:
        return [
            real_values(y, params) for y, params in zip(outputs, self.output_params, strict=True)
        ]

    def _run_together(self, samples: Sequence[Sequence[Value]]) -> list[list[Any]]:
        """Join the samples along their first axis. The last row fills a fixed batch up."""
        joined = [np.concatenate(values) for values in zip(*samples, strict=True)]
        total = len(joined[0])
        step, parts = self._fixed_batch or total, []
        for start in range(0, total, step):
            rows = np.arange(start, start + step).clip(max=total - 1)
            parts.append(self._call([array[rows] for array in joined]))
        if total == step and len(samples) == 1:
            return parts
        if any(getattr(y, "shape", ())[:1] != (step,) for outputs in parts for y in outputs):
            hint = f"give samples of {step} rows each, along an extra first axis"
            raise UsageError.of("input-shape", "the outputs have no row for each sample", hint)
        outputs = [np.concatenate(values) for values in zip(*parts, strict=True)]
        ends = list(accumulate((len(sample[0]) for sample in samples), initial=0))
        return [[y[start:end] for y in outputs] for start, end in pairwise(ends)]

    def _is_sound_in_batches(self, group: Sequence[Call]) -> bool:
        """Whether the first and the last sample give in a batch what they give alone."""
        samples = [inputs for _, inputs in group]
        try:
            together = self._run_together(samples)
            pairs = [
                pair
                for n in (0, -1)
                for pair in zip(together[n], self._call(samples[n]), strict=True)
            ]
        except Error:
            return False
        if all(
            np.shape(a) == np.shape(b) and distance(a, b) <= MAX_BATCH_DISTANCE for a, b in pairs
        ):
            return True
        note(
            "the model gives a sample other results in a batch, so each runs alone; "
            "if an array's rows are one sample together, give it a first axis of 1"
        )
        return False


def real_values(value: Any, params: QuantParams | None) -> Any:
    """Stored integers as the real numbers that they stand for. Any other value stays as it is."""
    is_stored = isinstance(value, np.ndarray) and is_integer(value.dtype)
    return params.real(value) if params and is_stored else value


def _as_scores(value: Any) -> Any:
    """Maps as rows of scores, if their keys are the columns' own numbers, or names."""
    keys = keys_of(value)
    are_names = not any(str(key).lstrip("-").isdigit() for key in keys)
    is_in_order = are_names or [*map(str, keys)] == [*map(str, range(len(keys)))]
    return MapTable.of(value).values if keys and is_in_order else value


def _fixed_batch(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int | None:
    """The size of the first axis, if it is fixed and the same in all inputs and outputs."""
    tensors = [*inputs, *outputs]
    if not inputs or any(x.kind != "tensor" or not x.shape for x in tensors):
        return None
    size = inputs[0].dims[0]
    is_batch = all(x.dims[0] == size for x in tensors) and all(x.rank > 1 for x in inputs)
    return size if is_batch and isinstance(size, int) and size > 1 else None


def _has_free_batch(inputs: Sequence[Tensor]) -> bool:
    return all(x.kind == "tensor" and x.shape and not isinstance(x.dims[0], int) for x in inputs)


def _row_shapes(inputs: Sequence[Value]) -> list[tuple[int, ...]] | None:
    """What samples must share to be joined, or None if this one cannot be."""
    if not all(isinstance(value, np.ndarray) and value.ndim and len(value) for value in inputs):
        return None
    return [value.shape[1:] for value in inputs] if len({*map(len, inputs)}) == 1 else None
