"""Recognise a layer or RMS normalisation in the spellings that exporters give it.

With d for x - mean(x), or for x itself, and r for 1 / sqrt(variance + epsilon), those are the
product of d, r and perhaps a scale in any order, and Keras's x * s + (bias - mean * s), where s is
r or r * scale. The variance is mean(d * d), or mean(x * x) - mean(x)^2, which `Standardize` then
computes without that form's loss of digits.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from nnkit.graph.dtypes import is_float
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.reduce import reduced_axes
from nnkit.ops.tensor.shape import RESHAPES
from nnkit.passes.patterns import NoMatch, Producers, beside, operands_of, scalar


@dataclass(frozen=True)
class Norm:
    x: Tensor
    attrs: dict[str, Any]  # of Standardize
    then: tuple[tuple[str, Tensor], ...] = ()  # the operators that follow, and their operands

    def followed_by(self, op: str, operand: Tensor) -> "Norm":
        return replace(self, then=(*self.then, (op, operand)))


def match_norm(node: Node, made_by: Producers) -> Norm | None:
    """For a Mul, Div, Add or Sub."""
    if not is_float(node.outputs[0].type) or any(x.quant for x in (*node.operands, *node.outputs)):
        return None
    matcher = _Matcher(made_by)
    form = matcher.product if node.op in ("Mul", "Div") else matcher.shifted
    for a, b in (node.operands, node.operands[::-1])[: 1 + (node.op in ("Mul", "Add"))]:
        with suppress(NoMatch):
            return form(node.op, a, b)
    return None


class _Matcher:
    def __init__(self, made_by: Producers) -> None:
        self.made_by = made_by

    def operands(self, tensor: Tensor, op: str) -> list[Tensor]:
        found = operands_of(tensor, op, self.made_by)
        if any(x.quant for x in found):
            raise NoMatch
        return found

    def op_of(self, tensor: Tensor) -> str:
        return self.made_by[tensor].op if tensor in self.made_by else ""

    def both_ways(self, tensor: Tensor, op: str) -> list[list[Tensor]]:
        if self.op_of(tensor) != op:
            return []
        return [pair := self.operands(tensor, op), pair[::-1]]

    def product(self, op: str, a: Tensor, b: Tensor) -> Norm:
        """`a` is d or d * scale, and `b` is r, r * scale or, to divide by, the root."""
        norm = self.of_variance(self.under_root(b, 0.5)) if op == "Div" else self.of_gain(b)
        if self.is_deviation(a, norm):
            return norm
        for deviation, scale in self.both_ways(a, "Mul"):
            if self.is_deviation(deviation, norm):
                return norm.followed_by("Mul", scale)
        raise NoMatch

    def shifted(self, op: str, a: Tensor, b: Tensor) -> Norm:
        """`a` is x * s, and `b` takes mean * s off it."""
        for x, gain in self.both_ways(a, "Mul"):
            with suppress(NoMatch):
                norm = self.of_gain(gain)
                mean, bias = (self.factor(b, gain), None) if op == "Sub" else self.offset(b, gain)
                centred = norm.attrs["center"] and self.mean(mean) == (x, norm.attrs["axis"])
                if centred and x is norm.x:
                    return norm.followed_by("Add", bias) if bias else norm
        raise NoMatch

    def offset(self, tensor: Tensor, gain: Tensor) -> tuple[Tensor, Tensor | None]:
        """The mean and the bias of bias - mean * gain, or of -mean * gain."""
        if self.op_of(tensor) == "Sub":
            bias, taken = self.operands(tensor, "Sub")
            return self.factor(taken, gain), bias
        return self.operands(self.factor(tensor, gain), "Neg")[0], None

    def factor(self, product: Tensor, known: Tensor) -> Tensor:
        a, b = self.operands(product, "Mul")
        if known not in (a, b):
            raise NoMatch
        return b if a is known else a

    def is_deviation(self, tensor: Tensor, norm: Norm) -> bool:
        if not norm.attrs["center"]:
            return tensor is norm.x
        return self.centred(tensor) == (norm.x, norm.attrs["axis"])

    def centred(self, tensor: Tensor) -> tuple[Tensor, int] | None:
        """The x of x - mean(x), and the first axis of that mean."""
        with suppress(NoMatch):
            x, mean = self.operands(tensor, "Sub")
            if (found := self.mean(mean))[0] is x:
                return found
        return None

    def of_gain(self, gain: Tensor) -> Norm:
        """The normalisation whose r, or r * scale, this is."""
        for inverse, scale in self.both_ways(gain, "Mul"):
            with suppress(NoMatch):
                return self.of_variance(self.under_root(inverse, -0.5)).followed_by("Mul", scale)
        if self.op_of(gain) == "Div":
            scale, root = self.operands(gain, "Div")
            norm = self.of_variance(self.under_root(root, 0.5))
            with suppress(NoMatch):
                if scalar(scale, root.rank) == 1:
                    return norm
            return norm.followed_by("Mul", scale)
        return self.of_variance(self.under_root(gain, -0.5))

    def under_root(self, tensor: Tensor, power: float) -> Tensor:
        """The v of v^power, where that is 1/2 or -1/2."""
        op = self.op_of(tensor)
        if op == "Pow":
            base, exponent = self.operands(tensor, op)
            if scalar(exponent, base.rank) == power:
                return base
        elif op == "Div":
            one, divisor = self.operands(tensor, op)
            if scalar(one, divisor.rank) == 1:
                return self.under_root(divisor, -power)
        elif op == "Reciprocal":
            return self.under_root(self.operands(tensor, op)[0], -power)
        return self.operands(tensor, "Sqrt" if power > 0 else "Rsqrt")[0]

    def of_variance(self, shifted: Tensor) -> Norm:
        """The normalisation whose variance + epsilon this is."""
        terms = self.operands(shifted, "Add")
        variance, epsilon = sorted(terms, key=lambda term: term.constant is not None)
        attrs = {"epsilon": scalar(epsilon, variance.rank)}
        if self.op_of(variance) == "Max" and len(self.made_by[variance].inputs) == 2:
            variance = beside(variance, "Max", 0, self.made_by)
        elif self.op_of(variance) == "Relu":
            (variance,) = self.operands(variance, "Relu")
        if self.op_of(variance) == "Sub":
            power, squared_mean = self.operands(variance, "Sub")
            (x, axis), (squares, other) = self.mean(self.base(squared_mean)), self.mean(power)
            if self.base(squares) is not x or axis != other:
                raise NoMatch
            return Norm(x, {**attrs, "axis": axis, "center": 1})
        squares, axis = self.mean(variance)
        deviation = self.base(squares)
        if (found := self.centred(deviation)) and found[1] == axis:
            return Norm(found[0], {**attrs, "axis": axis, "center": 1})
        return Norm(deviation, {**attrs, "axis": axis, "center": 0})

    def base(self, square: Tensor) -> Tensor:
        a, b = self.operands(square, "Mul")
        if a is not b:
            raise NoMatch
        return a

    def mean(self, mean: Tensor) -> tuple[Tensor, int]:
        """What `mean` is the mean of, and from which axis on. It broadcasts against that."""
        quotient = self.unshaped(mean)
        dividing = self.op_of(quotient) == "Div"
        total, number = self.operands(quotient, "Div" if dividing else "Mul")
        total, number = (number, total) if total.constant and not dividing else (total, number)
        total = self.unshaped(total)
        x, *axes = self.operands(total, "ReduceSum")
        noop = self.made_by[total].attrs["noop_with_empty_axes"]
        gone = reduced_axes(x.rank, axes[0] if axes else None, noop)
        first = x.rank - len(gone)
        if not gone or gone[0] != first or mean.dims != (*x.dims[:first], *[1] * len(gone)):
            raise NoMatch
        count, value = math.prod(x.sizes[first:]), scalar(number, x.rank)
        if not (value == count if dividing else math.isclose(value * count, 1, rel_tol=2e-7)):
            raise NoMatch
        return x, first

    def unshaped(self, tensor: Tensor) -> Tensor:
        op = self.op_of(tensor)
        return self.operands(tensor, op)[0] if op in RESHAPES else tensor
