"""What a model names stays inside its folder, and a tensor's name is only a name."""

import json
import os
import re
import zipfile

import numpy as np
import onnx
import pytest
from helpers.case import Const, data
from helpers.cli import nnkit_command, nnkit_process
from helpers.models.circle_nets import CircleNet, circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op
from helpers.names import AWKWARD_NAMES, CONTROL_CHARACTER
from onnx import helper

import nnkit

W = data(5)
CIRCLE = circle_op("NEG", Const(W), identifier=b"CIR0").model


def external(location):
    """The bytes of a model that negates the weights in that file."""
    model = onnx.ModelProto.FromString(onnx_op("Neg", Const(W)).model)
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    return model.SerializeToString()


def manifest(member):
    return json.dumps({"models": [member]}).encode()


def run(path):
    return nnkit_command("run", path, "--backend", "ref", "--json")


def negated(result):
    return np.array_equal(np.float32(result.json["outputs"][0]["values"]), -W)


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


WAYS_OUT = ["../secret", "..\\secret", "sub/../../secret", "{root}/secret", "link", "linked/secret"]
WAYS_OUT += ["../model-too/secret", "loop", "fifo", "device", "sub", "", "a\0b", "x" * 5000]


@pytest.mark.parametrize("way", WAYS_OUT, ids=lambda way: repr(way[:20]))
@pytest.mark.parametrize("kind", ["external-data", "package"])
def test_no_path_leads_out(kind, way, tmp_path):
    folder, way = tmp_path / "model", way.replace("{root}", str(tmp_path))
    secret = CIRCLE if kind == "package" else W.tobytes()
    lay_out(tmp_path, {"secret": secret, "model-too/secret": secret})
    lay_out(folder, {"net.onnx": external(way), "metadata/MANIFEST": manifest(way), "sub/x": b""})
    for name, to in {"link": "../secret", "linked": "..", "loop": "loop"}.items():
        (folder / name).symlink_to(to)
    (folder / "device").symlink_to("/dev/zero")
    os.mkfifo(folder / "fifo")
    path = folder if kind == "package" else folder / "net.onnx"
    run(path).fails(1, f"error[{kind}]")
    nnkit_command("convert", path, tmp_path / "copy.onnx").fails(1, f"error[{kind}]")


@pytest.mark.parametrize("member", ["../net.circle", "/net.circle"])
def test_no_zip_entry_leads_out(member, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "package.zip", "w") as archive:
        archive.writestr("metadata/MANIFEST", manifest(member))
        archive.writestr(member, CIRCLE)
    run(path).fails(1, "error[package]")
    assert [*tmp_path.iterdir()] == [path]


def test_a_model_from_a_pipe_has_no_folder():
    result = nnkit_process("validate", "/dev/stdin", stdin=external("zero"))
    assert (result.code, "from a pipe" in result.out) == (1, True)


def test_the_links_of_a_hugging_face_cache_work(tmp_path):
    files = {
        "onnx/model.onnx": external("model.onnx_data"),
        "onnx/model.onnx_data": W.tobytes(),
        "package/metadata/MANIFEST": manifest("net.circle"),
        "package/net.circle": CIRCLE,
    }
    snapshot = tmp_path / "snapshots/0123abcd"
    for number, (name, content) in enumerate(files.items()):
        lay_out(tmp_path, {f"blobs/{number}": content})
        (link := snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(tmp_path / f"blobs/{number}", link.parent))
    assert negated(run(snapshot / "onnx/model.onnx"))
    assert negated(run(snapshot / "package"))
    assert nnkit_command("convert", snapshot / "onnx/model.onnx", tmp_path / "copy.onnx").code == 0
    assert negated(run(tmp_path / "copy.onnx"))
    (tmp_path / "blobs/1").rename(tmp_path / "secret")
    (tmp_path / "blobs/1").symlink_to("../secret")
    run(snapshot / "onnx/model.onnx").fails(1, "outside the model's folder")


def onnx_named(names):
    net = OnnxNet()
    for name in names:
        net.input(W, f"{name} in", shape=[name])
        net.nodes.append(helper.make_node("Neg", [f"{name} in"], [name], name))
    model = net.model(*names)
    helper.set_model_props(model, {name: name for name in names})
    model.producer_name = model.graph.name = "".join(names)
    return model


def circle_named(names):
    net = CircleNet()
    ends = [(net.operand(W, name=f"{name} in"), net.tensor("float32", name=name)) for name in names]
    return net.case(*(net.op("NEG", x, out=y) for x, y in ends), identifier=b"CIR0")


@pytest.mark.parametrize("make", [onnx_named, circle_named])
def test_a_name_is_only_a_name(make, saved, tmp_path, monkeypatch):
    model, given = saved(make(AWKWARD_NAMES)), [saved(W)] * len(AWKWARD_NAMES)
    (folder := tmp_path / "deep/down").mkdir(parents=True)
    monkeypatch.chdir(folder)
    before = set(tmp_path.rglob("*"))
    copies = ["n.onnx", "n.tflite", "n.txtpb", "n.json", "n.zip"]
    lines = [
        ["validate", model],
        ["inspect", model, "--html", "page.html"],
        ["inspect", model, "--nodes", "--tensors"],
        ["run", model, *given],
        ["run", model, *given, "--top", "1"],
        ["run", model, *given, "-o", "outputs/"],
        ["run", model, *given, "-o", "y.npz"],
        ["run", model, *given, "--expect", "y.npz"],
        ["compare", model, *given, "--backend", "ref,cpu"],
        [
            "bench",
            model,
            *given,
            "--runs",
            "1",
            "--warmup",
            "0",
            "--profile",
            "--trace",
            "trace.json",
        ],
        *(["convert", model, name, "--static", *(f"-i{x}" for x in given)] for name in copies),
    ]
    for line in [*lines, ["run", model]]:  # the last lists every name in its error
        for result in (nnkit_command(*line), as_json := nnkit_command(*line, "--json")):
            assert result.code == (0 if line in lines else 2), result.err[:1000]
            assert not CONTROL_CHARACTER.search(result.out + result.err)
        assert as_json.json["ok"] == (line in lines)
    assert "[bold]x[/bold][/]" in nnkit_command("run", model, *given).out
    rows = nnkit_command("run", model, *given, "--json").json["outputs"]
    assert [row["name"][:99] for row in rows] == [
        n.replace("\0", "\\0")[:99] for n in AWKWARD_NAMES
    ]
    for name in copies:
        assert [y.name for y in nnkit.load(name).outputs] == AWKWARD_NAMES
    page = (folder / "page.html").read_text()
    assert page.count("</script>") == page.count("<script")
    assert "<b>" not in page
    assert json.loads((folder / "trace.json").read_text())["traceEvents"]
    for path in set(tmp_path.rglob("*")) - before:
        assert re.fullmatch(r"(outputs/)?[a-z_0-9.]+", str(path.relative_to(folder)))
