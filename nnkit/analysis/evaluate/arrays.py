"""Samples in arrays: which arrays are for the inputs, and which hold the truth."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from nnkit.data.coerce import is_media
from nnkit.data.npy import Value
from nnkit.data.read import Labelled
from nnkit.data.stack import Stacks, fits, is_array
from nnkit.data.stored_array import StoredArray, whole
from nnkit.data.tables.columns import match_columns, read_whole
from nnkit.data.tables.truth_table import TRUTH_NAME, as_number
from nnkit.graph.interface import Interface
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described
from nnkit.support.errors import UsageError
from nnkit.support.text import count, quote, series

# A column of the truth: the output that it is surely for, or else its name in the data.
Column: TypeAlias = Tensor | str
CLASS_FOLDER: Final = "class folder"  # the column that holds the names of class folders
TRUTH: Final = "truth"  # the column of a truth that has no name of its own


class Example(NamedTuple):
    """A sample's values as they are stored, with the truth about it."""

    name: str  # for messages: `sample "cats/a.png"`, `sample 3 of "x.npz"`
    inputs: Mapping[Tensor, Value]
    truth: Mapping[Column, Value]
    file: str = ""  # its path within a folder of samples


def as_array(value: Any, what: str) -> Value:
    """The value as an array, unless it is stored in a file, an image, sound or raw bytes."""
    value = value.value if isinstance(value, Labelled) else value
    if isinstance(value, StoredArray | memoryview) or is_media(value):
        return value
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError.of("usage", f"{what} is no array: {error}") from None
    if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
        raise UsageError.of("usage", f"{what} is no array, but a {type(value).__name__}")
    return array


def arrays_of_table(table: Value, model: Interface) -> dict[str, Value]:
    """A CSV table's arrays for the inputs, and its columns that are named like the truth."""
    columns = match_columns(table, model.inputs_by_name(), model.inputs[0]) if model.inputs else {}
    used = {column for own in columns.values() for column in own}
    truth = {
        name: column
        for column, name in enumerate(table.names)
        if column not in used and (name in model.outputs_by_name() or TRUTH_NAME.fullmatch(name))
    }
    arrays, texts = read_whole(table, columns, truth)
    found = {x.name: array for x, array in arrays.items()}
    for name, cells in texts.items():
        mark = "," if table.has_decimal_commas else "."
        numbers = [as_number(cell.replace(mark, ".")) for cell in cells]
        found[name] = np.array(cells if None in numbers else numbers)
    return found


def split_columns(
    arrays: Mapping[str, Value], model: Interface, source: str
) -> tuple[dict[Tensor, Value], dict[Column, Value]]:
    """Each input's array, and the arrays that are left.

    An array is for the input that it names. NumPy's `arr_0`... go in order. The one input of a
    model also takes an array of another name, if only that can be meant.
    """
    by_name = {name: x for name, x in model.inputs_by_name().items() if x in model.inputs}
    rest = {key: as_array(value, f"{quote(key)} in {source}") for key, value in arrays.items()}
    inputs = {by_name[key]: rest.pop(key) for key in list(rest) if key in by_name}
    free = [x for x in model.inputs if x not in inputs]
    numbered = [key for key in rest if re.fullmatch(r"(arr|input)_\d{1,9}", key)]
    numbered.sort(key=lambda key: int(key.partition("_")[2]))
    inputs |= {x: rest.pop(key) for x, key in zip(free, numbered, strict=False)}
    free = [x for x in free if x not in inputs and x not in model.optional and not x.is_optional]
    if len(free) == 1:
        keys = [k for k in rest if k not in model.outputs_by_name() and not TRUTH_NAME.fullmatch(k)]
        if len(keys) > 1:
            keys = [key for key in keys if _holds_samples(free[0], rest[key])]
        if len(keys) == 1:
            inputs[free.pop()] = rest.pop(keys[0])
    if free:
        hint = f"name each array for its input; it has {series(map(quote, arrays)) or 'none'}"
        raise UsageError.of("missing-input", f"{source} has no value for {described(free)}", hint)
    return inputs, dict(rest.items())


class Table:
    """Arrays for the inputs, beside columns of the truth that have a row for each sample.

    With `prefer_whole`, arrays that fit the inputs as they are make one sample, unless the truth
    has a row for each of theirs.
    """

    def __init__(
        self,
        inputs: Mapping[Tensor, Value],
        truth: Mapping[Column, Value],
        source: str,
        prefer_whole: bool = False,
    ) -> None:
        self._truth, self._source = truth, source
        lengths = set(map(len_of, truth.values()))
        known_size = max(lengths.intersection(map(len_of, inputs.values())), default=None)
        if known_size is None and (prefer_whole or lengths == {1}):
            known_size = 1
        self._stacks = Stacks(inputs, source, known_size)
        self.size = self._stacks.size
        for column, value in truth.items():
            if self.size not in (1, len_of(value)):
                what = f"{column_name(column)} in {source} has {count(len_of(value), 'row')}"
                message = f"{what}, for {count(self.size, 'sample')}"
                raise UsageError.of("truth", message, "give it a row for each sample")

    def __iter__(self) -> Iterator[Example]:
        columns = {column: rows_of(value, self.size) for column, value in self._truth.items()}
        for number, inputs in enumerate(self._stacks):
            name = self._source if self.size == 1 else f"sample {number} of {self._source}"
            yield Example(name, inputs, {column: next(rows) for column, rows in columns.items()})


def column_name(column: Column) -> str:
    if isinstance(column, Tensor):
        return f"what is expected of output {quote(column.name)}"
    return "the truth" if column == TRUTH else quote(column)


def rows_of(column: Value, size: int) -> Iterator[Value]:
    """What a column of the truth says of each of `size` samples."""
    return iter([whole(column)]) if size == 1 else map(np.asarray, column)


def len_of(value: Value) -> int:
    return int(value.shape[0]) if is_array(value) and value.ndim else 1


def _holds_samples(x: Tensor, value: Value) -> bool:
    return is_array(value) and (fits(x, value.shape[1:]) or fits(x, value.shape))
