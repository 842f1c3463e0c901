"""Run the source so that its results can be held against those of the edited model.

Nothing here reads the edited graph. Pixels are scaled in NumPy, and a batch goes through the source
in pieces of the size that it has always had.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

import numpy as np

from nnkit.conversion.edits.batch_change import BatchChange
from nnkit.conversion.edits.plan import Edits
from nnkit.conversion.edits.rebatch import Place
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Model
from nnkit.runtime.session import Session

Call = list[Any]  # a value for each input, in the source's types and layout, at the new batch


@dataclass(frozen=True)
class Reference:
    """The source of a conversion, and how the written model's inputs and outputs relate to its."""

    model: Model  # under the new names
    edits: Edits = field(default_factory=Edits)
    layouts: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by name, if transposed
    places: Mapping[str, Place] = field(default_factory=dict)  # of the batch, by name

    def to_pixels(self, call: Sequence[Any]) -> Call:
        """A call with pixels for the inputs whose preprocessing is embedded."""
        images = self.edits.images
        return [
            images[n].to_pixels(value) if n in images else value for n, value in enumerate(call)
        ]

    def at_any_batch(self, session: Session, model: Model) -> Session:
        """Let a session of the source, which may have other outputs, take the new batch."""
        if self.edits.batch is None:
            return session
        places = [self.places.get(y.name) for y in model.outputs]
        return cast("Session", _SessionInPieces(session, self.edits.batch, places))

    def calls(self, samples: Sequence[Sequence[Any]]) -> list[Call]:
        """Samples of the source, as calls that the written model can make too."""
        calls = [on_pixel_levels(self.edits, sample) for sample in samples]
        batch = self.edits.batch
        if batch is None or not isinstance(batch.new, int):
            return calls
        runs = groupby(calls, lambda call: _what_a_batch_shares(batch, call))
        return [call for _, run in runs for call in pieces(batch, joined(batch, [*run]), batch.new)]

    def for_quantizer(self, samples: Sequence[Sequence[Any]]) -> list[Call]:
        """Samples of the source, as the edited graph takes them while its pixels are floats."""
        floats = self.edits.float_images
        return [
            [value.astype(FLOAT32) if n in floats else value for n, value in enumerate(call)]
            for call in map(self.to_pixels, self.calls(samples))
        ]


def on_pixel_levels(edits: Edits, call: Sequence[Any]) -> Call:
    """The call with each image rounded to the values that 8-bit pixels give."""
    values = list(call)
    for position, image in edits.images.items():
        values[position] = image.to_source(image.to_pixels(values[position]))
    return values


def sample_count(batch: BatchChange, call: Sequence[Any]) -> int:
    return max(int(call[position].shape[axis]) for position, axis in batch.axes.items())


def with_samples(batch: BatchChange, call: Sequence[Any], chosen: Sequence[int]) -> Call:
    """The call with these of its samples. Numbers past the last one start again at the first."""
    return [
        value.take(chosen, batch.axes[position], mode="wrap") if position in batch.axes else value
        for position, value in enumerate(call)
    ]


def pieces(batch: BatchChange, call: Sequence[Any], size: int) -> Iterator[Call]:
    """The call's samples in calls of this size. The last is filled up with the first samples."""
    for start in range(0, sample_count(batch, call), size):
        yield with_samples(batch, call, range(start, start + size))


def joined(batch: BatchChange, calls: Sequence[Call]) -> Call:
    """One call with the samples of several."""
    return [
        np.concatenate(values, batch.axes[position]) if position in batch.axes else values[0]
        for position, values in enumerate(zip(*calls, strict=True))
    ]


def _what_a_batch_shares(batch: BatchChange, call: Call) -> list[object]:
    """The shapes of the inputs that have the batch, and the values of the others."""
    return [
        value.shape if position in batch.axes else np.asarray(value).tolist()
        for position, value in enumerate(call)
    ]


class _SessionInPieces:
    """Runs a model of the old batch on any number of samples, and joins its results."""

    def __init__(self, session: Session, batch: BatchChange, places: list[Place | None]) -> None:
        self._session, self._batch, self._places = session, batch, places

    def reset(self) -> None:
        self._session.reset()

    def run(self, call: Sequence[Any]) -> list[Any]:
        results = [self._session.run(piece) for piece in pieces(self._batch, call, self._batch.old)]
        by_output, count = zip(*results, strict=True), sample_count(self._batch, call)
        pairs = zip(by_output, self._places, strict=True)
        return [self._join(values, place, count) for values, place in pairs]

    def _join(self, values: Sequence[Any], place: Place | None, count: int) -> Any:
        """None for an intermediate in which the samples are interleaved."""
        if place is None:
            return values[0]
        if place.outer != 1:
            return None
        each = values[0].shape[place.axis] // self._batch.old
        return np.concatenate(values, place.axis).take(range(count * each), place.axis)
