"""Operators that move data, at old opsets and new."""

import numpy as np
from helpers.case import const, data
from helpers.models.circle_nets import circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op
from onnx import numpy_helper

x, image = data(2, 3, 4), data(2, 8, 4, 6)


def i32(*values):
    return const(values, "int32")


flattened = OnnxNet()
source = flattened.input(x, shape=["batch", 3, 4])
batch = flattened.op("Gather", flattened.op("Shape", source), const([0]))
rows = flattened.op("Reshape", source, flattened.op("Concat", batch, const([-1]), axis=0))

CASES = {
    "Reshape copying a size": onnx_op("Reshape", x, const([0, -1])),
    "Reshape to a real zero": onnx_op("Reshape", data(0, 3), const([3, 0]), allowzero=1),
    "Reshape by an input": onnx_op("Reshape", x, np.int64([4, -1])),
    "Reshape by shape arithmetic": flattened.case(rows, batch),
    "Flatten": onnx_op("Flatten", x, axis=-1),
    "Flatten at 0": onnx_op("Flatten", x, axis=0),
    "Squeeze all": onnx_op("Squeeze", data(1, 3, 1)),
    "Squeeze by attribute": onnx_op("Squeeze", data(1, 3, 1), axes=[-1], opset=11),
    "Unsqueeze": onnx_op("Unsqueeze", x, const([-1, 1])),
    "Shape": onnx_op("Shape", x, start=-2),
    "Size": onnx_op("Size", x),
    "Expand": onnx_op("Expand", data(3, 1), const([2, 1, 5])),
    "Tile": onnx_op("Tile", x, const([2, 1, 3])),
    "Concat with an empty part": onnx_op("Concat", x, data(2, 0, 4), data(2, 1, 4), axis=-2),
    "Split by sizes": onnx_op("Split", x, const([1, 0, 3]), axis=2, outputs=3),
    "Split by attribute": onnx_op("Split", x, split=[2, 1], axis=1, outputs=2, opset=11),
    "Split unevenly": onnx_op("Split", data(7), num_outputs=3, outputs=3),
    "Slice by attributes": onnx_op("Slice", x, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9),
    "Slice by inputs": onnx_op("Slice", x, np.int64([1]), np.int64([3]), const([-1])),
    "Pad by attributes": onnx_op("Pad", x, pads=[0, 1, 2, 1, 0, 0], value=1.5, opset=10),
    "Pad on axes": onnx_op("Pad", x, const([1, 2]), data(), const([-1])),
    "ConstantOfShape": onnx_op(
        "ConstantOfShape", np.int64([2, 3]), value=numpy_helper.from_array(np.int32([7]))
    ),
    "Range": onnx_op("Range", *(np.array(n, "float32") for n in (1, -2, -0.7))),
    "Constant": onnx_op("Constant", value_ints=[1, 2]),
    "Gather by a scalar": onnx_op("Gather", x, const(-1), axis=1),
    "Gather nothing": onnx_op("Gather", x, np.zeros((0, 2), "int64"), axis=1),
    "GatherND": onnx_op("GatherND", x, np.int64([[[1, -1]], [[0, 2]]])),
    "GatherND in batches": onnx_op("GatherND", x, np.int64([[1], [2]]), batch_dims=1),
    "DepthToSpace": onnx_op("DepthToSpace", image, blocksize=2),
    "DepthToSpace CRD": onnx_op("DepthToSpace", image, blocksize=2, mode="CRD"),
    "SpaceToDepth": onnx_op("SpaceToDepth", image, blocksize=2),
    "RESHAPE by options": circle_op("RESHAPE", x, options="ReshapeOptions", newShape=[6, -1]),
    "RESHAPE by an operand": circle_op("RESHAPE", x, i32(-1, 2)),
    "SQUEEZE": circle_op("SQUEEZE", data(1, 3, 1), options="SqueezeOptions", squeezeDims=[0]),
    "EXPAND_DIMS": circle_op("EXPAND_DIMS", x, const(-1, "int32")),
    "SHAPE": circle_op("SHAPE", x, out="int32", options="ShapeOptions", outType=2),
    "TILE": circle_op("TILE", x, i32(1, 2, 1)),
    "BROADCAST_TO": circle_op("BROADCAST_TO", data(3, 1), i32(2, 3, 4), version=2),
    "CONCATENATION": circle_op("CONCATENATION", x, x, options="ConcatenationOptions", axis=-1),
    "PADV2": circle_op("PADV2", x, i32([0, 1], [2, 0], [1, 1]), const([-3], "float32")),
    "MIRROR_PAD": circle_op(
        "MIRROR_PAD", x, i32([0, 1], [2, 0], [4, 1]), options="MirrorPadOptions", mode=1
    ),
    "GATHER in batches": circle_op(
        "GATHER", x, np.int32([[3, 0], [1, 1]]), options="GatherOptions", axis=2, batchDims=1
    ),
    "GATHER_ND": circle_op("GATHER_ND", x, np.int32([[1, 2], [0, 0]])),
    "SELECT_V2": circle_op("SELECT_V2", data(4, dtype=bool), x, data(3, 1)),
    "DEPTH_TO_SPACE": circle_op(
        "DEPTH_TO_SPACE", data(2, 3, 2, 18), options="DepthToSpaceOptions", blockSize=3
    ),
    "SPACE_TO_DEPTH": circle_op(
        "SPACE_TO_DEPTH", image, options="SpaceToDepthOptions", blockSize=2
    ),
}
