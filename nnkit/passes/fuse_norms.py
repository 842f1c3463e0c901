"""Recognise a layer or RMS normalisation in the forms that exporters give it.

With d for x - mean(x), or for x itself, and r for 1 / sqrt(variance + epsilon), those are the
product of d, r and perhaps a scale in any order, and Keras's x * s + (bias - mean * s), where s is
r or r * scale. The variance is mean(d * d), or mean(x * x) - mean(x)^2, which `Standardize` then
computes without that form's loss of digits.
"""

import math

from nnkit.graph.dtypes import is_float
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import is_reshape
from nnkit.ops.math.reduce import reduced_axes
from nnkit.passes.patterns import Match, Number, Op, Pattern, Producer, Var, is_unquantized, match

MAX_RECIPROCALS = 3  # around the square root

_X, _EPSILON, _GAIN_SCALE, _SCALE, _BIAS = Var(), Number(), Var(), Var(), Var()


def fuse_norm(t: Tracer, node: Node, producer: Producer) -> Tensor | None:
    """Emit Standardize, with its scales and bias, if `node` is the last of a normalisation."""
    if not is_float(node.outputs[0].type):
        return None
    found = match(_NORM, node, producer, only=is_unquantized)
    if found is None:
        return None
    (axis,), center = _first_axes(found), int(_LAYER_NORM in found)
    y = t.op("Standardize", found[_X], epsilon=found.number(_EPSILON), axis=axis, center=center)
    for op, operand in (("Mul", _GAIN_SCALE), ("Mul", _SCALE), ("Add", _BIAS)):
        if operand in found:
            y = t.op(op, y, found[operand])
    return y


def _summed_axes(total: Node) -> tuple[int, ...]:
    return reduced_axes(total.operands[0].rank, total.input(1), total.attrs["noop_with_empty_axes"])


def _first_axes(found: Match) -> set[int]:
    """The axis at which each of the matched means begins."""
    return {_summed_axes(node)[0] for node in found.nodes.values() if node.op == "ReduceSum"}


def _maybe_reshaped(x: Pattern) -> Pattern:
    return x | Op(is_reshape, x, ...)


def _mean(x: Pattern) -> Pattern:
    """The mean over the last axes of x, in a shape that broadcasts against x."""
    total, number = Op("ReduceSum", x, ...), Number()
    quotient = _maybe_reshaped(total) / number

    def is_mean(mean: Tensor, found: Match) -> bool:
        data, axes = found[x], _summed_axes(found.nodes[total])
        first = data.rank - len(axes)
        if not axes or axes[0] != first or mean.dims != (*data.dims[:first], *[1] * len(axes)):
            return False
        count, value = math.prod(data.sizes[first:]), found.number(number)
        return value == count if quotient in found else math.isclose(value * count, 1, rel_tol=2e-7)

    return _maybe_reshaped(quotient | _maybe_reshaped(total) * number).where(is_mean)


def _square(x: Pattern) -> Pattern:
    return Op("Mul", x, x)


def _reciprocal(x: Pattern) -> Pattern:
    return Op("Div", 1, x) | Op("Reciprocal", x)


def _root_and_gain(variance: Pattern) -> tuple[Pattern, Pattern]:
    """sqrt(variance + epsilon), and then r or r * scale."""
    shifted = (variance | Op("Max", variance, 0, commutes=True) | Op("Relu", variance)) + _EPSILON
    root = plain_root = Op("Sqrt", shifted) | Op("Pow", shifted, 0.5)
    inverse = plain_inverse = Op("Rsqrt", shifted) | Op("Pow", shifted, -0.5)
    for _ in range(MAX_RECIPROCALS):
        root, inverse = plain_root | _reciprocal(inverse), plain_inverse | _reciprocal(root)
    return root, inverse * _GAIN_SCALE | inverse | _GAIN_SCALE / root


def _normalized(deviation: Pattern, root: Pattern, gain: Pattern) -> Pattern:
    scaled = deviation | deviation * _SCALE
    return gain * scaled | scaled / root


def _layer_norm() -> Pattern:
    variance = _mean(_square(_X - _mean(_X))) | _mean(_square(_X)) - _square(_mean(_X))
    root, gain = _root_and_gain(variance)
    scaled, offset = gain * _X, gain * _mean(_X)
    keras = scaled - offset | scaled + (_BIAS - offset | gain * Op("Neg", _mean(_X)))
    return _normalized(_X - _mean(_X), root, gain) | keras


_LAYER_NORM = _layer_norm()
_RMS_NORM = _normalized(_X, *_root_and_gain(_mean(_square(_X))))
_NORM = (_LAYER_NORM | _RMS_NORM).where(lambda _, found: len(_first_axes(found)) == 1)
