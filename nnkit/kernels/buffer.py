"""Buffers, and strided views of them. A Transpose, Slice, Expand or Reshape is only a new view."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nnkit.graph.dtypes import Array, DType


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


@dataclass(frozen=True)
class View:
    """An array in a buffer."""

    buffer: Buffer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, like the offset
    offset: int = 0

    @classmethod
    def allocate(cls, dtype: DType, shape: Sequence[int], contents: Contents | None = None) -> View:
        buffer = Buffer(math.prod(shape) * dtype.itemsize, contents)
        return cls(buffer, dtype, tuple(shape), dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_offset(self) -> int:
        return self.offset * self.dtype.itemsize if self.size else 0

    @property
    def is_dense(self) -> bool:
        found = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.size or all(size == 1 or stride == dense for size, stride, dense in found)

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (
            tuple(values[axis] for axis in order) for values in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def moved(self, axis: int, to: int) -> View:
        order = list(range(len(self.shape)))
        order.insert(to % len(order), order.pop(axis))
        return self.transposed(order)

    def sliced(self, axis: int, kept: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * (kept.step if len(kept) > 1 else 1)
        offset = self.offset + (kept.start * self.strides[axis] if kept else 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def at(self, index: int) -> View:
        """One entry along the first axis."""
        offset = self.offset + index * self.strides[0]
        return replace(self, shape=self.shape[1:], strides=self.strides[1:], offset=offset)

    def broadcast(self, shape: Sequence[int]) -> View:
        kept = (
            0 if size == 1 else stride
            for size, stride in zip(self.shape, self.strides, strict=True)
        )
        strides = (*[0] * (len(shape) - len(self.shape)), *kept)
        return replace(self, shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, or None if that would take a copy."""
        if not self.size:
            return replace(self, shape=tuple(shape), strides=dense_strides(shape))
        runs = [(size, strides[0]) for size, strides in merged_axes(self.shape, [self.strides])]
        left, stride, strides = 1, 1, []
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(strides[::-1]))


Axis = tuple[int, tuple[int, ...]]  # a size, and each view's stride


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Axis]:
    """The fewest axes that walk several views of one shape in the same order."""
    axes: list[Axis] = []
    for size, own in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes and all(
            outer == size * inner for outer, inner in zip(axes[-1][1], own, strict=True)
        ):
            size *= axes.pop()[0]
        axes.append((size, own))
    return axes
