"""Give a call's dynamic sizes the symbols that a plan for it is compiled with."""

from collections.abc import Sequence
from typing import Any

from nnkit.graph.dims import Dim, Shape, Symbolic
from nnkit.graph.dtypes import BOOL
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.sizes.symint import simplest, wrap
from nnkit.graph.tensor import Tensor
from nnkit.runtime.program import Call, is_plain

MAX_SIZE = 2**31 - 1  # anything larger is taken as fixed
TYPICAL_BATCH, TYPICAL_SIZE = 4, 256


class CallSymbols:
    """The symbols of one plan. With `pinned` there are none, and the plan serves one call's sizes.

    A dimension of 0 or 1 is taken as fixed, since a plan for it can be much simpler. A plan that
    is made for a larger size accepts 1 too.
    """

    def __init__(self, pinned: bool) -> None:
        self.env, self._pinned = ShapeEnv(), pinned
        self.sizes: list[int] = []  # for each of `Call.sizes`, its symbol or itself
        self._named: dict[tuple[Dim, int], int] = {}

    def tensors(
        self, values: Sequence[Any], declared: Sequence[Shape | None], call: Call, static: list[int]
    ) -> dict[int, Tensor]:
        """What a plan sees of the plain values, by their positions."""
        fixed = {*call.traced, *static}  # their values count, and so their shapes cannot vary
        shapes = {
            position: self._shape(x.shape, x.shape if position in fixed else declared[position])
            for position, x in enumerate(values)
            if is_plain(x)
        }
        found = {
            position: Tensor("", values[position].dtype, tuple(map(simplest, shape)))
            for position, shape in shapes.items()
        }
        for position in call.traced:
            x, first = found[position], len(self.sizes)
            low, high = (0, 1) if x.type == BOOL else (-MAX_SIZE, MAX_SIZE)
            numbers = [self._add(n, low, high, TYPICAL_SIZE) for n in call.sizes[first:][: x.size]]
            found[position] = Tensor.of_numbers(numbers, x.type, x.sizes)
        return found

    def _shape(self, actual: Sequence[int], declared: Shape | None) -> list[int]:
        dims = declared if declared is not None and len(declared) == len(actual) else None
        shape = []
        for axis, size in enumerate(actual):
            dim = None if dims is None else dims[axis]
            if size < 2 or isinstance(dim, int):
                self.sizes.append(size)
                shape.append(size)
                continue
            typical = TYPICAL_BATCH if axis == 0 and len(actual) > 1 else TYPICAL_SIZE
            shape.append(number := self._add(size, 1, MAX_SIZE, typical))
            if isinstance(dim, Symbolic):  # sizes that share a name and a value are taken as one
                bool(self._named.setdefault((dim, size), number) == number)
        return shape

    def _add(self, value: int, low: int, high: int, typical: int) -> int:
        if not self._pinned and low <= value <= high:
            value = wrap(self.env, self.env.symbol(value, (low, high), min(typical, high)))
        self.sizes.append(value)
        return value
