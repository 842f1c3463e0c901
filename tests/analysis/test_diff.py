"""`inspect --diff`."""

import numpy as np
import onnx
import pytest
from helpers.cli import nnkit_command
from helpers.editing import classifier, convert, in_format, ints, normal
from helpers.models.onnx_nets import onnx_model

import nnkit


def diff(first, second):
    return nnkit.inspect(first, diff=second).diff


def lines(first, second):
    result = nnkit_command("inspect", first, "--diff", second)
    assert result.code == 0, result.err
    return [" ".join(line.split()) for line in result.out.splitlines()]


def test_the_same_model_in_other_bytes(saved, tmp_path):
    source = saved(classifier(), "m.onnx")
    nnkit.save(source, tmp_path / "m.json")
    assert lines(source, tmp_path / "m.json")[0].startswith("same ")
    found = nnkit_command("inspect", source, "--diff", source, "--json").json["diff"]
    assert found["same"] and found["equal_weights"] == 7
    assert "diff" not in nnkit_command("inspect", source, "--json").json


def test_each_kind_of_change(saved):
    w = normal(4, 4)
    first = onnx_model(
        "(float[1,4] x, float[1] gone) => (a, b)",
        "p = MatMul(x, w)  a = LeakyRelu<alpha=0.5>(p)  r = Reshape(p, sizes)  b = Sin(r)",
        **{"w": w, **ints(sizes=[2, 2])},
    )
    second = onnx_model(
        "(float[1,4] x) => (b, a)",
        "p = MatMul(x, w)  a = LeakyRelu(p)  r = Reshape(p, sizes)  b = Cos(r)",
        **{"w": w.T, **ints(sizes=[4, 1])},
    )
    shown = lines(saved(first), saved(second))
    for line in (
        'input - "gone" float32[1]',
        'output ~ "a" float32[1,4], from position 0 to 1',
        "operators Sin 1 -> 0",
        'operator ~ LeakyRelu "a": alpha 0.5 -> none',
        'operator ~ Sin -> Cos "b"',
        'tensor ~ "r" float32[2,2] -> float32[4,1]',
        "weights 0 equal, 2 changed",
    ):
        assert line in shown
    assert diff(first, second).weights[0].max_error == pytest.approx(np.abs(w - w.T).max())


def test_a_new_name_is_one_change(saved, tmp_path):
    source, out = saved(classifier(), "m.onnx"), tmp_path / "out.onnx"
    convert(source, out, "--rename", "x=image", "--no-verify")
    assert lines(source, out) == ['input ~ "x" -> "image" float32[1,3,6,5]', "weights 7 equal"]
    model = onnx.load(source)
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "kernel"
    found = diff(source, model.SerializeToString())
    assert [(x.after.name, x.max_error) for x in found.weights] == [("kernel", 0)]
    assert not found.nodes and not found.same


def test_layouts_and_words_of_another_format_are_no_change(saved, tmp_path):
    nnkit.convert(saved(classifier()), tmp_path / "m.onnx", simplify=True, verify=False)
    found = diff(tmp_path / "m.onnx", in_format(tmp_path / "m.onnx", "tflite"))
    assert (found.weights, found.equal_weights, found.tensors, found.inputs) == ([], 3, [], [])
    assert "Conv" not in [x.name for x in found.operators] and not found.operators_in_own_terms


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_quantised_weights_are_compared_as_real_numbers(saved, tmp_path, suffix):
    w = normal(8, 6)
    source = saved(onnx_model("(float[1,8] x) => (y)", "y = MatMul(x, w)", w=w))
    out = tmp_path / f"out.{suffix}"
    nnkit.convert(source, out, dtype="int8", calibrate=normal(4, 1, 8), verify=False)
    found = diff(source, out)
    (change,) = (x for x in found.weights if x.before)
    assert (change.after.name, change.after.dtype) == ("w", "int8") and not found.nodes
    spanned = np.vstack([w, w[::2] + w[1::2]]) if suffix == "onnx" else w  # pairs must fit there
    assert 0 < change.max_error <= np.abs(spanned).max() / 254 * 1.001 and change.sqnr > 40
    assert all(x.after.dtype == "int32" for x in found.weights if not x.before)  # a zero bias


def test_a_scale_alone_is_a_change():
    first, second = (
        onnx_model("(float[2] x) => (y)", "y = QuantizeLinear(x, s)", s=np.float32(scale))
        for scale in (0.5, 0.25)
    )
    assert [x.max_error for x in diff(first, second).weights] == [0.25]


def test_invalid_models_and_odd_constants(saved):
    constants = {"nan": np.float32([np.nan, 1]), "words": np.array(["a", "b"], object)}
    broken = saved(onnx_model("(float[3] x) => (y)", "y = Add(x, nan)", **constants))
    assert diff(broken, broken).same
    assert any("valid: False -> True" in line for line in lines(broken, saved(classifier())))
    nnkit_command("inspect", broken, "--diff", "nothing.onnx").fails(2, "nothing.onnx")
