"""What changed between opsets: attributes that became operands, and values that came later."""

from collections.abc import Sequence
from typing import Any

from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.reduce import REDUCTIONS

SCATTERS_SINCE = {"none": 1, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}

# The attributes that stand for an operator's second and later operands.
_OPERANDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*REDUCTIONS, "Squeeze", "Unsqueeze"), ("axes",)),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Transpose": ("perm",),  # only in core operators, for Circle's sake
    "Pad": ("pads", "value"),
    "TopK": ("k",),
    "DFT": ("", "axis"),
    "Clip": ("min", "max"),
}


def attributes_to_operands(
    op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any]
) -> list[Tensor | None]:
    """The operands with those attributes among them, which are taken out of `attrs`."""
    operands = list(inputs)
    for position, name in enumerate(_OPERANDS.get(op, ()), 1):
        if name in attrs:
            operands += [None] * (position + 1 - len(operands))
            value = attrs.pop(name)
            operands[position] = Tensor.of(value, FLOAT32 if isinstance(value, float) else INT64)
    return operands
