"""Dimensions: an integer, or a polynomial over symbols. Anything harder is a fresh symbol."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from nnkit.graph.sizes.symint import surely

Monomial: TypeAlias = tuple[str, ...]  # sorted symbol names; () is the constant term

MAX_TERMS = MAX_FACTORS = 8
_ANONYMOUS, _LABEL = "\0", " "  # what starts a symbol that has no name, and then its label
_serial = itertools.count()
_PROCESS = os.urandom(6).hex()  # symbols from a pickle or the cache must equal no new one


class Symbolic:
    """A size that is not known yet. Arithmetic on it gives an int as soon as the symbols cancel."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @property
    def anonymous(self) -> bool:
        return any(name.startswith(_ANONYMOUS) for term in self.terms for name in term)

    @property
    def name(self) -> str | None:
        """The symbol's name, if this is one named symbol and no more."""
        (term, factor), *others = self.terms.items()
        return None if others or factor != 1 or len(term) != 1 or self.anonymous else term[0]

    @property
    def labelled(self) -> Dim:
        """This size with each symbol of `distinct` replaced by the name that it stands for."""
        return _collect(
            (tuple(sorted(map(_label, term))), factor) for term, factor in self.terms.items()
        )

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _collect((tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        rest = self.terms.get((), 0)
        if isinstance(other, int) and other:
            return exact_quotient(self - rest, other) + rest // other
        return exact_quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return exact_quotient(other, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        if self.anonymous:
            return "?"
        if self.name is not None:
            return self.name
        text = ""
        for term, factor in sorted(self.terms.items(), key=lambda item: (-len(item[0]), item[0])):
            names = [name if _is_atom(name) else f"({name})" for name in term]
            parts = names if abs(factor) == 1 and term else [str(abs(factor)), *names]
            text += ("-" if factor < 0 else "+" if text else "") + "*".join(parts)
        return text


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Symbolic:
    return Symbolic({(name,): 1})


def unknown() -> Symbolic:
    """A size that equals no other."""
    return symbol(f"{_ANONYMOUS}{_PROCESS}{next(_serial)}")


def distinct(dim: Dim) -> Dim:
    """A size that equals no other, and that keeps the name of `dim` as a label. A number stays."""
    if not isinstance(dim, Symbolic):
        return dim
    return symbol(f"{_ANONYMOUS}{_PROCESS}{next(_serial)}{_LABEL}{dim.name or ''}")


def _label(name: str) -> str:
    label = name.partition(_LABEL)[2] if name.startswith(_ANONYMOUS) else ""
    return label or name


def unknown_shape(rank: int) -> Shape:
    return tuple(unknown() for _ in range(rank))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are provably unequal. Exporters misuse symbols, so those prove nothing."""
    return isinstance(a, int) and isinstance(b, int) and a is not b and bool(a != b)


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are provably equal. It leaves a plan no guard."""
    return a is b or surely(a == b)


def same_shape(a: Sequence[Dim] | None, b: Sequence[Dim] | None) -> bool:
    return a is not None and b is not None and len(a) == len(b) and all(map(same, a, b))


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))


def best_known(a: Dim, b: Dim) -> Dim:
    """The better of two descriptions of one size: a number, or else a named symbol."""
    if type(b) is int:
        return a if type(a) is int else b
    if isinstance(a, int) or (isinstance(b, Symbolic) and (b.anonymous or not a.anonymous)):
        return a
    return b


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient where the division is exact for every value of the symbols, else unknown."""
    if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
        return unknown() if dividend % divisor else dividend // divisor
    if len(_terms(divisor)) != 1:
        return 1 if isinstance(divisor, Symbolic) and dividend == divisor else unknown()
    ((symbols, scale),) = _terms(divisor).items()
    quotient = []
    for term, factor in _terms(dividend).items():
        left = Counter(term)
        left.subtract(symbols)
        if factor % scale or min(left.values(), default=0) < 0:
            return unknown()
        quotient.append((tuple(sorted(left.elements())), factor // scale))
    return _collect(quotient)


def _is_atom(name: str) -> bool:
    """Whether a symbol's name can stand in a formula without parentheses.

    Exporters name sizes by expressions. `h` and `floor(h/2)` can, and `h//2` and `h + 1` cannot.
    """
    depth, outside = 0, ""
    for character in name:
        depth -= character == ")"
        outside += "" if depth > 0 else character
        depth += character == "("
    return re.fullmatch(r"[\w.]*(\(\))?", outside) is not None


def _terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Symbolic) else {(): int(dim)} if dim else {}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for term, factor in terms:
        sums[term] = sums.get(term, 0) + factor
    sums = {term: factor for term, factor in sums.items() if factor}
    if not any(sums):
        return sums.get((), 0)
    if len(sums) > MAX_TERMS or max(map(len, sums)) > MAX_FACTORS:
        return unknown()
    return Symbolic(sums)
