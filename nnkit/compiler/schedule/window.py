"""A sliding window as the kernels take it."""

from collections.abc import Sequence

from nnkit.graph.dims import same_shape
from nnkit.ops.core.window import Span

UNIT = Span(1, 1, output=1)


def three_axes(window: Sequence[Span]) -> list[Span]:
    """The window with unit axes in front, since the kernels always take three."""
    return [*[UNIT] * (3 - len(window)), *window]


def window_table(window: Sequence[Span]) -> list[int]:
    """The window as the table of `source/include/window.h`."""
    axes = three_axes(window)
    return [n for s in axes for n in (s.size, s.kernel, s.stride, s.dilation, s.before, s.output)]


def moving_axes(window: Sequence[Span]) -> list[Span]:
    """The window without axes of size 1, which exporters add to make a 1-D window 2-D."""
    kept = [
        s for s in window if not same_shape((s.size, s.kernel, s.output, s.before), (1, 1, 1, 0))
    ]
    return kept or [UNIT]
