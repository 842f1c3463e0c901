"""QDQ layers compute in integers, and give what onnxruntime's integer kernels do."""

import numpy as np
import pytest
from draws import Dice
from helpers.case import Const, assert_same, const, data
from helpers.launches import operators, optimized
from helpers.models.onnx_nets import OnnxNet

from nnkit.passes.qdq_to_integer import qdq_to_integer
from nnkit.validation.validate import check


def params(scale, zero, dtype="uint8"):
    return const(scale, "float32"), const(zero, dtype)


def rewritten(case):
    return [node.op for node in qdq_to_integer(check(case.load()).graph).nodes]


class Layer:
    """One layer in QDQ form, and as the integer operator that onnxruntime fuses that into.

    The weights have 7 bits, since on some CPUs its kernels saturate a sum of two larger products.
    """

    def __init__(self, dice, op):
        self.op, units, depth = op, dice.int(1, 20), dice.int(1, 9)
        dtype, many = dice.one("uint8", "int8"), (units,) * dice.flip()
        self.attrs, self.axis = {}, 1
        shapes = (dice.int(1, 9), 5 * depth), (5 * depth, units)
        if op == "Conv":
            shapes, self.axis = ((1, depth, 6, 7), (units, depth, 3, 2)), 0
            self.attrs = {"pads": dice.ints(4, 0, 1), "strides": dice.ints(2, 1, 2)}
        elif op == "Gemm" and dice.flip():
            shapes, self.axis, self.attrs = (shapes[0], shapes[1][::-1]), 0, {"transB": 1}
        self.x, self.weights = dice.data(*shapes[0], dtype=dtype), dice.data(*shapes[1], dtype="i1")
        self.weights //= 2
        scales = dice.rng.uniform(0.002, 0.004, many).astype("float32")
        self.x_params, self.y_params = (
            params(s, dice.data(dtype=dtype) // 2, dtype) for s in (0.07, 0.1)
        )
        self.weights_params = params(scales, np.zeros(many), "int8")
        self.bias = None if op == "MatMul" else const(dice.ints(units, -9000, 9000), "int32")
        self.bias_scale = Const(scales * np.float32(0.07))

    def real(self, net, bias=None):
        x = net.op("DequantizeLinear", self.x, *self.x_params)
        weights = net.op(
            "DequantizeLinear", Const(self.weights), *self.weights_params, axis=self.axis
        )
        if self.bias and not bias:
            bias = net.op("DequantizeLinear", self.bias, self.bias_scale, axis=0)
        return net.op(self.op, x, weights, *([bias] if bias else []), **self.attrs)

    def qdq(self):
        net = OnnxNet()
        return net.case(net.op("QuantizeLinear", self.real(net), *self.y_params))

    def fused(self):
        net, sides = OnnxNet(), (self.x, *self.x_params, Const(self.weights), *self.weights_params)
        if self.op == "Gemm":
            attrs = {**self.attrs, "domain": "com.microsoft"}
            return net.case(net.op("QGemm", *sides, self.bias, *self.y_params, **attrs))
        bias = [self.bias] if self.bias else []
        return net.case(net.op(f"QLinear{self.op}", *sides, *self.y_params, *bias, **self.attrs))


@pytest.mark.parametrize("op", ["Conv", "MatMul", "Gemm"])
def test_a_layer_equals_the_integer_operator(op):
    for seed in range(20):
        layer = Layer(Dice(seed), op)
        case, expected = layer.qdq(), layer.fused().answer()
        assert not {op, "DequantizeLinear", "QuantizeLinear"} & set(rewritten(case))
        for backend in ("ref", "cpu")[: 1 + (seed == 0)]:
            assert_same(case.run(backend), expected)


@pytest.mark.parametrize("op", ["Conv", "Gemm"])
def test_a_layer_with_a_float_bias_and_a_float_result(op):
    net, layer = OnnxNet(), Layer(Dice(1), op)
    case = net.case(layer.real(net, Const(data(len(layer.bias.value)))))
    assert not {"Conv", "MatMul"} & set(operators(case))
    assert_same(case.run("cpu"), case.answer())


def test_a_bias_in_another_unit_is_added_as_floats():
    net, layer = OnnxNet(), Layer(Dice(2), "Gemm")
    layer.bias_scale = Const(layer.bias_scale.value * np.float32(1.001))
    case = net.case(layer.real(net))
    assert "MatMulInteger" in rewritten(case)
    assert_same(case.run("cpu"), case.answer())


@pytest.mark.parametrize(("zero", "stays"), [(0, False), (9, True)])
def test_a_relu_goes_only_if_quantising_does_its_work(zero, stays):
    net = OnnxNet()
    y = net.op("Relu", Layer(Dice(3), "Conv").real(net))
    case = net.case(net.op("QuantizeLinear", y, *params(0.1, zero)))
    assert ("Relu" in rewritten(case)) == stays
    (found,), (expected,) = case.run("cpu"), case.answer()
    assert found.min() == zero and abs(found.astype(int) - expected).max() <= 1


def test_weights_with_scales_along_the_sum_stay_floats():
    net = OnnxNet()
    x = net.op("DequantizeLinear", data(2, 3, dtype="uint8"), *params(0.1, 5))
    codes = Const(data(3, 3, dtype="int8"))
    weights = net.op("DequantizeLinear", codes, *params([1, 2, 3], [0, 0, 0], "int8"), axis=0)
    case = net.case(net.op("MatMul", x, weights))
    assert "MatMul" in rewritten(case)
    assert_same(case.run("cpu"), case.answer())


def test_weights_that_the_graph_quantises_and_transposes():
    net, own = OnnxNet(), params([0.02, 0.03], [3, -1], "int8")
    weights = net.op("QuantizeLinear", Const(data(2, 5)), *own, axis=0)
    weights = net.op("Transpose", net.op("DequantizeLinear", weights, *own, axis=0))
    x = net.op("DequantizeLinear", data(3, 4, 5, dtype="uint8"), *params(0.1, 5))
    case = net.case(net.op("MatMul", x, weights))
    assert "MatMulInteger" in rewritten(case)
    assert_same(case.run("cpu"), case.answer())


@pytest.mark.parametrize(("scale", "zero", "exact"), [(0.3, 7, 1), (0.31, 7, 0), (0.3, 8, 0)])
def test_data_that_only_moves_keeps_its_integers(scale, zero, exact):
    net = OnnxNet()
    x = net.op("DequantizeLinear", data(1, 4, 6, 6, dtype="uint8"), *params(0.3, 7))
    halves = net.op(
        "Split", net.op("MaxPool", x, kernel_shape=[2, 2]), outputs=2, num_outputs=2, axis=1
    )
    y = net.op("Flatten", net.op("Concat", *halves[::-1], axis=3))
    case = net.case(net.op("QuantizeLinear", y, *params(scale, zero)))
    types = {y.type.name for node in optimized(case).walk() for y in node.outputs}
    assert (types == {"uint8"}) == exact
    assert_same(case.run("cpu"), case.answer())
