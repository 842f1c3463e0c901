"""The parts of a transformer, as exporters decompose them."""

from dataclasses import dataclass

import numpy as np

from helpers.case import Const, const
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import OnnxNet

LOWEST = float(np.finfo("float32").min)


def real(value):
    return const(value, "float32")


@dataclass(frozen=True)
class AttentionVariant:
    """Attention on [batch, length, heads * size] inputs."""

    batch: int = 2
    heads: int = 4
    groups: int = 4  # the heads of the keys and values
    queries: int = 7
    keys: int = 9
    size: int = 5
    value_size: int = 6
    past: int = 0
    scale: str = "after"  # or "before", "split", "none"
    mask: str = "padding"  # or "causal", "where", "by head", "none"
    guarded: bool = False
    capped: bool = False

    def inputs(self, data):
        shapes = [(self.queries, self.heads * self.size), (self.keys, self.groups * self.size)]
        shapes.append((self.keys, self.groups * self.value_size))
        return [data(self.batch, *shape) for shape in shapes]

    def build(self, net, data, q, k, v):
        """The result and the weights."""
        factor = self.size**-0.5
        q = net.op("Mul", q, real(factor)) if self.scale == "before" else q
        q = self._heads(net, q, self.heads)
        k = net.op("Transpose", self._cached(net, data, k, self.size), perm=[0, 1, 3, 2])
        if self.scale == "split":
            q, k = (net.op("Mul", x, real(factor**0.5)) for x in (q, k))
        scores = net.op("MatMul", q, k)
        scores = net.op("Div", scores, real(1 / factor)) if self.scale == "after" else scores
        scores = net.op("Mul", net.op("Tanh", scores), real(3)) if self.capped else scores
        weights = net.op("Softmax", self._masked(net, data, scores))
        if self.guarded:
            weights = net.op("Where", net.op("IsNaN", weights), real(0), weights)
        y = net.op("MatMul", weights, self._cached(net, data, v, self.value_size))
        y = net.op("Transpose", y, perm=[0, 2, 1, 3])
        return net.op("Reshape", y, const([0, 0, -1])), weights

    def case(self, data, inputs=None):
        net = OnnxNet()
        return net.case(self.build(net, data, *map(net.input, inputs or self.inputs(data)))[0])

    def _heads(self, net, x, count):
        return net.op(
            "Transpose", net.op("Reshape", x, const([0, 0, count, -1])), perm=[0, 2, 1, 3]
        )

    def _cached(self, net, data, x, size):
        x, repeats = self._heads(net, x, self.groups), self.heads // self.groups
        if self.past:
            x = net.op("Concat", data(self.batch, self.groups, self.past, size), x, axis=2)
        if repeats == 1:
            return x
        x = net.op("Expand", net.op("Unsqueeze", x, const([2])), const([repeats, 1, 1]))
        return net.op("Reshape", x, const([self.batch, self.heads, -1, size]))

    def _masked(self, net, data, scores):
        total = self.past + self.keys
        if self.mask == "where":  # some queries see nothing
            seen = data(self.batch, 1, self.queries, total, dtype="bool")
            seen[:, :, 1::3] = False
            return net.op("Where", seen, scores, real(-np.inf if self.guarded else LOWEST))
        if self.mask == "padding":
            hidden = data(self.batch, 1, 1, total, dtype="bool")
            return net.op("Add", scores, hidden * np.float32(LOWEST))
        if self.mask == "causal":
            later = np.triu(np.full((self.queries, total), -np.inf, "float32"), self.past + 1)
            return net.op("Add", Const(later), scores)
        if self.mask == "by head":
            return net.op("Add", scores, data(self.heads, self.queries, total))
        return scores


def circle_attention(data, batch=2, heads=3, length=6, size=4):
    """Self-attention whose matmuls have three axes, and whose mask four."""
    net, width = CircleNet(), heads * size
    x = net.operand(data(batch, length, width))

    def op(name, x, sizes):
        return net.op(name, x, const(sizes, "int32"))

    def projected():
        weights = Const(data(width, width) / 4), Const(data(width))
        y = net.op("FULLY_CONNECTED", x, *weights, options="FullyConnectedOptions")
        y = op("TRANSPOSE", op("RESHAPE", y, [batch, length, heads, size]), [0, 2, 1, 3])
        return op("RESHAPE", y, [-1, length, size])

    scores = net.op(
        "BATCH_MATMUL", projected(), projected(), options="BatchMatMulOptions", adjointRhs=1
    )
    scores = net.op("MUL", scores, real(size**-0.5), options="MulOptions")
    scores = op("RESHAPE", scores, [batch, heads, length, length])
    scores = net.op("SELECT_V2", data(batch, 1, 1, length, dtype="bool"), scores, real(-1e9))
    weights = net.op("SOFTMAX", scores, options="SoftmaxOptions", beta=1.0)
    weights = op("RESHAPE", weights, [-1, length, length])
    y = net.op("BATCH_MATMUL", weights, projected(), options="BatchMatMulOptions")
    y = op("TRANSPOSE", op("RESHAPE", y, [batch, heads, length, size]), [0, 2, 1, 3])
    return net.case(op("RESHAPE", y, [batch, length, width]))
