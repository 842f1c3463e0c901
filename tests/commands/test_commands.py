"""`run`, `bench` and `devices`, and what all commands share."""

import json

import numpy as np
import onnx
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.cli import DIGITS, ROOT, SEVEN, nnkit_command
from helpers.models.onnx_nets import OnnxNet, onnx_op

import nnkit

PROBABILITIES = ROOT / "examples/seven_probabilities.npy"
A, B = data(2, 3), data(2, 3)
ODD_NAMES = ["입력 a=b:0", "[bold]x", "../y[/red]", "\x1b[31mfile"]


@pytest.fixture
def pair(saved):
    """Two inputs and two outputs, a - b and a * b, with awkward names."""
    net = OnnxNet()
    a, b = net.input(A, ODD_NAMES[0], ["n", 3]), net.input(B, ODD_NAMES[1], ["n", 3])
    net.op("Sub", a, b), net.op("Mul", a, b)
    for node, name in zip(net.nodes, ODD_NAMES[2:], strict=True):
        node.output[0] = name
    return saved(net.model(*ODD_NAMES[2:]))


def values(result):
    assert result.code == 0, result.err
    return [np.array(y["values"], y["dtype"]) for y in result.json["outputs"]]


def test_run_shows_a_table(backend):
    result = nnkit_command("run", DIGITS, SEVEN, "--backend", backend, "--expect", PROBABILITIES)
    header, row, verdict = result.out.splitlines()
    assert (result.code, result.err) == (0, "")
    assert header.split() == ["output", "type", "range", "first", "values"]
    assert row.split()[:2] == ["probabilities", "float32[1,10]"]
    assert verdict.startswith("probabilities matches")


def test_every_way_to_give_inputs(pair, saved, tmp_path):
    a, b = saved(A), saved(B)
    np.savez(named := tmp_path / "named.npz", **{ODD_NAMES[1]: B, ODD_NAMES[0]: A})
    np.savez_compressed(unnamed := tmp_path / "unnamed.npz", A, B)
    listed = saved(
        json.dumps(dict(zip(ODD_NAMES, [A.tolist(), B.tolist()], strict=False))).encode()
    )
    proto, raw = saved(onnx.numpy_helper.from_array(A)), saved(B.tobytes(), "b.bin")
    for arguments in (
        [a, b],
        [a, "-i", b],
        [f"{ODD_NAMES[1]}={b}", a],
        [f"--input={ODD_NAMES[1]}={b}", "-i", f"{ODD_NAMES[0]}={named}"],
        [named],
        [unnamed],
        [listed],
        [json.dumps(A.tolist()), b],
        [proto, raw, "--shape", "n=2"],
    ):
        assert_same(values(nnkit_command("run", pair, *arguments, "--json")), [A - B, A * B])


def test_every_way_to_write_outputs(pair, saved, tmp_path):
    inputs = saved(A), saved(B)
    assert nnkit_command("run", pair, *inputs, "-o", tmp_path / "y.npz").out == ""
    stored = np.load(tmp_path / "y.npz")
    assert list(stored) == ODD_NAMES[2:]
    assert_same(list(stored.values()), [A - B, A * B])
    nnkit_command("run", pair, *inputs, "-o", f"{tmp_path}/new/")
    assert_same([np.load(tmp_path / f"new/output_{i}.npy") for i in (0, 1)], [A - B, A * B])
    nnkit_command("run", DIGITS, SEVEN, "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").argmax() == 7
    assert nnkit_command("run", pair, *inputs, "--expect", tmp_path / "y.npz").code == 0
    nnkit_command("run", pair, *inputs, "-o", tmp_path / "two.npy").fails(2, "2 outputs", ".npz")
    nnkit_command("run", pair, *inputs, "-o", tmp_path / "y.txt").fails(2, "y.txt")
    nnkit_command("run", pair, *inputs, "-o", tmp_path / "no/y.npz").fails(2, "cannot write")
    assert not list(tmp_path.glob(".*"))


def test_an_input_is_never_overwritten(saved):
    x = saved(np.load(SEVEN))
    nnkit_command("run", DIGITS, x, "-o", x).fails(2, "inputs")
    model = saved(DIGITS.read_bytes())
    nnkit_command("inspect", model, "--html", model).fails(2, "inputs")
    assert (x.read_bytes(), model.read_bytes()) == (SEVEN.read_bytes(), DIGITS.read_bytes())


def test_expect(saved):
    model, x = saved(onnx_op("Identity", A)), saved(A)
    off = A.copy()
    off[1, 2] += 0.5
    result = nnkit_command("run", model, x, "--expect", saved(off))
    assert result.code == 1
    assert "1 of 6 values differ" in result.out and "at [1,2]" in result.out
    assert nnkit_command("run", model, x, "--expect", saved(off), "--atol", "0.6").code == 0
    assert "shape" in nnkit_command("run", model, x, "--expect", saved(A.ravel())).out
    for odd in (np.nan, np.inf):
        off[1, 2] = odd
        result = nnkit_command("run", model, x, "--expect", saved(off), "--atol", "1e9", "--json")
        assert (result.code, result.json["ok"], result.json["expected"][0]["max_error"]) == (
            1,
            False,
            "inf",
        )
        assert nnkit_command("run", model, saved(off), "--expect", saved(off), "--json").json["ok"]


def test_random_inputs_are_seeded_and_fill_only_what_is_missing(pair, saved):
    def run(*arguments):
        return values(nnkit_command("run", pair, "--random", "--json", *arguments))[0]

    assert np.array_equal(run("--seed", 1), run("--seed", 1))
    assert not np.array_equal(run("--seed", 1), run("--seed", 2))
    assert (run().shape, run("--shape", "n=5").shape) == ((1, 3), (5, 3))
    assert (run(saved(A + 1000)) > 900).all() and run(saved(A)).shape == (2, 3)
    assert "using the sizes" in nnkit_command("run", pair, "--random").err


@pytest.mark.parametrize(("chosen", "total"), [([], 128), (["--shape", "past=0"], 64)])
def test_a_random_mask_covers_the_cache_and_the_new_steps(saved, chosen, total):
    net = OnnxNet()
    new = net.op("Unsqueeze", net.input(A, "x", ["batch", "new", 3]), const([1]))
    mask = net.op("Unsqueeze", net.input(A, "attention_mask", ["batch", "total"]), const([2]))
    keys = net.op("Concat", net.input(A, "keys", ["batch", 1, "past", 3]), new, axis=2)
    model = saved(net.model(net.op("Mul", keys, mask)))
    (y,) = values(nnkit_command("run", model, "--random", "--json", *chosen))
    assert y.shape == (1, 1, total, 3)


def test_random_indices_are_in_range(saved):
    net = OnnxNet()
    ids = net.op("Unsqueeze", net.input(np.zeros(500, "int64"), "ids"), const([0]))
    model = saved(net.model(net.op("Gather", const(np.arange(30)), ids)))
    (picked,) = values(nnkit_command("run", model, "--random", "--json"))
    assert set(picked.ravel()) == set(range(30))


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["run", ROOT / "examples/digit.onnx"], 2, 'did you mean "digits.onnx"'),
        (["run", SEVEN], 1, "NumPy array"),
        (["run", ROOT / "examples"], 2, "folder"),
        (["run", DIGITS], 2, 'no value is given for "image"'),
        (["run", DIGITS, "nowhere.npy", "--random"], 2, "nowhere.npy"),
        (["run", DIGITS, f"imgae={SEVEN}", "--random"], 2, 'did you mean "image"'),
        (["bench", DIGITS, f"imgae={SEVEN}"], 2, 'did you mean "image"'),
        (["run", DIGITS, PROBABILITIES], 2, "needs 4 axes, not 2"),
        (["run", DIGITS, SEVEN, SEVEN], 2, "has 1 input"),
        (["run", DIGITS, SEVEN, "--shape", "batch=2"], 2, "--shape says"),
        (["run", DIGITS, ROOT / "LICENSE"], 2, "not an array file"),
        (["run", DIGITS, "[1,"], 2, "[1,"),
        (["run", DIGITS, SEVEN, "--backend", "cuda"], 2, "cpu, cl or ref"),
        (["run", DIGITS, SEVEN, "--signature", "main"], 2, "no signature"),
        (["run", DIGITS, SEVEN, "--threads", "some"], 2, "--threads"),
        (["run", DIGITS, "--randon"], 2, "--random"),
        (["runn"], 2, "run"),
    ],
)
def test_bad_input(arguments, code, words):
    assert nnkit_command(*arguments).fails(code, words).out == ""
    document = nnkit_command(*arguments, "--json").fails(code, words).json
    assert (document["ok"], document["exit_code"], len(document["faults"])) == (False, code, 1)


def test_bad_array_files(saved, tmp_path):
    np.save(pickled := tmp_path / "objects.npy", np.array([{}], object))
    np.savez(misnamed := tmp_path / "misnamed.npz", img=np.load(SEVEN))
    nnkit_command("run", DIGITS, pickled).fails(2, "pickled")
    nnkit_command("run", DIGITS, misnamed, "--random").fails(2, '"img"')
    nnkit_command("run", DIGITS, saved(SEVEN.read_bytes()[:-9])).fails(2, "cut short")
    nnkit_command("run", DIGITS, saved(data(1, 8, 8, 1))).fails(2, "transpose(0, 3, 1, 2)")
    long = saved(np.load(SEVEN).tobytes() + bytes(4), "long.bin")
    nnkit_command("run", DIGITS, long, "--shape", "batch=1").fails(2, "--allow-padding")
    assert nnkit_command("run", DIGITS, long, "--shape", "batch=1", "--allow-padding").code == 0


def test_failures_while_running(saved, backend):
    model = saved(onnx_op("Gather", Const(A), np.int64([0])))
    nnkit_command("run", model, "[7]", "--backend", backend).fails(2, "index 7")
    unknown = saved(onnx_op("Magic", A, domain="my"))
    nnkit_command("run", unknown, "--random", "--backend", backend).fails(3, "my.Magic")


def test_only_a_bug_offers_a_traceback(monkeypatch):
    monkeypatch.setattr(nnkit.Session, "run", lambda *arguments: 1 / 0)
    nnkit_command("run", DIGITS, SEVEN).fails(4, "bug in nnkit", "--debug")
    assert "Traceback" in nnkit_command("run", DIGITS, SEVEN, "--debug").err


def test_names_are_only_text(pair):
    for arguments in (["inspect"], ["inspect", "--nodes"], ["run", "--random"]):
        shown = nnkit_command(*arguments, pair).out
        assert "../y[/red]" in shown and "\\x1b[31mfile" in shown and "\x1b" not in shown


def test_bench(opencl):
    document = nnkit_command("bench", DIGITS, "--backend", "cpu,cl,ref", "--runs", 7, "--json").json
    assert (document["version"], document["inputs"]) == (1, {"image": [1, 1, 8, 8]})
    assert [result["backend"] for result in document["results"]] == ["cpu", "cl", "ref"]
    for result in document["results"]:
        assert 0 < result["min_ms"] <= result["median_ms"] <= result["p90_ms"] <= result["p99_ms"]
        assert result["throughput"] == pytest.approx(1e3 / result["mean_ms"])
        assert result["runs"] == 7 and result["device"]
        assert min(result["load_ms"], result["first_run_ms"], result["peak_memory_bytes"]) > 0
    shown = nnkit_command("bench", DIGITS, SEVEN, "--runs", 2, "--warmup", 0).out
    for label in ("min", "median", "p90", "p99", "throughput", "load", "first run", "peak memory"):
        assert f"\n{label} " in shown


def test_bench_reports_no_time_for_backends_that_disagree(monkeypatch):
    run = nnkit.Session.run
    monkeypatch.setattr(
        nnkit.Session, "run", lambda s, x: [y + (s.backend == "ref") for y in run(s, x)]
    )
    result = nnkit_command("bench", DIGITS, "--backend", "cpu,ref", "--runs", 1)
    assert result.fails(1, "disagree").out == ""


def test_devices(opencl):
    devices = nnkit_command("devices", "--json").json["devices"]
    available = {device["backend"] for device in devices if device["available"]}
    assert available >= {"cpu", "cl", "ref", "onnxruntime", "litert"}
    assert {device["backend"] for device in devices} - available <= {"onert", "tflite-micro"}
    (default,) = (device for device in devices if device["backend"] == "cl" and device["default"])
    assert default["name"] in nnkit_command("devices").out
    for wanted in (default["index"], default["kind"], default["name"].upper()):
        result = nnkit_command(
            "run", DIGITS, SEVEN, "--backend", "cl", "--device", wanted, "--json"
        )
        assert result.json["device"] == default["name"]
    nnkit_command("run", DIGITS, SEVEN, "--backend", "cl", "--device", 99).fails(2, default["name"])
