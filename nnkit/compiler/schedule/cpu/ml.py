"""Tree ensembles, and the distances between points."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View
from nnkit.kernels.kernel import Kernel
from nnkit.support.arithmetic import ceil_div

if TYPE_CHECKING:
    from nnkit.ops.ml.forest import Forest

MAX_TOGETHER = 8  # trees that are walked at once; more would not fit the registers

_COMBINE = {"SUM": "SUM", "MIN": "LESSER", "MAX": "GREATER"}


def _gives_float32(node: Node) -> bool:
    return node.outputs[0].type == FLOAT32


@schedule_rule("ml.TreeScores", when=_gives_float32)
def _tree_scores(s: Scheduler, node: Node) -> View:
    forest: Forest = node.attrs["forest"]
    x, combine = s.dense(s.view(node.operands[0])), node.attrs["combine"]
    (rows, stride), together = x.shape, min(len(forest.roots), MAX_TOGETHER)
    tables = _tree_tables(forest, x.dtype, combine, together)
    views = {
        name: s.derived(
            f"{forest.key} {x.dtype} {combine} {name}",
            table.dtype,
            table.shape,
            partial(np.copyto, src=table),
        )
        for name, table in tables.items()
    }
    views["keys"] = View.allocate(x.dtype, (rows, max(forest.width, 1)))
    views["scratch"] = View.allocate(x.dtype, (rows, forest.targets))
    y = View.allocate(FLOAT32, (rows, forest.targets))
    defines = as_defines(
        LANES=1,
        KEY=f"u{8 * x.dtype.itemsize}",
        DOUBLES=x.dtype == FLOAT64,
        TOGETHER=together,
        COMBINE=_COMBINE[combine],
        IS_SUM=combine == "SUM",
    )
    block = s.target.block(rows, 4 * int(forest.depths.sum()) + forest.width + forest.targets)
    sizes = {"rows": rows, "stride": stride, "features": forest.width, "block_rows": block}
    sizes |= {"groups": len(tables["depths"]), "targets": forest.targets}
    s.launch(Kernel("trees", defines), ceil_div(rows, block), {**views, **sizes, "x": x, "y": y})
    return y


def _tree_tables(forest: Forest, dtype: DType, combine: str, together: int) -> dict[str, Array]:
    """The constants of `trees.cl`, for features of this type.

    Its tests are the roots, and then both successors of each branch. Leaves without votes fill up
    the last group of roots.
    """
    tests, votes, trees = forest.tests, forest.votes, len(forest.roots)
    filling, branches = -trees % together, np.flatnonzero(~tests.is_leaf)
    successors = np.stack([tests.outside[branches], tests.inside[branches]], axis=1).ravel()
    nodes = np.concatenate([forest.roots, np.full(filling, tests.is_leaf.argmax()), successors])
    first_successor = np.zeros(len(tests.is_leaf), INT64)
    first_successor[branches] = trees + filling + 2 * np.arange(len(branches))

    low, high = map(_keys, tests.bounds(dtype))
    is_empty, unused_key = low > high, np.iinfo(low.dtype).max
    words = np.empty((len(nodes), 4), low.dtype)
    words[:, 0] = np.where(is_empty, unused_key, low)[nodes]
    words[:, 1] = np.where(is_empty, 0, high - low)[nodes]
    words[:, 2] = tests.features[nodes]
    words[:, 3] = np.where(tests.is_leaf[nodes], np.arange(len(nodes)), first_successor[nodes])

    counts = (votes.weights != 0) | (combine != "SUM")  # most votes of a random forest are zero
    starts = np.concatenate([[0], np.cumsum(counts)])[votes.starts]
    spans = np.stack([starts[nodes], starts[nodes + 1]], axis=1).astype(INT32)
    spans[trees : trees + filling] = 0
    depths = np.pad(forest.depths, (0, filling)).reshape(-1, together).max(axis=1)
    return {
        "tests": words,
        "depths": depths.astype(INT32),
        "spans": spans,
        "votes": _vote_words(votes.targets[counts], votes.weights[counts], dtype),
    }


def _keys(values: Array) -> Array:
    """Integers in the order of these floats, as `key_of` in the kernel makes them."""
    sizes = np.abs(values).view(f"i{values.itemsize}")
    return np.where(values < 0, -sizes, sizes)


def _vote_words(targets: Array, weights: Array, dtype: DType) -> Array:
    """Each vote's target and its weight in float32, and for doubles what that rounding lost."""
    with np.errstate(all="ignore"):
        parts = [rounded := weights.astype(FLOAT32)]
        if dtype == FLOAT64:
            parts.append(np.where(np.isfinite(rounded), weights - rounded, 0).astype(FLOAT32))
    return np.stack([targets.astype(INT32), *(part.view(INT32) for part in parts)], axis=1)


@schedule_rule("ml.SquaredDistances")
def _squared_distances(s: Scheduler, node: Node) -> View:
    x, points = (s.dense(s.view(operand)) for operand in node.operands)
    (rows, features), columns = x.shape, points.shape[1]
    y, lanes = View.allocate(FLOAT32, (rows, columns)), s.target.lanes
    block = s.target.block(rows, (features + 1) * ceil_div(columns, lanes))
    sizes = {"rows": rows, "features": features, "columns": columns, "block_rows": block}
    kernel = Kernel("distances", as_defines(LANES=lanes))
    s.launch(kernel, ceil_div(rows, block), {**sizes, "x": x, "points": points, "y": y})
    return y
