"""Faulty and unsupported uses of the quantisation and attention operators are refused in words."""

import numpy as np
import pytest
from helpers.case import const, data
from helpers.models.onnx_nets import onnx_op

from nnkit.support.errors import InvalidModel, Unsupported, UsageError


def contrib(op, *operands, **attrs):
    return onnx_op(op, *operands, domain="com.microsoft", **attrs)


def grouped(last, total, past=2, **attrs):
    operands = [*data(3, 1, 1, 16), *data(2, 1, 1, past, 16), np.int32([last]), np.int32([total])]
    return contrib("GroupQueryAttention", *operands, num_heads=1, kv_num_heads=1, **attrs)


x, heads, scales = data(2, 3, 8), data(2, 4, 3, 8), np.ones(4, "float32")
codes, one = data(3, 2, 8, dtype="uint8"), const(1, "float32")

INVALID = {
    "the scale is [4]; it must be [3]": onnx_op("QuantizeLinear", x, scales),
    "it must be [2,3,2]": onnx_op("QuantizeLinear", x, x, axis=2, block_size=5),
    "output_dtype is int8 and the zero point uint8": onnx_op(
        "QuantizeLinear", x, one, const(0, "uint8"), output_dtype=3
    ),
    "float32 has 32 bits and int8 has 8": onnx_op("BitCast", x, to=3, opset=26),
    "either bits, or both radix and group_size": onnx_op("Pack", codes, radix=3, opset=29),
    "a row has 8 words, and 3 codes take 2": onnx_op("Unpack", codes, const(3), bits=4, opset=29),
    "the data is [8]; it must be [18]": onnx_op(
        "DequantizePacked", codes[0, 0], format="gguf:q4_0", shape=[32], opset=29
    ),
    "does not give the number of heads": onnx_op("Attention", x, x, x, opset=23),
    "4 heads do not divide among the key's 3": onnx_op(
        "Attention", heads, heads[:, :3], heads[:, :3], opset=23
    ),
    "does not broadcast to [2,4,3,3]": onnx_op("Attention", *[heads] * 3, data(3, 5), opset=23),
    "the tables rotate 6 features, and must 8": onnx_op(
        "RotaryEmbedding", heads, *data(2, 2, 3, 3), opset=23
    ),
    "the update is 3 long, and the cache 2": onnx_op("TensorScatter", x[:, :2], x, opset=24),
    "8 features, which do not make 3 heads": contrib("MultiHeadAttention", x, x, x, num_heads=3),
    'lacks its required attribute "num_heads"': contrib("MultiHeadAttention", x, x, x),
    '"num_heads" must be of type INT': contrib("MultiHeadAttention", x, x, x, num_heads=2.0),
    'unknown attribute "approximate"': contrib("Gelu", x, approximate="tanh"),
    "leaves out its input gamma": contrib("SkipLayerNormalization", x, x, None, x[0, 0]),
    "scales has 4 elements, and the attributes imply 6": contrib(
        "MatMulNBits", data(1, 32), codes, scales, K=32, N=3, block_size=16
    ),
}

UNSUPPORTED = {
    "with sliding_window_cache set": grouped(2, 3, sliding_window_cache=1),
    "with past_sequence_length": contrib(
        "MultiHeadAttention", x, x, x, *[None] * 5, np.int32([0]), num_heads=2
    ),
    'with the activation "Exp"': contrib("FusedGemm", x[0], x[0], transB=1, activation="Exp"),
    "with the format gguf:iq2_xs": onnx_op(
        "DequantizePacked", data(74, dtype="uint8"), format="gguf:iq2_xs", shape=[256], opset=29
    ),
}

BAD_VALUES = {
    "a write past the cache": onnx_op("TensorScatter", x, x[:, :2], np.int64([0, 2]), opset=24),
    "a position past the table": onnx_op(
        "RotaryEmbedding", heads, *data(2, 5, 4), np.int64([[0, 1, 5]] * 2), opset=23
    ),
    "a length past the total": grouped(3, 3),
    "a past longer than the cache": grouped(4, 5),
}


@pytest.mark.parametrize(
    ("words", "case", "error"),
    [(*row, InvalidModel) for row in INVALID.items()]
    + [(*row, Unsupported) for row in UNSUPPORTED.items()],
    ids=[*INVALID, *UNSUPPORTED],
)
def test_the_message_names_the_fault(words, case, error):
    with pytest.raises(error) as raised:
        case.run("ref")
    assert words in str(raised.value)


@pytest.mark.parametrize("name", BAD_VALUES)
def test_positions_are_checked_when_the_model_runs(name, backend):
    with pytest.raises(UsageError, match="out of range"):
        BAD_VALUES[name].run(backend)


def test_a_text_that_is_no_number():
    with pytest.raises(UsageError, match='cannot read "seven" as a number'):
        onnx_op("Cast", np.array(["7", "seven"], object), to=1).run("ref")
