"""A TFLite signature's names, beside those of the tensors."""

import pickle

import numpy as np
import onnx
import pytest
from helpers.caching import served, settled
from helpers.cli import nnkit_command
from helpers.models.circle_nets import CircleNet

import nnkit

A, B = np.float32([[5, 7]]), np.float32([[1, 2]])
WANTED = {"difference": [[4, 5]], "total": [[6, 9]]}


def arithmetic(repeats=False):
    """The signature lists both sides in the reverse of the graph's order, as TensorFlow's may."""
    net = CircleNet()
    a, b = net.operand(A, name="in:0"), net.operand(B, name="in:1")
    total = net.op("ADD", a, b, out=net.tensor("float32", A.shape, name="call:1"))
    difference = net.op("SUB", a, b, out=net.tensor("float32", A.shape, name="call:0"))
    more = {"again": total, "left": a} if repeats else {}
    net.signature(
        "serve", {"right": b, "left": a}, {"difference": difference, "total": total, **more}
    )
    return net.serialized(total, difference, *more.values())


@pytest.fixture
def line(saved):
    return [saved(arithmetic(), "net.tflite"), saved(A), saved(B)]


def loaded(path):
    with np.load(path) as arrays:
        return [(name, y.tolist()) for name, y in arrays.items()]


def pairs(rows):
    return [(row["name"], row["signature_name"]) for row in rows]


def test_the_keys_and_the_order_of_a_run(line, tmp_path):
    out = tmp_path / "y.npz"
    nnkit_command("run", *line, "-o", out)
    assert loaded(out) == [("call:1", WANTED["total"]), ("call:0", WANTED["difference"])]
    nnkit_command("run", *line, "-o", out, "--signature-names")
    assert loaded(out) == [*WANTED.items()]


def test_the_mapping_is_shown(line, tmp_path):
    mapping = [("call:1", "total"), ("call:0", "difference")]
    summary = nnkit_command("inspect", line[0], "--json").json
    assert pairs(summary["inputs"]) == [("in:0", "left"), ("in:1", "right")]
    assert summary["signatures"][0]["output_tensors"] == {b: a for a, b in mapping}
    for command in (
        ["inspect", line[0]],
        ["run", *line],
        ["compare", *line],
        ["convert", line[0], tmp_path / "net.onnx"],
    ):
        assert pairs(nnkit_command(*command, "--json").json["outputs"]) == mapping
        rows = nnkit_command(*command).out.splitlines()
        assert all(any(a in row and b in row for row in rows) for a, b in mapping), command
    nnkit_command("inspect", line[0], "--html", page := tmp_path / "page.html")
    assert '"name":"call:1","signature_name":"total"' in page.read_text()
    renamed = nnkit_command("run", *line, "--signature-names", "--json").json["outputs"]
    assert [(y["name"], y["tensor_name"]) for y in renamed] == [(b, a) for a, b in mapping[::-1]]


@pytest.mark.parametrize("flags", [[], ["--signature-names"]])
@pytest.mark.parametrize("names", [("left", "right", "total"), ("in:0", "in:1", "call:1")])
def test_either_name_is_taken(line, tmp_path, flags, names):
    (model, a, b), (left, right, total) = line, names
    np.savez(samples := tmp_path / "x.npz", **{right: B, left: A})
    inputs = [f"{right}={b}", f"{left}={a}", "--shape", f"{left}=1,2", *flags]
    assert nnkit_command("run", model, *inputs, "--expect", f"{total}=[[6,9]]").code == 0
    (row,) = nnkit_command("run", model, samples, "--tensor", total, *flags, "--json").json[
        "outputs"
    ]
    assert (row["values"], row["signature_name"]) == (WANTED["total"], "total")
    part = tmp_path / "part.onnx"
    assert nnkit_command("convert", model, part, "--until", total, "-i", samples, *flags).code == 0
    assert nnkit.Session(part, "ref").run([A, B])[0].tolist() == WANTED["total"]
    session, room = nnkit.Session(model, signature_names=bool(flags)), np.zeros_like(A)
    session.run({right: B, left: A}, out={total: room})
    assert room.tolist() == WANTED["total"]


def test_calibration_samples_go_by_either_name(line, tmp_path):
    np.savez(samples := tmp_path / "x.npz", right=B, left=A)
    nnkit.convert(line[0], out := tmp_path / "small.tflite", dtype="int8", calibrate=samples)
    np.testing.assert_allclose(nnkit.Session(out, "ref").run([A, B])[0], WANTED["total"], atol=0.1)


def test_a_session_from_the_cache_or_a_pickle(line):
    path = settled(line[0])
    for is_warm in (False, True):
        for names, order in ((True, ["difference", "total"]), (False, ["total", "difference"])):
            outputs, from_cache = served(path, {"left": A, "right": B}, signature_names=names)
            assert ([y.tolist() for y in outputs], from_cache) == (
                [WANTED[n] for n in order],
                is_warm,
            )
    session = pickle.loads(pickle.dumps(nnkit.Session(path, signature_names=True)))
    assert [y.name for y in session.model.outputs] == [*WANTED]
    assert [y.tolist() for y in session.run([A, B], signature="serve")] == [*WANTED.values()]


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_converted_model_has_the_names_and_is_paired_by_them(line, tmp_path, suffix):
    nnkit.convert(line[0], out := tmp_path / f"named.{suffix}", signature_names=True)
    session = nnkit.Session(out, "ref")
    assert [x.name for x in session.model.inputs] == ["left", "right"]
    outputs = zip(session.model.outputs, session.run([A, B]), strict=True)
    assert [(y.name, value.tolist()) for y, value in outputs] == [*WANTED.items()]
    assert nnkit_command("compare", *line, "--with", out).code == 0


def test_a_tensor_with_two_names(saved, tmp_path, backend):
    model, out = saved(arithmetic(repeats=True)), tmp_path / "y.npz"
    nnkit_command(
        "run", model, saved(A), saved(B), "-o", out, "--signature-names", "--backend", backend
    )
    assert loaded(out) == [*WANTED.items(), ("again", WANTED["total"]), ("left", A.tolist())]
    done = nnkit.convert(model, tmp_path / "net.onnx", signature_names=True)
    names = [y.name for y in onnx.load(done.path).graph.output]
    assert names == [y["name"] for y in done.outputs] == [*WANTED, "again", "left"]


def test_results_of_a_data_set_are_renewed(line, tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.savez(folder / "a.npz", left=A, right=B)
    for flags in ([], ["--signature-names"]):
        nnkit_command("run", line[0], "--each", folder, "-o", tmp_path / "out", *flags)
    assert loaded(tmp_path / "out/a.npz") == [*WANTED.items()]


def test_an_input_and_an_output_of_one_name(saved, tmp_path):
    net = CircleNet()
    old = net.operand(A, name="in:0")
    new = net.op("NEG", old, out=net.tensor("float32", A.shape, name="call:0"))
    net.signature("step", {"state": old}, {"state": new})
    model, out = saved(net.serialized(new)), tmp_path / "net.onnx"
    for options in ({}, {"start": "state", "until": "state"}):
        done = nnkit.convert(model, out, signature_names=True, **options)
        assert pairs(done.inputs + done.outputs) == [("state", "state"), ("state_1", "state")]
        assert nnkit.Session(out, "ref").run({"state": A})[0].tolist() == [[-5, -7]]
