"""Lay out a plan's arena: buffers whose lifetimes do not overlap share a slot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nnkit.compiler.schedule.steps import Jump, Label, Step
from nnkit.graph.sizes.symint import larger, typical
from nnkit.kernels.buffer import Buffer


@dataclass(eq=False)
class ArenaSlot:
    size: int


def buffers_used(
    steps: Sequence[Step], first: list[Buffer], last: list[Buffer]
) -> list[list[Buffer]]:
    """The buffers that must be in memory before the steps, during each, and after them.

    One that a loop shares with the steps outside it lasts from the loop's start to its end.
    """
    uses = [first, *([view.buffer for view in step.views] for step in steps), last]
    labels: dict[Label, int] = {}
    for end, step in enumerate(steps, 1):
        if isinstance(step, Label):
            labels[step] = end
        elif isinstance(step, Jump) and (start := labels.get(step.label)) is not None:
            outside = {x for used in (*uses[:start], *uses[end:]) for x in used}
            shared = [x for used in uses[start:end] for x in used if x in outside]
            uses[start] = uses[end] = shared
    return uses


def assign_slots(uses: Sequence[Iterable[Buffer]]) -> dict[Buffer, ArenaSlot]:
    """Give each buffer a slot. `uses` lists those that each step touches, which never share one."""
    steps = [list(dict.fromkeys(buffers)) for buffers in uses]
    last_use = {buffer: number for number, buffers in enumerate(steps) for buffer in buffers}
    slots: dict[Buffer, ArenaSlot] = {}
    free: dict[ArenaSlot, int] = {}  # with their typical sizes
    for number, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in slots:
                slots[buffer] = _take(free, buffer.size)
        freed = (slots[buffer] for buffer in buffers if last_use[buffer] == number)
        free.update((slot, typical(slot.size)) for slot in freed)
    return slots


def _take(free: dict[ArenaSlot, int], size: int) -> ArenaSlot:
    """The smallest free slot that fits, or the largest one, grown. Of equals, the latest freed."""
    if not free:
        return ArenaSlot(size)
    wanted = typical(size)
    slot = min(reversed(free), key=lambda slot: (free[slot] < wanted, abs(free[slot] - wanted)))
    del free[slot]
    slot.size = larger(slot.size, size)
    return slot
