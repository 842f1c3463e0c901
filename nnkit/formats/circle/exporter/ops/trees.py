"""Export a tree ensemble as look-ups in tables: every tree takes one step down at a time."""

import numpy as np

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dtypes import FLOAT32, INT32, Array, DType, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.ml.forest import Forest
from nnkit.support.errors import NotSupported
from nnkit.support.host import require_memory

MAX_UNROLLED = 128  # levels


@rule("ml.TreeScores")
def _tree_scores(
    w: CircleExporter, y: Tensor, x: Tensor, *, forest: Forest, combine: str, to: DType
) -> Tensor:
    depth, tests = max(int(forest.depths.max()), 1), forest.tests
    if x.type != FLOAT32:
        raise NotSupported(
            f"cannot be written {w.job.destination} for {type_name(x.type)} features"
        )
    if combine != "SUM":
        raise NotSupported(f"cannot be written {w.job.destination} with the aggregate {combine}")
    if depth > MAX_UNROLLED:
        raise NotSupported(f"has a tree of {depth:,} levels, and nnkit writes up to {MAX_UNROLLED}")
    low, high = map(Tensor.of, tests.bounds(FLOAT32))
    features, inside, outside = (
        Tensor.of(table, INT32) for table in (tests.features, tests.inside, tests.outside)
    )
    nodes = Tensor.of(forest.roots, INT32)

    def at_nodes(table: Tensor) -> Tensor:
        return w.op("Gather", table, nodes, negative=0)

    for level in range(depth):  # the first level's nodes are those of every sample
        values = w.op("Gather", x, at_nodes(features), axis=1, batch_dims=min(level, 1), negative=0)
        is_above = w.op("GreaterOrEqual", values, at_nodes(low))
        is_inside = w.op("And", is_above, w.op("LessOrEqual", values, at_nodes(high)))
        nodes = w.op("Where", is_inside, at_nodes(inside), at_nodes(outside))
    return w.op("ReduceSum", at_nodes(Tensor.of(_votes_by_node(forest))), w.ints([1]), keepdims=0)


def _votes_by_node(forest: Forest) -> Array:
    """[node, target]"""
    votes, nodes = forest.votes, len(forest.tests.features)
    require_memory(nodes * forest.targets * FLOAT32.itemsize, "a table of the trees' scores")
    table = np.zeros((nodes, forest.targets), FLOAT32)
    voters = np.repeat(np.arange(nodes), np.diff(votes.starts))
    np.add.at(table, (voters, votes.targets), votes.weights)
    return table
