"""Tell from the samples whether each column of the truth holds labels or expected outputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.analysis.evaluate.arrays import CLASS_FOLDER, Column, Example, column_name
from nnkit.analysis.evaluate.classes import ClassOutput, Label, as_label
from nnkit.analysis.evaluate.deviations import are_comparable, in_shape_of
from nnkit.data.npy import Value
from nnkit.data.read import from_lists, unwrapped
from nnkit.data.tables.truth_table import TRUTH_NAME, Cell, as_number
from nnkit.graph.dims import shapes_differ
from nnkit.graph.interface import Interface
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described
from nnkit.support.errors import UsageError
from nnkit.support.log import note
from nnkit.support.text import listing, quote, series


class Survey:
    """Looks through the samples before the model runs on them.

    After `decide`:
    label_column  The column that holds labels, if one does.
    labels        Each label in it, with a place where it stands.
    expected      The columns that hold expected outputs, with those outputs' positions.
    """

    def __init__(self, model: Interface, first: Example, outputs: Sequence[Any]) -> None:
        self._model, self._first, self._outputs = model, first, outputs
        self._labels: dict[Column, dict[Label, str]] = {
            c: {} for c in first.truth if isinstance(c, str)
        }
        self._no_label: dict[Column, str] = {}  # the first place whose value is none
        self._no_number: dict[Column, str] = {}  # the first line of text that is none, in words
        self.label_column: Column | None = None
        self.labels: dict[Label, str] = {}
        self.expected: dict[Column, int] = {}

    def require_columns(self, example: Example) -> None:
        if example.truth.keys() != self._first.truth.keys():
            ours, theirs = (_describe(each.truth) for each in (example, self._first))
            message = f"{example.name} comes with {ours}, and {self._first.name} with {theirs}"
            raise UsageError.of("truth", message, "give every sample the same kind of truth")

    def add(self, example: Example) -> None:
        for column, labels in self._labels.items():
            value = example.truth[column]
            if isinstance(value, Cell) and as_number(value.text) is None:
                message = f"{place_of(example, column)}: {quote(value.text)} is no number"
                self._no_number.setdefault(column, message)
            if column in self._no_label:
                continue
            if (label := label_in(value)) is None:
                self._no_label[column] = place_of(example, column)
            elif label not in labels:
                labels[label] = place_of(example, column)

    def decide(
        self, candidates: Sequence[ClassOutput], is_complete: bool, may_ignore: bool
    ) -> None:
        """With `may_ignore`, folders are no classes if the model has none."""
        for column in self._first.truth:
            if self._holds_labels(column, candidates, is_complete):
                if self.label_column is not None:
                    message = f"both {quote(self.label_column)} and {quote(column)} hold labels"
                    raise UsageError.of("truth", message, "leave one out")
                self.label_column, self.labels = column, self._labels[column]
            elif column in self._no_number and any(x.kind == "single score" for x in candidates):
                raise UsageError.of("truth", self._no_number[column], "write numbers as -1234.5")
            elif (position := self._output_for(column)) is not None:
                if position in self.expected.values():
                    name = quote(self._model.outputs[position].name)
                    raise UsageError.of("truth", f"output {name} has two arrays of expected values")
                self.expected[column] = position
            elif column == CLASS_FOLDER and may_ignore:
                note("no output gives classes, so the folders' names are not used")
            elif may_ignore and not self._is_called_truth(column):
                note(f"not used, of the arrays in the data: {quote(column)}")
            else:
                raise self._misfit(column, candidates)

    def _is_called_truth(self, column: Column) -> bool:
        if isinstance(column, Tensor):
            return True
        return column in self._model.outputs_by_name() or bool(TRUTH_NAME.fullmatch(column))

    def _holds_labels(
        self, column: Column, candidates: Sequence[ClassOutput], is_complete: bool
    ) -> bool:
        if column not in self._labels or column in self._no_label or not candidates:
            return False
        value = self._first.truth[column]
        size = value.size if isinstance(value, np.ndarray) else 1
        if size > 1:  # one-hot
            return any(output.classes == size for output in candidates)
        if column == CLASS_FOLDER or any(output.kind != "single score" for output in candidates):
            return True
        # A single number is a score for two classes, or else an estimate of the truth's number.
        if not is_complete and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return False
        numbers = {as_number(str(label)) for label in self._labels[column]}
        return None in numbers or numbers <= {0, 1}

    def _output_for(self, column: Column) -> int | None:
        """The position of the output that a column holds the expected values of."""
        outputs = self._model.outputs
        named = column if isinstance(column, Tensor) else self._model.outputs_by_name().get(column)
        fitting = [
            position
            for position, y in enumerate(outputs)
            if named in (None, y)
            and column != CLASS_FOLDER
            and self._fits(column, position, y is named)
        ]
        if len(fitting) > 1:
            names = series((quote(outputs[position].name) for position in fitting), "or")
            hint = "save it in a .npz file, under its output's name"
            raise UsageError.of(
                "truth", f"{column_name(column)} could be expected of {names}", hint
            )
        return fitting[0] if fitting else None

    def _fits(self, column: Column, position: int, is_named: bool) -> bool:
        y, found = self._model.outputs[position], self._outputs[position]
        try:
            value = expected_value(self._first.truth[column], y, found)
        except UsageError:
            return False
        if not (isinstance(value, np.ndarray) and isinstance(found, np.ndarray)):
            return is_named and type(value) is type(found)
        may_vary = is_named and y.shape is not None and not shapes_differ(y.shape, value.shape)
        return may_vary or in_shape_of(found, value).shape == found.shape

    def _misfit(self, column: Column, candidates: Sequence[ClassOutput]) -> UsageError:
        value = self._first.truth[column]
        outputs = f"the outputs: {described(self._model.outputs)}"
        is_single = label_in(value) is not None or np.size(value) == 1 or isinstance(value, Cell)
        if is_single and candidates and column in self._no_label:
            message = f"{self._no_label[column]}: its truth is no label"
            hint = "a label is a whole number, a name or a one-hot vector"
            return UsageError.of("truth", message, hint)
        if is_single and not candidates and isinstance(column, str):
            message = "the samples have labels, and no output gives a sample's class"
            hint = "that takes a score for each class, a single score, or the class's number"
            return UsageError.of("truth", message, hint, [outputs])
        shape = listing(value.shape) if isinstance(value, np.ndarray) else "no array"
        message = f"{column_name(column)} is {shape} for {self._first.name}, which fits no output"
        return UsageError.of("truth", message, "give labels, or the expected outputs", [outputs])


def label_in(value: Value) -> Label | None:
    """The label that a sample's truth is, if it can be one."""
    if isinstance(value, Cell):
        number = as_number(value.text)
        return value.text if number is None or number.is_integer() else None
    return as_label(value) if isinstance(value, str | np.ndarray) else None


def place_of(example: Example, column: Column) -> str:
    value = example.truth[column]
    return f"{example.name}, on line {value.line}" if isinstance(value, Cell) else example.name


def expected_value(value: Value, y: Tensor, found: Any) -> Any:
    """What is expected of an output as an array, or as a list of those for a sequence."""
    value = unwrapped(value, y)
    if value is None or y.is_sequence:
        return list(value) if isinstance(value, list) else value
    with suppress(ValueError):
        if isinstance(value, memoryview):
            value = np.frombuffer(value, y.dtype).reshape(np.shape(found))
        elif not isinstance(value, np.ndarray):
            value = from_lists(as_number(value.text) if isinstance(value, Cell) else value, y.dtype)
        if not isinstance(found, np.ndarray) or are_comparable(value, found):
            return value
    message = f"what is expected of output {quote(y.name)} is no array of its size and type"
    raise UsageError.of("truth", message)


def _describe(truth: Mapping[Column, Value]) -> str:
    return series(map(column_name, truth)) or "no truth"
