"""Circle's builtins beyond the layers. The expected values are LiteRT's, unless they are given."""

import numpy as np
from flatbuffers import flexbuffers
from helpers.case import RNG, Const, const, data
from helpers.models.circle_nets import RELU, SAME, VALID, CircleNet, Q, circle_op


def ints(*values):
    return const(values, "int32")


def scalar(value, dtype="int32"):
    return const(value, dtype)


def own_op(name, *operands, **options):
    """An operator that Circle has and TFLite lacks."""
    return circle_op(name, *operands, identifier=b"CIR0", **options)


def standardized(values, axes, epsilon):
    centred = values - values.mean(axes, keepdims=True)
    return centred / np.sqrt(values.var(axes, keepdims=True) + np.float32(epsilon))


def spectrum(signal, lengths, part):
    net = CircleNet()
    transformed = net.op("RFFT2D", signal, ints(*lengths), out="complex64")
    return net.case(net.op(part, transformed))


def suppression(most, *limits):
    corners = RNG.random((40, 2), "f")
    boxes = np.hstack([corners, corners + RNG.uniform(-0.5, 0.5, (40, 2)).astype("f")])
    out = ["int32", "float32", "int32"] if len(limits) == 3 else ["int32", "int32"]
    operands = boxes, RNG.random(40, "f"), scalar(most), *(scalar(x, "f") for x in limits)
    return circle_op(f"NON_MAX_SUPPRESSION_V{len(limits) + 2}", *operands, out=out)


def detection(columns, quantized=False, **settings):
    codes, scores = data(1, 50, 4), RNG.permutation(256)[: 50 * columns].reshape(1, 50, columns)
    anchors = RNG.integers(40, 200, (50, 4)).astype("uint8")
    operands = codes, (scores / 256).astype("f"), Const((anchors / 256).astype("f"))
    if quantized:
        codes = Q(data(1, 50, 4, dtype="uint8"), 0.02, 128)
        operands = codes, Q(scores.astype("uint8"), 1 / 256), Q(Const(anchors), 1 / 256)
    settings = {
        "max_detections": 6,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.4,
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
        **settings,
    }
    options = bytes(flexbuffers.Dumps(settings))
    name = "TFLite_Detection_PostProcess"
    return circle_op(name, *operands, out=["float32"] * 4, options=options)


def packed_lookup(rows, scales, ids):
    """EMBEDDING_LOOKUP in a table of 4-bit integers."""
    net, nibbles = CircleNet(), rows.astype("uint8").ravel() & 15
    stored = net.buffer(nibbles[::2] | nibbles[1::2] << 4)
    lookup = net.op(
        "EMBEDDING_LOOKUP", ids, net.tensor(Q("int4", scales), rows.shape, buffer=stored)
    )
    return net.case(lookup).gives((rows * np.float32(scales)[:, None])[ids].astype("f"))


def gru(sequences):
    steps, weights, recurrence, biases = data(4, 1, 3), data(15, 3), data(15, 5) / 3, data(2, 15)
    states = [start := data(1, 5)]
    for step in steps:
        fed = np.split(step @ weights.T + biases[0], 3, 1)
        kept = np.split(states[-1] @ recurrence.T + biases[1], 3, 1)
        update, reset = (1 / (1 + np.exp(-fed[i] - kept[i])) for i in (0, 1))
        states.append((1 - update) * np.tanh(fed[2] + reset * kept[2]) + update * states[-1])
    operands = map(Const, (weights, biases[0], recurrence, biases[1], start))
    case = own_op("GRU", steps, *operands, options="GRUOptions", returnSequences=sequences)
    return case.gives(np.stack(states[1:] if sequences else states[-1:]))


x, image = data(3, 4, 5), data(2, 4, 6, 5)
bytes_, integers = Q(data(2, 5, 3, 2, dtype="int8"), 0.1, -7), data(4, 5, dtype="int32") >> 24
like_bytes, divisors = Q("int8", 0.1, -7), np.int32([3, -3, 7, -1, 100])
gamma, sine, cosine = data(5), data(1, 1, 4, 6), data(1, 1, 4, 6)
heads, ids = data(1, 2, 4, 6), np.int32([2, 0, 2, 1])
band = np.float32(abs(np.subtract.outer(range(5), range(5))) <= 2)
volume = {"options": "Conv3DOptions", "strideD": 2, "strideH": 1, "strideW": 3}

CASES = {
    "SLICE": circle_op("SLICE", x, ints(1, 0, 2), ints(-1, 3, 2)),
    "SLICE of nothing": circle_op("SLICE", x, const([3, 0, 0]), const([-1, 4, 1])),
    "SLICE by inputs": circle_op("SLICE", x, np.int32([0, 1, 2]), np.int32([2, 2, -1])),
    "STRIDED_SLICE by lengths": circle_op(
        "STRIDED_SLICE",
        *(x, ints(-2, 2, 4), ints(2, 3, -3), ints(1, 2, -1)),
        options="StridedSliceOptions",
        beginMask=2,
        offset=True,
    ),
    "SPLIT": circle_op(
        "SPLIT", scalar(-2), x, out=["float32"] * 2, options="SplitOptions", numSplits=2
    ),
    "SPLIT_V": circle_op(
        "SPLIT_V",
        *(x, ints(1, -1, 0), scalar(2)),
        out=["float32"] * 3,
        options="SplitVOptions",
        numSplits=3,
    ),
    "UNPACK": circle_op("UNPACK", x, out=["float32"] * 4, options="UnpackOptions", num=4, axis=-2),
    "REVERSE_V2": circle_op("REVERSE_V2", x, ints(1, -1)),
    "SPACE_TO_BATCH_ND pads with the zero point": circle_op(
        "SPACE_TO_BATCH_ND", bytes_, ints(3, 2), ints([1, 0], [2, 1]), out=like_bytes
    ),
    "SPACE_TO_BATCH_ND of rank 3": circle_op("SPACE_TO_BATCH_ND", x, ints(3), ints([1, 1])),
    "BATCH_TO_SPACE_ND": circle_op(
        "BATCH_TO_SPACE_ND", data(12, 2, 3, 2), ints(2, 3), ints([1, 0], [2, 3])
    ),
    "ARG_MAX of int8": circle_op(
        "ARG_MAX", bytes_, ints(1), out="int64", options="ArgMaxOptions", outputType=4
    ),
    "ARG_MIN of booleans": circle_op(
        "ARG_MIN", x > -1, np.int32([-1]), out="int32", options="ArgMinOptions", outputType=2
    ),
    "TOPK_V2 with ties": circle_op("TOPK_V2", x.round(), scalar(3), out=["float32", "int32"]),
    "EMBEDDING_LOOKUP": circle_op("EMBEDDING_LOOKUP", ids, Const(x)),
    "EMBEDDING_LOOKUP dequantises": circle_op(
        "EMBEDDING_LOOKUP", ids, Q(Const(data(3, 6, dtype="int8")), [0.1, 0.2, 0.3])
    ),
    "EMBEDDING_LOOKUP in 4 bits": packed_lookup(RNG.integers(-8, 8, (3, 6)), [0.5, 2, 3], ids),
    "HASHTABLE_LOOKUP": circle_op(
        "HASHTABLE_LOOKUP", np.int32([7, 0, -2]), ints(-2, 3, 7), x[0, :3], out=["float32", "uint8"]
    ),
    "BUCKETIZE": circle_op(
        "BUCKETIZE", x.round(), out="int32", options="BucketizeOptions", boundaries=[-1, 0, 0, 1.5]
    ),
    "ONE_HOT": circle_op(
        "ONE_HOT",
        *(np.int32([[0, -1, 2], [3, 1, 1]]), scalar(3), scalar(5, "f"), scalar(-1, "f")),
        options="OneHotOptions",
        axis=1,
    ),
    "FILL": circle_op("FILL", np.int64([2, 3]), np.array(True), out="bool"),
    "ZEROS_LIKE": circle_op("ZEROS_LIKE", integers, out="int32"),
    "RANK": circle_op("RANK", x, out="int32"),
    "RANGE": circle_op("RANGE", *map(np.float32, (3, -1, -0.75))),
    "BROADCAST_ARGS": circle_op("BROADCAST_ARGS", np.int32([4, 1, 3]), ints(5, 1), out="int32"),
    "CUMSUM": circle_op("CUMSUM", x, scalar(1), options="CumsumOptions", exclusive=1, reverse=1),
    "WHERE": circle_op("WHERE", x > 1, out="int64").in_numpy(),
    "WHERE of numbers": circle_op("WHERE", x.round(), out="int64").in_numpy(),
    "UNIQUE": circle_op(
        "UNIQUE", x.round().ravel() + 9, out=["float32", "int32"], options="UniqueOptions"
    ).in_numpy(),
    "SCATTER_ND adds": circle_op("SCATTER_ND", ids[:3, None], x, ints(4, 4, 5)),
    "SEGMENT_SUM": circle_op("SEGMENT_SUM", integers, np.int32([0, 0, 1, 2]), out="int32"),
    **{
        name: circle_op(name, x, np.int32([[0, 3, -1, 0]] * 3), scalar(5))
        for name in (f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD"))
    },
    **{
        name: circle_op(name, integers, np.int32([2, -1, 2, 0]), ints(3), out="int32")
        for name in (f"UNSORTED_SEGMENT_{kind}" for kind in ("MAX", "MIN"))
    },
    "SPARSE_TO_DENSE": circle_op(
        "SPARSE_TO_DENSE", np.int32([[0, 1], [2, 0]]), ints(3, 2), gamma[:2], scalar(7, "f")
    ),
    "SPARSE_TO_DENSE of one value": circle_op(
        "SPARSE_TO_DENSE", np.int64([1, 4]), const([6]), scalar(2), scalar(0), out="int32"
    ),
    "MATRIX_DIAG": circle_op("MATRIX_DIAG", x),
    "MATRIX_SET_DIAG, wide": circle_op("MATRIX_SET_DIAG", x, data(3, 4)),
    "MATRIX_SET_DIAG, tall": circle_op("MATRIX_SET_DIAG", image, data(2, 4, 5)),
    "REVERSE_SEQUENCE": circle_op(
        "REVERSE_SEQUENCE",
        *(x, np.int32([0, 3, 2, 1, 3])),
        options="ReverseSequenceOptions",
        seqDim=0,
        batchDim=2,
    ),
    "DYNAMIC_UPDATE_SLICE clamps": circle_op(
        "DYNAMIC_UPDATE_SLICE", x, data(1, 2, 3), np.int32([1, 9, -4])
    ),
    "DILATE": circle_op("DILATE", x, ints(1, 3, 2), scalar(4, "f")),
    "FLOOR_DIV": circle_op("FLOOR_DIV", x, gamma),
    "FLOOR_MOD": circle_op("FLOOR_MOD", x, gamma),
    "FLOOR_DIV of integers": circle_op("FLOOR_DIV", integers, divisors, out="int32"),
    "FLOOR_MOD of integers": circle_op("FLOOR_MOD", integers, divisors, out="int32"),
    "ATAN2": circle_op("ATAN2", x, data(3, 4, 5)),
    "BITWISE_XOR": circle_op("BITWISE_XOR", integers, divisors, out="int32"),
    "RIGHT_SHIFT": circle_op("RIGHT_SHIFT", integers, divisors, out="int32"),
    "BITCAST": circle_op("BITCAST", x, out="int32"),
    "BITCAST to bytes": circle_op("BITCAST", integers, out="uint8"),
    "BITCAST from bytes": circle_op("BITCAST", data(3, 2, dtype="uint8"), out="int16"),
    "LESS of booleans": circle_op("LESS", x > 0, x > 1, out="bool").gives(np.zeros(x.shape, bool)),
    "GREATER of booleans": circle_op("GREATER", x > 0, x > 1, out="bool").gives((x > 0) & (x <= 1)),
    "FAKE_QUANT": circle_op("FAKE_QUANT", x, options="FakeQuantOptions", min=-1, max=2, numBits=4),
    "RFFT2D": circle_op("RFFT2D", x.round(), ints(2, 4), out="complex64"),
    "CAST to complex": circle_op("CAST", x, out="complex64").in_numpy(),
    "CAST from complex": circle_op("CAST", x + 1j * x[::-1]),
    "REAL": spectrum(x, (4, 4), "REAL"),
    "IMAG": spectrum(x, (8, 8), "IMAG"),
    "COMPLEX_ABS": spectrum(data(3, 1, 25), (1, 32), "COMPLEX_ABS"),
    "L2_NORMALIZATION": circle_op(
        "L2_NORMALIZATION", x * (x[..., :1] > 0), options="L2NormOptions"
    ),
    "L2_POOL_2D": circle_op(
        "L2_POOL_2D",
        image,
        options="Pool2DOptions",
        padding=SAME,
        strideH=2,
        strideW=1,
        filterHeight=3,
        filterWidth=2,
    ),
    "LOCAL_RESPONSE_NORMALIZATION": circle_op(
        "LOCAL_RESPONSE_NORMALIZATION",
        image,
        options="LocalResponseNormalizationOptions",
        radius=2,
        bias=2.0,
        alpha=0.3,
        beta=0.75,
    ).gives(image * (2 + 0.3 * image**2 @ band) ** -0.75),  # LiteRT's reference drops one term
    "CONV_3D": circle_op(
        "CONV_3D",
        *(data(2, 5, 6, 7, 3), Const(data(2, 3, 2, 3, 4)), data(4)),
        **{"padding": SAME, "dilationHFactor": 2, "fusedActivationFunction": RELU, **volume},
    ),
    "CONV_3D_TRANSPOSE": circle_op(
        "CONV_3D_TRANSPOSE",
        *(ints(1, 5, 3, 7, 4), Const(data(3, 2, 2, 4, 3)), data(1, 3, 3, 3, 3), data(4)),
        **{"padding": SAME, **volume},
    ),
    "CONV_3D_TRANSPOSE, dilated": circle_op(
        "CONV_3D_TRANSPOSE",
        *(ints(1, 6, 5, 5, 2), Const(data(3, 2, 2, 2, 3)), data(1, 2, 3, 2, 3)),
        **{"padding": VALID, "dilationHFactor": 2, **volume},
    ),
    "NON_MAX_SUPPRESSION_V4": suppression(30, 0.2, 0.3),
    "NON_MAX_SUPPRESSION_V5": suppression(30, 0.6, 0.4, 0.1),
    "TFLite_Detection_PostProcess": detection(4),
    "TFLite_Detection_PostProcess, two classes a box": detection(3, max_classes_per_detection=2),
    "TFLite_Detection_PostProcess, regular": detection(
        4, quantized=True, use_regular_nms=True, detections_per_class=2, max_detections=8
    ),
    "INSTANCE_NORM": own_op(
        "INSTANCE_NORM", image, gamma, gamma[:1], options="InstanceNormOptions", epsilon=0.1
    ).gives(standardized(image, (1, 2), 0.1) * gamma + gamma[0]),
    "RMS_NORM": own_op("RMS_NORM", x, gamma, options="RmsNormOptions", epsilon=0.5).gives(
        x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * gamma
    ),
    "ROPE": own_op("ROPE", heads, sine, cosine, options="RoPEOptions").gives(
        heads * cosine + np.concatenate([-heads[..., 3:], heads[..., :3]], -1) * sine
    ),
    "GRU": gru(sequences=False),
    "GRU's whole sequence": gru(sequences=True),
}
