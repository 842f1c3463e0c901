"""Valid models and inputs at the edges of what a kernel's arithmetic can address."""

import numpy as np

from helpers.case import Const, const, data
from helpers.models.onnx_nets import onnx_op

FAR = 2**31 - 1


def samples():
    x, image, bytes_ = data(3, 7, 19), data(1, 5, 6, 7), data(1, 5, 6, 7, dtype="uint8")
    windows = {
        "strides": {"strides": [FAR, FAR]},
        "padding and strides": {"pads": [FAR] * 4, "strides": [FAR, FAR]},
        "padding and dilations": {"pads": [FAR] * 4, "dilations": [FAR, FAR]},
        "padding wider than the input": {"pads": [9, 0, 0, 40]},
    }
    found = {}
    for name, attrs in windows.items():
        found |= {
            f"convolution, {name}": onnx_op("Conv", image, Const(data(7, 5, 3, 3)), **attrs),
            f"depthwise, {name}": onnx_op("Conv", image, Const(data(5, 1, 3, 3)), group=5, **attrs),
            f"pool, {name}": onnx_op("MaxPool", image, kernel_shape=[3, 3], **attrs),
            f"int8, {name}": onnx_op("ConvInteger", bytes_, Const(bytes_[..., :3, :3]), **attrs),
        }
    for index in (7, -8, 2**32, 2**63 - 1, -(2**63)):
        found |= {
            f"gather at {index}": onnx_op("Gather", x, np.array([0, index]), axis=1),
            f"scatter at {index}": onnx_op(
                "ScatterND", x, np.array([[0, index]]), data(1, 19), reduction="add"
            ),
        }
    backwards = const([2**63 - 1]), const([-(2**63)]), const([2]), const([-(2**63)])
    return found | {
        "the longest step": onnx_op("Slice", x, *backwards),
        "gather from nothing": onnx_op("Gather", data(3, 0, 19), np.array([0]), axis=1),
        "a matmul with a K of 0": onnx_op("MatMul", data(9, 0), Const(data(0, 67))),
        "a sum of no elements": onnx_op("ReduceSum", data(3, 0, 19), const([1])),
        "no channels": onnx_op("Conv", data(1, 0, 4, 4), Const(data(7, 0, 3, 3))),
        "only padding": onnx_op("Conv", data(1, 5, 0, 4), Const(data(7, 5, 3, 3)), pads=[2] * 4),
    }
