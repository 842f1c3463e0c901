"""Look-up tables, sums of stored integers and linear additions: where they apply, and where not."""

import numpy as np
import pytest
from helpers.case import RNG, Const, assert_same, const, data
from helpers.launches import kernels, launches, operators
from helpers.models.circle_nets import CircleNet, Q, circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op

import nnkit


def every(dtype):
    return np.arange(256).astype(dtype).reshape(4, 64)


def qdq(function, source="int8", result="int8", scale=0.04):
    """`function(net, real)` between a DequantizeLinear and a QuantizeLinear."""
    net = OnnxNet()
    real = net.op("DequantizeLinear", every(source), const(scale, "float32"), const(9, source))
    y = function(net, real)
    return net.case(net.op("QuantizeLinear", y, const(0.02, "float32"), const(20, result)))


def silu(net, x):
    return net.op("Mul", x, net.op("Sigmoid", x))


def assert_is_one_table(case, backend):
    assert operators(case) == ["LookUp"]
    assert_same(case.run(backend), case.run("ref"))


@pytest.mark.parametrize("source", ["int8", "uint8"])
@pytest.mark.parametrize("result", ["int8", "uint8"])
def test_a_qdq_chain_is_one_table(compiled_backend, source, result):
    assert_is_one_table(qdq(silu, source, result), compiled_backend)


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "HARD_SWISH", "ABS", "QUANTIZE"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_function_is_one_table(compiled_backend, name, dtype):
    case = circle_op(name, Q(every(dtype), 0.05, 7), out=Q(dtype, 1 / 128, 3))
    assert_is_one_table(case, compiled_backend)


def test_quantized_functions_in_a_row_are_one_table(compiled_backend):
    net = CircleNet()
    x = net.operand(Q(every("int8"), 0.05, 7))
    gate = net.op("LOGISTIC", x, out=Q("int8", 1 / 256, -128))
    y = net.op("MUL", x, gate, out=Q("int8", 0.03, -100), options="MulOptions")
    assert_is_one_table(net.case(y), compiled_backend)


def test_no_value_of_a_table_is_in_a_kernel():
    (first,), (second,) = (launches(qdq(silu, scale=scale)) for scale in (0.04, 0.07))
    assert first.kernel == second.kernel


@pytest.mark.parametrize("channels", [3, 8, 37])
def test_a_table_is_a_convolutions_epilogue(compiled_backend, channels):
    net = CircleNet()
    x = Q(data(1, 5, 7, 6, dtype="int8"), 0.05, 3)
    weights = Q(Const(data(channels, 1, 1, 6, dtype="int8")), 0.004)
    bias = Q(Const(np.zeros(channels, "int32")), 0.05 * 0.004)
    options = {"options": "Conv2DOptions", "strideW": 1, "strideH": 1}
    y = net.op("CONV_2D", x, weights, bias, out=Q("int8", 0.04, -4), **options)
    y = net.op("HARD_SWISH", y, out=Q("int8", 0.02, -100))
    case = net.case(net.op("DEQUANTIZE", y))
    assert kernels(case)[-1] == "matmul" and "LookUp" in operators(case)
    assert_same(case.run(compiled_backend), case.run("ref"))


NO_TABLES = {
    "a constant for each channel": lambda net, x: net.op("Mul", x, Const(data(64))),
    "a constant that adds an axis": lambda net, x: net.op("Mul", x, Const(data(1, 1, 1))),
    "a scalar that is fed": lambda net, x: net.op("Mul", x, np.array(0.5, "float32")),
    "a second tensor": lambda net, x: net.op(
        "Add", x, net.op("DequantizeLinear", every("int8")[::-1], const(0.5, "float32"))
    ),
    "a function of a row": lambda net, x: net.op("Sub", x, net.op("ReduceMax", x, const([1]))),
}


@pytest.mark.parametrize("name", NO_TABLES)
def test_other_chains_are_computed(name):
    case = qdq(NO_TABLES[name])
    assert "LookUp" not in operators(case)
    assert_same(case.run("cpu"), case.run("ref"))


def test_cheap_arithmetic_is_computed():
    assert "LookUp" not in operators(onnx_op("Max", every("int8"), const(3, "int8")))


def test_a_result_within_the_chain_is_still_given(compiled_backend):
    net = OnnxNet()
    real = net.op("Tanh", net.op("DequantizeLinear", every("uint8"), const(0.01, "float32")))
    case = net.case(real, net.op("QuantizeLinear", real, const(0.005, "float32")))
    assert_same(case.run(compiled_backend), case.run("ref"))


def test_a_gather_that_can_miss_its_table_is_still_checked():
    with pytest.raises(nnkit.UsageError, match="index out of range"):
        table = Const(data(256, dtype="int8"))
        circle_op("GATHER", table, every("int8"), out="int8", options="GatherOptions").run("cpu")


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [1, 2], [0, 1, 2]])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_quantized_mean_is_one_kernel(compiled_backend, dtype, axes):
    x = Q(data(3, 21, 19, dtype=dtype), 0.05, 0 if dtype == "int16" else 11)
    case = circle_op("MEAN", x, const(axes, "int32"), out=Q(dtype, 0.02), options="ReducerOptions")
    assert kernels(case)[-1] == "centered_sum"
    assert_same(case.run(compiled_backend), case.run("ref"))


def every_sum(name, dtype, scales, zeros):
    values = every(dtype).ravel()
    a, b, out = map(Q, (values[:, None], values[None], dtype), scales, zeros)
    return circle_op(name, a, b, out=out, options=f"{name.title()}Options")


def is_linear(case):
    return not {"Rescale", "DoubledHighProduct", "HighProduct"} & set(operators(case))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_most_sums_take_the_linear_form_and_all_are_exact(compiled_backend, name, dtype):
    cases = [
        every_sum(name, dtype, RNG.uniform(0.01, 0.1, 3), data(3, dtype=dtype).tolist())
        for _ in range(30)
    ]
    for case in cases:
        assert_same(case.run(compiled_backend), case.run("ref"))
    assert sum(map(is_linear, cases)) > len(cases) / 2


@pytest.mark.parametrize(
    ("scales", "linear"),
    [
        ((0.5, 0.5, 1), True),
        ((0.5, 0.25, 1), False),
        ((0.1, 0.3, 0.2), False),
        ((1, 1e-6, 1), True),
        ((1, 1, 1e-3), True),
        ((1e-4, 1e-4, 1), True),
    ],
)
def test_sums_with_ties_or_scales_far_apart_are_exact(compiled_backend, scales, linear):
    case = every_sum("ADD", "int8", scales, (0, 5, -3))
    assert is_linear(case) == linear
    assert_same(case.run(compiled_backend), case.run("ref"))
