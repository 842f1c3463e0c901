"""What the tensor operators refuse: broken models at validation, and bad values at run time."""

import numpy as np
import pytest
from helpers.case import const, data
from helpers.models.onnx_nets import onnx_op

import nnkit

x, image, pair = data(2, 3), data(1, 4, 3, 3), np.int64([[0, 3]])

BROKEN = {
    "does not broadcast": onnx_op("PRelu", data(3), x),
    "approximate is": onnx_op("Gelu", x, approximate="fast"),
    "direction is": onnx_op("BitShift", *[data(2, dtype="uint8")] * 2, direction="UP"),
    "empty axis": onnx_op("ArgMax", data(0, 2)),
    "more values than there are": onnx_op("TopK", x, const([4]), outputs=2),
    "2 in the data and 3 in the indices": onnx_op("GatherElements", x, pair[[0, 0, 0]], axis=1),
    "the updates is": onnx_op("ScatterND", x, pair, data(2)),
    "reduction is": onnx_op("ScatterND", x, pair, data(1), reduction="max", opset=16),
    "mode is": onnx_op("GridSample", image, data(1, 2, 2, 2), mode="linear", opset=16),
    "3 coordinates for 2": onnx_op("GridSample", image, data(1, 2, 2, 3)),
    "j has both size 3 and size 2": onnx_op("Einsum", x, x, equation="ij,jk"),
    "each axis of its result once": onnx_op("Einsum", x, equation="ij->ik"),
    "1 term for 2 inputs": onnx_op("Einsum", x, x, equation="ij"),
    "into 3 groups": onnx_op("GroupNormalization", image, data(4), data(4), num_groups=3),
    "must be square": onnx_op("Det", x),
    "real and imaginary": onnx_op("DFT", data(1, 4, 2), None, const(-1)),
    "window larger": onnx_op("STFT", data(1, 4, 1), const(1), data(5)),
    "room for 4": onnx_op("Col2Im", data(1, 4, 5), const([3, 3]), const([2, 2])),
    "the offset is": onnx_op("DeformConv", image, data(1, 4, 2, 2), data(1, 4, 2, 2)),
}

BAD_VALUES = {
    "GatherElements": onnx_op("GatherElements", x, pair, axis=1),
    "ScatterElements": onnx_op("ScatterElements", x, pair, data(1, 2), axis=1),
    "ScatterND": onnx_op("ScatterND", x, -pair - 1, data(1)),
    "MaxUnpool": onnx_op("MaxUnpool", data(1, 1, 2), pair[None], kernel_shape=[2]),
    "a long sequence": onnx_op("ReverseSequence", x, np.int64([1, 3, 1])),
    "a negative length": onnx_op("ReverseSequence", x, np.int64([1, -1, 1])),
    "RNN": onnx_op("RNN", data(2, 2, 1), data(1, 1, 1), data(1, 1, 1), None, np.int32([1, 3])),
    "RoiAlign": onnx_op("RoiAlign", image, data(2, 4), pair[0]),
    "Compress": onnx_op("Compress", x, np.ones(3, bool), axis=0),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_model_is_refused(words):
    with pytest.raises(nnkit.InvalidModel, match=words):
        nnkit.Session(BROKEN[words].load(), "ref")


@pytest.mark.parametrize("name", BAD_VALUES)
def test_an_index_out_of_range_is_reported(name, backend):
    with pytest.raises(nnkit.UsageError, match="index out of range"):
        BAD_VALUES[name].run(backend)


def test_the_phase_of_a_steady_signal_is_a_number(compiled_backend):
    """Exporters write a phase as Atan(imaginary / real), so the two must not both cancel to 0."""
    levels = np.linspace(0.01, 1, 64, dtype="float32").reshape(-1, 1, 1)
    (y,) = onnx_op("DFT", np.tile(levels, (1, 4, 1)), onesided=1).run(compiled_backend)
    np.testing.assert_allclose(y[:, 1:], 0, atol=1e-6)
    assert y.any(axis=-1).all()


NOTHING, FAR = data(3, 2, 0), np.int64([9, 1])
EMPTY_RESULTS = {
    "ReverseSequence": [NOTHING, FAR],
    "Gather": [NOTHING, FAR],
    "GatherND": [NOTHING, FAR[:, None]],
    "ScatterND": [data(0, 2), FAR[:, None], data(2, 2)],
    "ScatterElements": [data(0), FAR, data(2)],
}


@pytest.mark.parametrize("op", EMPTY_RESULTS)
def test_no_backend_checks_the_indices_of_an_empty_result(op, backend):
    (y,) = onnx_op(op, *EMPTY_RESULTS[op]).run(backend)
    assert y.size == 0
