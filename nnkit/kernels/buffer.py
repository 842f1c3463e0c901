"""Buffers, and strided views of them. A Transpose, Slice, Expand or Reshape is only a new view."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from nnkit.graph.dtypes import Array, DType
from nnkit.graph.sizes.symint import identity_key, is_dynamic, simplest, surely


@dataclass(frozen=True)
class Contents:
    """What a constant buffer holds. Buffers with one key share their memory on a device."""

    key: str
    fill: Callable[[Array], object]  # writes the bytes into a zeroed uint8 array
    exact: Callable[[], Array] | None = None  # the same data, if its readers need no slack


@dataclass(eq=False)
class Buffer:
    """Bytes that have no place in memory yet. One with `contents` is a constant."""

    size: int  # in bytes
    contents: Contents | None = None


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array in C order, in elements."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(strides[::-1])


@dataclass(frozen=True, eq=False)
class View:
    """An array in a buffer. Its numbers may be dynamic, and its answers hold at any size."""

    buffer: Buffer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, like the offset
    offset: int = 0

    @classmethod
    def allocate(cls, dtype: DType, shape: Sequence[int], contents: Contents | None = None) -> View:
        buffer = Buffer(math.prod(shape) * dtype.itemsize, contents)
        return cls(buffer, dtype, tuple(map(simplest, shape)), dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> object:
        """Views with equal keys are the same array."""
        numbers = map(identity_key, (*self.shape, *self.strides, self.offset))
        return self.buffer, self.dtype, *numbers

    @property
    def is_empty(self) -> bool:
        return surely(self.size == 0)

    @property
    def byte_offset(self) -> int:
        return 0 if self.is_empty else self.offset * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return self.is_empty or all(surely(n == 1) or surely(a == b) for n, a, b in axes)

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (
            tuple(values[axis] for axis in order) for values in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def moved(self, axis: int, to: int) -> View:
        order = list(range(len(self.shape)))
        order.insert(to % len(order), order.pop(axis))
        return self.transposed(order)

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * (1 if surely(length <= 1) else step)
        offset = self.offset + (0 if surely(length == 0) else start * self.strides[axis])
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def at(self, index: int) -> View:
        """One entry along the first axis."""
        offset = self.offset + index * self.strides[0]
        return replace(self, shape=self.shape[1:], strides=self.strides[1:], offset=offset)

    def broadcast(self, shape: Sequence[int]) -> View:
        kept = (
            0 if surely(size == 1) else stride
            for size, stride in zip(self.shape, self.strides, strict=True)
        )
        strides = (*[0] * (len(shape) - len(self.shape)), *kept)
        return replace(self, shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, or None if that would take a copy."""
        if self.is_empty:
            return replace(self, shape=tuple(shape), strides=dense_strides(shape))
        runs = [(size, strides[0]) for size, strides in merged_axes(self.shape, [self.strides])]
        if len(runs) <= 1:
            unit = runs[0][1] if runs else 1
            spaced = tuple(stride * unit for stride in dense_strides(shape))
            return replace(self, shape=tuple(shape), strides=_unit_last(shape, spaced))
        left, stride, strides = 1, 1, []
        for size in reversed(shape):
            if surely(left == 1) and not surely(size == 1):
                if not runs:
                    return None
                left, stride = runs.pop()
            if (rest := _exact_quotient(left, size)) is None:
                return None
            strides.append(stride)
            left, stride = rest, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(strides[::-1]))


def _unit_last(shape: Sequence[int], strides: tuple[int, ...]) -> tuple[int, ...]:
    """The strides, with 1 for the axes of size 1 at the end, so that those count as contiguous."""
    ones = sum(1 for _ in takewhile(lambda size: surely(size == 1), reversed(shape)))
    return (*strides[: len(strides) - ones], *[1] * ones)


def _exact_quotient(total: int, size: int) -> int | None:
    if surely(total == size):
        return 1
    quotient = total // size if not is_dynamic(size) or surely(size > 0) else None
    return quotient if quotient is not None and surely(quotient * size == total) else None


Axis = tuple[int, tuple[int, ...]]  # a size, and each view's stride


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Axis]:
    """The fewest axes that walk several views of one shape in the same order."""
    axes: list[Axis] = []
    for size, own in zip(shape, zip(*strides, strict=True), strict=True):
        if surely(size == 1):
            continue
        if axes and all(
            surely(outer == size * inner) for outer, inner in zip(axes[-1][1], own, strict=True)
        ):
            size *= axes.pop()[0]
        axes.append((simplest(size), tuple(map(simplest, own))))
    return axes
