"""The operators in which `convert` hands weights that it has rounded to the exporters."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnkit.graph.block_quantization import GGML_BLOCK
from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import FLOAT16, FLOAT32, Array, Quantization
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, has_rank
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.math.elementwise import clamp
from nnkit.ops.quant.weight_only import dequantize_blocks


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """A matrix with a row for each output channel, as `scales * (codes - zeros)`.

    There is a scale for each block of a row, or with a `block_size` of 0 for each row. All three
    tensors are matrices.
    """

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    block_size: int

    @property
    def operands(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self.codes, self.scales, self.zeros

    @cached_property
    def columns(self) -> Tensor:
        """The codes with a column for each channel."""
        return Tensor.of(self.codes.data.T, name=self.codes.name)

    @cached_property
    def row_scales(self) -> Tensor:
        """The scales as a vector, where each row has one."""
        return Tensor.of(self.scales.data.ravel(), name=self.scales.name)

    @cached_property
    def quantized(self) -> Tensor:
        """The codes as a tensor that carries the scale of each row."""
        scales = tuple(self.scales.data.ravel().tolist())
        return replace(self.codes, quant=Quantization(scales, (0,) * len(scales)))


@define("DequantizeWeights", "int float int? -> float32", "exact", traits=Trait.DEQUANTIZES)
def dequantize_weights(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    dynamic: bool,
) -> Shape:
    """`IntegerWeights` as floats of this shape, whose axes in this order make the matrix.

    `dynamic` lets an exporter write the layer that reads them so that it rounds its input too.
    """
    agree(product(codes.dims), product(shape), "there are {} codes for {} weights")
    return shape


@dequantize_weights.decomposition
def _dequantize_weights(
    t: Tracer,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    dynamic: bool,
) -> Tensor:
    matrix = dequantize_blocks(t, codes, scales, zeros, block_size or codes.sizes[1])
    return from_matrix(t, matrix, shape, order)


def from_matrix(
    t: Tracer, matrix: Tensor, shape: tuple[int, ...], order: tuple[int, ...]
) -> Tensor:
    """Undo the transposition and the flattening that made a matrix of some weights."""
    sizes = tuple(shape[axis] for axis in order)
    unflattened = matrix if matrix.sizes == sizes else t.reshape(matrix, sizes)
    return t.transpose(unflattened, np.argsort(order).tolist())


@define("PackedGather", "int int float int? -> float32", "exact")
def packed_gather(
    indices: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    negative: int,
) -> Shape:
    """Rows of `IntegerWeights` as floats. Only the picked ones are dequantised."""
    return (*indices.dims, has_rank(codes, "the table", 2, 2)[1])


@packed_gather.decomposition
def _packed_gather(
    t: Tracer,
    indices: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    block_size: int,
    negative: int,
) -> Tensor:
    def picked(x: Tensor) -> Tensor:
        return t.op("Gather", x, indices, negative=negative)

    rows = picked(codes), picked(scales), zeros and picked(zeros)
    return dequantize_blocks(t, *rows, block_size or codes.sizes[1])


@define("circle.GgmlFullyConnected", "float32 int float16 -> float32", "exact")
def ggml_fully_connected(x: Tensor, codes: Tensor, scales: Tensor) -> Shape:
    """x times rows of weights in GGML's blocks. As in onert, x is first rounded to Q8_0 blocks."""
    units, depth = has_rank(codes, "the weights", 2, 2)
    agree(has_rank(x, "the input", 1)[-1], depth, "the input has {} columns, and the weights {}")
    return (*x.dims[:-1], units)


@ggml_fully_connected.decomposition
def _ggml_fully_connected(t: Tracer, x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    depth = x.sizes[-1]
    missing = -depth % GGML_BLOCK
    whole = t.op("Pad", x, t.ints([0, missing]), None, t.ints([-1])) if missing else x
    blocks = t.reshape(whole, [*x.sizes[:-1], scales.sizes[1], GGML_BLOCK])
    reach = t.op("ReduceMax", t.op("Abs", blocks), t.ints([-1]))
    step = t.cast(t.cast(t.op("Div", reach, t.like(127, x)), FLOAT16), FLOAT32)
    gain = t.op("Div", t.like(127, x), t.op("Max", reach, t.like(2.0**-100, x)))
    steps = clamp(t, t.op("Round", t.op("Mul", blocks, gain)), -127, 127)
    rounded = t.slice(t.reshape(t.op("Mul", steps, step), whole.sizes), -1, 0, depth)
    weights = dequantize_blocks(t, codes, scales, None, GGML_BLOCK)
    return t.op("MatMul", rounded, t.transpose(weights, [1, 0]))


@ggml_fully_connected.cost
def _ggml_macs(y: Tensor, x: Tensor, codes: Tensor, scales: Tensor) -> Dim:
    return product(y.dims) * codes.dims[1]


def largest_pair_sums(rows: Array) -> Array:
    """For each row, the largest magnitude among the sums of weights 0 and 1, 2 and 3, and so on.

    On x86 without VNNI, onnxruntime adds each such pair of uint8 x int8 products in a saturating
    int16. If the sums fit 127 steps, their rounded steps fit 128, and no input overflows that.
    """
    return np.asarray(np.abs(rows[..., :-1:2] + rows[..., 1::2]).max(-1, initial=0))
