"""Give the samples of a data set a truth that comes apart from them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from nnkit.analysis.evaluate.arrays import TRUTH, Column, Example, as_array, len_of, rows_of
from nnkit.analysis.evaluate.data_set import DataSet, expected_outputs, truth_columns
from nnkit.data.folders import ExpectedResults, Sample
from nnkit.data.npy import Value
from nnkit.data.stored_array import is_numpy_file, open_arrays
from nnkit.data.tables.truth_table import TruthTable
from nnkit.graph.interface import Interface
from nnkit.support.errors import UsageError, blamed_on
from nnkit.support.log import note
from nnkit.support.text import count, quote, series


def with_truth(data: DataSet, truth: Any, model: Interface) -> DataSet:
    """`truth` is a path, an array, or a mapping from samples' or outputs' names."""
    if not isinstance(truth, str | os.PathLike):
        return _with_values(data, truth, model, "the truth")
    if not os.fspath(truth):
        raise UsageError.of("usage", "the path of the truth is empty")
    path = Path(truth)
    if os.path.isdir(path):  # noqa: PTH112 (it never raises)
        return _with_results(data, path, model)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise UsageError.of("truth", f"{quote(path)} is a workbook", "save its sheet as CSV")
    if is_numpy_file(path) or path.suffix.lower() in (".npy", ".npz", ".pb", ".json"):
        return _with_values(data, open_arrays(path), model, quote(path))
    table = TruthTable(path, [sample.name for sample in data.files])
    if (cells := table.by_name()) is not None:
        return _by_file(data, [{TRUTH: cell} for cell in cells])
    cells = table.in_order()
    return _in_order(data, {TRUTH: cells}, len(cells), quote(path))


def _with_values(data: DataSet, values: Any, model: Interface, source: str) -> DataSet:
    if not isinstance(values, Mapping):
        values = {TRUTH: values}
    elif data.files and any(x.name in values or x.stem in values for x in data.files):
        return _by_file(data, [{TRUTH: _entry(values, x, source)} for x in data.files])
    arrays: dict[Column, Value] = {
        str(key): as_array(value, f"{quote(key)} in {source}") for key, value in values.items()
    }
    columns = arrays if len(arrays) == 1 else truth_columns(arrays, model)
    lengths = set(map(len_of, columns.values()))
    if len(lengths) != 1:
        message = (
            f"cannot tell the truth among {series(map(quote, arrays)) or 'no arrays'} in {source}"
        )
        hint = 'give arrays of equal length, called "labels" or named for outputs'
        raise UsageError.of("truth", message, hint)
    return _in_order(data, columns, lengths.pop(), source)


def _entry(values: Mapping[Any, Any], sample: Sample, source: str) -> Value:
    key = next((key for key in (sample.name, sample.stem) if key in values), None)
    if key is None:
        raise UsageError.of("truth", f"{source} has nothing for {quote(sample.name)}")
    return next(rows_of(as_array(values[key], f"{quote(key)} in {source}"), 1))


def _with_results(data: DataSet, folder: Path, model: Interface) -> DataSet:
    if not data.files:
        message = f"{quote(folder)} is a folder, and the samples are no files to pair it with"
        raise UsageError.of("truth", message, "give the truth as one array, with a row for each")
    results = ExpectedResults(folder, data.files)

    def truths() -> Iterator[Mapping[Column, Value]]:
        for sample in data.files:
            with blamed_on(f"sample {quote(sample.name)}"):
                found = expected_outputs(results.path_for(sample), model)
            yield found

    return replace(data, examples=lambda: _paired_by_file(data, truths()))


def _by_file(data: DataSet, truths: Sequence[Mapping[Column, Value]]) -> DataSet:
    return replace(data, examples=lambda: _paired_by_file(data, truths))


def _paired_by_file(data: DataSet, truths: Iterable[Mapping[Column, Value]]) -> Iterator[Example]:
    """Give each file's truth to every sample in that file."""
    for (_, examples), truth in zip(
        groupby(data.examples(), attrgetter("file")), truths, strict=True
    ):
        yield from (example._replace(truth=truth) for example in examples)


def _in_order(data: DataSet, columns: Mapping[Column, Any], length: int, source: str) -> DataSet:
    """Pair by position. Files and items may hold several samples, so the count shows late."""

    def mismatch(samples: str) -> UsageError:
        message = f"{source} has {count(length, 'row')}, and the data has {samples}"
        return UsageError.of("truth", message, "give a label or an output for each sample")

    is_counted = not (data.files or data.streamed)
    if is_counted and data.size == 1 and not any(isinstance(c, list) for c in columns.values()):
        length = 1  # the whole array is that sample's output
    if is_counted and data.size != length:
        raise mismatch(count(data.size or 0, "sample"))
    names = [sample.name for sample in data.files]
    if names != sorted(names):
        note(f"{source} goes to the samples in the order of their names, with 2 before 10")

    def examples() -> Iterator[Example]:
        each = [c if isinstance(c, list) else rows_of(c, length) for c in columns.values()]
        rows, samples, used = zip(*each, strict=True), data.examples(), 0
        for values, example in zip(rows, samples, strict=False):
            used += 1
            yield example._replace(truth=dict(zip(columns, values, strict=True)))
        if used < length:
            raise mismatch(count(used, "sample"))
        if next(samples, None) is not None:
            if data.streamed:  # it may never end
                raise mismatch("more samples")
            raise mismatch(count(used + 1 + sum(1 for _ in samples), "sample"))

    return replace(data, examples=examples)
