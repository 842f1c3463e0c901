"""Quantised operators: more draws against LiteRT, and the forms that are refused."""

import numpy as np
import pytest
from draws import Dice
from draws.quantized import MAKERS
from helpers.case import Const, assert_same, data
from helpers.models.circle_nets import Q, circle_op

import nnkit


@pytest.mark.parametrize("make", [make for group in MAKERS.values() for make in group])
def test_ref_gives_what_litert_does(make):
    for seed in range(60):
        print(f"seed {seed}")
        case = make(Dice(seed))
        assert_same(case.run("ref"), case.answer())


def int8(*shape, scale=0.1, zero_point=0, axis=0):
    return Q(data(*shape, dtype="int8"), scale, zero_point, axis)


OUT = Q("int8", 0.1)
REFUSED = {
    "its output has the scale 1/256": circle_op(
        "SOFTMAX", int8(4), out=OUT, options="SoftmaxOptions", beta=1.0
    ),
    "not supported on quantised tensors": circle_op("SIN", int8(4), out=OUT),
    "a scale for each channel": circle_op("TANH", int8(2, scale=[0.1, 0.2]), out=OUT),
    "no zero point": circle_op("FULLY_CONNECTED", data(1, 2), int8(3, 2, zero_point=5)),
    "too far apart": circle_op("MUL", int8(2), int8(2), out=Q("int8", 1e-20)),
    "sums of 70,000 products": circle_op(
        "FULLY_CONNECTED",
        Q(np.zeros((1, 70_000), "int16"), 0.1),
        Q(Const(np.zeros((1, 70_000), "int8")), 0.1),
        out=Q("int16", 0.1),
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_form_with_no_exact_decomposition_is_refused(words, backend):
    with pytest.raises(nnkit.Unsupported, match=words):
        REFUSED[words].run(backend)
