"""`convert --simplify`, `--rename` and `--freeze`, and the names of rebuilt weights."""

import numpy as np
import onnx
import pytest
from helpers.cli import nnkit_command
from helpers.editing import (
    FORMATS,
    assert_close,
    classifier,
    convert,
    in_format,
    interface,
    ints,
    normal,
    run,
)
from helpers.models.onnx_nets import OnnxNet, declared, onnx_model

import nnkit

X = normal(1, 3, 6, 5)
SWITCHED = onnx_model(
    "(float[n,4] x, int64 rate, float[n,4] gain) => (float[n,4] y)",
    """is_high = Equal(rate, high)
    z = If(is_high) <then_branch = a () => (float[n,4] p) { p = MatMul(x, w) },
                     else_branch = b () => (float[n,4] q) { q = Neg(x) }>
    y = Mul(z, gain)""",
    high=np.int64(16),
    w=normal(4, 4),
)


def kinds(path):
    return [node.op for node in nnkit.load(path).graph.nodes]


def test_simplify_folds_and_drops_what_does_nothing(saved, tmp_path):
    model = onnx_model(
        "(float[n,4] x) => (float[n,4] y, float[n,4] same, float[n,4] back)",
        """a = Mul(one, x)  b = Add(a, zeros)  c = Slice(b, zero, far, axis)
        s = Sin(c)  again = Sin(x)  same = Sin(x)  y = Add(s, again)
        back = Slice(x, last, before, axis, last)""",
        one=np.float32(1),
        zeros=np.zeros(4, np.float32),
        **ints(zero=[0], far=[99], axis=[1], last=[-1], before=[-99]),
    )
    source, out = saved(model, "m.onnx"), tmp_path / "out.onnx"
    assert "simplified from 8 operators to 3" in convert(source, out, "--simplify").out
    assert kinds(out) == ["Sin", "Add", "Slice"] and interface(out) == interface(source)
    for found, expected in zip(run(out, normal(2, 4)), run(source, normal(2, 4)), strict=True):
        assert_close(found, expected)


def test_simplify_keeps_random_draws_apart(saved, tmp_path):
    body = "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)"
    source = saved(onnx_model("(float[4] x) => (float[4] y)", body))
    convert(source, tmp_path / "out.onnx", "--simplify")
    assert kinds(tmp_path / "out.onnx").count("RandomNormalLike") == 2


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_rebuilt_weights_keep_their_names(saved, tmp_path, suffix, dtype):
    out = tmp_path / f"out.{suffix}"
    samples = ["--dtype", dtype, "--calibrate", saved(X)] if dtype == "int8" else []
    convert(saved(classifier(), "m.onnx"), out, "--simplify", *samples)
    tensors = nnkit.load(out).graph.tensors
    assert {"filters", "offset", "dense"} <= {x.name for x in tensors if x.constant}
    assert "BatchNormalization" not in kinds(out)
    assert not any("nnkit" in x.name for x in tensors)


@pytest.mark.parametrize("written", FORMATS)
@pytest.mark.parametrize("stored", FORMATS)
def test_rename(saved, tmp_path, stored, written):
    original, out = saved(classifier(), "m.onnx"), tmp_path / f"out.{written}"
    renames = ["--rename", "x=a=b", "--rename", "y=x"]
    found = convert(in_format(original, stored), out, *renames, "-i", f"x={saved(X)}", "--json")
    assert interface(out) == ["a=b float32[1,3,6,5]", "x float32[1,4]"]
    assert found.json["copied"] == ((stored == "onnx") == (written == "onnx"))
    assert found.json["verification"]["verified"]
    assert all([*s.inputs, *s.outputs] == ["a=b", "x"] for s in nnkit.load(out).signatures)
    assert_close(run(out, X)[0], run(original, X)[0])


def test_rename_reaches_subgraphs_and_dimensions(saved, tmp_path):
    source, out = saved(SWITCHED, "m.onnx"), tmp_path / "out.onnx"
    for simplify in (False, True):
        done = nnkit.convert(source, out, rename={"x": "audio", "n": "rows"}, simplify=simplify)
        assert done.copied != simplify
        assert interface(out)[::3] == ["audio float32[rows,4]", "y float32[rows,4]"]
        onnx.checker.check_model(out, full_check=True)


def test_rename_keeps_unknown_operators(saved, tmp_path):
    net = OnnxNet()
    y = net.op("Secret", net.input(X, "x"), domain="acme")
    source, out = saved(net.model(declared(y, "float32", X.shape))), tmp_path / "out.onnx"
    assert "copied with new names" in convert(source, out, "--rename", "x=image").out
    assert list(onnx.load(out).graph.node[0].input) == ["image"]


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ("--rename xx=a", 'did you mean "x"'),
        ("--rename z=a", "--until makes it an output"),
        ("--rename x=gain", 'the name "gain" twice'),
        ("--rename x=p", 'the name "p" twice'),
        ("--rename x=a --rename y=a", 'the name "a" twice'),
        ("--rename x=a --rename x=b", 'both "a" and "b"'),
        ("--rename x", "write OLD=NEW"),
        ("--freeze 16", "write NAME=INPUT"),
        ("--freeze rat=16", 'did you mean "rate"'),
        ("--freeze rate=0.5", '"rate"'),
        ("--freeze gain=[1,2]", "needs 2 axes"),
        ("--freeze rate=16 -i rate=8", '"rate"'),
    ],
)
def test_an_edit_that_does_not_fit_is_refused(saved, tmp_path, options, mention):
    out = tmp_path / "out.onnx"
    nnkit_command("convert", saved(SWITCHED), out, *options.split()).fails(2, mention)
    assert not out.exists()


@pytest.mark.parametrize("suffix", FORMATS)
def test_freeze_chooses_a_branch_and_fixes_shared_sizes(saved, tmp_path, suffix):
    source, out, gain = saved(SWITCHED, "m.onnx"), tmp_path / f"out.{suffix}", normal(3, 4, seed=1)
    result = convert(source, out, "--freeze", "rate=16", "--freeze", f"gain={saved(gain)}")
    assert 'fixes the dimension "n" at 3' in result.out and "verified" in result.out
    assert interface(out) == ["x float32[3,4]", "y float32[3,4]"] and len(kinds(out)) == 2
    assert_close(run(out, normal(3, 4))[0], run(source, normal(3, 4), np.array(16), gain)[0])


def test_freeze_takes_an_input_out_of_the_signature(saved, tmp_path):
    source, out = in_format(saved(SWITCHED, "m.onnx"), "tflite"), tmp_path / "out.tflite"
    nnkit.convert(source, out, freeze={"rate": 8})
    assert [*nnkit.load(out).signatures[0].inputs] == ["x", "gain"]
    assert_close(run(out, normal(2, 4), normal(2, 4))[0], -np.square(normal(2, 4)))


def test_a_frozen_value_that_breaks_the_model_is_the_callers_fault(saved, tmp_path):
    model = onnx_model("(float[6] x, int64[2] sizes) => (float[?,?] y)", "y = Reshape(x, sizes)")
    result = nnkit_command("convert", saved(model), tmp_path / "o.onnx", "--freeze", "sizes=[4,2]")
    result.fails(2, "number of elements", "--freeze")


@pytest.mark.parametrize("with_frozen", [False, True])
def test_calibration_samples_may_hold_a_frozen_input(saved, tmp_path, with_frozen):
    samples = {"x": normal(8, 1, 4), "gain": normal(8, 1, 4, seed=1)}
    np.savez(tmp_path / "s.npz", **samples, **({"rate": np.full(8, 16)} if with_frozen else {}))
    options = ["--freeze", "rate=16", "--dtype", "int8", "--calibrate", tmp_path / "s.npz"]
    found = convert(saved(SWITCHED), tmp_path / "o.tflite", *options, "--json").json
    assert found["accuracy"]["samples"] == 8 and found["accuracy"]["sqnr"] > 25
