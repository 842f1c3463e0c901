"""The samples that the CPU's schedules and the GPU's both take."""

from dataclasses import replace
from functools import partial

import numpy as np

from nnkit.analysis.kernel_test.sample import (
    Net,
    Quantized,
    Sample,
    Stored,
    floats,
    integers,
    single,
    stored,
    then_added,
)
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.ml.read_forest import forest_by_ids
from nnkit.ops.nn.nms import DetectionSettings
from nnkit.support.arithmetic import ceil_div

PADS = (1, 1, 1, 1)


def shared_samples() -> dict[str, Sample]:
    x, image = floats(3, 7, 19), floats(2, 5, 6, 7)
    every_byte = Quantized(np.arange(259).astype("int8"), 0.05, 3)
    places = np.array([[2, 0], [-1, 6], [2, 0]])
    return {
        **_selections(),
        **_from_sizes(),
        **_integer_layers(),
        "table": single("HardSwish", every_byte, scale=0.03, zero_point=20),
        "trees": _trees(),
        "distances": single("ml.SquaredDistances", floats(3, 5), floats(5, 19)),
        "broadcast": single("Add", x, floats(7, 1)),
        "half": single("Mul", floats(3, 19, dtype="float16"), floats(19, dtype="float16")),
        "gather": single("Gather", x, np.array([6, -7, 3]), axis=1),
        "gather, int32": single("Gather", x, np.array([-1, 18], np.int32), axis=2),
        "scatter": single("ScatterND", x, places, floats(3, 19), reduction="add"),
        "reduce rows": single("ReduceMax", x, stored([2])),
        "top": single("TopK", x, stored([3]), outputs=2),
        "cumulate": single("CumSum", x, stored(1), reverse=1),
        "softmax": single("Softmax", x),
        "resample": single("Resize", image, None, None, stored([2, 5, 7, 9]), mode="linear"),
        "matmul": then_added("MatMul", x, floats(3, 19, 5), shape=[5]),
        "convolution": then_added(
            "Conv", image, Stored(floats(7, 5, 3, 2)), shape=[7, 1, 1], pads=PADS
        ),
        "pool, int8": single("MaxPool", integers(1, 5, 6, 7), kernel_shape=[3, 2], pads=PADS),
    }


def _selections() -> dict[str, Sample]:
    """What detectors end in."""
    boxes, scores = floats(2, 37, 4), floats(2, 3, 37)
    limits = stored(0.3, "float32"), stored(-1, "float32")
    settings = DetectionSettings(
        max_detections=5,
        max_classes_per_detection=2,
        num_classes=3,
        nms_score_threshold=0.1,
        nms_iou_threshold=0.4,
        y_scale=10,
        x_scale=9,
        h_scale=5,
        w_scale=4,
    )
    coded = boxes[:1], floats(1, 37, 4), Stored(abs(boxes[1]))
    detections = partial(single, "circle.DetectionPostProcess", *coded, outputs=4)
    candidates = boxes[0], floats(37), stored(19, "int32")
    padded = partial(single, "circle.NonMaxSuppression", *candidates, *limits, outputs=3)
    regions = np.array([[0, 0, 6, 5], [-4, 2.5, 3, 9]], np.float32), np.array([1, 0])
    return {
        "suppression": single("NonMaxSuppression", boxes, scores, stored([19]), *limits),
        "suppression, padded": padded(stored(0, "float32")),
        "suppression, soft": padded(stored(0.5, "float32")),
        "detections": detections(settings=settings),
        "detections, regular": detections(settings=replace(settings, use_regular_nms=True)),
        "non-zero": single("NonZero", integers(3, 2741) // 250),
        "regions": single("RoiAlign", floats(2, 5, 5, 6), *regions, output_width=2),
        "pool, indices": single(
            "MaxPool", floats(2, 3, 4, 5), kernel_shape=[3, 2], pads=PADS, outputs=2
        ),
    }


def _from_sizes() -> dict[str, Sample]:
    """The kernels that write what a plan computes from its sizes, and a cache's update."""
    net = Net()
    shape = net.op("Shape", net.input(floats(19, 3), ["rows", 3]))
    count = net.op("Gather", shape, stored(0))
    cache, update = floats(2, 3, 7, 5), floats(2, 3, 4, 5)
    return {
        "sizes": net.sample(shape, net.op("Range", stored(2), count, stored(3))),
        "cache": single("TensorScatter", cache, update, np.array([5, 1]), mode="circular"),
    }


def _integer_layers() -> dict[str, Sample]:
    rows = Quantized(integers(3, 9, dtype="int8"), 0.05, 3)
    weights = Quantized(Stored(integers(7, 9, dtype="int8")), 0.01)
    filters, logits = Stored(integers(5, 31, 3, 3)), Quantized(integers(3, 19), 0.05, 100)
    return {
        "matmul, int8": single(
            "MatMulInteger", integers(3, 261), integers(261, 5, dtype="int8"), integers()
        ),
        "matmul, int32": single(
            "MatMul", integers(7, 5, dtype="int32"), integers(5, 19, dtype="int32")
        ),
        "convolution, int8": single(
            "ConvInteger", integers(1, 31, 3, 3), filters, integers(), pads=PADS
        ),
        "depthwise, int8": single(
            "ConvInteger", integers(1, 5, 4, 7), integers(5, 1, 3, 3), group=5
        ),
        "requantised": single("circle.FullyConnected", rows, weights, scale=0.3, zero_point=-5),
        "fixed point": single("circle.Softmax", logits, beta=1.0, scale=1 / 256),
    }


def _trees(count: int = 11) -> Sample:
    """Each tree has two tests and three leaves, which vote for one of two targets."""
    trees, nodes = np.divmod(np.arange(5 * count), 5)
    is_leaf = nodes >= 2
    columns = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", np.where(nodes, "BRANCH_GT", "BRANCH_LEQ")),
        "nodes_featureids": integers(len(nodes)) % 4,
        "nodes_values": floats(len(nodes)),
        "nodes_missing_value_tracks_true": trees % 2,
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        "target_treeids": trees[is_leaf],
        "target_nodeids": nodes[is_leaf],
        "target_ids": integers(3 * count) % 2,
        "target_weights": floats(3 * count),
    }
    attributes = {name: tuple(column.tolist()) for name, column in columns.items()}
    features = floats(5, 4)
    features[0, :3] = np.nan, np.inf, -np.inf
    forest = forest_by_ids({**attributes, "n_targets": 2}, "target", 2)
    return single("ml.TreeEnsembleRegressor", features, forest=forest)


def packed_matmul(rows: int, depth: int, units: int, bits: int, zero_points: bool) -> Sample:
    blocks = ceil_div(depth, 16)
    weights = [integers(units, blocks, 2 * bits), floats(units, blocks)]
    if zero_points:
        weights.append(integers(units, ceil_div(blocks * bits, 8)))
    attributes = {"K": depth, "N": units, "bits": bits, "block_size": 16}
    return single("microsoft.MatMulNBits", floats(rows, depth), *map(Stored, weights), **attributes)


def attention(queries: int, keys: int, size: int = 5, hides_rows: bool = False) -> Sample:
    """Two heads that share their keys and values, as exporters decompose them.

    With `hides_rows` some queries see no key, and a guard turns their NaNs into zeros.
    """
    net = Net()

    def heads(x: Array, count: int) -> Tensor:
        split = net.op("Reshape", x, stored([0, 0, count, -1]))
        return net.op("Transpose", split, perm=[0, 2, 1, 3])

    def shared(width: int) -> Tensor:
        x = net.op("Unsqueeze", heads(floats(1, keys, width), 1), stored([2]))
        return net.op("Reshape", net.op("Expand", x, stored([2, 1, 1])), stored([1, 2, -1, width]))

    q, k = (
        heads(floats(1, queries, 2 * size), 2),
        net.op("Transpose", shared(size), perm=[0, 1, 3, 2]),
    )
    scores = net.op("Div", net.op("MatMul", q, k), stored(size**0.5, "float32"))
    if hides_rows:
        seen = floats(1, 1, queries, keys) > 0
        seen[:, :, 1::3] = False
        weights = net.op("Softmax", net.op("Where", seen, scores, stored(-np.inf, "float32")))
        weights = net.op("Where", net.op("IsNaN", weights), stored(0, "float32"), weights)
    else:
        padding = (floats(1, 1, 1, keys) > 0) * np.finfo(np.float32).min
        weights = net.op("Softmax", net.op("Add", scores, padding))
    y = net.op("Transpose", net.op("MatMul", weights, shared(6)), perm=[0, 2, 1, 3])
    return net.sample(net.op("Reshape", y, stored([0, 0, -1])))
