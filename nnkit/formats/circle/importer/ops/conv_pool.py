"""Import convolutions and pools. Data stays channels-last; only the weights are transposed."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_rank, has_shape, one_of
from nnkit.support.errors import RuleError


def _window_attrs(padding: str, *strides: int) -> dict[str, Any]:
    one_of("padding", padding, ("SAME", "VALID"))
    auto_pad = "SAME_UPPER" if padding == "SAME" else "VALID"
    return {"auto_pad": auto_pad, "strides": strides, "channels_last": 1}


def _transpose_weights(e: CircleImporter, weights: Tensor, order: Sequence[int]) -> Tensor:
    """Transpose the weights, with their quantisation."""
    if weights.shape is not None:
        has_rank(weights, "the filter", len(order), len(order))
    result = e.transpose(weights, order)
    if (quant := weights.quant) is not None:
        axis = order.index(quant.axis) if quant.axis in order else 0
        result.dtype, result.quant = weights.dtype, replace(quant, axis=axis)
    return result


def _as_vector(e: CircleImporter, bias: Tensor | None) -> Tensor | None:
    """Flatten a bias. Runtimes only count its elements, and take any shape."""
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
    filters = _transpose_weights(e, weights, [3, 0, 1, 2] if depthwise else [0, 3, 1, 2])
    attrs = _window_attrs(padding, stride_h, stride_w)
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
    filters, bias = _transpose_weights(e, weights, [3, 0, 1, 2]), _as_vector(e, bias)
    return e.op(
        "ConvTranspose", x, filters, bias, shape, **_window_attrs(padding, stride_h, stride_w)
    )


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
    filters = _transpose_weights(e, operands[1], [4, 3, 0, 1, 2])
    attrs = _window_attrs(padding, stride_d, stride_h, stride_w)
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
    attrs = {
        "kernel_shape": (filter_height, filter_width),
        **_window_attrs(padding, stride_h, stride_w),
    }
    if e.node.op == "L2_POOL_2D":
        return e.op("circle.L2Pool", x, window=attrs)
    return e.op("MaxPool" if e.node.op == "MAX_POOL_2D" else "AveragePool", x, **attrs)
