"""Other runtimes in `compare`, `bench` and the verification of `convert`."""

import numpy as np
import pytest
from helpers.case import data
from helpers.cli import DIGITS, nnkit_command
from helpers.fake_runtime import install_fake_runtime
from helpers.models.carrying import CARRY_CACHE, decoder
from helpers.models.onnx_nets import onnx_op, onnx_text

import nnkit
from nnkit.analysis.bench import benchmark, race
from nnkit.analysis.bench.agreement import disagreement
from nnkit.analysis.bench.workload import Workload
from nnkit.analysis.compare.compare import Gap, Run
from nnkit.conversion import verify

# The two runtimes draw other numbers, so `noise` is wrong, and all that follows from it.
NOISY = """g (float[64] x) => (float[64] y) {
    a = Relu(x)
    noise = RandomUniformLike<seed=1.0>(a)
    b = Add(a, noise)
    y = Neg(b)
}"""


def test_compare_blames_and_ranks_a_runtimes_layers(saved):
    line = ["compare", saved(onnx_text(NOISY)), "--backend", "onnxruntime", "--json"]
    for more, wrong in (([], ["noise", "b", "y"]), (["--isolate"], ["noise"])):
        result = nnkit_command(*line, *more)
        assert result.code == 1 and result.json["worst_layers"] == wrong
        assert [row["name"] for row in result.json["layers"] if not row["ok"]] == wrong


def test_a_quantised_file_is_itself_verified_on_the_runtime_and_raced_there(saved, tmp_path):
    np.savez(samples := tmp_path / "samples.npz", image=np.abs(data(4, 1, 8, 8)))
    options = ["--dtype", "int8", "--calibrate", samples, "--backend", "litert", "--json"]
    found = nnkit_command("convert", DIGITS, out := tmp_path / "q.tflite", *options).json
    assert found["verification"]["runtime"].startswith("LiteRT")
    assert any(row["steps"] is not None for row in found["verification"]["layers"])
    result = nnkit_command("bench", out, "--backend", "ref,litert", "--runs", 5, "--json")
    assert [(row["backend"], row["runs"]) for row in result.json["results"]] == [
        ("ref", 5),
        ("litert", 5),
    ]


@pytest.mark.parametrize(
    ("op", "words"), [("Sin", "out of reach"), ("Tan", "no kernel"), ("Neg", "first differs")]
)
def test_a_file_that_the_runtime_fails_is_not_written(op, words, saved, tmp_path, monkeypatch):
    install_fake_runtime(tmp_path, monkeypatch)
    source, out = saved(onnx_op(op, data(2))), tmp_path / "out.onnx"
    nnkit_command("convert", source, out, "--backend", "onnxruntime").fails(1, words)
    assert not out.exists()


def test_a_quantised_file_is_held_against_ref_and_not_against_itself(saved, tmp_path, monkeypatch):
    install_fake_runtime(tmp_path, monkeypatch)
    source, samples = (
        saved(onnx_text("g (float[1,8] x) => (y) { y = Add(x, x) }")),
        saved(data(4, 8)),
    )
    options = ["--dtype", "int8", "--calibrate", samples, "--backend", "onnxruntime"]
    nnkit_command("convert", source, tmp_path / "q.onnx", *options).fails(1, "outputs-differ")


def test_right_layers_do_not_excuse_a_wrong_whole():
    case = onnx_text("g (float[4] x) => (float[4] y) { y = Neg(x) }", data(4))
    run = Run(case.load(), case.inputs, lambda model: nnkit.Session(model, "ref"))
    drifted = [Gap("y", "Neg", (4,), ok=False)]
    run.outputs = [-1.05 * case.inputs[0]]
    verify._require_sound_whole(run, drifted, "it")
    run.outputs = case.inputs
    with pytest.raises(nnkit.Error, match="not the whole model"):
        verify._require_sound_whole(run, drifted, "it")


def test_a_decoder_is_timed_in_the_runtimes_process(saved):
    options = ["--carry", CARRY_CACHE, "--shape", "sequence=4", "--runs", 20, "--json"]
    result = nnkit_command("bench", saved(decoder()), "--backend", "ref,onnxruntime", *options)
    assert [len(row["call_ms"]) for row in result.json["results"]] == [20, 20]


def test_rivals_take_turns(monkeypatch):
    case, order = onnx_op("Neg", data(2)), []
    monkeypatch.setattr(benchmark, "TURN_SECONDS", 0)

    def opener(name):
        session = nnkit.Session(case.model, "ref")
        monkeypatch.setattr(session, "run", lambda inputs: order.append(name))
        workload = Workload(session.interface.inputs, case.inputs, case.inputs)
        return lambda: benchmark.TimedSession(lambda: session, workload)

    timings = race.race(race.open_all({name: opener(name) for name in "ab"}), 2, 1)
    assert [timing.runs for timing in timings.values()] == [2, 2]
    assert "".join(order) == "ab" + "ab" + "aabb" * 2  # each turn begins with an untimed call


def test_only_a_quantised_model_may_drift_and_not_far():
    expected = {"y": np.array([10, 20], "f")}
    near, far = ({"y": expected["y"] * factor} for factor in (1.1, 1.2))
    assert disagreement(near, expected) and not disagreement(near, expected, may_drift=True)
    assert disagreement(far, expected, may_drift=True)
    assert disagreement(near, expected, atol=0.1, may_drift=True)
    assert disagreement({"y": np.array([10, np.nan], "f")}, expected, may_drift=True)
