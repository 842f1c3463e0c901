"""Circle's network layers. Data stays channels-last; only the weights change their order."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.ops import block_quantized
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import FLOAT16, FLOAT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_rank, has_shape, one_of
from nnkit.support.errors import RuleError

same_as("LOG_SOFTMAX", "LogSoftmax", "input")
same_as("L2_NORMALIZATION", "circle.L2Normalization", "input", "L2NormOptions")
same_as("ROPE", "circle.RoPE", "input sine cosine", "RoPEOptions")


def window(padding: str, *strides: int) -> dict[str, Any]:
    one_of("padding", padding, ("SAME", "VALID"))
    auto_pad = "SAME_UPPER" if padding == "SAME" else "VALID"
    return {"auto_pad": auto_pad, "strides": strides, "channels_last": 1}


def reordered(e: CircleImporter, weights: Tensor, order: Sequence[int]) -> Tensor:
    """The weights transposed, with their quantisation."""
    if weights.shape is not None:
        has_rank(weights, "the filter", len(order), len(order))
    result = e.transpose(weights, order)
    if (quant := weights.quant) is not None:
        axis = order.index(quant.axis) if quant.axis in order else 0
        result.dtype, result.quant = weights.dtype, replace(quant, axis=axis)
    return result


def _as_vector(e: CircleImporter, bias: Tensor | None) -> Tensor | None:
    """Runtimes count a bias's elements, and take any shape."""
    if bias is None or bias.shape is None or bias.rank == 1:
        return bias
    flat = e.reshape(bias, [-1])
    flat.dtype, flat.quant = bias.dtype, bias.quant and replace(bias.quant, axis=0)
    return flat


@builtin("CONV_2D", "input filter bias?", "Conv2DOptions")
@builtin("DEPTHWISE_CONV_2D", "input filter bias?", "DepthwiseConv2DOptions")
def _conv(
    e: CircleImporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Tensor:
    """The filter is [O,H,W,I], or [1,H,W,O] when depthwise."""
    depthwise = e.node.op != "CONV_2D"
    if depthwise and weights.shape is not None:
        has_shape(weights, "the filter", (1, *weights.shape[1:]))
    filters = reordered(e, weights, [3, 0, 1, 2] if depthwise else [0, 3, 1, 2])
    attrs = window(padding, stride_h, stride_w)
    attrs["dilations"] = dilation_h_factor, dilation_w_factor
    return e.op("Conv", x, filters, _as_vector(e, bias), group=None, depthwise=depthwise, **attrs)


@builtin("TRANSPOSE_CONV", "shape filter input bias?", "TransposeConvOptions")
def _transpose_conv(
    e: CircleImporter,
    shape: Tensor | None,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
) -> Tensor:
    filters, bias = reordered(e, weights, [3, 0, 1, 2]), _as_vector(e, bias)
    return e.op("ConvTranspose", x, filters, bias, shape, **window(padding, stride_h, stride_w))


@builtin("custom.Convolution2DTransposeBias", "input filter bias")
def _mediapipe_transpose_conv(
    e: CircleImporter, x: Tensor, weights: Tensor, bias: Tensor, *, custom_options: bytes | None
) -> Tensor:
    """MediaPipe's options are a C struct, not a flexbuffer."""
    if custom_options is None or len(custom_options) < 12:
        raise RuleError("attribute", "lacks its options: the padding and two strides, as int32")
    code, across, down = struct.unpack_from("<3i", custom_options)
    padding = {1: "SAME", 2: "VALID"}.get(code, str(code))
    return _transpose_conv(
        e, None, weights, x, bias, padding=padding, stride_h=down, stride_w=across
    )


@builtin("CONV_3D", "input filter bias?", "Conv3DOptions")
@builtin("CONV_3D_TRANSPOSE", "shape filter input bias?", "Conv3DOptions")
def _conv_3d(
    e: CircleImporter,
    *operands: Any,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Tensor:
    """The filter is [D,H,W,I,O], or [D,H,W,O,I] when transposed."""
    filters = reordered(e, operands[1], [4, 3, 0, 1, 2])
    attrs = window(padding, stride_d, stride_h, stride_w)
    attrs["dilations"] = dilation_d_factor, dilation_h_factor, dilation_w_factor
    if e.node.op == "CONV_3D":
        return e.op("Conv", operands[0], filters, _as_vector(e, operands[2]), **attrs)
    shape, _, x, bias = operands
    return e.op("ConvTranspose", x, filters, _as_vector(e, bias), shape, **attrs)


@builtin("MAX_POOL_2D", "input", "Pool2DOptions")
@builtin("AVERAGE_POOL_2D", "input", "Pool2DOptions")
@builtin("L2_POOL_2D", "input", "Pool2DOptions")
def _pool(
    e: CircleImporter,
    x: Tensor,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
) -> Tensor:
    attrs = {"kernel_shape": (filter_height, filter_width), **window(padding, stride_h, stride_w)}
    if e.node.op == "L2_POOL_2D":
        return e.op("circle.L2Pool", x, window=attrs)
    return e.op("MaxPool" if e.node.op == "MAX_POOL_2D" else "AveragePool", x, **attrs)


@builtin("FULLY_CONNECTED", "input weights bias?", "FullyConnectedOptions")
def _fully_connected(
    e: CircleImporter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    *,
    keep_num_dims: bool,
) -> Tensor:
    if isinstance(weights.quant, BlockQuantization):
        return block_quantized.fully_connected(e, x, weights, bias, keep_num_dims)
    attrs = {"keep_dims": int(keep_num_dims), "asymmetric": e.asymmetric}
    if weights.quant and x.dtype == FLOAT16:  # dynamic range, which computes in float32
        operands = e.cast(x, FLOAT32), weights, bias and e.cast(bias, FLOAT32)
        return e.cast(e.op("circle.FullyConnected", *operands, **attrs), FLOAT16)
    return e.op("circle.FullyConnected", x, weights, bias, **attrs)


@builtin("BATCH_MATMUL", "left right", "BatchMatMulOptions")
def _batch_matmul(
    e: CircleImporter, a: Tensor, b: Tensor, *, adjoint_lhs: bool, adjoint_rhs: bool
) -> Tensor:
    swaps = {"transA": int(adjoint_lhs), "transB": int(adjoint_rhs)}
    return e.op("circle.BatchMatMul", a, b, asymmetric=e.asymmetric, **swaps)


@builtin("SOFTMAX", "input", "SoftmaxOptions")
def _softmax(e: CircleImporter, x: Tensor, *, beta: float) -> Tensor:
    return e.op("circle.Softmax", x, beta=beta)


@builtin("LOCAL_RESPONSE_NORMALIZATION", "input", "LocalResponseNormalizationOptions")
def _local_response(
    e: CircleImporter, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    return e.op(
        "circle.LocalResponseNormalization", x, radius=radius, bias=bias, alpha=alpha, beta=beta
    )


@builtin("INSTANCE_NORM", "input gamma beta", "InstanceNormOptions")
def _instance_norm(e: CircleImporter, *operands: Tensor, epsilon: float) -> Tensor:
    return e.op("circle.InstanceNorm", *operands, epsilon=epsilon)


@builtin("RMS_NORM", "input gamma", "RmsNormOptions")
def _rms_norm(e: CircleImporter, *operands: Tensor, epsilon: float) -> Tensor:
    return e.op("circle.RmsNorm", *operands, epsilon=epsilon)


@builtin("FAKE_QUANT", "input", "FakeQuantOptions")
def _fake_quant(e: CircleImporter, x: Tensor, *, min: float, max: float, num_bits: int) -> Tensor:
    return e.op("circle.FakeQuant", x, low=min, high=max, bits=num_bits)


@builtin("RESIZE_BILINEAR", "input size", "ResizeBilinearOptions")
@builtin("RESIZE_NEAREST_NEIGHBOR", "input size", "ResizeNearestNeighborOptions")
def _resize(
    e: CircleImporter, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    nearest = e.node.op != "RESIZE_BILINEAR"
    if align_corners and half_pixel_centers:
        if not nearest:
            raise RuleError("attribute", "sets both align_corners and half_pixel_centers")
        transform = "align_corners_half_pixel"
    elif half_pixel_centers:
        transform = "tf_half_pixel_for_nn" if nearest else "half_pixel"
    else:
        transform = "align_corners" if align_corners else "asymmetric"
    attrs = {
        "mode": "nearest" if nearest else "linear",
        "nearest_mode": "round_prefer_ceil" if align_corners else "floor",
        "coordinate_transformation_mode": transform,
    }
    return e.op("Resize", x, None, None, size, axes=(1, 2), litert_rounding=True, **attrs)
