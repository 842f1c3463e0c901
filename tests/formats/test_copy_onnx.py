"""An ONNX file's own content survives in every form, with its weights inside or beside it."""

import logging

import numpy as np
import onnx
import pytest
from helpers import oracles
from helpers.case import Const, assert_same, data
from helpers.models.onnx_nets import OnnxNet, declared
from helpers.prepared import prepare
from onnx import helper, numpy_helper

import nnkit
from nnkit.formats.onnx.exporter import copy_onnx, encode_onnx, files

FORMS = ("protobuf", "textproto", "json", "onnxtxt")
X, WEIGHTS = data(2, 40), data(40, 50)


def matmul_model():
    net = OnnxNet()
    return net.model(net.op("Add", net.op("MatMul", X, Const(WEIGHTS)), Const(data(50))))


def crowded():
    """A custom operator, a function, remarks, and large tensors in every place that holds one."""
    net, large = OnnxNet(), numpy_helper.from_array(data(600), "inner")
    branch = helper.make_graph([], "branch", [], [declared("inner", "float32", [600])], [large])
    chosen = net.op("If", np.array(True), then_branch=branch, else_branch=branch)
    y = net.op("Mystery", chosen, Const(WEIGHTS), domain="custom", table=large, level=3)
    model = net.model(declared(net.op("Twice", y, domain="local"), "float32", ["n"]))
    body = [helper.make_node("Constant", [], ["c"], value=large)]
    body.append(helper.make_node("Add", ["x", "c"], ["y"]))
    model.functions.append(
        helper.make_function("local", "Twice", ["x"], ["y"], body, model.opset_import[:1])
    )
    model.doc_string, model.graph.node[1].doc_string = "about", "a remark"
    model.metadata_props.add(key="author", value="é")
    return model


def store(encoded, path):
    path.parent.mkdir(exist_ok=True)
    for name, pieces in {path.name: encoded.main, **encoded.beside}.items():
        path.with_name(name).write_bytes(b"".join(pieces))
    return path


def loaded(path, form="protobuf"):
    model = onnx.load(path, form)
    for tensor in files.tensors_in(model):
        tensor.ClearField("data_location")
    return model


def test_a_binary_file_is_copied_byte_for_byte(saved):
    path = saved(crowded().SerializeToString() + b"\xc0\x3e\x01")  # a field that onnx lacks
    assert b"".join(copy_onnx(nnkit.load(path), name="x").main) == path.read_bytes()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("form", FORMS[:3])
def test_everything_is_kept_there_and_back(saved, tmp_path, form, external):
    model = crowded()
    encoded = copy_onnx(nnkit.load(saved(model)), name="a", form=form, external=external)
    assert [*encoded.beside] == ["a.data"] * external
    there = store(encoded, tmp_path / "there/a")
    assert (there.stat().st_size < 8000) == external
    assert loaded(there, form) == model
    back = copy_onnx(nnkit.load(there), name="b")
    assert not back.beside
    assert onnx.load_from_string(b"".join(back.main)) == model


def test_external_data_is_carried_along(saved, tmp_path):
    model, path = crowded(), saved(b"")
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    encoded = copy_onnx(nnkit.load(path), name="new.onnx", external=True)
    assert loaded(store(encoded, tmp_path / "out/new.onnx")) == loaded(path)


@pytest.mark.parametrize("external", [False, True])
def test_onnxs_own_syntax_keeps_the_numbers(saved, tmp_path, external):
    source = nnkit.load(saved(matmul_model()))
    path = store(copy_onnx(source, name="a", form="onnxtxt", external=external), tmp_path / "o/a")
    np.testing.assert_array_equal(nnkit.load(path).graph.nodes[0].inputs[1].data, WEIGHTS)


def test_onnxs_own_syntax_says_what_it_loses(saved, caplog):
    with caplog.at_level(logging.WARNING, "nnkit"):
        copy_onnx(nnkit.load(saved(crowded())), name="a", form="onnxtxt")
    assert "doc_string" in caplog.text
    net = OnnxNet()
    model = net.model(net.op("Identity", Const(np.array([1j], "complex64"))))
    with pytest.raises(nnkit.Unsupported, match="txtpb"):
        copy_onnx(nnkit.load(saved(model)), name="a", form="onnxtxt")


@pytest.mark.parametrize("way", ["copy", "encode"])
def test_a_model_that_is_too_large_gets_external_data(saved, tmp_path, monkeypatch, caplog, way):
    monkeypatch.setattr(files, "MAX_BYTES", 5000)
    source = nnkit.load(saved(model := matmul_model()))
    with caplog.at_level(logging.WARNING, "nnkit"):
        if way == "copy":
            encoded = copy_onnx(source, name="big.onnx")
        else:
            encoded = encode_onnx(prepare(source, channels_last=False), source, name="big.onnx")
    assert "big.onnx.data" in caplog.text
    path = store(encoded, tmp_path / "out/big.onnx")
    assert path.stat().st_size < 1000
    assert_same(oracles.onnxruntime(path, [X]), oracles.onnxruntime(model.SerializeToString(), [X]))


@pytest.mark.parametrize("form", FORMS)
def test_the_same_model_gives_the_same_bytes(saved, form):
    def content():
        source = nnkit.load(path)
        graph = prepare(source, channels_last=False)
        return b"".join(encode_onnx(graph, source, name="a", form=form).main)

    path = saved(matmul_model())
    assert content() == content()


def test_weights_are_written_from_where_they_lie(saved):
    source = nnkit.load(saved(matmul_model()))
    pieces = encode_onnx(prepare(source, channels_last=False), source, name="a").main
    largest = np.frombuffer(max(pieces, key=len), np.uint8)
    assert np.shares_memory(largest, source.graph.nodes[0].inputs[1].data)
