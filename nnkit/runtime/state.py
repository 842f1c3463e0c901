"""A value that lasts from one call to the next, and that stays on the device while it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.kernels.device import DeviceArray

if TYPE_CHECKING:
    from nnkit.compiler.plan import StateLayout
    from nnkit.graph.dtypes import Array
    from nnkit.kernels.device import Device


class State:
    """A variable, or a carried input.

    On a device it is the leading part of a dense array of the shape `layout`, which may have room
    for it to grow.
    """

    def __init__(self, array: Array) -> None:
        self.set(array)

    def set(self, array: Array | DeviceArray) -> None:
        """Take a value that is in no plan's layout. The array is never written to."""
        self.shape, self.dtype = array.shape, array.dtype
        self.memory: Any = None
        self.layout: tuple[int, ...] | None = None
        self.room = 0  # bytes of `memory`
        self._array: Array | DeviceArray | None = array
        self._device: Device[Any] | None = None

    def array(self) -> Array:
        """The value, on the host."""
        value = self.value()
        return value.array() if isinstance(value, DeviceArray) else value

    def value(self) -> Array | DeviceArray:
        """The value, as a plan takes an ordinary input."""
        if self._array is None:
            assert self._device is not None and self.layout is not None
            whole = np.empty(self.layout, self.dtype)
            self._device.read([(self.memory, whole, 0)])
            self._array = self._part_of(whole).copy()
        return self._array

    def move_to(self, device: Device[Any], layout: tuple[int, ...], room: int) -> None:
        """Lay the value out on a device, in memory of at least `room` bytes."""
        whole = np.zeros(layout, self.dtype)
        self._part_of(whole)[...] = self.array()
        if self._device is not device or self.room < room:
            grows_by_copies = self.room and math.prod(layout) == math.prod(self.shape)
            self.room = 2 * room if grows_by_copies else room
            self.memory = device.allocate(self.room)
        device.write(self.memory, whole)
        self._device, self.layout = device, layout

    def advance(self, layout: tuple[int, ...], shape: tuple[int, ...]) -> None:
        """Take note that a call has left the next value on the device."""
        self.layout, self.shape, self._array = layout, shape, None

    def _part_of(self, whole: Array) -> Array:
        """The value's place in an array that has room for more."""
        return whole[tuple(map(slice, self.shape))] if self.shape else whole


class StateGroup:
    """Those of a plan's states that are laid out alike, as the caches of a model's layers are.

    `members` has the number of each among the plan's states, and its position among a call's
    values. The shapes are those of `StateLayout`, at the present sizes.
    """

    before: tuple[int, ...]
    after: tuple[int, ...]
    shape: tuple[int, ...]
    elements: int  # that a state needs room for

    def __init__(self, places: Sequence[Sequence[int]]) -> None:
        self._places = places
        self.members: list[tuple[int, int]] = []

    @classmethod
    def of(cls, layouts: Sequence[StateLayout]) -> list[StateGroup]:
        groups: dict[object, StateGroup] = {}
        for number, layout in enumerate(layouts):
            places = tuple(map(tuple, (layout.before, layout.after, layout.shape)))
            groups.setdefault(places, cls(places)).members.append((number, layout.position))
        return list(groups.values())

    def resize(self, registers: Sequence[int]) -> None:
        self.before, self.after, self.shape = (
            tuple([registers[n] for n in x]) for x in self._places
        )
        self.elements = max(math.prod(self.before), math.prod(self.after))
