"""The calls that a benchmark makes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple

from nnkit.graph.tensor import Tensor

Inputs = Sequence[Any]

MAX_GROUPS = 5


class Group(NamedTuple):
    """Timed calls of similar sizes, with the sizes of the smallest and of the largest."""

    calls: Sequence[int]
    smallest: dict[str, int]
    largest: dict[str, int]


class Workload:
    """The same inputs at every call. Subclasses vary them.

    Each call's inputs are a list as `Session.run` takes it.
    """

    varies = False  # whether the calls differ in their sizes
    has_prompt = False  # whether the later calls continue from the first, and differ from it
    default_runs: int | None = None  # None is as many as fit in the time

    def __init__(self, tensors: Sequence[Tensor], first: Inputs, later: Inputs) -> None:
        self._first, self._later = first, later
        pairs = zip(tensors, first, strict=True)
        self.shapes = {x.name: value.shape for x, value in pairs if hasattr(value, "shape")}
        self.smallest_shapes = self.shapes

    def start(self) -> Inputs:
        """The first call."""
        return self._first

    def later(self) -> Iterator[Inputs]:
        """The calls after the first, without end. They are the same each time."""
        return repeat(self._later)

    def sizes(self, warmup: int, runs: int) -> list[dict[str, int]]:
        """What sets each timed call apart, by name. Empty if the calls are alike."""
        return []

    def groups(self, warmup: int, runs: int) -> list[Group]:
        """The timed calls in a few groups of equal length, from the smallest to the largest."""
        sizes = self.sizes(warmup, runs)
        order = sorted(range(len(sizes)), key=lambda number: self._extent(sizes[number]))
        parts = min(MAX_GROUPS, len(order))
        ends = [len(order) * (part + 1) // parts for part in range(parts)]
        members = (order[start:end] for start, end in pairwise([0, *ends]))
        return [Group(calls, sizes[calls[0]], sizes[calls[-1]]) for calls in members]

    def fields(self) -> dict[str, Any]:
        """What a report says of this kind of work."""
        return {}

    def explain(self) -> tuple[str, str]:
        """For a fault in the latest call: which call that was, and what to try. May be empty."""
        return "", ""

    def _extent(self, sizes: dict[str, int]) -> int:
        return sum(sizes.values())
