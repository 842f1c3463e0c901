"""Where a converted model goes, and in which format. It arrives whole or not at all."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from nnkit.formats import nnpackage
from nnkit.formats.encoded import Encoded
from nnkit.support.errors import UsageError
from nnkit.support.files import (
    move_over,
    partial_path,
    refuse_overwrite,
    writing,
)
from nnkit.support.hints import option
from nnkit.support.host import system
from nnkit.support.text import quote, series, suggestion

ONNX_FORMS = {"onnx": "protobuf", "textproto": "textproto", "json": "json", "onnxtxt": "onnxtxt"}
C_ARRAY = "c-array"
C_BANNER = "/* Written by nnkit convert. Convert the model again instead of editing this file. */\n"
_C_SOURCES = (".c", ".cc", ".cpp", ".cxx")
_CONTENTS = {"nnpackage": "circle", C_ARRAY: "tflite"}
_SUFFIXES = {
    "onnx": (".onnx",),
    "circle": (".circle",),
    "tflite": (".tflite",),
    "nnpackage": (".nnpackage", ".nnpkg", ".zip"),
    C_ARRAY: (*_C_SOURCES, ".h", ".hpp"),
    "textproto": (".txtpb", ".pbtxt", ".textproto", ".prototxt"),
    "json": (".json", ".onnxjson"),
    "onnxtxt": (".onnxtxt", ".onnxtext"),
}


@dataclass(frozen=True)
class OutputFile:
    path: Path | None  # None: standard output
    format: str

    @classmethod
    def of(cls, out: str | os.PathLike[str], to: str | None) -> "OutputFile":
        """Describe an output. Its format is `to`, or else follows from the suffix."""
        if not isinstance(out, str | os.PathLike):
            raise UsageError.of("usage", f"the output is a path, not a {type(out).__name__}")
        path = None if out == "-" else Path(out)
        formats = series(_SUFFIXES, "or")
        if to is None:
            suffix = path.suffix.lower() if path else ""
            to = next((name for name, known in _SUFFIXES.items() if suffix in known), None)
        if to is None:
            hint = f"choose with {option('to')}: {formats}"
            hint = f"end its name in .onnx, .circle or .tflite, or {hint}" if path else hint
            raise UsageError.of("usage", f"cannot tell a format from {quote(out)}", hint)
        if to not in _SUFFIXES:
            hint = f"{suggestion(str(to), _SUFFIXES)}choose {formats}"
            raise UsageError.of("usage", f"there is no format {quote(to)}", hint)
        return cls(path, to)

    @property
    def family(self) -> str:
        """The format of the model itself, as `Model.format` names it."""
        if self.format in ONNX_FORMS:
            return "onnx"
        return _CONTENTS.get(self.format, self.format)

    @property
    def header(self) -> Path | None:
        """The header that goes beside a C or C++ source file. Any other C array is a header."""
        if self.format != C_ARRAY or self.is_stream or self._real_path.suffix not in _C_SOURCES:
            return None
        return self._real_path.with_suffix(".h")

    @property
    def is_stream(self) -> bool:
        """Standard output, a pipe or a device, which is written to and never replaced."""
        path = self.path
        with self._writing():
            return path is None or (path.exists() and not (path.is_file() or path.is_dir()))

    @property
    def is_folder(self) -> bool:
        if self.format != "nnpackage" or self.path is None or self.is_stream:
            return False
        return self.path.suffix.lower() != ".zip"

    @property
    def name(self) -> str:
        return "model" if self.path is None or self.is_stream else self._real_path.name

    @property
    def _real_path(self) -> Path:
        assert self.path is not None
        return Path(os.path.realpath(self.path))

    def check(self, sources: list[Path]) -> None:
        """Refuse what could not be written, before any work is done. No source is replaced."""
        path = self.path
        if path is None:
            if sys.stdout.isatty():
                hint = "redirect standard output, or name a file"
                raise UsageError.of("usage", "a model is not written to a terminal", hint)
            return
        refuse_overwrite([path], sources)
        with self._writing():
            if path.is_dir() and not self.is_folder:
                raise IsADirectoryError(0, "it is a folder")
            if self.is_folder and path.exists() and not nnpackage.may_hold_package(path):
                raise FileExistsError(0, "it exists, and is neither an nnpackage nor empty")
            if not self._real_path.parent.is_dir() and not self.is_stream:
                raise FileNotFoundError(0, f"there is no folder {quote(path.parent)}")
        if self.header:
            _check_header(self.header)

    @contextmanager
    def staged(self, sources: list[Path]) -> Iterator[Callable[[Encoded], Path]]:
        """Yield a function that writes a model beside the target, and returns its path there.

        The files of its last call move into place if the block ends well. Otherwise none is left.
        """
        files: list[str] = []
        folder = Path()  # which holds them

        def write(encoded: Encoded) -> Path:
            nonlocal files, folder
            if encoded.beside and parent is None:
                message = "weights in an external file cannot go to a stream"
                raise UsageError.of("usage", message, "name a file to write")
            with self._writing():
                folder = staging / os.urandom(4).hex()
                folder.mkdir()
                files = self._write(folder, encoded)
            if parent is not None:
                refuse_overwrite([parent / file for file in files], sources)
            return folder / self.name

        parent = None if self.is_stream else self._real_path.parent
        with partial_path(parent or Path(tempfile.gettempdir())) as staging:
            with self._writing():
                staging.mkdir(system.staging_mode)
            yield write
            with self._writing():
                self._deliver(folder, files)

    def _writing(self) -> AbstractContextManager[None]:
        return writing(self.path or Path("-"))

    def _write(self, folder: Path, encoded: Encoded) -> list[str]:
        """Write the files and return their names. One that refers to another comes after it."""
        files = {**encoded.beside, self.name: encoded.main}
        if self.is_folder:
            members = nnpackage.members(encoded.main)
            files = {f"{self.name}/{member}": pieces for member, pieces in members.items()}
        for name, pieces in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with system.open_shared(folder / name, "xb") as file:
                if self.format == "nnpackage" and not self.is_folder:
                    nnpackage.write_zip(file, pieces)
                else:
                    file.writelines(pieces)
        return list(files)

    def _deliver(self, folder: Path, files: list[str]) -> None:
        """Move the staged files into place, or copy the model to its stream."""
        if self.is_stream:
            with (folder / self.name).open("rb") as file:
                if self.path is None:
                    return shutil.copyfileobj(file, sys.stdout.buffer)
                with self.path.open("wb") as stream:
                    return shutil.copyfileobj(file, stream)
        is_new_folder = self.is_folder and not self._real_path.exists()
        # A C source needs no interim model: it does not compile with another model's header.
        replaces_pair = self.family == "onnx" and len(files) > 1 and self._real_path.exists()
        with self._with_interim_model(folder, files[0]) if replaces_pair else nullcontext():
            for name in [self.name] if is_new_folder else files:
                place = self._real_path.parent / name
                place.parent.mkdir(parents=True, exist_ok=True)
                move_over(folder / name, place)
        return None

    @contextmanager
    def _with_interim_model(self, folder: Path, weights: str) -> Iterator[None]:
        """Keep the target valid while a model and its weights file are both replaced.

        A kill between two renames would leave the old model on the new weights. So the old model
        first gives way to a copy of the new one that has them under a spare name, which is as long
        as the real one, since the binary format stores lengths.
        """
        spare = self._real_path.with_name(weights[:-4] + os.urandom(2).hex())
        if spare.exists():
            raise FileExistsError(0, f"{quote(spare)} is in the way")
        ending = re.split(r"[^\w.-]", weights, flags=re.ASCII)[-1]  # which no text format escapes
        stand_in = (folder / self.name).read_bytes()
        stand_in = stand_in.replace(ending.encode(), spare.name[-len(ending) :].encode())
        with partial_path(folder) as bridge:
            bridge.write_bytes(stand_in)
            try:
                spare.hardlink_to(folder / weights)
            except OSError:  # a file system without links
                shutil.copyfile(folder / weights, copy := bridge.with_suffix(""))
                copy.replace(spare)
            move_over(bridge, self._real_path)
        yield
        system.unlink(spare)


def _check_header(header: Path) -> None:
    """Refuse a header that could not be included, or that would replace one of the user's."""
    if not re.fullmatch(r"[\w .+-]+", header.name):
        hint = "use letters, digits, spaces and _ . + - in the output's name"
        raise UsageError.of("usage", f"C source cannot include {quote(header.name)}", hint)
    with writing(header):
        banner = C_BANNER.strip().encode()
        if header.exists() and not (header.is_file() and header.read_bytes().startswith(banner)):
            raise FileExistsError(0, "it exists, and is no header that nnkit wrote")
