"""A block of a language model as generative exports write it, with symbolic sizes."""

import numpy as np
from onnx import TensorProto

from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet

HEADS, GROUPS, SIZE = 4, 2, 16
WIDTH = HEADS * SIZE


def decoder():
    rng, net = np.random.default_rng(0), OnnxNet()

    def contrib(op, *operands, **attrs):
        return net.op(op, *operands, domain="com.microsoft", **attrs)

    def dense(x, units):
        codes = Const(data(units, 2, 16, dtype="uint8", rng=rng))
        scales = Const(data(units, 2, rng=rng) / 50)
        return contrib("MatMulNBits", x, codes, scales, K=WIDTH, N=units, block_size=32)

    x = net.input(np.float32(0), shape=["batch", "new", WIDTH])
    mask = net.input(np.int64(0), shape=["batch", "total"])
    past = [net.input(np.float32(0), shape=["batch", GROUPS, "past", SIZE]) for _ in range(2)]
    lasts = net.op("Sub", net.op("ReduceSum", mask, const([1])), const(1))
    total = net.op("Gather", net.op("Shape", mask), const(1))
    lengths = [net.op("Cast", n, to=TensorProto.INT32) for n in (lasts, total)]
    gain, angles = Const(data(WIDTH, rng=rng)), data(80, SIZE // 2, rng=rng)
    joined = dense(net.op("SimplifiedLayerNormalization", x, gain), (HEADS + 2 * GROUPS) * SIZE)
    operands = [joined, None, None, *past, *lengths, Const(np.cos(angles)), Const(np.sin(angles))]
    attrs = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1}
    y, *present = contrib("GroupQueryAttention", *operands, outputs=3, **attrs)
    y = contrib("SkipSimplifiedLayerNormalization", dense(y, WIDTH), x, gain)
    return net.case(y, *present)
