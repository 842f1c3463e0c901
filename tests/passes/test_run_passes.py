"""`$NNKIT_DUMP_GRAPHS` writes the graph after each pass."""

from helpers.case import data
from helpers.launches import optimized
from helpers.models.onnx_nets import OnnxNet

import nnkit


def two_steps():
    net = OnnxNet()
    return net.case(net.op("Tanh", net.op("Exp", data(2, 3))))


def test_compiling_dumps_each_pass_in_order(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKIT_DUMP_GRAPHS", str(tmp_path / "new"))
    optimized(two_steps())
    (folder,) = (tmp_path / "new").iterdir()
    first, *_, last = files = sorted(folder.iterdir())
    assert "-compile-" in folder.name
    names = ["00-imported.txt", "01-qdq_to_integer.txt", "02-use_compiled_forms.txt"]
    names.append("03-specialize.txt")
    assert [file.name for file in files[:4]] == names
    assert last.name.endswith("-fuse_elementwise.txt")
    assert "= Exp(%0)" in first.read_text() and "Fused" not in first.read_text()
    assert "float32[2,3] = Fused(%0)" in last.read_text()


def test_converting_dumps_too(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKIT_DUMP_GRAPHS", str(tmp_path))
    nnkit.convert(two_steps().model, tmp_path / "out.tflite", verify=False)
    (typed,) = tmp_path.glob("*-convert-*/00-typed.txt")
    assert "= Tanh(%1)" in typed.read_text()
