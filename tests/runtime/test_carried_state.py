"""Outputs that feed the next call's inputs, against the same calls fed by hand."""

import pickle

import numpy as np
import pytest
from helpers.caching import is_loaded, settled
from helpers.case import assert_same, data
from helpers.models.circle_nets import circle_op
from helpers.models.decoder import GROUPS, SIZE, WIDTH, decoder
from helpers.models.onnx_nets import onnx_text

import nnkit
from nnkit.runtime.state import State

TOTALS = onnx_text("""
    g (float[n, 3] x, float[n, 3] sum_in) => (float[n, 3] y, float[n, 3] sum_out) {
        y = Mul(x, sum_in)
        sum_out = Add(sum_in, x)
    }""")
HISTORY = onnx_text("""
    g (float[b, 2, new, 3] x, float[b, 2, past, 3] past_0) => (float[b, 2, 1, 3] y, float[b, 2, total, 3] present_0)
    <int64[1] axes = {2}> {
        present_0 = Concat <axis = 2> (past_0, x)
        y = ReduceSum(present_0, axes)
    }""")  # noqa: E501
WINDOW = onnx_text("""
    g (float[2] x, float[5] old) => (float[5] y, float[5] new)
    <int64[1] start = {2}, int64[1] end = {5}> {
        kept = Slice(old, start, end)
        new = Concat <axis = 0> (kept, x)
        y = Sub(new, old)
    }""")
SWAP = onnx_text("""
    g (float[3] x, float[3] a, float[3] b) => (float[3] y, float[3] a_next, float[3] b_next) {
        a_next = Add(b, x)
        b_next = Identity(a)
        y = Sub(a, b)
    }""")
SCATTER = """
    g (float[2, 2, new, 3] x, int64[2] at, float[2, 2, 9, 3] cache) => (float[2, 2, 9, 3] y, float[2, 2, 9, 3] next) {{
        next = TensorScatter <mode = "{}"> (cache, x, at)
        y = Neg({})
    }}"""  # noqa: E501
LOOKUP = onnx_text("""
    g (int64[1] at, float[past] seen) => (float[1] y, float[total] more)
    <float[3] table = {1, 2, 4}> {
        item = Gather(table, at)
        more = Concat <axis = 0> (seen, item)
        y = ReduceSum(more)
    }""")


def fed_by_hand(model, calls, states):
    """The outputs that are not carried. The carried ones are the last inputs and outputs."""
    session, results = nnkit.Session(model, "ref"), []
    for inputs in calls:
        outputs = session.run([*inputs, *states])
        results.append(outputs[: -len(states)])
        states = outputs[-len(states) :]
    return results


def assert_carries(case, backend, carry, calls, *first_shapes):
    model = case.load()
    expected = fed_by_hand(model, calls, [np.zeros(shape, "float32") for shape in first_shapes])
    session = nnkit.Session(model, backend, carry=carry)
    for _ in range(2):
        for inputs, outputs in zip(calls, expected, strict=True):
            assert_same(session.run(inputs), outputs)
        session.reset()


@pytest.fixture
def moves(monkeypatch):
    """A list that gets an entry whenever a state is copied between the host and the device."""
    seen = []

    def watched(real):
        def method(*given):
            seen.append(real.__name__)
            return real(*given)

        return method

    monkeypatch.setattr(State, "move_to", watched(State.move_to))
    monkeypatch.setattr(State, "array", watched(State.array))
    return seen


def test_a_state_starts_as_zeros_of_the_other_inputs_size(backend):
    assert_carries(TOTALS, backend, {"sum_out": "sum_in"}, [[data(4, 3)] for _ in range(4)], (4, 3))


@pytest.mark.parametrize("batch", [1, 3])
def test_a_cache_starts_empty_and_grows(backend, batch):
    calls = [[data(batch, 2, new, 3)] for new in (5, 1, 1, 56, 1, 1, 1, 0, 200, 1)]
    assert_carries(HISTORY, backend, {"present_*": "past_*"}, calls, (batch, 2, 0, 3))


def test_a_state_may_be_read_after_its_next_value_is_computed(backend):
    assert_carries(WINDOW, backend, ["new=old"], [[data(2)] for _ in range(5)], 5)
    assert_carries(SWAP, backend, {"*_next": "*"}, [[data(3)] for _ in range(5)], 3, 3)


@pytest.mark.parametrize("shown", ["next", "cache"])
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(backend, mode, shown):
    places = [(3, [0, 1]), (1, [3, 8]), (2, [7, 0]), (1, [2, 2])]
    places += [(3, [8, 16])] if mode == "circular" else []
    calls = [[data(2, 2, new, 3), np.int64(at)] for new, at in places]
    case = onnx_text(SCATTER.format(mode, shown), opset=24)
    assert_carries(case, backend, {"next": "cache"}, calls, (2, 2, 9, 3))


def test_dynamic_update_slice(backend):
    cache, start = np.zeros((1, 6, 4), "float32"), np.zeros(3, "int32")
    model = circle_op("DYNAMIC_UPDATE_SLICE", cache, data(1, 2, 4), start).load()
    session = nnkit.Session(model, backend, carry={model.outputs[0].name: model.inputs[0].name})
    for place, clamped in [(0, 0), (3, 3), (9, 4), (-2, 0)]:
        cache[:, clamped : clamped + 2] = update = data(1, 2, 4)
        assert session.run([update, np.int32([0, place, 0])]) == []
        assert_same(list(session._state.arrays().values()), [cache])


def decoder_calls(*lengths):
    totals = np.cumsum(lengths)
    pairs = zip(lengths, totals, strict=True)
    return [[data(1, new, WIDTH), np.ones((1, total), "int64")] for new, total in pairs]


def decoder_carry(case):
    model = case.load()
    return {y.name: x.name for y, x in zip(model.outputs[1:], model.inputs[2:], strict=True)}


def test_group_query_attention(backend):
    case, empty = decoder(), (1, GROUPS, 0, SIZE)
    assert_carries(case, backend, decoder_carry(case), decoder_calls(62, 1, 1, 1, 1), empty, empty)


@pytest.mark.parametrize("kind", ["Concat", "GroupQueryAttention", "TensorScatter", "fixed"])
def test_a_state_stays_on_the_device(compiled_backend, moves, kind):
    case, carry, calls = {
        "Concat": (HISTORY, {"present_*": "past_*"}, [[data(1, 2, 1, 3)]] * 40),
        "GroupQueryAttention": (decoder(), decoder_carry(decoder()), decoder_calls(*[1] * 40)),
        "TensorScatter": (
            onnx_text(SCATTER.format("circular", "next"), opset=24),
            {"next": "cache"},
            [[data(2, 2, 1, 3), np.int64([n, n])] for n in range(40)],
        ),
        "fixed": (TOTALS, {"sum_out": "sum_in"}, [[data(4, 3)]] * 40),
    }[kind]
    session = nnkit.Session(case.load(), compiled_backend, carry=carry)
    for number, inputs in enumerate(calls):
        if number == 3:
            moves.clear()
        session.run(inputs)
    assert not moves
    commit = session._entry.program.last_stage.executor.plan.commit
    assert (commit is None) == (kind != "fixed")  # a cache is not even copied on the device


def test_a_given_value_takes_the_place_of_the_state(backend):
    session = nnkit.Session(TOTALS.load(), backend, carry={"sum_out": "sum_in"})
    x, first = data(2, 3), data(2, 3)
    kept = first.copy()
    session.run([x])
    assert_same(session.run({"x": x, "sum_in": first}), [x * first])
    assert_same(session.run([x]), [x * (first + x)])
    assert_same(session.run([x, first]), [x * first])
    np.testing.assert_array_equal(first, kept)


def test_a_failed_call_leaves_the_state_as_it_was(backend):
    session = nnkit.Session(LOOKUP.load(), backend, carry={"more": "seen"})
    for at, total in [(0, 1), (1, 3), (2, 7)]:
        assert session.run([np.int64([at])])[0] == total
        with pytest.raises(nnkit.Error, match="index 3"):
            session.run([np.int64([3])])


def test_a_pickle_and_the_cache_go_on_from_the_state(backend, saved):
    path, calls = settled(saved(HISTORY)), [[data(1, 2, new, 3)] for new in (3, 1, 1, 1)]
    expected = fed_by_hand(path, calls, [np.zeros((1, 2, 0, 3), "float32")])
    for is_first in (True, False):
        session = nnkit.Session(path, backend, carry={"present_*": "past_*"})
        for inputs, outputs in zip(calls, expected, strict=True):
            assert_same(session.run(inputs), outputs)
            assert is_first or backend == "ref" or not is_loaded(session)
            session = pickle.loads(pickle.dumps(session))


@pytest.mark.parametrize(
    ("case", "carry", "words"),
    [
        (TOTALS, {"sum_ot": "sum_in"}, 'no output "sum_ot"'),
        (TOTALS, {"sum_out": "total"}, 'no input "total"'),
        (TOTALS, {"sum_out": "sum_in", "y": "sum_in"}, "two outputs"),
        (TOTALS, {"sum_*": "sum_in"}, "different numbers"),
        (TOTALS, ["sum_out"], "as a pair"),
        (WINDOW, {"new": "x"}, "cannot be carried"),
        (LOOKUP, {"y": "at"}, "cannot be carried"),
    ],
)
def test_wrong_pairs_are_refused(case, carry, words):
    with pytest.raises(nnkit.UsageError, match=words):
        nnkit.Session(case.load(), carry=carry)


def test_a_steady_stream_can_be_interrupted_in_any_way(backend):
    session = nnkit.Session(TOTALS.load(), backend, carry={"sum_out": "sum_in"})
    total, room = np.zeros((2, 3), "float32"), np.empty((2, 3), "float32")
    for step in range(24):
        x, options = data(2, 3), {"out": [room]} if step == 3 else {}
        if step in (6, 9):
            copy = pickle.loads(pickle.dumps(session))
            assert_same(copy.run([x]), [x * total])
        if step == 12:
            with pytest.raises(nnkit.UsageError):
                session.run([data(5, 3)])
        if step == 15:
            session.reset()
            total[...] = 0
        if step == 18:
            total = data(2, 3)
        assert_same(session.run([x, total] if step == 18 else [x], **options), [x * total])
        total = total + x
    assert backend == "ref" or session._state.steady


def test_a_state_that_takes_an_input_is_not_taken_for_a_constant(backend):
    text = """g (float[2] x, float[2] last) => (float[2] y, float[2] next) {
        y = Sub(x, last)
        next = Identity(x)
    }"""
    calls = [[np.float32([n, n])] for n in (0, 0, 1, 1, 3, 7)]
    assert_carries(onnx_text(text), backend, {"next": "last"}, calls, 2)
