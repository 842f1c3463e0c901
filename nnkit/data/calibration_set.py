"""Calibration samples, from a file, a folder, or a caller's own arrays."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from nnkit.data.audio import with_sample_rate
from nnkit.data.batch_probe import BatchProbe, Values
from nnkit.data.coerce import adapted, is_media, is_picture, is_sound, note_unused
from nnkit.data.match import InputMatcher
from nnkit.data.npy import Value
from nnkit.data.pixel_options import Pixels
from nnkit.data.read import AUDIO_SUFFIXES, from_lists, read_values
from nnkit.data.stack import Stacks
from nnkit.graph.dims import shapes_differ
from nnkit.graph.dtypes import Array, is_float
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described, misfit
from nnkit.support.errors import UsageError, blamed_on
from nnkit.support.hints import option
from nnkit.support.host import require_memory
from nnkit.support.log import note
from nnkit.support.text import listing, quote, series

# A path; an array or a dict of arrays, which may be stacks; or an iterable of those and of tuples
# with an array for each input. A function may return any of them.
CalibrationData: TypeAlias = (
    str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any] | Callable[[], Any]
)

# A folder's samples are its files of the first kind that it has. The rest are labels and the like.
_KINDS = (
    (".npy", ".npz"),
    (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"),
    AUDIO_SUFFIXES,
    (".pb",),
    (".bin", ".raw"),
    (".json",),
)

Entry = tuple[str, Any]  # what messages call it, and a path or arrays with one sample or a stack


def load_samples(
    data: CalibrationData,
    model: Model,
    pixels: Pixels | None = None,
    *,
    one_size: bool = False,
    lenient: bool = False,
    frozen: Collection[Tensor] = (),
) -> list[Sequence[Array]]:
    """Read and check every sample. With `one_size`, the first fixes the sizes of the others.

    `frozen` are former inputs of the model. Values that name one are passed over.
    """
    reader = _SampleReader(model, pixels, one_size, lenient)
    samples: list[Sequence[Array]] = []
    size, has_images = 0, False
    for name, entry in _entries(data, model.inputs):
        with blamed_on(name):
            values = _values_in(entry, model, frozen)
            found = [*reader.samples(values, name)]
        for row, sample in enumerate(found):
            _require_finite(f"sample {row} of {name}" if found[1:] else name, model.inputs, sample)
        samples += found
        has_images |= any(map(is_picture, values.values()))
        size += sum(value.nbytes for sample in found for value in sample)
        require_memory(size, f"keeping the first {len(samples):,} calibration samples")
    if not samples:
        if _is_path(data):
            hint = "give a .npz file, or a folder of array files or images"
            raise UsageError.of("missing-input", f"{quote(Path(data))} holds no samples", hint)
        hint = "an iterator gives its samples only once, so make a new one for each call"
        message = f"{option('calibrate')} holds no samples"
        raise UsageError.of("missing-input", message, hint if isinstance(data, Iterator) else "")
    if not has_images:
        note_unused(pixels, ())
    return samples


class _SampleReader:
    """Turns the values of one file, or of one item of a caller's, into samples for a model."""

    def __init__(self, model: Model, pixels: Pixels | None, one_size: bool, lenient: bool) -> None:
        self._inputs, self._pixels, self._one_size = model.inputs, pixels, one_size
        self._shapes = {x: x.shape for x in model.inputs}
        self._probe = BatchProbe(model, self._adapted, lenient)

    def samples(self, values: Values, name: str) -> Iterator[Sequence[Array]]:
        for part in _unzipped(values):
            arrays = {x: _unlisted(x, value) for x, value in part.items()}
            known_size = 1 if self._probe.is_one_sample(arrays) else None
            yield from map(self._fitted, Stacks(arrays, name, known_size))

    def _adapted(self, values: Values) -> list[Array]:
        """The values as the inputs take them. Where all share one size, images are resized."""
        shapes = {x: self._shapes[x] if is_picture(values[x]) else x.shape for x in self._inputs}
        return [adapted(x, values[x], shapes[x], False, self._pixels) for x in self._inputs]

    def _fitted(self, values: Values) -> list[Array]:
        sample = self._adapted(values)
        for x, array in zip(self._inputs, sample, strict=True):
            if (shape := self._shapes[x]) is not None and shapes_differ(shape, array.shape):
                message = f"input {quote(x.name)} was given {listing(array.shape)}"
                message += f", and its shape is being fixed at {listing(shape)}"
                raise UsageError.of("input-shape", message, "give samples of one size")
            if self._one_size:
                self._shapes[x] = array.shape
        return sample


def _unzipped(values: Values) -> list[Values]:
    """Where inputs have lists of arrays, whose sizes may differ, a set of values for each place."""
    lists = {
        x: value
        for x, value in values.items()
        if type(value) is list and value and all(isinstance(item, np.ndarray) for item in value)
    }
    if len({len(value) for value in lists.values()}) > 1:
        each = series(f"{len(value):,} for {quote(x.name)}" for x, value in lists.items())
        raise UsageError.of("input-shape", f"the lists hold different numbers of samples: {each}")
    rows = zip(*lists.values(), strict=True)
    return [{**values, **dict(zip(lists, row, strict=True))} for row in rows] or [values]


def _unlisted(x: Tensor, value: Value) -> Value:
    """Nested lists of numbers as an array, and any other value as it is."""
    if isinstance(value, np.ndarray | memoryview) or is_media(value):
        return value
    try:
        return from_lists(value, x.dtype)
    except ValueError as error:
        raise misfit(x, "input-type", str(error)) from None


def _require_finite(name: str, inputs: Sequence[Tensor], sample: Sequence[Array]) -> None:
    for x, value in zip(inputs, sample, strict=True):
        if is_float(value.dtype) and not np.isfinite(value).all():
            culprit = "NaN" if np.isnan(value).any() else "an infinity"
            message = f"{name} holds {culprit} in input {quote(x.name)}, so it has no range"
            raise UsageError.of("usage", message, "leave that sample out, or replace the value")


def _is_path(value: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def _is_array(value: Any) -> bool:
    """Whether it is an array of NumPy's, or of a library such as PyTorch."""
    return hasattr(value, "__array__")


def _entries(data: Any, inputs: Sequence[Tensor]) -> Iterator[Entry]:
    """The files or items that the data consists of."""
    name = option("calibrate")
    if callable(data) and not isinstance(data, Iterable):
        with _producing(name):
            data = data()
    is_one_call = isinstance(data, list | tuple) and len(inputs) > 1 and any(map(_is_array, data))
    if _is_path(data):
        yield from _entries_at(Path(data), inputs)
    elif _is_array(data) or isinstance(data, Mapping) or is_one_call:
        yield name, data
    elif isinstance(data, Iterable) and not isinstance(data, bytes):
        yield from _items(data, inputs)
    else:
        message = f"{name} takes a path, arrays or an iterator, and not {type(data).__name__}"
        raise UsageError.of("usage", message)


@contextmanager
def _producing(name: str) -> Iterator[None]:
    """Report a failure of the caller's own code, with its exception as the cause."""
    try:
        yield
    except Exception as error:
        message = f"{name} could not be produced: {type(error).__name__}: {error}"
        raise UsageError.of("usage", message) from error


def _items(data: Iterable[Any], inputs: Sequence[Tensor]) -> Iterator[Entry]:
    with _producing(option("calibrate")):
        items, end = iter(data), object()
    for number in itertools.count():
        with _producing(name := f"item {number} of {option('calibrate')}"):
            item = next(items, end)
        if item is end:
            return
        yield from _entries_at(Path(item), inputs) if _is_path(item) else [(name, item)]


def _entries_at(path: Path, inputs: Sequence[Tensor]) -> Iterator[Entry]:
    for file in _files(path):
        if len(inputs) > 1 or file.suffix.lower() != ".npz" or file.is_dir():
            yield quote(file), file
            continue
        # np.savez(file, *samples) is how samples of differing sizes share a file.
        arrays = read_values(file)
        keys = [*arrays] if isinstance(arrays, dict) else []
        if keys[1:] and all(re.fullmatch("arr_[0-9]+", key) for key in keys):
            yield from ((f"{key} of {quote(file)}", arrays[key]) for key in keys)
        else:
            yield quote(file), arrays if keys else file


def _files(path: Path) -> list[Path]:
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except (OSError, ValueError):  # a file, or else reading it will say what is wrong
        return [path]
    if path.name.startswith("test_data_set") or any(path.glob("output_0.*")):
        return [path]
    sets = [entry for entry in entries if any(entry.glob("input_0.*"))]
    kinds = ([file for file in entries if file.suffix.lower() in kind] for kind in _KINDS)
    sources = next(filter(None, (next(kinds), sets, *kinds)), [])
    if sources and (others := sorted(set(entries) - set(sources))):
        note(f"not calibrating on {series((quote(entry.name) for entry in others), most=3)}")
    return sources


def _values_in(entry: Any, model: Model, frozen: Collection[Tensor]) -> Values:
    """The entry's value for each input."""
    inputs = model.inputs
    by_name = {name: x for name, x in model.inputs_by_name().items() if x in inputs}
    matcher = InputMatcher(inputs, {x.name: x for x in frozen} | by_name, "input", frozen)
    if isinstance(entry, Path):
        matcher.add_path(entry)
    elif isinstance(entry, Mapping):
        matcher.add({str(key): value for key, value in entry.items()}, source="the dict")
    elif isinstance(entry, list | tuple) and (len(inputs) > 1 or any(map(_is_array, entry))):
        for value in entry:
            matcher.add(value, source="the dict")
    else:
        matcher.add(entry)
    values = matcher.values()
    if any(map(is_sound, values.values())):
        values = with_sample_rate(model, values, inputs)
    if missing := [x for x in inputs if values.get(x) is None]:
        hint = "each sample needs a value for every input"
        raise UsageError.of("missing-input", f"there is no value for {described(missing)}", hint)
    return {x: values[x] if isinstance(entry, Path) else _copied(x, values[x]) for x in inputs}


def _copied(x: Tensor, value: Any) -> Value:
    """A caller's value in memory of its own, since a generator may fill one buffer many times."""
    if isinstance(value, list | tuple):
        return [_copied(x, item) for item in value]
    if not _is_array(value):
        return value
    try:
        return np.asarray(value).copy()
    except (TypeError, ValueError, RuntimeError) as error:
        given = f"a {type(value).__name__} that NumPy cannot read"
        raise misfit(x, "input-type", given, "", str(error)) from None
