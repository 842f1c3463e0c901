"""The operators that onnxruntime adds to ONNX, against onnxruntime."""

import numpy as np
from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet, onnx_op


def contrib(op, *operands, **attrs):
    net = OnnxNet()
    return net.case(*net.op(op, *operands, domain="com.microsoft", **{"outputs": 1, **attrs}))


def like(case, other):
    """For a form that onnxruntime's CPU kernels lack: its answer to an equivalent one."""
    return case.gives(*other.answer())


def n_bits(*operands):
    return contrib("MatMulNBits", *operands, K=32, N=3, block_size=16)


def weights(*shape, dtype="float32"):
    return Const(data(*shape, dtype=dtype))


def params(scale, zero, dtype="uint8"):
    return const(scale, "float32"), const(zero, dtype)


def stored(*shape, scale=0.031, zero=120, dtype="uint8"):
    return data(*shape, dtype=dtype), *params(scale, zero, dtype)


def skipping(op, *operands):
    """With the sum as a second output, and no statistics between them."""
    net = OnnxNet()
    y, _, _, total = net.op(op, *operands, outputs=4, epsilon=1e-3, domain="com.microsoft")
    net.nodes[0].output[1:3] = ["", ""]
    return net.case(y, total)


def dynamic_lstm(direction, dtype, *columns):
    count = 2 if direction == "bidirectional" else 1
    scale = const(np.abs(data(count, *columns)) / 300 + 0.001, "float32")
    zero = const(np.full((count, *columns), 0 if dtype == "int8" else 120), dtype)
    codes = [Const(data(count, rows, 12, dtype=dtype) // 2) for rows in (5, 3)]
    state = [weights(count, 24), None, data(count, 2, 3), data(count, 2, 3), None]
    operands = [data(4, 2, 5), *codes, *state, scale, zero, scale, zero]
    return contrib("DynamicQuantizeLSTM", *operands, hidden_size=3, direction=direction, outputs=3)


x, row, image = data(2, 3, 10), weights(10), data(2, 4, 6, 5)
ids, segments = np.int32([[4, 0, 8], [1, 1, 7]]), np.int32([[0, 0, 1], [0, 1, 1]])
mask, tables = np.int32([[1, 1, 0], [1, 0, 0]]), [weights(rows, 10) for rows in (9, 5, 2)]
by_column, matrix = const(np.linspace(0.01, 0.03, 6), "float32"), weights(10, 6, dtype="uint8")
filters, left = weights(3, 4, 3, 3), stored(2, 3, 10)
gemm = [*stored(4, 10), weights(6, 10, dtype="uint8"), by_column, const([128] * 6, "uint8")]
signed = stored(3, 10, zero=-9, dtype="int8")
four_bits = (
    data(2, 32),
    weights(3, 2, 8, dtype="uint8"),
    weights(3, 2),
    weights(3, 1, dtype="uint8"),
)
packed = data(2, 3, 2, 3, 4)
parts = [packed[:, :, :, n].reshape(2, 3, 8) for n in range(3)]
unpacked = contrib("MultiHeadAttention", *parts, num_heads=2)
addend = const([900, -4000, 0, 17, 2500, -1], "int32")

CASES = {
    "Gelu": contrib("Gelu", x),
    "BiasGelu": contrib("BiasGelu", x, row),
    "FastGelu": contrib("FastGelu", x),
    "FastGelu with a bias": contrib("FastGelu", x, row),
    "QuickGelu": contrib("QuickGelu", x),
    "QuickGelu as SiLU": contrib("QuickGelu", x, alpha=1.0),
    "LayerNormalization before ONNX had it": onnx_op("LayerNormalization", x, row, row, opset=11),
    "SimplifiedLayerNormalization": onnx_op(
        "SimplifiedLayerNormalization", x, weights(3, 10), axis=1, epsilon=0.1
    ),
    "SkipLayerNormalization": contrib("SkipLayerNormalization", x, data(3, 10), row),
    "SkipLayerNormalization, float16": contrib(
        "SkipLayerNormalization", *data(2, 2, 3, 10, dtype="float16"), weights(10, dtype="float16")
    ),
    "SkipLayerNormalization with its sum": skipping(
        "SkipLayerNormalization", x, data(1, 3, 10), row, weights(10), weights(10)
    ),
    "SkipLayerNormalization with its statistics": contrib(
        "SkipLayerNormalization", x, data(2, 3, 10), row, outputs=4
    ),
    "SkipSimplifiedLayerNormalization": skipping(
        "SkipSimplifiedLayerNormalization", x, data(2, 3, 10), row, weights(10)
    ),
    "EmbedLayerNormalization": contrib(
        "EmbedLayerNormalization", ids, segments, *tables, row, weights(10), mask, outputs=3
    ),
    "EmbedLayerNormalization with positions": contrib(
        "EmbedLayerNormalization",
        *(ids, None, *tables[:2], None, row, row, None, np.int32([[4, 2, 3]])),
        outputs=2,
    ),
    "Attention, padded on the left": contrib(
        "Attention", x / 3, weights(10, 12), weights(12), np.int32([3, 2, 1, 0]), num_heads=2
    ),
    "FusedMatMul": contrib("FusedMatMul", x, data(3, 4), transA=1, alpha=0.5),
    "FusedMatMul of a vector": contrib("FusedMatMul", data(10), x, transA=1, transB=1),
    "FusedMatMul, batch in the middle": contrib(
        "FusedMatMul", data(4, 2, 3, 5), data(6, 2, 3, 5), transBatchA=1, transBatchB=1, transB=1
    ),
    "FusedConv with a sum": contrib(
        "FusedConv", image, filters, weights(3), data(2, 3, 4, 3), activation="Relu"
    ),
    "FusedConv with Clip": contrib(
        "FusedConv", image, filters, activation="Clip", activation_params=[-1.0, 6.0], pads=[1] * 4
    ),
    "FusedConv with HardSigmoid": contrib(
        "FusedConv", image, filters, activation="HardSigmoid", activation_params=[0.1, 0.4]
    ),
    "FusedGemm": contrib(
        "FusedGemm", x[0], weights(4, 10), transB=1, activation="LeakyRelu", activation_alpha=0.2
    ),
    "QuantizeLinear to int16": contrib("QuantizeLinear", x, *params(1e-4, 9, "int16")),
    "DequantizeLinear by axis": contrib(
        "DequantizeLinear", data(2, 6, dtype="uint16"), by_column, axis=1
    ),
    "DynamicQuantizeMatMul": contrib(
        "DynamicQuantizeMatMul", x, matrix, by_column, const([128] * 6, "uint8"), weights(6)
    ),
    "MatMulIntegerToFloat": contrib(
        "MatMulIntegerToFloat", left[0], matrix, left[1], by_column, left[2], None, weights(6)
    ),
    "QAttention": contrib(
        "QAttention",
        *(left[0], matrix, weights(6), left[1], const(0.002, "float32"), mask, left[2]),
        const(128, "uint8"),
        num_heads=2,
    ),
    "QGemm": contrib("QGemm", *gemm, addend, *params(0.13, 127), transB=1, alpha=0.7),
    "QGemm to floats": contrib("QGemm", *gemm, transB=1),
    "QLinearAdd": contrib("QLinearAdd", *left, *stored(10, scale=0.0173), *params(0.0437, 99)),
    "QLinearMul": contrib("QLinearMul", *signed, *signed, *params(0.0937, -100, "int8")),
    "QLinearSigmoid without zero points": like(
        contrib("QLinearSigmoid", *signed[:2], None, const(0.0093, "float32")),
        contrib("QLinearSigmoid", *signed[:2], const(0, "int8"), *params(0.0093, 0, "int8")),
    ),
    "MatMulNBits, packed zero points by g_idx": like(
        n_bits(*four_bits, const(np.arange(32) // 16, "int32")), n_bits(*four_bits)
    ),
    "MatMulNBits, float16": n_bits(
        data(2, 32, dtype="float16"), four_bits[1], weights(3, 2, dtype="float16")
    ),
    "MatMulNBits, empty weights": n_bits(
        four_bits[0], weights(0, 2, 8, dtype="uint8"), weights(0), None, None, weights(3)
    ),
    "MultiHeadAttention, packed query": like(
        contrib("MultiHeadAttention", packed, num_heads=2), unpacked
    ),
    "MultiHeadAttention, packed key": like(
        contrib("MultiHeadAttention", parts[0], packed[:, :, :, 1:], num_heads=2), unpacked
    ),
    "GroupQueryAttention, not causal": contrib(
        "GroupQueryAttention",
        *(*data(3, 2, 3, 16), None, None, np.int32([2, 1]), np.array(3, "int32")),
        outputs=3,
        num_heads=2,
        kv_num_heads=2,
        causal=0,
    ),
    "QEmbedLayerNormalization": contrib(
        "QEmbedLayerNormalization",
        *(
            ids,
            segments,
            *(weights(*shape, 10, dtype="uint8") for shape in ([9], [5], [2], [], [])),
        ),
        *(mask, *(const(0.01 * n, "float32") for n in range(1, 6))),
        *(const(120 + n, "uint8") for n in range(5)),
        outputs=2,
    ),
    "DynamicQuantizeLSTM": dynamic_lstm("reverse", "uint8"),
    "DynamicQuantizeLSTM, by column": dynamic_lstm("bidirectional", "int8", 12),
    "QLinearSigmoid": contrib("QLinearSigmoid", *left, *params(1 / 256, 0)),
    "QLinearLeakyRelu": contrib("QLinearLeakyRelu", *left, *params(0.0213, 40), alpha=0.2),
    "QLinearSoftmax": contrib("QLinearSoftmax", *left, *params(1 / 256, 0), axis=1, opset=13),
    "QLinearGlobalAveragePool": contrib(
        "QLinearGlobalAveragePool", *stored(2, 4, 5, 3), *params(0.0113, 111), channels_last=1
    ),
    "QLinearAveragePool": contrib(
        "QLinearAveragePool",
        *(*stored(1, 2, 6, 5), *params(0.0273, 111)),
        kernel_shape=[3, 2],
        pads=[1, 0, 1, 1],
    ),
    "QLinearConcat": contrib(
        "QLinearConcat", *params(0.031, 120), *left, *stored(2, 1, 10, scale=0.0173), axis=1
    ),
    "QLinearWhere": contrib(
        "QLinearWhere", data(10, dtype=bool), *left, *stored(10, scale=0.0173), *params(0.0273, 99)
    ),
    "QLinearConv, channels last": contrib(
        "QLinearConv",
        *(*stored(1, 5, 5, 2), weights(6, 2, 3, 3, dtype="uint8"), by_column, const(128, "uint8")),
        *(*params(0.3, 120), addend),
        channels_last=1,
    ),
    "NhwcMaxPool": contrib("NhwcMaxPool", data(1, 5, 6, 3, dtype="uint8"), kernel_shape=[2, 3]),
}
