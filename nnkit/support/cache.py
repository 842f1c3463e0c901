"""The disk cache. It is disposable: an entry that is missing or damaged is made again."""

import atexit
import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from nnkit.support.files import whole_file

VERSION = 1


def digest(*parts: str | bytes) -> str:
    state = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


def folder() -> Path:
    if chosen := os.environ.get("NNKIT_CACHE_DIR"):
        return Path(chosen).absolute() / f"v{VERSION}"
    from platformdirs import user_cache_path

    return user_cache_path("nnkit") / f"v{VERSION}"


@cache
def _scratch_folder() -> Path:
    """Stands in, for one process, for a cache that cannot be written."""
    path, owner = Path(tempfile.mkdtemp(prefix="nnkit-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(path, ignore_errors=True)

    return path


def find(key: str) -> Path | None:
    """The entry's file, if it is there and whole. A file is named after its content's digest."""
    try:
        for path in (folder() / key).iterdir():
            if digest(path.read_bytes()) == path.name:
                return path
    except OSError:
        pass
    return None


def store(key: str, data: bytes) -> Path:
    """Keep `data` and return the file that holds it."""
    try:
        return _write(folder() / key, data)
    except OSError:
        return _write(_scratch_folder() / key, data)


def _write(entry: Path, data: bytes) -> Path:
    entry.mkdir(parents=True, exist_ok=True)
    path = entry / digest(data)
    with whole_file(path) as file:
        file.write(data)
    return path
