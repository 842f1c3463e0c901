"""Equalising channels, and the other rewrites before quantising, leave the outputs as they are."""

import random

import numpy as np
import pytest
from helpers import oracles
from helpers.case import RNG, Const
from helpers.models.onnx_nets import OnnxNet

import nnkit
from nnkit.conversion.prepare import clean_up, typed_graph
from nnkit.conversion.quantize.samples import open_program
from nnkit.conversion.quantize.static import calibrate
from nnkit.conversion.quantize.static.float_forms import to_float_forms
from nnkit.conversion.quantize.static.network import Network

SIZE = 4  # of every axis but the batch, so that a wrong axis still fits


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def constant(*shape):
    return Const(normal(*shape) / 2)


def integers(*values):
    return Const(np.array(values))


def conv(net, x, channels=SIZE):
    return net.op("Conv", x, constant(SIZE, channels, 1, 1), constant(SIZE))


# Each keeps the shape. `y` is some earlier tensor.
STEPS = [
    *[lambda net, x, y: conv(net, x)] * 6,
    lambda net, x, y: net.op("Conv", x, constant(SIZE, 1, 3, 3), group=SIZE, pads=[1] * 4),
    lambda net, x, y: net.op("Conv", x, constant(SIZE, 2, 1, 1), group=2),
    lambda net, x, y: net.op("ConvTranspose", x, constant(SIZE, SIZE, 3, 3), pads=[1] * 4),
    lambda net, x, y: net.op("MatMul", x, constant(SIZE, SIZE)),
    *(
        lambda net, x, y, op=op: net.op(op, x)
        for op in ("Relu", "LeakyRelu", "Tanh", "HardSwish", "Softmax")
    ),
    *(lambda net, x, y, op=op: net.op(op, x, y) for op in ("Add", "Sub", "Mul", "Max", "PRelu")),
    *(
        lambda net, x, y, op=op, shape=shape: net.op(op, x, constant(*shape))
        for op in ("Add", "Mul", "Max", "PRelu")
        for shape in ((SIZE, 1, 1), (SIZE,))
    ),
    lambda net, x, y: net.op("Clip", x, Const(np.float32(0)), Const(np.float32(1))),
    lambda net, x, y: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    lambda net, x, y: net.op("Mul", y, net.op("GlobalAveragePool", x)),
    lambda net, x, y: net.op("Add", y, net.op("ReduceMean", x, integers(1))),
    lambda net, x, y: net.op("Add", y, net.op("ReduceMax", x, integers(2))),
    lambda net, x, y: net.op("Transpose", x, perm=[0, 2, 3, 1]),
    lambda net, x, y: net.op("Transpose", x, perm=[0, 3, 1, 2]),
    lambda net, x, y: conv(net, net.op("Concat", x, y, axis=1), 2 * SIZE),
    lambda net, x, y: conv(net, net.op("Pad", x, integers(0, 1, 0, 0, 0, 2, 0, 0)), SIZE + 3),
    lambda net, x, y: net.op(
        "MaxPool", net.op("Concat", x, y, axis=2), kernel_shape=[2, 1], strides=[2, 1]
    ),
    lambda net, x, y: net.op(
        "Reshape",
        net.op("MatMul", net.op("Flatten", x), Const(normal(SIZE**3, SIZE**3) / 8)),
        integers(1, SIZE, SIZE, SIZE),
    ),
]


def random_network(dice):
    net = OnnxNet()
    tensors = [conv(net, net.input(normal(1, SIZE, SIZE, SIZE)))]
    for step in dice.choices(STEPS, k=dice.randint(1, 6)):
        tensors.append(step(net, tensors[-1], dice.choice(tensors)))
    return net.case(conv(net, tensors[-1]), *dice.sample(tensors, dice.random() < 0.2))


@pytest.mark.parametrize("channels_last", [False, True])
def test_any_factors_of_the_free_channels_cancel(channels_last, monkeypatch):
    scaled = []

    def any_factors(free, *_):
        factors = RNG.uniform(0.3, 3, free.count)
        factors[[*free.fixed]] = 1
        scaled.append((factors != 1).any())
        return {x: factors[own.factors] for x, own in free.channels.items()}

    monkeypatch.setattr(calibrate, "choose_factors", any_factors)
    for seed in range(60):
        case = random_network(random.Random(seed))
        graph = clean_up(typed_graph(nnkit.load(case.model), {}, False), channels_last)
        network = Network(to_float_forms(graph))
        calibrate.calibrate(network, [case.inputs], False, False, None)
        found = open_program(network.graph, compiled=False).run(case.inputs)
        for y, expected in zip(found, oracles.onnxruntime(case.model, case.inputs), strict=True):
            limit = 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(y, expected, atol=limit, err_msg=f"seed {seed}")
    assert np.mean(scaled) > 0.4
