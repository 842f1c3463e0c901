"""Classical models: random trees in ONNX's two forms, and single operators of `ai.onnx.ml`."""

import numpy as np
from onnx import numpy_helper

from helpers.case import RNG
from helpers.models.onnx_nets import OnnxNet

ML = "ai.onnx.ml"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Features and thresholds both come from these, so that many a feature equals its threshold.
LEVELS = [-np.inf, -1.5, -0.1, -0.0, 0.0, 0.1, 1.0, 2.0, np.inf]


def ml_op(op, /, *operands, opset=3, outputs=1, domain=ML, **attrs):
    net = OnnxNet()
    net.opsets[domain] = opset if domain == ML else 1
    stored = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attrs.items()
    }
    return net.case(*net.op(op, *operands, outputs=outputs, domain=domain, **stored))


def features(rows, width=4, dtype="float32"):
    return RNG.choice([*LEVELS, np.nan], (rows, width)).astype(dtype)


def reals(*shape):
    return RNG.normal(0, 1, shape).ravel().tolist()


def random_trees(prefix, trees=11, targets=(0,), modes=MODES, lowest=-1.0, depth=4):
    """The attributes of trees of uneven depth. Each leaf votes for all the `targets`."""
    nodes, votes = [], []

    def grow(tree, level):
        own, row = len(nodes), {"treeids": tree, "nodeids": len(nodes)}
        nodes.append(row)
        is_leaf = level == depth or RNG.random() < 0.2
        row["modes"] = "LEAF" if is_leaf else str(RNG.choice(modes))
        row["featureids"], row["values"] = int(RNG.integers(4)), float(RNG.choice(LEVELS))
        row["missing_value_tracks_true"] = int(RNG.integers(2))
        for side in ("falsenodeids", "truenodeids"):
            row[side] = 0 if is_leaf else grow(tree, level + 1)
        for target in targets if is_leaf else ():
            weight = RNG.uniform(lowest, 1) / trees
            votes.append({"treeids": tree, "nodeids": own, "ids": target, "weights": weight})
        return own

    for tree in range(trees):
        grow(tree, 0)
    return {
        f"{start}_{name}": [row[name] for row in rows]
        for start, rows in (("nodes", nodes), (prefix, votes))
        for name in rows[0]
    }


def tree_regressor(x, trees=None, **attrs):
    trees = trees or random_trees("target", targets=range(attrs.get("n_targets", 1)))
    return ml_op("TreeEnsembleRegressor", x, **{**trees, "n_targets": 1, **attrs})


def tree_classifier(x, labels, targets, lowest=-1.0, **attrs):
    attrs["classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"] = labels
    trees = random_trees("class", targets=targets, lowest=lowest)
    return ml_op("TreeEnsembleClassifier", x, outputs=2, **trees, **attrs)


def tree_ensemble(x, **changes):
    """A TreeEnsemble of two trees, whose tests are of membership, equality and order."""
    attrs = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_modes": np.array([6, 4, 1, 6], "uint8"),
        "nodes_splits": np.array([0, 1, 0.1, 0], x.dtype),
        "nodes_missing_value_tracks_true": [1, 1, 0, 0],
        "membership_values": np.array([1, 2, 0, np.nan, 1, np.nan], x.dtype),
        "nodes_truenodeids": [0, 1, 3, 4],
        "nodes_trueleafs": [1, 1, 0, 1],
        "nodes_falsenodeids": [1, 2, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 0, 1],
        "leaf_weights": np.array([0.5, -1, 2, 4, -8, 0.25], x.dtype),
    }
    return ml_op("TreeEnsemble", x, opset=5, **attrs | changes)
