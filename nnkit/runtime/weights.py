"""Put a new plan's constants on the device, by way of the cache's weight files if there are any."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any

import numpy as np

from nnkit.graph.dtypes import Array
from nnkit.kernels.buffer import Buffer, Contents
from nnkit.kernels.cpu.device import aligned, aligned_zeros
from nnkit.kernels.device import SLACK_BYTES, Device
from nnkit.runtime.cache.weight_store import Location, WeightStore
from nnkit.support.disk_cache import digest
from nnkit.support.progress import progress

MIN_FILE_BYTES = 1 << 18  # less is not worth a file, unless a stored plan needs it
MAX_FILES_WRITTEN = 16  # by one session, however many sizes it meets


class DeviceWeights:
    """The packed weights of one session. Without a `store`, they live on the device alone.

    setting  Names all that packing depends on, beside the device.
    release  Called as large weights are packed, to let go of what they were packed from.
    """

    def __init__(
        self,
        device: Device[Any],
        store: WeightStore | None = None,
        setting: str = "",
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._device, self._store, self._release = device, store, release
        self._prefix = digest(setting, device.identity)
        self._locations: dict[str, Location] = {}
        self._indexed: set[str] = set()
        self._written = 0

    def locations(self, buffers: Sequence[Buffer]) -> list[Location] | None:
        """Where the store has each of these constants. None unless it has them all."""
        return None if self._missing(buffers) else [self._locations[_key(x)] for x in buffers]

    def load(self, buffers: Sequence[Buffer], store_all: bool) -> list[Any]:
        """Each constant's memory. With `store_all`, even a few small ones are written to a file."""
        if self._store is not None and self._missing(buffers):
            for name in set(self._store.names(self._prefix)) - self._indexed:
                self._read_index(self._store, name)
            missing = self._missing(buffers)
            is_worthwhile = store_all or _total(missing) >= MIN_FILE_BYTES
            if missing and is_worthwhile and self._written < MAX_FILES_WRITTEN:
                self._write(self._store, missing)
        found = {x: self._map(x) for x in buffers if _key(x) in self._locations}
        others = [buffer for buffer in buffers if buffer not in found]
        with _progress(others) as advance:
            for buffer in others:
                found[buffer] = self._device.constant(buffer.size, _contents(buffer))
                advance()
        return [found[buffer] for buffer in buffers]

    def _missing(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        by_key = {_key(buffer): buffer for buffer in buffers}
        return [buffer for key, buffer in by_key.items() if key not in self._locations]

    def _read_index(self, store: WeightStore, name: str) -> None:
        """Learn what a file holds. A weight keeps its first location, so that plans map few."""
        if index := store.index(name):
            self._indexed.add(name)
            for key, offset in index.items():
                self._locations.setdefault(key, (name, offset))

    def _write(self, store: WeightStore, buffers: list[Buffer]) -> None:
        def pieces() -> Iterator[Array]:
            for buffer, size in zip(buffers, sizes, strict=True):
                yield from _pieces(buffer, size)
                if size >= MIN_FILE_BYTES:
                    self._release()
                advance()

        keys = [_key(buffer) for buffer in buffers]
        sizes = [aligned(buffer.size + SLACK_BYTES) for buffer in buffers]
        name = f"{self._prefix}-{digest(*keys)}"
        self._written += 1
        with _progress(buffers) as advance:
            index = dict(zip(keys, accumulate(sizes, initial=0), strict=False))
            if store.write(name, index, pieces(), sum(sizes)):
                self._read_index(store, name)

    def _map(self, buffer: Buffer) -> Any:
        name, offset = self._locations[_key(buffer)]
        mapped = self._store.mapped(name) if self._store else None
        assert mapped is not None
        return self._device.mapped_constant(_contents(buffer).key, buffer.size, mapped[offset:])


def _contents(buffer: Buffer) -> Contents:
    assert buffer.contents is not None
    return buffer.contents


def _key(buffer: Buffer) -> str:
    return f"{_contents(buffer).key}, {buffer.size}"


def _total(buffers: Sequence[Buffer]) -> int:
    return sum(buffer.size for buffer in buffers)


def _progress(buffers: Sequence[Buffer]) -> AbstractContextManager[Callable[[], None]]:
    return progress("packing weights", len(buffers) if _total(buffers) >= MIN_FILE_BYTES else 0)


def _pieces(buffer: Buffer, size: int) -> Iterator[Array]:
    """The weight's bytes, and zeros up to `size`."""
    contents = _contents(buffer)
    if contents.exact:
        yield np.ascontiguousarray(contents.exact()).reshape(-1).view(np.uint8)
        yield np.zeros(size - buffer.size, np.uint8)
    else:
        piece = aligned_zeros(size)[:size]
        contents.fill(piece[: buffer.size])
        yield piece
