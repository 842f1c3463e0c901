"""Integer expressions over a plan's symbols, and the guards under which the plan is valid.

An expression is a polynomial over *atoms*. An atom is a symbol, or an operation that no polynomial
expresses, such as a floor division. Equal expressions are one object.

Each symbol has a *hint*: its value in the call that is being compiled. When the compiler asks
something that the symbols' ranges do not settle, the hints answer, and the answer becomes a guard.
A *run-time* symbol gets its value only while the plan runs, as a loop's counter does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from nnkit.graph.sizes import polynomial
from nnkit.graph.sizes.operations import OPERATIONS
from nnkit.graph.sizes.polynomial import Terms

UNBOUNDED = 1 << 200  # stands for no limit in a range

Range: TypeAlias = tuple[int, int]  # both ends included


class Atom:
    """A symbol, or an operation on expressions.

    operation    Empty for a symbol.
    typical      A middling value, for choices that affect only speed.
    uses         The atoms that it is computed from, and itself.
    run_time     The run-time symbols among those.
    replacement  What a guard has shown it to equal.
    """

    def __init__(
        self,
        number: int,
        operation: str,
        arguments: tuple[Value, ...],
        hint: int,
        limits: Range,
        typical: int,
        uses: frozenset[int],
        run_time: frozenset[int],
    ) -> None:
        self.number, self.operation, self.arguments = number, operation, arguments
        self.hint, self.range, self.typical = hint, limits, typical
        self.uses, self.run_time = uses, run_time
        self.replacement: Value | None = None


class Expr:
    """A polynomial that is no constant."""

    def __init__(self, terms: Terms, hint: int, run_time: frozenset[int]) -> None:
        self.terms, self.hint, self.run_time = terms, hint, run_time
        self.wrapper: Any = None  # its one `SymInt`
        self.simplest: tuple[int, Value] | None = None  # after so many replacements


Value: TypeAlias = int | Expr


class Guard(NamedTuple):
    """The plan is valid only while low <= expr <= high."""

    expr: Expr
    low: int
    high: int


def hint_of(value: Value) -> int:
    return value.hint if isinstance(value, Expr) else value


def _terms(value: Value) -> Terms:
    return value.terms if isinstance(value, Expr) else {(): value} if value else {}


def _product_range(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


class ShapeEnv:
    """The symbols of one plan, with all that is known of them."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: list[Guard] = []
        self.is_sealed = False  # the guards are in a plan by now, and no more can be added
        self._exprs: dict[frozenset[Any], Expr] = {}
        self._applied: dict[tuple[str, Value, Value], Expr] = {}
        self._ranges: dict[frozenset[Any], Range] = {}  # of primitive parts
        self._replaced = 0

    # Making expressions

    def symbol(self, hint: int, limits: Range, typical: int, run_time: bool = False) -> Expr:
        """A new symbol. The caller sees to it that its value is within the limits."""
        own = frozenset([len(self.atoms)])
        marks = own if run_time else frozenset()
        return self._add_atom(Atom(len(self.atoms), "", (), hint, limits, typical, own, marks))

    def _add_atom(self, atom: Atom) -> Expr:
        self.atoms.append(atom)
        expr = self._of({(atom.number,): 1})
        assert isinstance(expr, Expr)
        return expr

    def _of(self, terms: Terms) -> Value:
        if not any(terms):
            return terms.get((), 0)
        if (expr := self._exprs.get(key := frozenset(terms.items()))) is None:
            atoms = [self.atoms[number] for monomial in terms for number in monomial]
            run_time = frozenset[int]().union(*(atom.run_time for atom in atoms))
            hint = self._evaluate(terms, lambda atom: atom.hint)
            expr = self._exprs[key] = Expr(terms, hint, run_time)
        return expr

    def _evaluate(self, terms: Terms, value: Callable[[Atom], int]) -> int:
        return sum(n * math.prod(value(self.atoms[a]) for a in m) for m, n in terms.items())

    def typical(self, value: Value) -> int:
        return self._evaluate(_terms(self.simplify(value)), lambda atom: atom.typical)

    def atom_of(self, value: Value) -> Atom | None:
        """The atom, if the value is one and no more."""
        ((monomial, factor), *others) = _terms(value).items() or [((), 0)]
        return self.atoms[monomial[0]] if len(monomial) == factor == 1 and not others else None

    def add(self, a: Value, b: Value, factor: int = 1) -> Value:
        """a + factor * b."""
        return self._of(polynomial.add(_terms(self.simplify(a)), _terms(self.simplify(b)), factor))

    def multiply(self, a: Value, b: Value) -> Value:
        return self._of(polynomial.multiply(_terms(self.simplify(a)), _terms(self.simplify(b))))

    def apply(self, operation: str, a: Value, b: Value = 0) -> Value:
        """Any operation but addition and multiplication."""
        a, b = self.simplify(a), self.simplify(b)
        if not isinstance(a, Expr) and not isinstance(b, Expr):
            return int(OPERATIONS[operation](a, b))
        if operation == "floor_divide":
            return self._floor_divide(a, b)
        if operation in ("min", "max"):
            return self._extreme(operation, a, b)
        if operation in ("at_least", "equal"):
            return self._compare(operation, self.add(a, b, -1))
        if operation == "next_power_of_two":
            low, high = self.range(a)
            return self._opaque(operation, a, b, (max(low, 1), 2 * high))
        limit = UNBOUNDED if operation == "to_integer" else 2**31
        return self._opaque(operation, a, b, (-limit, limit - 1))

    def _opaque(self, operation: str, a: Value, b: Value, limits: Range) -> Value:
        if limits[0] == limits[1]:
            return limits[0]
        if (key := (operation, a, b)) not in self._applied:
            inner = [self.atoms[n] for x in (a, b) for monomial in _terms(x) for n in monomial]
            number, compute = len(self.atoms), OPERATIONS[operation]
            atom = Atom(
                number,
                operation,
                (a, b),
                int(compute(hint_of(a), hint_of(b))),
                limits,
                int(compute(self.typical(a), self.typical(b))),
                frozenset([number]).union(*(x.uses for x in inner)),
                frozenset[int]().union(*(x.run_time for x in inner)),
            )
            self._applied[key] = self._add_atom(atom)
        return self.simplify(self._applied[key])

    def _extreme(self, operation: str, a: Value, b: Value) -> Value:
        low, high = self.range(self.add(a, b, -1))
        if low >= 0 or high <= 0:
            return a if (low >= 0) == (operation == "max") else b
        choose, (a_range, b_range) = OPERATIONS[operation], map(self.range, (a, b))
        limits = choose(a_range[0], b_range[0]), choose(a_range[1], b_range[1])
        result, sign = self._opaque(operation, a, b, limits), 1 if operation == "max" else -1
        for side in (a, b):
            self.assume(self.multiply(self.add(result, side, -1), sign), 0, UNBOUNDED)
        return result

    def _compare(self, operation: str, difference: Value) -> Value:
        """Whether the difference is at least 0, or equal to 0, as 1 or 0."""
        low, high = self.range(difference)
        if operation == "at_least":
            return self._opaque(operation, difference, 0, (int(low >= 0), int(high >= 0)))
        if not isinstance(difference, Expr) or not low <= 0 <= high:
            return int(low == high == 0)
        factor, primitive, constant = polynomial.split(difference.terms)
        if constant % factor:
            return 0
        normal = self.add(self._of(primitive), constant // factor)
        return self._opaque(operation, normal, 0, (int(low == high), 1))

    def _floor_divide(self, a: Value, b: Value) -> Value:
        (low, high), (least, most) = self.range(a), self.range(b)
        if least > 0 and (exact := polynomial.exact_quotient(_terms(a), _terms(b))) is not None:
            return self._of(exact)
        if isinstance(b, Expr):
            limits = (-max(-low, high), max(-low, high))
            if low >= 0 and least >= 0:
                limits = (low // most if least else 0, high // max(least, 1))
            return self._opaque("floor_divide", a, b, limits)
        if b <= 0:
            return self._floor_divide(self.multiply(a, -1), -b) if b else 0
        # What divides evenly comes out in front, so that equal quotients look alike.
        terms = _terms(a)
        even = self._of({m: n // b for m, n in terms.items() if n // b and not (m and n % b)})
        rest = self.add(a, even, -b)
        if not isinstance(rest, Expr):
            return even
        factor, primitive, constant = polynomial.split(rest.terms)
        if (common := math.gcd(factor, b)) > 1:
            smaller = self.add(constant // common, self._of(primitive), factor // common)
            return self.add(even, self._floor_divide(smaller, b // common))
        inner = self.atom_of(self._of(primitive)) if factor == 1 else None
        if inner and inner.operation == "floor_divide" and isinstance(inner.arguments[1], int):
            dividend, divisor = inner.arguments[0], inner.arguments[1]
            nested = self.apply("floor_divide", self.add(dividend, constant * divisor), divisor * b)
            return self.add(even, nested)
        low, high = self.range(rest)
        quotient = self._opaque("floor_divide", rest, b, (low // b, high // b))
        self.assume(self.add(rest, quotient, -b), 0, b - 1)
        return self.add(even, quotient)

    # What is known

    def simplify(self, value: Value) -> Value:
        """The value with each atom replaced by what guards have shown it to equal."""
        if not self._replaced or not isinstance(value, Expr):
            return value
        if value.simplest is None or value.simplest[0] != self._replaced:
            total: Terms = {}
            for monomial, coefficient in value.terms.items():
                term: Terms = {(): coefficient}
                for number in monomial:
                    term = polynomial.multiply(term, self._simplify_atom(self.atoms[number]))
                total = polynomial.add(total, term)
            value.simplest = self._replaced, self._of(total)
        return value.simplest[1]

    def _simplify_atom(self, atom: Atom) -> Terms:
        if atom.replacement is not None:
            return _terms(self.simplify(atom.replacement))
        arguments = tuple(map(self.simplify, atom.arguments))
        if arguments == atom.arguments:
            return {(atom.number,): 1}
        result = self.apply(atom.operation, *arguments)
        self._pass_on_range(atom, result)
        return _terms(result)

    def _pass_on_range(self, atom: Atom, equal: Value) -> None:
        """What holds inside a loop says nothing of the sizes outside, as it may never run."""
        if isinstance(equal, Expr) and equal.run_time == atom.run_time:
            self.assume(equal, *atom.range)

    def range(self, value: Value) -> Range:
        """Bounds that hold for every value of the symbols that the guards allow."""
        if not isinstance(value := self.simplify(value), Expr):
            return value, value
        factor, primitive, constant = polynomial.split(value.terms)
        low, high = _product_range(self._primitive_range(primitive), (factor, factor))
        return low + constant, high + constant

    def _primitive_range(self, terms: Terms) -> Range:
        low = high = 0
        for monomial, coefficient in terms.items():
            term = coefficient, coefficient
            for number in monomial:
                term = _product_range(term, self.atoms[number].range)
            low, high = low + term[0], high + term[1]
        known = self._ranges.get(frozenset(terms.items()), (low, high))
        return max(low, known[0]), min(high, known[1])

    def assume(self, value: Value, low: int, high: int) -> None:
        """Learn a range that is sure to hold, and so needs no guard."""
        if not isinstance(value, Expr):
            return
        factor, primitive, constant = polynomial.split(value.terms)
        first, last = (low, high) if factor > 0 else (high, low)
        known = self._primitive_range(primitive)
        limits = (
            max(known[0], -((constant - first) // factor)),
            min(known[1], (last - constant) // factor),
        )
        if atom := self.atom_of(self._of(primitive)):
            atom.range = limits
        else:
            self._ranges[frozenset(primitive.items())] = limits
        if limits[0] == limits[1] and known[0] != known[1]:
            self._solve(polynomial.add(primitive, _terms(limits[0]), -1))

    def _solve(self, zero: Terms) -> None:
        """Replace an atom by what follows from this polynomial's being 0, if one stands alone.

        No value comes to depend on a run-time symbol that it did not depend on before.
        """
        for number in sorted(
            (m[0] for m, n in zero.items() if len(m) == abs(n) == 1), reverse=True
        ):
            atom, rest = self.atoms[number], {m: n for m, n in zero.items() if m != (number,)}
            others = [self.atoms[other] for monomial in rest for other in monomial]
            if all(number not in x.uses and x.run_time <= atom.run_time for x in others):
                atom.replacement = self._of(polynomial.add({}, rest, -zero[(number,)]))
                self._replaced += 1
                self._pass_on_range(atom, atom.replacement)
                return

    def require(self, value: Value, low: int, high: int) -> None:
        """Add a guard, unless it is known to hold."""
        value = self.simplify(value)
        least, most = self.range(value)
        if isinstance(value, Expr) and not low <= least <= most <= high:
            assert not self.is_sealed, "a guard came after its plan was made"
            self.guards.append(Guard(value, low, high))
            self.assume(value, low, high)

    def decide(self, value: Value) -> bool:
        """Whether the value is other than 0, with a guard on the answer if it needs one."""
        value = self.simplify(value)
        low, high = self.range(value)
        if not isinstance(value, Expr) or low > 0 or high < 0 or low == high:
            return low != 0
        test, negated = self.atom_of(value), self.atom_of(self.add(1, value, -1))
        if test and test.operation in ("at_least", "equal"):
            return self._settle(test, bool(test.hint))
        if negated and negated.operation in ("at_least", "equal"):
            return not self._settle(negated, bool(negated.hint))
        test = self.atom_of(self.apply("equal", value, 0))
        # A size that changes from step to step may be 0 in the first, and seldom is later.
        return test is None or not self._settle(test, not value.hint and not value.run_time)

    def _settle(self, test: Atom, answer: bool) -> bool:
        """Guard that a comparison comes out this way."""
        difference = test.arguments[0]
        low, high = self.range(difference)
        if test.operation == "at_least":
            self.require(difference, *((0, UNBOUNDED) if answer else (-UNBOUNDED, -1)))
        elif answer:
            self.require(difference, 0, 0)
        elif 0 in (low, high):
            self.require(difference, *((1, UNBOUNDED) if low == 0 else (-UNBOUNDED, -1)))
        else:
            self.require(self._of({(test.number,): 1}), 0, 0)
        return answer

    def upper_bound(self, value: Value) -> Value | None:
        """A value that is never less, and needs no run-time symbol. None if none is known."""
        value = self.simplify(value)
        if not isinstance(value, Expr) or not value.run_time:
            return value
        total: Value = 0
        for monomial, coefficient in value.terms.items():
            term: Value = coefficient
            for atom in (self.atoms[number] for number in monomial):
                least = atom.range[0]
                bound = self._atom_bound(atom) if coefficient > 0 else least
                if bound is None or least < 0:
                    return self._small_limit(value)
                term = self.multiply(term, bound)
            total = self.add(total, term)
        limit = self._small_limit(value)
        return total if limit is None else self.apply("min", total, limit)

    def _atom_bound(self, atom: Atom) -> Value | None:
        itself = self._of({(atom.number,): 1})
        if not atom.run_time:
            return itself
        bounds = [self.upper_bound(argument) for argument in atom.arguments]
        known = [bound for bound in bounds if bound is not None]
        if atom.operation == "min" and known:
            return self.apply("min", known[0], known[-1])
        if atom.operation == "max" and len(known) == 2:
            return self.apply("max", *known)
        if atom.operation == "floor_divide" and bounds[0] is not None:
            least = self.range(atom.arguments[1])[0]
            if least >= 0 and self.range(atom.arguments[0])[0] >= 0:
                return self.apply("floor_divide", bounds[0], max(least, 1))
        return self._small_limit(itself)

    def _small_limit(self, value: Value) -> int | None:
        """The top of the value's range, unless that only reflects the width of a type."""
        high = self.range(value)[1]
        return high if high < 2**30 else None
