"""Small TFLite models that make TensorFlow Lite Micro allocate in each of its ways."""

import numpy as np
from flatbuffers import flexbuffers

from helpers.case import Const
from helpers.models.circle_nets import SAME, CircleNet, Q, table

_BIAS = {"float32": "float32", "int8": "int32", "int16": "int64"}
_STRIDES = {"strideW": 1, "strideH": 1}


class MicroNet(CircleNet):
    """A net in one element type, whose tensors state their shapes, as this runtime needs."""

    def __init__(self, dtype="float32"):
        super().__init__()
        self.dtype = dtype

    def value(self, *shape, scale=1 / 128, zero_point=0, **fields):
        kind = self.dtype if self.dtype == "float32" else Q(self.dtype, scale, zero_point)
        return self.tensor(kind, shape, **fields)

    def input(self, *shape):
        self.graph.inputs.append(self.value(*shape))
        return self.graph.inputs[-1]

    def shape(self, x):
        return self.graph.tensors[x].shape

    def weights(self, *shape, axis=None, dtype="int8"):
        """Weights with a scale for each channel along `axis`, or one for all."""
        if self.dtype == "float32":
            return Const(np.zeros(shape, "float32"))
        scales = 0.5 if axis is None else [0.5] * shape[axis]
        return Q(Const(np.zeros(shape, dtype)), scales, 0, axis or 0)

    def bias(self, size, per_channel=True, dtype=None):
        zeros = Const(np.zeros(size, dtype or _BIAS[self.dtype]))
        scales = [1 / 256] * (size if per_channel else 1)
        return zeros if self.dtype == "float32" else Q(zeros, scales)


def ints(*values):
    return Const(np.array(values, "int32"))


# Each of these takes an image [1, height, width, channels], and gives one.


def conv(net, x, size):
    *image, channels = net.shape(x)
    operands = net.weights(size, 3, 3, channels, axis=0), net.bias(size)
    out = net.value(*image, size)
    return net.op("CONV_2D", x, *operands, out=out, options="Conv2DOptions", **_STRIDES)


def depthwise(net, x, size):
    channels = net.shape(x)[-1]
    operands = net.weights(1, 3, 3, channels, axis=3), net.bias(channels)
    options = {"options": "DepthwiseConv2DOptions", "depthMultiplier": 1, **_STRIDES}
    return net.op("DEPTHWISE_CONV_2D", x, *operands, out=net.value(*net.shape(x)), **options)


def transpose_conv(net, x, size):
    *image, channels = net.shape(x)
    bias = net.bias(size, dtype="int16" if net.dtype == "int16" and size % 2 else None)
    operands = ints(*image, size), net.weights(size, 2, 2, channels, axis=0), x, bias
    options = {"options": "TransposeConvOptions", "padding": SAME, **_STRIDES}
    return net.op("TRANSPOSE_CONV", *operands, out=net.value(*image, size), **options)


def fully_connected(net, x, size):
    *image, channels = net.shape(x)
    per_channel = size % 2 == 0
    weights = net.weights(size, channels, axis=0 if per_channel else None)
    options = {"options": "FullyConnectedOptions", "keepNumDims": True}
    out = net.value(*image, size)
    return net.op("FULLY_CONNECTED", x, weights, net.bias(size, per_channel), out=out, **options)


def matmul(net, x, size):
    _, height, width, channels = net.shape(x)
    adj_x, adj_y = size % 2 == 0, size % 3 == 0
    rows, inner = (channels, width) if adj_x else (width, channels)
    other = net.input(1, height, *((size, inner) if adj_y else (inner, size)))
    options = {"options": "BatchMatMulOptions", "adjointLhs": adj_x, "adjointRhs": adj_y}
    return net.op("BATCH_MATMUL", x, other, out=net.value(1, height, rows, size), **options)


def _reducer(name):
    def reduce(net, x, size):
        _, height, _, channels = net.shape(x)
        out = net.value(1, height, 1, channels)
        return net.op(name, x, ints(2), out=out, options="ReducerOptions", keepDims=True)

    reduce.__name__ = name.lower()
    return reduce


def _unary(name, **options):
    def unary(net, x, size):
        y = net.value(*net.shape(x))
        if name in ("SOFTMAX", "LOGISTIC", "TANH") and net.dtype != "float32":
            scale, zero_point = (1 / 256, -128) if net.dtype == "int8" else (2**-15, 0)
            y = net.value(*net.shape(x), scale=scale, zero_point=zero_point)
            y, x = net.value(*net.shape(x)), net.op(name, x, out=y, **options)
            return net.op("QUANTIZE", x, out=y)
        return net.op(name, x, out=y, **options)

    unary.__name__ = name.lower()
    return unary


def residual(net, x, size):
    branch = net.op("RELU", x, out=net.value(*net.shape(x)))
    return net.op("ADD", x, branch, out=net.value(*net.shape(x)), options="AddOptions")


def add_n(net, x, size):
    return net.op("ADD_N", *[x] * (size % 4 + 2), out=net.value(*net.shape(x)))


def concatenation(net, x, size):
    *image, channels = net.shape(x)
    parts = [x, *(net.input(*image, 1) for _ in range(size % 5 + 1))]
    out = net.value(*image, channels + len(parts) - 1)
    return net.op("CONCATENATION", *parts, out=out, options="ConcatenationOptions", axis=3)


def mirror_pad(net, x, size):
    _, height, width, channels = net.shape(x)
    widths, out = ints([0, 0], [1, 0], [0, 0], [0, 0]), net.value(1, height + 1, width, channels)
    return net.op("MIRROR_PAD", x, widths, out=out, options="MirrorPadOptions", mode=1)


def gather(net, x, size):
    out = net.value(*net.shape(x)[:3], size)
    return net.op("GATHER", x, ints(*[0] * size), out=out, options="GatherOptions", axis=3)


def embedding(net, x, size):
    out = net.value(*net.shape(x))
    return net.op("EMBEDDING_LOOKUP", ints(0), x, out=out)


def split(net, x, size):
    *image, channels = net.shape(x)
    operands = x, ints(channels), Const(np.int32(3))
    out = net.value(*image, channels)
    return net.op("SPLIT_V", *operands, out=out, options="SplitVOptions", numSplits=1)


def variable(net, x, size):
    """Add the last call's value, which a resource variable keeps."""
    name = f"state{len(net.graph.tensors)}"
    options = {"options": "VarHandleOptions", "container": "", "sharedName": name}
    handle = net.op("VAR_HANDLE", out=net.tensor("resource"), **options)
    last = net.op("READ_VARIABLE", handle, out=net.value(*net.shape(x)))
    net.op("ASSIGN_VARIABLE", handle, x, out=[])
    return net.op("ADD", x, last, out=net.value(*net.shape(x)), options="AddOptions")


def _subgraph(net, x, build):
    outer, graph = net.graph, net.subgraph()
    graph.outputs = [build(net.input(*outer.tensors[x].shape))]
    net.graph = outer
    return net.model.subgraphs.index(graph)


def _false(net):
    return net.op("LOGICAL_NOT", Const(np.array([True])), out=net.tensor("bool", [1]))


def branch(net, x, size):
    then = _subgraph(net, x, lambda x: residual(net, depthwise(net, x, size), size))
    otherwise = _subgraph(net, x, lambda x: x)
    options = {"options": "IfOptions", "thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
    return net.op("IF", _false(net), x, out=net.value(*net.shape(x)), **options)


def loop(net, x, size):
    test = _subgraph(net, x, lambda x: _false(net))
    body = _subgraph(net, x, lambda x: residual(net, x, size))
    options = {"options": "WhileOptions", "condSubgraphIndex": test, "bodySubgraphIndex": body}
    return net.op("WHILE", x, out=net.value(*net.shape(x)), **options)


_softmax = _unary("SOFTMAX", options="SoftmaxOptions", beta=1.0)
_IN_ALL_TYPES = [
    *(conv, depthwise, transpose_conv, fully_connected, matmul, residual, concatenation),
    *(variable, branch, loop, split, _softmax, _reducer("MEAN"), _reducer("SUM")),
    *(_unary("TANH"), _unary("LOGISTIC"), _unary("ABS")),
    _unary("LEAKY_RELU", options="LeakyReluOptions"),
]
_NOT_IN_INT16 = [add_n, mirror_pad, gather, embedding, _reducer("REDUCE_MAX"), _unary("ELU")]
LAYERS = {
    "float32": [*_IN_ALL_TYPES, *_NOT_IN_INT16],
    "int8": [*_IN_ALL_TYPES, *_NOT_IN_INT16],
    "int16": _IN_ALL_TYPES,
}


def chain(dtype, layers, random, largest):
    """A net of these layers. Its sizes are random up to `largest`, and some layers are outputs."""
    net = MicroNet(dtype)
    height, width, channels, *sizes = random.integers(1, largest + 1, 3 + len(layers)).tolist()
    x, outputs = net.input(1, height, width, channels), []
    for layer, size in zip(layers, sizes, strict=True):
        x = layer(net, x, size)
        if random.random() < 0.2:
            outputs.append(x)
    net.graph.outputs = list(dict.fromkeys([*outputs, x]))
    return net


def finished(net):
    return net.serialized(*net.graph.outputs)


def with_offline_plan(net, offsets):
    """Fix the offsets of some tensors, which are given by index."""
    total = sum(len(graph.tensors) for graph in net.model.subgraphs)
    plan = np.array([1, 0, total, *(offsets.get(i, -1) for i in range(total))], "int32")
    entry = table("Metadata", name="OfflineMemoryAllocation", buffer=net.buffer(plan))
    net.model.metadata = [entry]
    return net


def svdf(batch, units, rank, memory):
    net = MicroNet()
    x, filters = net.input(batch, 3), units * rank
    operands = net.weights(filters, 3), net.weights(filters, memory), net.bias(units)
    state = net.value(batch, filters * memory, isVariable=True)
    out = net.value(batch, units)
    net.graph.outputs = [
        net.op("SVDF", x, *operands, state, out=out, options="SVDFOptions", rank=rank)
    ]
    return net


def lstm(batch, steps, units):
    net = MicroNet()
    x = net.input(batch, steps, 3)
    weights = [*[net.weights(units, 3)] * 4, *[net.weights(units, units)] * 4, None, None, None]
    states = [net.value(batch, units, isVariable=True) for _ in range(2)]
    operands = x, *weights, *[net.bias(units)] * 4, None, None, *states, *[None] * 4
    options = {"options": "UnidirectionalSequenceLSTMOptions", "fusedActivationFunction": 4}
    out = net.value(batch, steps, units)
    net.graph.outputs = [net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, out=out, **options)]
    return net


def detection(boxes, classes, most):
    net = MicroNet()
    options = {"max_detections": most, "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    options |= dict.fromkeys(("x_scale", "y_scale", "h_scale", "w_scale"), 1.0)
    anchors = Const(np.ones((boxes, 4), "float32"))
    operands = net.input(1, boxes, 4), net.input(1, boxes, classes + 1), anchors
    out = [net.value(1, most, 4), net.value(1, most), net.value(1, most), net.value(1)]
    name, packed = "TFLite_Detection_PostProcess", flexbuffers.Dumps(options)
    net.graph.outputs = net.op(name, *operands, out=out, options=packed)
    return net


def int4_layer(layer, size):
    """A layer whose weights are packed, and which unpacks them into a scratch buffer."""
    net = MicroNet("int8")
    net.graph.outputs = [layer(net, net.input(1, 2, 2, 6), size)]
    weights = net.graph.tensors[net.graph.operators[0].inputs[1]]
    weights.type = net.schema.TensorType.TensorType.INT4
    weights.buffer = net.buffer(np.zeros(np.prod(weights.shape) // 2, "uint8"))
    return net


def samples(seed, chains):
    """Models by name: each layer alone and tiny, the special cases, and some random chains."""
    random = np.random.default_rng(seed)
    nets = {
        f"{layer.__name__}-{dtype}": chain(dtype, [layer], random, 4)
        for dtype, layers in LAYERS.items()
        for layer in layers
    }
    for number in range(chains):
        dtype = str(random.choice(list(LAYERS)))
        layers = random.choice(LAYERS[dtype], random.integers(2, 12))
        nets[f"chain{number}-{dtype}"] = chain(dtype, layers, random, random.choice([2, 8, 24]))
    sizes = random.integers(1, 20, 4).tolist()
    nets |= {"svdf": svdf(*sizes), "lstm": lstm(*sizes[:3]), "detection": detection(*sizes[:3])}
    nets |= {f"{f.__name__}-int4": int4_layer(f, 7) for f in (conv, depthwise, fully_connected)}
    for name, net in (
        ("offline", chain("int8", [conv] * 3, random, 16)),
        ("state", lstm(2, 2, 40)),
    ):
        states = [i for i, x in enumerate(net.graph.tensors) if x.isVariable]
        nets[f"{name}-planned"] = with_offline_plan(net, dict.fromkeys(states[:1] or [0], 4096))
    return {name: finished(net) for name, net in nets.items()}
