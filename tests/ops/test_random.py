"""Random operators. Each bound is at least seven standard errors wide."""

import numpy as np
import pytest
from helpers.case import Const, const
from helpers.models.onnx_nets import onnx_op

import nnkit

COUNT = 20_000
ones = np.ones(COUNT, "float32")

# Each case, with the mean and the standard deviation of its result.
DRAWS = {
    "RandomUniform": (onnx_op("RandomUniform", shape=[COUNT], low=1.0, high=4.0), 2.5, 0.866),
    "RandomNormal": (onnx_op("RandomNormal", shape=[2, COUNT], mean=-1.0, scale=0.5), -1, 0.5),
    "RandomUniformLike": (onnx_op("RandomUniformLike", Const(ones)), 0.5, 0.289),
    "RandomNormalLike": (onnx_op("RandomNormalLike", ones.astype("float16")), 0, 1),
    "Bernoulli": (onnx_op("Bernoulli", Const(ones * 0.2)), 0.2, 0.4),
    "Multinomial": (
        onnx_op("Multinomial", np.float32([[0, -np.inf, np.log(4)]]), sample_size=COUNT),
        1.6,
        0.8,
    ),
    "Dropout": (onnx_op("Dropout", Const(ones), const(0.2, "float32"), const(1, bool)), 1, 0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_call_draws_anew_from_the_distribution(name, backend):
    case, mean, deviation = DRAWS[name]
    session = nnkit.Session(case.load(), backend)
    first, second = (session.run(case.inputs)[0].astype(float) for _ in range(2))
    assert not np.array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05)


def test_a_seed_fixes_the_numbers(backend):
    def draw(seed):
        return onnx_op("RandomNormal", shape=[9], seed=seed).in_numpy().run(backend)[0].tolist()

    assert draw(1.0) == draw(1.0) != draw(2.0)


def test_dropout_keeps_what_its_mask_says(backend):
    case = onnx_op("Dropout", ones, None, np.array(True), outputs=2).in_numpy()
    y, mask = case.run(backend)
    np.testing.assert_array_equal(y, 2 * mask)
    assert 0 < mask.sum() < COUNT
