"""A file that LiteRT runs is valid, however odd, and one that LiteRT refuses does not pass."""

import numpy as np
import pytest
from helpers import oracles
from helpers.case import Const, assert_same, const, data
from helpers.models.circle_nets import VALID, CircleNet, Q, circle_op
from helpers.models.circle_tflite import packed
from helpers.models.onnx_nets import onnx_op

import nnkit

IMAGE = data(1, 4, 4, 3, dtype="int8")
STRIDES = {"strideH": 1, "strideW": 1}
POOL = {"options": "Pool2DOptions", "filterHeight": 2, "filterWidth": 2, **STRIDES}
OUT = Q("int8", 0.2, 3)


def ints(*values):
    return const(values, "int32")


def layer(name, scales, bias_scales=None, x=None, bias_shape=(3,)):
    """A layer of three channels. By default its input is int8, and its bias has the right scale."""
    x = Q(IMAGE, 0.05, -2) if x is None else x
    shape, axis, options = {
        "CONV_2D": ((3, 1, 1, 3), 0, {"options": "Conv2DOptions", **STRIDES}),
        "DEPTHWISE_CONV_2D": ((1, 2, 2, 3), 3, {"options": "DepthwiseConv2DOptions", **STRIDES}),
        "FULLY_CONNECTED": ((3, 3), 0, {"options": "FullyConnectedOptions"}),
    }[name]
    weights = Q(Const(data(*shape, dtype="int8")), scales, 0, axis)
    if not isinstance(x, Q):
        return circle_op(name, x, weights, Const(data(3)), **options)
    values = Const(np.int32([300, 50, -200]).reshape(bias_shape))
    bias = Q(values, np.multiply(scales, 0.05) if bias_scales is None else bias_scales)
    return circle_op(name, x, weights, bias, out=OUT, **options)


def sizes_with_scales():
    net, size = CircleNet(), Q("int32", 0)
    x = net.operand(data(2, 3))
    shape = net.op("SHAPE", x, out=size, options="ShapeOptions", outType=2)
    doubled = net.op("ADD", shape, Q(ints(1, 2), 0.5), out=size, options="AddOptions")
    return net.case(net.op("FILL", doubled, const(7, "f")))


def stale_float_sum():
    net = CircleNet()
    x = net.operand(Q(IMAGE, 0.1))
    twice = net.op("ADD", x, x, out=Q("float32", 0.2), options="AddOptions")
    return net.case(net.op("ADD", twice, x, out=OUT, options="AddOptions"))


def unused_tensor():
    net = CircleNet()
    net.tensor(Q("int8", 0, 500), [2])
    return net.case(net.op("NEG", data(3)))


DEAD, TABLE = [0.01, 0, 0.02], Const(data(3, 4, dtype="int8"))
ODD = {
    **{
        f"{name}, a dead channel": layer(name, DEAD)
        for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    },
    "a dead channel, on floats": layer("FULLY_CONNECTED", DEAD, x=data(2, 3)),
    "a dead channel of a convolution, on floats": layer("CONV_2D", DEAD, x=data(1, 2, 2, 3)),
    "a negative scale": layer("CONV_2D", [0.01, -0.01, 0.02]),
    "a negative scale of a matmul": layer("FULLY_CONNECTED", [0.01, -0.01, 0.02]),
    "a bias with another scale": layer("CONV_2D", [0.01, 0.03, 0.02], [1, 1, 1]),
    "a bias with the scale 0": layer("FULLY_CONNECTED", [0.01, 0.03, 0.02], 0),
    "a bias of rank 4": layer("CONV_2D", 0.01, bias_shape=(1, 1, 1, 3)),
    "a dead row of a table": circle_op("EMBEDDING_LOOKUP", np.int32([2, 1]), Q(TABLE, DEAD)),
    "DEQUANTIZE of a dead channel": circle_op("DEQUANTIZE", Q(TABLE, DEAD)),
    "a constant with the scale 0": circle_op(
        "MUL", Q(TABLE.value, 0.1), Q(TABLE, 0), out=OUT, options="MulOptions"
    ),
    "moved values with the scale 0": circle_op(
        "TRANSPOSE", Q(IMAGE, 0), ints(3, 1, 2, 0), out=Q("int8", 0)
    ),
    "a zero point of 128": circle_op("DEQUANTIZE", Q(IMAGE, 0.1, 128)),
    "an output's zero point of 128": circle_op("QUANTIZE", data(9) - 5, out=Q("int8", 0.1, 128)),
    "axes with a scale": circle_op(
        "MEAN", data(2, 3), Q(ints(1), 1), options="ReducerOptions", keepDims=False
    ),
    "sizes with scales": sizes_with_scales(),
    "a bound with no scale": circle_op("MAXIMUM", Q(IMAGE, 0.2, 3), const(5, "int8"), out=OUT),
    "a pool into another scale": circle_op("MAX_POOL_2D", Q(IMAGE, 0.5), out=OUT, **POOL),
    "a sum that is declared float32": stale_float_sum(),
    "an unused tensor": unused_tensor(),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_quantization_runs_as_in_litert(name, backend):
    assert nnkit.validate(ODD[name].model).ok
    assert_same(ODD[name].run(backend), ODD[name].answer())


@pytest.mark.parametrize("name", ODD)
def test_odd_quantization_converts(name, tmp_path):
    case, ends = ODD[name], [y.name for y in ODD[name].load().outputs]
    (expected,) = case.answer()
    nnkit.convert(case.model, tmp_path / "out.tflite", until=ends, inputs=case.inputs)
    assert_same(oracles.run((tmp_path / "out.tflite").read_bytes(), case.inputs), [expected])
    nnkit.convert(case.model, tmp_path / "out.onnx", inputs=case.inputs)
    (found,) = oracles.run((tmp_path / "out.onnx").read_bytes(), case.inputs)
    one_step = 1 if expected.dtype.kind == "i" else 1e-5  # ONNX rounds in its own way
    np.testing.assert_allclose(found.astype(float), expected, atol=one_step)


def test_a_scale_of_0_is_a_warning_that_names_the_tensor():
    faults = nnkit.validate(ODD["CONV_2D, a dead channel"].model).faults
    assert [(f.severity, f.code, f.message) for f in faults] == [
        ("warning", "odd-quantization", f'tensor "{name}" has the scale 0') for name in ("t1", "t2")
    ]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_plain_integers_are_resized_and_averaged_as_in_litert(dtype, backend, tmp_path):
    x = data(1, 4, 4, 3, dtype=dtype)
    for case in (
        circle_op("RESIZE_BILINEAR", x, ints(8, 9), out=dtype, options="ResizeBilinearOptions"),
        circle_op("AVERAGE_POOL_2D", x, out=dtype, **POOL),
        circle_op("AVERAGE_POOL_2D", Q(x, 0.2, 3), out=dtype, **POOL),
    ):
        assert_same(case.run(backend), case.answer())
        nnkit.convert(case.model, tmp_path / "out.onnx")


def test_gather_widens_int4(backend):
    net, codes = CircleNet(), [[1, 2, 3, 7], [-1, -8, 5, 6]]
    table = net.tensor(Q("int4", 0.1), (2, 4), buffer=net.buffer(packed(codes, "int4")))
    case = net.case(net.op("GATHER", table, np.int32([1, 0]), out=Q("int8", 0.1)))
    assert case.run(backend)[0].tolist() == case.answer()[0].tolist() == codes[::-1]


def test_a_dynamic_range_matmul_takes_float16(backend):
    x, weights = np.float16([[127, 2]]), Q(const([[1, 2], [3, -4]], "int8"), 0.5)
    case = circle_op("FULLY_CONNECTED", x, weights, const([1, 0], "float16"), out="float16")
    assert_same(case.run(backend), [np.float16([[66.5, 186.5]])])


MEANINGLESS = {
    "an output's scale of 0": circle_op("QUANTIZE", data(3), out=Q("int8", 0)),
    "weights with the scale NaN": layer("CONV_2D", [0.1, np.nan, 0.1]),
    "a negative scale of an addend": circle_op("ADD", Q(TABLE.value, 0.1), Q(TABLE, -1), out=OUT),
}


@pytest.mark.parametrize("name", MEANINGLESS)
def test_a_scale_that_leaves_no_meaning_is_an_error(name):
    assert {fault.code for fault in nnkit.validate(MEANINGLESS[name].model).errors} == {
        "quantization"
    }


def mirror(mode, width):
    widths = const([[0, 0], [1, width]], "int32")
    return circle_op("MIRROR_PAD", data(1, 3), widths, options="MirrorPadOptions", mode=mode)


@pytest.mark.parametrize(("mode", "widest"), [(0, 2), (1, 3)], ids=["REFLECT", "SYMMETRIC"])
def test_a_mirror_reaches_no_further_than_its_input(mode, widest):
    fitting = mirror(mode, widest)
    assert not nnkit.validate(fitting.model).faults
    assert [f.code for f in nnkit.validate(mirror(mode, widest + 1).model).errors] == [
        "operand-value"
    ]


def test_onnx_s_reflection_is_warned_of():
    def codes(width):
        case = onnx_op("Pad", data(2, 3), const([0, width, 0, 0]), mode="reflect")
        return [fault.code for fault in nnkit.validate(case.model).faults]

    assert (codes(2), codes(3)) == ([], ["runtimes-disagree"])


SHORT, X = Q(data(4, dtype="int16"), 0.1, 5), data(2, 3, 4)
UP = {"options": "TransposeConvOptions", "padding": VALID, **STRIDES}
REFUSED_BY_LITERT = {
    "broadcasts its inputs": circle_op("ADD_N", X, data(4)),
    "at rank 2": circle_op("EMBEDDING_LOOKUP", np.int32([[1]]), Const(data(3, 2))),
    "at rank 6": circle_op("BATCH_MATMUL", data(1, 1, 1, 1, 2, 2), data(2, 2)),
    "as int64": circle_op("SUM", X, const([1]), options="ReducerOptions"),
    "gives more than the shape": circle_op("BROADCAST_TO", X, ints(2, 1, 4), version=2),
    "no power of two": circle_op("RFFT2D", X, ints(2, 6), out="complex64"),
    "not adjacent": circle_op("REVERSE_V2", X, ints(0, 2)),
    "does not follow from": circle_op(
        "TRANSPOSE_CONV", ints(1, 9, 9, 1), Const(data(1, 2, 2, 1)), data(1, 3, 3, 1), **UP
    ),
    "int16 with a zero point": circle_op("RELU", SHORT, out=Q("int16", 0.1)),
    "changes the scale": circle_op(
        "REDUCE_MAX", Q(IMAGE, 0.1), ints(1), out=OUT, options="ReducerOptions"
    ),
    "int8 with no scale": circle_op("ABS", IMAGE, out="int8"),
    "fused RELU": circle_op(
        "L2_NORMALIZATION", X, options="L2NormOptions", fusedActivationFunction=1
    ),
}


@pytest.mark.parametrize("words", REFUSED_BY_LITERT)
def test_what_litert_refuses_is_warned_of(words):
    case = REFUSED_BY_LITERT[words]
    with pytest.raises((RuntimeError, ValueError)):
        case.answer()
    (fault,) = nnkit.validate(case.model).faults
    assert (fault.severity, fault.code) == ("warning", "runtimes-disagree")
    assert words in fault.message
