"""`nnkit convert`, `nnkit.convert` and `nnkit.save`. Each format's own runtime judges the files."""

import io
import json
import sys
import zipfile

import draws
import numpy as np
import onnx
import pytest
from draws.onnx_layers import draw_network
from helpers import oracles
from helpers.case import Const, assert_same, data
from helpers.cli import DIGITS, SEVEN, nnkit_command, nnkit_process
from helpers.models.image_nets import image_net
from helpers.models.onnx_nets import OnnxNet, declared, onnx_text

import nnkit
from nnkit.commands.app import dispatch
from nnkit.conversion import encode

FOREIGN = ["circle", "tflite"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def convert(*arguments):
    result = nnkit_command("convert", *arguments)
    assert result.code == 0, result.err
    return result


def run(path, inputs):
    if path.suffix in (".onnx", ".tflite"):
        return oracles.run(path.read_bytes(), inputs)
    return nnkit.Session(path, "ref").run(inputs)


def interface(path):
    model = nnkit.load(path)
    return [f"{x.name} {x.type_text}" for x in (*model.inputs, *model.outputs)]


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def two_layers(shape=(1, 3, 6, 6)):
    """Its tensors: x0, Conv0_0, Relu1_0, Conv2_0 and Tanh3_0."""
    net = OnnxNet()
    x = net.input(data(1, 3, 6, 6), shape=shape)
    y = net.op("Relu", net.op("Conv", x, Const(data(40, 3, 3, 3)), pads=[1] * 4))
    return net.case(net.op("Tanh", net.op("Conv", y, Const(data(3, 40, 1, 1) / np.float32(40)))))


@pytest.mark.parametrize("draw", [draw_network, image_net])
def test_random_networks_survive_every_direction(draw, saved, tmp_path):
    tour = ["tflite", "tflite", "circle", "circle", "onnx", "onnx", "circle", "tflite", "onnx"]
    for seed in range(12):
        print(f"seed {seed}")
        case = draw(draws.Dice(seed))
        model, expected = saved(case), case.answer()
        for step, suffix in enumerate(tour):
            model = nnkit.convert(model, tmp_path / f"{step}.{suffix}", inputs=case.inputs).path
            assert_same(run(model, case.inputs), expected)


@pytest.mark.parametrize(
    "suffix", ["onnx", *FOREIGN, "nnpackage", "zip", "txtpb", "json", "onnxtxt"]
)
def test_each_format_holds_the_model_in_the_same_bytes_every_time(suffix, saved, tmp_path):
    case = two_layers()
    for folder in "ab":
        (tmp_path / folder).mkdir()
        result = convert(saved(case, "source"), tmp_path / folder / f"net.{suffix}")
    assert "cosine" in result.out
    assert "verified" in result.out
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert [path.name for path in (tmp_path / "a").iterdir()] == [f"net.{suffix}"]
    assert_same(run(tmp_path / "a" / f"net.{suffix}", case.inputs), case.answer())


def test_a_package_names_its_model_and_keeps_its_other_files(tmp_path):
    convert(DIGITS, tmp_path / "net.zip")
    archive = zipfile.ZipFile(tmp_path / "net.zip")
    (name,) = json.loads(archive.read("metadata/MANIFEST"))["models"]
    assert archive.read(name)[4:8] == b"CIR0"
    archive.extractall(tmp_path / "net")
    (tmp_path / "net/notes.txt").write_text("mine")
    convert(DIGITS, tmp_path / "net", "--to", "nnpackage")
    assert (tmp_path / "net/notes.txt").read_text() == "mine"
    nnkit_command("convert", tmp_path / "net", tmp_path / "net" / name).fails(2, "inputs")
    nnkit_command("convert", DIGITS, tmp_path, "--to", "nnpackage").fails(2, "neither")


def test_standard_output_gets_the_model_alone(tmp_path):
    result = nnkit_process(
        "convert", "-", "-", "--to", "tflite", stdin=DIGITS.read_bytes(), binary=True
    )
    convert(DIGITS, tmp_path / "net.tflite")
    assert result.out == (tmp_path / "net.tflite").read_bytes()
    assert "verified" in result.err


def test_a_terminal_gets_no_model(monkeypatch):
    monkeypatch.setattr(sys, "stdout", Terminal())
    with pytest.raises(nnkit.UsageError, match="terminal"):
        nnkit.convert(DIGITS, "-", to="onnx")


def test_json_describes_the_result(tmp_path):
    found = convert(DIGITS, tmp_path / "net.circle", "-i", SEVEN, "--backend", "cpu", "--json").json
    assert (found["ok"], found["format"]) == (True, "circle")
    assert found["size"] == (tmp_path / "net.circle").stat().st_size
    assert found["operators"]["CONV_2D"] > 0
    assert found["verification"]["outputs"][0]["cosine"] > 0.999999


@pytest.mark.parametrize("suffix", ["onnx", *FOREIGN])
def test_save_writes_a_built_model(suffix, tmp_path):
    builder = nnkit.GraphBuilder()
    x = builder.input("x", "float32", [2])
    builder.output(builder.op("Add", x, builder.constant([1.0, 2.0])), "sum")
    builder.output(builder.constant([7], "int32"), "seven")
    builder.output(builder.op("Identity", x), "same")
    nnkit.save(builder.build(), path := tmp_path / f"net.{suffix}")
    assert interface(path) == [
        "x float32[2]",
        "sum float32[2]",
        "seven int32[1]",
        "same float32[2]",
    ]
    assert [y.tolist() for y in run(path, [np.float32([3, 4])])] == [[4, 6], [7], [3, 4]]


# The interface


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ([], "?,3,?,?"),
        (["--shape", "n=2"], "2,3,?,?"),
        (["--shape", "x0=2,3,4,5"], "2,3,4,5"),
        (["--static", "-i", json.dumps(np.ones((1, 3, 2, 4)).tolist())], "1,3,2,4"),
    ],
)
def test_sizes_stay_open_until_they_are_fixed(options, sizes, saved, tmp_path):
    convert(saved(two_layers(["n", 3, "h", "w"])), tmp_path / "net.tflite", *options)
    assert interface(tmp_path / "net.tflite") == [
        f"{n} float32[{sizes}]" for n in ("x0", "Tanh3_0")
    ]


def test_static_needs_sizes(saved, tmp_path):
    source = saved(two_layers(["n", 3, 6, 6]))
    nnkit_command("convert", source, tmp_path / "net.circle", "--static").fails(
        2, '"x0"', "--input"
    )


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_branch_that_cannot_work_fails_when_it_is_taken(suffix, saved, tmp_path):
    text = """g (float[n] x, bool pairs) => (float[?,?] y) {
        two = Constant<value_ints=[-1,2]>()  one = Constant<value_ints=[-1,1]>()
        y = If(pairs) <then_branch = a () => (float[?,2] p) { p = Reshape(x, two) },
                       else_branch = b () => (float[?,1] q) { q = Reshape(x, one) }> }"""
    out = tmp_path / f"net.{suffix}"
    result = convert(saved(onnx_text(text)), out, "-i", "[1,2,3]", "-i", "false", "--static")
    assert "then branch" in result.err
    x = np.float32([1, 2, 3])
    assert run(out, [x, np.array(False)])[0].tolist() == [[1], [2], [3]]
    with pytest.raises(Exception, match=r"(?i)gather"):
        run(out, [x, np.array(True)])


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_layout_comes_from_the_graph_when_sizes_do_not_tell(suffix, saved, tmp_path):
    net = OnnxNet()
    first, last, plain = (net.input(data(1, 3, 3, 3)) for _ in range(3))
    total = net.op("Add", net.op("Relu", first), net.op("Transpose", last, perm=[0, 3, 1, 2]))
    case = net.case(net.op("Conv", total, Const(data(3, 3, 1, 1))), net.op("Exp", plain))
    out = tmp_path / f"net.{suffix}"
    assert '"x2" keeps its layout' in convert(saved(case), out, "--layout", "nhwc").err
    image, other = run(out, [case.inputs[0].transpose(0, 2, 3, 1).copy(), *case.inputs[1:]])
    assert_same([image.transpose(0, 3, 1, 2), other], case.answer())


def test_the_targets_own_layout_needs_no_transposes(saved, tmp_path):
    there = nnkit.convert(saved(two_layers()), tmp_path / "net.tflite", layout="nhwc")
    back = nnkit.convert(there.path, tmp_path / "net.onnx", layout="nchw")
    assert interface(there.path) == ["x0 float32[1,6,6,3]", "Tanh3_0 float32[1,6,6,3]"]
    assert "TRANSPOSE" not in there.operators
    assert back.operators == {"Conv": 2, "Relu": 1, "Tanh": 1}


# Precision


def test_float16_weights_stay_float16(saved, tmp_path):
    net = OnnxNet()
    case = net.case(net.op("Conv", data(1, 32, 4, 4), Const(data(32, 32, 3, 3))))
    half = nnkit.convert(saved(case), tmp_path / "half.tflite", dtype="float16")
    back = nnkit.convert(half.path, tmp_path / "half.onnx")
    assert max(half.size, back.size) < 0.6 * half.source_size
    assert_same(run(back.path, case.inputs), run(half.path, case.inputs))


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_calibration_samples_follow_the_layout_and_fix_the_sizes(suffix, saved, tmp_path):
    case, out = two_layers(["n", 3, "h", "w"]), tmp_path / f"net.{suffix}"
    samples = saved(np.concatenate([*case.inputs, data(7, 3, 6, 6)]))
    options = "--dtype", "int8", "--calibrate", samples, "--layout", "nhwc", "--static", "--json"
    found = convert(saved(case), out, *options).json
    assert found["verification"]["verified"]
    assert found["accuracy"]["samples"] == 8
    assert interface(out)[0] == "x0 float32[1,6,6,3]"
    (y,) = run(out, [case.inputs[0].transpose(0, 2, 3, 1).copy()])
    assert np.abs(y.transpose(0, 3, 1, 2) - case.answer()[0]).mean() < 0.03


def test_a_terminal_shows_the_calibration(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    options = "--dtype", "uint8", "--calibrate", str(SEVEN), "--no-verify"
    assert dispatch(["convert", str(DIGITS), str(tmp_path / "net.tflite"), *options]) == 0
    assert "quantising" in screen.getvalue()


# Cutting


@pytest.mark.parametrize("source", ["onnx", "tflite"])
def test_two_parts_make_the_whole(source, saved, tmp_path):
    case, model = two_layers(), tmp_path / f"whole.{source}"
    convert(saved(case), model)
    convert(model, tmp_path / "head.onnx", "--until", "Relu1_0")
    convert(model, tmp_path / "tail.tflite", "--from", "Relu1_0")
    middle = run(tmp_path / "head.onnx", case.inputs)
    assert_same(run(tmp_path / "tail.tflite", middle), case.answer())


def test_a_cut_keeps_the_inputs_that_it_needs(saved, tmp_path):
    text = """g (float[2] a, float[2] b, float[2] c) => (float[2] y, float[2] z) {
        p, q = Split<num_outputs=2>(a)  r = Add(p, q)  y = Mul(r, b)  z = Neg(c) }"""
    out = tmp_path / "part.onnx"
    convert(saved(onnx_text(text)), out, "--from", "p", "-i", "p=[5]")
    assert [entry.split()[0] for entry in interface(out)] == ["p", "a", "b", "y"]
    inputs = [np.float32(values) for values in ([5], [1, 2], [1, 10])]
    assert run(out, inputs)[0].tolist() == [7, 70]


def with_custom_operators():
    net = OnnxNet()
    y = net.op("Frob", net.op("Relu", data(2)), domain="acme")
    return net.model(declared(net.op("Nicate", y, domain="acme"), "float32", [2]))


def test_a_cut_drops_what_cannot_be_converted(saved, tmp_path):
    source, out = saved(with_custom_operators()), tmp_path / "net.tflite"
    nnkit_command("convert", source, out).fails(3, "acme.Frob", "acme.Nicate")
    assert not out.exists()
    assert convert(source, out, "--until", "Relu0_0", "--json").json["operators"] == {"RELU": 1}


def test_a_copy_keeps_custom_operators_and_says_that_it_ran_nothing(saved, tmp_path):
    model = with_custom_operators()
    assert "not verified" in convert(saved(model), tmp_path / "net.onnx").out
    assert onnx.load(tmp_path / "net.onnx") == model


def test_a_copy_from_standard_input_is_exact():
    model = with_custom_operators().SerializeToString()
    assert nnkit_process("convert", "-", "-", "--to", "onnx", stdin=model, binary=True).out == model


# Failures


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("net.bin", "--to"),
        ("net --to tflit", 'did you mean "tflite"'),
        ("net.circle --opset 17", "--opset is for ONNX"),
        ("net.tflite --external-data", "--external-data is for ONNX"),
        ("net.onnx --layout nwhc", "nhwc or nchw"),
        ("net.onnx --dtype int8", "--calibrate"),
        ("net.onnx --calibrate samples", "--dtype"),
        ("net.onnx --until Relu1", 'did you mean "Relu1_0"'),
        ("net.onnx --from Conv2_0 --until Relu1_0", "no operator lies between"),
        ("net.onnx -i [1,2]", '"x0"'),
        ("nowhere/net.onnx", "there is no folder"),
        ("source --to onnx", "one of this command's inputs"),
        ("- --to onnx --json", "standard output"),
    ],
)
def test_wrong_usage_writes_nothing(arguments, mention, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, before = saved(two_layers(), "source"), contents(tmp_path)
    nnkit_command("convert", source, *arguments.split()).fails(2, mention)
    assert contents(tmp_path) == before


def test_the_sources_external_weights_are_never_replaced(saved, tmp_path):
    convert(saved(two_layers()), tmp_path / "net.onnx", "--external-data")
    old, before = (tmp_path / "net.onnx").rename(tmp_path / "old.onnx"), contents(tmp_path)
    nnkit_command("convert", old, tmp_path / "net.onnx", "--external-data").fails(2, "inputs")
    assert contents(tmp_path) == before


def test_an_invalid_model_is_refused(saved, tmp_path):
    net = OnnxNet()
    source = saved(net.case(net.op("Add", data(2), data(3))))
    nnkit_command("convert", source, tmp_path / "net.onnx").fails(1, "error[broadcast]")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    "out", ["net.tflite", "net.nnpackage", "net.onnx --external-data --layout nhwc"]
)
def test_a_mismatch_leaves_the_earlier_files_whole(out, saved, tmp_path, monkeypatch):
    def with_a_wrong_weight(*arguments, **keywords):
        graph = clean_up(*arguments, **keywords)
        layer = [node for node in graph.nodes if node.op == "Conv"][-1]
        layer.inputs[1] = type(layer.inputs[1]).of(-layer.inputs[1].data)
        return graph

    monkeypatch.chdir(tmp_path)
    arguments, clean_up = [saved(two_layers()), *out.split()], encode.clean_up
    convert(*arguments)
    before = contents(tmp_path)
    monkeypatch.setattr(encode, "clean_up", with_a_wrong_weight)
    nnkit_command("convert", *arguments).fails(1, "outputs-differ", '"Conv2_0"')
    assert contents(tmp_path) == before
    convert(*arguments, "--no-verify")
    assert contents(tmp_path) != before


def test_made_up_inputs_that_do_not_suit_the_model_ask_for_real_ones(saved, tmp_path):
    net = OnnxNet()
    source = saved(net.case(net.op("Reshape", data(11, 13), np.int64([13, 11]))))
    nnkit_command("convert", source, tmp_path / "net.tflite").fails(2, "--input")
    convert(source, tmp_path / "net.tflite", "-i", "x1=[13,11]")
    assert "not verified" in convert(source, tmp_path / "net.onnx").out
