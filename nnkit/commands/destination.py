"""Where `run -o` writes its outputs."""

import sys
from collections.abc import Iterable
from pathlib import Path

from nnkit.formats.arrays import storable, write_npy, write_npz
from nnkit.graph.types import Array
from nnkit.support.errors import UsageError
from nnkit.support.files import output_file, refuse_overwrite, unwritable
from nnkit.support.text import count, quote


class Destination:
    """Where `-o` points. It is checked before the model runs, so that no work is wasted."""

    def __init__(self, target: str, outputs: int, inputs: Iterable[Path], as_json: bool) -> None:
        self.path, self.inputs = Path(target), list(inputs)
        is_folder = self.path.is_dir() or target.endswith("/")
        self.kind = "-" if target == "-" else "" if is_folder else self.path.suffix.lower()
        if self.kind == "-" and (as_json or sys.stdout.isatty()):
            rival = "--json, which writes there too" if as_json else "a terminal"
            raise UsageError.of("usage", f"-o - writes binary data, and cannot go with {rival}")
        if self.kind not in ("-", "", ".npy", ".npz"):
            hint = "name a .npy or .npz file, a folder (ending in /), or - for standard output"
            raise UsageError.of("usage", f"cannot tell what to write to {quote(target)}", hint)
        if self.kind != "-":
            refuse_overwrite(self._paths(outputs), self.inputs)

    def _paths(self, outputs: int) -> list[Path]:
        if self.kind == ".npy" and outputs != 1:
            message = f"the model has {count(outputs, 'output')}, and a .npy file holds one"
            raise UsageError.of("usage", message, "write a .npz file or a folder")
        # A folder's files are numbered, since a tensor's name must never become a path.
        return [self.path] if self.kind else [self.path / f"output_{i}.npy" for i in range(outputs)]

    def write(self, arrays: dict[str, Array]) -> None:
        stored = {name: storable(name, array) for name, array in arrays.items()}
        if self.kind == "-":
            for array in stored.values():
                write_npy(sys.stdout.buffer, array)
        elif self.kind == ".npz":
            with output_file(self.path) as file:
                write_npz(file, stored)
        else:
            refuse_overwrite(paths := self._paths(len(stored)), self.inputs)
            if not self.kind:
                try:
                    self.path.mkdir(parents=True, exist_ok=True)
                except OSError as error:
                    raise unwritable(self.path, error) from None
            for path, array in zip(paths, stored.values(), strict=True):
                with output_file(path) as file:
                    write_npy(file, array)
