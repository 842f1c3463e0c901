"""ONNX inputs that have a default, which a caller may override by name."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers.caching import served, settled
from helpers.cli import nnkit_command
from helpers.feeding import fed
from helpers.models.onnx_nets import onnx_text

import nnkit

X, GAIN = np.float32([1, 2, 3, 4]), np.float32([10])
MODEL = onnx_text("""
    g (float[n] gain, float[4] x, int64[2] grid, bool on) => (float[?,?] y)
    <float[1] gain = {2}, int64[2] grid = {2, 2}, bool on = {1}> {
        scaled = If(on) <
            then_branch = t () => (float[4] a) { a = Mul(x, gain) },
            else_branch = e () => (float[4] b) { b = Neg(x) }>
        y = Reshape(scaled, grid)
    }""").model
BY_DEFAULT, OVERRIDDEN = [[2, 4], [6, 8]], [[10, 20], [30, 40]]


def test_calls_with_and_without_overrides(backend):
    session, oracle = nnkit.Session(MODEL, backend), onnxruntime.InferenceSession(MODEL)
    grid, off = np.int64([1, 4]), np.array(False)
    for more in ({}, {"gain": GAIN}, {"gain": X}, {"grid": grid, "gain": GAIN}, {"on": off}, {}):
        inputs = {**more, "x": X}
        assert session.run(inputs)[0].tolist() == oracle.run(None, inputs)[0].tolist()
    assert session.run([X])[0].tolist() == BY_DEFAULT
    assert session.run({"x": X, "gain": None})[0].tolist() == BY_DEFAULT
    assert [x.name for x in session.model.inputs] == ["x"]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([X, GAIN], "has 1 input"),
        ({"gain": GAIN}, 'no value is given for "x"'),
        ({"x": X, "grid": [1, 2, 2]}, "axis 0 must be 2"),
        ({"x": X, "gian": GAIN}, 'did you mean "gain"'),
    ],
)
def test_wrong_calls(inputs, words):
    with pytest.raises(nnkit.UsageError, match=words):
        nnkit.Session(MODEL, "ref").run(inputs)


def test_before_ir_version_4_a_listed_initializer_is_a_constant():
    (model := onnx.load_from_string(MODEL)).ir_version = 3
    with pytest.raises(nnkit.UsageError, match='no input "gain"'):
        nnkit.Session(model.SerializeToString(), "ref").run({"x": X, "gain": GAIN})


def test_through_the_cache_and_a_pickle(saved):
    path = settled(saved(MODEL))
    calls = [({}, BY_DEFAULT), ({"gain": GAIN}, OVERRIDDEN)]
    for is_warm in (False, True):
        for more, wanted in calls:
            (y,), from_cache = served(path, {"x": X, **more})
            assert (y.tolist(), from_cache) == (wanted, is_warm)
    assert served(path, {"x": X, "gain": -GAIN})[0][0][0, 0] == -10
    session = pickle.loads(pickle.dumps(nnkit.Session(nnkit.load(path))))
    assert session.run({"x": X, "gain": GAIN})[0].tolist() == OVERRIDDEN


def test_on_the_command_line(saved, tmp_path):
    model, x = saved(MODEL), saved(X)
    np.savez(both := tmp_path / "both.npz", gain=GAIN, x=X)
    proto, raw = saved(onnx.numpy_helper.from_array(GAIN, "gain")), saved(GAIN.tobytes(), "g.bin")
    assert fed(model, x)[0].tolist() == BY_DEFAULT
    for inputs in (["gain=[10]", x], [both], [proto, x], [x, f"gain={raw}", "--shape", "gain=1"]):
        assert fed(model, *inputs)[0].tolist() == OVERRIDDEN
    assert not fed(model, "--random", "gain=[0]")[0].any()
    assert fed(model, x, "gain=[10]", "--tensor", "scaled")[0].tolist() == [10, 20, 30, 40]
    found = nnkit_command("compare", model, x, "grid=[4,1]", "--with", model, "--json").json
    assert found["ok"] and found["outputs"][0]["shape"] == [4, 1]
    found = nnkit_command("bench", model, x, "gain=[1,2,3,4]", "--runs", 1, "--json").json
    assert found["inputs"] == {"x": [4], "gain": [4]}


def test_each_sample_may_override(saved, tmp_path):
    (folder := tmp_path / "in/b").mkdir(parents=True)
    for path, value in ((folder / "x", X), (folder / "gain", GAIN), (folder.parent / "c", X)):
        np.save(path, value)
    assert (
        nnkit_command("run", saved(MODEL), "--each", folder.parent, "-o", tmp_path / "out").code
        == 0
    )
    results = {path.name: np.load(path).tolist() for path in tmp_path.glob("out/*.npy")}
    assert results == {"b.npy": OVERRIDDEN, "c.npy": BY_DEFAULT}


def test_inspect_shows_them(saved):
    found = nnkit_command("inspect", model := saved(MODEL), "--json").json["overridable_inputs"]
    assert [(x["name"], x["default"]) for x in found] == [
        ("gain", [2]),
        ("grid", [2, 2]),
        ("on", True),
    ]
    assert '"gain" float32[n], by default [2.0]' in nnkit_command("inspect", model).out


def test_a_copy_keeps_them_and_a_rebuild_says_that_it_folds_them(saved, tmp_path):
    model, copy, new = saved(MODEL), tmp_path / "copy.onnx", tmp_path / "new.tflite"
    result = nnkit_command("convert", model, copy, "-i", "gain=[10]")
    assert (result.code, result.err, copy.read_bytes()) == (0, "", MODEL)
    assert '"gain", "grid" and "on" is now a constant' in nnkit_command("convert", model, new).err
    assert nnkit.Session(new, "ref").run([X])[0].tolist() == BY_DEFAULT
    notes = nnkit_command("convert", model, new, "-i", "gain=[3]").err
    assert 'input "grid" and "on" is now' in notes and '"gain" has no default' in notes
    assert nnkit.Session(new, "ref").run([X, GAIN])[0].tolist() == OVERRIDDEN
