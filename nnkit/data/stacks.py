"""Tell a stack of samples from one sample, and take it apart.

A dynamic first axis may be a batch, or else a graph's nodes or the steps of a sequence. Its name is
no guide, since exporters call any such axis a batch. So the model is asked: the rows are samples if
it computes one alone as it does beside another.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nnkit.data.coerce import adapted, is_picture
from nnkit.data.npy import Value
from nnkit.data.pixel_options import Pixels
from nnkit.data.read import from_lists
from nnkit.formats.choose_importer import importer_for
from nnkit.graph.dims import shapes_differ
from nnkit.graph.dtypes import FLOAT64, Array, is_float
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import infer_shapes
from nnkit.runtime.inputs import misfit
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, UsageError
from nnkit.support.hints import option
from nnkit.support.log import holding
from nnkit.support.text import listing, quote, series

Sample = Sequence[Array]

SAME_SHARE = 1e-3  # of an output's largest magnitude, by which two runs of one row may differ


class Unstacker:
    """Turns the values of one file, or of one item of a caller's, into samples for a model."""

    def __init__(self, model: Model, pixels: Pixels | None, one_size: bool, lenient: bool) -> None:
        self._model, self._pixels, self._lenient = model, pixels, lenient
        self._one_size, self._shapes = one_size, [x.shape for x in model.inputs]
        self._is_batch: dict[tuple[int, ...], bool] = {}  # by the inputs whose rows were tried

    def samples(self, values: Sequence[Value]) -> list[Sample]:
        """An input that has one value where the others have many shares it among the samples."""
        stacks = [*map(_stack, self._model.inputs, values)]
        dynamic = {
            position: stack[0]
            for position, (x, stack) in enumerate(zip(self._model.inputs, stacks, strict=True))
            if len(stack) == 1 and _may_hold_rows(x, stack[0])
        }
        is_stacked = any(len(stack) != 1 for stack in stacks)
        lengths = {len(array) for array in dynamic.values()}
        if is_stacked or lengths == {0} or (len(lengths) == 1 and self._are_rows(stacks, dynamic)):
            for position, array in dynamic.items():
                stacks[position] = _in_batches(array, 1)
        counts = {len(stack) for stack in stacks} - {1} or {1}
        if len(counts) > 1:
            pairs = zip(self._model.inputs, stacks, strict=True)
            each = series(f"{len(stack):,} for {quote(x.name)}" for x, stack in pairs)
            raise UsageError.of("input-shape", f"there are different numbers of samples: {each}")
        rows = ([stack[row % len(stack)] for stack in stacks] for row in range(counts.pop()))
        found = [*map(self._fitted, rows)]
        if len(lengths) > 1 and not is_stacked:
            self._require_consistent(found[0])
        return found

    def _adapted(self, values: Sequence[Value]) -> Sample:
        pairs = zip(self._model.inputs, values, strict=True)
        return [adapted(x, value, x.shape, False, self._pixels) for x, value in pairs]

    def _fitted(self, values: Sequence[Value]) -> Sample:
        """The values as the inputs take them. Where all share one size, images are resized."""
        sample = []
        for x, value, shape in zip(self._model.inputs, values, self._shapes, strict=True):
            array = adapted(x, value, shape if is_picture(value) else x.shape, False, self._pixels)
            if shape is not None and shapes_differ(shape, array.shape):
                message = f"input {quote(x.name)} was given {listing(array.shape)}"
                message += f", and {option('static')} fixes it at {listing(shape)}"
                hint = f"give samples of one size, or leave out {option('static')}"
                raise UsageError.of("input-shape", message, hint)
            sample.append(array)
        if self._one_size:
            self._shapes = [array.shape for array in sample]
        return sample

    def _are_rows(self, stacks: Sequence[Sequence[Value]], dynamic: dict[int, Array]) -> bool:
        """Whether the rows of the `dynamic` arrays, which are equally long, are samples."""
        key, arrays = tuple(dynamic), dynamic.values()
        if len(next(iter(arrays))) == 1 or key in self._is_batch:
            return self._is_batch.get(key, False)

        def call(rows: list[int]) -> Sample:
            return self._adapted(
                [dynamic[i][rows] if i in dynamic else stack[0] for i, stack in enumerate(stacks)]
            )

        # Two equal rows would look independent even to a model that mixes them.
        unlike_first = (
            row
            for row in range(1, len(next(iter(arrays))))
            if not all(np.array_equal(array[row], array[0]) for array in arrays)
        )
        other = next(unlike_first, 1)
        alone = self._outputs(call([other]))
        beside = alone and self._outputs(call([0, other]))
        # A model that takes one row and refuses two has a batch of one in all but name.
        self._is_batch[key] = bool(alone) and (not beside or _ends_with(beside, alone))
        return self._is_batch[key]

    def _outputs(self, sample: Sample) -> list[Array]:
        """The model's outputs, or none if it refuses the sample."""
        try:
            with holding():
                found = Session(self._model, backend="ref", lenient=self._lenient).run(sample)
        except Error:
            return []
        return [y for y in found if isinstance(y, np.ndarray)]

    @cached_property
    def _graph(self) -> Graph:
        return importer_for(self._model).main()

    def _require_consistent(self, sample: Sample) -> None:
        """Refuse stacks of unequal lengths, which at first sight are one sample."""
        shapes = {x: array.shape for x, array in zip(self._model.inputs, sample, strict=True)}
        faults = infer_shapes(self._graph, shapes, self._lenient).faults
        if errors := [fault.message for fault in faults if fault.severity == "error"]:
            each = series(f"{quote(x.name)} {listing(shape)}" for x, shape in shapes.items())
            message = f"{each} hold different numbers of samples, and do not fit together as one"
            raise UsageError.of("input-shape", message, details=errors[:1])


def _stack(x: Tensor, value: Value) -> Sequence[Value]:
    """The samples that a value surely holds: in a list, on an extra axis, or in fixed batches."""
    if isinstance(value, memoryview) or is_picture(value):
        return [value]
    if type(value) is list and value and all(isinstance(item, np.ndarray) for item in value):
        return [sample for item in value for sample in _stack(x, item)]
    try:
        array = value if isinstance(value, np.ndarray) else from_lists(value, x.dtype)
    except ValueError as error:
        raise misfit(x, "input-type", str(error)) from None
    if x.shape is not None and array.ndim == x.rank + 1:
        return [np.asarray(item) for item in array]
    if x.shape is not None and array.ndim == x.rank - 1:
        return [array[None]]
    batch = x.shape[0] if x.shape else None
    if isinstance(batch, int) and batch and array.ndim and not len(array) % batch:
        return _in_batches(array, batch)
    return [array]


def _in_batches(array: Array, size: int) -> list[Array]:
    return [array[start : start + size] for start in range(0, len(array), size)]


def _may_hold_rows(x: Tensor, value: Value) -> bool:
    """Whether the value is an array whose first axis is the input's, and that is dynamic."""
    if not (isinstance(value, np.ndarray) and x.shape and value.ndim == x.rank):
        return False
    return not isinstance(x.shape[0], int)


def _ends_with(both: Sequence[Array], last: Sequence[Array]) -> bool:
    """Whether the outputs for two rows have those for the second alone as their second half."""
    grows = False
    for whole, part in zip(both, last, strict=False):
        if whole.ndim != part.ndim:  # a Squeeze drops a batch of one
            if whole.size != 2 * part.size:
                return False
            whole, part = whole.ravel(), part.ravel()
        grows |= whole.shape != part.shape
        ends = (slice(a - b, None) for a, b in zip(whole.shape, part.shape, strict=True))
        if not _are_close(np.asarray(whole[tuple(ends)]), part):
            return False
    return grows


def _are_close(a: Array, b: Array) -> bool:
    if a.shape != b.shape or not is_float(b.dtype):
        return np.array_equal(a, b)
    a, b = a.astype(FLOAT64), b.astype(FLOAT64)
    largest = np.abs(b).max(initial=0, where=np.isfinite(b))
    return np.allclose(a, b, rtol=0, atol=SAME_SHARE * largest, equal_nan=True)
