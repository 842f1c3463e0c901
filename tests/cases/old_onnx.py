"""Forms of early exporters that onnxruntime still runs."""

import numpy as np
from helpers.case import Const, const, data
from helpers.models.onnx_nets import onnx_op


def early(op, *operands, **attrs):
    return onnx_op(op, *operands, opset=8, **attrs)


image = data(2, 3, 5, 6)
infinite = np.float32([-np.inf, -2, 2, np.inf])

CASES = {
    "Affine": early("Affine", image, alpha=0.5, beta=2.0),
    "Scale": early("Scale", image, scale=0.3),
    "ScaledTanh": early("ScaledTanh", image, alpha=1.7, beta=0.6),
    "ParametricSoftplus": early("ParametricSoftplus", image, alpha=0.2, beta=5.0),
    "ImageScaler": early("ImageScaler", image, scale=0.5, bias=[0.1, -0.2, 0.3]),
    "Crop of borders": early("Crop", image, border=[2, 1, 0, 1]),
    "Crop to a size": early("Crop", image, border=[1, 2, 0, 0], scale=[2, 4]),
    "DynamicSlice": early("DynamicSlice", image, const([1]), const([-1]), const([3])),
    "ThresholdedRelu": early("ThresholdedRelu", image, alpha=0.5),
    **{
        f"MeanVarianceNormalization {across} {scaled}": early(
            "MeanVarianceNormalization", image, across_channels=across, normalize_variance=scaled
        )
        for across in (0, 1)
        for scaled in (0, 1)
    },
    "Clip with no maximum": early("Clip", infinite, min=0.0),
    "Clip with no minimum": early("Clip", infinite, max=0.0),
    "Conv with an empty auto_pad": early("Conv", image, Const(data(2, 3, 2, 2)), auto_pad=""),
    "MaxPool with an empty auto_pad": early("MaxPool", image, kernel_shape=[2, 2], auto_pad=""),
}
