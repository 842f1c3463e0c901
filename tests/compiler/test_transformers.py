"""What the decomposed parts of a transformer become, and that near misses stay as they are."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.launches import kernels, operators, optimized
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import OnnxNet, onnx_op
from helpers.models.transformers import AttentionVariant, circle_attention, real

from nnkit.compiler.passes import fuse_attention
from nnkit.graph.tensor import Tensor
from nnkit.ops.interpreter import run_graph


def agrees(case):
    assert_same(case.run("cpu"), case.answer())


def interpreted(graph, case):
    """The results of an optimised graph, by its operators' decompositions."""
    inputs = [Tensor.of(case.inputs[int(x.name[1:])]) for x in graph.inputs]
    return [y.data for y in run_graph(graph, inputs)]


class Norms:
    """Each public method writes a normalisation, in the operators of either format."""

    def __init__(self, op, x, mean):
        self.op, self.x, self.mean = op, x, mean
        self.scale, self.bias, self.centre = Const(data(12)), Const(data(12)), mean(x)
        self.deviation = op("Sub", x, self.centre)

    def _shifted(self, variance):
        return self.op("Add", variance, real(1e-3))

    def _variance(self):
        return self._shifted(self.mean(self.op("SquaredDifference", self.x, self.centre)))

    def _affine(self, y):
        return self.op("Add", self.op("Mul", y, self.scale), self.bias)

    def divided(self):
        variance = self._shifted(self.mean(self.op("Pow", self.deviation, real(2))))
        return self._affine(self.op("Div", self.deviation, self.op("Sqrt", variance)))

    def scaled_first(self):
        scaled = self.op("Mul", self.scale, self.deviation)
        return self.op("Div", scaled, self.op("Pow", self._variance(), real(0.5)))

    def keras(self):
        gain = self.op("Mul", self.op("Rsqrt", self._variance()), self.scale)
        offset = self.op("Sub", self.bias, self.op("Mul", self.centre, gain))
        return self.op("Add", self.op("Mul", self.x, gain), offset)

    def keras_without_parameters(self):
        gain = self.op("Rsqrt", self._variance())
        offset = self.op("Mul", self.op("Neg", self.centre), gain)
        return self.op("Add", self.op("Mul", self.x, gain), offset)

    def from_two_moments(self):
        power = self.mean(self.op("Mul", self.x, self.x))
        variance = self.op("Sub", power, self.op("Mul", self.centre, self.centre))
        inverse = self.op("Rsqrt", self._shifted(self.op("Max", real(0), variance)))
        return self.op("Mul", self.deviation, self.op("Mul", inverse, self.scale))

    def rms(self):
        root = self.op("Sqrt", self._shifted(self.mean(self.op("Mul", self.x, self.x))))
        return self.op("Mul", self.scale, self.op("Mul", self.x, self.op("Div", real(1), root)))

    def rms_by_power(self):
        power = self._shifted(self.mean(self.op("Pow", self.x, real(2))))
        return self.op("Mul", self.op("Pow", power, real(-0.5)), self.x)

    def miss_uncentred_data(self):
        return self.op("Mul", self.x, self.op("Rsqrt", self._variance()))

    def miss_no_root(self):
        return self.op("Mul", self.deviation, self.op("Pow", self._variance(), real(-1)))

    def miss_mean_added(self):
        gain = self.op("Rsqrt", self._variance())
        return self.op("Add", self.op("Mul", self.x, gain), self.op("Mul", self.centre, gain))

    def miss_another_gain(self):
        inverse = self.op("Rsqrt", self._variance())
        scaled = self.op("Mul", self.x, self.op("Mul", inverse, self.scale))
        return self.op("Sub", scaled, self.op("Mul", self.centre, inverse))


def onnx_norm(variant, axis=-1, keepdims=1, shape=(2, 12, 12)):
    net = OnnxNet()

    def op(name, *operands):
        if name == "SquaredDifference":
            return net.op("Pow", net.op("Sub", *operands), real(2))
        if name == "Rsqrt":
            return net.op("Reciprocal", net.op("Sqrt", *operands))
        return net.op(name, *operands)

    def mean(x):
        return net.op("ReduceMean", x, const([axis]), keepdims=keepdims)

    x = net.op("Cast", data(*shape) + 1, to=1)
    return net.case(getattr(Norms(op, x, mean), variant)())


def circle_norm(variant):
    net, names = CircleNet(), {"SquaredDifference": "SQUARED_DIFFERENCE", "Max": "MAXIMUM"}

    def op(name, *operands):
        options = f"{name}Options" if name in ("Add", "Sub", "Mul", "Div") else None
        return net.op(names.get(name, name.upper()), *operands, options=options)

    def mean(x):
        y = net.op("MEAN", x, const([2], "int32"), options="ReducerOptions", keepDims=False)
        return net.op("RESHAPE", y, const([2, 12, 1], "int32"))

    return net.case(getattr(Norms(op, net.operand(data(2, 12, 12) + 1), mean), variant)())


@pytest.mark.parametrize("form", [onnx_norm, circle_norm])
@pytest.mark.parametrize("variant", [name for name in vars(Norms) if name[0] != "_"])
def test_a_normalisation_is_one_kernel(form, variant):
    case = form(variant)
    if variant.startswith("miss"):
        assert "standardize" not in kernels(case)
    else:
        assert kernels(case) == ["standardize"]
        agrees(case)


def test_a_mean_that_broadcasts_along_another_axis_is_no_normalisation():
    assert "standardize" not in kernels(onnx_norm("divided", keepdims=0, shape=(12, 12)))
    assert "standardize" not in kernels(onnx_norm("divided", axis=1))


def test_activations_and_residuals_join_a_matmul_across_reshapes():
    net = OnnxNet()

    def dense(x, depth, units):
        rows = net.op("Reshape", x, const([-1, depth]))
        y = net.op("Gemm", rows, Const(data(depth, units)), Const(data(units)))
        return net.op("Reshape", y, const([2, 5, units]))

    x = net.input(data(2, 5, 6))
    gate = dense(x, 6, 9)
    gated = net.op("Mul", net.op("Mul", gate, net.op("Sigmoid", gate)), dense(x, 6, 9))
    y = net.op("Add", x, net.op("Gelu", dense(gated, 9, 6), approximate="tanh"))
    assert kernels(net.case(y)) == ["matmul"] * 3
    agrees(net.case(y))


def test_a_reshape_stays_where_an_operand_would_no_longer_broadcast():
    net = OnnxNet()
    y = net.op("Reshape", net.op("MatMul", data(6, 4), Const(data(4, 5))), const([2, 3, 5]))
    case = net.case(net.op("Add", y, data(3, 1)))
    assert kernels(case) == ["matmul", "elementwise"]
    agrees(case)


@pytest.mark.parametrize("scale", ["after", "before", "split", "none"])
@pytest.mark.parametrize("mask", ["padding", "causal", "none"])
def test_attention_is_one_launch_with_no_transposes(scale, mask):
    variant = AttentionVariant(scale=scale, mask=mask, groups=2, guarded=True)
    assert kernels(variant.case(data)) == ["attention"]
    assert kernels(replace(variant, queries=1).case(data)) == ["attention_row"]


def test_three_projections_are_one_matmul():
    net, variant = OnnxNet(), AttentionVariant(keys=7, groups=2)
    x = net.input(data(2, 7, 8))
    q, k, v = (net.op("MatMul", x, Const(data(8, units) / 3)) for units in (20, 10, 12))
    q, v = net.op("Add", Const(data(20)), q), net.op("Add", v, Const(data(12)))
    case = net.case(variant.build(net, data, q, k, v)[0])
    assert kernels(case) == ["matmul", "attention"]
    agrees(case)


def test_circle_attention():
    case = circle_attention(data)
    assert kernels(case) == ["matmul", "elementwise", "attention"]  # the mask becomes floats
    agrees(case)


@pytest.mark.parametrize("queries", [1, 5])
def test_attention_operators_fuse_through_their_decompositions(queries):
    q, k, v = data(2, queries, 32), data(2, 5, 16), data(2, 5, 16)
    standard = onnx_op("Attention", q, k, v, q_num_heads=4, kv_num_heads=2, is_causal=1, opset=23)
    microsoft = onnx_op(
        "MultiHeadAttention", q[..., :16], k, v, num_heads=2, domain="com.microsoft"
    )
    for case in (standard, microsoft):
        assert kernels(case) == ["attention" if queries > 1 else "attention_row"]
        agrees(case)


def test_near_misses_of_attention(monkeypatch):
    net, variant = OnnxNet(), AttentionVariant()
    shown = net.case(*variant.build(net, data, *map(net.input, variant.inputs(data))))
    assert "FusedAttention" not in operators(shown)

    def between(middle):
        net = OnnxNet()
        scores = net.op("MatMul", data(2, 6, 3), data(2, 3, 6))
        return operators(net.case(net.op("MatMul", middle(net, scores), data(2, 6, 4))))

    def refilled(net, scores):
        weights = net.op("Softmax", scores)
        return net.op("Where", net.op("IsNaN", weights), real(1), weights)

    def over_both_axes(net, scores):
        weights = net.op("Softmax", net.op("Reshape", scores, const([2, 36])))
        return net.op("Reshape", weights, const([2, 6, 6]))

    assert "FusedAttention" in between(lambda net, scores: net.op("Softmax", scores))
    assert "FusedAttention" not in between(lambda net, scores: net.op("Softmax", scores, axis=1))
    assert "FusedAttention" not in between(refilled) + between(over_both_axes)
    monkeypatch.setattr(fuse_attention, "FUSES_ATTENTION", False)
    assert "FusedAttention" not in operators(variant.case(data))


def guarded_softmax(net, scores, guard):
    weights = net.op("Softmax", scores)
    if guard == "IsNaN":
        return net.op("Where", net.op("IsNaN", weights), real(0), weights)
    if guard == "unequal":
        return net.op("Where", net.op("Not", net.op("Equal", weights, weights)), real(0), weights)
    if guard == "blind":
        seen = net.op("Not", net.op("Equal", scores, real(-np.inf)))
        blind = net.op("Not", net.op("ReduceMax", seen, const([-1])))
        return net.op("Where", blind, real(0), weights)
    return weights


@pytest.mark.parametrize("guard", [None, "IsNaN", "unequal", "blind"])
@pytest.mark.parametrize("queries", [3, 19])
def test_attention_on_numbers_that_are_not_finite(queries, guard):
    """There are several blocks of keys, heads deeper than one block, and queries that see none."""
    net, keys = OnnxNet(), 300
    q, k, v = data(6, queries, 270) / 9, data(6, 270, keys), data(6, keys, 5)
    mask = np.zeros((6, queries, keys), "float32")
    mask[:, 1], mask[:, 2, :280] = -np.inf, -np.inf
    q[1, 0, 7], k[2, 3, 290], mask[3, 0, 5] = np.nan, np.inf, np.inf
    v[4, 10, 1], v[5, 299, 4] = np.inf, np.nan
    weights = guarded_softmax(net, net.op("Add", net.op("MatMul", q, k), mask), guard)
    case = net.case(net.op("MatMul", weights, v))
    assert "FusedAttention" in operators(case)
    expected, graph = case.run("ref"), optimized(case)
    assert_same(case.run("cpu"), expected)
    assert_same(interpreted(graph, case), expected)


def test_the_decomposition_of_fused_attention():
    case = AttentionVariant(groups=2, mask="where", guarded=True, capped=True).case(data)
    assert_same(interpreted(optimized(case), case), case.answer())
