"""The graph that the exporters get: what it holds, and that it still computes the same."""

from collections import Counter

import draws
import numpy as np
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.models.image_nets import image_net
from helpers.models.onnx_nets import OnnxNet, onnx_text
from helpers.prepared import prepare

import nnkit
from nnkit.graph.tensor import Tensor
from nnkit.ops.interpreter import run_graph


def results(graph, inputs):
    return [y.data for y in run_graph(graph, [Tensor.of(x) for x in inputs], lenient=False)]


def operators(case, channels_last=True):
    graph = prepare(case.load(), channels_last=channels_last)
    assert_same(results(graph, case.inputs), case.answer())
    return [node.op for node in graph.nodes]


def conv(net, x, filters=3, channels=3, **attrs):
    return net.op("Conv", x, Const(data(filters, channels, 3, 3)), **attrs)


def statistics(channels):
    return [Const(abs(data(channels)) + np.float32(0.1)) for _ in range(4)]


@pytest.mark.parametrize("channels_last", [True, False])
def test_random_networks_compute_the_same(channels_last):
    for seed in range(60):
        print(f"seed {seed}")
        operators(image_net(draws.Dice(seed), dynamic=seed % 2), channels_last)


def test_padding_and_batch_normalisation_join_a_convolution_of_any_size():
    net = OnnxNet()
    x = net.input(data(2, 3, 5, 6), shape=["n", 3, "h", "w"])
    y = conv(net, net.op("Pad", x, const([0, 0, 1, 0, 0, 0, 2, 1])))
    case = net.case(net.op("BatchNormalization", y, *statistics(3)))
    assert operators(case, channels_last=False) == ["Conv"]
    assert operators(case) == ["Transpose", "Conv", "Transpose"]


@pytest.mark.parametrize(
    ("pads", "value"),
    [([0, 0, 1, 1] * 2, 1), ([0, 0, -1, 1] * 2, 0), ([1, 0, 1, 1] * 2, 0)],
    ids=["not zeros", "cropping", "of the batch"],
)
def test_other_padding_stays(pads, value):
    net = OnnxNet()
    y = conv(net, net.op("Pad", data(1, 3, 6, 6), const(pads), const(value, "float32")))
    assert operators(net.case(y), channels_last=False) == ["Pad", "Conv"]


@pytest.mark.parametrize(
    ("op", "x", "weights", "attrs"),
    [
        ("ConvTranspose", (1, 2, 4, 4), (2, 3, 2, 2), {}),
        ("Gemm", (2, 3), (3, 3), {}),
        ("Gemm", (2, 3), (3, 3), {"transB": 1}),
    ],
)
def test_batch_normalisation_joins_other_layers(op, x, weights, attrs):
    net = OnnxNet()
    y = net.op(op, data(*x), Const(data(*weights)), Const(data(3)), **attrs)
    assert operators(net.case(net.op("BatchNormalization", y, *statistics(3))), False) == [op]


BETWEEN_CONVOLUTIONS = {
    "Concat": lambda net, x: net.op("Concat", x, net.op("Relu", x), axis=2),
    "Pad": lambda net, x: net.op("Pad", x, const([0, 0, 1, 2] * 2), mode="reflect"),
    "Resize": lambda net, x: net.op("Resize", x, None, const([1, 1, 2, 2], "float32")),
    "Slice": lambda net, x: net.op("Slice", x, const([1]), const([5]), const([-1])),
    "Split": lambda net, x: net.op("Add", *net.op("Split", x, axis=3, num_outputs=2, outputs=2)),
    "reduction": lambda net, x: net.op("Sub", x, net.op("ReduceMax", x, const([1]))),
    "global pool": lambda net, x: net.op("Mul", x, net.op("GlobalAveragePool", x)),
    "Reshape": lambda net, x: net.op(
        "Reshape",
        net.op("Softmax", net.op("Reshape", x, const([0, 3, -1])), axis=1),
        const([0, 3, 9, 4]),
    ),
    "Shape": lambda net, x: net.op(
        "Mul", x, net.op("Cast", net.op("Shape", x, start=0, end=1), to=1)
    ),
    "instance norm": lambda net, x: net.op("InstanceNormalization", x, *statistics(3)[:2]),
}


@pytest.mark.parametrize("name", BETWEEN_CONVOLUTIONS)
def test_transposes_cancel_through(name):
    net = OnnxNet()
    x = net.input(data(2, 3, 8, 8), shape=["n", 3, 8, 8])
    case = net.case(conv(net, BETWEEN_CONVOLUTIONS[name](net, conv(net, x))))
    assert Counter(operators(case))["Transpose"] == 2


def test_shape_arithmetic_with_one_dynamic_dimension_folds():
    text = """g (float[n,4,6] x) => (float[n,24] y) {
        first = Shape<end=1>(x)  rest = Constant<value_ints=[24]>()
        shape = Concat<axis=0>(first, rest)  y = Reshape(x, shape) }"""
    assert operators(onnx_text(text, data(3, 4, 6))) == ["Reshape"]


def test_one_symbol_for_two_sizes_folds_nothing():
    text = """g (float[any,any] x) => (int64[1] y) {
        h = Shape<end=1>(x)  w = Shape<start=1>(x)  y = Sub(h, w) }"""
    assert "Sub" in operators(onnx_text(text, data(5, 2)))


def test_a_large_filling_is_not_written_out():
    net = OnnxNet()
    filled = net.op("Expand", const(2, "float32"), const([100, 100]))
    assert operators(net.case(net.op("Add", data(100, 1), filled))) == ["Expand", "Add"]


def test_an_if_on_a_fixed_size_becomes_its_branch():
    text = """g (float[n] x) => (float[n] y) {
        size = Size(x)  three = Constant<value_int=3>()  is_three = Equal(size, three)
        y = If(is_three) <then_branch = a () => (float[n] p) { p = Neg(x) },
                          else_branch = b () => (float[n] q) { q = Abs(x) }> }"""
    model = onnx_text(text).load()
    for size, op in ((3, "Neg"), (4, "Abs")):
        graph = prepare(model, channels_last=True, shapes={model.inputs[0]: (size,)})
        assert [node.op for node in graph.nodes] == [op]


def test_quantised_weights_keep_their_scales_through_a_change_of_layout():
    b = nnkit.GraphBuilder()
    x = b.input("x", "int8", [1, 2, 4, 4], scale=0.5, zero_point=3)
    weights = b.constant(data(3, 3, 2, 4, dtype="int8"), scale=[0.1, 0.2, 0.3, 0.4], axis=3)
    order = b.constant([3, 2, 0, 1])
    filters = b.op("Transpose", weights, order, dtype="int8")
    filters.quant = type(weights.quant)(weights.quant.scale, weights.quant.zero_point, 0)
    b.output(b.op("Conv", x, filters, scale=2.0, zero_point=-1), "y")
    graph = prepare(b.build(), channels_last=True)
    before, layer, after = graph.nodes
    assert before.outputs[0].quant == x.quant
    assert layer.inputs[1].quant == filters.quant
    assert layer.outputs[0].quant == after.outputs[0].quant == b.build().outputs[0].quant


@pytest.mark.parametrize(
    ("body", "joined"),
    [
        ("a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(c, x)  y = Div(m, six)", True),
        ("a = Add(three, x)  c = Clip(a, zero, six)  g = Div(c, six)  y = Mul(x, g)", True),
        ("g = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, g)", True),
        ("g = HardSigmoid(x)  y = Mul(x, g)", False),
        ("a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(c, x)  y = Div(six, m)", False),
        ("a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(c, a)  y = Div(m, six)", False),
    ],
)
def test_a_decomposed_hard_swish_is_one_operator(body, joined):
    numbers = "<float zero = {0}, float three = {3}, float six = {6}>"
    case = onnx_text(f"g (float[9] x) => (float[9] y) {numbers} {{ {body} }}", data(9) * 2)
    assert (operators(case) == ["HardSwish"]) == joined


def test_dequantised_weights_are_transposed_while_still_integers():
    b, x = nnkit.GraphBuilder(), data(2, 3)
    weights = b.constant(data(4, 3, dtype="int8"), scale=[0.1, 0.2, 0.3, 0.4])
    real = b.op("Transpose", b.op("Requantize", weights, dtype="float32"))
    b.output(b.op("MatMul", b.input("x", "float32", [2, 3]), real), "y")
    graph = prepare(b.build(), channels_last=False)
    assert [node.op for node in graph.nodes] == ["Requantize", "MatMul"]
    assert_same(results(graph, [x]), nnkit.Session(b.build(), "ref").run([x]))
