"""`SymInt`: a size that the compiler treats as an integer, and that the plan holds as a formula.

Arithmetic on it builds an expression. Whatever needs an actual answer, such as an `if`, gets the
answer for the call at hand, and leaves a guard in the plan. A use as a plain number, as by `range`
or NumPy, *pins* the size: the guard then allows that one value only.

So any code is right on these, and code that asks few questions makes plans that serve many sizes:

- `surely(x == 1)` is for a shortcut whose other branch is right in any case.
- `smaller` and `larger` stand for `min` and `max`.
- `typical(x)` is for a choice that affects only speed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.graph.sizes.operations import OPERATIONS

if TYPE_CHECKING:  # a warm run imports this module, and makes no expression
    from nnkit.graph.sizes.env import Expr, ShapeEnv, Value

    Rule = Callable[[ShapeEnv, Value, Value], Value]


class NotPinnable(Exception):
    """The compiler needs a number that changes while the plan runs."""


def wrap(env: ShapeEnv, value: Value) -> Any:
    """The value as the compiler sees it: a plain integer, or a SymInt."""
    if isinstance(value, int):
        return value
    if value.wrapper is None:
        value.wrapper = SymInt(env, value)
    return value.wrapper


def unwrap(number: Any) -> Value:
    return number.expr if type(number) is SymInt else int(number)


def _method(rule: Rule | None, plain: Callable[[Any, Any], Any], swap: bool = False) -> Any:
    """A binary method. With a float or an array, or without a rule, it pins the size."""

    def method(self: SymInt, other: Any) -> Any:
        is_symbolic = type(other) is SymInt
        assert not is_symbolic or other.env is self.env, "sizes of two plans meet"
        if rule is not None and isinstance(other, int | np.integer):
            a, b = (unwrap(other), self.expr) if swap else (self.expr, unwrap(other))
            return wrap(self.env, rule(self.env, a, b))
        if not isinstance(other, int | float | np.generic | np.ndarray):
            return NotImplemented
        number = int(other) if is_symbolic else other
        return plain(number, int(self)) if swap else plain(int(self), number)

    return method


def _both(rule: Rule | None, plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _method(rule, plain), _method(rule, plain, swap=True)


def _quotient(env: ShapeEnv, a: Value, b: Value) -> Value:
    return env.apply("floor_divide", a, b)


def _remainder(env: ShapeEnv, a: Value, b: Value) -> Value:
    return env.add(a, env.multiply(_quotient(env, a, b), b), -1)


def _at_least(env: ShapeEnv, a: Value, b: Value) -> Value:
    return env.apply("at_least", a, b)


def _greater(env: ShapeEnv, a: Value, b: Value) -> Value:
    return env.apply("at_least", a, env.add(b, 1))


def _unequal(env: ShapeEnv, a: Value, b: Value) -> Value:
    return env.add(1, env.apply("equal", a, b), -1)


class SymInt:
    """An integer expression. A comparison gives another one, whose value is 1 or 0.

    It passes `isinstance(x, int)`, which shape rules use to mean that a size is known. It is no
    subclass of int, because C code would then read its value without leaving a guard.
    """

    __slots__ = ("env", "expr")
    __array_ufunc__ = None  # so that NumPy leaves mixed arithmetic to the methods below

    def __init__(self, env: ShapeEnv, expr: Expr) -> None:
        self.env, self.expr = env, expr

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    __add__, __radd__ = _both(lambda env, a, b: env.add(a, b), operator.add)
    __sub__, __rsub__ = _both(lambda env, a, b: env.add(a, b, -1), operator.sub)
    __mul__, __rmul__ = _both(lambda env, a, b: env.multiply(a, b), operator.mul)
    __floordiv__, __rfloordiv__ = _both(_quotient, operator.floordiv)
    __mod__, __rmod__ = _both(_remainder, operator.mod)
    __truediv__, __rtruediv__ = _both(None, operator.truediv)
    __pow__, __rpow__ = _both(None, operator.pow)
    __lshift__, __rlshift__ = _both(None, operator.lshift)
    __rshift__, __rrshift__ = _both(None, operator.rshift)
    __and__, __rand__ = _both(None, operator.and_)
    __or__, __ror__ = _both(None, operator.or_)
    __ge__, __le__ = _both(_at_least, operator.ge)
    __gt__, __lt__ = _both(_greater, operator.gt)
    __eq__ = _method(lambda env, a, b: env.apply("equal", a, b), operator.eq)
    __ne__ = _method(_unequal, operator.ne)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return larger(self, -self)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return self.env.decide(self.expr)

    def __index__(self) -> int:
        value = self.env.simplify(self.expr)
        low, high = self.env.range(value)
        if isinstance(value, int) or low == high:
            return low
        if value.run_time:
            raise NotPinnable
        self.env.require(value, value.hint, value.hint)
        return value.hint

    __int__ = __index__

    def __hash__(self) -> int:
        return hash(int(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def bit_length(self) -> int:
        return int(self).bit_length()


def simplest(number: int) -> int:
    """The number as a plain integer, if guards have pinned it by now."""
    x: Any = number
    return wrap(x.env, x.env.simplify(x.expr)) if type(x) is SymInt else number


def is_dynamic(number: object) -> bool:
    """Whether a number may differ between the calls that a plan serves, or within one."""
    return type(number) is SymInt and not isinstance(number.env.simplify(number.expr), int)


def is_run_time(number: object) -> bool:
    """Whether a number is found only while the plan runs."""
    value = number.env.simplify(number.expr) if type(number) is SymInt else 0
    return not isinstance(value, int) and bool(value.run_time)


def surely(condition: object) -> bool:
    """Whether the condition is known to hold at all sizes. It leaves no guard."""
    if type(condition) is not SymInt:
        return bool(condition)
    low, high = condition.env.range(condition.expr)
    return low > 0 or high < 0


def hinted(number: int) -> int:
    """The value in the call at hand. It leaves no guard, so use it only to choose what to ask."""
    x: Any = number
    return x.expr.hint if type(x) is SymInt else number


def typical(number: int) -> int:
    """A middling value, which is the same whichever call the plan is made for."""
    x: Any = number
    return x.env.typical(x.expr) if type(x) is SymInt else number


def operate(operation: str, a: int, b: int = 0) -> int:
    """Apply one of `OPERATIONS`, other than addition and multiplication."""
    env = next((x.env for x in (a, b) if type(x) is SymInt), None)  # type: ignore[attr-defined,comparison-overlap]
    if env is None:
        return OPERATIONS[operation](a, b)
    return wrap(env, env.apply(operation, unwrap(a), unwrap(b)))  # type: ignore[no-any-return]


def smaller(*numbers: int) -> int:
    return reduce(lambda a, b: operate("min", a, b), numbers)


def larger(*numbers: int) -> int:
    return reduce(lambda a, b: operate("max", a, b), numbers)


def choose(condition: int, if_true: int, if_false: int) -> int:
    """`if_true if condition else if_false`, for a condition that is 1 or 0."""
    return if_false + condition * (if_true - if_false)


def identity_key(number: int) -> object:
    """Something to look a number up by, without pinning it. Equal keys mean equal numbers."""
    return unwrap(simplest(number))


def integer_in_float(bits: int) -> int | None:
    """The integer that a float32, given as its bits, is known to hold exactly."""
    x: Any = simplest(bits)
    if type(x) is not SymInt:
        value = np.int32(x).view(np.float32)
        return int(value) if abs(value) <= 2**24 and value == int(value) else None
    atom = x.env.atom_of(x.expr)
    if atom is None or atom.operation != "to_float":
        return None
    number: int = wrap(x.env, atom.arguments[0])
    return number if -(2**24) <= number <= 2**24 else None
