"""A model's one output as a WAV file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.commands.run.inference import Record, Result, RunJob
from nnkit.data.audio import MAX_CHANNELS, Sound, import_soundfile, stated_rates
from nnkit.data.match import real_values
from nnkit.graph.dtypes import FLOAT32, Array, is_float
from nnkit.support.errors import UsageError
from nnkit.support.files import output_file, unwritable
from nnkit.support.log import note_once
from nnkit.support.text import count, listing, quote

MAX_WAV_BYTES = 2**32 - 2**10  # its header counts them in 32 bits
MAX_SAMPLE_RATE = 2**24


class AudioOutput(ExitStack):
    """The calls' outputs, one after another, in 32-bit floats or 16-bit integers as they come."""

    is_text = False

    def __init__(self, path: Path, job: RunJob) -> None:
        super().__init__()
        if len(outputs := job.interface.outputs) != 1:
            message = f"the model has {count(len(outputs), 'output')}, and a .wav file holds one"
            raise UsageError.of("usage", message, "choose one with --tensor NAME")
        self._soundfile, self._path, self._job = import_soundfile(), path, job
        self._file = self.enter_context(output_file(path))
        self._writer: Any = None
        self._bytes = 0

    def add(self, result: Result) -> None:
        samples = _without_margins(self._samples(result), result.record)
        self._bytes += samples.nbytes
        if self._bytes > MAX_WAV_BYTES:
            raise UsageError.of("usage", "a WAV file holds at most 4 GB", "write a .npy file")
        try:
            if self._writer is None:
                rate, channels = self._sample_rate(result.record), samples.shape[1]
                subtype = "FLOAT" if samples.dtype == FLOAT32 else "PCM_16"
                note_once(f"{quote(self._path)} gets {count(channels, 'channel')} at {rate:,} Hz")
                writer = self._soundfile.SoundFile(
                    self._file.fileno(), "w", rate, channels, subtype, format="WAV", closefd=False
                )
                self._writer = self.enter_context(writer)
            if samples.shape[1] != self._writer.channels:
                message = "the output does not have the same channels as before"
                raise UsageError.of("stream", message, "write a record for each with -o -")
            self._writer.write(samples)
        except self._soundfile.LibsndfileError as error:
            raise unwritable(self._path, OSError(error.error_string)) from None

    def finish(self) -> None:
        self.close()

    def _samples(self, result: Result) -> Array:
        """The output as [frames, channels]. Of two axes, the shorter has the channels."""
        (y,), (output,) = self._job.interface.outputs, result.outputs
        array = real_values(y, output)
        if isinstance(array, np.ndarray) and (is_float(array.dtype) or array.dtype == np.int16):
            samples = np.atleast_2d(array.squeeze())
            if samples.ndim == 2 and samples.size and min(samples.shape) <= MAX_CHANNELS:
                samples = samples.T if len(samples) <= samples.shape[1] else samples
                with np.errstate(all="ignore"):
                    return samples.astype(FLOAT32 if is_float(array.dtype) else np.int16, order="C")
        found = f"{array.dtype}{listing(array.shape)}" if isinstance(array, np.ndarray) else y.kind
        hint = f"audio is floats or int16, with an axis of time and up to {MAX_CHANNELS} channels"
        raise UsageError.of("usage", f"output {quote(y.name)} is {found}, which is no audio", hint)

    def _sample_rate(self, record: Record) -> int:
        heard = [value.sample_rate for value in record.values.values() if isinstance(value, Sound)]
        stated = stated_rates(self._job.session.model, record.values).values()
        rate = self._job.recipe.sample_rate or next(iter([*heard, *stated]), 0)
        if not 1 <= rate <= MAX_SAMPLE_RATE:
            message = f"no sample rate is known that {quote(self._path)} could have"
            raise UsageError.of("sample-rate", message, "give the model's: --sample-rate 16000")
        return int(rate)


def _without_margins(samples: Array, record: Record) -> Array:
    """What is left of a piece's output once the parts for its overlap and padding are cut."""
    overlap, padding = record.margins
    for value in record.values.values():
        if isinstance(value, Sound) and len(value.samples) - len(samples) in (0, overlap):
            return samples[len(samples) - len(value.samples) + overlap : len(samples) - padding]
    return samples
