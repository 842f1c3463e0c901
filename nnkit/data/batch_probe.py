"""Ask a model whether the rows along its inputs' dynamic first axes are separate samples.

Such an axis may be a batch, or else a graph's nodes or the steps of a sequence. Its name is no
guide, since exporters call any such axis a batch. The rows are samples if the model computes one
alone as it does beside another.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnkit.data.npy import Value
from nnkit.data.stack import fits
from nnkit.formats.choose_importer import importer_for
from nnkit.graph.dtypes import FLOAT64, Array, is_float
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import infer_shapes
from nnkit.runtime.session import Session
from nnkit.support.errors import Error
from nnkit.support.log import holding

Values = Mapping[Tensor, Value]

SAME_SHARE = 1e-3  # of an output's largest magnitude, by which two runs of one row may differ
RANK_OF_IMAGES = 4


class BatchProbe:
    """`adapt` turns a value for each input into the arrays that the model takes."""

    def __init__(
        self, model: Model, adapt: Callable[[Values], Sequence[Array]], lenient: bool
    ) -> None:
        self._model, self._adapt, self._lenient = model, adapt, lenient
        self._is_batch: dict[tuple[Tensor, ...], bool] = {}  # by the inputs whose rows were tried

    def is_one_sample(self, values: Values) -> bool:
        """Whether the values fit the inputs as they are, and their rows belong together."""
        arrays = {x: value for x, value in values.items() if isinstance(value, np.ndarray)}
        if not all(fits(x, array.shape) for x, array in arrays.items()):
            return False
        rows = {x: array for x, array in arrays.items() if _may_hold_rows(x, array)}
        lengths = {len(array) for array in rows.values()}
        if len(lengths) > 1:
            return self._fit_together(values)
        # A stack of images is a batch, and running a large model in NumPy takes seconds.
        if not any(lengths) or any(x.rank >= RANK_OF_IMAGES for x in rows):
            return False
        if (key := tuple(rows)) not in self._is_batch:
            self._is_batch[key] = self._are_independent(values, rows)
        return not self._is_batch[key]

    def _fit_together(self, values: Values) -> bool:
        """Whether the shapes are those of one call, and not of stacks of unequal lengths."""
        pairs = zip(self._model.inputs, self._adapt(values), strict=True)
        shapes = {x: array.shape for x, array in pairs}
        faults = infer_shapes(importer_for(self._model).main(), shapes, self._lenient).faults
        return all(fault.severity != "error" for fault in faults)

    def _are_independent(self, values: Values, rows: Mapping[Tensor, Array]) -> bool:
        def outputs(chosen: list[int]) -> list[Array]:
            return self._outputs({**values, **{x: array[chosen] for x, array in rows.items()}})

        # Two equal rows would look independent even to a model that mixes them.
        unlike_first = (
            row
            for row in range(1, min(map(len, rows.values())))
            if not all(np.array_equal(array[row], array[0]) for array in rows.values())
        )
        other = next(unlike_first, 1)
        if not (alone := outputs([other])):
            return False
        # A model that takes one row and refuses two has a batch of one in all but name.
        return not (beside := outputs([0, other])) or _ends_with(beside, alone)

    def _outputs(self, values: Values) -> list[Array]:
        """The model's outputs, or none if it refuses the values."""
        try:
            with holding():
                session = Session(self._model, backend="ref", lenient=self._lenient)
                return [y for y in session.run(self._adapt(values)) if isinstance(y, np.ndarray)]
        except Error:
            return []


def _may_hold_rows(x: Tensor, array: Array) -> bool:
    """Whether the array's first axis is the input's, is dynamic, and is not of one shared row."""
    if not x.shape or array.ndim != x.rank:
        return False
    return not isinstance(x.shape[0], int) and len(array) != 1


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
