"""Lay out a plan's arena: buffers whose lifetimes do not overlap share a slot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nnkit.kernels.buffer import Buffer


@dataclass(eq=False)
class ArenaSlot:
    size: int


def assign_slots(uses: Sequence[Iterable[Buffer]]) -> dict[Buffer, ArenaSlot]:
    """Give each buffer a slot. `uses` lists those that each step touches, which never share one."""
    steps = [list(dict.fromkeys(buffers)) for buffers in uses]
    last_use = {buffer: number for number, buffers in enumerate(steps) for buffer in buffers}
    slots: dict[Buffer, ArenaSlot] = {}
    free: list[ArenaSlot] = []
    for number, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in slots:
                slots[buffer] = _take(free, buffer.size)
        free += [slots[buffer] for buffer in buffers if last_use[buffer] == number]
    return slots


def _take(free: list[ArenaSlot], size: int) -> ArenaSlot:
    """The smallest free slot that fits, or the largest one, grown. Of equals, the latest freed."""
    if not free:
        return ArenaSlot(size)
    slot = min(reversed(free), key=lambda slot: (slot.size < size, abs(slot.size - size)))
    free.remove(slot)
    slot.size = max(slot.size, size)
    return slot
