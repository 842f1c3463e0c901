"""Matmul with low-bit weights that stay packed, and so never take the memory of floats."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nnkit.compiler.schedule.cpu.accumulator import accumulator_defines
from nnkit.compiler.schedule.cpu.matmul import MatMulWeights, Tiling
from nnkit.compiler.schedule.elementwise import as_defines, fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType, integer_range, stored_bits
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.launch import DeviceTraits
from nnkit.ops.core.checks import first_operands
from nnkit.ops.quant.bit_packing import _numpy_unpack_codes
from nnkit.ops.quant.weight_only import pack_fields
from nnkit.support.arithmetic import ceil_div

WORD_BITS = 32
MAX_DIGIT_BLOCK = 256  # so that the sums of a block's digits are exact in float32
HEADER_BYTES, PLACES = 16, 3  # of a block in `source/include/digits.h`


@dataclass(frozen=True)
class LowBitWeights:
    """Weights for `source/cpu/packed_matmul.cl`. Each function gives a row per output unit."""

    key: str
    k_size: int
    units: int
    bits: int
    block_size: int
    signed: bool
    codes: Callable[[], Array]  # bytes, with each block in padded words
    scales: Callable[[], Array]
    zeros: Callable[[], Array] | None  # None for the middle of the codes' range

    @property
    def blocks(self) -> int:
        return ceil_div(self.k_size, self.block_size)

    @property
    def middle(self) -> int:
        return 0 if self.signed else 1 << (self.bits - 1)

    def signed_words(self) -> Array:
        """The codes as signed ones, in int32 words. Subtracting `middle` flips their top bits."""
        tops = sum(self.middle << shift for shift in range(0, 8, self.bits))
        return np.ascontiguousarray(self.codes() ^ np.uint8(tops)).view(INT32)

    def interleaved_words(self) -> Array:
        """Unsigned 4-bit codes, in the order of `source/cpu/digit_matmul.cl`."""
        words = self.signed_words().view(np.uint32) ^ np.uint32(0x88888888)
        for shift, mask in ((8, 0x0000FF00), (4, 0x00F000F0)):  # each swaps two groups of bits
            differences = (words ^ words >> shift) & mask
            words ^= differences | differences << shift
        return words.view(INT32)


def _key(node: Node) -> str:
    keys = [x.constant.key if x and x.constant else "" for x in node.inputs[1:]]
    return f"{keys} of {node.op} {sorted(node.attrs.items())}"


def _has_stored_weights(node: Node) -> bool:
    x, weights, *others = node.operands
    stored = all(operand.constant is not None for operand in (weights, *others))
    return x.type == FLOAT32 and weights.size > 0 and stored


def _is_regular(node: Node) -> bool:
    """Whether a MatMulNBits has a kernel: it has no bias, and its blocks are consecutive."""
    groups, bias = first_operands(node.inputs, 6)[4:]
    if bias or not _has_stored_weights(node):
        return False
    runs = np.arange(node.attrs["K"]) // node.attrs["block_size"]
    return groups is None or np.array_equal(groups.data.ravel()[: len(runs)], runs)


def _of_matmul_n_bits(node: Node) -> LowBitWeights:
    _, codes, scales, zeros = first_operands(node.inputs, 4)
    k_size, units, bits, block = (node.attrs[name] for name in ("K", "N", "bits", "block_size"))

    def zero_points() -> Array:
        rows, blocks = Tensor.of(zeros.data.reshape(units, -1)), Tensor.of(ceil_div(k_size, block))
        if zeros.type != UINT8:
            return rows.data
        return _numpy_unpack_codes(rows, blocks, radix=2**bits, group_size=1, axis=-1)

    parts = (lambda: codes.data.reshape(units, -1), lambda: scales.data, zeros and zero_points)
    return LowBitWeights(_key(node), k_size, units, bits, block, False, *parts)


def _pack_codes(codes: Array, bits: int, block_size: int) -> Array:
    """Pack rows that have one code in each byte, padding each block to whole words."""
    units, k_size = codes.shape
    per_word, blocks = WORD_BITS // bits, ceil_div(k_size, block_size)
    padded = np.pad(codes.view(UINT8), [(0, 0), (0, blocks * block_size - k_size)])
    spaced = padded.reshape(units, blocks, block_size)
    spaced = np.pad(spaced, [(0, 0), (0, 0), (0, -block_size % per_word)])
    return pack_fields(spaced.reshape(units, -1), bits)


def packed_weights(node: Node) -> LowBitWeights:
    """The weights of a MatMulNBits or a PackedMatMul that has a kernel."""
    if node.op == "microsoft.MatMulNBits":
        return _of_matmul_n_bits(node)
    _, codes, scales, zeros = first_operands(node.inputs, 4)
    (units, k_size), bits, block = codes.sizes, stored_bits(codes.type), node.attrs["block_size"]
    signed = integer_range(codes.type)[0] < 0

    def zero_points() -> Array:
        return zeros.data if zeros else np.zeros(scales.sizes, FLOAT32)

    parts = (lambda: _pack_codes(codes.data, bits, block), lambda: scales.data, zero_points)
    found = LowBitWeights(_key(node), k_size, units, bits, block, signed, *parts)
    return replace(found, zeros=None) if (zero_points() == found.middle).all() else found


def _goes_by_digits(target: DeviceTraits, weights: LowBitWeights) -> bool:
    size = weights.block_size
    fits = weights.bits == 4 and size % 8 == 0 and size <= MAX_DIGIT_BLOCK
    return fits and (target.byte_pairs or target.dot_input in (INT8, UINT8))


def _digits(s: Scheduler, x: View, block_size: int) -> View:
    """Launch `source/cpu/split_digits.cl`."""
    rows, k_size = x.shape
    y = View.allocate(
        INT8, [rows, ceil_div(k_size, block_size), HEADER_BYTES + PLACES * block_size]
    )
    block_rows = s.target.block(rows, k_size)
    sizes = {"rows": rows, "k_size": k_size, "block_size": block_size, "block_rows": block_rows}
    arguments = {"x": x, "y": y, "row_stride": x.strides[0], **sizes}
    kernel = Kernel("split_digits", as_defines(LANES=s.target.lanes))
    s.launch(kernel, ceil_div(rows, block_rows), arguments)
    return y


@schedule_rule("microsoft.MatMulNBits", when=_is_regular, epilogue=True)
@schedule_rule("PackedMatMul", when=_has_stored_weights, epilogue=True)
def _multiply(s: Scheduler, node: Node, expr: FusedExpr) -> View:
    x, weights = node.operands[0], packed_weights(node)
    k_size, units, blocks = weights.k_size, weights.units, weights.blocks
    y = View.allocate(expr.output.type, expr.output.sizes)
    shape, by_digits = (y.size // units, units), _goes_by_digits(s.target, weights)
    tiling = Tiling.choose(s.target, 1 if by_digits else shape[0], units, k_size)
    tiling = replace(tiling, rows=shape[0], short_tiles=False)

    def in_panels(role: str, length: int, by_unit: Callable[[], Array], dtype: DType) -> View:
        def by_column() -> Array:
            return by_unit().reshape(units, length).T

        key = f"{role} {weights.key}"
        return MatMulWeights.packed(s, key, (length, units), by_column, tiling, dtype).view

    zeros = scales = in_panels("scales", blocks, weights.scales, FLOAT32)
    if given := weights.zeros:
        zeros = in_panels(
            "zeros", blocks, lambda: given().astype(FLOAT32) - weights.middle, FLOAT32
        )
    a, rows = s.lines(s.view(x), (shape[0], k_size)), s.reshape(y, shape)
    words = blocks * ceil_div(weights.block_size * weights.bits, WORD_BITS)
    factor = INT8 if by_digits else FLOAT32
    defines = {**tiling.defines, **accumulator_defines(factor, factor, y.dtype)}
    defines |= {"BITS": weights.bits, "ZEROS": given is not None}
    if by_digits:
        name, own, a = "digit_matmul", [rows], _digits(s, a, weights.block_size)
        codes = in_panels("interleaved codes", words, weights.interleaved_words, INT32)
        defines |= {"INT8_DOT": True, "K_PER_STEP": 4, "FLIP": False}
        defines["BYTE_PAIRS"] = s.target.byte_pairs
    else:
        name, own = "packed_matmul", [rows, a]
        codes = in_panels("codes", words, weights.signed_words, INT32)
    kernel, arguments = fused_kernel(name, expr, s.epilogue(expr, shape), own, **defines)
    tasks, sizes = tiling.split(1, k_size, k_size)
    sizes |= {"k_size": k_size, "block_size": weights.block_size}
    views = {"a": a, "codes": codes, "scales": scales, "zeros": zeros, "y": rows}
    s.launch(kernel, tasks, {**arguments, **sizes, **views})
    return y
