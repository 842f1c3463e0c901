"""ONNX's quantisation operators, and onnxruntime's on quantised weights."""

import ml_dtypes
import numpy as np
from helpers.case import Const
from helpers.models.onnx_nets import OnnxNet, onnx_op

from nnkit.support.arithmetic import ceil_div

MICROSOFT = {"domain": "com.microsoft"}


def scales(d, *shape, around=0.03):
    return np.asarray(around * d.rng.uniform(0.5, 2, shape), "float32")


def codes(d, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(d.rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def draw_quantize_and_dequantize(d):
    shape = d.ints(d.int(1, 3), 2, 9)
    axis, block = d.int(-len(shape), len(shape) - 1), d.int(2, 4)
    blocks = list(shape)
    blocks[axis] = ceil_div(shape[axis], block)
    grains = [([], {}), ([shape[axis]], {"axis": axis})]
    grains += [(blocks, {"axis": axis, "block_size": block})] * (len(shape) > 1)
    each, attrs = d.one(*grains)
    dtype = d.one("uint8", "int8", "int16", "uint16", ml_dtypes.int4, ml_dtypes.uint4)
    parameters = Const(scales(d, *each)), Const(codes(d, dtype, *each))
    net = OnnxNet()
    stored = net.op("QuantizeLinear", d.data(*shape), *parameters, **attrs)
    return net.case(net.op("DequantizeLinear", stored, *parameters, **attrs))


def draw_dynamic_quantize(d):
    x = d.data(*d.ints(d.int(0, 3), 1, 9)) + d.one(0, 0, 9, -9)
    return onnx_op("DynamicQuantizeLinear", np.asarray(x), outputs=3)


def side(d, shape, each=(), around=0.03):
    """Values, scale and zero point. All are uint8, which onnxruntime never saturates midway."""
    zero = np.full(each, d.int(100, 150), "uint8")
    return [d.weights(*shape, dtype="uint8"), Const(scales(d, *each, around=around)), Const(zero)]


def draw_qlinear_matmul(d):
    rows, depth, columns = d.int(1, 9), d.channels(), d.channels()
    a = side(d, [*d.ints(d.int(0, 2), 1, 3), rows, depth])
    b = side(d, [depth, columns], d.one([], [columns]))
    return onnx_op("QLinearMatMul", *a, *b, *side(d, [], around=0.5)[1:])


def draw_qlinear_conv(d):
    rank, groups, depth = d.one(1, 2, 2), d.one(1, 1, 2), d.int(1, 6)
    filters = groups * d.int(1, 5)
    x = side(d, [d.int(1, 2), depth * groups, *d.ints(rank, 3, 7)])
    w = side(d, [filters, depth, *d.ints(rank, 1, 3)], d.one([], [filters]))
    bias = d.one(None, Const(np.int32(d.ints(filters, -9000, 9000))))
    attrs = {"group": groups, "pads": d.ints(2 * rank, 0, 1), "strides": d.ints(rank, 1, 2)}
    return onnx_op("QLinearConv", *x, *w, *side(d, [], around=0.5)[1:], bias, **attrs)


def draw_matmul_n_bits(d):
    bits, block, depth, units = d.one(2, 4, 4, 8), d.one(16, 32), d.int(1, 100), d.channels()
    depth = d.one(depth, *[ceil_div(depth, 16) * 16] * 3)  # mostly whole words, which stay packed
    blocks = ceil_div(depth, block)
    weights = d.data(units, blocks, block * bits // 8, dtype="uint8")
    packed_zeros = Const(d.data(units, ceil_div(blocks * bits, 8), dtype="uint8"))
    zeros = d.one(None, packed_zeros, Const(d.data(units, blocks)) if bits == 4 else None)
    groups = None
    if (
        bits == 4 and zeros is not packed_zeros and not d.int(0, 3)
    ):  # onnxruntime would ignore those
        groups = Const(np.int32(d.ints(depth, 0, blocks - 1)))
    x, each = d.data(*d.ints(d.int(1, 2), 1, 4), depth), scales(d, units, blocks)
    operands = [Const(weights), Const(each), zeros, groups, d.one(None, Const(d.data(units)))]
    sizes = {"K": depth, "N": units, "bits": bits, "block_size": block}
    return onnx_op("MatMulNBits", x, *operands, **sizes, **MICROSOFT)


def draw_gather_block_quantized(d):
    dtype, shape = d.one("uint8", ml_dtypes.int4, ml_dtypes.uint4), d.ints(d.int(2, 3), 2, 40)
    picked, blocked, bits = d.int(0, len(shape) - 1), d.int(0, len(shape) - 1), 4
    if dtype == "uint8":
        picked, blocked, bits = 0, len(shape) - 1, d.one(2, 4, 8)
    per_byte = 8 // bits if dtype == "uint8" else 1
    blocks = [*shape[:-1], shape[-1] * per_byte]
    blocks[blocked] = ceil_div(blocks[blocked], 16)
    zeros = d.one(None, Const(codes(d, dtype, *blocks[:-1], ceil_div(blocks[-1], per_byte))))
    indices = d.rng.integers(-shape[picked] - 1, shape[picked] + 1, d.ints(d.int(1, 2), 1, 4))
    operands = [Const(codes(d, dtype, *shape)), indices, Const(scales(d, *blocks)), zeros]
    attrs = {"gather_axis": picked, "quantize_axis": blocked, "block_size": 16, "bits": bits}
    return onnx_op("GatherBlockQuantized", *operands, **attrs, **MICROSOFT)
