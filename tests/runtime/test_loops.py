"""Loops and branches are part of a plan, with counters and slice bounds as run-time values."""

import numpy as np
import pytest
from helpers import oracles
from helpers.case import Const, assert_same, const, data
from helpers.models.circle_nets import CircleNet, Q
from helpers.models.onnx_nets import onnx_text

import nnkit

HALVING = """g (float[3] x) => (y, steps) <float one = {1}, float half = {0.5}, int64 none = {0}, int64 step = {1}, bool yes = {1}> {
    y, steps = Loop("", yes, x, none) <body = b (int64 i, bool go, v, n) => (again, u, m) {
        u = Mul(v, half)
        m = Add(n, step)
        most = ReduceMax <keepdims = 0> (u)
        again = Greater(most, one)
    }>
}"""  # noqa: E501
BRANCHES = """g (float[n, 3] x) => (y) <int64 zero = {0}, float none = {0}> {
    shape = Shape(x)
    count = Gather(shape, zero)
    first = Gather(x, zero)
    y = Loop(count, "", first) <body = b (int64 i, bool go, v) => (go, u) {
        row = Gather(x, i)
        sum = ReduceSum <keepdims = 0> (row)
        is_positive = Greater(sum, none)
        u = If(is_positive) <
            then_branch = t () => (a) { a = Add(v, row) },
            else_branch = e () => (b) { b = Tanh(v) }>
    }>
}"""
NESTED = """g (int64 n, float[6, 3] x) => (y) <int64 zero = {0}> {
    first = Gather(x, zero)
    y = Loop(n, "", first) <body = outer (int64 i, bool go, v) => (go, u) {
        u = Loop(i, "", v) <body = inner (int64 j, bool on, w) => (on, z) {
            row = Gather(x, j)
            z = Sub(row, w)
        }>
    }>
}"""
BAGS = """g (float[n, 3] x, int64[m] ends) => (y) <int64 zero = {0}, int64[1] first = {0}, int64[1] one = {1}> {
    shape = Shape(ends)
    count = Gather(shape, zero)
    last, y = Loop(count, "", first) <body = b (int64 i, bool go, int64[1] from) => (go, to, bag) {
        at = Unsqueeze(i, first)
        to = Gather(ends, at)
        rows = Slice(x, from, to)
        bag = ReduceSum <keepdims = 0> (rows, first)
    }>
}"""  # noqa: E501
EARLY_END = """g (int64 n, float[1] x) => (rows) <float limit = {100}, bool yes = {1}> {
    last, rows = Loop(n, yes, x) <body = b (int64 i, bool go, v) => (again, u, u) {
        u = Add(v, v)
        again = Less(u, limit)
    }>
}"""

NATIVE = {
    "a condition on the data": (HALVING, [[np.float32([1, most, 3])] for most in (40, 1e6, 0)]),
    "a branch on the data": (BRANCHES, [[data(rows, 3)] for rows in (9, 40, 2)]),
    "a loop in a loop": (NESTED, [[np.array(n), data(6, 3)] for n in (4, 7, 2)]),
    "bounds from memory": (
        BAGS,
        [[data(9, 3), np.int64([2, 3, 9])], [data(20, 3), np.int64([7, 8, 12, 19])]],
    ),
}


def assert_follows_onnxruntime(text, calls, backend):
    case = onnx_text(text)
    session = nnkit.Session(case.load(), backend)
    for inputs in calls:
        assert_same(session.run(inputs), oracles.run(case.model, inputs))
    assert not session.fallbacks


@pytest.mark.parametrize("name", NATIVE)
def test_one_plan_holds_the_whole_loop(compiled_backend, plans_made, name):
    assert_follows_onnxruntime(*NATIVE[name], compiled_backend)
    (plan,) = plans_made
    assert plan.control


def test_values_that_a_plan_did_not_expect_are_still_right(compiled_backend):
    ends = [[2, 3, 9], [2, 2, 1, 9], [-3, 99], [4, 5]]
    assert_follows_onnxruntime(BAGS, [[data(9, 3), np.int64(x)] for x in ends], compiled_backend)
    calls = [[np.array(n), np.float32([x])] for n, x in [(5, 1), (9, 20), (3, 1), (1, 2)]]
    assert_follows_onnxruntime(EARLY_END, calls, compiled_backend)
    calls = [[np.array(n), data(6, 3)] for n in (3, 0, -1, 1)]
    assert_follows_onnxruntime(NESTED, calls, compiled_backend)


def test_a_bad_index_in_a_loop_is_reported(compiled_backend):
    session = nnkit.Session(onnx_text(NESTED).load(), compiled_backend)
    with pytest.raises(nnkit.UsageError, match=r"(?s)Gather.*index 6"):
        session.run([np.array(9), data(6, 3)])


def keras_cell(steps, weights):
    """A recurrent layer as Keras converts it: a WHILE that slices its input at its counter."""
    net, count = CircleNet(), const(steps, "int32")
    forms = ("int32", []), ("float32", [2, 16]), ("float32", [steps, 2, 16])

    def test(i, state, rows, x):
        return [net.op("LESS", i, count, out=net.tensor("bool"))]

    def step(i, state, rows, x):
        item = net.op("GATHER", x, i, out=net.tensor("float32", [2, 16]))
        dense = {"options": "FullyConnectedOptions", "out": net.tensor("float32", [2, 16])}
        mixed = net.op("FULLY_CONNECTED", state, weights, None, **dense)
        total = net.op("ADD", mixed, item, out=net.tensor("float32", [2, 16]))
        state = net.op("TANH", total, out=net.tensor("float32", [2, 16]))
        zero, one = const(0, "int32"), const(1, "int32")
        packing = {"options": "PackOptions", "valuesCount": 3, "out": net.tensor("int32", [3])}
        start = net.op("PACK", i, zero, zero, **packing)
        row = net.op("EXPAND_DIMS", state, zero, out=net.tensor("float32", [1, 2, 16]))
        rows = net.op("DYNAMIC_UPDATE_SLICE", rows, row, start, out=net.tensor(*forms[2]))
        return [net.op("ADD", i, one, out=net.tensor("int32")), state, rows, x]

    bodies = [net.function(build, *forms, forms[2]) for build in (test, step)]
    firsts = [Const(np.zeros(shape, dtype)) for dtype, shape in forms]
    results = net.op(
        "WHILE",
        *firsts,
        data(steps, 2, 16),
        out=[net.tensor(*form) for form in (*forms, forms[2])],
        options="WhileOptions",
        condSubgraphIndex=bodies[0],
        bodySubgraphIndex=bodies[1],
    )
    return net.case(results[2])


@pytest.mark.parametrize("form", ["float", "dynamic range"])
def test_a_plan_does_not_grow_with_the_steps_of_a_while(compiled_backend, plans_made, form):
    integers = Q(Const(data(16, 16, dtype="int8").clip(-127)), 0.002)
    weights = Const(data(16, 16) / 8) if form == "float" else integers
    for steps in (3, 50):
        case = keras_cell(steps, weights)
        assert_same(case.run(compiled_backend), case.answer())
    few, many = ([len(table.rows) for table in plan.tables] for plan in plans_made)
    assert few == many


ROWS = """g (float[40, 3] x) => (y, sum)
<int64 n = {{40}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{40}}> {{
    first = ReduceSum(x, zero)
    y, sum = Loop(n, "", x, first) <body = b (int64 i, bool go, old, total) => (go, new, more) {{
        at = Unsqueeze(i, zero)
        next = Add(at, one)
        before = Slice(old, zero, at)
        after = Slice(old, next, end)
        row = Tanh(total)
        new = Concat <axis = 0> ({})
        seen = Slice({}, at, next)
        more = Add(total, seen)
    }}>
}}"""


@pytest.mark.parametrize(
    ("parts", "read", "in_place"),
    [
        ("before, row, after", "new", True),
        ("before, row, after", "old", False),
        ("after, row, before", "new", False),
    ],
)
def test_a_row_is_written_in_place_unless_the_old_state_is_needed(
    compiled_backend, plans_made, parts, read, in_place
):
    assert_follows_onnxruntime(ROWS.format(parts, read), [[data(40, 3)]], compiled_backend)
    launches = [launch for table in plans_made[0].tables for launch in table.launches]
    assert sum(launch.node.op == "Concat" for launch in launches) == 1 or not in_place
