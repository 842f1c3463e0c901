"""WAV and FLAC files, through soundfile, and sound as the array that an input takes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from nnkit.data.npy import Value, unreadable
from nnkit.graph.dtypes import FLOAT32, Array, is_float
from nnkit.runtime.inputs import misfit
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.files import reading
from nnkit.support.hints import advise, join_hints, option
from nnkit.support.host import require_memory
from nnkit.support.log import note_once
from nnkit.support.text import count, quote

if TYPE_CHECKING:
    from nnkit.graph.model import Model
    from nnkit.graph.tensor import Tensor

MAX_CHANNELS = 8  # a longer axis is time
BLOCK_FRAMES = 1 << 14
INT16_SCALE = 1 << 15
_RATE_NAME = re.compile(r"(?i)(\w+[_.])?(sr|sampl(e|ing)[ _-]?(rate|freq(uency)?))")


@dataclass(frozen=True)
class Sound:
    """`samples` is float32[frames, channels], from -1 to 1."""

    samples: Array
    sample_rate: int


def import_soundfile() -> Any:
    try:
        import soundfile
    except (ImportError, OSError):  # the latter if it finds no libsndfile
        hint = "install nnkit's `audio` extra, or: pip install soundfile"
        raise Unsupported.of("missing-package", "audio files need soundfile", hint) from None
    return soundfile


def read_pieces(source: Path | IO[bytes], name: str, frames: int) -> Iterator[Sound]:
    """The sound in pieces of `frames`, and then the rest. No header's length is believed."""
    with _opened(source, name) as file:
        require_memory(8 * frames * file.channels, f"reading {quote(name)}")
        is_empty = True
        while len(samples := file.read(frames, "float32", always_2d=True)):
            is_empty = False
            yield Sound(samples, file.samplerate)
    if is_empty:
        raise unreadable(name, "holds no sound", "record or copy it again")


def read_sound(source: Path | IO[bytes], name: str) -> Sound:
    pieces: list[Sound] = []
    for piece in read_pieces(source, name, BLOCK_FRAMES):
        pieces.append(piece)
        require_memory(2 * len(pieces) * pieces[0].samples.nbytes, f"reading {quote(name)}")
    return Sound(np.concatenate([piece.samples for piece in pieces]), pieces[0].sample_rate)


@contextmanager
def _opened(source: Path | IO[bytes], name: str) -> Iterator[Any]:
    soundfile = import_soundfile()
    try:
        with reading(Path(name)), source.open("rb") if isinstance(source, Path) else source as raw:
            # With a descriptor, libsndfile reads by itself, and can read a pipe.
            opened = raw.fileno() if isinstance(source, Path) else raw
            with soundfile.SoundFile(opened, closefd=False) as file:
                yield file
    except soundfile.LibsndfileError as error:
        reason = f"cannot be read as audio: {error.error_string}"
        raise unreadable(name, reason, "save it again, as WAV or FLAC") from None


def sound_array(x: Tensor, sound: Sound) -> Array:
    """In the input's type, or in real values that are yet to be quantised."""
    samples, (time, channel) = sound.samples, _axes(x)
    (frames, channels), dims = samples.shape, x.dims
    if isinstance(dims[time], int) and dims[time] != frames:
        hint = join_hints("cut or pad it", advise("chunk", f"{{}} {dims[time]} feeds it in pieces"))
        raise misfit(x, "input-shape", f"audio of {count(frames, 'sample')}", hint)
    shape, how = [1] * len(dims), "as mono"
    shape[time] = frames
    if channel is not None:
        if dims[channel] != channels:
            given = f"audio of {count(channels, 'channel')}"
            raise misfit(x, "input-shape", given, f"give it {dims[channel]} channels")
        shape[channel], how = channels, f"in {channels} channels"
        samples = samples.T if channel < time else samples
    elif channels > 1:
        with np.errstate(all="ignore"):
            samples, how = samples.mean(axis=1), f"as the mean of its {channels} channels"
    dtype, scale = FLOAT32 if x.dtype is None or x.quant else x.dtype, "from -1 to 1"
    if dtype == np.int16:
        real = np.nan_to_num(samples).clip(-1, 1 - 1 / INT16_SCALE)
        samples, scale = np.rint(real * INT16_SCALE), "as 16-bit integers"
    elif not is_float(dtype):
        hint = "make the array yourself, and save it as a .npy file"
        raise misfit(x, "input-type", "audio", hint, "audio is given as floats, or as int16")
    note_once(f"input {quote(x.name)}: audio was given {how}, at {sound.sample_rate:,} Hz, {scale}")
    with np.errstate(over="ignore"):
        return samples.astype(dtype, order="C").reshape(shape)


def _axes(x: Tensor) -> tuple[int, int | None]:
    """The input's axis of time, and that of its channels if it has several."""
    dims = (x.shape or ()) if x.kind == "tensor" else ()
    fixed = {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, int)}
    long = [axis for axis, size in fixed.items() if size > MAX_CHANNELS]
    short = [axis for axis, size in fixed.items() if 1 < size <= MAX_CHANNELS]
    dynamic = [axis for axis in range(len(dims)) if axis not in fixed]
    # The last resort is a fixed axis too short to tell from channels.
    times = long or dynamic[-1:] or short[-1:]
    channels = [axis for axis in short if axis not in times]
    if len(times) != 1 or len(channels) > 1:
        hint = "if it takes features such as a spectrogram, compute those, and save them as .npy"
        if x.shape is None:
            hint = f"give its axes with {option('shapes')}, such as 1,?"
        raise misfit(x, "input-shape", "audio", hint, "it has no one axis that could be time")
    return times[0], channels[0] if channels else None


def stated_rates(model: Model, values: Mapping[Tensor, Value]) -> dict[str, float]:
    """The sample rates that a model's metadata and a call's inputs state, by their places."""
    stated: dict[str, Any] = {
        f"the model's metadata {quote(key)}": text
        for key, text in model.metadata.items()
        if _RATE_NAME.fullmatch(key)
    }
    defaults = {x: c.array for x, y in model.defaults.items() if _is_rate(x) and (c := y.constant)}
    for x, value in {**defaults, **values}.items():
        if _is_rate(x) and value is not None:
            stated[f"input {quote(x.name)}"] = value
    return {place: rate for place, value in stated.items() if (rate := _as_rate(value))}


def with_sample_rate(
    model: Model, values: Mapping[Tensor, Value], inputs: list[Tensor], chosen: int | None = None
) -> dict[Tensor, Value]:
    """Refuse sound at another rate than is stated, and give its rate to an input such as `sr`.

    `chosen` is the model's rate, if the user has said it.
    """
    stated = stated_rates(model, values) | ({option("sample_rate"): chosen} if chosen else {})
    filled = dict(values)
    for x, sound in values.items():
        if not isinstance(sound, Sound):
            continue
        for place, rate in stated.items():
            if rate != sound.sample_rate:
                message = f"the audio for {quote(x.name)} is at {sound.sample_rate:,} Hz"
                hint = f"resample it first: ffmpeg -i in.wav -ar {rate:.0f} out.wav"
                raise UsageError.of("sample-rate", f"{message}, and {place} is {rate:,.0f}", hint)
        stated[f"that for {quote(x.name)}"] = sound.sample_rate
        for other in inputs:
            if _is_rate(other) and other not in filled:
                note_once(f"input {quote(other.name)} was given the audio's sample rate")
                filled[other] = np.full([1] * len(other.shape or ()), sound.sample_rate).tolist()
    return filled


def _is_rate(x: Tensor) -> bool:
    is_scalar = all(dim == 1 or not isinstance(dim, int) for dim in x.shape or ())
    return is_scalar and len(x.shape or ()) < 2 and _RATE_NAME.fullmatch(x.name) is not None


def _as_rate(value: Value) -> float | None:
    try:
        return float(np.asarray(value).item())
    except (ValueError, TypeError, OverflowError):
        return None
