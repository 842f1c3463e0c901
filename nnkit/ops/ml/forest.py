"""Decision trees in one checked form, which the three tree operators share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.graph.dtypes import INT64, Array, DType
from nnkit.support.disk_cache import digest
from nnkit.support.errors import NotSupported, RuleError

MAX_DEPTH = 100_000


@dataclass(frozen=True)
class Tests:
    """A row for each node. Every kind of split is one test: is a feature within an interval?

    NaN is in no interval. A leaf has an empty one, and both its successors are the leaf itself.
    """

    features: Array
    low: Array  # float64; both bounds are inclusive
    high: Array
    inside: Array  # the next node for a value in the interval
    outside: Array

    @cached_property
    def is_leaf(self) -> Array:
        return np.asarray(self.outside == np.arange(len(self.outside)))

    def bounds(self, dtype: DType) -> tuple[Array, Array]:
        """The intervals in a float type, rounded inwards so that they hold the same values."""
        with np.errstate(over="ignore", under="ignore"):
            low, high = self.low.astype(dtype), self.high.astype(dtype)
            return (
                np.where(low < self.low, np.nextafter(low, dtype.type(np.inf)), low),
                np.where(high > self.high, np.nextafter(high, dtype.type(-np.inf)), high),
            )


@dataclass(frozen=True)
class Votes:
    """What the leaves add to the scores. Node `n` has the votes from `starts[n]` to the next's."""

    starts: Array
    targets: Array
    weights: Array  # float64

    @classmethod
    def of(cls, nodes: Array, targets: Array, weights: Array, node_count: int) -> "Votes":
        order = np.argsort(nodes, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(nodes, minlength=node_count))])
        return cls(starts, targets[order], weights[order])


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """Trees without cycles, whose indices are all in range. They may share nodes."""

    roots: Array
    depths: Array  # of each tree: the most tests on the way to a leaf
    tests: Tests
    votes: Votes
    targets: int  # how many scores a sample gets
    attributes: Mapping[str, Any]  # those that it was read from, for writing it again

    @cached_property
    def width(self) -> int:
        """How many features a sample must have."""
        return int(self.tests.features[~self.tests.is_leaf].max(initial=-1)) + 1

    @cached_property
    def voted_targets(self) -> list[int]:
        return [*map(int, np.unique(self.votes.targets))]

    @cached_property
    def has_negative_weights(self) -> bool:
        return bool((self.votes.weights < 0).any())

    @cached_property
    def key(self) -> str:
        """Equal keys mean equal forests."""
        tests, votes = self.tests, self.votes
        arrays = [self.roots, tests.features, tests.low, tests.high, tests.inside, tests.outside]
        arrays += [votes.starts, votes.targets, votes.weights]
        sizes = repr([self.targets, *map(len, arrays)])
        return digest(sizes, *(np.ascontiguousarray(array).data for array in arrays))

    def __repr__(self) -> str:
        return f"<forest {self.key}>"


def node_heights(is_leaf: Array, left: Array, right: Array) -> Array:
    """Each node's longest way to a leaf. Raises RuleError if the nodes form a cycle."""
    is_branch = ~is_leaf
    children = np.concatenate([left[is_branch], right[is_branch]])
    parents_left = np.bincount(children, minlength=len(is_leaf))
    levels: list[Array] = []
    level = np.flatnonzero((parents_left == 0) & is_branch)
    while level.size:
        if len(levels) == MAX_DEPTH:
            raise NotSupported(f"has a tree of over {MAX_DEPTH:,} levels, the limit")
        levels.append(level)
        reached, counts = np.unique([left[level], right[level]], return_counts=True)
        parents_left[reached] -= counts
        level = reached[(parents_left[reached] == 0) & is_branch[reached]]
    if (stuck := np.flatnonzero((parents_left > 0) & is_branch)).size:
        detail = f"entry {stuck[0]} of the nodes' attributes is on the cycle, or below it"
        raise RuleError("cycle", "has a tree with a cycle", detail, "export the model again")
    heights = np.zeros(len(is_leaf), INT64)
    for level in reversed(levels):
        heights[level] = 1 + np.maximum(heights[left[level]], heights[right[level]])
    return heights
