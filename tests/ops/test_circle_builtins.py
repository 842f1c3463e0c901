"""What the table of cases cannot say of Circle's builtins: refusals, dynamic sizes, randomness."""

from dataclasses import replace

import numpy as np
import pytest
from cases import circle_builtins, circle_stablehlo
from cases.circle_builtins import ints, scalar
from helpers.case import assert_same, data
from helpers.models.circle_nets import CircleNet, Q, circle_op

import nnkit
from nnkit.graph.dims import unknown_shape
from nnkit.validation.validate import check

CASES = circle_builtins.CASES | circle_stablehlo.CASES
x = data(3, 4)


def rnn(state_size, variable=True):
    net = CircleNet()
    state = net.tensor("float32", [3, state_size], isVariable=True) if variable else data(3, 2)
    return net.case(net.op("RNN", x, data(2, 4), data(2, 2), data(2), state, options="RNNOptions"))


def strided(*bounds, **masks):
    bounds = (ints(*bound) for bound in bounds)
    return circle_op("STRIDED_SLICE", x, *bounds, options="StridedSliceOptions", **masks)


INVALID = {
    "reaches past the end": circle_op("SLICE", x, ints(1, 0), ints(3, 4)),
    "a step of 0": strided([0], [2], [0]),
    "index out of range": strided([3], [4], [1], shrinkAxisMask=1),
    "more axes than there are": strided([0] * 3, [1] * 3, [1] * 3),
    "cannot split its input evenly": circle_op(
        "SPLIT", scalar(0), x, out=["float32"] * 2, options="SplitOptions", numSplits=2
    ),
    "its num is 3": circle_op("UNPACK", x, options="UnpackOptions", num=3),
    "does not divide into blocks": circle_op("SPACE_TO_BATCH_ND", x, ints(3), ints([0, 0])),
    "not sorted": circle_op("SEGMENT_SUM", x, ints(0, 2, 1)),
    "does not fit in its input": circle_op("DYNAMIC_UPDATE_SLICE", x, data(1, 5), ints(0, 0)),
    "must be complex": circle_op("REAL", x),
    "it must be [3,2]": circle_op("BITCAST", x, out="int64"),
    "the state holds 9 values": rnn(3),
    "not a variable": rnn(2, variable=False),
    "not a flexbuffer map": circle_op(
        "TFLite_Detection_PostProcess", x, x, x, out=["float32"] * 4, options=b"\1\2"
    ),
}
UNSUPPORTED = {
    "seed": circle_op("RANDOM_UNIFORM", ints(2), options="RandomOptions", seed=1),
    "kernel_type": circle_op("LSTM", *[x] * 5, options="LSTMOptions", kernelType=1),
    "quantised": circle_op(
        "SEGMENT_SUM", Q(data(2, dtype="int8"), 0.5, 1), ints(0, 0), out=Q("int8", 0.5, 1)
    ),
}


@pytest.mark.parametrize("words", INVALID)
def test_an_invalid_operator_is_named(words):
    (fault,) = nnkit.validate(INVALID[words].load()).errors
    assert words in str(fault)


@pytest.mark.parametrize("words", UNSUPPORTED)
def test_what_is_not_implemented_is_refused(words):
    with pytest.raises(nnkit.Unsupported, match=words):
        UNSUPPORTED[words].run("ref")


@pytest.mark.parametrize("name", CASES)
def test_sizes_may_be_dynamic(name):
    model = CASES[name].load()
    for tensor in model.inputs:
        tensor.shape = unknown_shape(tensor.rank)
    assert_same(nnkit.Session(model, "ref").run(CASES[name].inputs), CASES[name].run("ref"))


def test_an_index_out_of_range_is_reported(backend):
    case = CASES["SCATTER_ND adds"]
    with pytest.raises(nnkit.UsageError, match="index out of range"):
        replace(case, inputs=[case.inputs[0] - 1, case.inputs[1]]).run(backend)


@pytest.mark.parametrize(
    ("name", "mean", "deviation"), [("UNIFORM", 0.5, 12**-0.5), ("STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_are_fresh_on_each_call(name, mean, deviation, backend):
    session = nnkit.Session(circle_op(f"RANDOM_{name}", ints(100, 100)).load(), backend)
    (first,), (second,) = session.run(), session.run()
    assert (first != second).any()
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.1)


def test_multinomial_follows_the_logits():
    case = circle_op("MULTINOMIAL", np.float32([[0, 99], [99, 0]]), scalar(3), out="int64")
    assert case.in_numpy().run("ref")[0].tolist() == [[1] * 3, [0] * 3]


def test_a_dynamic_dimension_is_followed_through_slices_of_a_shape():
    net = CircleNet()
    image = net.operand(data(2, 3, 4), shapeSignature=[-1, 3, 4])
    shape = net.op("REVERSE_V2", net.op("SHAPE", image, out="int32"), ints(0), out="int32")
    bounds, options = (ints(-1), ints(0), ints(1)), {"options": "StridedSliceOptions"}
    batch = net.op("STRIDED_SLICE", shape, *bounds, out="int32", shrinkAxisMask=1, **options)
    inner = net.op("SLICE", shape, ints(0), ints(2), out="int32")
    width, _ = net.op("UNPACK", inner, out=["int32"] * 2, options="UnpackOptions", num=2)
    sizes = net.op("PACK", width, batch, out="int32", options="PackOptions", valuesCount=2)
    model = net.case(net.op("FILL", sizes, scalar(1, "f"))).load()
    found = check(model).inference.of(model.outputs[0])
    assert found.shape == (4, model.inputs[0].shape[0])
