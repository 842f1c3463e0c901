"""The pattern matcher, on graphs small enough to check by eye."""

import pytest

from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.tracer import Tracer
from nnkit.passes.patterns import Const, Number, Op, Reshaped, Var, about, match

X, Y = Var(), Var()


@pytest.fixture
def t():
    return Tracer()


def matrix():
    return Tensor("", FLOAT32, (2, 3))


def number(value):
    return Tensor.of(value, FLOAT32)


def search(t, pattern, y, *other_outputs, **options):
    graph = Graph([], [y, *other_outputs], t.nodes)
    return match(pattern, y, graph.producers().get, graph.readers(), **options)


def test_a_sum_matches_in_either_order_and_a_difference_in_one(t):
    x = matrix()
    assert search(t, X + 3, t.op("Add", number(3), x))[X] is x
    assert search(t, X - 3, t.op("Sub", x, number(3)))[X] is x
    assert search(t, X - 3, t.op("Sub", number(3), x)) is None


def test_a_pattern_that_appears_twice_is_one_tensor(t):
    x, swish = matrix(), X * Op("Sigmoid", X)
    assert search(t, swish, t.op("Mul", t.op("Sigmoid", x), x))[X] is x
    assert search(t, swish, t.op("Mul", t.op("Sigmoid", x), matrix())) is None


def test_a_failed_condition_leaves_nothing_bound_for_the_next_alternative(t):
    a, b = matrix(), matrix()
    first = (Y - Var()).where(lambda *_: False)
    found = search(t, first | X + Y | Var() - Y, t.op("Sub", a, b))
    assert found[Y] is b
    assert first not in found and X not in found


def test_numbers(t):
    x, factor = matrix(), Number()
    sixth = t.op("Mul", x, number(1 / 6))
    assert search(t, X * (1 / 6), sixth) is None  # float32 has rounded it
    assert search(t, X * about(1 / 6), sixth)[X] is x
    assert search(t, X * factor, t.op("Mul", x, number([[2]]))).number(factor) == 2
    adds_an_axis = t.op("Mul", x, number([[[2]]]))
    assert search(t, X * factor, adds_an_axis) is None
    assert search(t, X * Const(), adds_an_axis)[X] is x


def test_further_operands_need_an_ellipsis(t):
    x = matrix()
    y = t.op("Clip", x, number(0), number(6))
    assert search(t, Op("Clip", X), y) is None
    assert search(t, Op("Clip", X, ...), y)[X] is x


def test_a_second_reader_spoils_a_pattern_that_must_be_read_once(t):
    x = matrix()
    inner = t.op("Exp", x)
    y = t.op("Neg", t.reshape(t.reshape(inner, [6]), [3, 2]))
    pattern = Op("Neg", Reshaped(Op("Exp", X)))
    assert search(t, pattern, y)[X] is x
    assert search(t, pattern, y, inner) is None
    assert search(t, Op("Exp", X).read_once(), inner) is None


def test_every_matched_node_must_satisfy_only(t):
    y, pattern = t.op("Neg", t.op("Exp", matrix())), Op("Neg", Op("Exp", X))
    assert search(t, pattern, y, only=lambda node: node.op != "Abs")
    assert search(t, pattern, y, only=lambda node: node.op != "Exp") is None
