"""`convert --shape` on a batch that the model fixes."""

import numpy as np
import pytest
from helpers.cli import nnkit_command
from helpers.editing import (
    FORMATS,
    assert_close,
    classifier,
    convert,
    decibels,
    in_format,
    interface,
    ints,
    normal,
    run,
)
from helpers.models.onnx_nets import onnx_model

import nnkit


def one_by_one(path, *inputs):
    """A model of batch 1 on each sample in turn."""
    results = [run(path, *(x[n : n + 1] for x in inputs)) for n in range(len(inputs[0]))]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("old", "shape", "sizes"),
    [(1, "batch=?", 3), (1, "x=5,3,6,5", 1), (2, "x=N,3,6,5", 3), (4, "batch=5", 1)],
)
def test_the_batch_changes(saved, tmp_path, suffix, old, shape, sizes):
    source, out = in_format(saved(classifier(old), "m.onnx"), suffix), tmp_path / f"out.{suffix}"
    found = convert(source, out, "--shape", shape, "--json").json
    assert len(found["verification"]["sizes"]) == sizes and not found["verification"]["unverified"]
    name = {"batch=?": "batch", "x=N,3,6,5": "N"}.get(shape, "5")
    name = "?" if suffix != "onnx" and name != "5" else name
    assert interface(out) == [f"x float32[{name},3,6,5]", f"y float32[{name},4]"]
    x = normal(5, 3, 6, 5)
    assert_close(run(out, x)[0], one_by_one(saved(classifier(), "one.onnx"), x)[0])


# Each has the batch of 1 written into it in another way.
NETS = {
    "heads merged with the batch": (
        "h = Reshape(x, heads)  m = Mul(h, each)  s = Softmax(m)  y = Reshape(s, whole)",
        {**ints(heads=[4, 3, 2], whole=[1, 4, 6]), "each": normal(4, 1, 2)},
    ),
    "time first": (
        """t = Transpose<perm=[1,0,2]>(x)  rows = Reshape(t, flat)  p = MatMul(rows, w)
        back = Reshape(p, steps)  y = Transpose<perm=[1,0,2]>(back)""",
        {**ints(flat=[4, 6], steps=[4, 1, 6]), "w": normal(6, 6)},
    ),
    "a class token": ("y = Concat<axis=1>(token, x)", {"token": normal(1, 1, 6)}),
    "a slice of all axes": ("y = Slice(x, starts, ends)", ints(starts=[0, 1, 0], ends=[1, 3, 4])),
    "a squeezed batch": (
        "s = Squeeze(x, first)  r = Relu(s)  y = Unsqueeze(r, first)",
        ints(first=[0]),
    ),
    "an expansion": (
        "u = Unsqueeze(x, axis)  y = Expand(u, sizes)",
        ints(axis=[1], sizes=[1, 2, 4, 6]),
    ),
    "a resize to sizes": (
        'u = Unsqueeze(x, axis)  y = Resize<mode="linear">(u, , , sizes)',
        ints(axis=[1], sizes=[1, 1, 8, 12]),
    ),
    "a first state": (
        """t = Transpose<perm=[1,0,2]>(x)  all, last = GRU<hidden_size=2>(t, w, r, , , state)
        y = Transpose<perm=[1,0,2]>(last)""",
        {"w": normal(1, 6, 6), "r": normal(1, 6, 2), "state": normal(1, 1, 2)},
    ),
    "a traced mask": ("y = GatherND(x, pairs)", ints(pairs=[[[0, 2], [0, 1]]])),
    "a transposed convolution": (
        "u = Unsqueeze(x, axis)  y = ConvTranspose<strides=[2,2]>(u, w)",
        {**ints(axis=[1]), "w": normal(1, 2, 2, 2)},
    ),
}


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("name", NETS)
def test_constants_follow_the_batch(saved, tmp_path, name, suffix):
    body, constants = NETS[name]
    original = saved(onnx_model("(float[1,4,6] x) => (y)", body, **constants), "m.onnx")
    x, out = normal(3, 4, 6), tmp_path / f"out.{suffix}"
    source = in_format(original, suffix) if name != "a first state" else original
    for batch in (None, 3):
        nnkit.convert(source, out, shapes={"batch": batch})
        assert_close(run(out, x)[0], one_by_one(original, x)[0])


def test_other_dimensions_stay_dynamic(saved, tmp_path):
    model = onnx_model(
        "(float[1,t,6] x) => (float[1,t,2,3] y)",
        """steps = Shape<start=1, end=2>(x)  sizes = Concat<axis=0>(one, steps, heads)
        rows = Reshape(x, flat)  s = Softmax(rows)  y = Reshape(s, sizes)""",
        **ints(one=[1], heads=[2, 3], flat=[-1, 6]),
    )
    source, out, x = saved(model, "m.onnx"), tmp_path / "out.onnx", normal(3, 5, 6)
    convert(source, out, "--shape", "batch=?")
    assert interface(out) == ["x float32[batch,t,6]", "y float32[batch,t,2,3]"]
    assert_close(run(out, x)[0], one_by_one(source, x)[0])


def test_a_state_has_the_batch_on_its_own_axis_and_a_table_has_none(saved, tmp_path):
    model = onnx_model(
        "(float[1,4] x, float[2,1,4] state, float[4] gain) => (float[2,1,4] y)",
        "m = Mul(x, gain)  y = Add(m, state)",
    )
    out = tmp_path / "out.onnx"
    result = convert(saved(model), out, "--shape", "x=N,4", "--shape", "state=2,N,4")
    assert 'all samples share "gain"' in result.out
    assert interface(out)[1:] == ["state float32[2,N,4]", "gain float32[4]", "y float32[2,N,4]"]


@pytest.mark.parametrize("count", [1, 3])
def test_samples_have_the_old_batch_or_the_new(saved, tmp_path, count):
    x, out = saved(normal(count, 3, 6, 5)), tmp_path / "out.onnx"
    found = convert(saved(classifier()), out, "--shape", "batch=3", "-i", x, "--json").json
    assert found["verification"]["sizes"] == [{"x": [3, 3, 6, 5]}]


@pytest.mark.parametrize(
    ("batch", "body", "cause"),
    [
        (1, "m = ReduceMean(x)  y = Sub(x, m)", 'ReduceMean (operator 0, output "m") gives [1,1]'),
        (1, "y = Softmax<axis=0>(x)", "works across the batch"),
        (1, "t = Transpose(x)  y = MatMul(x, t)", "works across the batch"),
        (2, "y = Add(x, rows)", "other values for each of the 2 samples"),
        (2, "y = Slice(x, first, second)", "only some of the samples"),
    ],
)
def test_a_model_that_mixes_samples_is_refused(saved, tmp_path, batch, body, cause):
    constants = {"rows": normal(2, 4), **ints(first=[0], second=[1])}
    source = saved(onnx_model(f"(float[{batch},4] x) => (y)", body, **constants))
    result = nnkit_command("convert", source, tmp_path / "o.onnx", "--shape", "batch=?")
    result.fails(3, "the batch cannot change", cause)


def test_the_verification_sees_mixed_samples(saved, tmp_path):
    source = saved(onnx_model("(float[1,4] x) => (y)", "y = CumSum(x, axis)", axis=np.int64(0)))
    line = [source, tmp_path / "o.onnx", "--shape", "batch=2"]
    nnkit_command("convert", *line).fails(1, "the output of CumSum", "may mix the samples")
    assert "samples apart" in convert(*line, "--no-verify").err


@pytest.mark.parametrize(
    ("shape", "mention"),
    [
        ("batch=0", "cannot become one of 0"),
        ("x=1,3,7,5", "cannot be [1,3,7,5]"),
        ("x=2,3,7,5", "cannot be [2,3,7,5]"),
        ("x=N,3,7,5", "no fixed batch there"),
    ],
)
def test_no_other_size_changes(saved, tmp_path, shape, mention):
    result = nnkit_command("convert", saved(classifier()), tmp_path / "o.onnx", "--shape", shape)
    result.fails(2, mention)


def test_a_question_mark_still_leaves_a_size_as_it_is(saved, tmp_path):
    result = convert(saved(classifier()), tmp_path / "out.onnx", "--shape", "x=?,3,6,5")
    assert "write batch=?" in result.err and "copied unchanged" in result.out


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_new_batch_is_quantised_on_single_samples(saved, tmp_path, suffix):
    source, out, x = saved(classifier(), "m.onnx"), tmp_path / f"q.{suffix}", normal(7, 3, 6, 5)
    options = ["--shape", "batch=3", "--dtype", "int8", "--calibrate", saved(x), "--json"]
    accuracy = convert(source, out, *options).json["accuracy"]
    measured = decibels(run(out, x[:3])[0], one_by_one(source, x[:3])[0])
    assert accuracy["samples"] == 7 and measured > 25
    # The quantised file takes another batch in its turn, and is verified layer by layer.
    again = convert(out, tmp_path / f"again.{suffix}", "--shape", "batch=?", "--json").json
    assert again["verification"]["layers"] and len(again["verification"]["sizes"]) == 3
