"""The distances between two sets of points, for radial kernels and nearest neighbours."""

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, has_rank
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer


@define("ml.SquaredDistances", "F F -> F")
def squared_distances(x: Tensor, points: Tensor) -> Shape:
    """From each row of `x` to each column of `points`.

    It sums squares of differences, as a matmul would lose the distances of near points to rounding.
    """
    rows, features = has_rank(x, "the input", 2, 2)
    depth, columns = has_rank(points, "the points", 2, 2)
    agree(features, depth, "one set of points has {} features, and the other {}")
    return rows, columns


@squared_distances.cost
def _distance_macs(y: Tensor, x: Tensor, points: Tensor) -> Dim:
    return product(y.dims) * x.dims[1]


@squared_distances.numpy_kernel
def _numpy_squared_distances(x: Tensor, points: Tensor) -> Array:
    total = np.zeros((x.sizes[0], points.sizes[1]), x.type)
    for own, others in zip(x.data.T, points.data, strict=True):
        total += np.square(own[:, None] - others)
    return total


@squared_distances.decomposition
def _squared_distances(t: Tracer, x: Tensor, points: Tensor) -> Tensor:
    differences = t.op("Sub", t.unsqueeze(x, 2), points)
    return t.op("ReduceSum", t.op("Mul", differences, differences), t.ints([1]), keepdims=0)
