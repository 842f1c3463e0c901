"""Give a plan its constants from the cache's packs, and pack those that are not there yet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from nnkit.graph.dtypes import Array
from nnkit.kernels.buffer import SLACK_BYTES, Buffer, Contents
from nnkit.kernels.cpu.device import CpuDevice
from nnkit.kernels.cpu.thread_pool import aligned, aligned_zeros
from nnkit.kernels.launch import Device
from nnkit.runtime.cache.weight_store import WeightStore
from nnkit.support.disk_cache import digest
from nnkit.support.progress import progress

MIN_WORTH_A_PACK = 1 << 18  # bytes, unless a stored plan needs them
MAX_PACKS_WRITTEN = 16  # by one session, however many sizes it meets


class DeviceWeights:
    """Without `packs`, they live on the device alone.

    setting  Names all that packing goes by, beside the device.
    release  Called as large weights are packed, to let go of what they were packed from.
    """

    def __init__(
        self,
        device: Device[Any],
        weight_store: WeightStore | None = None,
        setting: str = "",
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._device, self._weight_store, self._release = device, weight_store, release
        self._prefix = digest(setting, device.name, repr(device.target))
        self._places: dict[str, tuple[str, int]] = {}  # by key: the pack, and the offset in it
        self._indexed: set[str] = set()
        self._written = 0

    def place(self, buffer: Buffer) -> tuple[str, int] | None:
        return self._places.get(_key(buffer))

    def memory(self, buffers: Sequence[Buffer], all_packed: bool) -> dict[Buffer, Any]:
        """With `all_packed`, even a few small weights get a pack, if the cache takes one."""
        if self._weight_store is not None and self._missing(buffers):
            for name in set(self._weight_store.names(self._prefix)) - self._indexed:
                self._index(self._weight_store, name)
            missing = self._missing(buffers)
            is_worthwhile = all_packed or _total(missing) >= MIN_WORTH_A_PACK
            if missing and is_worthwhile and self._written < MAX_PACKS_WRITTEN:
                self._pack(self._weight_store, missing)
        found = {buffer: self._packed(buffer) for buffer in buffers if self.place(buffer)}
        others = [buffer for buffer in buffers if buffer not in found]
        with _progress(others) as advance:
            for buffer in others:
                found[buffer] = self._device.constant(buffer)
                advance()
        return found

    def _missing(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        return list({_key(each): each for each in buffers if not self.place(each)}.values())

    def _index(self, weight_store: WeightStore, name: str) -> None:
        """Of two packs with one weight, the first stays, so that a plan maps few."""
        if index := weight_store.index(name):
            self._indexed.add(name)
            self._places = {key: (name, offset) for key, offset in index.items()} | self._places

    def _pack(self, weight_store: WeightStore, buffers: list[Buffer]) -> None:
        def pieces() -> Iterator[Array]:
            for buffer, size in zip(buffers, sizes, strict=True):
                yield from _pieces(buffer, size)
                if size >= MIN_WORTH_A_PACK:
                    self._release()
                advance()

        keys = [_key(buffer) for buffer in buffers]
        sizes = [aligned(buffer.size + SLACK_BYTES) for buffer in buffers]
        name = f"{self._prefix}-{digest(*keys)}"
        self._written += 1
        with _progress(buffers) as advance:
            index = dict(zip(keys, accumulate(sizes, initial=0), strict=False))
            if weight_store.write(name, index, pieces(), sum(sizes)):
                self._index(weight_store, name)

    def _packed(self, buffer: Buffer) -> Any:
        name, offset = self._places[_key(buffer)]
        pack = self._weight_store.mapped(name) if self._weight_store else None
        assert pack is not None
        if isinstance(self._device, CpuDevice):
            return pack[offset : offset + buffer.size + SLACK_BYTES]
        data = pack[offset : offset + buffer.size]
        contents = replace(_contents(buffer), fill=partial(np.copyto, src=data), exact=None)
        return self._device.constant(replace(buffer, contents=contents))


def _contents(buffer: Buffer) -> Contents:
    assert buffer.contents is not None
    return buffer.contents


def _key(buffer: Buffer) -> str:
    return f"{_contents(buffer).key}, {buffer.size}"


def _total(buffers: Sequence[Buffer]) -> int:
    return sum(buffer.size for buffer in buffers)


def _progress(buffers: Sequence[Buffer]) -> AbstractContextManager[Callable[[], None]]:
    return progress("packing weights", len(buffers) * (_total(buffers) >= MIN_WORTH_A_PACK))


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
