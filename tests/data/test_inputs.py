"""Array files as people save them, through the command line."""

import io
import json
import pickle
import sys
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.cli import DIGITS, SEVEN, nnkit_command
from helpers.feeding import echo, fed, npy, ran
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text
from onnx import numpy_helper

X = data(1, 2, 3)


def npz(*arrays, save=np.savez, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def header(shape, descr="<f4"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def proto(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


TEXT = json.dumps(X.tolist(), indent=1)
KINDS = {
    "npy": npy(X),
    "npz": npz(x=X),
    "pb": proto(X, "another name"),
    "json": TEXT.encode(),
}
SAVED = {
    "float64": (npy(X.astype("float64")), "float64 data was converted to float32"),
    "Fortran order": (npy(np.asfortranarray(X)), ""),
    "big-endian": (npy(X.astype(">f4")), ""),
    "all three": (npy(np.asfortranarray(X.astype(">f8"))), "converted to float32"),
    "compressed": (npz(x=X, save=np.savez_compressed), ""),
    "arr_0": (npz(X), ""),
    "no batch axis": (npy(X[0]), "a batch axis of 1 was added"),
    "byte-order mark and CRLF": (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), ""),
    "UTF-16": (TEXT.encode("utf-16"), ""),
    "by name": (json.dumps({"x": X.tolist()}).encode(), ""),
    "from Python 2": (npy(X).replace(b"(1, 2, 3), }   ", b"(1L, 2L, 3L), }"), ""),
    "raw without its suffix": (X.tobytes(), "raw bytes"),
}


@pytest.mark.parametrize("how", SAVED)
def test_the_same_result_as_a_clean_file(saved, how):
    content, words = SAVED[how]
    y, notes = fed(saved(echo(X)), saved(content, "данные 入力=1"))
    assert_same([y], [X])
    assert words in notes and notes.count("note:") == bool(words)


def test_every_backend_takes_any_order_in_memory(saved, backend):
    x = np.load(SEVEN)
    odd = saved(np.asfortranarray(x[0].astype(">f4")))
    found, wanted = (fed(DIGITS, file, "--backend", backend)[0] for file in (odd, SEVEN))
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("suffix", [".NPY", ".json", ".pb", ".bin", ".png"])
@pytest.mark.parametrize("kind", KINDS)
def test_content_decides_and_not_the_suffix(saved, kind, suffix):
    assert_same([fed(saved(echo(X)), saved(KINDS[kind], f"my x{suffix}"))[0]], [X])


@pytest.mark.parametrize(
    "raw",
    [b"[1,2,3]", b"1234", b"PK\3\4...", b"\x93NUMPY\1\0", b"\xff\xd8\xff\0", proto(np.uint8([7]))],
)
def test_raw_bytes_that_look_like_something_else(saved, raw):
    x = np.frombuffer(raw, "uint8")
    assert_same([fed(saved(echo(x)), saved(raw, "x.BIN"))[0]], [x])


@pytest.mark.parametrize(
    ("dtype", "given", "wanted", "words"),
    [
        ("int32", np.int64([1, -(2**31)]), [1, -(2**31)], "int64 data was converted to int32"),
        ("int64", np.float64([1, 2]), [1, 2], "float64 data was converted"),
        ("bool", np.int64([1, 0]), [True, False], "converted to bool"),
        ("int32", "[3, 4.0]", [3, 4], ""),
        ("uint64", "[18446744073709551615, 1]", [2**64 - 1, 1], ""),
        ("float32", '["-inf", 100000000000000000000]', [-np.inf, 1e20], ""),
        ("float32", '{"x": [1, 2]}', [1, 2], ""),
        ("bfloat16", np.array([1, 2.5], ml_dtypes.bfloat16), [1, 2.5], "taken as bfloat16"),
    ],
)
def test_other_types(saved, dtype, given, wanted, words):
    y, notes = fed(saved(echo(np.zeros(2, dtype))), saved(given) if words else given)
    np.testing.assert_array_equal(y, np.array(wanted, dtype))
    assert words in notes and bool(words) == bool(notes)


@pytest.mark.parametrize(
    ("dtype", "given", "words"),
    [
        ("int32", np.float32([1, 2.5]), ["2.5", "fraction", "np.rint"]),
        ("int64", "[1, 0.5]", ["0.5", "fraction"]),
        ("int32", np.int64([1, 2**31]), ["2147483648 does not fit", "2,147,483,647"]),
        ("uint8", "[-1, 0]", ["-1 does not fit", "0 to 255"]),
        ("int32", np.float32([1, np.nan]), ["nan does not fit"]),
        ("float16", np.float32([1, 1e6]), ["does not fit float16"]),
        ("float32", np.complex64([1, 2j]), ["complex64"]),
        ("float32", "[1, [2]]", ["unequal lengths"]),
        ("float32", "[1, null]", ["null"]),
        ("float32", '[1, "2,5"]', ['"2,5"']),
        ("float32", "1,2", ["write it as JSON"]),
        ("float32", '{"x": [1, 2], "x": [3, 4]}', ['"x" twice']),
        ("float32", "x=[1,", ["in quotes"]),
        ("float32", "x:a.npy", ["x=a.npy"]),
        ("float32", "x=", ["names no file"]),
    ],
)
def test_loss_is_refused(saved, dtype, given, words):
    argument = given if isinstance(given, str) else saved(given)
    nnkit_command("run", saved(echo(np.zeros(2, dtype))), argument).fails(2, *words)


@pytest.mark.parametrize(
    ("declared", "given", "cure"),
    [
        ([1, 3, 6, 5], (1, 6, 5, 3), "x.transpose(0, 3, 1, 2)"),
        (["n", 3, "h", "w"], (1, 6, 5, 3), "x.transpose(0, 3, 1, 2)"),
        (["n", "c", "h", "w"], (1, 6, 5, 3), "x.transpose(0, 3, 1, 2)"),
        (["n", 3, "h", "w"], (6, 5, 3), "x[None].transpose(0, 3, 1, 2)"),
        ([1, 3, 6, 5], (4, 3, 6, 5), "--each"),
        ([1, 3, 6, 5], (90,), "x.reshape([1,3,6,5])"),
        (["steps", "batch", "h", "w"], (3, 6, 5), "batch axis is not the first"),
    ],
)
def test_other_layouts_are_refused_with_the_cure(saved, declared, given, cure):
    net = OnnxNet()
    y = net.op("Conv", net.input(X, "x", declared), Const(data(2, 3, 1, 1)))
    nnkit_command("run", saved(net.model(y)), saved(data(*given))).fails(2, cure)


def test_a_model_that_takes_any_layout_is_not_refused(saved):
    x = data(1, 6, 5, 3)
    assert_same([fed(saved(echo(x, list("nchw"))), saved(x))[0]], [x])


class Trap:
    def __reduce__(self):
        return sys.exit, ("unpickled",)


PICKLED = np.array([Trap()], object)
BAD_FILES = {
    "pickled .npy": (npy(PICKLED), 2, "pickled"),
    "pickled .npz": (npz(x=PICKLED), 2, "pickled"),
    "pickle": (pickle.dumps(Trap()), 2, "pickled"),
    "PyTorch": (zipped(**{"x/data.pkl": pickle.dumps(Trap())}), 2, "pickled"),
    "a terabyte claimed": (header((250 * 10**9,)), 2, "0 of 1,000,000,000,000 bytes"),
    "the same in a .npz": (zipped(x=header((250 * 10**9,))), 2, "cut short"),
    "endless nothing": (header((10**12,), "<U0"), 2, "header"),
    "empty yet vast": (header((10**12, 0)), 2, "header"),
    "a vast header": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", 2, "header"),
    "two records": (npy(X) * 2, 2, "standard input"),
    "a tail": (npy(X) + b"\0", 2, "1 byte more"),
    "records": (npy(np.zeros(2, "f4,f4")), 2, "records"),
    "bzip2": (zipped(zipfile.ZIP_BZIP2, x=npy(X)), 2, "np.savez"),
    "a flipped bit": (npz(x=X).replace(X.tobytes(), (-X).tobytes()), 2, "CRC"),
    "half a .npz": (npz(x=X)[:150], 2, "damaged .npz"),
    "no arrays": (npz(), 2, "no arrays"),
    "half a TensorProto": (proto(X)[:-3], 2, "not an array file"),
    "deep JSON": (b"[" * 10**5 + b"]" * 10**5, 2, "too deeply"),
    "less deep JSON": (b"[" * 99 + b"]" * 99, 2, "too deeply"),
    "half JSON": (TEXT[:-9].encode(), 2, "not valid JSON"),
    "CSV": (b"1,2,3\r\n4,5,six\r\n", 2, "line 2, column 3"),
    "a model": (DIGITS.read_bytes(), 2, "--with"),
    "empty": (b"", 2, "is empty"),
}


@pytest.mark.parametrize("how", BAD_FILES)
def test_bad_files(saved, how):
    content, code, words = BAD_FILES[how]
    nnkit_command("run", saved(echo(X)), saved(content)).fails(code, words)


def test_a_zip_bomb_is_not_unpacked(saved):
    archive = bytearray(zipped(x=header((10**9,)) + bytes(10**5)))
    size = archive.index(b"PK\1\2") + 24
    archive[size : size + 4] = (4 * 10**9 + 128).to_bytes(4, "little")
    nnkit_command("run", saved(echo(X)), saved(bytes(archive))).fails(3, "4.0 GB", "limit")


@pytest.fixture
def twelve(saved):
    """Inputs i0 to i11, which come out in that order."""
    net = OnnxNet()
    outputs = [net.op("Identity", net.input(np.int32([0]), f"i{n}")) for n in range(12)]
    return saved(net.model(*outputs))


def data_set(folder, noun, values, names=None):
    folder.mkdir(exist_ok=True)
    for n, value in enumerate(values):
        (folder / f"{noun}_{n}.pb").write_bytes(proto(value, names[n] if names else ""))
    return sorted(folder.glob(f"{noun}_*"))


def test_data_set_folders(twelve, tmp_path):
    folder, values = tmp_path / "test_data_set_0", [np.int32([n]) for n in range(12)]
    files = data_set(folder, "input", values, [f"unknown{n}" for n in range(12)])
    data_set(folder, "output", values)
    result = nnkit_command("run", twelve, folder, "--expect", folder, "--json")
    assert_same(ran(result), values)
    assert len(result.json["expected"]) == 12
    nnkit_command("run", twelve, *files).fails(2, "input_10 before input_2")
    nnkit_command("run", twelve, tmp_path).fails(2, "did you mean", "test_data_set_0")
    files = data_set(folder, "input", values, [f"i{11 - n}" for n in range(12)])
    for arguments in ([folder], files):
        assert_same(ran(nnkit_command("run", twelve, *arguments, "--json")), values[::-1])
    assert nnkit_command("run", twelve, folder, "--expect", folder).code == 1
    data_set(folder, "input", values)
    (folder / "input_3.pb").rename(folder / "input_12.pb")
    nnkit_command("run", twelve, folder).fails(2, "12 inputs", "input_12.pb")
    (folder / "input_12.pb").unlink()
    nnkit_command("run", twelve, folder).fails(2, 'no value is given for "i3"')


def test_folders_of_npy_files(saved, tmp_path):
    model, folder = saved(echo(X)), tmp_path / "sample"
    folder.mkdir()
    np.save(folder / "x.npy", X)
    assert nnkit_command("run", model, folder, "-o", f"{tmp_path}/out/").code == 0
    assert "matches" in nnkit_command("run", model, folder, "--expect", tmp_path / "out").out


def test_sequences(saved, tmp_path):
    model = saved(onnx_text("g (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }"))
    items = [data(2), data(3)]
    for name in ("input_0.pb", "output_0.pb"):
        saved(numpy_helper.from_list(items, "s"), name)
    result = nnkit_command("run", model, tmp_path, "--expect", tmp_path, "--json")
    assert_same(ran(result), items)
    assert [check["name"] for check in result.json["expected"]] == ["y[0]", "y[1]"]
    written = tmp_path / "y.npz"
    assert nnkit_command("run", model, tmp_path, "-o", written).code == 0
    assert nnkit_command("run", model, tmp_path, "--expect", written).code == 0
    assert_same(
        ran(nnkit_command("run", model, "[[1], [2, 3]]", "--json")),
        [np.float32([1]), np.float32([2, 3])],
    )
    shorter = nnkit_command("run", model, "[[1]]", "--expect", written)
    assert shorter.code == 1 and "a sequence of 1 array, and a sequence of 2" in shorter.out
    nnkit_command("run", model, saved(X)).fails(2, "a single array")
    nnkit_command("run", saved(echo(X)), tmp_path).fails(2, "a sequence")


@pytest.mark.parametrize("value", [None, np.float32([1, 2])])
def test_optionals(saved, value):
    text = "g (optional(float[n]) x) => (bool y) { y = OptionalHasElement(x) }"
    file = saved(numpy_helper.from_optional(value, "x", onnx.OptionalProto.TENSOR))
    assert fed(saved(onnx_text(text)), file)[0] == (value is not None)


def test_expecting_a_type_that_npy_cannot_name(saved):
    x = saved(narrow := np.array([1, 2.5], ml_dtypes.bfloat16))
    assert nnkit_command("run", saved(echo(narrow)), x, "--expect", x).code == 0
    wider = saved(echo(np.float32([0, 0])))
    nnkit_command("run", wider, "[1, 2.5]", "--expect", x).fails(2, "float32[2]")


def test_listing_an_empty_output_with_vast_sizes(saved):
    model = saved(onnx_op("Expand", np.zeros((1, 0), "float32"), const([4 * 10**9, 0])))
    nnkit_command("run", model, "[[]]", "--backend", "ref", "--json").fails(3, "memory")


def test_every_command_takes_these_forms(saved, tmp_path):
    model, x = saved(onnx_op("Relu", X)), saved(npz(X[0].astype(">f8")), "X.DAT")
    for line in (
        ["bench", model, x, "--backend", "ref", "--runs", 1],
        ["compare", model, x, "--backend", "ref,ref"],
        ["convert", model, tmp_path / "out.circle", "-i", x],
    ):
        result = nnkit_command(*line)
        assert result.code == 0, result.err
        assert result.err.count("batch axis") == result.err.count("converted to float32") == 1


def test_calibrating_on_data_sets(saved, tmp_path):
    model = saved(onnx_op("Add", X, X), "model.onnx")
    for n in range(3):
        data_set(tmp_path / f"test_data_set_{n}", "input", [X * n, X[0].astype("float64")])
    line = ["convert", model, tmp_path / "out.tflite", "--dtype", "int8", "--calibrate"]
    assert "on 3 samples" in nnkit_command(*line, tmp_path).out
    assert "on 1 sample " in nnkit_command(*line, tmp_path / "test_data_set_1").out


def test_a_text_model_in_another_encoding_gets_a_note(saved):
    text = '<ir_version: 10, opset_import: ["": 21]>'
    text += 'g () => (string y) { y = Constant <value_string = "é"> () }'
    assert "not all UTF-8" in nnkit_command("validate", saved(text.encode("latin-1"))).err


def test_a_text_model_that_nests_too_deeply(saved):
    text = "g () => () {" + "y = If(x) <then_branch = g () => () {" * 300
    nnkit_command("inspect", saved(text.encode())).fails(3, "nest more than")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("form", ["textproto", "json", "onnxtxt"])
def test_text_models_as_editors_save_them(saved, form, encoding):
    model = onnx.load_from_string(onnx_op("Add", X, Const(X)).model)
    text = onnx.serialization.registry.get(form).serialize_proto(model).decode()
    file = saved(f"\n{text}\n".replace("\n", "\r\n").encode(encoding), "模型 (копия).TFLITE")
    assert_same([fed(file, saved(X))[0]], [X + X])
