"""Read files without copying them, and write them whole or not at all."""

import errno
import itertools
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from nnkit.support.errors import UsageError
from nnkit.support.file_tracking import watch
from nnkit.support.host import require_memory, system
from nnkit.support.host.base import STANDARD_INPUT
from nnkit.support.text import quote, suggestion

# A mapping changes when its file is overwritten in place, so small files are copied instead.
MAP_FROM_BYTES = 1 << 20

Opener: TypeAlias = Callable[[Path], BinaryIO]

_CURES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "free some space, or write to another disk"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "choose a folder that is writable"),
    errno.EFBIG: "raise `ulimit -f`, or write to a disk that takes larger files",
    errno.ENOENT: "make its folder first",
}
_partial: set[Path] = set()  # what this process is writing

system.after_fork(_partial.clear)


def map_file(path: Path) -> memoryview:
    """The file's bytes, read-only and mapped when it is large. Raises OSError."""
    watch(path)
    with system.open_shared(path) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return read_stream(file, str(path))
        if status.st_size >= MAP_FROM_BYTES and not _would_pin_partial(path):
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return memoryview(file.read())


def _would_pin_partial(path: Path) -> bool:
    """Whether a mapping would keep what is being written from being moved or removed."""
    return system.locks_mapped_files and not _partial.isdisjoint([path, *path.parents])


def read_stream(stream: BinaryIO, name: str) -> memoryview:
    """All that a pipe or a device gives. One that never ends is refused before memory does."""
    data = bytearray()
    while chunk := stream.read(MAP_FROM_BYTES):
        data += chunk
        require_memory(2 * len(data), f"reading {quote(name)}")  # growing may copy it
    return memoryview(data).toreadonly()


def read_file(path: Path) -> memoryview:
    """The bytes of a file that the user named."""
    with reading(path):
        return map_file(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports what the system refuses as a failure to read `path`, which the user named."""
    try:
        yield
    except FileNotFoundError:
        raise missing_file(path) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UsageError.of("unreadable", f"cannot read {quote(path)}: {reason}") from None


def missing_file(path: Path) -> UsageError:
    """The mistyped part may be a folder on the way."""
    try:
        lacking = next(each for each in (path, *path.parents) if each.parent.exists())
        hint = suggestion(lacking.name, [entry.name for entry in lacking.parent.iterdir()]).strip()
    except (OSError, StopIteration):
        hint = ""
    return UsageError.of("missing-file", f"there is no file {quote(path)}", hint)


def remove_tree(path: Path) -> None:
    """Remove a file, a link, or a folder with all that is in it, as far as that can be done."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            for entry in list(path.iterdir()):
                remove_tree(entry)
            path.rmdir()
        else:
            system.unlink(path)


def remove_partial_files() -> None:
    """For a process that is about to end without unwinding, as on a signal."""
    for path in _partial.copy():
        remove_tree(path)


@contextmanager
def partial_path(folder: Path) -> Iterator[Path]:
    """An unused, hidden name in `folder`. A file or folder that is left under it is removed."""
    path = folder / f".{os.urandom(8).hex()}.partial"
    _partial.add(path)
    try:
        yield path
    finally:
        remove_tree(path)
        _partial.discard(path)


def move_over(new: Path, place: Path) -> None:
    """Rename in one step. A file that is replaced passes its permissions on."""
    with suppress(OSError):
        new.chmod(stat.S_IMODE(place.stat().st_mode) & 0o777)
    system.replace(new, place)


@contextmanager
def whole_files() -> Iterator[Opener]:
    """Gives a function that opens a file to write. None takes its place until all are whole."""
    moves: list[tuple[Path, Path]] = []

    def create(path: Path) -> BinaryIO:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            return path.open("wb")
        place = Path(os.path.realpath(path))
        moves.append((partial := stack.enter_context(partial_path(place.parent)), place))
        return system.open_shared(partial, "xb")

    with ExitStack() as stack:
        yield create
        for partial, place in moves:
            move_over(partial, place)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end, so that a failure leaves `path` as it was."""
    with whole_files() as create, create(path) as file:
        yield file


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports what the system refuses as a failure to write `path`, which the user named."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise unwritable(path, error) from None


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """`whole_file` for a path that the user named."""
    with writing(path), whole_file(path) as file:
        yield file


def unwritable(path: Path, error: OSError) -> UsageError:
    hint = _CURES.get(error.errno, "")
    if system.is_in_use(error):
        hint = "close the program that has it open"
    message = f"cannot write {quote(path)}: {error.strerror or error}"
    return UsageError.of("unwritable", message, hint)


def refuse_overwrite(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    for target, source in itertools.product(targets, inputs):
        with suppress(OSError):
            status = os.fstat(0) if source == STANDARD_INPUT else source.stat()
            if os.path.samestat(target.stat(), status):
                message = f"{quote(target)} is one of this command's inputs"
                raise UsageError.of("usage", message, "write to another file")


def check_output_file(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a file that could not be written, before any work is done."""
    refuse_overwrite([path], inputs)
    with writing(path):
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        if not path.exists() and not Path(os.path.realpath(path)).parent.is_dir():
            raise FileNotFoundError(0, f"there is no folder {quote(path.parent)}")


def model_folders(path: Path) -> list[Path]:
    """Where a model's other files are named from, and then where links to them may lead.

    In a Hugging Face cache the model and its weights are all links into one other folder. A model
    that comes through a pipe has no folder, and /dev/stdin does not make /dev its own.
    """
    if not path.is_file():
        return []
    real = path.resolve().parent
    is_open_file = path.absolute().parent in (Path("/dev"), Path("/dev/fd"))
    return [real] if is_open_file else [path.parent, real]


def contained(location: str, folder: Path, *also: Path) -> Path | None:
    """The file that a model names, if it lies in `folder`. A link may also lead into `also`."""
    relative = Path(location.replace("\\", "/"))
    if not location or "\0" in location or relative.anchor or ".." in relative.parts:
        return None
    watch(folder / relative)
    try:
        path = (folder / relative).resolve()
    except (OSError, RuntimeError, ValueError):
        return None
    return path if any(path.is_relative_to(root.resolve()) for root in (folder, *also)) else None
