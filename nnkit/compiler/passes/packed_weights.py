"""Keep quantised weights small: multiply by them, and gather from them, as they are stored.

Folding has made such weights constants, but computes large ones only on first use. So the nodes
that would dequantise them can still be seen, and need never run.
"""

from dataclasses import dataclass

import numpy as np

from nnkit.compiler.schedule.schedule import has_kernel
from nnkit.graph.dims import same
from nnkit.graph.dtypes import (
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    DType,
    is_integer,
    is_narrow_float,
    stored_bits,
)
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import first_operands
from nnkit.ops.core.decompose import decompose, is_foldable
from nnkit.ops.quant.integer_matmul_conv import LARGEST_FACTOR
from nnkit.ops.quant.weight_only import dequantize_blocks, pack_fields, unpacked
from nnkit.ops.tensor.shape import permutation
from nnkit.passes.patterns import Op, Pattern, Var, match
from nnkit.passes.rewrite import Editor, passing, pending
from nnkit.support.arithmetic import ceil_div

MAX_DEQUANTIZED = 1 << 18  # fewer 8-bit weights than this are faster as floats
EXACT_K = 2**24 // (LARGEST_FACTOR * 8) // 64 * 64  # float32 sums so many int4 products exactly
MAX_ZERO_POINT = 2**23  # float32 subtracts one up to this from a code exactly


def keep_weights_packed(graph: Graph) -> Graph:
    return _Packer(graph).edited()


def _is_narrow(x: Tensor) -> bool:
    return is_integer(x.type) and stored_bits(x.type) < 8


@dataclass(frozen=True)
class _Dequantized:
    """A matrix of codes, with one scale and zero point for each patch of it."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    patch: tuple[int, ...]

    @property
    def patches(self) -> list[int]:
        return [
            ceil_div(size, step) for size, step in zip(self.codes.sizes, self.patch, strict=True)
        ]


def _dequantized(weights: Tensor) -> _Dequantized | None:
    node = pending(weights)
    if node is None or weights.rank != 2 or not weights.size:
        return None
    found = _of_onnx(node) if node.op == "DequantizeLinear" else _of_circle(weights)
    if found is None or not is_integer(found.codes.type) or found.codes.type.itemsize > 1:
        return None
    return found if _is_narrow(found.codes) or found.codes.size > MAX_DEQUANTIZED else None


def _of_onnx(node: Node) -> _Dequantized:
    codes, scales, zeros = first_operands(node.inputs, 3)
    if (cast := pending(codes)) and cast.op == "Cast" and codes.type == FLOAT32:
        codes = cast.operands[0]  # widened to meet zero points of another type
    patch, block = list(codes.sizes), node.attrs["block_size"]
    if scales.size > 1:
        patch = [1, 1] if block else patch
        patch[node.attrs["axis"]] = min(block or 1, codes.sizes[node.attrs["axis"]])
    return _Dequantized(codes, scales, zeros, tuple(patch))


def _of_type(dtype: DType, pattern: Pattern) -> Pattern:
    return pattern.where(lambda x, _: x.type == dtype)


# Circle's DEQUANTIZE decomposes into float32(int32(codes) - zeros) * scales.
_CODES, _ZEROS, _SCALES = Var(), Var(), Var()
_STEPS = _of_type(INT32, _of_type(INT32, Op("Cast", _CODES)) - _ZEROS)
_DEQUANTIZE = _of_type(FLOAT32, Op("Mul", _of_type(FLOAT32, Op("Cast", _STEPS)), _SCALES))


def _of_circle(weights: Tensor) -> _Dequantized | None:
    if (found := match(_DEQUANTIZE, weights, pending)) is None:
        return None
    x, scales, zeros = found[_CODES], found[_SCALES], found[_ZEROS]
    if x.shape != weights.shape or scales.shape != zeros.shape:
        return None
    if np.abs(zeros.data.astype(FLOAT32)).max(initial=0) > MAX_ZERO_POINT:
        return None
    table = zip(x.sizes, (1, 1, *scales.sizes)[-2:], strict=True)
    return _Dequantized(x, scales, zeros, tuple(size // count for size, count in table))


def _stored(weights: Tensor, matmul: Node) -> tuple[Tensor, bool]:
    """A matmul's matrix before it was transposed or widened, and whether it was transposed.

    A model's own Cast from a narrow float is kept, since its float32 matmul shows their rounding.
    """
    swapped = False
    while (node := pending(weights)) and node.op in ("Transpose", "Cast"):
        x = node.operands[0]
        widens = is_narrow_float(x.type) and weights.type == FLOAT32 and node.source is matmul
        if node.op == "Transpose":
            swapped ^= list(permutation(2, node.input(1))) == [1, 0]
        elif not (widens or (_is_narrow(x) and weights.type == INT8)):
            break
        weights = x
    return weights, swapped


def _by_unit(codes: Tensor, swapped: bool, start: int = 0, end: int | None = None) -> Tensor:
    """A matmul's codes as [units, K], or a part of K."""
    units, k_size = codes.sizes if swapped else codes.sizes[::-1]
    return passing(
        f"by unit {swapped} {start}",
        [codes],
        lambda data: (data if swapped else data.T)[:, start:end],
        codes.type,
        (units, len(range(k_size)[start:end])),
    )


def _runs(count: int, length: int) -> Tensor:
    """For each of `count` places, the run of this length that it lies in."""
    return passing(
        f"runs of {length}", [], lambda: np.arange(count, dtype=INT32) // length, INT32, (count,)
    )


class _Packer(Editor):
    def place(self, node: Node) -> list[Tensor]:
        if OPERATORS[node.op].decompose and not is_foldable(node) and not has_kernel(node):
            return decompose(self, node)
        return super().place(node)

    def rule(self, node: Node) -> Tensor | None:
        if same(node.outputs[0].size, 0):
            return None
        if node.op == "Gather" and node.operands[0].is_fixed:
            return self._gather(node)
        if node.op not in ("MatMul", "ExactMatMul") or node.operands[0].type != FLOAT32:
            return None
        x, weights = node.operands
        if not weights.is_fixed or weights.rank != 2 or not weights.size:
            return None
        stored, swapped = _stored(weights, node.source)
        if node.op == "ExactMatMul":
            fits = stored.type.name in ("int4", "int2")
            return self._exact(x, stored, swapped) if fits else None
        found = _dequantized(stored)
        return self._matmul(x, found, swapped) if found else None

    def _matmul(self, x: Tensor, weights: _Dequantized, swapped: bool) -> Tensor | None:
        codes = _by_unit(weights.codes, swapped)
        units, k_size = codes.sizes
        across, along = weights.patch if swapped else weights.patch[::-1]

        def by_unit(each: Tensor) -> Tensor:
            table = self.reshape(self.cast(each, FLOAT32), weights.patches)
            table = table if swapped else self.transpose(table, [1, 0])
            return table if across == 1 else self.op("Gather", table, _runs(units, across))

        scales, zeros = by_unit(weights.scales), weights.zeros and by_unit(weights.zeros)
        if along * stored_bits(codes.type) >= 32 or along == k_size:
            return self.op("PackedMatMul", x, codes, scales, zeros, block_size=along)
        if across < units or along > 1:
            return None  # blocks shorter than a word would take more room than they save
        # There is a scale for each column of x, which can take it instead.
        x = self.op("Mul", x, self.reshape(self.cast(weights.scales, FLOAT32), [k_size]))
        y = self.op("PackedMatMul", x, codes, self.fill([units, 1], 1, FLOAT32), block_size=k_size)
        if weights.zeros is None or not weights.zeros.data.astype(FLOAT32).any():
            return y
        column = self.reshape(self.cast(weights.zeros, FLOAT32), [k_size, 1])
        return self.op("Sub", y, self.op("MatMul", x, column))

    def _exact(self, x: Tensor, codes: Tensor, swapped: bool) -> Tensor | None:
        total = None
        for start in range(0, x.sizes[-1], EXACT_K):
            part = _by_unit(codes, swapped, start, start + EXACT_K)
            units, k_size = part.sizes
            left = x if k_size == x.sizes[-1] else self.slice(x, -1, start, start + k_size)
            ones = self.fill([units, 1], 1, FLOAT32)
            sums = self.cast(self.op("PackedMatMul", left, part, ones, block_size=k_size), INT32)
            total = sums if total is None else self.op("Add", total, sums)
        return total

    def _gather(self, node: Node) -> Tensor | None:
        table, indices = node.operands
        if table.rank < 2 or node.attrs["axis"] % table.rank or node.attrs["batch_dims"]:
            return None
        found = _dequantized(table)
        if found is None and not (_is_narrow(table) and table.size):
            return None
        wanted, negative = self.shaped(indices, [indices.size]), node.attrs["negative"]
        if found is None:
            return self._rows(table, wanted, negative)
        codes, (height, width) = self._rows(found.codes, wanted, negative), found.patch
        if height > 1:
            wanted = self.op("Gather", _runs(table.sizes[0], height), wanted, negative=negative)

        def picked(each: Tensor) -> Tensor:
            return self.op("Gather", self.reshape(each, found.patches), wanted, negative=negative)

        scales, zeros = picked(found.scales), found.zeros and picked(found.zeros)
        return self.cast(dequantize_blocks(self, codes, scales, zeros, width), table.type)

    def _rows(self, table: Tensor, wanted: Tensor, negative: int) -> Tensor:
        if not _is_narrow(table):
            return self.op("Gather", table, wanted, negative=negative)
        rows, bits = table.sizes[0], stored_bits(table.type)
        width = table.size // rows
        packed = passing(
            "packed rows",
            [table],
            lambda data: pack_fields(data.reshape(rows, width).view(UINT8), bits),
            UINT8,
            (rows, ceil_div(width * bits, 8)),
        )
        picked = self.op("Gather", packed, wanted, negative=negative)
        return self.cast(unpacked(self, picked, bits, width), table.type)
