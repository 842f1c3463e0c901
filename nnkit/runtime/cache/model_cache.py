"""What the cache holds for one model: its records, its plans and its packed weights."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnkit.support import disk_cache
from nnkit.support.fingerprint import Fingerprint, code_fingerprint, fingerprint

MAX_FILES_PER_KIND = 64  # plans, or files of weights, that are kept for one model
FILES = "files"  # lists the model's files, as they were when it was last loaded


def entry_for(path: Path) -> Path:
    """The folder of a model, for this installation of nnkit."""
    return disk_cache.folder() / f"model-{disk_cache.digest(str(path), sys.prefix, __file__)}"


def listed_files(entry: Path) -> dict[str, Any] | None:
    data = disk_cache.read_checked(entry / FILES)
    return None if data is None else json.loads(data)


class ModelCache:
    """The files in one model's folder of the cache.

    Each name starts with a digest of the fingerprints of the model's files and of nnkit's, so none
    is ever stale. A fingerprint is a file's inode, size, times of change and a sampled checksum.
    A model that was written within the last tick of the file system's clock could change again
    with the same fingerprint, so it gets no cache yet. Nothing is locked: a file appears complete
    or not at all, and is checked against its digest at each read. No file is a pickle.
    """

    def __init__(
        self, model: Path, paths: list[Path], fingerprints: Sequence[Fingerprint | None]
    ) -> None:
        self.folder, self._model = entry_for(model), model
        self.paths, self.fingerprints = paths, fingerprints
        self.identity = disk_cache.digest(code_fingerprint(), repr(fingerprints))

    @classmethod
    def find(cls, model: Path) -> "ModelCache | None":
        """The model's cache, if the model has been loaded before and has not changed since."""
        if (listed := listed_files(entry_for(model))) is None:
            return None
        paths = [Path(path) for path in listed["paths"]]
        model_cache = cls(model, paths, [fingerprint(path) for path in paths])
        if model_cache.identity != listed["identity"]:
            return None
        disk_cache.mark_used(model_cache.folder)
        return model_cache

    def begin(self) -> None:
        """Start the cache of a newly loaded model, and remove what an earlier version left."""
        from nnkit.support.disk_cache_eviction import remove, statuses

        kept = (self.identity, FILES, ".")
        remove(path for path in statuses(self.folder) if not path.name.startswith(kept))
        self._list_files()

    def _list_files(self) -> None:
        paths = [str(path) for path in self.paths]
        listed = {"identity": self.identity, "model": str(self._model), "paths": paths}
        disk_cache.write_checked(self.folder / FILES, json.dumps(listed).encode())

    def is_current(self) -> bool:
        """Whether the model is unchanged. Weights are read late, so each write asks this first."""
        return [fingerprint(path) for path in self.paths] == self.fingerprints

    def path(self, name: str) -> Path:
        return self.folder / f"{self.identity}-{name}"

    def read(self, name: str) -> bytes | None:
        if (data := disk_cache.read_checked(path := self.path(name))) is not None:
            disk_cache.mark_used(path)
        return data

    def write(self, name: str, data: bytes) -> None:
        from nnkit.support.disk_cache_eviction import keep_latest

        if self.is_current():
            disk_cache.write_checked(path := self.path(name), data)
            keep_latest(self.folder, path.suffix, MAX_FILES_PER_KIND)
            if not (self.folder / FILES).exists():  # the entry was evicted while in use
                self._list_files()
