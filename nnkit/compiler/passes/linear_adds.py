"""Give a quantised 8-bit ADD or SUB a shorter form, where one has the same result for every pair.

LiteRT rescales both operands and then their sum, which takes some 35 vector instructions.
`(a * gain_a + b * gain_b + offset) >> places` takes 5. Most scales have such gains and an offset
that agree with LiteRT on all 65,536 pairs. The others keep the long form.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from nnkit.graph.dtypes import INT8, INT32, INT64, UINT8, Array, DType
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.quant.fixed_point import Ints, every_value
from nnkit.passes.patterns import Match, Number, Op, Pattern, Var
from nnkit.passes.rewrite import Editor

NUDGES = (0, -1, 1)  # what is tried on each gain, after rounding it


@dataclass(frozen=True)
class _Factor:
    """The constants of a Rescale."""

    multiplier: int
    shift: int

    @property
    def value(self) -> float:
        return math.ldexp(self.multiplier, self.shift - 31)

    def apply(self, x: Ints) -> Ints:
        return x.rescaled(self.multiplier, self.shift)


@dataclass(frozen=True)
class _Term:
    """One operand's share of the sum: `sign * factor.apply((x - zero) * unit)`."""

    dtype: DType
    zero: int
    unit: int
    factor: _Factor
    sign: int

    @property
    def values(self) -> Ints:
        steps = Ints.of(every_value(self.dtype)) - self.zero
        return self.factor.apply(steps * self.unit) * self.sign


class _TermPattern:
    def __init__(self) -> None:
        self.stored = Var().where(lambda x, _: x.type in (INT8, UINT8))
        self.zero, self.unit, self.multiplier, self.shift = (Number() for _ in range(4))
        wide = Op("Cast", self.stored)
        steps = Op("Mul", wide - self.zero | wide, self.unit)
        self.pattern = Op("Rescale", steps, self.multiplier, self.shift)

    def read(self, found: Match, sign: int) -> _Term:
        zero = _integer(found, self.zero) if self.zero in found else 0
        factor = _Factor(_integer(found, self.multiplier), _integer(found, self.shift))
        return _Term(found[self.stored].type, zero, _integer(found, self.unit), factor, sign)


def _integer(found: Match, number: Pattern) -> int:
    return found[number].ints()[0]


_LEFT, _RIGHT = _TermPattern(), _TermPattern()
_MULTIPLIER, _SHIFT, _ZERO, _LOW, _HIGH = (Number() for _ in range(5))
_DIFFERENCE = Op("Sub", _LEFT.pattern, _RIGHT.pattern)
_STEPS = Op("Rescale", Op("Add", _LEFT.pattern, _RIGHT.pattern) | _DIFFERENCE, _MULTIPLIER, _SHIFT)
_CLAMPED = Op("Min", Op("Max", Op("Add", _STEPS, _ZERO), _LOW), _HIGH)


def use_linear_adds(graph: Graph) -> Graph:
    return _Editor(graph).edited() if any(node.op == "Rescale" for node in graph.nodes) else graph


class _Editor(Editor):
    def stand_in(self, result: Tensor, old: Tensor) -> Node:
        last = self.nodes.pop()  # it made `result`
        return Node(last.op, last.inputs, [old], last.attrs, origin=self.origin)

    def rule(self, node: Node) -> Tensor | None:
        if (found := self.match(_CLAMPED, node)) is None:
            return None
        terms = _LEFT.read(found, 1), _RIGHT.read(found, -1 if _DIFFERENCE in found else 1)
        factor = _Factor(_integer(found, _MULTIPLIER), _integer(found, _SHIFT))
        fitted = _fit(*terms, factor, *(_integer(found, number) for number in (_ZERO, _LOW, _HIGH)))
        if fitted is None:
            return None
        left_gain, right_gain, offset, places = (Tensor.of(number, INT32) for number in fitted)
        left = self.op("Mul", self.cast(found[_LEFT.stored], INT32), left_gain)
        right = self.op("Mul", self.cast(found[_RIGHT.stored], INT32), right_gain)
        steps = self.op("ShiftDown", self.op("Add", self.op("Add", left, right), offset), places)
        return self.op("Min", self.op("Max", steps, found[_LOW]), found[_HIGH])


@lru_cache(maxsize=256)
def _fit(
    left: _Term, right: _Term, factor: _Factor, zero: int, low: int, high: int
) -> tuple[int, int, int, int] | None:
    """Find the two gains, the offset and the places that give the same clamped sums, if any do."""
    sums = Ints(left.values.value[:, None]) + right.values
    unclamped = (factor.apply(sums) + zero).value.astype(INT64)
    places = 31 - int(np.abs(unclamped).max() + 2).bit_length()
    if places < 1 or not -(2**8) < low < high < 2**8:
        return None
    # What the sum must be before the shift. Beyond a clamp, it is bounded on one side only.
    wanted = unclamped.clip(low, high)
    least = np.where(wanted > low, wanted << places, -(2**31)).clip(min=-(2**31))
    most = np.where(wanted < high, ((wanted + 1) << places) - 1, 2**31 - 1).clip(max=2**31 - 1)

    slopes = (term.sign * term.unit * term.factor.value * factor.value for term in (left, right))
    gains = ([round(math.ldexp(slope, places)) + nudge for nudge in NUDGES] for slope in slopes)
    a, b = (every_value(term.dtype).astype(INT64) for term in (left, right))
    for left_gain, right_gain in product(*gains):
        if max(abs(left_gain), abs(right_gain)) >= 2**31:
            continue
        linear: Array = np.add.outer(a * left_gain, b * right_gain)
        offset = int((least - linear).max())
        if offset <= (most - linear).min() and abs(offset) < 2**31:  # only the total must not wrap
            return left_gain, right_gain, offset, places
    return None
