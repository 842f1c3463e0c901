"""Read files without copying them, and write them whole or not at all."""

import itertools
import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnkit.support.errors import UsageError
from nnkit.support.text import quote, suggestion

# A mapping changes when its file is overwritten in place, so small files are copied instead.
MAP_FROM_BYTES = 1 << 20


def map_file(path: Path) -> memoryview:
    """The file's bytes, read-only and mapped when it is large. Raises OSError."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size >= MAP_FROM_BYTES:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return memoryview(file.read())


def read_file(path: Path) -> memoryview:
    """The bytes of a file that the user named."""
    try:
        return map_file(path)
    except FileNotFoundError:
        raise missing_file(path) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UsageError.of("unreadable", f"cannot read {quote(path)}: {reason}") from None


def missing_file(path: Path) -> UsageError:
    try:
        neighbours = [entry.name for entry in path.parent.iterdir()]
    except OSError:
        neighbours = []
    hint = suggestion(path.name, neighbours).strip()
    return UsageError.of("missing-file", f"there is no file {quote(path)}", hint)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end, so that a failure leaves `path` as it was."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """`whole_file` for a path that the user named."""
    try:
        with whole_file(path) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError.of("unwritable", f"cannot write {quote(path)}: {error.strerror or error}")


def refuse_overwrite(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    for target, source in itertools.product(targets, inputs):
        with suppress(OSError):
            if target.samefile(source):
                message = f"{quote(target)} is one of this command's inputs"
                raise UsageError.of("usage", message, "write to another file")


def contained(location: str, folder: Path, *also: Path) -> Path | None:
    """The file that a model names, if it lies in `folder`. A link may also lead into `also`."""
    relative = Path(location.replace("\\", "/"))
    if not location or "\0" in location or relative.anchor or ".." in relative.parts:
        return None
    try:
        path = (folder / relative).resolve()
    except (OSError, RuntimeError):
        return None
    return path if any(path.is_relative_to(root.resolve()) for root in (folder, *also)) else None
