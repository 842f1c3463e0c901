"""MatMulNBits on weights that stay packed, and so never take the room of floats."""

from collections.abc import Callable

import numpy as np

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import FLOAT32, INT32, UINT8, Array, DType
from nnkit.kernels.reference.packing import unpack_codes
from nnkit.kernels.schedule.formula import Formula
from nnkit.kernels.schedule.products import Tiling, Weights
from nnkit.kernels.schedule.scheduler import Scheduler, method
from nnkit.kernels.schedule.strided import formula_kernel
from nnkit.kernels.schedule.terms import term_defines
from nnkit.kernels.views import View
from nnkit.ops.attention import filled

WORD_BITS = 32


def _is_regular(node: Node) -> bool:
    """Stored weights in whole words, with whole zero points. The decomposition takes the rest."""
    x, weights, _, zeros, groups, bias = filled(node.inputs, 6)
    return (
        x.type == FLOAT32
        and weights.size > 0
        and all(operand.constant is not None for operand in node.operands[1:])
        and (zeros is None or zeros.type == UINT8)
        and not (groups or bias)
        and node.attrs["K"] * node.attrs["bits"] % WORD_BITS == 0
    )


def _zero_points(zeros: Tensor | None, units: int, blocks: int, bits: int) -> Array:
    if zeros is None:
        return np.full((units, blocks), 2 ** (bits - 1), UINT8)
    rows = Tensor.of(zeros.data.reshape(units, -1))
    return unpack_codes(rows, Tensor.of(blocks), radix=2**bits, group_size=1, axis=-1)


@method("MatMulNBits", when=_is_regular, epilogue=True)
def _matmul_n_bits(s: Scheduler, node: Node, formula: Formula) -> View:
    x, weights, scales, zeros = filled(node.inputs, 4)
    depth, units, bits, block = (node.attrs[name] for name in ("K", "N", "bits", "block_size"))
    words, blocks = depth * bits // WORD_BITS, -(-depth // block)
    y = View.allocate(formula.output.type, formula.output.sizes)
    shape = (y.size // units, units)
    tiling = Tiling.choose(s.target, *shape)

    def in_panels(key: str, length: int, by_unit: Callable[[], Array], dtype: DType) -> View:
        """The first `length` values of each unit."""

        def by_column() -> Array:
            return by_unit().reshape(units, -1)[:, :length].T

        named = f"{key} as {units} units of {bits} bits"
        return Weights.packed(s, named, (length, units), by_column, tiling, dtype).view

    def shifted_zeros() -> Array:
        return np.add(_zero_points(zeros, units, blocks, bits), 2**23, dtype=FLOAT32)

    stored = {
        "codes": in_panels(
            weights.constant.key, words, lambda: weights.data.ravel().view(INT32), INT32
        ),
        "scales": in_panels(scales.constant.key, blocks, lambda: scales.data, FLOAT32),
        "zeros": in_panels(
            f"zero points {zeros and zeros.constant.key}", blocks, shifted_zeros, FLOAT32
        ),
    }
    a, rows = s.lines(s.view(x), (shape[0], depth)), s.reshape(y, shape)
    defines = {**tiling.defines, **term_defines(FLOAT32, FLOAT32, y.dtype), "BITS": bits}
    operands = s.epilogue(formula, shape)
    kernel, arguments = formula_kernel("packed_matmul", formula, operands, [rows, a], **defines)
    tasks, sizes = tiling.split(1, depth, depth)
    sizes |= {"words": words, "block_words": block * bits // WORD_BITS}
    s.launch(kernel, tasks, {**arguments, **sizes, **stored, "a": a, "y": rows})
    return y
