"""The disk cache. It is disposable: an entry that is missing or damaged is made again.

An entry is a folder, whose time of change is that of its last use.
"""

import atexit
import io
import os
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from nnkit.support.files import partial_path, whole_file
from nnkit.support.host import system

try:
    from _blake2 import blake2b  # hashlib's own, without the time that it takes to load OpenSSL
except ImportError:
    from hashlib import blake2b

VERSION = 1
DIGEST_CHARACTERS = 32


def digest(*parts: str | bytes | memoryview) -> str:
    state = blake2b(digest_size=DIGEST_CHARACTERS // 2)
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


def folder() -> Path:
    if chosen := os.environ.get("NNKIT_CACHE_DIR"):
        return Path(chosen).absolute() / f"v{VERSION}"
    return system.cache_folder() / f"v{VERSION}"


@cache
def _scratch_folder(process: int) -> Path:
    """Stands in, for one process, for a cache that cannot be written."""
    import tempfile

    stack = ExitStack()
    path = stack.enter_context(partial_path(Path(tempfile.gettempdir())))
    path.mkdir(0o700)

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and not a forked child
            stack.close()

    return path


def mark_used(path: Path | str) -> None:
    with suppress(OSError):
        os.utime(path)


def find(key: str) -> Path | None:
    """The entry's file, if it is there and whole."""
    return next((Path(path) for path, _ in find_all(key)), None)


def find_all(key: str) -> list[tuple[str, bytes]]:
    """The path and the contents of each whole file that is stored under a key.

    A file is named after its content's digest.
    """
    found = []
    entry = f"{folder()}/{key}"  # a warm run does this for each kernel, and pathlib is slow
    with suppress(OSError), os.scandir(entry) as files:
        for file in filter(os.DirEntry.is_file, files):
            with io.FileIO(file.path) as contents:
                if digest(data := contents.readall()) == file.name:
                    found.append((file.path, data))
    if found:
        mark_used(entry)
    return found


def store(key: str, data: bytes) -> Path:
    """Keep `data` and return the file that holds it."""
    name = Path(key, digest(data))
    with suppress(OSError):
        return _write(folder() / name, data)
    path = _scratch_folder(os.getpid()) / name
    path.parent.mkdir(exist_ok=True)
    with whole_file(path) as file:
        file.write(data)
    return path


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` put under this very name, unless it has been damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    check, contents = data[:DIGEST_CHARACTERS], data[DIGEST_CHARACTERS:]
    return contents if check == digest(path.name, contents).encode() else None


def write_checked(path: Path, contents: bytes) -> None:
    """For a file in an entry. Nothing is written if the cache cannot take it."""
    with suppress(OSError):
        _write(path, digest(path.name, contents).encode() + contents)


def _write(path: Path, data: bytes) -> Path:
    from nnkit.support.disk_cache_eviction import make_room

    make_room(path.parent, len(data))
    with whole_file(path) as file:
        file.write(data)
    return path
