"""Matmul on a GPU: in tiles through local memory, or as a matrix-vector product if it is thin."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nnkit.compiler.schedule.cpu.matmul_nbits import WORD_BITS, packed_weights
from nnkit.compiler.schedule.elementwise import fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.gpu.scheduler import gpu_rule
from nnkit.compiler.schedule.gpu.tiles import choose_tile, shape_name
from nnkit.compiler.schedule.gpu.workgroup import ITEMS, Teams, task_spans
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.compiler.schedule.window import window_table
from nnkit.graph.dtypes import FLOAT32, INT32, Array, DType
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import larger, surely, typical
from nnkit.kernels.buffer import View
from nnkit.kernels.launch import DeviceTraits
from nnkit.ops.core.window import Span
from nnkit.support.arithmetic import ceil_div

THIN = 2  # rows or columns, up to which the matrix-vector kernel is used
STAGING_COST = 8  # of bringing an element into local memory, in multiplications


class Tile(NamedTuple):
    """What a work-group computes, and what each of its items does."""

    rows: int
    columns: int
    item_rows: int
    item_columns: int

    @property
    def items(self) -> int:
        return self.rows * self.columns // (self.item_rows * self.item_columns)

    def count(self, shape: Sequence[int]) -> int:
        *outer, rows, columns = shape
        return math.prod(outer) * ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    def cost(self, target: DeviceTraits, shape: Sequence[int]) -> float:
        """An item's operations for each value of k, times the rounds that the device needs."""
        own = self.item_rows * self.item_columns + 2 * (self.item_rows + self.item_columns)
        staging = STAGING_COST * (self.rows + self.columns) / self.items
        return (own + staging) * max(self.count(shape) * self.items / target.workers, 1)


TILES = (
    Tile(128, 64, 8, 4),
    Tile(64, 64, 4, 4),
    Tile(32, 32, 2, 2),
    Tile(16, 16, 1, 1),
    Tile(128, 32, 4, 4),
    Tile(128, 16, 4, 2),
    Tile(128, 4, 1, 4),
    Tile(16, 64, 2, 2),
)


def best_tile(target: DeviceTraits, shape: Sequence[int]) -> Tile:
    return min(TILES, key=lambda tile: tile.cost(target, [*map(typical, shape)]))


@dataclass(frozen=True)
class GpuWeights:
    """The right side of a matmul, as in `source/gpu/weights.h`.

    Packed codes are seen as [K, column], with strides in words.
    """

    view: View
    bits: int = 0
    block: int = 1
    scales: View | None = None
    zeros: View | None = None

    @property
    def along_k(self) -> bool:
        k_size, columns, down, across = map(typical, self.view.shape[-2:] + self.view.strides[-2:])
        return columns == 1 or (k_size > 1 and abs(down) < abs(across))

    @property
    def arguments(self) -> dict[str, Any]:
        """The kernel's arguments. Any buffer stands in for one that it does not read."""
        return {
            "b": self.view,
            "scales": self.scales or self.view,
            "zeros": self.zeros or self.view,
            "block_size": self.block,
            "blocks": ceil_div(self.view.shape[-2], self.block),
        }


def accumulator_defines(node: Node, x: DType, weights: DType, y: DType) -> dict[str, object]:
    """The definitions of `source/gpu/accumulator.h` for these types."""
    types = {"INPUT": c_type(x), "WEIGHT": c_type(weights), "RESULT": c_type(y)}
    return {**types, "INTEGER_ACC": node.outputs[0].type != FLOAT32, "FITS_24_BITS": x == FLOAT32}


def multiply(
    s: Scheduler,
    node: Node,
    a: View,
    b: GpuWeights,
    y: View,
    expr: FusedExpr,
    operands: Sequence[View],
    window: Sequence[Span] = (),
) -> None:
    """Launch y = expr(a @ b). With a window, the rows of `a` are the input's pixels."""
    (*outer, rows, columns), k_size = y.shape, b.view.shape[-2]
    own = [y, *(side.broadcast((*outer, *side.shape[-2:])) for side in (a, b.view))]
    defines = accumulator_defines(node, a.dtype, b.view.dtype, y.dtype)
    defines |= {"BITS": b.bits, "ZERO_POINTS": b.zeros is not None}
    given = {**b.arguments, "a": a, "y": y, "rows": rows, "columns": columns, "k_size": k_size}
    if min(typical(rows), typical(columns)) <= THIN and not window:
        terms = b.view.strides[-1] if b.bits else k_size
        teams = Teams.choose(s.target, y.size, terms, b.along_k or typical(columns) <= THIN)
        defines |= teams.defines
        kernel, arguments = fused_kernel("gpu/matvec", expr, operands, own, **defines)
        s.launch(kernel, teams.tasks(y.size), {**arguments, **given, "cells": y.size}, ITEMS)
        return
    sizes = shape_name(math.prod(outer), rows, columns, k_size)
    work = f"{_kind_of_product(a, b, window)} {sizes}"
    tile, choice = choose_tile(s.target, work, TILES, best_tile(s.target, y.shape))
    defines |= zip(("TILE_ROWS", "TILE_COLUMNS", "ITEM_ROWS", "ITEM_COLUMNS"), tile, strict=True)
    defines |= {"LANES": 1, "B_ALONG_K": b.along_k, "WINDOW_AXES": len(window)}
    kernel, arguments = fused_kernel("gpu/product", expr, operands, own, **defines)
    given |= {"window": window_arguments(window), "tap_channels": a.shape[-1]}
    for first, end in task_spans(s.target, tile.count(y.shape), tile.rows * tile.columns * k_size):
        s.launch(kernel, end - first, {**arguments, **given, "skipped": first}, tile.items, choice)


def _kind_of_product(a: View, b: GpuWeights, window: Sequence[Span]) -> str:
    """All but the sizes that may make another tile the fastest."""
    name = f"conv {shape_name(*(span.kernel for span in window))}" if window else "matmul"
    weights = f"{b.bits}-bit" if b.bits else b.view.dtype.name
    types = weights if weights == a.dtype.name else f"{a.dtype.name} by {weights}"
    return f"{name} {types} transposed" if b.along_k else f"{name} {types}"


def window_arguments(window: Sequence[Span]) -> list[int]:
    """The table, then the furthest coordinate, which only decides how wide the indices must be."""
    ends = (span.output * span.stride + span.extent for span in window)
    return [*window_table(window), larger(0, *ends)]


@gpu_rule("MatMul", "ExactMatMul")
def _matmul(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    (a, b), y = map(s.view, node.operands), s.output(expr.output)
    b = b if len(b.shape) > 1 else s.reshape(b, (b.size, 1))
    k_size, columns = b.shape[-2:]
    if surely(math.prod(b.shape[:-2]) == 1):  # one matrix for all, so the batch is more rows
        b, a_shape = s.reshape(b, (k_size, columns)), [y.size // columns, k_size]
    else:
        a_shape = [*a.shape] if len(a.shape) > 1 else [1, k_size]
    shape = (*y.shape[: max(len(a_shape), len(b.shape)) - 2], a_shape[-2], columns)
    result, operands = s.reshape(y, shape), s.epilogue(expr, shape)
    multiply(s, node, s.lines(a, a_shape), GpuWeights(b), result, expr, operands)
    return y


@gpu_rule("microsoft.MatMulNBits", "PackedMatMul")
def _packed_matmul(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    packed, y = packed_weights(node), s.output(expr.output)
    k_size, units, blocks = packed.k_size, packed.units, packed.blocks
    words = blocks * ceil_div(packed.block_size * packed.bits, WORD_BITS)

    def by_unit(role: str, dtype: DType, length: int, values: Callable[[], Array]) -> View:
        def fill(to: Array) -> None:
            to[...] = values().reshape(units, length)

        return s.derived(f"{role} by unit {packed.key}", dtype, (units, length), fill)

    codes = by_unit("codes", INT32, words, packed.signed_words)
    scales, zeros = by_unit("scales", FLOAT32, blocks, packed.scales), None
    if given := packed.zeros:
        zeros = by_unit("zeros", FLOAT32, blocks, lambda: given().astype(FLOAT32) - packed.middle)
    columns = replace(codes, shape=(k_size, units), strides=(0, words))
    b = GpuWeights(columns, packed.bits, packed.block_size, scales, zeros)
    shape = (y.size // units, units)
    a = s.lines(s.view(node.operands[0]), (shape[0], k_size))
    multiply(s, node, a, b, s.reshape(y, shape), expr, s.epilogue(expr, shape))
    return y
