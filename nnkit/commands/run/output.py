"""Where `run -o` writes its outputs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from nnkit.commands.options import TEXT_FORMATS
from nnkit.commands.stdio import check_binary_target, is_pipe_or_device, is_standard_output
from nnkit.data.npy import storable, write_npy
from nnkit.data.npz import write_archive
from nnkit.support.errors import UsageError
from nnkit.support.files import partial_path, refuse_overwrite, whole_files, writing
from nnkit.support.log import note
from nnkit.support.text import count, quote

if TYPE_CHECKING:
    from nnkit.commands.run.concat_outputs import Joined, Writer
    from nnkit.commands.run.inference import Result, RunJob
    from nnkit.graph.dtypes import Array


class Destination(Protocol):
    """Takes each call's outputs. A file appears only on `finish`."""

    is_text: bool

    def add(self, result: Result) -> None: ...
    def finish(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *details: Any) -> bool | None: ...


class Records(ExitStack):
    """Standard output, a pipe or a device. Each call's outputs are flushed as they come."""

    is_text = False

    def __init__(self, target: str) -> None:
        super().__init__()
        self._path = Path(target)
        self._stream = sys.stdout.buffer if is_standard_output(target) else None

    def add(self, result: Result) -> None:
        with writing(self._path):
            if self._stream is None:
                self.enter_context(writing(self._path))  # closing it may fail as well
                self._stream = self.enter_context(self._path.open("wb"))
            for name, array in result.arrays.items():
                write_npy(self._stream, storable(name, array))
            self._stream.flush()

    def finish(self) -> None:
        """Nothing is held back."""


class Files(ExitStack):
    """A .npy file, a .npz file or a folder. Nothing appears there before `finish`."""

    is_text = False

    def __init__(self, path: Path, suffix: str, outputs: int, inputs: Iterable[Path]) -> None:
        super().__init__()
        self._path, self._suffix, self._inputs = path, suffix, list(inputs)
        self._first: dict[str, Array] | None = None
        self._joined: Joined | None = None
        self._paths(outputs)
        if suffix:
            with writing(path):
                path.parent.stat()

    def _paths(self, outputs: int) -> list[Path]:
        if self._suffix == ".npy" and outputs != 1:
            message = f"the model has {count(outputs, 'output')}, and a .npy file holds one"
            raise UsageError.of("usage", message, "write a .npz file or a folder")
        # A folder's files are numbered, since a tensor's name must never become a path.
        numbered = [self._path / f"output_{i}.npy" for i in range(outputs)]
        paths = [self._path] if self._suffix else numbered
        refuse_overwrite(paths, self._inputs)
        return paths

    def _folder(self) -> Path:
        if self._suffix:
            return self._path.parent
        self._path.mkdir(parents=True, exist_ok=True)
        return self._path

    def add(self, result: Result) -> None:
        stored = {name: storable(name, array) for name, array in result.arrays.items()}
        if self._first is None:
            self._first = stored
            return
        with writing(self._path):
            if self._joined is None:
                from nnkit.commands.run.concat_outputs import Joined

                note(f"{quote(self._path)} gets the records' outputs joined along their first axis")
                self._joined = Joined(self.enter_context(partial_path(self._folder())), self._first)
            self._joined.add(stored)

    def finish(self) -> None:
        writers = self._joined.writers() if self._joined else _writers(self._first or {})
        paths = self._paths(len(writers))
        with writing(self._path), whole_files() as create:
            self._folder()
            for path, write in zip(paths, _contents(writers, self._suffix), strict=True):
                with create(path) as file:
                    write(file)


def _writers(arrays: dict[str, Array]) -> dict[str, Writer]:
    return {name: partial(write_npy, array=storable(name, y)) for name, y in arrays.items()}


def _contents(writers: dict[str, Writer], suffix: str) -> list[Writer]:
    """A writer for each file."""
    return [partial(write_archive, writers)] if suffix == ".npz" else list(writers.values())


def encode(arrays: dict[str, Array], suffix: str) -> bytes:
    """The bytes of a .npy or a .npz file."""
    (write,) = _contents(_writers(arrays), suffix)
    write(buffer := BytesIO())
    return buffer.getvalue()


def open_destination(
    target: str, text_format: str | None, job: RunJob, inputs: Iterable[Path]
) -> Destination:
    """Check where `-o` points, before the model runs, so that no work is wasted."""
    path = Path(target)
    with writing(path):
        is_folder = target != "-" and (path.is_dir() or target.endswith(("/", os.sep)))
    suffix = "" if is_folder else path.suffix.lower()
    named_format = "jsonl" if suffix == ".ndjson" else suffix[1:]
    if text_format and (
        is_folder or named_format in {*TEXT_FORMATS, "npy", "npz", "wav"} - {text_format}
    ):
        message = f"--format {text_format} does not go with {quote(target)}"
        raise UsageError.of("usage", message, f"name a .{text_format} file, or leave -o out")
    if text_format or named_format in TEXT_FORMATS:
        from nnkit.commands.run.text_output import TextOutput

        refuse_overwrite([path], inputs)
        return TextOutput(target, text_format or named_format, job)
    check_binary_target(target, "binary outputs", job.reporting.as_json)
    if suffix == ".wav":
        from nnkit.commands.run.audio_output import AudioOutput

        refuse_overwrite([path], inputs)
        return AudioOutput(path, job)
    if is_standard_output(target) or (is_pipe_or_device(path) and suffix != ".npz"):
        return Records(target)
    if suffix not in ("", ".npy", ".npz"):
        hint = (
            "name a .npy, .npz, .csv, .tsv, .jsonl or .wav file, a folder (ending in /), "
            "or - for standard output"
        )
        raise UsageError.of("usage", f"cannot tell what to write to {quote(target)}", hint)
    return Files(path, suffix, len(job.interface.outputs), inputs)
