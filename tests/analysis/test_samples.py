"""Made-up inputs are valid for what the model does with them."""

import numpy as np
import pytest
from helpers.case import Const, const, data
from helpers.cli import nnkit_command
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text

from nnkit.data.random_inputs import random_inputs

TABLE = Const(data(4, 30))


def integers(*shape):
    return np.zeros(shape, np.int64)


def chain(x, *steps):
    """Each step is an operator and its operands, with ... for the last result."""
    net = OnnxNet()
    y = net.input(x)
    for op, *operands in steps:
        attrs = operands.pop() if isinstance(operands[-1], dict) else {}
        y = net.op(op, *(y if each is ... else each for each in operands), **attrs)
    return net.case(y)


IN_A_BRANCH = """g (int64[200] i, bool c) => (float[200] y) <float[3] t = {1, 2, 3}> {
    y = If(c) <then_branch = a () => (float[200] p) { p = Gather(t, i) },
               else_branch = b () => (float[200] q) { q = Cast<to = 1>(i) }>
}"""
LSTM = Const(data(6, 2, 3)), Const(data(1, 8, 3)), Const(data(1, 8, 2)), None, np.int32([1, 1])
EMBEDDINGS = [Const(data(*shape)) for shape in ((9, 4), (50, 4), (2, 4), (4,), (4,))]
EMBEDDINGS += [{"domain": "com.microsoft"}]

# The model, and the least and the greatest value of its first input.
CASES = {
    "gather": (onnx_op("Gather", TABLE, integers(200), axis=1), 0, 29),
    "offset": (chain(integers(200), ("Add", ..., const(2)), ("Gather", TABLE, ...)), 0, 1),
    "from one": (chain(integers(200), ("Sub", ..., const(1)), ("Gather", TABLE, ...)), 1, 4),
    "gather nd": (onnx_op("GatherND", Const(data(7, 5, 2)), integers(100, 2)), 0, 4),
    "scatter": (onnx_op("ScatterElements", TABLE, integers(4, 30), TABLE), 0, 3),
    "one hot": (onnx_op("OneHot", integers(200), const(3), const([0, 1])), 0, 2),
    "in a branch": (onnx_text(IN_A_BRANCH), 0, 2),
    "lengths": (onnx_op("ReverseSequence", TABLE, integers(30)), 4, 4),
    "recurrent lengths": (onnx_op("LSTM", *LSTM, hidden_size=2), 6, 6),
    "mask as flags": (chain(integers(1, 50), ("Cast", ..., {"to": 9})), 1, 1),
    "mask subtracted": (
        chain(integers(1, 50), ("Cast", ..., {"to": 1}), ("Sub", const(1, "float32"), ...)),
        1,
        1,
    ),
    "tokens compared with padding": (
        onnx_text(
            """g (int64[1, 200] i) => (float[1, 200] y, bool[1, 200] m)
            <float[3] t = {1, 2, 3}, int64 z = {0}> { y = Gather(t, i) m = Equal(i, z) }"""
        ),
        0,
        2,
    ),
    "segments": (
        chain(
            np.zeros((1, 50), np.int32),
            ("EmbedLayerNormalization", const([[0] * 50], "int32"), ..., *EMBEDDINGS),
        ),
        0,
        1,
    ),
    "plain numbers": (chain(integers(2, 100), ("Neg", ...)), 1, 9),
}


@pytest.mark.parametrize("name", CASES)
def test_integer_inputs(name, saved):
    case, least, greatest = CASES[name]
    model = case.load()
    values = random_inputs(model, model.inputs, {}, 0, False)[model.inputs[0]]
    assert (values.min(), values.max()) == (least, greatest)
    result = nnkit_command("bench", saved(case), "--backend", "ref", "--runs", 1)
    assert result.code == 0, result.err
