"""Which operators stay in integers, and that the runtimes then give the source's numbers."""

import numpy as np
import pytest
from helpers import oracles
from helpers.cli import nnkit_command
from helpers.deployed import run_deployed, saved
from helpers.models.onnx_nets import onnx_model
from helpers.probes.runtimes import MODULES, failure

import nnkit

RNG = np.random.default_rng(0)
SAMPLES = RNG.normal(size=(4, 3, 6, 6)).astype("f")
BYTES = np.arange(-128, 128).astype(np.int8)


def weights(*shape):
    return RNG.normal(0, 0.3, shape).astype("f")


def in_floats(path):
    """The operators that compute on float32. Conversions and changes of layout do not count."""
    plain = ("QUANTIZE", "DEQUANTIZE", "TRANSPOSE", "RESHAPE")
    nodes = (node for node in nnkit.load(path).graph.nodes if node.op not in plain)
    return [n.op for n in nodes if any(x.dtype == np.float32 for x in (*n.operands, *n.outputs))]


# Models that are quantised already


def qdq_model(body, scale, zero, shape="1,2,256", **constants):
    """`body` leads from the real values `a` of an int8 input to `b`, which is quantised again."""
    text = f"a = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(b, t, u)"
    params = {"s": np.float32(0.04), "z": np.int8(-5), "t": np.float32(scale), "u": zero}
    return onnx_model(f"(int8[{shape}] x) => (y)", text, **params, **constants)


CHANNELS = {name: np.float32([0.8, 1.5]) for name in ("gain", "bias", "mean", "variance")}
FUNCTIONS = {
    "HardSigmoid": ("b = HardSigmoid(a)", 1 / 255, -128, {}),
    "Swish": ("g = Sigmoid(a) b = Mul(a, g)", 0.025, -100, {}),
    "a finer Sigmoid": ("b = Sigmoid(a)", 0.001, -128, {}),
    "Neg": ("b = Neg(a)", 0.05, 3, {}),
    "Mish": ("b = Mish(a)", 0.025, -100, {}),
    "Elu": ("b = Elu<alpha=0.5>(a)", 0.025, -100, {}),
    "Erf": ("d = Div(a, root) b = Erf(d)", 1 / 127, 0, {"root": np.float32(2**0.5)}),
    "PRelu": ("b = PRelu(a, slope)", 0.03, -50, {"slope": np.float32([[0.1], [-0.3]])}),
    "BatchNorm": ("b = BatchNormalization(a, gain, bias, mean, variance)", 0.06, 0, CHANNELS),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_one_tensor_is_integer_and_right_on_every_value(name, tmp_path):
    body, scale, zero, constants = FUNCTIONS[name]
    source, x = qdq_model(body, scale, np.int8(zero), **constants), np.tile(BYTES, (1, 2, 1))
    done = nnkit_command("convert", saved(source, tmp_path), out := tmp_path / "out.tflite")
    assert (done.code, done.err, in_floats(out)) == (0, "", [])
    (expected,) = oracles.run(source, [x])
    for run in (oracles.run, run_deployed):
        assert np.abs(run(out.read_bytes(), [x])[0].astype(int) - expected).max() <= 1


def test_a_table_survives_the_way_back_to_onnx(tmp_path):
    source, x = qdq_model("b = Softplus(a)", 0.02, np.int8(-128), shape="256"), BYTES
    nnkit.convert(saved(source, tmp_path), tmp_path / "a.tflite")
    nnkit.convert(tmp_path / "a.tflite", back := tmp_path / "b.onnx")
    np.testing.assert_array_equal(oracles.run(back.read_bytes(), [x]), oracles.run(source, [x]))


@pytest.mark.parametrize(
    ("body", "suffix", "words"),
    [
        ("b = CumSum(a, axis)", "tflite", "1 operator stayed in float32 between integer ones"),
        ("b = Mish(a)", "circle", "no int8 kernel for Mish, so float32 is used"),
    ],
)
def test_a_float_island_is_named(body, suffix, words, tmp_path):
    source = qdq_model(body, 0.1, np.int8(0), axis=np.int64(1))
    done = nnkit_command("convert", saved(source, tmp_path), out := tmp_path / f"out.{suffix}")
    assert done.code == 0 and in_floats(out)
    assert words in done.err and body[4 : body.index("(")] in done.err


@pytest.mark.parametrize("scale", [0.001, 0.04, 3])
@pytest.mark.parametrize("test", ["Less(a, c)", "GreaterOrEqual(c, a)", "Greater(a, c)"])
def test_a_comparison_splits_the_integers_where_it_split_the_floats(test, scale, tmp_path):
    constants = {"s": np.float32(scale), "c": np.float32([[7.5], [-20]]) * np.float32(scale)}
    body = f"a = DequantizeLinear(x, s, z) y = {test}"
    source = onnx_model("(int8[256] x) => (y)", body, z=np.int8(9), **constants)
    nnkit.convert(saved(source, tmp_path), out := tmp_path / "out.tflite", verify=False)
    assert in_floats(out) == []
    found = oracles.run(out.read_bytes(), [BYTES])
    np.testing.assert_array_equal(found, oracles.run(source, [BYTES]))


@pytest.mark.parametrize(("size", "is_integer"), [(3, True), (8, False)])
def test_int16_is_resized_in_floats_where_the_kernel_would_drift(size, is_integer, tmp_path):
    body = """a = DequantizeLinear(x, s, z) b = Resize<mode="linear",
        coordinate_transformation_mode="align_corners">(a, , , sizes) y = QuantizeLinear(b, s, z)"""
    constants = {"s": np.float32(1e-4), "z": np.int16(0), "sizes": np.array([1, 1, size, size])}
    source = saved(onnx_model("(int16[1,1,2,2] x) => (y)", body, **constants), tmp_path)
    nnkit.convert(source, out := tmp_path / "out.tflite", inputs=[np.int16([[[[0, 30000]] * 2]])])
    assert (in_floats(out) == []) == is_integer


# Models that nnkit quantises

ERF_GELU = "d = Div(c, root) e = Erf(d) p = Add(e, one) m = Mul(c, p) y = Mul(m, half)"
NEAREST = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
CONSTANTS = {
    "root": np.float32(2**0.5),
    "one": np.float32(1),
    "half": np.float32(0.5),
    "w": weights(4, 3, 3, 3),
    "slope": weights(4, 1, 1),
    "spread": weights(4, 1, 4, 4),
    "twice": np.array([1, 2, 1, 1]),
    "backwards": np.array([2, 1, 0]),
    "uneven": np.float32([1, 1, 3, 2]),
    "channels": np.array([1]),
}
TAILS = {
    "HardSwish": "y = HardSwish(c)",
    "PRelu": "y = PRelu(c, slope)",
    "Gelu": ERF_GELU,
    "Mish": "y = Mish(c)",
    "Exp": "t = Tanh(c) y = Exp(t)",
    "Tile": "y = Tile(c, twice)",
    "GlobalMaxPool": "y = GlobalMaxPool(c)",
    "AveragePool": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)",
    "ConvTranspose": "y = ConvTranspose<strides=[2,2], group=4, pads=[1,1,1,1]>(c, spread)",
    "DepthToSpace": "y = DepthToSpace<blocksize=2>(c)",
    "SpaceToDepth": "y = SpaceToDepth<blocksize=2>(c)",
    "Gather": "y = Gather<axis=1>(c, backwards)",
    "Resize": f"y = Resize<{NEAREST}>(c, , uneven)",
    "ReduceMean": "y = ReduceMean(c, channels)",
    "Where": "g = Greater(c, half) t = Tanh(c) y = Where(g, c, t)",
    "ArgMax": "y = ArgMax<axis=1>(c)",
}


def quantized(name, folder, **options):
    body = f"c = Conv<pads=[1,1,1,1]>(x, w) {TAILS[name]}"
    used = {key: value for key, value in CONSTANTS.items() if key in body}
    source = saved(onnx_model("(float[1,3,6,6] x) => (y)", body, **used), folder)
    done = nnkit.convert(source, out := folder / "out.tflite", calibrate=SAMPLES, **options)
    assert in_floats(out) == [] and done.float_layers == []
    return done, out


@pytest.mark.parametrize("name", ["HardSwish", "PRelu", "Tile", "DepthToSpace", "AveragePool"])
def test_int16_has_a_form_where_it_lacks_the_kernel(name, tmp_path):
    done, out = quantized(name, tmp_path, dtype="int16x8")
    assert done.accuracy.sqnr > 38
    expected = nnkit.Session(out, backend="ref").run([SAMPLES[:1]])
    np.testing.assert_allclose(oracles.run(out.read_bytes(), [SAMPLES[:1]]), expected, atol=1e-5)


@pytest.mark.parametrize("name", TAILS)
def test_a_network_is_integer_from_end_to_end_on_tflite_micro(name, tmp_path):
    options = {"dtype": "int8", "io_type": "int8", "target": "tflite-micro", "layout": "nhwc"}
    done, out = quantized(name, tmp_path, **options)
    (loss,) = done.accuracy.outputs
    assert loss.top_1_agreement > 0.9 if name == "ArgMax" else loss.sqnr > 25
    assert "DEQUANTIZE" not in done.operators
    # Vela leaves these to the CPU, in the forms that they have here.
    slow = {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESIZE_NEAREST_NEIGHBOR"}
    assert slow.isdisjoint(done.operators) and (name != "Gather" or "GATHER" not in done.operators)
    x = RNG.integers(-128, 128, (1, 6, 6, 3), np.int8)
    expected = nnkit.Session(out, backend="ref").run([x])
    pytest.importorskip(MODULES["tflite-micro"])
    assert failure("tflite-micro", out.read_bytes(), [x], expected, 0) == ""


def test_classes_are_int32_only_where_the_target_has_no_int64(tmp_path, caplog):
    assert nnkit.load(quantized("ArgMax", tmp_path, dtype="int8")[1]).outputs[0].dtype == np.int64
    _, out = quantized("ArgMax", tmp_path, dtype="int8", target="tflite-micro")
    assert [(y.name, y.dtype) for y in nnkit.load(out).outputs] == [("y", np.int32)]
    assert 'output "y" is int32' in caplog.text
