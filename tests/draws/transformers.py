"""Decomposed attention, and matmuls with weights that stay packed."""

import ml_dtypes
import numpy as np
from helpers.case import Const
from helpers.models.onnx_nets import OnnxNet
from helpers.models.transformers import AttentionVariant

from nnkit.support.arithmetic import ceil_div


def draw_decomposed_attention(dice):
    groups = dice.int(1, 3)
    return AttentionVariant(
        batch=dice.int(1, 2),
        heads=groups * dice.one(1, 1, 3),
        groups=groups,
        queries=dice.one(1, dice.int(2, 20), dice.int(4, 70)),
        keys=dice.one(dice.int(1, 20), dice.int(140, 300)),
        size=dice.channels(),
        value_size=dice.channels(),
        past=dice.one(0, dice.int(1, 9)),
        scale=dice.one("after", "before", "split"),
        mask=dice.one("padding", "causal", "where", "by head", "none"),
        guarded=dice.flip(),
        capped=not dice.int(0, 4),
    ).case(dice.data)


def dequantized(net, dice, shape, dtype, axis, block=0, zeros=True):
    """Stored weights with one scale, or one for each index or block along the axis."""
    scales_shape = [] if axis is None else [shape[axis]]
    if block:
        scales_shape = [
            ceil_div(size, block) if i == axis else size for i, size in enumerate(shape)
        ]

    def codes(*sizes):
        return Const(dice.data(*sizes, dtype="uint8").astype(getattr(ml_dtypes, dtype, dtype)))

    scales = Const(np.asarray(abs(dice.data(*scales_shape)) / 9 + 0.01, "float32"))
    operands = codes(*shape), scales, codes(*scales_shape) if zeros else None
    return net.op("DequantizeLinear", *operands, axis=axis or 0, block_size=block)


def draw_four_bit_weights(dice):
    net, axis = OnnxNet(), dice.one(None, 0, 0, 1, 1)
    shape = dice.int(65, 130), dice.int(65, 90)
    block = 0 if axis is None else dice.one(0, 16, 32, dice.int(8, 40))
    weights = dequantized(net, dice, shape, dice.one("int4", "uint4"), axis, block, dice.flip())
    rows, use = dice.one(1, dice.int(1, 15)), dice.one("MatMul", "Gemm", "Gather")
    if use == "Gather":
        return net.case(net.op(use, weights, dice.rng.integers(-shape[0], shape[0], (2, rows))))
    if use == "Gemm":
        operands = dice.data(rows, shape[1]), weights, Const(dice.data(shape[0]))
        return net.case(net.op(use, *operands, transB=1))
    return net.case(net.op(use, dice.data(1, rows, shape[0]), weights))
