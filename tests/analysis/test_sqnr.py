"""An output's signal-to-noise ratio, and that of its parts."""

import math

import numpy as np
import pytest

from nnkit.analysis.compare.sqnr import Part, SqnrMeter, are_labels, decibels


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def measured(expected, found):
    """The meter, after a sample for each row."""
    meter = SqnrMeter()
    for wanted, got in zip(expected, found, strict=True):
        meter.add(np.asarray(wanted)[None], np.asarray(got)[None])
    return meter


def by_definition(expected, found):
    return 10 * math.log10(expected.var() / ((expected - found) ** 2).mean())


@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_signal_is_the_variance_over_all_samples(offset):
    expected, noise = normal(20, 30), 0.01 * normal(20, 30, seed=1)
    (whole,) = measured(expected + offset, expected + offset + noise).parts()
    assert whole == Part("", pytest.approx(by_definition(expected, expected + noise), abs=1e-3))


def test_scores_do_not_hide_beside_boxes():
    rng = np.random.default_rng(0)
    expected = np.concatenate([640 * rng.random((5, 4, 50)), rng.random((5, 8, 50)) ** 4], 1)
    found = np.round(expected / 2.5) * 2.5
    meter = measured(expected, found)
    whole, boxes, scores = meter.parts()
    assert (boxes.where, scores.where) == ("[:, 0:4]", "[:, 4:12]")
    assert scores.sqnr == pytest.approx(by_definition(expected[:, 4:], found[:, 4:]))
    assert meter.worst() == scores and scores.sqnr < 0 and whole.sqnr > 40


def test_a_scattered_part_is_named_by_its_first_runs():
    expected = normal(30, 10) * np.tile([1000, 1], 5)
    assert measured(expected, expected + 0.1).worst().where == "[:, 1|3|5|...]"


def test_what_is_small_by_nature_or_by_chance_is_no_part():
    logits = normal(6, 40) + np.repeat([0, -9], 20)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    one_quiet_channel = normal(20, 64) * np.r_[1e-4, np.ones(63)]
    few_values = np.array([[300, -200, 0.5, -2]])
    for expected in (probabilities, one_quiet_channel, few_values, normal(50, 200)):
        assert len(measured(expected, expected + 1e-3).parts()) == 1


def test_samples_may_differ_in_size():
    samples = [normal(length, 16, seed=length) * np.repeat([500, 2], 8) for length in (3, 5, 4)]
    meter, joined = measured(samples, [x + 0.1 for x in samples]), np.concatenate(samples)[:, 8:]
    assert meter.worst() == Part("[:, :, 8:16]", pytest.approx(by_definition(joined, joined + 0.1)))


@pytest.mark.parametrize(
    ("expected", "found", "sqnr"),
    [
        ([[1.0, 2]], [[1.0, 2]], math.inf),
        ([[1.0, 2]], [[1, math.nan]], -math.inf),
        ([[1.0, 2]], [[1, 1e300]], -math.inf),
        ([[-math.inf, 1, 3]], [[-math.inf, 1.1, 3.1]], 20),
        ([[5.0], [5.0]], [[5.5], [4.5]], 20),  # a constant is its own signal
        ([[0.0]], [[1e-9]], -math.inf),
        ([[1.0, -1]], [[1.0, -1, 4]], -10),  # another shape is all noise
        ([[], [1.0, -1]], [[], [1.1, -1.1]], 20),
        ([np.int8([10, -10])], [np.int8([11, -9])], 20),
        ([np.arange(100)], [np.r_[7000, 1:100]], 20),  # labels have no distance
        ([["a", "b"]], [["a", "b", "c"]], 0),
    ],
)
def test_corners(expected, found, sqnr):
    assert measured(expected, found).worst().sqnr == pytest.approx(sqnr)


def test_which_types_are_labels():
    types = ["bool", "int32", "int64", "U1", "uint8", "int16", "float16", "complex64"]
    assert [name for name in types if are_labels(np.zeros(1, name))] == types[:4]
    assert [decibels(100, 1), decibels(0, 0), decibels(0, 1)] == [20, math.inf, -math.inf]
