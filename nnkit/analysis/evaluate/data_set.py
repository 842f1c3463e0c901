"""The samples of a data set and the truth about each, from any of the forms that it comes in."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnkit.analysis.evaluate.arrays import (
    CLASS_FOLDER,
    TRUTH,
    Column,
    Example,
    Table,
    arrays_of_table,
    len_of,
    split_columns,
)
from nnkit.data.folders import Sample, find_samples
from nnkit.data.match import InputMatcher
from nnkit.data.npy import Value
from nnkit.data.read import is_table, read_values
from nnkit.data.stored_array import open_arrays
from nnkit.data.tables.truth_table import TRUTH_NAME
from nnkit.graph.interface import Interface
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described
from nnkit.support.errors import UsageError, blamed_on
from nnkit.support.log import note, note_once
from nnkit.support.text import count, quote, series

# What lies among samples and is none. Any other file that cannot be read is an error.
_DOCUMENT = re.compile(
    r"(?i).*\.(txt|[ct]sv|xlsx?|md|rst|pdf|html|xml|ya?ml|toml|db|ini|log|py|sh"
    r"|onnx|onnxtxt|tflite|circle)|readme|licen[cs]e"
)
_SPLIT = re.compile(r"(?i)train(ing)?|val(id(ation)?)?|test(ing)?")


@dataclass
class DataSet:
    """Samples to score.

    examples     Gives them in order. It can be called again, unless the data is `streamed`.
    size         Their number, if it is known. A file that holds several counts as one.
    files        The samples as files of `folder`, if they are.
    classes      The names of all class folders, the empty ones too.
    """

    examples: Callable[[], Iterator[Example]]
    size: int | None
    streamed: bool = False
    files: Sequence[Sample] = ()
    classes: list[str] = field(default_factory=list)


def open_data_set(
    data: Any, model: Interface, skipped: Collection[Path], has_truth: bool
) -> DataSet:
    """`skipped` are files that are no samples. With `has_truth`, the data's own is left out."""
    if isinstance(data, str | os.PathLike):
        if not os.fspath(data):  # as an unset variable gives; a Path would take it for "."
            raise UsageError.of("usage", "the path of the data is empty")
        path = Path(data)
        if os.path.isdir(path):  # noqa: PTH112 (it never raises)
            return _Folder(path, model, skipped, has_truth).data_set()
        table = _table_of(open_arrays(path), model, quote(path), has_truth)
    elif isinstance(data, Mapping | tuple) or hasattr(data, "__array__"):
        table = _table_of(data, model, "the data", has_truth)
    elif isinstance(data, Iterable):
        size = len(data) if isinstance(data, Sized) else None
        return DataSet(lambda: _of_items(data, model, has_truth), size, streamed=True)
    else:
        hint = "give a path, arrays, or an iterable of samples"
        raise UsageError.of("usage", f"the data cannot be a {type(data).__name__}", hint)
    return DataSet(table.__iter__, table.size)


def _of_items(items: Iterable[Any], model: Interface, has_truth: bool) -> Iterator[Example]:
    for number, item in enumerate(items):
        yield from _table_of(item, model, f"item {number} of the data", has_truth)


def _table_of(
    value: Any, model: Interface, source: str, has_truth: bool, prefer_whole: bool = False
) -> Table:
    """From one array, arrays by name, or arrays in order with the truth last."""
    inputs, others = split_columns(_by_name(value, model, source), model, source)
    truth = {} if has_truth else truth_columns(others, model)
    if len(others) == 1 and not (truth or has_truth):  # whatever it is called
        size = Table(inputs, {}, source).size
        truth = {key: column for key, column in others.items() if size in (1, len_of(column))}
    used = {id(value) for value in truth.values()}
    if unused := [quote(key) for key, value in others.items() if id(value) not in used]:
        note_once(f"not used, of the arrays in the data: {series(unused)}")
    return Table(inputs, truth, source, prefer_whole)


def _by_name(value: Any, model: Interface, source: str) -> Mapping[str, Value]:
    if is_table(value):
        return arrays_of_table(value, model)
    if isinstance(value, Mapping):
        return {str(key): array for key, array in value.items()}
    is_several = isinstance(value, tuple) or (
        isinstance(value, list)
        and any(hasattr(x, "__array__") or isinstance(x, Mapping) for x in value)
    )
    parts, wanted = list(value) if is_several else [value], len(model.inputs)
    if len(parts) == 2 and isinstance(parts[0], Mapping | tuple):
        return {**_by_name(parts[0], model, source), **_named_truth(parts[1])}
    if len(parts) == 2 and isinstance(parts[0], list) and wanted > 1:
        return {**_by_name(tuple(parts[0]), model, source), **_named_truth(parts[1])}
    if len(parts) > wanted + 1:
        message = f"{source} has {len(parts)} arrays, for {count(wanted, 'input')} and the truth"
        raise UsageError.of("input-count", message, f"the inputs: {described(model.inputs)}")
    inputs = {f"input_{number}": part for number, part in enumerate(parts[:wanted])}
    return inputs | (_named_truth(parts[-1]) if len(parts) > wanted else {})


def _named_truth(value: Any) -> dict[str, Value]:
    return dict(value) if isinstance(value, Mapping) else {TRUTH: value}


def truth_columns(arrays: Mapping[Column, Value], model: Interface) -> dict[Column, Value]:
    """Those arrays whose names say that they are labels or expected outputs.

    Several that are numbered go to the outputs in order.
    """
    keys = [str(key) for key in arrays]
    named = [k for k in keys if k in model.outputs_by_name() or TRUTH_NAME.fullmatch(k)]
    found: dict[Column, Value] = {key: arrays[key] for key in named}
    numbered = [k for k in keys if k not in named and re.fullmatch(r"(arr|output)_\d{1,9}", k)]
    numbered.sort(key=lambda key: int(key.partition("_")[2]))
    for position, key in enumerate(numbered):
        if key.startswith("output"):
            position = int(key.partition("_")[2])
        elif len(numbered) == 1:
            return found | {key: arrays[key]}
        if position < len(model.outputs):
            found[model.outputs[position]] = arrays[key]
    return found


def expected_outputs(path: Path, model: Interface) -> dict[Column, Value]:
    """The outputs in a result's file, or in a folder such as test_data_set_0."""
    matcher = InputMatcher(model.outputs, model.outputs_by_name(), "output")
    matcher.add_path(path)
    return dict(matcher.values().items())


class _Folder:
    """Class folders, ONNX's test data, or plain samples."""

    def __init__(
        self, path: Path, model: Interface, skipped: Collection[Path], has_truth: bool
    ) -> None:
        self._path, self._model, self._has_truth = path, model, has_truth
        self._by_name = {n: x for n, x in model.inputs_by_name().items() if x in model.inputs}
        itself = Sample(path, path.absolute().name, path.absolute().name)
        if any(path.glob("input_0.*")) and itself.has_outputs():
            self._samples = [itself]
        else:
            found = find_samples(path, self._by_name, len(model.inputs), skipped, ())
            self._samples = self._without_others(found)
        self._has_classes = not has_truth and any(map(_class_of, self._samples))

    def _without_others(self, found: list[Sample]) -> list[Sample]:
        """Leave out documents, and whatever lies beside ONNX's test data."""
        samples = [x for x in found if x.path.is_dir() or not _DOCUMENT.fullmatch(x.path.name)]
        samples = [x for x in samples if not x.name.startswith("__MACOSX/")]
        samples = [x for x in samples if x.path.suffix.lower() != ".json"] or samples
        if any(x.has_outputs() for x in samples):
            samples = [x for x in samples if x.path.is_dir()]
        if not samples:
            raise UsageError.of("usage", f"there are no samples in {quote(self._path)}")
        kept = set(samples)
        if others := [quote(x.name) for x in found if x not in kept]:
            note(f"not taken as samples: {series(others, most=3)}")
        return samples

    def data_set(self) -> DataSet:
        classes = self._classes() if self._has_classes else []
        return DataSet(self._examples, len(self._samples), files=self._samples, classes=classes)

    def _classes(self) -> list[str]:
        if strays := [quote(x.name) for x in self._samples if not _class_of(x)]:
            message = (
                f"{quote(self._path)} has class folders, and outside them {series(strays, most=3)}"
            )
            raise UsageError.of("truth", message, "move each sample into its class's folder")
        names = {_class_of(sample) for sample in self._samples}
        if all(map(_SPLIT.fullmatch, names)):
            message = f"the folders in {quote(self._path)} are parts of a data set, not classes"
            raise UsageError.of("truth", message, f"name one: {quote(self._path / max(names))}")
        folders = (x for x in self._path.iterdir() if x.is_dir() and not x.name.startswith("."))
        return sorted(names | {x.name for x in folders if not any(x.glob("[!.]*"))})

    def _examples(self) -> Iterator[Example]:
        for sample in self._samples:
            name = f"sample {quote(sample.name)}"
            with blamed_on(name):
                examples = self._read(sample, name)
            for example in examples:
                if self._has_classes:
                    example = example._replace(truth={CLASS_FOLDER: _class_of(sample)})
                yield example._replace(file=sample.name)

    def _read(self, sample: Sample, name: str) -> Iterable[Example]:
        model, is_labelled = self._model, self._has_truth or self._has_classes
        sample.require_readable()
        if sample.path.is_dir():
            matcher = InputMatcher(model.inputs, self._by_name, "input")
            matcher.add_path(sample.path)
            has_outputs = sample.has_outputs() and not is_labelled
            truth = expected_outputs(sample.path, model) if has_outputs else {}
            return [Example(name, matcher.values(), truth)]
        value = read_values(
            sample.path, [x.size * x.type.itemsize for x in model.inputs if _is_sized(x)]
        )
        return _table_of(value, model, name, is_labelled, prefer_whole=True)


def _is_sized(x: Tensor) -> bool:
    return x.is_static and x.dtype is not None


def _class_of(sample: Sample) -> str:
    """The name of the sample's class folder, or "" if it has none or has expected outputs."""
    folder, slash, _ = sample.name.partition("/")
    return folder if slash and not sample.has_outputs() else ""
