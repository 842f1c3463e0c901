"""A dense layer on integer weights, in the core operators that LiteRT or onert has kernels for."""

from dataclasses import replace

from nnkit.graph.dtypes import FLOAT32, UNIT_SCALE
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.quant.integer_weights import IntegerWeights


def multiply(
    t: Tracer, x: Tensor, weights: IntegerWeights, *, dynamic: bool, tflite: bool, onert: bool
) -> Tensor:
    """x times the transpose of the weights. With `dynamic`, x is rounded to 8 bits first."""
    codes, scales, size = weights.codes, weights.scales, weights.block_size
    if size and tflite:
        attrs = {"block_size": size, "by_size": True, "keep_dims": 1, "asymmetric": False}
        return t.op("circle.BlockFullyConnected", x, codes, scales, **attrs)
    if size:
        return t.op("circle.GgmlFullyConnected", x, codes, scales)
    # onert takes one scale for all the weights, so there those of the rows come after the product.
    matrix = replace(codes, quant=UNIT_SCALE) if onert else weights.quantized
    if dynamic:
        y = t.op("circle.FullyConnected", x, matrix, keep_dims=1, asymmetric=not onert)
    else:
        like = Tensor("", FLOAT32, codes.shape)
        (real,) = t.place(Node("Requantize", [matrix], [like], origin=t.origin))
        y = t.op("circle.FullyConnected", x, real, keep_dims=1)
    return t.op("Mul", y, weights.row_scales) if onert else y
