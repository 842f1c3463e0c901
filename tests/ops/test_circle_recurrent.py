"""Circle's recurrent layers follow LiteRT from call to call: in integers, bit for bit."""

import draws
import numpy as np
import pytest
from helpers.case import assert_same
from helpers.models.circle_nets import follows_litert
from helpers.models.circle_recurrent import (
    DynamicRange,
    Floats,
    integer_lstm,
    integer_svdf,
    lstm,
    rnn,
    svdf,
)

LAYERS = {
    "RNN or SVDF": lambda d: d.one(rnn, rnn, svdf)(Floats(d)),
    "LSTM": lambda d: lstm(Floats(d)),
    "dynamic range": lambda d: d.one(rnn, svdf, lstm)(DynamicRange(d)),
    "integer SVDF": integer_svdf,
    "integer LSTM": integer_lstm,
}
SEEDS = {"ref": range(20), "cpu": range(3), "cl": [0]}  # these layers need many kernels


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_remembers_until_reset(layer, backend):
    for seed in SEEDS[backend]:
        print(f"seed {seed}")
        case = LAYERS[layer](draws.Dice(seed))
        follows_litert(case, [case.inputs, [np.roll(x, 1) for x in case.inputs]], backend)


@pytest.mark.parametrize("make", [integer_svdf, integer_lstm])
def test_scales_are_combined_as_precisely_as_in_litert(make):
    """SVDF uses float64 and LSTM float32. The wrong one changes about one value in 10,000."""
    for seed in range(6):
        case = make(draws.Dice(seed), repeats=1500)
        assert_same(case.run("ref"), case.answer())
