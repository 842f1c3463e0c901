"""Variables, whose values last from one call to the next."""

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import define
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.host import require_memory
from nnkit.support.text import quote

# A resource variable takes its shape from what is assigned to it. Until then it has this one,
# which no model writes, so that a plan for fixed sizes knows without a flag to look at.
UNASSIGNED = (0, 1, 0, 1, 0, 1, 0)


def initial_value(variable: Tensor) -> Array:
    """Zeros. A variable that has no shape starts without a value."""
    if variable.shape is None:
        return np.empty(UNASSIGNED, variable.type)
    if not variable.is_static:
        raise NotSupported("has no fixed size")
    require_memory(variable.size * variable.type.itemsize, f"the variable {quote(variable.name)}")
    zero = variable.quant.zero_point[0] if variable.quant else 0
    return np.full(variable.sizes, zero, variable.type)


@define("ReadVariable", "T -> T", "moves")
def read_variable(value: Tensor, *, name: str) -> Shape:
    if value.dims == UNASSIGNED:
        hint = "run the signature that sets it first"
        raise RuleError("variable", f"reads {name} before anything is assigned to it", hint=hint)
    return value.dims


read_variable.decomposition(lambda t, value, name: value)
