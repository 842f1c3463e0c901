"""Find a small subset that still shows a fault: by halves, by its ends, and then piece by piece."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Search(Generic[T]):
    """Shrinks `kept`, until leaving out any one item loses the fault.

    complete  Adds to some items those that they cannot do without, and keeps the order.
    severity  How strongly some items show the fault, or None if they do not.
    is_graded Whether severities differ, so that both halves are worth trying.
    """

    def __init__(
        self,
        items: Sequence[T],
        complete: Callable[[Sequence[T]], Sequence[T]],
        severity: Callable[[tuple[T, ...]], float | None],
        is_graded: bool,
    ) -> None:
        self.kept = tuple(items)
        self._complete, self._severity, self._is_graded = complete, severity, is_graded
        self._tried: dict[tuple[T, ...], float | None] = {}

    def run(self) -> tuple[T, ...]:
        while len(self.kept) > 1 and (self._halve() or self._trim() or self._thin()):
            pass
        return self.kept

    def _measure(self, items: Sequence[T]) -> float | None:
        subset = tuple(self._complete(items))
        if not 0 < len(subset) < len(self.kept):
            return None
        if subset not in self._tried:
            self._tried[subset] = self._severity(subset)
        return self._tried[subset]

    def _keep(self, items: Sequence[T]) -> bool:
        """Go on with these items, if they show the fault."""
        if self._measure(items) is None:
            return False
        self.kept = tuple(self._complete(items))
        return True

    def _halve(self) -> bool:
        """The worse half wins, lest mere rounding in the other lead away from the fault."""
        middle = len(self.kept) // 2
        halves = [self.kept[:middle], self.kept[middle:]]
        if self._is_graded:
            halves.sort(key=lambda half: -(self._measure(half) or 0))
        return any(map(self._keep, halves))

    def _trim(self) -> bool:
        """Where the fault spans the middle, bisect for its last item and for its first.

        Those two may be all that it needs.
        """
        before = len(self.kept)
        for step in (1, -1):
            items = self.kept[::step]
            too_few, enough = len(items) // 2 if step == 1 else 0, len(items)
            while enough - too_few > 1:
                size = (too_few + enough) // 2
                if self._keep(items[:size][::step]):
                    enough = size
                else:
                    too_few = size
        if len(self.kept) > 2:
            self._keep((self.kept[0], self.kept[-1]))
        return len(self.kept) < before

    def _thin(self) -> bool:
        """Leave out runs of items from anywhere, ever shorter ones."""
        before = size = len(self.kept)
        while size := size // 2:
            start = 0
            while start < len(self.kept):
                if not self._keep(self.kept[:start] + self.kept[start + size :]):
                    start += size
        return len(self.kept) < before
