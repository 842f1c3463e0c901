"""Seeded random image networks, full of what a change of layout has to get through."""

import numpy as np

from helpers.case import Const, const
from helpers.models.onnx_nets import OnnxNet


def _conv(d, net, x, shape):
    filters = d.int(1, 6)
    weights = Const(d.data(filters, shape[1], 3, 3) / np.float32(3 * shape[1] ** 0.5))
    y = net.op("Conv", net.op("Pad", x, const([0, 0, 1, 2, 0, 0, 1, 0])), weights)
    return y, (shape[0], filters, *shape[2:])


def _normalized(d, net, x, shape):
    x, shape = _conv(d, net, x, shape) if d.flip() else (x, shape)
    statistics = [Const(abs(d.data(shape[1])) + np.float32(0.5)) for _ in range(4)]
    return net.op("BatchNormalization", x, *statistics), shape


def _padded(d, net, x, shape):
    pads = [0, *d.ints(3, 0, 2), 0, *d.ints(3, 0, 1)]
    y = net.op("Pad", x, const(pads), const(d.one(0, 1.5), "float32"))
    return y, tuple(n + a + b for n, a, b in zip(shape, pads, pads[4:], strict=False))


def _resized(d, net, x, shape):
    scales = const([1, 1, 2, d.int(1, 2)], "float32")
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = net.op("Resize", x, None, scales, **d.one(attrs, {"mode": "linear"}))
    return y, tuple(int(n * scale) for n, scale in zip(shape, scales.value, strict=True))


def _regrouped(d, net, x, shape):
    """Two neighbouring axes are joined, and split again the other way round."""
    i = d.int(1, 2)
    joined = net.op("Reshape", x, const([0, *shape[1:i], shape[i] * shape[i + 1], *shape[i + 2 :]]))
    shape = (*shape[:i], shape[i + 1], shape[i], *shape[i + 2 :])
    return net.op("Reshape", net.op("Tanh", joined), const([-1, *shape[1:]])), shape


def _transposed(d, net, x, shape):
    order = [0, *(1 + d.rng.permutation(3)).tolist()]
    return net.op("Transpose", x, perm=order), tuple(shape[i] for i in order)


def _rejoined(d, net, x, shape):
    axis = d.int(1, 3)
    doubled = net.op("Concat", x, net.op("Relu", x), axis=axis)
    halves = net.op("Split", doubled, axis=axis - 4, num_outputs=2, outputs=2)
    return net.op("Sub", *halves), shape


def _gated(d, net, x, shape):
    mean = (
        net.op("GlobalAveragePool", x) if d.flip() else net.op("ReduceSum", x, const([d.int(1, 3)]))
    )
    return net.op("Mul", x, net.op("Sigmoid", mean)), shape


def _shaped_like(d, net, x, shape):
    return net.op("Reshape", net.op("Flatten", x, axis=d.int(1, 3)), net.op("Shape", x)), shape


def _tiled(d, net, x, shape):
    repeats = [1, *d.ints(3, 1, 2)]
    return net.op("Tile", x, const(repeats)), tuple(np.multiply(shape, repeats).tolist())


_STEPS = (_conv, _conv, _normalized, _padded, _resized, _regrouped, _transposed, _rejoined)
_STEPS += (_gated, _shaped_like, _tiled)


def image_net(d, dynamic=False):
    """With `dynamic`, the batch size is dynamic."""
    net, shape = OnnxNet(), (d.int(1, 2), *d.ints(3, 1, 4))
    x = net.input(d.data(*shape), shape=("batch", *shape[1:]) if dynamic else shape)
    for step in (_conv, *(d.one(*_STEPS) for _ in range(d.int(2, 6)))):
        x, shape = step(d, net, x, shape)
    return net.case(x)
