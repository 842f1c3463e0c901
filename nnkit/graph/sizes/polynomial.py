"""Polynomials with integer coefficients, as plain dictionaries. A variable is a number."""

import math
from collections import Counter

Monomial = tuple[int, ...]  # sorted variables; () is the constant term
Terms = dict[Monomial, int]  # no coefficient is 0


def add(a: Terms, b: Terms, factor: int = 1) -> Terms:
    """a + factor * b."""
    total = dict(a)
    for monomial, coefficient in b.items():
        if found := total.get(monomial, 0) + factor * coefficient:
            total[monomial] = found
        else:
            total.pop(monomial, None)
    return total


def multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, factor in a.items():
        total = add(total, {tuple(sorted(left + right)): n for right, n in b.items()}, factor)
    return total


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """The quotient by long division, or None if that leaves a remainder."""
    leading, quotient = _leading(divisor), Terms()
    while dividend:
        monomial = _leading(dividend)
        powers = Counter(monomial)
        powers.subtract(leading)
        factor, remainder = divmod(dividend[monomial], divisor[leading])
        if remainder or min(powers.values(), default=0) < 0:
            return None
        term = {tuple(sorted(powers.elements())): factor}
        quotient, dividend = add(quotient, term), add(dividend, multiply(term, divisor), -1)
    return quotient


def _leading(terms: Terms) -> Monomial:
    return max(terms, key=lambda monomial: (len(monomial), monomial))


def split(terms: Terms) -> tuple[int, Terms, int]:
    """Write a polynomial that is no constant as factor * primitive + constant.

    The primitive part is the same for all polynomials that differ only by those two numbers.
    """
    variable = {monomial: n for monomial, n in terms.items() if monomial}
    factor = math.gcd(*variable.values()) * (1 if variable[_leading(variable)] > 0 else -1)
    return factor, {monomial: n // factor for monomial, n in variable.items()}, terms.get((), 0)
