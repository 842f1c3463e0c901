"""Other runtimes as a session's backend, and what becomes of their crashes and hangs."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from helpers.case import assert_same, data
from helpers.cli import DIGITS, ROOT, nnkit_command, nnkit_started
from helpers.fake_runtime import install_fake_runtime, process_state, wait_until
from helpers.models.carrying import RUNNING_SUM
from helpers.models.circle_nets import CircleNet, Q, circle_op
from helpers.models.circle_state import ONES, counter
from helpers.models.onnx_nets import onnx_op, onnx_text

import nnkit
from nnkit.runtime.external.runtimes import RUNTIMES
from nnkit.support.hints import EXTERNAL_BACKENDS

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
X = np.array([[1, -2], [3, 4]], "f")


def session_on(backend, model, **options):
    if not RUNTIMES[backend].is_installed:
        pytest.skip(f"{backend} has no wheel for this machine")
    return nnkit.Session(model, backend, **options)


@pytest.fixture(scope="module")
def lite_digits(tmp_path_factory):
    nnkit.save(DIGITS, path := tmp_path_factory.mktemp("digits") / "digits.tflite")
    return path


@pytest.fixture
def fake(tmp_path, monkeypatch):
    return install_fake_runtime(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", EXTERNAL_BACKENDS)
def test_each_runtime_agrees_with_ref_at_any_size_that_it_takes(name, lite_digits):
    path = DIGITS if name == "onnxruntime" else lite_digits
    session, ref = session_on(name, path), nnkit.Session(path, "ref")
    for batch in (1, 3, 1):
        x = data(batch, 1, 8, 8)[..., ::-1]
        if name == "tflite-micro" and batch > 1:
            with pytest.raises(nnkit.Unsupported, match=r"cannot resize.*\[3,1,8,8\]"):
                session.run([x])
            continue
        (y,) = session.run({"image": x})
        np.testing.assert_allclose(y, ref.run([x])[0], atol=1e-5)
        assert y.flags.writeable


def test_onert_takes_uint8_and_no_type_that_it_would_cast():
    x, net = np.arange(4, dtype="u1").reshape(1, 2, 2, 1), CircleNet()
    case = net.case(net.op("DEQUANTIZE", Q(x, 0.5, 1), out=net.tensor("float32", x.shape)))
    assert_same(session_on("onert", case.model).run([x]), [(x.astype("f") - 1) / 2])
    wide = circle_op("CAST", np.ones(2, "d"), options="CastOptions")
    with pytest.raises(nnkit.Unsupported):
        session_on("onert", wide.model).run(wide.inputs)


def test_signatures_share_their_state_in_litert_and_a_pickle_cannot_lose_it():
    session = session_on("litert", counter(), signature="get")
    session.run({"amount": ONES}, signature="add")
    assert session.run()[0].tolist() == [2, 3, 4]
    with pytest.raises(nnkit.Unsupported, match="cannot be pickled"):
        pickle.dumps(session)
    session.reset()
    assert session.run()[0].tolist() == [1, 2, 3]
    session.reset()
    assert pickle.loads(pickle.dumps(session)).run()[0].tolist() == [1, 2, 3]


def test_a_runtime_with_one_graph_runs_any_signature_but_shares_no_state():
    session = session_on("tflite-micro", counter(), signature="add")
    assert [session.run([ONES])[0].tolist() for _ in range(2)] == [[2, 3, 4], [3, 4, 5]]
    with pytest.raises(nnkit.Unsupported, match="cannot share"):
        session.run(signature="get")
    session.reset()
    assert session.run(signature="get")[0].tolist() == [1, 2, 3]


def test_carried_state_is_pickled_and_calls_from_threads_take_turns():
    session = session_on("onnxruntime", onnx_text(RUNNING_SUM).model, carry={"next": "state"})
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(session.run, [[X]] * 6))
    assert len(session.external.time_calls(session.run, [[X]] * 3)) == 3
    assert_same(pickle.loads(pickle.dumps(session)).run([X]), [-10 * X])
    session.reset()
    assert_same(session.run([X]), [-X])


def test_defaults_external_data_and_operators_that_nnkit_lacks(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[2,2] x, float[2] w) => (float[2,2] y) <float[2] w = {1, -1}> {
        upper = com.microsoft.Trilu(x)
        y = Mul(upper, w)
    }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([1, -1], "f"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    session = session_on("onnxruntime", tmp_path / "m.onnx")
    assert session.run([X])[0].tolist() == (np.triu(X) * [1, -1]).tolist()
    assert session.run({"x": X, "w": X[1]})[0].tolist() == (np.triu(X) * X[1]).tolist()


def test_a_wrong_format_and_a_missing_package_are_exit_3(monkeypatch, lite_digits, tmp_path):
    result = nnkit_command("run", DIGITS, "--random", "--backend", "litert")
    result.fails(3, "LiteRT runs TFLite files, not ONNX", "--backend onnxruntime")
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    for command, *rest in (["run"], ["bench"], ["compare"], ["convert", tmp_path / "o.tflite"]):
        result = nnkit_command(command, lite_digits, *rest, "--backend", "litert")
        result.fails(3, "no-runtime", "pip install ai-edge-litert")
    (row,) = (
        x for x in nnkit_command("devices", "--json").json["devices"] if "litert" in x.values()
    )
    assert not row["available"] and "pip install" in row["details"]
    nnkit_command("run", DIGITS, "--backend", "tflm").fails(2, 'did you mean "tflite-micro"')


def test_validate_points_to_the_target():
    with pytest.raises(nnkit.UsageError, match='target="onert"'):
        nnkit.validate(DIGITS, backend="onert")
    nnkit_command("validate", DIGITS, "--backend", "onert").fails(2, "onert is a target")


def test_a_crash_is_a_finding_with_last_words_and_the_next_call_starts_again(fake, capfd):
    session = nnkit.Session(onnx_op("Sin", X).model, "onnxruntime")
    with pytest.raises(nnkit.Error, match=r"crashed while running.*signal 6") as raised:
        session.run([X])
    assert raised.value.exit_code == 1
    assert "the sine is \\x1b[31mout of reach" in str(raised.value)
    assert_same(session.run([0 * X]), [0 * X])
    assert capfd.readouterr() == ("", "")


def test_an_illegal_instruction_points_to_the_processor(fake):
    with pytest.raises(nnkit.Error, match="may need a newer processor"):
        nnkit.Session(onnx_op("Atan", X).model, "onnxruntime").run([X])


def test_a_hang_and_a_refusal_are_reported(fake, saved, monkeypatch):
    line = ["--random", "--backend", "onnxruntime", "--json"]
    refused = nnkit_command("run", saved(onnx_op("Tan", X)), *line)
    assert refused.fails(3, "no kernel for Tan").json["faults"][0]["code"] == "runtime-refused"
    monkeypatch.setenv("NNKIT_TIMEOUT", "0.5")
    nnkit_command("run", saved(onnx_op("Cos", X)), *line).fails(1, "runtime-hung", "NNKIT_TIMEOUT")
    monkeypatch.setenv("NNKIT_TIMEOUT", "soon")
    nnkit_command("run", DIGITS, *line).fails(2, "NNKIT_TIMEOUT")


def test_a_broken_installation_is_exit_3(fake, tmp_path):
    (tmp_path / "fake/onnxruntime.py").write_text("raise ImportError('no libfoo')")
    nnkit_command("run", DIGITS, "--backend", "onnxruntime").fails(3, "not start", "no libfoo")


@on_linux
def test_the_child_ends_with_its_session_and_stops_for_anothers_turn(fake):
    session = nnkit.Session(onnx_op("Abs", X).model, "onnxruntime")
    pid = fake.read_text()
    with session.external.host.paused():
        wait_until(lambda: process_state(pid) == "T")
    assert_same(session.run([X]), [X])
    del session
    assert process_state(pid) == "Z"


@on_linux
def test_a_hanging_child_does_not_outlive_a_killed_nnkit(fake, saved, tmp_path):
    line = ["run", saved(onnx_op("Cos", X)), "--random", "--backend", "onnxruntime"]
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "fake"), str(ROOT)])}
    with nnkit_started(*line, env=env) as process:
        wait_until(fake.with_suffix(".hangs").exists)
        process.kill()
    wait_until(lambda: process_state(fake.read_text()) == "Z")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_a_child_of_its_own(fake):
    session = nnkit.Session(onnx_op("Abs", X).model, "onnxruntime")
    first = fake.read_text()
    if not (pid := os.fork()):
        try:
            os._exit(0 if (session.run([2 * X])[0] == 2 * X).all() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0 and fake.read_text() != first
    assert_same(session.run([X]), [X])


def test_no_runtime_is_used_unless_it_is_named(tmp_path):
    """Any import of one would fail here, and so would the start of a process for one."""
    script = f"""
import sys
sys.modules.update(dict.fromkeys({[runtime.module for runtime in RUNTIMES.values()]}))
import nnkit.runtime.external.child as child
del child.Child.__init__
from nnkit.commands.app import dispatch
for line in (
    "convert MODEL d.tflite", "run d.tflite --random --backend ref", "validate d.tflite",
    "compare MODEL --with d.tflite", "bench d.tflite --backend ref --runs 1", "inspect MODEL",
    "reduce d.tflite small.tflite --check false", "devices",
):
    assert dispatch([{str(DIGITS)!r} if word == "MODEL" else word for word in line.split()]) == 0
"""
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
