"""Every command is a function too, which takes a model in any form."""

import inspect
import io
import json
import types

import numpy as np
import onnx
import pytest
from helpers.case import data
from helpers.cli import DIGITS, nnkit_command
from helpers.models.onnx_nets import onnx_text
from PIL import Image

import nnkit
from nnkit.commands.declaration import COMMANDS, Command

X = data(2, 4)
CHAIN = "g (float[n,4] x) => (float[n,4] y) {{ a = Neg(x) b = {}(a) y = Add(b, x) }}"
MODEL, OTHER = (onnx_text(CHAIN.format(op)).model for op in ("Relu", "Abs"))
FORMS = {"proto": onnx.load_from_string, "file": io.BytesIO, "buffer": bytearray}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.mark.parametrize("name", ["inspect", "compare", "bench", "eval", "reduce", "devices"])
def test_each_option_is_a_keyword(name):
    function = getattr(nnkit, {"eval": "evaluate"}.get(name, name))
    keywords = {option.keyword for option in Command(name).options.values()}
    assert keywords - {"json", "debug"} <= set(inspect.signature(function).parameters)


def test_no_module_hides_a_function():
    for name in COMMANDS:
        Command(name)
    assert not [x for x in nnkit.__all__ if isinstance(getattr(nnkit, x), types.ModuleType)]


def test_a_model_in_memory(form, tmp_path):
    assert nnkit.validate(form(MODEL)).ok
    assert nnkit.inspect(form(MODEL)).operators == {"Neg": 1, "Relu": 1, "Add": 1}
    assert nnkit.Session(form(MODEL), "ref").run([X])[0].tolist() == np.maximum(X, 0).tolist()
    assert nnkit.convert(form(MODEL), tmp_path / "out.tflite").verification.outputs[0].ok
    assert nnkit.evaluate(form(MODEL), X, with_=form(MODEL), backend="ref").sqnr == np.inf
    assert nnkit.compare(form(MODEL), with_=form(MODEL)).ok
    assert nnkit.bench(form(MODEL), runs=1, backend="ref").results[0].runs == 1
    assert nnkit.reduce(form(MODEL), tmp_path / "out.onnx", check="false").operator_count == 1


def test_what_is_no_model():
    closed = io.BytesIO(MODEL)
    closed.close()
    with DIGITS.open() as text:
        for source, words in (
            (text, '"rb"'),
            (closed, "closed"),
            (onnx.GraphProto(), "GraphProto"),
        ):
            with pytest.raises(nnkit.UsageError, match=words):
                nnkit.inspect(source)


def test_compare(saved):
    path = saved(X, "x.npy")
    for inputs in (X, [X], [X.tolist()], {"x": X}, {"x": path}, path, [X.tobytes()]):
        found = nnkit.compare(MODEL, inputs, with_=OTHER, shapes={"n": 2})
        assert not found.ok and found.first_difference.name == "b"
        assert found.outputs[0].max_error == pytest.approx(X.max())
    line = "compare", saved(MODEL, "m.onnx"), path, "--with", saved(OTHER, "o.onnx"), "--json"
    assert nnkit_command(*line).json["outputs"][0]["max_error"] == found.outputs[0].max_error
    assert nnkit.compare(MODEL, backend=["ref", "cpu"]).backends == ["ref", "cpu"]


def test_messages_name_keywords(caplog, tmp_path):
    nnkit.compare(MODEL, X, backend="ref", seed=3, mean=[0.5, 0.5, 0.5])
    assert "from seed=: without random=True" in caplog.text and "from mean=:" in caplog.text
    Image.new("L", (8, 8), 255).save(tmp_path / "white.png")
    nnkit.compare(DIGITS, tmp_path / "white.png", backend="ref", mean=127.5, std=127.5)
    assert "minus 127.5, divided by 127.5" in caplog.text
    for call, words in (
        (lambda: nnkit.bench(MODEL, runs=0), "runs= is at least 1"),
        (lambda: nnkit.compare(MODEL, shapes={"n": range(1, 4)}), "only bench takes a range"),
        (lambda: nnkit.reduce(MODEL, tmp_path / "out.onnx"), 'backend="A,B"'),
    ):
        with pytest.raises(nnkit.UsageError, match=words):
            call()
    assert "--" not in caplog.text


def test_bench(tmp_path):
    first = nnkit.bench(MODEL, shapes={"n": range(1, 9)}, runs=6, backend="ref", profile=True)
    (result,) = first.results
    assert (first.inputs, len(first.call_sizes), len(result.call_ms)) == ({"x": (8, 4)}, 6, 6)
    assert {row["op"] for row in result.profile["kinds"]} == {"Neg", "Relu", "Add"}
    (tmp_path / "before.json").write_text(json.dumps(first.as_json()))
    for baseline in (first, tmp_path / "before.json"):
        again = nnkit.bench(
            MODEL, shapes="n=1..8", runs=6, backend="ref", baseline=baseline, max_slowdown=1e9
        )
        assert again.ok and again.baseline_differs == []
        assert again.results[0].baseline.median_ms == result.median_ms


def test_reduce(tmp_path):
    trials, out = [], tmp_path / "small.onnx"
    done = nnkit.reduce(
        MODEL, out, {"x": X}, check="! grep -q Relu", progress=lambda *trial: trials.append(trial)
    )
    assert (done.path, done.operators, done.trials) == (out, {"Relu": 1}, len(trials))
    np.testing.assert_array_equal(np.load(done.inputs[0]), -X)
    with pytest.raises(nnkit.Error, match="no-fault"):
        nnkit.reduce(MODEL, out, check="true")


def test_devices():
    found = nnkit.devices()
    assert [vars(device) for device in found] == nnkit_command("devices", "--json").json["devices"]
    assert {"cpu", "ref"} <= {device.backend for device in found if device.available}


def test_intermediates(backend):
    session = nnkit.Session(MODEL, backend)
    found = session.intermediates([X])
    assert list(found) == ["a", "b", "y"]
    assert found["b"].tolist() == np.maximum(-X, 0).tolist()
    assert session.intermediates({"x": X}, "a")["a"].tolist() == (-X).tolist()
    assert session.run([X])[0].tolist() == found["y"].tolist()
    chosen = nnkit.Session(MODEL, backend, tensors=["b", "a"])
    assert [y.tolist() for y in chosen.run([X])] == [found[name].tolist() for name in "ba"]
    with pytest.raises(nnkit.UsageError, match='no tensor "c"'):
        session.intermediates([X], ["c"])


def test_intermediates_share_the_carried_state(backend):
    text = "g (float[1] x, float[1] s) => (float[1] y, float[1] t) { t = Add(s, x) y = Neg(t) }"
    session = nnkit.Session(onnx_text(text).model, backend, carry={"t": "s"})
    one = [np.float32([1])]
    assert [session.run(one)[0].item() for _ in range(3)] == [-1, -2, -3]
    assert session.intermediates(one, "t")["t"].item() == 4
    assert session.run(one)[0].item() == -5
