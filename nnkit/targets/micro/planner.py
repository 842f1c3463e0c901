"""Lay out buffers as TensorFlow Lite Micro's greedy memory planner does."""

from dataclasses import dataclass

import numpy as np

NEVER = -1  # the time of a buffer that no operator on the main path touches


@dataclass
class Buffer:
    """An activation or a scratch buffer, which is alive from step `first` to `last` inclusive."""

    size: int
    offset: int | None = None  # set by the file's offline plan
    first: int = NEVER
    last: int = NEVER

    def create(self, step: int) -> None:
        if self.first == NEVER:
            self.first = step
        self.last = step


def planned_size(buffers: list[Buffer]) -> int:
    """The bytes that the plan spans.

    Buffers with an offset keep it. The others take the lowest gap that fits, largest first, and of
    two of one size the later one first.
    """
    fixed = [buffer for buffer in buffers if buffer.offset is not None]
    free = [buffer for buffer in reversed(buffers) if buffer.offset is None]
    ordered = fixed + sorted(free, key=lambda buffer: -buffer.size)
    firsts, lasts = np.array([b.first for b in ordered]), np.array([b.last for b in ordered])
    spans: list[tuple[int, int]] = []
    for placed, buffer in enumerate(ordered):
        start = buffer.offset
        if start is None:
            meets = (firsts[:placed] <= buffer.last) & (lasts[:placed] >= buffer.first)
            start = _lowest_gap([spans[i] for i in np.flatnonzero(meets)], buffer.size)
        spans.append((start, start + buffer.size))
    return max((end for _, end in spans), default=0)


def _lowest_gap(taken: list[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in sorted(taken):
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset
