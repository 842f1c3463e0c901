"""A full disk, an unwritable folder or a kill leaves every earlier file whole."""

import signal

import numpy as np
import pytest
from helpers.case import Const, assert_same, data
from helpers.cli import nnkit_command
from helpers.confined import confined
from helpers.models.onnx_nets import OnnxNet

import nnkit

X = data(8, 40)
ROOM = 400  # bytes in a file: enough for the first output, and not for the second


def layer():
    net = OnnxNet()
    y = net.op("MatMul", X, Const(data(40, 40)))
    return net.case(net.op("ReduceSum", y), y)


def writers(model, folder):
    """A command line for each kind of file that nnkit writes."""
    run, convert = ["run", model, "--random", "--backend", "ref", "-o"], ["convert", model]
    return [
        [*run, folder / "y.npz"],
        [*run, f"{folder}/outputs/"],
        [*run, folder / "y.npy", "--tensor", "MatMul*"],
        [*convert, folder / "net.onnx", "--external-data", "--no-verify"],
        *(
            [*convert, folder / name, "--no-verify"]
            for name in ("n.tflite", "n.nnpackage", "n.zip")
        ),
        ["inspect", model, "--html", folder / "page.html"],
        [
            "bench",
            model,
            "--backend",
            "ref",
            "--runs",
            "1",
            "--warmup",
            "0",
            "--trace",
            folder / "trace.json",
        ],
    ]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def written(saved, tmp_path):
    """A folder of earlier results, and the command lines that would replace them with others."""
    (folder := tmp_path / "results").mkdir()
    for line in writers(saved(layer()), folder):
        assert nnkit_command(*line).code == 0
    return folder, writers(saved(layer()), folder)


def test_no_failure_changes_an_earlier_file(written):
    folder, lines = written
    before = contents(folder)
    for result in confined(*((line, {"file_bytes": ROOM}) for line in lines)):
        result.fails(2, "error[unwritable]", "File too large")
    assert contents(folder) == before
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    results = confined(*((line, {"unprivileged": True}) for line in lines))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    for result in results:
        result.fails(2, "error[unwritable]", "Permission denied", "hint: ")
    assert contents(folder) == before
    results = confined(*((line, {"file_bytes": ROOM, "killed_writing": True}) for line in lines))
    assert {result.code for result in results} == {-signal.SIGXFSZ}
    assert before.items() <= contents(folder).items()


def test_a_model_never_meets_the_weights_of_another(saved, tmp_path):
    """Whichever rename the kill precedes, the files are the old pair or the new one."""
    net = OnnxNet()
    y = net.op("Neg", net.op("MatMul", X, Const(data(40, 40))))
    models = saved(layer()), saved(net.case(y, y))
    paths = [tmp_path / f"{number}.onnx" for number in range(4)]
    for path in paths:
        nnkit.convert(models[0], path, external_data=True, verify=False)
    line = ["convert", models[1], "--external-data", "--no-verify"]
    results = confined(*(([*line, path], {"killed_at_rename": n}) for n, path in enumerate(paths)))
    assert [result.code for result in results] == [-signal.SIGKILL] * 3 + [0]
    for path, model in zip(paths, [models[0], *[models[1]] * 3], strict=True):
        assert_same(nnkit.Session(path, "ref").run([X]), nnkit.Session(model, "ref").run([X]))
    assert sorted(path.name for path in tmp_path.glob("3.*")) == ["3.onnx", "3.onnx.data"]


def test_a_full_device_is_named(saved):
    result = nnkit_command("convert", saved(layer()), "/dev/full", "--to", "onnx", "--no-verify")
    result.fails(2, "No space left", "free some space")


def test_a_replaced_file_keeps_its_permissions_and_its_links(saved, tmp_path):
    (path := saved(b"earlier", "y.npz")).chmod(0o600)
    (link := tmp_path / "link.npz").symlink_to(path)
    assert (
        nnkit_command("run", saved(layer()), "--random", "--backend", "ref", "-o", link).code == 0
    )
    assert (path.stat().st_mode & 0o777, link.is_symlink(), len(np.load(path))) == (0o600, True, 2)
