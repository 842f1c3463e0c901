"""Quantisation crosses between ONNX and Circle with its scales, zero points and weights."""

import cases
import numpy as np
import onnx
import pytest
from helpers import oracles
from helpers.case import RNG, Const
from helpers.cli import DIGITS, ROOT, nnkit_command
from helpers.deployed import run_deployed, saved
from helpers.models.circle_nets import Q, circle_op
from helpers.models.onnx_nets import OnnxNet

import nnkit

IMAGES = next(iter(np.load(ROOT / "examples/held_out.npz").values()))[:24]


def normal(*shape):
    return (RNG.standard_normal(shape) * 0.4).astype(np.float32)


def residual_net():
    net = OnnxNet(17)
    x = net.input(IMAGES[:1], "image")
    y = net.op("Conv", x, Const(normal(4, 1, 3, 3)), Const(normal(4)), pads=[1] * 4)
    y = net.op("Relu", y)
    z = net.op("Conv", y, Const(normal(4, 1, 3, 3)), Const(normal(4)), pads=[1] * 4, group=4)
    y = net.op("Concat", net.op("Add", y, z), net.op("Mul", y, z), axis=1)
    y = net.op("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2])
    y = net.op("Flatten", net.op("GlobalAveragePool", net.op("LeakyRelu", y)))
    y = net.op("MatMul", y, Const(normal(8, 6)))
    y = net.op("Gemm", y, Const(normal(6, 5)), Const(normal(5)))
    return onnx.shape_inference.infer_shapes(net.model(net.op("Softmax", y)))


MODELS = {"digits": onnx.load(DIGITS), "residual": residual_net()}


def contents(path):
    """Each operator, with the type, quantisation and values of its quantised tensors."""
    return [
        (node.op, x.dtype, x.quant, x.constant and x.data.tobytes())
        for node in nnkit.load(path).graph.nodes
        for x in (*node.operands, *node.outputs)
        if x.quant
    ]


def float_operators(path):
    nodes = nnkit.load(path).graph.nodes
    return [node.op for node in nodes if any(y.dtype == np.float32 for y in node.outputs)]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip_through_onnx_changes_nothing(name, dtype, tmp_path):
    first, between, second = (tmp_path / file for file in ("a.tflite", "b.onnx", "c.tflite"))
    np.save(tmp_path / "samples.npy", IMAGES)
    source = saved(MODELS[name].SerializeToString(), tmp_path)
    nnkit.convert(source, first, dtype=dtype, calibrate=tmp_path / "samples.npy", verify=False)
    assert nnkit.convert(first, between).verification.by_layer
    assert nnkit.convert(between, second).verification.by_layer
    assert contents(second) == contents(first)
    before, after = (oracles.litert(path.read_bytes(), [IMAGES[:1]]) for path in (first, second))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("row", "is_at_risk"),
    [([64, 64, 127, -127], False), ([0, 127, 127, 0], False), ([0, 0, -65, -64], True)],
)
def test_a_note_tells_of_weights_on_which_onnxruntime_can_saturate(row, is_at_risk, tmp_path):
    x, weights = Q(np.full((1, 4), 127, np.int8), 1.0), Q(Const(np.int8([row, row])), 1.0)
    case = circle_op("FULLY_CONNECTED", x, weights, None, out=Q("int8", 200.0))
    (source := tmp_path / "a.tflite").write_bytes(case.model)
    result = nnkit_command("convert", source, tmp_path / "b.onnx")
    assert (result.code, "can saturate in 1 layer" in result.err) == (0, is_at_risk)


def test_the_note_on_saturation_counts_inner_layers(tmp_path):
    net, first = OnnxNet(), tmp_path / "a.tflite"
    y = net.input(samples := normal(1, 4))
    for _ in range(3):
        y = net.op("Relu", net.op("MatMul", y, Const(np.ones((4, 4), np.float32))))
    nnkit.convert(net.case(y).model, first, dtype="int8", calibrate=abs(samples), verify=False)
    assert "can saturate in 3 layers" in nnkit_command("convert", first, tmp_path / "b.onnx").err


@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QInt8", "QInt8", True), ("QUInt8", "QInt8", False), ("QUInt8", "QUInt8", False)],
)
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnxruntimes_own_quantisation_becomes_integer_operators(
    form, activations, weights, per_channel, tmp_path
):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = ({"image": image[None]} for image in IMAGES)

        def get_next(self):
            return next(self.feeds, None)

    plain, source, out = (tmp_path / file for file in ("a.onnx", "b.onnx", "c.tflite"))
    onnx.save(MODELS["residual"], plain)
    quantization.quantize_static(
        plain,
        source,
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
        reduce_range=True,  # or its own products saturate on some processors
    )
    assert nnkit.convert(source, out, inputs=[IMAGES[:1]]).verification.by_layer
    assert float_operators(out) == ["DEQUANTIZE"]
    expected = oracles.run(source.read_bytes(), [IMAGES[:1]])
    for run in (oracles.run, run_deployed):
        np.testing.assert_allclose(run(out.read_bytes(), [IMAGES[:1]]), expected, atol=0.02)


def pair(net, x, scale, zero=0, dtype=np.int8, **attrs):
    params = Const(np.float32(scale)), Const(np.array(zero, dtype))
    return net.op(
        "DequantizeLinear", net.op("QuantizeLinear", x, *params, **attrs), *params, **attrs
    )


def layer(net, filters, dtype=np.int8):
    x = pair(net, normal(1, 3, 5, 5), 0.01, 0, dtype)
    return pair(net, net.op("Conv", x, filters, Const(normal(4))), 0.02, 0, dtype)


def symmetric_weights(net):
    return layer(
        net, pair(net, Const(normal(4, 3, 3, 3)), [0.01, 0.02, 0.03, 0.04], [0] * 4, axis=0)
    )


def sixteen_bits(net):
    return layer(net, pair(net, Const(normal(4, 3, 3, 3)), 0.01), np.int16)


def a_bias_that_fills_int32(net):
    """onnxruntime writes these for filters that training has all but emptied."""
    scales = np.float32([1e-8, 0.01])
    filters = Const(np.full((2, 3, 1, 1), 100, np.int8))
    filters = net.op("DequantizeLinear", filters, Const(scales), axis=0)
    bias = Const(np.int32([2**31 - 9, 5]))
    bias = net.op("DequantizeLinear", bias, Const(scales * np.float32(0.01)), axis=0)
    return pair(net, net.op("Conv", pair(net, normal(1, 3, 5, 5), 0.01), filters, bias), 0.02)


def divided_by_a_number(net):
    x = pair(net, normal(2, 9) + 1, 0.02, 0, np.uint8)
    return pair(net, net.op("Div", x, Const(np.float32(-3))), 0.01, 200, np.uint8)


def weights_with_a_zero_point(net):
    return layer(net, pair(net, Const(normal(4, 3, 3, 3)), 0.01, 9))


def scales_by_input_channel(net):
    return layer(net, pair(net, Const(normal(4, 3, 3, 3)), [0.01, 0.02, 0.03], [0] * 3, axis=1))


def sixteen_bits_with_a_zero_point(net):
    return pair(net, net.op("Tanh", pair(net, normal(2, 9), 0.01, 7, np.int16)), 0.01, 7, np.int16)


def finer_than_the_kernel(net):
    return pair(net, net.op("Sigmoid", pair(net, normal(2, 9), 0.01)), 0.003, 0, np.uint8)


def two_readings_of_one_tensor(net):
    stored = net.op("QuantizeLinear", normal(2, 9), Const(np.float32(0.01)), Const(np.int8(0)))
    sides = [net.op("DequantizeLinear", stored, Const(np.float32(s))) for s in (0.01, 0.03)]
    return pair(net, net.op("Add", *sides), 0.04)


@pytest.mark.parametrize(
    ("build", "operator", "is_integer"),
    [
        (symmetric_weights, "CONV_2D", True),
        (sixteen_bits, "CONV_2D", True),
        (a_bias_that_fills_int32, "CONV_2D", True),
        (divided_by_a_number, "MUL", True),
        (weights_with_a_zero_point, "CONV_2D", False),
        (scales_by_input_channel, "CONV_2D", False),
        (sixteen_bits_with_a_zero_point, "TANH", False),
        (finer_than_the_kernel, "LOGISTIC", True),
        (two_readings_of_one_tensor, "ADD", False),
    ],
)
def test_only_what_no_integer_kernel_computes_stays_float(build, operator, is_integer, tmp_path):
    net, out = OnnxNet(), tmp_path / "net.tflite"
    case = net.case(build(net))
    assert operator in nnkit.convert(saved(case.model, tmp_path), out, inputs=case.inputs).operators
    assert (operator not in float_operators(out)) == is_integer
    found, expected = (oracles.run(model, case.inputs) for model in (out.read_bytes(), case.model))
    np.testing.assert_allclose(found, expected, atol=0.0201 if is_integer else 1e-6)


@pytest.mark.parametrize("row", ["QLinearConv, channels last", "QGemm", "QGemm to floats"])
def test_operands_that_are_left_out_or_shared_convert(row, tmp_path):
    case, out = cases.table()[f"microsoft: {row}"], tmp_path / "out.tflite"
    nnkit.convert(saved(case.model, tmp_path), out, inputs=case.inputs)
    (found,) = oracles.litert(out.read_bytes(), case.inputs)
    (wanted,) = oracles.onnxruntime(case.model, case.inputs)
    step = 1 if wanted.dtype.kind in "iu" else 1e-4
    np.testing.assert_allclose(found.astype(float), wanted, rtol=0, atol=step)
