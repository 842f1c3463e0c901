"""`convert --dtype`: the formats' own runtimes run the results."""

import numpy as np
import pytest
from helpers import oracles
from helpers.case import RNG, Const
from helpers.cli import DIGITS, ROOT, nnkit_command
from helpers.deployed import run_deployed, saved
from helpers.models.onnx_nets import OnnxNet

import nnkit

IMAGES = next(iter(np.load(ROOT / "examples/held_out.npz").values()))
LABELS = np.load(ROOT / "examples/held_out_labels.npy")
CALIBRATED, SCORED = slice(100), slice(100, None)


def normal(*shape, spread=1.0):
    return (RNG.standard_normal(shape) * spread).astype(np.float32)


def weights(*shape):
    return Const(normal(*shape, spread=0.3))


def number(value):
    return Const(np.float32(value))


@pytest.fixture
def digits(tmp_path):
    np.savez(tmp_path / "digits.npz", image=IMAGES[CALIBRATED])
    return tmp_path / "digits.npz"


def share_right(path):
    (found,) = run_deployed(path.read_bytes(), [IMAGES[SCORED]])
    return np.mean(found.argmax(1) == LABELS[SCORED])


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize(("dtype", "most"), [("int8", 0.4), ("uint8", 0.4), ("float16", 0.6)])
def test_the_example_shrinks_and_loses_under_one_point(dtype, most, suffix, digits, tmp_path):
    out = tmp_path / f"small.{suffix}"
    nnkit.convert(DIGITS, out, dtype=dtype, calibrate=None if dtype == "float16" else digits)
    assert out.stat().st_size < most * DIGITS.stat().st_size
    assert share_right(out) > share_right(DIGITS) - 0.01


def constant_types(path):
    nodes = nnkit.load(path).graph.nodes
    return {x.type.name for node in nodes for x in node.operands if x.constant is not None}


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_float32_widens_halved_weights(suffix, tmp_path):
    half, wide = tmp_path / f"half.{suffix}", tmp_path / f"wide.{suffix}"
    nnkit.convert(DIGITS, half, dtype="float16")
    nnkit.convert(half, wide, dtype="float32")
    assert "float16" in constant_types(half) - constant_types(wide)
    assert share_right(wide) == share_right(half)


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_float32_widens_a_float16_model_between_its_inputs_and_outputs(suffix, tmp_path):
    net, out = OnnxNet(), tmp_path / f"wide.{suffix}"
    x, matrix = normal(2, 8).astype("float16"), normal(8, 8).astype("float16")
    case = net.case(net.op("Tanh", net.op("MatMul", net.input(x), Const(matrix))))
    done = nnkit.convert(case.model, out, dtype="float32")
    assert "float16" not in constant_types(out)
    assert done.operators["CAST" if suffix == "tflite" else "Cast"] == 2
    (found,) = run_deployed(out.read_bytes(), [x])
    assert found.dtype == "float16"
    np.testing.assert_allclose(found, np.tanh(x.astype("float32") @ matrix), atol=1e-3)


def test_int8_weights_have_a_scale_for_each_channel(digits, tmp_path):
    nnkit.convert(DIGITS, tmp_path / "small.tflite", dtype="int8", calibrate=digits)
    nodes = nnkit.load(tmp_path / "small.tflite").graph.nodes
    layers = [node.inputs[1] for node in nodes if node.op in ("CONV_2D", "FULLY_CONNECTED")]
    assert [len(x.quant.scale) for x in layers] == [16, 32, 10]
    assert all(x.dtype == np.int8 and not any(x.quant.zero_point) for x in layers)


def test_the_report_gives_the_sizes_the_loss_and_the_worst_layers(digits, tmp_path):
    line = ("convert", DIGITS, tmp_path / "small.tflite", "--dtype", "int8", "--calibrate", digits)
    shown = nnkit_command(*line)
    for words in ("the same top class", "the layers that lose most", '"scores"', "(from "):
        assert words in shown.out
    report = nnkit_command(*line, "--json").json
    assert report["source_size"] == DIGITS.stat().st_size
    assert report["size"] == (tmp_path / "small.tflite").stat().st_size
    (output,) = report["accuracy"]["outputs"]
    assert output["top_1_agreement"] > 0.98
    assert 0 < output["max_error"] < 0.2
    ratios = [layer["sqnr"] for layer in report["accuracy"]["worst_layers"]]
    assert ratios == sorted(ratios)
    assert all(layer["cosine"] > 0.99 for layer in report["accuracy"]["worst_layers"])


def mobile_block(net, x):
    y = net.op("Conv", x, weights(8, 4, 3, 3), weights(8), pads=[1] * 4, strides=[2, 2])
    y = net.op("Mul", y, net.op("Clip", net.op("Add", y, number(3)), number(0), number(6)))
    y = net.op("Conv", net.op("Div", y, number(6)), weights(8, 1, 3, 3), group=8, pads=[1] * 4)
    gate = net.op("Conv", net.op("GlobalAveragePool", y), weights(8, 8, 1, 1))
    return net.op("Mul", net.op("HardSwish", y), net.op("HardSigmoid", gate))


def decoder(net, x):
    pooled = net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], dilations=[1, 1])
    pooled = net.op("AveragePool", pooled, kernel_shape=[2, 2], dilations=[2, 2])
    grown = net.op("ConvTranspose", pooled, weights(4, 3, 2, 2), weights(3), strides=[2, 2])
    resized = net.op("Resize", pooled, None, Const(np.float32([1, 1, 2, 2])), mode="linear")
    both = net.op("Concat", net.op("Tanh", grown), net.op("LeakyRelu", resized), axis=1)
    return net.op("Pad", both, Const(np.array([0, 0, 1, 1, 0, 0, 1, 1])), number(2.5))


def attention(net, x):
    rows = net.op("Reshape", x, Const(np.array([1, 16, 16])))
    keys = net.op("Add", net.op("MatMul", rows, weights(16, 16)), weights(16))
    scores = net.op("MatMul", rows, net.op("Transpose", keys, perm=[0, 2, 1]))
    shares = net.op("Softmax", net.op("Div", scores, number(8)))
    return net.op("Gelu", net.op("MatMul", shares, rows))


def odd_layers(net, x):
    """A dead filter, a channel that is all bias, and a clamp that no layer can fuse."""
    filters = normal(3, 4, 1, 1) * np.float32([0, 1e-9, 1]).reshape(3, 1, 1, 1)
    y = net.op("Conv", x, Const(filters), Const(np.float32([0, 1, 0])))
    dead = net.op("Relu", net.op("Conv", x, Const(0 * filters), Const(np.float32([-1] * 3))))
    return net.op("Sum", net.op("Clip", y, number(0.5), number(2)), dead, y)


def converted(build, dtype, suffix, tmp_path):
    """The written model, and its largest error as a share of the output's range."""
    net, samples = OnnxNet(), normal(16, 4, 8, 8)
    case = net.case(build(net, net.input(samples[:1])))
    np.save(tmp_path / "samples.npy", samples)
    out = tmp_path / f"small.{suffix}"
    done = nnkit.convert(
        saved(case.model, tmp_path), out, dtype=dtype, calibrate=tmp_path / "samples.npy"
    )
    assert done.accuracy.outputs[0].mean_cosine > 0.99
    (expected,) = oracles.onnxruntime(case.model, case.inputs)
    runs = (oracles.run, run_deployed)
    found = np.array([run(out.read_bytes(), case.inputs)[0] for run in runs])
    return nnkit.load(out), np.abs(found - expected).max() / np.ptp(expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("build", [mobile_block, decoder, attention, odd_layers])
def test_everything_between_the_interface_is_integers(build, dtype, tmp_path):
    model, error = converted(build, dtype, "tflite", tmp_path)
    floats = [y for node in model.graph.nodes for y in node.outputs if y.dtype == np.float32]
    assert floats == model.outputs
    assert error < 0.05


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("build", [mobile_block, decoder, attention, odd_layers])
def test_onnxruntime_runs_the_qdq_form(build, dtype, tmp_path):
    assert converted(build, dtype, "onnx", tmp_path)[1] < 0.05


def normalization(net, x):
    """One row is far quieter than the rest, so no 8-bit scale holds all their variances."""
    x, last = net.op("Mul", x, Const(np.float32([0.1] + [1] * 7)[:, None])), Const(np.array([3]))
    centred = net.op("Sub", x, net.op("ReduceMean", x, last))
    variance = net.op("ReduceMean", net.op("Mul", centred, centred), last)
    return net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, number(1e-12))))


def test_a_variance_is_not_rounded(tmp_path):
    assert converted(normalization, "int8", "tflite", tmp_path)[1] < 0.15


def test_a_sigmoids_input_is_measured_only_where_it_matters(tmp_path):
    def steep(net, x):
        return net.op("Sigmoid", net.op("Mul", x, Const(np.float32([1] * 7 + [255]))))

    model, _ = converted(steep, "int8", "tflite", tmp_path)
    (node,) = (node for node in model.graph.nodes if node.op == "LOGISTIC")
    assert node.inputs[0].quant.scale == pytest.approx([16 / 255])


def test_an_operator_without_an_integer_form_stays_float_with_a_note(tmp_path):
    net = OnnxNet()
    y = net.op(
        "MatMul", net.op("Atan", net.op("MatMul", normal(1, 4), weights(4, 4))), weights(4, 2)
    )
    source = saved(net.case(y).model, tmp_path)
    (tmp_path / "samples").mkdir()
    for n in range(3):
        np.save(tmp_path / f"samples/{n}.npy", normal(4))
    options = ("--dtype", "int8", "--calibrate", tmp_path / "samples")
    done = nnkit_command("convert", source, tmp_path / "net.tflite", *options)
    assert done.code == 0
    assert "1 operator stayed in float32: Atan" in done.err


def test_many_samples_are_calibrated_compiled_with_progress(tmp_path):
    told = []
    done = nnkit.convert(
        DIGITS,
        tmp_path / "small.tflite",
        dtype="int8",
        calibrate=ROOT / "examples/held_out.npz",
        progress=lambda *counts: told.append(counts),
    )
    steps = 2 * (500 - done.accuracy.samples)  # two passes over those that are not held out
    assert told == [(n, steps) for n in range(1, steps + 1)]
    assert done.accuracy.outputs[0].mean_cosine > 0.999


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"image": IMAGES[:0]}, "holds no samples"),
        ({"image": IMAGES[:4, :, :7]}, "image"),
        ({"picture": IMAGES[:4], "label": LABELS[:4]}, "picture"),
        ({"image": IMAGES[:4] * np.nan}, "NaN"),
    ],
)
def test_unfit_samples_are_refused(arrays, words, tmp_path):
    np.savez(tmp_path / "samples.npz", **arrays)
    options = ("--dtype", "int8", "--calibrate", tmp_path / "samples.npz")
    nnkit_command("convert", DIGITS, tmp_path / "small.tflite", *options).fails(2, words)
    assert not (tmp_path / "small.tflite").exists()


def test_a_model_is_not_quantised_twice(digits, tmp_path):
    options = ("--dtype", "int8", "--calibrate", digits)
    nnkit_command("convert", DIGITS, tmp_path / "once.onnx", *options)
    again = nnkit_command("convert", tmp_path / "once.onnx", tmp_path / "twice.tflite", *options)
    again.fails(2, "quantised already")


def test_weights_that_overflow_float16_stay_float32(tmp_path):
    net = OnnxNet()
    case = net.case(net.op("MatMul", normal(2, 8), Const(normal(8, 8, spread=1e6))))
    nnkit.convert(saved(case.model, tmp_path), tmp_path / "half.onnx", dtype="float16")
    found = oracles.run((tmp_path / "half.onnx").read_bytes(), case.inputs)
    np.testing.assert_allclose(found, oracles.run(case.model, case.inputs), rtol=1e-5)
