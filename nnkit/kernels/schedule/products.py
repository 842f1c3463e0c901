"""Matrix products: the choice of register tile, weight packing, and the split into tasks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, Array, DType
from nnkit.kernels.device import Target
from nnkit.kernels.schedule.formula import Formula
from nnkit.kernels.schedule.scheduler import Scheduler, method
from nnkit.kernels.schedule.strided import formula_kernel
from nnkit.kernels.schedule.terms import fits_int32_lanes, term_defines
from nnkit.kernels.views import View, dense_steps

ROW_BLOCK_BYTES = 200_000  # the rows that one panel of weights meets stay in the L2 cache
MOST_WIDENED = 1 << 18  # more 8-bit weights than this are faster to convert than to fetch as floats

# By register count: a tile's width in vectors, its most rows, and its speed beside the best tile's.
_TILES = {
    16: ((2, 6, 1.0), (3, 4, 0.95), (1, 8, 0.6)),
    32: ((4, 6, 1.0), (3, 8, 0.98), (2, 8, 0.92), (1, 8, 0.6)),
}


@dataclass(frozen=True)
class Tiling:
    target: Target
    rows: int
    columns: int
    tile_rows: int
    tile_vectors: int

    @classmethod
    def choose(cls, target: Target, rows: int, columns: int) -> "Tiling":
        """The width depends on the columns alone, so packed weights suit every input size."""

        def padded(count: int, unit: int) -> int:
            return -(-count // unit) * unit

        vectors, most, _ = min(
            _TILES[target.registers], key=lambda t: padded(columns, t[0] * target.lanes) / t[2]
        )
        heights = (most, most - 1) if rows >= most - 1 else (most, 4, 2, 1)
        height = min(heights, key=lambda h: padded(rows, h) * (1 if h == most else 1.03))
        return cls(target, rows, columns, height, vectors)

    @property
    def width(self) -> int:
        return self.tile_vectors * self.target.lanes

    @property
    def panels(self) -> int:
        return -(-self.columns // self.width)

    @property
    def defines(self) -> dict[str, int]:
        lanes = self.target.lanes
        return {"LANES": lanes, "TILE_ROWS": self.tile_rows, "TILE_VECTORS": self.tile_vectors}

    def split(self, outers: int, depth: int, row_floats: int) -> tuple[int, dict[str, int]]:
        """The task count and the size arguments. Each row reads `row_floats` new input values."""
        tiles, across = -(-self.rows // self.tile_rows), outers * self.panels
        tile_work = self.tile_rows * self.width * (depth / 4 + 1)
        in_cache = max(ROW_BLOCK_BYTES // (4 * max(row_floats, 1) * self.tile_rows), 12)
        blocks = -(-tiles // min(self.target.block(tiles * across, tile_work), in_cache))
        if across >= 3 * self.target.workers:  # enough tasks already, and weights are read but once
            blocks = -(-tiles // in_cache)
        block_rows = -(-tiles // blocks) * self.tile_rows
        sizes = {"rows": self.rows, "columns": self.columns, "block_rows": block_rows}
        return across * -(-self.rows // block_rows), sizes


@dataclass(frozen=True)
class Weights:
    """The right side of a product. Only the outer axes of `view` say where its elements are."""

    view: View
    panel_step: int
    depth_step: int

    @classmethod
    def plain(cls, s: Scheduler, view: View, tiling: Tiling) -> "Weights":
        lines = s.lines(view, view.shape)
        return cls(lines, tiling.width, lines.steps[-2])

    @classmethod
    def packed(
        cls,
        s: Scheduler,
        key: str,
        shape: Sequence[int],
        data: Callable[[], Array],
        tiling: Tiling,
        dtype: DType = FLOAT32,
    ) -> "Weights":
        """Constant [outer..., depth, columns] weights as [outer..., panel, depth, width].

        `data` may give the depth as several axes.
        """
        *outer, depth, _ = shape
        width, axes = tiling.width, len(outer)

        def pack(panels: Array) -> None:
            source = data()
            for panel in range(tiling.panels):
                part = source[..., panel * width : (panel + 1) * width]
                room = panels[..., panel, :, :].reshape(*part.shape[:-1], width)
                room[..., : part.shape[-1]] = part

        stored = (*outer, tiling.panels, depth, width)
        view = s.derived(f"{key} in panels {stored} of {dtype}", dtype, stored, pack)
        steps = (*dense_steps(stored)[:axes], 0, 0)
        return cls(View(view.buffer, dtype, tuple(shape), steps), depth * width, width)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"b": self.view, "panel_step": self.panel_step, "depth_step": self.depth_step}


def multiply(
    s: Scheduler,
    a: View,
    weights: Weights,
    y: View,
    tiling: Tiling,
    formula: Formula,
    operands: Sequence[View] = (),
) -> None:
    """y = formula(a @ weights). The rows of `a` and of `y` are contiguous."""
    outer, depth = y.shape[:-2], a.shape[-1]
    sides = [side.broadcast((*outer, *side.shape[-2:])) for side in (a, weights.view)]
    defines = {**tiling.defines, **term_defines(a.dtype, weights.view.dtype, y.dtype)}
    kernel, arguments = formula_kernel("matmul", formula, operands, [y, *sides], **defines)
    tasks, sizes = tiling.split(math.prod(outer), depth, depth)
    s.launch(
        kernel, tasks, {**arguments, **sizes, **weights.arguments, "a": a, "y": y, "depth": depth}
    )


def packed_type(data: DType, weights: Tensor) -> DType:
    """The type in which to keep constant weights that multiply data of the given type."""
    large = weights.type.itemsize == 1 and weights.size > MOST_WIDENED
    return weights.type if large or data != FLOAT32 else FLOAT32


def has_plain_weights(node: Node) -> bool:
    return node.operands[1].type == FLOAT32 or fits_int32_lanes(node.operands[1].type)


@method("MatMul", "ExactMatMul", when=has_plain_weights, epilogue=True)
def _matmul(s: Scheduler, node: Node, formula: Formula) -> View:
    left, right = node.operands
    y = View.allocate(formula.output.type, formula.output.sizes)
    depth = left.sizes[-1]
    b_shape = right.sizes if right.rank > 1 else (depth, 1)
    if math.prod(b_shape[:-2]) == 1:  # one matrix for all: the batch is just more rows
        b_shape = b_shape[-2:]
        a_shape: tuple[int, ...] = (y.size // b_shape[1], depth)
    else:
        a_shape = left.sizes if left.rank > 1 else (1, depth)
    outer = y.shape[: max(len(a_shape), len(b_shape)) - 2]
    shape = (*outer, a_shape[-2], b_shape[-1])
    tiling = Tiling.choose(s.target, *shape[-2:])
    if right.constant:
        key, dtype = right.constant.key, packed_type(left.type, right)
        weights = Weights.packed(
            s, key, b_shape, lambda: right.data.reshape(b_shape), tiling, dtype
        )
    else:
        weights = Weights.plain(s, s.reshape(s.view(right), b_shape), tiling)
    a = s.lines(s.view(left), a_shape)
    multiply(s, a, weights, s.reshape(y, shape), tiling, formula, s.epilogue(formula, shape))
    return y
