"""Where a session's model comes from. One that the cache knows is loaded only when it is needed."""

from __future__ import annotations

import mmap
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkit.runtime.cache.model_cache import ModelCache
from nnkit.support import disk_cache
from nnkit.support.errors import UsageError
from nnkit.support.file_tracking import watching
from nnkit.support.files import MAP_FROM_BYTES, read_file
from nnkit.support.fingerprint import (
    Fingerprint,
    fingerprint,
    is_rewritten,
    is_settled,
    status_fingerprint,
)
from nnkit.support.fork_safety import ForkSafeLock, preparing
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.formats.load import Source
    from nnkit.graph.custom_op import CustomOp
    from nnkit.graph.model import Model

MAX_PICKLED_BYTES = 1 << 24  # a larger model is pickled by its path alone

# For each of a model's files: its path, its fingerprint if that can be trusted, and a digest.
Expected = list[tuple[Path, Fingerprint | None, str]]


class ModelSource:
    """A model and its files. With `cached`, one that comes from files gets a `model_cache`.

    path   As the caller gave it. None for a Model, bytes or a stream.
    paths  All the files that the model is read from.
    notes  What loading it had to say.
    ops    The user's definitions. No key could cover all that their results depend on, such as
           closures and imported modules, so a model that has some is never cached.
    """

    def __init__(self, source: Source, cached: bool, ops: Sequence[CustomOp] = ()) -> None:
        self.ops = list(ops)
        self.path: Path | None = None
        self.paths: list[Path] = []
        self.model_cache: ModelCache | None = None
        self.notes: list[str] = []
        self._fingerprints: list[Fingerprint | None] = []
        self._data: memoryview | None = None  # held, since the file may go before it is parsed
        self._model: Model | None = None
        self._digests: list[str] | None = None
        self._is_settled = True
        self._loading = ForkSafeLock()
        if isinstance(source, str | os.PathLike) and source != "-" and _is_stored(Path(source)):
            self._open(Path(source), cached and not ops)
        else:
            from nnkit.formats.load import load

            self._take(load(source))

    def _open(self, path: Path, cached: bool) -> None:
        self.path, self._absolute, start = path, path.absolute(), time.time_ns()
        before = _status(path)
        self._data = None if path.is_dir() else read_file(path)
        model_cache = ModelCache.find(self._absolute) if cached else None
        if model_cache and _status(path) == before:
            self.model_cache, self.paths = model_cache, model_cache.paths
            self._fingerprints = list(model_cache.fingerprints)
            return
        with preparing(quietly=True) as self.notes:
            model, self.paths = self._load(path)
        self._fingerprints = [fingerprint(each) for each in self.paths]
        is_still = _status(path) == before
        self._is_settled = is_still and all(s and is_settled(s, start) for s in self._fingerprints)
        if cached and self._is_settled:
            self.model_cache = ModelCache(self._absolute, self.paths, self._fingerprints)
            self.model_cache.begin()
        self._take(model)

    def _load(self, path: Path) -> tuple[Model, list[Path]]:
        from nnkit.formats.load import load, parse

        with watching() as read:
            model = load(path) if self._data is None else parse(self._data, path)
        own = [] if self._data is None else [path]
        return model, list(dict.fromkeys(each.absolute() for each in [*own, *read]))

    def _take(self, model: Model) -> None:
        """Keep a loaded model, and name its constants so that the cache knows them again."""
        if self.ops:
            from nnkit.formats.custom_ops import with_ops

            model = with_ops(model, self.ops)
        if self.model_cache:
            for number, constant in enumerate(model.constants()):
                constant.name = f"{self.model_cache.identity} {number}"
        self._model = model

    def model(self) -> Model:
        """The model, which is loaded now if the cache has spared that so far."""
        if self._model is None:
            with preparing(quietly=True) as notes, self._loading.lock:
                if self._model is None:
                    self._require_unchanged()
                    model = self._load(self._absolute)[0]
                    self._require_unchanged()
                    model.path, self.notes = self.path, notes
                    self._take(model)
        assert self._model is not None
        return self._model

    def add_files(self, paths: list[Path]) -> None:
        """Add the files that lowering has read. A new one keeps the model out of the cache."""
        new = [path for path in dict.fromkeys(map(Path.absolute, paths)) if path not in self.paths]
        if new and self.paths:
            self.paths = [*self.paths, *new]
            self._fingerprints = [*self._fingerprints, *map(fingerprint, new)]
            self.model_cache, self._is_settled = None, False

    def release_pages(self) -> None:
        """Drop the pages read from a mapped model, so that they do not count as used memory."""
        if self._data is not None and isinstance(mapping := self._data.obj, mmap.mmap):
            with suppress(AttributeError, OSError):
                mapping.madvise(mmap.MADV_DONTNEED)

    def _require_unchanged(self) -> None:
        for position, (path, old) in enumerate(zip(self.paths, self._fingerprints, strict=True)):
            if position or self._data is None:
                has_changed = fingerprint(path) != old
            else:
                is_mapped = len(self._data) >= MAP_FROM_BYTES
                has_changed = is_mapped and old is not None and is_rewritten(old, fingerprint(path))
            if has_changed:
                message = f"{quote(path)} has changed since the model was opened"
                raise UsageError.of("model-changed", message, "open the model again")

    def digest(self) -> str | None:
        """A digest of the contents of the model's files. It is the same on every machine."""
        return disk_cache.digest(*self._file_digests()) if self.paths else None

    def _file_digests(self) -> list[str]:
        if self._digests is None:
            held = [] if self._data is None else [self._data]
            contents = [*held, *map(read_file, self.paths[len(held) :])]
            self._digests = [disk_cache.digest(data) for data in contents]
        return self._digests

    def for_pickle(self) -> Any:
        """What a pickle holds: the model's path if its files are unchanged, or else the model."""
        if not self.paths or [fingerprint(path) for path in self.paths] != self._fingerprints:
            return self.model()
        fingerprints = [found if self._is_settled else None for found in self._fingerprints]
        expected = list(zip(self.paths, fingerprints, self._file_digests(), strict=True))
        is_small = self._data is not None and len(self._data) <= MAX_PICKLED_BYTES
        spare = bytes(self._data or b"") if is_small and len(self.paths) == 1 else None
        return self._absolute, expected, spare


def source_from_pickle(pickled: Any) -> Source:
    """Undo `ModelSource.for_pickle`. Raises UsageError if the model's files have changed."""
    if not isinstance(pickled, tuple):
        model: Model = pickled
        return model
    path: Path = pickled[0]
    expected: Expected = pickled[1]
    spare: bytes | None = pickled[2]
    for file, old, contents in expected:
        new = fingerprint(file)
        if new is None or (new != old and disk_cache.digest(read_file(file)) != contents):
            if spare is not None:
                return spare
            fate = "is not here" if new is None else "has changed"
            message = f"the session was pickled with the file {quote(file)}, which {fate}"
            hint = "put the model at that path, or make the session from nnkit.load(path)"
            raise UsageError.of("model-changed", message, hint)
    return path


def _is_stored(path: Path) -> bool:
    """Whether it can be read again, unlike a pipe or a name for an open file."""
    with suppress(OSError, ValueError):
        is_open_file = str(path).startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        return not is_open_file and (path.is_file() or path.is_dir())
    return False


def _status(path: Path) -> Fingerprint | None:
    with suppress(OSError):
        return status_fingerprint(path.stat())
    return None
