"""Matrix products: the choice of register tile, weight packing, and the split into tasks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.compiler.schedule.cpu.accumulator import Bytes, fits_int32_lanes, product_defines
from nnkit.compiler.schedule.elementwise import formula_kernel
from nnkit.compiler.schedule.fused_expr import Formula
from nnkit.compiler.schedule.scheduler import Scheduler, method
from nnkit.graph.dtypes import FLOAT32, INT8, UINT8, Array, DType
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View, dense_steps
from nnkit.kernels.launch import Target

ROW_BLOCK_BYTES = 200_000  # the rows that one panel of weights meets stay in the L2 cache
MOST_WIDENED = 1 << 18  # more 8-bit weights than this are faster to convert than to fetch as floats

# By register count: a tile's width in vectors, its most rows, and its speed beside the best tile's.
_TILES = {
    16: ((2, 6, 1.0), (3, 4, 0.95), (1, 8, 0.6)),
    32: ((4, 6, 1.0), (3, 8, 0.98), (2, 8, 0.92), (1, 8, 0.6)),
}
# For bytes without a dot-product instruction, where a step needs more registers.
_WIDENED_TILES = {
    16: ((2, 6, 1.0), (1, 8, 0.7)),
    32: ((3, 6, 1.0), (2, 8, 0.95), (1, 8, 0.7)),
}


@dataclass(frozen=True)
class Tiling:
    target: Target
    rows: int
    columns: int
    tile_rows: int
    tile_vectors: int
    lanes: int
    terms: int = 1  # at each step
    short_tiles: bool = True  # whether its kernel can leave out a tile's last row

    @classmethod
    def choose(cls, target: Target, rows: int, columns: int, terms: int = 1) -> "Tiling":
        """The width depends on the columns alone, so packed weights suit every input size."""
        lanes = target.lanes_for(columns)
        tiles = _WIDENED_TILES if terms > 1 and target.dot_input not in (INT8, UINT8) else _TILES

        def cost(tile: tuple[int, int, float]) -> float:
            return (columns + -columns % (tile[0] * lanes)) / tile[2]

        vectors, most, _ = min(tiles[target.registers], key=cost)
        height = min((h for h in (1, 2, 4) if h >= rows), default=most)  # each can be one short
        return cls(target, rows, columns, height, vectors, lanes, terms)

    @property
    def width(self) -> int:
        return self.tile_vectors * self.lanes

    @property
    def panels(self) -> int:
        return -(-self.columns // self.width)

    @property
    def defines(self) -> dict[str, int]:
        return {"LANES": self.lanes, "TILE_ROWS": self.tile_rows, "TILE_VECTORS": self.tile_vectors}

    def split(
        self, outers: int, depth: int, row_floats: int, links: int = 0
    ) -> tuple[int, dict[str, int]]:
        """The task count and the size arguments.

        Each row reads `row_floats` new input values, and the epilogue has `links` nodes.
        """
        tiles, across = -(-self.rows // self.tile_rows), outers * self.panels
        tile_work = self.tile_rows * self.width * (depth / 4 / self.terms + 1 + links / 2)
        in_cache = max(
            ROW_BLOCK_BYTES * self.terms // (4 * max(row_floats, 1) * self.tile_rows), 12
        )
        blocks = -(-tiles // min(self.target.block(tiles * across, tile_work), in_cache))
        if across >= 3 * self.target.workers:  # enough tasks already, and weights are read but once
            blocks = -(-tiles // in_cache)
        elif blocks > self.target.workers:
            blocks += -blocks % self.target.workers
        even = -(-self.rows // blocks)
        block_rows = max(even, -(-even // self.tile_rows) * (self.tile_rows - self.short_tiles))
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

    @classmethod
    def of_bytes(
        cls,
        s: Scheduler,
        key: str,
        shape: Sequence[int],
        data: Callable[[], Array],
        tiling: Tiling,
        run: int,
    ) -> "Weights":
        """The same for int8, with a step's terms side by side. Zeros fill up each `run` of rows."""
        *outer, depth, columns = shape
        terms, runs, steps = tiling.terms, depth // run, -(-run // tiling.terms)
        word = np.dtype(f"i{terms}")

        def in_words() -> Array:
            whole = np.zeros((*outer, columns, runs, terms * steps), INT8)
            whole[..., :run] = np.moveaxis(data().reshape(*outer, runs, run, columns), -1, -3)
            return whole.reshape(*outer, columns, -1).view(word).swapaxes(-1, -2)

        key, stored = f"{key} in runs of {run}", (*outer, runs * steps, columns)
        packed = cls.packed(s, key, stored, in_words, tiling, word)
        view = View(
            packed.view.buffer, INT8, tuple(shape), tuple(terms * n for n in packed.view.steps)
        )
        return cls(view, terms * packed.panel_step, packed.depth_step)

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
    in_bytes: Bytes | None = None,
) -> None:
    """y = formula(a @ weights). The rows of `a` and of `y` are contiguous."""
    outer, depth = y.shape[:-2], a.shape[-1]
    sides = [side.broadcast((*outer, *side.shape[-2:])) for side in (a, weights.view)]
    defines = {**tiling.defines, **product_defines(a.dtype, weights.view.dtype, formula, in_bytes)}
    kernel, arguments = formula_kernel("matmul", formula, operands, [y, *sides], **defines)
    tasks, sizes = tiling.split(math.prod(outer), depth, depth, len(formula.nodes))
    s.launch(
        kernel, tasks, {**arguments, **sizes, **weights.arguments, "a": a, "y": y, "depth": depth}
    )


def packed_type(data: DType, weights: Tensor) -> DType:
    """The type in which to keep constant weights that multiply data of the given type."""
    large = weights.type.itemsize == 1 and weights.size > MOST_WIDENED
    return weights.type if large or data != FLOAT32 else FLOAT32


def has_plain_weights(node: Node) -> bool:
    return node.operands[1].type == FLOAT32 or fits_int32_lanes(node.operands[1].type)


@method(
    "MatMul", "ExactMatMul", "ByteMatMul", when=has_plain_weights, epilogue=True, any_types=True
)
def _matmul(s: Scheduler, node: Node, formula: Formula) -> View:
    (left, right), result = node.operands, formula.output
    depth, in_bytes = left.sizes[-1], Bytes.of(node) if node.op == "ByteMatMul" else None
    b_shape = right.sizes if right.rank > 1 else (depth, 1)
    if math.prod(b_shape[:-2]) == 1:  # one matrix for all: the batch is just more rows
        b_shape = b_shape[-2:]
        a_shape: tuple[int, ...] = (result.size // b_shape[1], depth)
    else:
        a_shape = left.sizes if left.rank > 1 else (1, depth)
    outer = result.sizes[: max(len(a_shape), len(b_shape)) - 2]
    shape = (*outer, a_shape[-2], b_shape[-1])
    y, tiling = (
        s.output(result, shape),
        Tiling.choose(s.target, shape[-2], shape[-1], in_bytes.terms if in_bytes else 1),
    )

    def data() -> Array:
        return right.data.reshape(b_shape)

    if right.constant is None:
        weights = Weights.plain(s, s.reshape(s.view(right), b_shape), tiling)
    elif in_bytes:
        weights = Weights.of_bytes(s, right.constant.key, b_shape, data, tiling, depth)
    else:
        dtype = packed_type(left.type, right)
        weights = Weights.packed(s, right.constant.key, b_shape, data, tiling, dtype)
    a, operands = s.lines(s.view(left), a_shape), s.epilogue(formula, shape)
    multiply(s, a, weights, s.reshape(y, shape), tiling, formula, operands, in_bytes)
    return y
