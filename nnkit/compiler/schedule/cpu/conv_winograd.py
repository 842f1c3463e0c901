"""3x3 convolution by Winograd's method, which needs up to four times fewer multiplications."""

from collections.abc import Sequence

import numpy as np

from nnkit.compiler.schedule.cpu.matmul import MatMulWeights, Tiling, multiply
from nnkit.compiler.schedule.elementwise import as_defines, fused_kernel
from nnkit.compiler.schedule.fused_expr import FusedExpr, c_type
from nnkit.compiler.schedule.scheduler import Scheduler
from nnkit.compiler.schedule.window import window_table
from nnkit.graph.dtypes import FLOAT32, Array
from nnkit.graph.sizes.symint import typical
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.ops.core.window import Span
from nnkit.support.arithmetic import ceil_div, round_up

MIN_CHANNELS = 32
# The cost model, in the time of one multiply-accumulate.
WEIGHT_COST = 16  # to fetch one weight from memory
TRANSFORM_COST = 24  # to transform one value

# By outputs to a patch's side: the matrix that transforms a filter.
_FILTER_TRANSFORMS = {
    2: [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
    4: [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
}


def _patches(window: Sequence[Span], batch: int, outputs: int) -> int:
    return batch * ceil_div(window[0].output, outputs) * ceil_div(window[1].output, outputs)


def best_patch_size(weights: Tensor, window: Sequence[Span], batch: int) -> int:
    """The side of an output patch that costs least: 2 or 4, or 0 if the direct method wins."""
    filters, channels = weights.sizes[:2]
    shape = [(span.kernel, span.stride, span.dilation) for span in window]
    if shape != [(3, 1, 1)] * 2 or not weights.constant or min(filters, channels) < MIN_CHANNELS:
        return 0

    def cost(outputs: int) -> float:
        side = max(outputs, 1)
        points, patches = (side + 2) ** 2, typical(_patches(window, batch, side))
        transforms = TRANSFORM_COST * patches * (filters + channels) if outputs else 0
        return points * (filters * channels * max(patches, WEIGHT_COST) + transforms)

    return min((0, 2, 4), key=cost)


def convolve(
    s: Scheduler,
    x: View,
    weights: Tensor,
    y: View,
    window: Sequence[Span],
    expr: FusedExpr,
    outputs: int,
) -> None:
    """Launch the input's transform, the matmul, and the transform back with the epilogue."""
    assert weights.constant is not None
    (filters, channels), lanes = weights.sizes[:2], s.target.lanes
    points, patches = (outputs + 2) ** 2, _patches(window, x.shape[0], outputs)

    def transformed_filter() -> Array:
        matrix = np.array(_FILTER_TRANSFORMS[outputs])
        taps = weights.data.transpose(2, 3, 1, 0).reshape(9, -1)
        both_ways = np.kron(matrix, matrix).astype(FLOAT32)
        # einsum, not a BLAS product, whose threads would go on spinning beside the kernels'.
        return np.reshape(np.einsum("pt,tw->pw", both_ways, taps), (points, channels, filters))

    def allocate_transformed(width: int) -> tuple[View, dict[str, object]]:
        """A transformed tensor. A spare vector between points keeps them off one cache set."""
        patch_stride = round_up(width, lanes)
        point_stride = patches * patch_stride + lanes
        buffer = View.allocate(FLOAT32, [points * point_stride]).buffer
        view = View(buffer, FLOAT32, (points, patches, width), (point_stride, patch_stride, 1))
        strides = {"point_stride": point_stride, "patch_stride": patch_stride, "channels": width}
        return view, {
            **strides,
            "window": window_table(window),
            "patches": patches,
            "block_patches": block,
        }

    block = s.target.block(patches, 4 * points * min(channels, filters))
    tasks, defines = ceil_div(patches, block), {"LANES": lanes, "OUTPUTS": outputs}
    spectrum, arguments = allocate_transformed(channels)
    x, pixel_stride = s.pixels(x)
    views = {"x": x, "pixel_stride": pixel_stride, "zeros": s.zeros(channels), "y": spectrum}
    s.launch(Kernel("winograd_input", as_defines(**defines)), tasks, {**arguments, **views})

    products, arguments = allocate_transformed(filters)
    tiling, key = (
        Tiling.choose(s.target, patches, filters, channels),
        f"{weights.constant.key} for Winograd",
    )
    b = MatMulWeights.packed(s, key, (points, channels, filters), transformed_filter, tiling)
    multiply(s, spectrum, b, products, tiling, FusedExpr([], Tensor("", FLOAT32)))

    shape = (y.size // filters, filters)
    operands, own = s.epilogue(expr, shape), [s.reshape(y, shape)]
    kernel, strided = fused_kernel(
        "winograd_output", expr, operands, own, RESULT=c_type(y.dtype), **defines
    )
    s.launch(kernel, tasks, {**arguments, **strided, "x": products, "y": y})
