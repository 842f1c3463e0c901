"""ONNX's searching, scattering, sampling and spectral operators, at old opsets and new."""

import numpy as np
from helpers.case import const, data
from helpers.models.onnx_nets import OnnxNet, onnx_op
from onnx import TensorProto

x, image = data(2, 3, 4), data(2, 6, 5, 7)
ties, with_nan = np.int64([[2, 0, 2, 5], [0, 0, 1, 5], [2, 0, 2, 5]]), np.float32([1, np.nan, 3, 3])
on_off = np.float32([-1, 2])
regions = np.float32([[0, 0, 6, 4], [1.3, 0.6, 2.2, 3.9], [-4, -3, 12, 2], [5, 3, 4, 3], [20] * 4])
owners = np.int64([0, 1, 1, 0, 1])
boxes, scores = data(2, 30, 4), data(2, 3, 30)
limits = const([9]), const([0.1], "float32"), const([-0.5], "float32")
extremes = np.float32([-np.inf, -np.inf, 1000, 1000, np.inf, np.inf, np.nan, 0])

tiny = OnnxNet()
scaled = tiny.op("Mul", tiny.op("LogSoftmax", np.float64([0, -40])), np.exp([40, 0]))


def in_numpy(*operands, **attrs):
    return onnx_op(*operands, **attrs).in_numpy()


CASES = {
    "ArgMax finds NaN": onnx_op("ArgMax", with_nan, keepdims=0).gives(1),
    "ArgMin of float16": onnx_op("ArgMin", np.float16([[3, 1, 1]]), axis=1).gives([[1]]),
    "Hardmax": onnx_op("Hardmax", x, axis=1),
    "Hardmax over trailing axes": onnx_op("Hardmax", x, opset=11),
    "TopK by attribute": onnx_op("TopK", x, k=2, axis=1, outputs=2, opset=9),
    "TopK of many": onnx_op("TopK", data(2, 999), np.int64([70]), outputs=2),
    "TopK of none": onnx_op("TopK", x, const([0]), outputs=2),
    "TopK puts NaN first": onnx_op("TopK", with_nan, const([3]), outputs=2).gives(
        np.float32([np.nan, 3, 3]), [1, 2, 3]
    ),
    "NonZero": onnx_op("NonZero", ties),
    "NonZero of nothing": onnx_op("NonZero", np.zeros((2, 2), bool)),
    "Compress": in_numpy("Compress", x, np.array([False, True, True]), axis=-1),
    "Compress flattened": in_numpy("Compress", x, data(9, dtype=bool), opset=9),
    "Unique in order of appearance": in_numpy("Unique", ties, sorted=0, outputs=4),
    "Unique rows": in_numpy("Unique", ties, axis=0, outputs=4),
    "Unique strings": in_numpy("Unique", np.array(["b", "a", "b", ""], object), outputs=4),
    "NonMaxSuppression": onnx_op("NonMaxSuppression", boxes, scores, *limits),
    "NonMaxSuppression by centres": onnx_op(
        "NonMaxSuppression", np.abs(boxes), scores, *limits[:2], center_point_box=1
    ),
    "NonMaxSuppression without limits": onnx_op("NonMaxSuppression", boxes, scores, opset=10),
    "CumProd": onnx_op("CumProd", np.int32([2, 3, 4]), const(0), exclusive=1, opset=26).gives(
        np.int32([1, 2, 6])
    ),
    "LogCumSumExp": onnx_op("LogCumSumExp", extremes, opset=29).gives(
        np.float32([-np.inf, -np.inf, 1000, 1000 + np.log(2), np.inf, np.inf, np.nan, np.nan])
    ),
    "ReduceLogSum": onnx_op("ReduceLogSum", np.abs(x), axes=[0, 2], opset=13),
    "ReduceLogSumExp of large values": onnx_op("ReduceLogSumExp", x * 99, const([1]), keepdims=0),
    "ReduceLogSumExp of infinities": onnx_op(
        "ReduceLogSumExp", extremes[:6].reshape(3, 2), const([1]), keepdims=0
    ).gives(np.float32([-np.inf, 1000 + np.log(2), np.inf])),
    "Scatter": onnx_op("Scatter", x, ties[None] % 3, data(1, 3, 4), axis=1, opset=9),
    "ScatterND of wide slices": onnx_op("ScatterND", data(3, 1100), ties[:2, :1], data(2, 1100)),
    "ScatterND of nothing": onnx_op("ScatterND", x, np.zeros((0, 1), "int64"), data(0, 3, 4)),
    "ScatterND mean rounds down": in_numpy(
        "ScatterND",
        np.int8([-128, 5]),
        np.int32([[0]]),
        np.int8([-127]),
        reduction="mean",
        opset=29,
    ).gives(np.int8([-128, 5])),
    "ReverseSequence": onnx_op("ReverseSequence", x, np.int64([2, 1, 2])),
    "ReverseSequence batch first": onnx_op(
        "ReverseSequence", x, np.int64([3, 2]), batch_axis=0, time_axis=1
    ),
    "OneHot": onnx_op("OneHot", ties - 3, const([2]), on_off, axis=1),
    "OneHot before negative indices": onnx_op(
        "OneHot", np.float32([-1, 1.9]), const(2), on_off, opset=9
    ).gives(np.float32([[-1, -1], [-1, 2]])),
    "Trilu": onnx_op("Trilu", x),
    "Trilu below an input": onnx_op("Trilu", ties, np.array(-1), upper=0),
    "EyeLike": onnx_op("EyeLike", ties, k=1, dtype=TensorProto.FLOAT),
    "Det": in_numpy("Det", data(2, 4, 4)),
    "Einsum of integers": in_numpy("Einsum", ties, ties, equation="ij, kj"),
    "Einsum sorts capitals first": onnx_op("Einsum", x, equation="abC").gives(x.transpose(2, 0, 1)),
    "Einsum over nothing": onnx_op("Einsum", data(2, 0), data(0), equation="ij,j").gives(
        np.float32([0, 0])
    ),
    "InstanceNormalization": onnx_op("InstanceNormalization", image, data(6), data(6), opset=7),
    "GroupNormalization": onnx_op("GroupNormalization", image, data(6), data(6), num_groups=2),
    "GroupNormalization scaled by group": onnx_op(
        "GroupNormalization",
        np.float32([[0, 2, 7, 3]]),
        np.float32([1, 3]),
        np.float32([0, 10]),
        num_groups=2,
        opset=18,
    ).gives(np.float32([[-1, 1, 13, 7]])),
    "RMSNormalization": onnx_op("RMSNormalization", x, data(3, 4), axis=1, opset=23),
    "MeanVarianceNormalization": onnx_op("MeanVarianceNormalization", image, opset=9),
    "LpNormalization": onnx_op("LpNormalization", ties.astype("float32"), axis=0),
    "LpNormalization by sums": onnx_op("LpNormalization", x, p=1),
    "LRN": onnx_op("LRN", image, size=3, alpha=0.3, bias=2.0),
    "LRN wider than the channels": onnx_op("LRN", image, size=31, alpha=3.0),
    "LogSoftmax keeps a tiny logarithm": tiny.case(scaled).in_numpy().gives([-1.0, -40.0]),
    "Resize of booleans": onnx_op("Resize", np.array([True, False]), None, None, const([4])).gives(
        [True, True, False, False]
    ),
    "LpPool": onnx_op("LpPool", image, kernel_shape=[2, 3], pads=[1, 0, 0, 1], p=3, opset=11),
    "GlobalLpPool": onnx_op("GlobalLpPool", image),
    "GridSample by its old names": onnx_op(
        "GridSample", image, data(2, 3, 3, 2) / 2, mode="bicubic", opset=16
    ),
    "GridSample far outside": onnx_op(
        "GridSample", np.float32([[[np.inf, 1]]]), np.float32([[[-np.inf], [1e30], [np.nan]]])
    ).gives(np.float32([[[0, 0, np.nan]]])),
    "RoiAlign": onnx_op("RoiAlign", image, regions[:3], owners[:3], output_height=2),
    "RoiAlign before half pixels": onnx_op(
        "RoiAlign", image, regions, owners, output_width=3, spatial_scale=0.7, opset=10
    ),
    "RoiAlign by maximum": onnx_op(
        "RoiAlign", image, regions, owners, mode="max", sampling_ratio=2
    ),
    "MaxRoiPool": in_numpy(
        "MaxRoiPool", image, np.float32(np.c_[owners, regions]), pooled_shape=[2, 3]
    ),
    "MaxUnpool": onnx_op(
        "MaxUnpool", x, np.arange(24).reshape(x.shape) * 2, kernel_shape=[2], strides=[2], opset=9
    ),
    "Col2Im": onnx_op(
        "Col2Im", data(2, 12, 9), const([4, 5]), const([2, 3]), pads=[0, 1, 0, 2], strides=[1, 2]
    ),
    "DFT along the first signal axis": onnx_op("DFT", data(2, 5, 3, 2), opset=17),
    "DFT of no samples": in_numpy("DFT", data(3, 0, 2), const(4), inverse=1, onesided=1).gives(
        np.zeros((3, 4, 1), "float32")
    ),
    "DFT of a long signal": in_numpy("DFT", data(1, 2048, 1), onesided=1),
    "STFT": onnx_op("STFT", data(2, 40, 1), const(7), data(12)),
    "STFT of both sides": onnx_op("STFT", data(1, 21, 1), const(4), None, const(9), onesided=0),
    "MelWeightMatrix": in_numpy(
        "MelWeightMatrix", const(20), const(256), const(16000), *np.float32([[90], [7600]])
    ),
}
