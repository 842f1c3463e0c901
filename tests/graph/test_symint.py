"""Sizes as expressions: a plan's formulas give what plain integers do, wherever its guards hold."""

import operator
from itertools import product

import numpy as np
import pytest

from nnkit.compiler.registers import Registers
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.graph.sizes.symint import (
    NotPinnable,
    is_dynamic,
    larger,
    smaller,
    surely,
    typical,
    wrap,
)

LIMIT = 12
ARITHMETIC = [operator.add, operator.sub, operator.mul, smaller, larger]
DIVISIONS = [operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


def symbols(*hints):
    env = ShapeEnv()
    return env, [wrap(env, env.symbol(hint, (1, LIMIT), 5)) for hint in hints]


def program(seed, sizes):
    """Random arithmetic with branches, as a shape rule might do. It gives all its values."""
    rng, values = np.random.default_rng(seed), list(sizes)

    def operand():
        number = int(rng.integers(-3, 9))
        return values[rng.integers(len(values))] if rng.random() < 0.7 else number

    for _ in range(10):
        kind, a, b, c = rng.integers(10), operand(), operand(), operand()
        compare = COMPARISONS[rng.integers(len(COMPARISONS))]
        if kind < 5:
            values.append(ARITHMETIC[kind](a, b))
        elif kind < 7:
            values.append(DIVISIONS[kind - 5](a, b if b != 0 else 4))
        elif kind == 7:
            values.append(compare(a, b) * c)
        else:
            values.append(b if compare(a, c) else c + 1)
    return values


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_formulas_agree_with_integers_wherever_the_guards_hold(first):
    served = 0
    for seed in range(first, first + 200):
        hints = np.random.default_rng(seed).integers(1, LIMIT + 1, 2).tolist()
        env, sizes = symbols(*hints)
        registers = Registers(env, sizes)
        values = program(seed, sizes)
        places = [registers.of(value) for value in values]
        formulas = registers.formulas()
        assert formulas.evaluate(hints) is not None, seed
        for others in product(range(1, LIMIT + 1, 2), range(1, LIMIT + 1)):
            if (found := formulas.evaluate(others)) is not None:
                assert [found[n] for n in places] == program(seed, others), (seed, others)
                served += 1
    assert served > 200 * 72 / 2


def test_arithmetic_and_sure_facts_leave_no_guard():
    env, (a, b) = symbols(6, 4)
    assert (a * b * 4) // (2 * b) == 2 * a
    assert (a + 3) // 2 * 2 >= a
    assert smaller(a, b) <= a <= larger(a, b)
    assert not surely(a == 6)
    assert typical(a * b) == 25
    assert not env.guards


def test_a_question_becomes_a_guard():
    env, sizes = symbols(6)
    registers = Registers(env, sizes)
    assert sizes[0] > 3 and sizes[0] % 2 == 0
    formulas = registers.formulas()
    assert [n for n in range(LIMIT + 2) if formulas.evaluate([n])] == [4, 6, 8, 10, 12]


@pytest.mark.parametrize(
    "use", [int, range, hash, str, np.zeros, np.int64, lambda n: n / 2, lambda n: [0] * n]
)
def test_a_use_as_a_plain_number_pins_the_size(use):
    _, (size,) = symbols(6)
    assert np.array_equal(use(size), use(6))
    assert not is_dynamic(size)


def test_a_loop_counter_cannot_be_pinned():
    env = ShapeEnv()
    with pytest.raises(NotPinnable):
        range(wrap(env, env.symbol(0, (0, 9), 4, run_time=True)))
