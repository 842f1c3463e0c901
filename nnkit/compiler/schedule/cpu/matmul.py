"""Matmul: the choice of register tile, weight packing, and the split into tasks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.compiler.schedule.cpu.accumulator import (
    Int8Input,
    fits_int32_lanes,
    matmul_defines,
)
from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import FLOAT32, INT8, INT16, UINT8, Array, DType
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import choose, is_dynamic, larger, smaller, surely, typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View, dense_strides
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.arithmetic import ceil_div, round_up

ROW_BLOCK_BYTES = 200_000  # the rows that one panel of weights meets stay in the L2 cache
MIN_ONE_ROW_WEIGHTS = 1 << 16
MAX_WIDENED = 1 << 18  # more 8-bit weights than this are faster to convert than to fetch as floats

# By register count: a tile's width in vectors, its most rows, and its speed beside the best tile's.
_TILES = {
    16: ((2, 6, 1.0), (3, 4, 0.95), (1, 8, 0.6)),
    32: ((4, 6, 1.0), (3, 8, 0.98), (2, 8, 0.92), (1, 8, 0.6)),
}
# For int8 without a dot-product instruction, where a step needs more registers.
_WIDENED_TILES = {
    16: ((2, 6, 1.0), (1, 8, 0.7)),
    32: ((3, 6, 1.0), (2, 8, 0.95), (1, 8, 0.7)),
}


@dataclass(frozen=True)
class Tiling:
    """The register tile of one matmul. Weights are packed in panels, each as wide as the tile."""

    target: DeviceTraits
    rows: int
    columns: int
    tile_rows: int
    tile_vectors: int
    lanes: int
    k_per_step: int = 1  # how far k advances at each step of the inner loop
    short_tiles: bool = True  # whether its kernel can leave out a tile's last row

    @classmethod
    def choose(
        cls, target: DeviceTraits, rows: int, columns: int, k_size: int, k_per_step: int = 1
    ) -> "Tiling":
        """Choose a tile. Its width depends only on the columns, so one packing suits all sizes."""
        lanes = target.lanes_for(columns)
        tiles = (
            _WIDENED_TILES if k_per_step > 1 and target.dot_input not in (INT8, UINT8) else _TILES
        )

        def cost(tile: tuple[int, int, float]) -> float:
            vectors, _, speed = tile
            return round_up(typical(columns), vectors * lanes) / speed

        vectors, most, _ = min(tiles[target.registers], key=cost)
        if not is_dynamic(rows):
            height = min((h for h in (1, 2, 4) if h >= rows), default=most)
        else:  # one row of a large matmul is worth a plan of its own
            height = 1 if typical(columns * k_size) >= MIN_ONE_ROW_WEIGHTS and rows < 2 else most
        return cls(target, rows, columns, height, vectors, lanes, k_per_step)

    @property
    def width(self) -> int:
        return self.tile_vectors * self.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def defines(self) -> dict[str, int]:
        return {"LANES": self.lanes, "TILE_ROWS": self.tile_rows, "TILE_VECTORS": self.tile_vectors}

    def split(
        self, outers: int, k_size: int, row_floats: int, epilogue_nodes: int = 0
    ) -> tuple[int, dict[str, int]]:
        """Split the matmul into tasks, and return their count and the size arguments.

        Each row reads `row_floats` new input values.
        """
        tiles, across = ceil_div(self.rows, self.tile_rows), outers * self.panels
        workers, steps = self.target.workers, k_size // self.k_per_step
        tile_work = self.tile_rows * self.width * (steps + 4 + 2 * epilogue_nodes) // 4
        tile_bytes = 4 * larger(row_floats, 1) * self.tile_rows
        in_cache = larger(ROW_BLOCK_BYTES * self.k_per_step // tile_bytes, 12)
        blocks = ceil_div(tiles, in_cache)
        # With enough tasks already, the weights are read once. If not, the rows are split further.
        if not surely(has_enough := across >= 3 * workers):
            more = ceil_div(tiles, smaller(self.target.block(tiles * across, tile_work), in_cache))
            shared = choose(more > workers, round_up(more, workers), more)
            blocks = choose(has_enough, blocks, shared)
        even = ceil_div(self.rows, larger(blocks, 1))
        shortest_tile = self.tile_rows - 1 if self.short_tiles else self.tile_rows
        block_rows = larger(even, ceil_div(even, self.tile_rows) * shortest_tile, 1)
        sizes = {"rows": self.rows, "columns": self.columns, "block_rows": block_rows}
        return across * ceil_div(self.rows, block_rows), sizes


@dataclass(frozen=True)
class MatMulWeights:
    """The right side of a matmul. Only the outer axes of `view` say where its elements are."""

    view: View
    panel_stride: int
    k_stride: int

    @classmethod
    def plain(cls, s: Scheduler, view: View, tiling: Tiling) -> "MatMulWeights":
        """Weights that are read where they lie, since they are not constant."""
        lines = s.lines(view, view.shape)
        return cls(lines, tiling.width, lines.strides[-2])

    @classmethod
    def packed(
        cls,
        s: Scheduler,
        key: str,
        shape: Sequence[int],
        data: Callable[[], Array],
        tiling: Tiling,
        dtype: DType = FLOAT32,
    ) -> "MatMulWeights":
        """Pack constant [outer..., K, columns] weights as [outer..., panel, K, width].

        `data` may give K as several axes.
        """
        *outer, k_size, _ = shape
        width, axes = tiling.width, len(outer)

        def pack(panels: Array) -> None:
            source = data()
            for panel in range(tiling.panels):
                part = source[..., panel * width : (panel + 1) * width]
                room = panels[..., panel, :, :].reshape(*part.shape[:-1], width)
                room[..., : part.shape[-1]] = part

        stored = (*outer, tiling.panels, k_size, width)
        view = s.derived(f"{key} in panels {stored} of {dtype}", dtype, stored, pack)
        strides = (*dense_strides(stored)[:axes], 0, 0)
        return cls(View(view.buffer, dtype, tuple(shape), strides), k_size * width, width)

    @classmethod
    def packed_int8(
        cls,
        s: Scheduler,
        key: str,
        shape: Sequence[int],
        data: Callable[[], Array],
        tiling: Tiling,
        run: int,
    ) -> "MatMulWeights":
        """Pack int8 weights, with one step's values side by side. Zeros pad each `run` of rows."""
        *outer, k_size, columns = shape
        k_per_step, runs, steps = tiling.k_per_step, k_size // run, ceil_div(run, tiling.k_per_step)
        word = np.dtype(f"i{k_per_step}")

        def in_words() -> Array:
            padded = np.zeros((*outer, columns, runs, k_per_step * steps), INT8)
            padded[..., :run] = np.moveaxis(data().reshape(*outer, runs, run, columns), -1, -3)
            return (
                padded.reshape(*outer, columns, runs * k_per_step * steps)
                .view(word)
                .swapaxes(-1, -2)
            )

        key, stored = f"{key} in runs of {run}", (*outer, runs * steps, columns)
        packed = cls.packed(s, key, stored, in_words, tiling, word)
        view = View(
            packed.view.buffer,
            INT8,
            tuple(shape),
            tuple(k_per_step * n for n in packed.view.strides),
        )
        return cls(view, k_per_step * packed.panel_stride, packed.k_stride)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"b": self.view, "panel_stride": self.panel_stride, "k_stride": self.k_stride}


def multiply(
    s: Scheduler,
    a: View,
    weights: MatMulWeights,
    y: View,
    tiling: Tiling,
    expr: FusedExpr,
    operands: Sequence[View] = (),
    int8: Int8Input | None = None,
) -> None:
    """Launch y = expr(a @ weights). The rows of `a` and of `y` are contiguous."""
    outer, k_size = y.shape[:-2], a.shape[-1]
    sides = [side.broadcast((*outer, *side.shape[-2:])) for side in (a, weights.view)]
    defines = {**tiling.defines, **matmul_defines(a.dtype, weights.view, expr, int8)}
    kernel, arguments = fused_kernel("matmul", expr, operands, [y, *sides], **defines)
    tasks, sizes = tiling.split(math.prod(outer), k_size, k_size, len(expr.nodes))
    s.launch(
        kernel, tasks, {**arguments, **sizes, **weights.arguments, "a": a, "y": y, "k_size": k_size}
    )


def packed_type(data: DType, weights: Tensor) -> DType:
    """The type in which to keep constant weights that multiply data of the given type."""
    large = weights.type.itemsize == 1 and weights.size > MAX_WIDENED
    return weights.type if large or data != FLOAT32 else FLOAT32


def has_plain_weights(node: Node) -> bool:
    return node.operands[1].type == FLOAT32 or fits_int32_lanes(node.operands[1].type)


def _is_int16_product(node: Node) -> bool:
    return node.operands[0].type == INT16 and node.operands[1].type in (INT8, INT16)


@schedule_rule("LongMatMul", when=_is_int16_product, epilogue=True, any_types=True)
@schedule_rule(
    "MatMul", "ExactMatMul", "Int8MatMul", when=has_plain_weights, epilogue=True, any_types=True
)
def _matmul(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    (left, right), result = node.operands, expr.output
    k_size = left.sizes[-1]
    int8 = Int8Input.of(node) if node.op in ("Int8MatMul", "LongMatMul") else None
    b_shape = right.sizes if right.rank > 1 else (k_size, 1)
    if surely(math.prod(b_shape[:-2]) == 1):  # one matrix for all: the batch is just more rows
        b_shape = b_shape[-2:]
        a_shape: tuple[int, ...] = (math.prod(left.sizes[:-1]), k_size)
    else:
        a_shape = left.sizes if left.rank > 1 else (1, k_size)
    outer = result.sizes[: max(len(a_shape), len(b_shape)) - 2]
    shape = (*outer, a_shape[-2], b_shape[-1])
    y = s.output(result, shape)
    tiling = Tiling.choose(s.target, shape[-2], shape[-1], k_size, int8.k_per_step if int8 else 1)

    def data() -> Array:
        return right.data.reshape(b_shape)

    if right.constant is None or not (right.is_fixed or int8) or (int8 and int8.byte_planes):
        weights = MatMulWeights.plain(s, s.reshape(s.view(right), b_shape), tiling)
    elif int8:
        weights = MatMulWeights.packed_int8(s, right.constant.key, b_shape, data, tiling, k_size)
    else:
        dtype = packed_type(left.type, right)
        weights = MatMulWeights.packed(s, right.constant.key, b_shape, data, tiling, dtype)
    a, operands = s.lines(s.view(left), a_shape), s.epilogue(expr, shape)
    multiply(s, a, weights, s.reshape(y, shape), tiling, expr, operands, int8)
    return y
