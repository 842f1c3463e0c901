"""The fixed-point functions that no single Circle operator pins down."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from helpers.arm import emulated_arm
from helpers.case import assert_same
from helpers.models.circle_nets import Q, circle_op

import nnkit
from nnkit.graph.tensor import Tensor
from nnkit.ops.quant.fixed_point import logistic16, tanh16
from nnkit.passes.rewrite import Rewriter

EVERY = np.arange(2**16).astype("int16")


@pytest.mark.parametrize(
    ("name", "function", "integer_bits"),
    [("LOGISTIC", logistic16, 3), ("TANH", tanh16, 3)],
)
def test_lstm_gates_are_gemmlowps(name, function, integer_bits):
    """LiteRT's optimised kernels use the same functions when the scale is a power of two."""
    case = circle_op(name, Q(EVERY, 2.0 ** (integer_bits - 15)), out=Q("int16", 2**-15))
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    net = Interpreter(model_content=case.model, experimental_op_resolver_type=kernels)
    net.allocate_tensors()
    net.set_tensor(0, EVERY)
    net.invoke()
    found = function(Rewriter(), Tensor.of(EVERY), integer_bits).data
    np.testing.assert_array_equal(found, net.get_tensor(1))


@pytest.mark.parametrize("integer_bits", range(7))
def test_tanh_is_close_at_every_scale(integer_bits):
    found = tanh16(Rewriter(), Tensor.of(EVERY), integer_bits).data / 2**15
    np.testing.assert_allclose(found, np.tanh(EVERY * 2.0 ** (integer_bits - 15)), atol=5e-4)


def edge_values(rng, count):
    """int32 values of every magnitude, with many ties and extremes among them."""
    powers = rng.choice([-1, 1], count) * 2 ** rng.integers(0, 32, count)
    near = powers * rng.integers(0, 4, count) + rng.integers(-1, 2, count)
    plain = rng.integers(-(2**31), 2**31, count) >> rng.integers(0, 32, count)
    return np.where(rng.random(count) < 0.5, near, plain).clip(-(2**31), 2**31 - 1).astype("int32")


def rescalings():
    """A model of each way to rescale, and its inputs."""
    rng, count, net = np.random.default_rng(0), 20_003, nnkit.GraphBuilder()
    x = net.input("x", "int32", [count])

    def between(low, high):
        ends = np.where(rng.random(count) < 0.3, low, rng.integers(low, high, count))
        return net.constant(ends.astype("int32"))

    multiplier, floor = between(2**30, 2**31), np.int32(-5)
    net.output(net.op("Rescale", x, multiplier, between(-40, 4)))
    net.output(net.op("Rescale", x, between(-(2**31) + 1, 2**31), between(-2, 1)))
    net.output(net.op("RescaleSmall", x, between(2**25, 2**26), between(0, 2**27), between(-30, 0)))
    net.output(net.op("ShiftRounded", x, between(-40, 32)))
    net.output(net.op("LeadingZeros", x))
    for lowest in (-31, -12):  # a clamp lets ties round upwards, and the zero point move early
        steps = net.op("Rescale", x, multiplier, between(lowest, -1))
        net.output(net.op("Max", net.op("Add", steps, net.constant(floor)), net.constant(floor)))
    net.output(net.op("Rescale", x, between(0, 2**31), between(-31, 0)))  # only shifts down
    net.output(net.op("Rescale", x, between(2**31 - 2, 2**31), between(-1, 0)))
    return net.build(), [edge_values(rng, count)]


def test_rescaling_on_vectors_is_exact(compiled_backend):
    model, inputs = rescalings()
    expected = nnkit.Session(model, "ref").run(inputs)
    assert_same(nnkit.Session(model, compiled_backend).run(inputs), expected)


def test_rescaling_is_exact_on_arm(monkeypatch):
    model, inputs = rescalings()
    with emulated_arm(monkeypatch, "armv8-a", threads=1):
        found = nnkit.Session(model).run(inputs)
    assert_same(found, nnkit.Session(model, "ref").run(inputs))
