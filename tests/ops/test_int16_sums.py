"""int16 operators whose sums pass int32: none wraps, and the layers equal LiteRT's reference."""

import numpy as np
import pytest
from helpers.case import assert_same, const
from helpers.launches import kernels
from helpers.models.circle_nets import VALID, Q, circle_op
from helpers.models.int16_samples import extreme_layers

import nnkit

LAYERS = extreme_layers()
SIDE = 300  # a square of this many large values overflows int32


@pytest.mark.parametrize("name", LAYERS)
def test_the_largest_sums_of_a_layer_are_exact(name):
    case, (expected,) = LAYERS[name], LAYERS[name].answer()
    assert np.abs(expected).max() in range(10_000, 32_767), "the sums must show in the result"
    for backend in ("ref", "cpu"):
        assert_same(case.run(backend), [expected])


@pytest.mark.parametrize("name", ["dense", "attention"])
def test_a_product_and_its_rescale_are_one_kernel(name):
    assert kernels(LAYERS[name]) == ["matmul"]


def image(*means):
    noise = np.random.default_rng(0).integers(-99, 100, (1, SIDE, SIDE, len(means)))
    return Q((noise + means).astype("int16"), 0.001)


@pytest.mark.parametrize(("name", "scale"), [("MEAN", 0.001), ("SUM", 0.001 * SIDE**2)])
def test_a_long_sum_follows_the_real_numbers_where_litert_overflows(name, scale):
    x, out = image(700, -9000, 30_000, -30_000), Q("int16", scale)
    case = circle_op(name, x, const([1, 2], "int32"), out=out, options="ReducerOptions")
    (found,), (theirs,) = case.run("cpu"), case.answer()
    np.testing.assert_allclose(found, x.value.mean((1, 2)), atol=1)
    assert (found == theirs).tolist() == [[True, True, False, False]]
    assert not nnkit.validate(case.load(), target="litert").ok


def test_a_huge_average_does_not_overflow():
    x = image(30_000, -30_000)
    window = {"filterHeight": SIDE, "filterWidth": SIDE, "strideH": 1, "strideW": 1}
    case = circle_op(
        "AVERAGE_POOL_2D",
        x,
        out=Q("int16", x.scale),
        options="Pool2DOptions",
        padding=VALID,
        **window,
    )
    np.testing.assert_allclose(case.run("ref")[0][0, 0], x.value.mean((1, 2)), atol=0.5)
    assert not nnkit.validate(case.load(), target="litert").ok
