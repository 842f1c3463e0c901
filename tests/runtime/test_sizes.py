"""One plan serves a range of sizes, in a session and through the cache."""

import numpy as np
import pytest
from helpers.caching import is_loaded, settled
from helpers.case import assert_same, data, separate_cases
from helpers.models import dynamic_samples
from helpers.models.onnx_nets import onnx_text
from helpers.resizing import Resizing, with_dynamic_axes

import nnkit
from nnkit.runtime import planner

with separate_cases("dynamic samples"):
    SAMPLES = dynamic_samples.samples()

CALLS = {
    "pyramid": [
        [data(n, 3, 4 * h, 4 * w)] for n, h, w in [(2, 3, 5), (1, 1, 9), (3, 8, 2), (2, 3, 3)]
    ],
    "encoder": [
        [np.arange(b * n).reshape(b, n) % 10] for b, n in [(3, 7), (1, 40), (2, 4), (5, 9)]
    ],
    "STFT": [[data(2, length, 1)] for length in (23, 50, 11, 14)],
    "GridSample": [[data(1, 3, h, w), data(1, w, h, 2)] for h, w in [(5, 6), (9, 2), (3, 4)]],
    "windows": [[data(rows, 4)] for rows in (9, 2, 30, 3)],
    "LSTM": [[data(steps, batch, 4)] for steps, batch in [(7, 3), (30, 2), (2, 1), (9, 9)]],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_reused_plan_is_right_on_both_sides_of_its_conditions(compiled_backend, name):
    done = Resizing(SAMPLES[name], compiled_backend).run()
    assert done.calls > len(done.plans)
    assert not done.session.fallbacks


@pytest.mark.parametrize("name", CALLS)
def test_new_sizes_need_no_compiler_in_this_process_or_the_next(
    compiled_backend, plans_made, saved, name
):
    path = settled(saved(with_dynamic_axes(SAMPLES[name])))
    reference = nnkit.Session(path, "ref")
    first, *others = CALLS[name]
    session = nnkit.Session(path, compiled_backend)
    session.run(first)
    later = nnkit.Session(path, compiled_backend)
    for inputs in others:
        assert_same(session.run(inputs), reference.run(inputs))
        assert_same(later.run(inputs), reference.run(inputs))
    assert len(plans_made) == 1
    assert not is_loaded(later)


@pytest.mark.parametrize("name", CALLS)
def test_a_reused_plan_gives_the_bits_of_a_fresh_one(name):
    model = with_dynamic_axes(SAMPLES[name]).load()
    session, (first, *_, last) = nnkit.Session(model), CALLS[name]
    session.run(first)
    for reused, fresh in zip(session.run(last), nnkit.Session(model).run(last), strict=True):
        np.testing.assert_array_equal(reused, fresh)


def test_a_size_that_depends_on_the_data_needs_no_new_plan(compiled_backend, plans_made):
    model = SAMPLES["selection"].load()
    session, reference = nnkit.Session(model, compiled_backend), nnkit.Session(model, "ref")
    for count in (5, 2, 9, 1, 7):
        x = abs(data(9, 4)) * np.where(np.arange(9) < count, 1, -1).astype("f")[:, None]
        assert_same(session.run([x]), reference.run([x]))
    assert len(plans_made) == 2  # before the count is known, and after


def test_sizes_that_are_given_as_values_need_no_new_plan(compiled_backend, plans_made):
    text = "g (float[20, 3] x, int64[1] from, int64[1] to) => (y) { y = Slice(x, from, to) }"
    session, x = nnkit.Session(onnx_text(text).load(), compiled_backend), data(20, 3)
    for start, end in [(2, 9), (0, 20), (5, 7), (11, 19), (3, 99), (-4, -1)]:
        assert_same(session.run([x, np.int64([start]), np.int64([end])]), [x[start:end]])
    assert len(plans_made) == 1


def test_memory_follows_the_largest_size_and_not_their_number():
    model = with_dynamic_axes(SAMPLES["pyramid"]).load()

    def arena_bytes(*heights):
        session = nnkit.Session(model)
        for height in heights:
            session.run([data(2, 3, height, 20)])
        return sum(session._engine._arena._sizes)

    largest = arena_bytes(200)
    assert arena_bytes(200, *range(8, 200, 4)) == largest
    assert arena_bytes(*range(8, 201, 4)) <= 1.5 * largest


def test_a_size_that_breaks_the_model_is_reported_in_its_terms(compiled_backend):
    session = nnkit.Session(with_dynamic_axes(SAMPLES["encoder"]).load(), compiled_backend)
    session.run([np.zeros((2, 7), "int64")])
    with pytest.raises(nnkit.UsageError, match=r"(?s)Add \(operator 4.*41"):
        session.run([np.zeros((2, 41), "int64")])


def test_a_rule_that_fails_on_a_symbol_costs_only_speed(monkeypatch, plans_made):
    def optimize(graph, inputs, target, lenient, env, plans_control, real=planner.optimize):
        if env.atoms:
            raise TypeError
        return real(graph, inputs, target, lenient, env, plans_control)

    monkeypatch.setattr(planner, "optimize", optimize)
    monkeypatch.setattr(planner, "PINS_AFTER_A_BUG", True)
    session = nnkit.Session(onnx_text("g (float[n] x) => (y) { y = Neg(x) }").load())
    for x in (data(3), data(4)):
        assert_same(session.run([x]), [-x])
    assert len(plans_made) == 2
