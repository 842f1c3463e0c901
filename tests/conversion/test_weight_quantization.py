"""The weight-only types give files that are small, near the float model, and run by runtimes."""

from functools import partial

import numpy as np
import onnx
import pytest
from helpers.case import Const, const
from helpers.cli import nnkit_command
from helpers.deployed import run_deployed, saved
from helpers.launches import kernels
from helpers.models import weighted_nets as nets
from helpers.models.circle_nets import TANH, CircleNet
from helpers.models.weighted_nets import WIDTH, WORDS, WeightedNet
from helpers.probes.runtimes import failure

import nnkit
from nnkit.conversion.quantize.weights.rounding import round_matrix
from nnkit.conversion.quantize.weights.storage import BY_ROW, ONNX_INT4, Q4_0, Q8_0, TFLITE_INT4
from nnkit.support.host import system

DTYPES = ("dynamic-int8", "weights-int8", "weights-int4")
RUNTIMES = {"onnx": "onnxruntime", "tflite": "litert", "circle": "onert"}
MIN_SQNR = {"dynamic-int8": 35, "weights-int8": 37, "weights-int4": 16}


def circle_rnn():
    net, make = CircleNet(), WeightedNet()
    weights = make.learnt(WIDTH, WIDTH), make.learnt(WIDTH, WIDTH), make.learnt(WIDTH)
    operands = make.normal(2, WIDTH), *weights, net.variable("float32", 2, WIDTH)
    return net.case(net.op("RNN", *operands, options="RNNOptions", fusedActivationFunction=TANH))


MODELS = {
    "dense": nets.dense,
    "embedding": nets.embedding,
    "convolutions": nets.convolutions,
    "other products": nets.other_products,
    "branches": nets.branches,
    "LSTM": partial(nets.recurrent, "LSTM", "bidirectional"),
    "GRU": partial(nets.recurrent, "GRU"),
    "language model": nets.language_model,
}


def sqnr(expected, found):
    """Of the worst output, in dB."""
    assert [(y.dtype, y.shape) for y in found] == [(y.dtype, y.shape) for y in expected]
    pairs = zip(expected, found, strict=True)
    noise = max(np.linalg.norm(np.float64(a) - b) / np.linalg.norm(a) for a, b in pairs)
    return -20 * np.log10(max(noise, 1e-12))


def run(path, inputs, backend="ref"):
    return nnkit.Session(path, backend).run(inputs)


def quantize(case, folder, dtype, suffix="onnx", **options):
    out = folder / f"small.{suffix}"
    nnkit.convert(saved(case.model, folder), out, dtype=dtype, verify=False, **options)
    return out


def float_weights(path):
    """The shapes of the file's large float32 constants."""
    operands = (x for node in nnkit.load(path).graph.nodes for x in node.operands)
    return [x.shape for x in operands if x.constant and x.dtype == np.float32 and x.size >= 1024]


def product(weights, **attrs):
    net = WeightedNet()
    return net.case(net.op("Gemm", net.normal(3, WIDTH), Const(weights), **attrs))


@pytest.mark.parametrize("suffix", RUNTIMES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", MODELS)
def test_each_runtime_runs_each_type(name, dtype, suffix, tmp_path):
    case, target = MODELS[name](), RUNTIMES[suffix]
    sizes = {"static": True, "inputs": case.inputs} if target == "onert" else {}
    path = quantize(case, tmp_path, dtype, suffix, target=target, **sizes)
    written, ours = path.read_bytes(), run(path, case.inputs)
    assert len(written) < 0.45 * len(case.model)
    assert sqnr(run(tmp_path / "source.onnx", case.inputs), ours) > MIN_SQNR[dtype]
    if target == "onert":
        is_ggml = dtype != "dynamic-int8" and name not in ("convolutions", "other products")
        if is_ggml and "avx512bw" not in system.processor_identity():
            pytest.skip("onert's wheel has GGML kernels for AVX-512 only")
        assert failure(target, written, case.inputs, ours, 1e-4) == ""
    else:  # their fast kernels may round a layer's input in their own way
        assert sqnr(ours, run_deployed(written, case.inputs)) > 37


@pytest.mark.parametrize("suffix", RUNTIMES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tied_embedding_is_stored_once(dtype, suffix, tmp_path):
    net = WeightedNet()
    table = net.normal(WORDS, 8 * WIDTH)
    rows = net.op("Gather", Const(table), net.words(5))
    case = net.case(net.op("MatMul", rows, Const(table.T)))  # a copy, as exporters write it
    in_circle = 0.5 if dtype == "weights-int4" else 2  # onert's Gather takes no int8 weights
    size = quantize(case, tmp_path, dtype, suffix).stat().st_size
    assert size / table.size == pytest.approx(in_circle if suffix == "circle" else 1, rel=0.2)


@pytest.mark.parametrize("name", ["dense", "branches"])
def test_without_a_target_weights_int8_is_standard_onnx(name, tmp_path):
    case = MODELS[name]()
    written = quantize(case, tmp_path, "weights-int8").read_bytes()
    assert [entry.domain for entry in onnx.load_from_string(written).opset_import] == [""]
    expected = run(tmp_path / "source.onnx", case.inputs)
    assert sqnr(expected, run_deployed(written, case.inputs)) > MIN_SQNR["weights-int8"]


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_decoder_keeps_its_dynamic_sizes(dtype, suffix, tmp_path):
    written = quantize(nets.language_model(), tmp_path, dtype, suffix).read_bytes()
    cache = WeightedNet().normal(2, 2, nets.HEADS, 7, WIDTH // nets.HEADS)
    inputs = [np.int32([[4], [90]]), *cache]
    expected = run(tmp_path / "source.onnx", inputs)
    assert sqnr(expected, run_deployed(written, inputs)) > MIN_SQNR[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_recurrent_layer_keeps_its_state(dtype, tmp_path):
    case, source = circle_rnn(), tmp_path / "source.tflite"
    source.write_bytes(case.model)
    nnkit.convert(source, tmp_path / "small.tflite", dtype=dtype)
    assert not float_weights(tmp_path / "small.tflite")
    sessions = [nnkit.Session(path, "ref") for path in (source, tmp_path / "small.tflite")]
    for _ in range(3):
        assert sqnr(*(session.run(case.inputs) for session in sessions)) > MIN_SQNR[dtype]


def test_a_target_without_variables_refuses_a_state(tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(circle_rnn().model)
    line = "convert", source, tmp_path / "a.circle", "--dtype", "weights-int8", "--target", "onert"
    nnkit_command(*line).fails(3, "onert")


@pytest.mark.parametrize("suffix", RUNTIMES)
def test_cpu_runs_four_bits_as_ref_does(suffix, tmp_path):
    case = product(WeightedNet().normal(WIDTH, 40))
    path = quantize(case, tmp_path, "weights-int4", suffix)
    assert sqnr(run(path, case.inputs), run(path, case.inputs, "cpu")) > 100


@pytest.mark.parametrize("suffix", RUNTIMES)
@pytest.mark.parametrize("dtype", ["weights-int8", "weights-int4"])
def test_large_weights_stay_packed_on_cpu(dtype, suffix, tmp_path):
    case = product(WeightedNet().normal(WIDTH, 4200))
    written = type(case)(quantize(case, tmp_path, dtype, suffix).read_bytes(), case.inputs)
    assert "packed_matmul" in kernels(written)


@pytest.mark.parametrize("suffix", RUNTIMES)
def test_ggml_weights_convert_to_each_format(suffix, tmp_path):
    net = WeightedNet()
    rows = net.op("Gather", net.learnt(WORDS, WIDTH), net.words(5))
    case = net.case(net.op("MatMul", rows, net.learnt(WIDTH, 40)))
    first, second = quantize(case, tmp_path, "weights-int4", "circle"), tmp_path / f"b.{suffix}"
    nnkit.convert(first, second, inputs=case.inputs)
    assert float_weights(second) == ([(40, WIDTH)] if suffix == "tflite" else [])
    if suffix != "circle":
        assert sqnr(run(first, case.inputs), run_deployed(second.read_bytes(), case.inputs)) > 40


def test_ggml_weights_of_a_wrong_size_are_invalid(tmp_path):
    net, kind = CircleNet(), "GGML_Q4_0"
    weights = net.tensor(kind, (4, 32), buffer=net.buffer(np.zeros(4 * 18 - 1, np.uint8)))
    y = net.op("FULLY_CONNECTED", np.zeros((1, 32), np.float32), weights, None)
    (path := tmp_path / "short.circle").write_bytes(net.serialized(y, identifier=b"CIR0"))
    assert "has 71 bytes for 4 rows of 32 weights" in str(nnkit.validate(path).errors[0].message)


@pytest.mark.parametrize("storage", [BY_ROW, ONNX_INT4, TFLITE_INT4, Q4_0, Q8_0])
def test_rounding_survives_zeros_and_a_wide_range(storage):
    matrix = WeightedNet().normal(4, 70) * np.float32([[0], [1e-3], [1], [1e3]])
    rounded = round_matrix(matrix, storage)
    assert (rounded.scales.data != 0).all()
    assert not (real := real_values(rounded))[0].any()
    assert sqnr(matrix[1:], real[1:]) > (19 if storage.bits == 4 else 40)


def real_values(rounded):
    depth = rounded.codes.sizes[1]

    def spread(x):
        return np.float32(x.data).repeat(rounded.block_size or depth, 1)[:, :depth]

    zeros = spread(rounded.zeros) if rounded.zeros else 0
    return (np.float32(rounded.codes.data) - zeros) * spread(rounded.scales)


def test_scales_chosen_by_error_beat_the_extremes():
    blocks = WeightedNet().normal(256, 32)
    least, most = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    step = (most - least) / 15
    zero = np.rint(-least / step)
    plain = (np.clip(np.rint(blocks / step) + zero, 0, 15) - zero) * step
    ours = real_values(round_matrix(blocks, ONNX_INT4))
    assert sqnr([blocks], [ours]) > sqnr([blocks], [plain]) + 0.3


def test_any_non_zero_transb_transposes(tmp_path):
    case = product(WeightedNet().normal(WIDTH, WIDTH), transB=2)
    path = quantize(case, tmp_path, "weights-int8")
    assert sqnr(run(tmp_path / "source.onnx", case.inputs), run(path, case.inputs)) > 40


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_float16_model_keeps_its_interface(dtype, tmp_path):
    net = WeightedNet()
    x, weights, bias = (np.float16(net.normal(*s)) for s in [(3, WIDTH), (WIDTH, 40), (40,)])
    case = net.case(net.op("Gemm", x, Const(weights), Const(bias)))
    found = run_deployed(quantize(case, tmp_path, dtype).read_bytes(), case.inputs)
    assert sqnr(run(tmp_path / "source.onnx", case.inputs), found) > MIN_SQNR[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_old_opset_can_be_asked_for(dtype, tmp_path):
    case = nets.convolutions()
    written = quantize(case, tmp_path, dtype, opset=13).read_bytes()
    assert onnx.load_from_string(written).opset_import[0].version == 13
    assert len(written) < 0.4 * len(case.model)
    expected = run(tmp_path / "source.onnx", case.inputs)
    assert sqnr(expected, run_deployed(written, case.inputs)) > MIN_SQNR[dtype]


def test_rotary_tables_stay_float(tmp_path):
    net = WeightedNet()
    cosines = net.op("Gather", Const(np.cos(net.normal(WORDS, WIDTH))), net.words(3))
    y = net.op("Mul", net.op("MatMul", net.normal(3, 32), net.learnt(32, WIDTH)), cosines)
    path = quantize(net.case(y), tmp_path, "weights-int8")
    assert float_weights(path) == [(WORDS, WIDTH)]


def command(case, folder, out, *options):
    return nnkit_command("convert", saved(case.model, folder), folder / out, *options)


def samples(case, folder):
    net = WeightedNet()
    ids = net.rng.integers(0, WORDS, (4, *case.inputs[0].shape), np.int32)
    keys, values = net.normal(2, 4, *case.inputs[1].shape)
    np.savez(folder / "samples.npz", x0=ids, x1=keys, x2=values)
    return folder / "samples.npz"


def test_keep_float_spares_a_layer(tmp_path):
    options = "--dtype", "weights-int4", "--keep-float", "down", "--json"
    report = command(nets.language_model(), tmp_path, "a.onnx", *options).json
    assert [layer["operator"] for layer in report["float_layers"]] == ["MatMul"]
    assert float_weights(tmp_path / "a.onnx") == [(2 * WIDTH, WIDTH)]


@pytest.mark.parametrize(("dtype", "goal"), [("weights-int4", 23), ("dynamic-int8", 39)])
def test_min_sqnr_lifts_some_layers_to_weights_int8(dtype, goal, tmp_path):
    case = nets.language_model()
    options = "--dtype", dtype, "--calibrate", samples(case, tmp_path), "--min-sqnr", goal, "--json"
    report = command(case, tmp_path, "a.onnx", *options).json
    assert min(output["sqnr"] for output in report["accuracy"]["outputs"]) >= goal
    assert {layer["dtype"] for layer in report["lifted_layers"]} == {"weights-int8"}
    assert len(report["lifted_layers"]) < 8


def test_the_ranking_counts_a_rounded_input(tmp_path):
    """The layers have equal weights, but the second reads a value that dwarfs the others."""
    net = WeightedNet()
    x, weights = net.input(net.normal(4, WIDTH)), net.normal(WIDTH + 1, WIDTH)
    weights[WIDTH] = 0
    ends = [Const(np.full((4, 1), value, np.float32)) for value in (0, 300)]
    ys = [net.op("MatMul", net.op("Concat", x, end, axis=1), Const(weights)) for end in ends]
    np.save(tmp_path / "samples.npy", net.normal(2, 4, WIDTH))
    options = "--dtype", "dynamic-int8", "--calibrate", tmp_path / "samples.npy", "--json"
    report = command(net.case(net.op("Add", *ys)), tmp_path, "a.onnx", *options).json
    worst, other = report["accuracy"]["worst_layers"]
    assert worst["name"] == ys[1]
    assert worst["sqnr"] < other["sqnr"] - 20


@pytest.mark.parametrize(
    ("out", "options", "mention"),
    [
        ("a.tflite", ("--dtype", "dynamic-int8", "--target", "tflite-micro"), "--dtype int8"),
        ("a.tflite", ("--dtype", "weights-int4", "--target", "onert"), "write a .circle file"),
    ],
)
def test_a_type_that_the_target_lacks_is_refused(out, options, mention, tmp_path):
    command(nets.dense(), tmp_path, out, *options).fails(3, mention)
    assert not (tmp_path / out).exists()


@pytest.mark.parametrize("suffix", RUNTIMES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_quantised_model_is_not_quantised_again(dtype, suffix, tmp_path):
    path = quantize(nets.dense(), tmp_path, dtype, suffix)
    line = "convert", path, tmp_path / "again.onnx", "--dtype", "weights-int4"
    nnkit_command(*line).fails(2, "quantised already")


def test_notes_name_the_weights_that_get_another_type(tmp_path):
    result = command(nets.convolutions(), tmp_path, "a.tflite", "--dtype", "weights-int4")
    assert "weights-int8 is the nearest useful form to weights-int4 for 4 layers" in result.err
    weights = np.full((WIDTH, 40), np.inf, np.float32)
    result = command(product(weights), tmp_path, "a.onnx", "--dtype", "weights-int8", "--no-verify")
    assert "are not finite" in result.err
    assert "no effect from --dtype" in result.err


def test_a_model_without_large_weights_meets_any_ratio(tmp_path):
    net = WeightedNet()
    case = net.case(net.op("Reshape", net.op("Relu", net.normal(2, 3)), const([6])))
    np.save(tmp_path / "samples.npy", net.normal(4, 2, 3))
    options = "--dtype", "weights-int4", "--calibrate", tmp_path / "samples.npy", "--min-sqnr", 60
    result = command(case, tmp_path, "a.onnx", *options)
    assert (result.code, "no effect from --dtype" in result.err) == (0, True)
