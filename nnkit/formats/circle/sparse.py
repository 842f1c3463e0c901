"""Sparse constants: dense or CSR storage for each axis, in any order and in blocks."""

import math
from typing import Any

import numpy as np

from nnkit.graph.dtypes import INT64, Array
from nnkit.support.errors import RuleError

_DENSE = 0


def stored_positions(sparsity: Any, shape: tuple[int, ...], most: int) -> Array:
    """The flat position in the dense tensor of each stored value. There are at most `most`."""
    order, blocked = _ints(sparsity.traversalOrder), _ints(sparsity.blockMap)
    levels, rank = sparsity.dimMetadata or [], len(shape)
    _require(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order))
    _require(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))
    _require(None not in levels and math.prod(shape) < 2**62)
    blocks = [levels[order.index(rank + i)].denseSize for i in range(len(blocked))]
    sizes, steps = [*shape, *blocks], [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for axis, block in zip(blocked, blocks, strict=True):
        _require(block > 0 and shape[axis] % block == 0)
        steps.append(steps[axis])
        sizes[axis], steps[axis] = shape[axis] // block, steps[axis] * block
    positions = np.zeros(1, INT64)
    for axis, level in zip(order, levels, strict=True):
        if level.format == _DENSE:
            _require(level.denseSize == sizes[axis] and len(positions) * sizes[axis] <= most)
            positions = (positions[:, None] + np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        segments, indices = _vector(level.arraySegments), _vector(level.arrayIndices)
        counts = np.diff(segments)
        _require(len(segments) == len(positions) + 1 and counts.min(initial=0) >= 0)
        _require(counts.sum() == len(indices) and ((indices >= 0) & (indices < sizes[axis])).all())
        positions = np.repeat(positions, counts) + indices * steps[axis]
    return positions


def _ints(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]


def _vector(table: Any) -> Array:
    return np.array([] if table is None or table.values is None else table.values, INT64)


def _require(holds: Any) -> None:
    if not holds:
        raise RuleError("sparsity", "is sparse, with indices that do not fit its shape")
