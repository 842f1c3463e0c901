"""Keep the disk cache within its size, by removing the entries that were used longest ago.

Nothing is locked. A process that has a file open or mapped keeps it, and any other makes it again.
On Windows a library that is loaded stays, until an eviction after its process has ended.
"""

import errno
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nnkit.support.files import remove_tree
from nnkit.support.log import note_once
from nnkit.support.text import byte_size, quote

DEFAULT_LIMIT = 5 * 10**9
KEPT_SHARE = 0.9  # of the limit after an eviction, so that the next write needs none
MODEL_PREFIX = "model-"
ABANDONED_SECONDS = 3600  # after which a partial file's writer is taken to have been killed

# Each write adds a line with its size to this file, so that few must measure the whole cache.
TALLY, MAX_TALLY_LINES = "tally", 500

_ENTRY = re.compile(rf"({MODEL_PREFIX})?[0-9a-f]{{32}}")  # as `disk_cache.digest` names them
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]?)(i?)b?", re.IGNORECASE)


class CacheEntry(NamedTuple):
    used: float
    path: Path
    size: int


def size_limit() -> int:
    """In bytes, from `$NNKIT_CACHE_SIZE`."""
    if not (text := os.environ.get("NNKIT_CACHE_SIZE", "").strip()):
        return DEFAULT_LIMIT
    if (found := _SIZE.fullmatch(text)) is None:
        note_once(
            f"NNKIT_CACHE_SIZE is {quote(text)}, and not a size such as 500M or 2G, "
            f"so the limit is {byte_size(DEFAULT_LIMIT)}"
        )
        return DEFAULT_LIMIT
    power = " kmgt".index(found[2].lower() or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def statuses(folder: Path) -> dict[Path, os.stat_result]:
    """Of what is in the folder. Others may be removing it meanwhile."""
    found = {}
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):
                found[path] = path.lstat()
    return found


def entries(cache: Path) -> list[CacheEntry]:
    """The one that was used longest ago comes first. Files of other names are not nnkit's."""
    return sorted(
        CacheEntry(status.st_mtime, path, sum(file.st_size for file in statuses(path).values()))
        for path, status in statuses(cache).items()
        if _ENTRY.fullmatch(path.name)
    )


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        remove_tree(path)


def clear(cache: Path) -> None:
    remove([*(entry.path for entry in entries(cache)), cache / TALLY])


def make_room(entry: Path, size: int) -> None:
    """Make an entry's folder, for this many more bytes. Raises OSError if they cannot be had."""
    if size > (limit := size_limit()):
        raise OSError(errno.ENOSPC, "the cache is too small")
    entry.parent.mkdir(parents=True, exist_ok=True)
    tally = entry.parent / TALLY
    with tally.open("a+b") as file:
        file.write(b"%d\n" % size)
        file.seek(0)
        first, *lines = file.read().splitlines() or [b""]
    is_sound = first == b"total" and all(line.isdigit() and len(line) < 20 for line in lines)
    if not is_sound or len(lines) > MAX_TALLY_LINES or sum(map(int, lines)) > limit:
        tally.write_bytes(b"total\n%d\n" % _evict(entry, size, limit))
    if entry.is_file():
        entry.unlink()
    entry.mkdir(exist_ok=True)


def _evict(growing: Path, size: int, limit: int) -> int:
    """Returns the bytes that the cache will then hold."""
    found = entries(growing.parent)
    total = size + sum(entry.size for entry in found)
    if total <= limit:
        return total
    for entry in found:
        if entry.path != growing and total > limit * KEPT_SHARE:
            remove([entry.path])
            total -= entry.size
    if total > limit:
        remove([growing])
        return size
    return total


def keep_latest(entry: Path, suffix: str, most: int) -> None:
    """Bound the number of an entry's files of one kind. Those of the same stem go with them."""
    found = statuses(entry)
    own = sorted((status.st_mtime, path) for path, status in found.items() if path.suffix == suffix)
    stems = {path.stem for _, path in own[:-most]}
    long_ago = time.time() - ABANDONED_SECONDS
    remove(
        path
        for path, status in found.items()
        if path.stem in stems or (path.suffix == ".partial" and status.st_mtime < long_ago)
    )
