"""Find how much of the outputs' noise each rounded tensor and each layer's weights cause."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from nnkit.graph.dtypes import Array

T = TypeVar("T")


def noisiest_first(
    items: Sequence[T], measure: Callable[[Sequence[T]], Array], negligible: float = 0
) -> Iterator[tuple[Sequence[T], Array]]:
    """Halve the noisiest group of items again and again, and yield what is not halved.

    `measure` gives the noise of each part of the outputs when only these items are rounded. Noise
    adds up, so single items come in the order of their effect, and the first few take far fewer
    trials than there are items. A group whose noise is negligible is yielded whole.
    """
    waiting: list[tuple[float, int, Sequence[T], Array]] = []
    order = count()

    def try_halves(group: Sequence[T]) -> None:
        middle = len(group) // 2
        for half in filter(None, (group[:middle], group[middle:])):
            noise = measure(half)
            heapq.heappush(waiting, (-float(noise.max(initial=0)), next(order), half, noise))

    try_halves(items)
    while waiting:
        _, _, group, noise = heapq.heappop(waiting)
        if len(group) > 1 and noise.max(initial=0) > negligible:
            try_halves(group)
        else:
            yield group, noise
