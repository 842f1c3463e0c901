"""The forms that calibration samples come in, and how they are told apart."""

import numpy as np
import pytest
from helpers.cli import nnkit_command
from helpers.deployed import saved
from helpers.models.onnx_nets import onnx_model

import nnkit
from nnkit.data.calibration_set import load_samples

RNG = np.random.default_rng(0)
W = RNG.normal(size=(3, 3)).astype("f")
MODELS = {
    "rows": ("(float[n,3] x) => (y)", "y = MatMul(x, w)"),
    "steps": ("(float[batch,3] x) => (y)", "h = MatMul(x, w) y = Softmax<axis=0>(h)"),
    "text": ("(float[1,t,3] x) => (y)", "y = MatMul(x, w)"),
    "pair": ("(float[n,3] x, float[n,3] z) => (y)", "h = MatMul(x, w) y = Add(h, z)"),
    "graph": ("(float[n,3] x, int64[e] z) => (y)", "h = MatMul(x, w) y = Gather(h, z)"),
}


def data(*shape):
    return RNG.normal(size=shape).astype("f")


@pytest.fixture
def model(tmp_path):
    return lambda name: saved(onnx_model(*MODELS[name], w=W), tmp_path)


def shapes(given, path):
    """The shape of each sample's first input."""
    return [sample[0].shape for sample in load_samples(given, nnkit.load(path))]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("rows", data(4, 3), [(1, 3)] * 4),
        ("rows", [data(2, 3), data(3)], [(1, 3)] * 3),
        ("rows", lambda: ([data(1, 3)] for _ in range(2)), [(1, 3)] * 2),
        ("steps", data(4, 3), [(4, 3)]),
        ("steps", data(2, 4, 3), [(4, 3)] * 2),
        ("text", [data(1, 2, 3), data(5, 3)], [(1, 2, 3), (1, 5, 3)]),
        ("text", {"x": [data(1, 2, 3), data(1, 5, 3)]}, [(1, 2, 3), (1, 5, 3)]),
        ("pair", (data(4, 3), data(4, 3)), [(1, 3)] * 4),
        ("pair", {"z": data(1, 3), "x": data(4, 3)}, [(1, 3)] * 4),
        ("graph", {"x": data(5, 3), "z": np.arange(9) % 5}, [(5, 3)]),
        ("graph", [(data(n, 3), np.arange(n)[::-1]) for n in (4, 6)], [(4, 3), (6, 3)]),
    ],
)
def test_where_the_samples_lie(name, given, expected, model):
    assert shapes(given, model(name)) == expected


def test_a_generator_may_reuse_its_buffer(model):
    def samples(buffer):
        for n in range(3):
            buffer[:] = n
            yield buffer

    found = load_samples(samples(data(1, 3)), nnkit.load(model("rows")))
    assert [x[0, 0] for (x,) in found] == [0, 1, 2]


def failing():
    yield data(1, 3)
    raise OSError("no camera")


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("rows", 7, "not int"),
        ("rows", iter(()), "only once"),
        ("rows", failing, "item 1 .* OSError: no camera"),
        ("rows", [data(1, 3), data(1, 4)], r"item 1 .*\[1,4\]"),
        ("rows", [np.float32([[1, 2, 3], [1, np.inf, 3]])], "sample 1 of item 0 .* an infinity"),
        ("pair", [{"x": data(1, 3)}], 'no value for .*"z"'),
        ("pair", (data(4, 3), data(5, 3)), '4 for "x" and 5 for "z"'),
        ("pair", {"x": [data(1, 3)] * 2, "z": [data(1, 3)] * 3}, '2 for "x" and 3 for "z"'),
    ],
)
def test_what_is_wrong_is_named(name, given, words, model, tmp_path):
    with pytest.raises(nnkit.UsageError, match=words):
        nnkit.convert(model(name), tmp_path / "out.onnx", dtype="int8", calibrate=given)


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_every_size_counts_towards_the_ranges(suffix, model, tmp_path):
    samples, out = [data(1, 2, 3), 10 * data(1, 7, 3)], tmp_path / f"out.{suffix}"
    done = nnkit.convert(model("text"), out, dtype="int8", calibrate=iter(samples))
    assert done.accuracy.samples == 2
    (y,) = nnkit.Session(out, backend="ref").run([samples[1]])
    np.testing.assert_allclose(y, samples[1] @ W, atol=0.03 * np.abs(y).max())


def test_one_file_holds_several_sizes_unless_they_are_fixed(model, tmp_path):
    np.savez(file := tmp_path / "samples.npz", data(1, 2, 3), data(1, 7, 3))
    line = ["convert", model("text"), tmp_path / "out.onnx", "--dtype", "int8", "--calibrate", file]
    assert "on 2 samples" in nnkit_command(*line).out
    nnkit_command(*line, "--static").fails(2, "arr_1", "fixed at [1,2,3]")


def test_the_samples_fix_the_sizes_for_a_target_that_needs_that(model, tmp_path, caplog):
    out, options = tmp_path / "out.tflite", {"dtype": "int8", "target": "tflite-micro"}
    nnkit.convert(model("text"), out, calibrate=data(2, 5, 3), **options)
    assert nnkit.load(out).inputs[0].shape == (1, 5, 3)
    assert 'needs fixed sizes, so those of "x"' in caplog.text
