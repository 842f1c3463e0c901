"""Learn which files a model is read from, so that the cache can tell when one has changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_WATCHED: ContextVar[list[Path] | None] = ContextVar("watched", default=None)


def watch(path: Path) -> None:
    """Readers name each file here, as they found it: before links are followed."""
    if (paths := _WATCHED.get()) is not None:
        paths.append(path)


@contextmanager
def watching() -> Iterator[list[Path]]:
    paths: list[Path] = []
    token = _WATCHED.set(paths)
    try:
        yield paths
    finally:
        _WATCHED.reset(token)
