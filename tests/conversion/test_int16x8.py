"""`convert --dtype int16x8`: each runtime that has the type runs the result, as nnkit does."""

import numpy as np
import pytest
from helpers import oracles
from helpers.case import Const, const
from helpers.cli import nnkit_command
from helpers.deployed import run_deployed, saved
from helpers.models.onnx_nets import OnnxNet
from helpers.probes.runtimes import MODULES, failure

import nnkit

RNG = np.random.default_rng(0)
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
MAX_ERROR = 0.02  # of the output's largest magnitude; rounding the weights takes nearly all of it


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32")


def weights(*shape, terms):
    return Const(normal(*shape) / np.float32(terms**0.5))


def convolutional():
    net, samples = OnnxNet(), normal(8, 3, 10, 10)
    y = net.op("Conv", samples[:1], weights(8, 3, 3, 3, terms=27), Const(normal(8)), pads=[1] * 4)
    y = net.op("Relu", y)
    branch = net.op("Conv", y, weights(8, 1, 3, 3, terms=9), group=8, pads=[1] * 4)
    y = net.op("MaxPool", net.op("Add", y, branch), kernel_shape=[2, 2], strides=[2, 2])
    y = net.op("Flatten", net.op("GlobalAveragePool", y))
    return net.case(net.op("Gemm", y, weights(8, 5, terms=8), Const(normal(5)))), [samples]


def transformer():
    """Attention with a mask as BERT makes it, a LayerNormalization, and a SiLU."""
    net, samples = OnnxNet(), normal(8, 6, 16)
    masks = (np.arange(6) < RNG.integers(3, 6, (8, 1, 1))).astype("float32")
    x, mask = net.input(samples[:1]), net.input(masks[:1])

    def dense(y):
        return net.op("MatMul", y, weights(16, 16, terms=16))

    scores = net.op("MatMul", dense(x), net.op("Transpose", dense(x), perm=[0, 2, 1]))
    fill = net.op("Mul", net.op("Sub", const(1, "f"), mask), const(np.finfo("f").min, "f"))
    shares = net.op("Softmax", net.op("Add", net.op("Div", scores, const(4, "f")), fill))
    y = net.op("Add", x, net.op("MatMul", shares, dense(x)))
    y = dense(net.op("LayerNormalization", y, Const(normal(16)), Const(normal(16))))
    return net.case(dense(net.op("Mul", y, net.op("Sigmoid", y)))), [samples, masks]


NETWORKS = {"convolutional": convolutional(), "transformer": transformer()}


def calibration(name, folder):
    case, samples = NETWORKS[name]
    names = [x.name for x in case.load().inputs]
    np.savez(folder / "samples.npz", **dict(zip(names, samples, strict=True)))
    return folder / "samples.npz"


def converted(name, out, **options):
    case, samples = NETWORKS[name][0], calibration(name, out.parent)
    nnkit.convert(case.model, out, dtype="int16x8", calibrate=samples, **options)
    return nnkit.load(out)


def assert_close(found, expected, share):
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("name", NETWORKS)
def test_litert_and_tflite_micro_run_it(name, tmp_path):
    case, out = NETWORKS[name][0], tmp_path / "wide.tflite"
    model = converted(name, out, target="tflite-micro")
    layers = [node for node in model.graph.nodes if node.op in LAYERS]
    assert {node.outputs[0].type.name for node in layers} == {"int16"}
    # With a narrower bias or none, LiteRT's default kernels keep their sums in int32.
    assert {node.inputs[2].type.name for node in layers if node.op != "BATCH_MATMUL"} == {"int64"}
    (ours,) = nnkit.Session(model, "ref").run(case.inputs)
    assert_close(ours, case.answer()[0], MAX_ERROR)
    tolerance = 1e-3 * np.abs(ours).max()
    for target in ("litert", "tflite-micro"):
        pytest.importorskip(MODULES[target])
        assert not failure(target, out.read_bytes(), case.inputs, [ours], tolerance), target


def test_a_circle_file_runs_compiled_and_gives_what_litert_does(tmp_path):
    case, tflite = NETWORKS["convolutional"][0], tmp_path / "wide.tflite"
    converted("convolutional", tflite)
    session = nnkit.Session(converted("convolutional", tmp_path / "wide.circle"), "cpu")
    (found,), (expected,) = session.run(case.inputs), oracles.run(tflite.read_bytes(), case.inputs)
    assert not session.fallbacks
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_onnxruntime_runs_it(name, tmp_path):
    case, out = NETWORKS[name][0], tmp_path / "wide.onnx"
    model = converted(name, out, target="onnxruntime")
    rounded = [node for node in model.graph.nodes if node.op == "QuantizeLinear"]
    assert {node.inputs[2].type.name for node in rounded} == {"int16"}
    (theirs,) = run_deployed(out.read_bytes(), case.inputs)
    assert_close(theirs, case.answer()[0], MAX_ERROR)
    assert_close(nnkit.Session(model, "ref").run(case.inputs)[0], theirs, 1e-3)


@pytest.mark.parametrize(
    ("suffix", "options", "words"),
    [
        ("circle", ["--target", "onert"], "onert has no int16 kernels"),
        ("onnx", ["--opset", "17"], "opset 17 cannot quantise to int16"),
    ],
)
def test_it_is_refused_where_the_type_is_lacking(suffix, options, words, tmp_path):
    source, out = saved(NETWORKS["convolutional"][0].model, tmp_path), tmp_path / f"wide.{suffix}"
    wide = "--dtype", "int16x8", "--calibrate", calibration("convolutional", tmp_path)
    nnkit_command("convert", source, out, *wide, *options).fails(3, words)
    assert not out.exists()
