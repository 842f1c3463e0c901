"""The tiles that tuning has found for each device, in the disk cache."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from nnkit.kernels.launch import Tiles
from nnkit.kernels.opencl.discovery import FoundDevice
from nnkit.support import disk_cache

VERSION = 1

_ON_TRIAL: ContextVar[Tiles | None] = ContextVar("tiles on trial", default=None)


def _path(found: FoundDevice) -> Path:
    entry = disk_cache.digest("tiles", found.identity, str(found.compute_units))
    return disk_cache.folder() / entry / "tiles"


def _stored(found: FoundDevice) -> Tiles:
    data = disk_cache.read_checked(path := _path(found))
    if data is None or (document := json.loads(data))["version"] != VERSION:
        return {}
    disk_cache.mark_used(path.parent)
    return {work: tuple(tile) for work, tile in document["tiles"].items()}


def load(found: FoundDevice) -> Tiles:
    """The tiles for a session that opens now."""
    on_trial = _ON_TRIAL.get()
    return _stored(found) if on_trial is None else on_trial


def save(found: FoundDevice, tiles: Tiles) -> bool:
    """Add these to the device's tiles, and return whether the cache has taken them."""
    merged = {**_stored(found), **tiles}
    document = {"version": VERSION, "tiles": merged}
    disk_cache.write_checked(_path(found), json.dumps(document).encode())
    return tiles.items() <= _stored(found).items()


@contextmanager
def on_trial(tiles: Tiles) -> Iterator[None]:
    """Sessions that open in this block get these tiles, and none of the stored ones."""
    token = _ON_TRIAL.set(tiles)
    try:
        yield
    finally:
        _ON_TRIAL.reset(token)
