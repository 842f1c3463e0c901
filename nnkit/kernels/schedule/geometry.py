"""A sliding window as the kernels take it."""

from collections.abc import Sequence

from nnkit.ops.window import Span


def window_table(window: Sequence[Span]) -> list[int]:
    """See `source/window.h`."""
    axes = [*[Span(1, 1, output=1)] * (3 - len(window)), *window]
    return [n for s in axes for n in (s.size, s.kernel, s.stride, s.dilation, s.before, s.output)]
