"""Float models with each kind of layer whose weights can be quantised alone."""

import numpy as np

from helpers.case import Const, const
from helpers.models.onnx_nets import OnnxNet, declared

WORDS, WIDTH, HEADS = 96, 64, 2


class WeightedNet(OnnxNet):
    def __init__(self, opset=17, prefix=""):
        super().__init__(opset, prefix)
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def learnt(self, *shape):
        return Const(self.normal(*shape, scale=0.12))

    def words(self, *sizes, shape=...):
        return self.input(self.rng.integers(0, WORDS, sizes).astype(np.int32), shape=shape)


def dense():
    """The depths are not whole blocks, and each of Gemm's options is used."""
    net = WeightedNet()
    x = net.input(net.normal(2, 3, 70))
    y = net.op("Relu", net.op("Add", net.op("MatMul", x, net.learnt(70, 100)), net.learnt(100)))
    rows = net.op("Transpose", net.op("Reshape", y, const([6, 100])))
    options = {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}
    return net.case(net.op("Gemm", rows, net.learnt(33, 100), net.learnt(33), **options))


def embedding():
    net = WeightedNet()
    ids = net.input(np.array([[0, 5, -1], [WORDS - 1, 5, -WORDS]], np.int32))
    return net.case(net.op("Gather", net.learnt(WORDS, 90), ids))


def convolutions():
    net = WeightedNet()
    y = net.op("Conv", net.normal(1, 16, 6, 6), net.learnt(32, 16, 3, 3), pads=[1] * 4)
    y = net.op("Conv", net.op("Relu", y), net.learnt(48, 32, 1, 1), net.learnt(48))
    y = net.op("Conv", y, net.learnt(48, 1, 5, 5), pads=[2] * 4, group=48)
    return net.case(net.op("Conv", y, net.learnt(8, 48, 3, 3), strides=[2, 2]))


def other_products():
    """Weights that no runtime multiplies as integers: transposed, in a batch, and on the left."""
    net = WeightedNet()
    y = net.op("ConvTranspose", net.normal(1, 32, 1, 32), net.learnt(32, 16, 2, 2), strides=[2, 2])
    y = net.op("MatMul", net.op("Reshape", y, const([2, 16, 64])), net.learnt(2, 64, 96))
    return net.case(net.op("MatMul", net.learnt(32, 96), net.op("Transpose", y, perm=[0, 2, 1])))


def recurrent(op, direction="forward"):
    net, ways = WeightedNet(), 1 + (direction == "bidirectional")
    units = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * WIDTH
    weights = [net.learnt(ways, units, WIDTH), net.learnt(ways, units, WIDTH)]
    operands = net.normal(3, 2, WIDTH), *weights, net.learnt(ways, 2 * units)
    return net.case(net.op(op, *operands, hidden_size=WIDTH, direction=direction))


def branches():
    """The weights are inside an If."""
    net, bodies = WeightedNet(), {}
    x = net.input(net.normal(2, WIDTH))
    for name in ("then_branch", "else_branch"):
        body = WeightedNet(prefix=name)
        y = body.op("MatMul", x, net.learnt(WIDTH, WIDTH))
        bodies[name] = body.graph(declared(y, np.float32, (2, WIDTH)))
    is_positive = net.op("Greater", net.op("ReduceSum", x, keepdims=0), Const(np.float32(0)))
    return net.case(net.op("If", is_positive, **bodies))


def language_model():
    """One block with a key-value cache and dynamic sizes. The logits reuse the embedding."""
    net, size = WeightedNet(), WIDTH // HEADS

    def layer(name, x, depth=WIDTH, units=WIDTH):
        y = net.op("MatMul", x, net.learnt(depth, units))
        net.nodes[-1].name = name
        return y

    def heads(x):
        split = net.op("Reshape", x, const([0, 0, HEADS, size]))
        return net.op("Transpose", split, perm=[0, 2, 1, 3])

    table = net.operand(Const(net.normal(WORDS, WIDTH)))
    x = net.op("Gather", table, net.words(1, 3, shape=["batch", "new"]))
    shape = ["batch", HEADS, "past", size]
    past = [net.input(net.normal(1, HEADS, 2, size), shape=shape) for _ in range(2)]
    keys, values = (
        net.op("Concat", cache, heads(layer(name, x)), axis=2)
        for cache, name in zip(past, ("key", "value"), strict=True)
    )
    scores = net.op(
        "MatMul", heads(layer("query", x)), net.op("Transpose", keys, perm=[0, 1, 3, 2])
    )
    shares = net.op("Softmax", net.op("Mul", scores, Const(np.float32(size**-0.5))))
    mixed = net.op("Transpose", net.op("MatMul", shares, values), perm=[0, 2, 1, 3])
    x = net.op("Add", x, layer("out", net.op("Reshape", mixed, const([0, 0, WIDTH]))))
    hidden = net.op("Relu", layer("up", x, units=2 * WIDTH))
    x = net.op("Add", x, layer("down", hidden, depth=2 * WIDTH))
    logits = net.op("MatMul", x, net.op("Transpose", table))
    net.nodes[-1].name = "head"
    return net.case(logits, keys, values)
