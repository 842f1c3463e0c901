"""Look keys up in a table."""

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
from nnkit.kernels.reference.registry import kernel


@kernel("MapLookup")
def map_lookup(wanted: Tensor, keys: Tensor, values: Tensor, default: Tensor) -> Array:
    """Of equal keys, the first counts."""
    backwards = (x.data.ravel()[::-1].tolist() for x in (keys, values))
    table, missing = dict(zip(*backwards, strict=True)), default.data.flat[0]
    found = [table.get(key, missing) for key in wanted.data.ravel().tolist()]
    return np.array(found, values.type).reshape(wanted.sizes)
