"""Calibration samples, from a file or a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnkit.data.coerce import adapted, is_picture, note_unused
from nnkit.data.match import InputMatcher
from nnkit.data.npy import Value
from nnkit.data.pixel_options import Pixels
from nnkit.data.read import from_lists
from nnkit.data.stack import Stacks
from nnkit.graph.dtypes import Array, is_float
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described, misfit
from nnkit.support.errors import UsageError
from nnkit.support.host import require_memory
from nnkit.support.log import note
from nnkit.support.text import quote, series

# A folder's samples are its files of the first kind that it has. The rest are labels and the like.
_KINDS = (
    (".npy", ".npz"),
    (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"),
    (".pb",),
    (".bin", ".raw"),
    (".json",),
)


def load_samples(path: Path, model: Model, pixels: Pixels | None = None) -> list[Sequence[Array]]:
    """A file, or a folder of files or data sets. An array file may hold one sample or a stack."""
    samples: list[Sequence[Array]] = []
    sources = _sources(path)
    for source in sources:
        try:
            samples += _samples_in(source, model, pixels)
        except UsageError as error:
            fault = error.faults[0]
            if str(source) in fault.message:
                raise
            message = f"in {quote(source)}, {fault.message}"
            raise UsageError.of(fault.code, message, fault.hint, fault.details) from None
        if len(samples) == 1 and source is sources[0]:
            size = len(sources) * sum(value.nbytes for value in samples[0])
            require_memory(size, f"calibrating on all {len(sources):,} samples")
    if not samples:
        hint = "give a .npz file, or a folder of array files or images"
        raise UsageError.of("missing-input", f"{quote(path)} holds no samples", hint)
    return samples


def _sources(path: Path) -> list[Path]:
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError:  # a file, or else reading it will say what is wrong
        return [path]
    if path.name.startswith("test_data_set") or any(path.glob("output_0.*")):
        return [path]
    sets = [entry for entry in entries if any(entry.glob("input_0.*"))]
    kinds = ([file for file in entries if file.suffix.lower() in kind] for kind in _KINDS)
    sources = next(filter(None, (next(kinds), sets, *kinds)), [])
    if sources and (others := sorted(set(entries) - set(sources))):
        note(f"not calibrating on {series((quote(entry.name) for entry in others), most=3)}")
    return sources


def _samples_in(source: Path, model: Model, pixels: Pixels | None) -> Iterator[Sequence[Array]]:
    inputs = model.inputs
    by_name = {name: x for name, x in model.inputs_by_name().items() if x in inputs}
    found = InputMatcher(inputs, by_name, "input")
    found.add_path(source)
    values = found.values()
    if missing := [x for x in inputs if values.get(x) is None]:
        message = f"{quote(source)} has no value for {described(missing)}"
        raise UsageError.of("missing-input", message)
    note_unused(pixels, values.values())
    for n, row in enumerate(Stacks({x: _unlisted(x, values[x]) for x in inputs}, quote(source))):
        sample = [adapted(x, row[x], x.shape, False, pixels) for x in inputs]
        if any(is_float(value.dtype) and np.isnan(value).any() for value in sample):
            message = f"sample {n} of {quote(source)} holds NaN, so it has no range"
            raise UsageError.of("usage", message)
        yield sample


def _unlisted(x: Tensor, value: Value) -> Value:
    """JSON's lists as an array, and any other value as it is."""
    if isinstance(value, np.ndarray | memoryview) or is_picture(value):
        return value
    try:
        return from_lists(value, x.dtype)
    except ValueError as error:
        raise misfit(x, "input-type", str(error)) from None
