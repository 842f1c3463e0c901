"""Reading model files, in every form that they come in."""

import importlib
import json
import mmap
import zipfile

import numpy as np
import onnx
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.models.circle_nets import CircleNet, circle_op
from helpers.models.onnx_nets import OnnxNet, declared

import nnkit

X, W = data(2, 40), data(40, 40)
EXPECTED = [np.maximum(X @ W, 0)]


def dense_layer(weights=W):
    net = OnnxNet(17)
    y = net.op("Relu", net.op("MatMul", X[:, : len(weights)], Const(weights)))
    return net.model(declared(y, "float32", [2, weights.shape[1]]))


def outputs_of(path):
    return nnkit.Session(path, "ref").run([X])


def codes(path):
    return [fault.code for fault in nnkit.validate(path).errors]


def is_mapped(array):
    while not isinstance(array, mmap.mmap) and array is not None:
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array is not None


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("form", ["protobuf", "textproto", "json", "onnxtxt"])
def test_onnx_is_known_by_its_content(form, tmp_path):
    onnx.save(dense_layer(), tmp_path / "MODEL.TFLITE", form)
    assert_same(outputs_of(tmp_path / "MODEL.TFLITE"), EXPECTED)


@pytest.mark.parametrize("form", ["textproto", "json"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_onnx_text_as_windows_saves_it(form, encoding, tmp_path):
    onnx.save(dense_layer(), path := tmp_path / "model", form)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert_same(outputs_of(path), EXPECTED)


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_every_opset(opset, saved):
    model = dense_layer()
    model.opset_import[0].version = opset
    assert_same(outputs_of(saved(model)), EXPECTED)


@pytest.mark.parametrize("opset", [5, 1000])
def test_an_opset_out_of_reach_is_unsupported(opset, saved):
    model = dense_layer()
    model.opset_import[0].version = opset
    with pytest.raises(nnkit.Unsupported, match=f"opset {opset}"):
        nnkit.Session(saved(model))


def test_a_missing_opset_is_told_from_the_nodes(saved):
    net = OnnxNet()
    model = net.model(net.op("Unsqueeze", X, axes=[0]))  # an attribute only before opset 13
    model.ClearField("opset_import")
    assert outputs_of(saved(model))[0].shape == (1, 2, 40)
    assert "assumes 12" in nnkit.validate(saved(model)).warnings[0].message


def with_external_data(folder, **changes):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(dense_layer(), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = changes.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data(tmp_path):
    assert_same(outputs_of(with_external_data(tmp_path)), EXPECTED)


def test_external_data_in_a_cache_of_links(tmp_path):
    with_external_data(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(tmp_path / "blobs" / name)
    assert_same(outputs_of(snapshot / "model.onnx"), EXPECTED)


@pytest.mark.parametrize("location", ["../secret.bin", "{outside}", "link.bin", "gone.bin", "."])
def test_external_data_stays_in_the_models_folder(location, tmp_path):
    (outside := tmp_path / "secret.bin").write_bytes(W.tobytes())
    path = with_external_data(tmp_path / "model", location=location.format(outside=outside))
    (path.parent / "link.bin").symlink_to(outside)
    assert codes(path) == ["external-data"]


@pytest.mark.parametrize("change", [{"offset": "4"}, {"offset": "-4"}, {"length": "many"}])
def test_external_data_lies_within_its_file(change, tmp_path):
    assert codes(with_external_data(tmp_path, **change)) == ["external-data"]


def test_large_weights_are_mapped_and_not_copied(saved, tmp_path):
    big = data(40, 8000)
    onnx.save(dense_layer(big), external := tmp_path / "model.onnx", save_as_external_data=True)
    circle = circle_op("FULLY_CONNECTED", X, Const(big.T.copy()), None)
    for path in (saved(dense_layer(big)), external, saved(circle)):
        (weights,) = (x for x in nnkit.load(path).graph.tensors if x.constant)
        assert is_mapped(weights.data)
        np.testing.assert_array_equal(np.sort(weights.data, None), np.sort(big, None))


@pytest.mark.parametrize("minor", range(4, 11))
def test_every_circle_schema(minor, saved):
    net = CircleNet(importlib.import_module(f"circle_schema.v0_{minor}.circle"))
    options = {"options": "FullyConnectedOptions", "fusedActivationFunction": 1}
    y = net.op("FULLY_CONNECTED", X, Const(W.T.copy()), None, **options)
    model = nnkit.load(saved(net.case(y, identifier=b"CIR0")))
    assert model.format == "circle"
    assert_same(outputs_of(model), EXPECTED)


def test_an_old_file_has_only_the_one_byte_code(saved):
    net = CircleNet()
    y = net.op("RELU", X)
    net.model.operatorCodes[0].builtinCode = 0
    assert_same(outputs_of(saved(net.case(y))), [np.maximum(X, 0)])


def test_a_buffer_past_the_flatbuffer(saved):
    net = CircleNet()
    y = net.op("ADD", X, Const(X), options="AddOptions")
    buffer = net.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 4096, X.nbytes
    head = net.serialized(y).ljust(4096, b"\0")
    assert_same(outputs_of(saved(head + (2 * X).tobytes())), [X + 2 * X])
    assert codes(saved(head)) == ["damaged-file"]


def test_slot_10_means_one_thing_in_circle_and_another_in_tflite(saved):
    net = CircleNet()
    y = net.op("ADD", X, net.operand(Const(X), compressionType=1), options="AddOptions")
    for identifier, word in ((b"CIR0", "compressed"), (b"TFL3", "external")):
        with pytest.raises(nnkit.Unsupported, match=word):
            nnkit.Session(saved(net.case(y, identifier=identifier)))


def test_an_option_that_is_not_understood_is_never_ignored(saved):
    operands = X, Const(W), None
    shuffled = circle_op(
        "FULLY_CONNECTED", *operands, options="FullyConnectedOptions", weightsFormat=77
    )
    with pytest.raises(nnkit.Error, match="weights_format"):
        nnkit.Session(saved(shuffled))


@pytest.mark.parametrize("zipped", [False, True])
def test_nnpackage(zipped, tmp_path):
    (package := tmp_path / "package/metadata").mkdir(parents=True)
    (package / "MANIFEST").write_text(json.dumps({"models": ["net.circle"]}))
    (package.parent / "net.circle").write_bytes(circle_op("RELU", X, identifier=b"CIR0").model)
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for name in ("package/metadata/MANIFEST", "package/net.circle"):
            archive.write(tmp_path / name, name)
    path = tmp_path / ("package.zip" if zipped else "package")
    assert_same(outputs_of(path), [np.maximum(X, 0)])
    (package / "MANIFEST").write_text(json.dumps({"models": ["../package.zip"]}))
    assert codes(package.parent) == ["package"]


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_file_cut_anywhere_is_refused_or_still_whole(kind, saved):
    """Only what follows the last table, or the last field that matters, can go unnoticed."""
    net = OnnxNet()
    whole = {
        "onnx": net.case(net.op("Add", X, const(1, "float32"))),
        "tflite": circle_op("ADD", X, const(1, "float32"), options="AddOptions"),
    }[kind].model
    for length in range(len(whole)):
        path = saved(whole[:length], "cut")
        if nnkit.validate(path).ok:
            assert length > len(whole) - 16
            assert_same(outputs_of(path), [X + 1])
