"""Results whose length depends on the data, as a plan computes them: padded, and with a count."""

import numpy as np

from nnkit.graph.dtypes import INT64, Array
from nnkit.graph.emitter import Emitter
from nnkit.graph.tensor import Tensor


def pad_positions(positions: Array, room: int) -> list[Array]:
    """The positions in a vector of length `room`, and their count as a vector of one."""
    padded = np.zeros(room, INT64)
    padded[: len(positions)] = positions
    return [padded, np.array([len(positions)], INT64)]


def unravel_positions(e: Emitter, padded: Tensor, count: Tensor, x: Tensor) -> Tensor:
    """The first `count` positions among the elements of `x`, as indices: [position, axis]."""
    shape = e.op("Shape", x)
    strides = e.op("CumProd", shape, e.ints(0), exclusive=1, reverse=1)
    positions = e.unsqueeze(e.op("Slice", padded, e.ints([0]), count), 1)
    return e.op("Mod", e.op("Div", positions, strides), shape, fmod=1)
