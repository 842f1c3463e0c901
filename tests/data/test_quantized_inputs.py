"""Real values in and out of quantised models, through the command line."""

import json

import numpy as np
import pytest
from helpers import oracles
from helpers.case import assert_same, const, data
from helpers.cli import DIGITS, SEVEN, nnkit_command, nnkit_process
from helpers.feeding import echo, fed, npy, ran
from helpers.models.circle_nets import Q, circle_op

import nnkit

X = data(1, 2, 3)


def quantised_echo(dtype, scale, zero_point, shape, axis=0):
    x = Q(np.zeros(shape, dtype), scale, zero_point, axis)
    return circle_op("RESHAPE", x, const(shape, "int32"), out=Q(dtype, scale, zero_point, axis))


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -3), ("uint8", 128), ("int16", 0)])
def test_floats_are_quantised_as_the_operator_does_it(saved, dtype, zero):
    real = np.float32([0.125, -0.125, 0.375, -0.625, 0.3, 1e6, -1e6])
    (wanted,) = oracles.litert(circle_op("QUANTIZE", real, out=Q(dtype, 0.25, zero)).model, [real])
    assert list(wanted[:4] - np.int32(zero)) == [1, -1, 2, -3]
    model = saved(quantised_echo(dtype, 0.25, zero, real.shape))
    for given in (saved(real), saved(real.astype("float64")), json.dumps(real.tolist())):
        y, notes = fed(model, given)
        assert_same([y], [wanted])
        assert f"quantised to {dtype}, with scale 0.25, zero point {zero}" in notes
        assert "clipped" in notes
    assert "clipped" not in fed(model, saved(real.clip(-1, 1)))[1]
    assert fed(model, saved(wanted))[1] == ""
    assert "taken as stored" in fed(model, json.dumps(wanted.tolist()))[1]
    nnkit_command("run", model, saved(real * np.nan)).fails(2, "NaN")


def test_a_scale_for_each_channel(saved):
    x = Q(np.zeros((2, 2), "int8"), [0.5, 0.25], [1, -1], 1)
    real = np.float32([[1, 1], [-2, 0.75]])
    assert_same([fed(saved(circle_op("DEQUANTIZE", x)), saved(real))[0]], [real])


def test_dequantize(saved, tmp_path):
    model, stored = saved(quantised_echo("int8", 0.5, -3, (1, 3))), np.int8([[-2, 7, -128]])
    line, real = ["run", model, saved(stored), "--dequantize"], np.float32([[0.5, 5, -62.5]])
    assert_same(ran(nnkit_command(*line, "--json")), [real])
    assert "float32[1,3]  -62.5 to 5" in nnkit_command(*line).out
    assert nnkit_command(*line, "--top", 1).out.split()[-2:] == ["1", "5"]
    nnkit_command(*line, "-o", tmp_path / "y.npy")
    assert_same([np.load(tmp_path / "y.npy")], [real])
    for expected in (real, stored, real[0]):
        assert nnkit_command(*line, "--expect", saved(expected)).code == 0
        assert nnkit_command(*line, "--expect", saved(expected + 1)).code == 1
    nnkit_command(*line[:-1], "--expect", saved(real)).fails(2, "--dequantize")
    assert "no effect from --dequantize" in fed(DIGITS, SEVEN, "--dequantize")[1]


def test_a_stream_of_floats_gets_one_note(saved):
    model, records = saved(quantised_echo("int8", 0.5, 0, (1, 1))), npy(np.float64([2])) * 3
    result = nnkit_process("run", model, "-", "--backend", "ref", "--json", stdin=records)
    assert [json.loads(line)["outputs"][0]["values"] for line in result.out.splitlines()] == [
        [[4]]
    ] * 3
    assert result.err.count("quantised") == result.err.count("batch axis") == 1


def test_the_library_stays_strict(saved):
    with pytest.raises(nnkit.UsageError, match="add a batch axis"):
        nnkit.Session(saved(echo(X)), "ref").run([X[0]])
    with pytest.raises(nnkit.UsageError, match="quantise it"):
        nnkit.Session(saved(quantised_echo("int8", 1, 0, X.shape)), "ref").run([X])
