"""Written Circle and TFLite files, judged by LiteRT and onert."""

import io
import re
import subprocess
import sys
import zipfile
from collections import Counter
from dataclasses import replace

import cases
import draws
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from circle_schema.v0_10 import circle
from helpers import oracles
from helpers.case import Case, Const, assert_same, const, data
from helpers.exported import resized, written
from helpers.models.circle_nets import VALID, CircleNet, Q, circle_op, table
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text
from helpers.prepared import prepare

import nnkit
from nnkit.formats.circle.exporter import container, copy_circle, encode_circle

TABLE, FAMILIES = cases.table(), draws.families()
ONNX_DRAWS = "draws.onnx_layers", "draws.onnx_tensors"

# Where LiteRT cannot give the source's answer, whatever is written.
BEYOND_LITERT = {
    "its kernels lose NaN and infinity": "NaN|of infinities|far outside|tiny logarithm",
    "it refuses these values": "division by zero|never traps|negative powers|DIV by zero",
    "it cannot return an empty tensor": "no trips|false at first|no rows|no steps",
    "it has only a narrower kernel": "float64$|which wraps|int16 weights|quantized: NEG",
    "its reference kernel errs": "LRN|LOCAL_RESPONSE|ReduceSum of many|long even row",
    "the test's input is not of the default size": "Reshape by shape arithmetic",
}
# The cases that may be refused.
REFUSED = {
    "it lacks the type": "float[468]|int[24]\\b|in 4 bits|(to|from) int32$|[sS]tring|host_values",
    "it has no such bit operators": "AND|SHIFT_LEFT|: bits|BitShift|Pack |Unpack |DequantizePacked",
    "it has no such operator": "UNIQUE|Unique|CumProd|LogCumSumExp|Det$|MaxRoi|MelWeight|ND mean",
    "it lacks maps, and most of text": "ZipMap|CategoryMapper|Tokenizer|MurmurHash3",
    "the loop has no fixed length": "SVMClassifier with probabilities",
    "a setting is no constant": "elementwise: Dropout|GroupQueryAttention, not causal",
    "the size is past what is exact": "sums past 2|DFT of (a long|no)",
}


def copied(case, tflite):
    encoded = copy_circle(case.load(), tflite=tflite)
    return encoded and replace(case, model=b"".join(encoded.main))


def kinds(case):
    return Counter(node.op for graph in case.load().graphs for node in graph.nodes)


def count_right(named):
    """A case may be refused, but it is never written wrongly."""
    right = 0
    for name, case in named:
        print(name)
        model = case.load()
        try:
            encoded = encode_circle(prepare(model, channels_last=True), model, tflite=True)
        except nnkit.Unsupported:
            continue
        assert_same(oracles.litert(b"".join(encoded.main), case.inputs), case.answer())
        right += 1
    return right


@pytest.mark.parametrize(
    "name", [name for name in TABLE if not re.search("|".join(BEYOND_LITERT.values()), name)]
)
def test_litert_runs_the_operator_case(name):
    assert count_right([(name, TABLE[name])]) or re.search("|".join(REFUSED.values()), name)


def test_litert_runs_random_cases():
    named = ((f"{name} {i}", FAMILIES[name](draws.Dice(i))) for name in FAMILIES for i in range(6))
    assert count_right(named) >= 269


def test_random_cases_read_back_from_circle():
    """Circle files use other operators, for onert, which lacks too much to judge them all."""
    for name in (name for name, draw in FAMILIES.items() if draw.__module__ in ONNX_DRAWS):
        for seed in range(3):
            case = FAMILIES[name](draws.Dice(seed))
            assert_same(written(case, tflite=False).run("ref"), case.answer())


def small_network(shape=(1, 4, 10, 10)):
    net = OnnxNet()
    x = net.input(data(1, 4, 10, 10), "image", shape)
    y = net.op("Relu", net.op("Conv", x, Const(data(6, 4, 3, 3)), pads=[1] * 4))
    y = net.op("Conv", y, Const(data(6, 1, 3, 3)), Const(data(6)), group=6, strides=[2, 2])
    y = net.op("Clip", y, const(0, "float32"), const(6, "float32"))
    y = net.op("HardSwish", net.op("Conv", y, Const(data(4, 3, 1, 1)), group=2))
    y = net.op("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.op("Flatten", net.op("GlobalAveragePool", y))
    return net.case(net.op("Gemm", y, Const(data(4, 5)), Const(data(5))))


def test_a_network_comes_out_clean():
    source = small_network()
    case = written(source)
    found = kinds(case)
    assert not found.keys() & {"RELU", "RELU6", "PAD", "ADD"}
    assert (found["TRANSPOSE"], found["DEPTHWISE_CONV_2D"], found["FULLY_CONNECTED"]) == (1, 1, 1)
    assert case.model == written(source).model


def test_the_file_keeps_to_what_runtimes_need():
    file = written(small_network(), tflite=False).model
    root = circle.Model.Model.GetRootAs(file, 0)
    net, start = circle.Model.ModelT.InitFromObj(root), np.frombuffer(file, np.uint8).ctypes.data
    assert (file[4:8], net.version) == (b"CIR0", 0)
    assert all(c.deprecatedBuiltinCode == min(c.builtinCode, 127) for c in net.operatorCodes)
    assert all(op.builtinOptions for op in net.subgraphs[0].operators)
    assert {(b.data.ctypes.data - start) % 16 for b in net.buffers[1:]} == {0}


def test_the_signature_has_the_interfaces_names():
    case = small_network()
    run = Interpreter(model_content=written(case).model).get_signature_runner("serving_default")
    results = run(image=case.inputs[0])
    assert_same([results[case.load().outputs[0].name]], case.answer())


def dynamic_op(op, shape, *operands, **attrs):
    net = OnnxNet(23)
    x = net.input(data(*(size if isinstance(size, int) else 6 for size in shape)), "x", shape)
    return net.case(net.op(op, x, *operands, **attrs)), shape


IMAGES, WEIGHTS = ("n", 4, "h", "w"), Const(data(4, 2, 3, 3))
DYNAMIC = {
    "Conv": dynamic_op("Conv", IMAGES, WEIGHTS, group=2, strides=[2, 1], pads=[1, 0, 2, 1]),
    "Conv, SAME": dynamic_op(
        "Conv", IMAGES, WEIGHTS, group=2, strides=[2, 3], auto_pad="SAME_UPPER"
    ),
    "ConvTranspose": dynamic_op(
        "ConvTranspose", IMAGES, WEIGHTS, strides=[2, 2], pads=[1, 0, 1, 2]
    ),
    "ConvTranspose, groups": dynamic_op("ConvTranspose", IMAGES, WEIGHTS, strides=[2, 2], group=2),
    "Concat, seven axes": dynamic_op("Concat", ("n", 2, 1, "h", 2, "w", 2), "x", axis=-4),
    "MaxPool": dynamic_op("MaxPool", IMAGES, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    "AveragePool": dynamic_op(
        "AveragePool", IMAGES, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    "Resize": dynamic_op("Resize", IMAGES, None, const([1, 1, 2, 3], "float32"), mode="linear"),
    "Resize, nearest": dynamic_op("Resize", IMAGES, None, const([1, 1, 2, 3], "float32")),
    "InstanceNormalization": dynamic_op("InstanceNormalization", IMAGES, *[Const(data(4))] * 2),
    "Pad": dynamic_op("Pad", IMAGES, const([0, 0, 2, -1, 0, 0, 1, 2]), mode="edge"),
    "Slice": dynamic_op(
        "Slice", IMAGES, const([-2, 1]), const([0, -1]), const([2, 3]), const([-2, 1])
    ),
    "Gather": dynamic_op("Gather", IMAGES, const([-1, 0]), axis=2),
    "Flatten": dynamic_op("Flatten", IMAGES, axis=2),
    "Trilu": dynamic_op("Trilu", IMAGES, const(1)),
    "Einsum": dynamic_op("Einsum", IMAGES, "x", equation="bcik,bcjk->bij"),
    "Attention": dynamic_op("Attention", ("n", 2, "t", 4), "x", "x", is_causal=1),
    "LSTM": dynamic_op(
        "LSTM", ("t", "n", 3), Const(data(1, 8, 3) / 2), Const(data(1, 8, 2) / 2), hidden_size=2
    ),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_dimensions_stay_dynamic(name):
    case, shape = DYNAMIC[name]
    for sizes in {"n": 1, "h": 7, "w": 8, "t": 1}, {"n": 3, "h": 12, "w": 5, "t": 11}:
        inputs = [data(*(sizes.get(size, size) for size in shape))]
        expected = oracles.onnxruntime(case.model, inputs)
        assert_same(resized(written(case), inputs), expected)
        assert_same(Case(written(case, tflite=False).model, inputs).run("ref"), expected)


def test_litert_takes_tensors_of_many_axes():
    for case in (
        onnx_op("Concat", data(2, 1, 2, 3, 2, 1, 2), data(2, 1, 2, 3, 1, 1, 2), axis=4),
        onnx_op("Reshape", data(8, 12), const([2, 2, 2, 1, 3, 1, 2, 1, 2])),
    ):
        assert_same(resized(written(case), case.inputs), case.answer())


def test_a_decomposed_gelu_becomes_the_builtin_one():
    text = """g (float[2,9] x) => (float[2,9] y)
        <float r = {1.4142135}, float one = {1}, float h = {0.5}> {
        a = Div(x, r)  e = Erf(a)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, h) }"""
    case = onnx_text(text, data(2, 9))
    assert kinds(written(case)) == {"GELU": 1}
    assert_same(resized(written(case), case.inputs), case.answer())


def test_suppression_picks_the_same_boxes():
    corners = np.abs(data(2, 30, 2))
    boxes = np.concatenate([corners, corners + 1 + np.abs(data(2, 30, 2))], axis=2)
    limits = const([4]), const([0.3], "float32"), const([0.1], "float32")
    case = onnx_op("NonMaxSuppression", boxes, data(2, 3, 30), *limits)
    assert_same(resized(written(case), case.inputs), case.answer())


def test_integer_matmuls_stay_exact_and_small():
    net, weights = OnnxNet(), np.abs(data(1200, 40, dtype="int8") // 2) + 60
    steps, _, zero = net.op("DynamicQuantizeLinear", np.abs(data(3, 1200)) + 9, outputs=3)
    stored, offset = net.case(steps, zero).answer()
    sums = (stored.astype("int32") - offset) @ weights  # onnxruntime's saturate without VNNI
    case = net.case(net.op("MatMulInteger", steps, Const(weights), zero)).gives(sums)
    assert sums.max() > 2**24
    assert_same(resized(written(case), case.inputs), case.answer())
    assert len(written(case).model) < 1.5 * weights.nbytes


def test_unsigned_activations_meet_signed_weights_in_integers():
    net, scales = OnnxNet(), np.array([0.01, 0.02, 0.03], "float32")
    weights = data(3, 2, 3, 3, dtype="int8")
    ends = [const(0.05, "float32"), const(120, "uint8")]
    x = net.op("DequantizeLinear", data(1, 2, 6, 6, dtype="uint8"), *ends)
    y = net.op("Conv", x, net.op("DequantizeLinear", Const(weights), Const(scales), axis=0))
    case = net.case(net.op("QuantizeLinear", y, const(0.4, "float32"), const(99, "uint8")))
    (conv,) = (node for node in written(case).load().graph.nodes if node.op == "CONV_2D")
    assert conv.operands[1].quant.scale == tuple(scales.tolist())
    np.testing.assert_array_equal(conv.operands[1].data, weights.transpose(0, 2, 3, 1))
    (found,), (expected,) = oracles.litert(written(case).model, case.inputs), case.answer()
    assert np.abs(found.astype(int) - expected).max() <= 1


def test_float16_weights_stay_float16(saved, tmp_path):
    case = onnx_op("Conv", data(1, 16, 5, 5), Const(data(32, 16, 3, 3)))
    nnkit.convert(saved(case), tmp_path / "half.tflite", dtype="float16")
    half = replace(case, model=(tmp_path / "half.tflite").read_bytes())
    assert kinds(half)["DEQUANTIZE"] and len(half.model) < 0.7 * len(case.model)
    np.testing.assert_allclose(resized(half, case.inputs)[0], case.answer()[0], atol=0.1)


def test_state_lasts_between_calls():
    net = CircleNet()
    weights = [Const(data(4, 3)), Const(data(4, 4)), Const(data(4))]
    options = {"options": "RNNOptions", "fusedActivationFunction": 4}
    case = net.case(net.op("RNN", data(2, 3), *weights, net.variable("float32", 2, 4), **options))
    calls = [[data(2, 3)] for _ in range(3)]
    assert_same(oracles.litert(written(case).model, *calls), oracles.litert(case.model, *calls))


def test_every_refused_operator_is_listed():
    net = OnnxNet()
    x = net.input(data(3, 3))
    case = net.case(net.op("Det", x), net.op("Det", net.op("Neg", x)), net.op("Unique", x))
    with pytest.raises(nnkit.Unsupported) as caught:
        written(case)
    assert [fault.message.split()[0] for fault in caught.value.faults] == ["Det", "Unique"]
    assert caught.value.faults[0].details == ("and 1 more operator of this kind",)


def test_a_narrower_kernel_is_noted(caplog):
    written(onnx_op("Sqrt", np.ones(3)))
    assert "no float64 kernel for Sqrt" in caplog.text


def test_large_files_find_their_buffers_by_offset(monkeypatch):
    case = small_network()
    monkeypatch.setattr(container, "MAX_BYTES", 100)
    large = written(case)
    buffers = circle.Model.ModelT.InitFromPackedBuf(large.model, 0).buffers[1:]
    assert all(b.data is None and b.offset > 1 and b.offset % 16 == 0 for b in buffers)
    assert_same(oracles.litert(large.model, case.inputs), case.answer())
    monkeypatch.undo()
    assert_same(copied(large, tflite=False).run("ref"), case.answer())


def test_a_copy_keeps_custom_operators_metadata_and_attachments():
    net = CircleNet()
    y = net.op("Mystery", net.op("ABS", data(2, 3)), Const(data(5)), options=b"\1\2\3")
    net.model.metadata = [table("Metadata", name="note", buffer=net.buffer(np.uint8([7, 0, 255])))]
    file = io.BytesIO(net.serialized(y))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    case = Case(file.getvalue(), [])
    assert copied(case, tflite=True).model == case.model
    there = copied(case, tflite=False)
    for copy, identifier, version in (there, b"CIR0", 0), (copied(there, True), b"TFL3", 3):
        tables = circle.Model.ModelT.InitFromPackedBuf(copy.model, 0)
        assert (copy.model[4:8], tables.version) == (identifier, version)
        assert tables.buffers[tables.metadata[0].buffer].data.tolist() == [7, 0, 255]
        node = copy.load().graph.nodes[1]
        assert (node.op, node.attrs) == ("Mystery", {"custom_options": b"\1\2\3"})
        assert zipfile.ZipFile(io.BytesIO(copy.model)).read("labels.txt") == b"cat"


def test_what_tflite_lacks_goes_the_long_way():
    norm = {"options": "RmsNormOptions", "epsilon": 1e-5, "identifier": b"CIR0"}
    conv = {"options": "Conv2DOptions", "strideH": 1, "strideW": 1, "padding": VALID}
    for case in (
        circle_op("RMS_NORM", data(2, 3, 4), Const(data(4)), **norm),
        circle_op(
            "CONV_2D", data(1, 3, 3, 2), Const(data(2, 2, 2, 2)), None, identifier=b"CIR0", **conv
        ),
    ):
        assert copied(case, tflite=True) is None
        assert_same(oracles.litert(written(case).model, case.inputs), case.run("ref"))


def test_quantised_tensors_keep_their_scales_in_a_copy():
    case = circle_op("QUANTIZE", data(9), out=Q("int8", 0.03, -5))
    assert copied(case, tflite=False).load().outputs[0].quant == case.load().outputs[0].quant
    assert_same(oracles.litert(copied(copied(case, False), True).model, case.inputs), case.answer())


ONERT = """
import sys, numpy, onert
for path in sys.argv[1:]:
    session = onert.infer.session(path + ".circle", "cpu")
    numpy.savez(path + ".out", *session.infer([*numpy.load(path + ".npz").values()]))
"""


def test_onert_runs_circle_files(tmp_path):
    """In a process of its own, as onert crashes on what it does not expect."""
    pytest.importorskip("onert")
    x = data(2, 3, 8)
    chosen = [
        small_network(),
        onnx_op("MatMul", x, Const(data(8, 5))),
        onnx_op("Split", x, const([3, 5]), axis=2, outputs=2),
        onnx_op("LayerNormalization", x, Const(data(8)), Const(data(8)), outputs=3),
        onnx_op("PRelu", x, Const(data(8))),
        onnx_op("Gather", x, np.array([-1, 2], "int32"), axis=1),
        onnx_op("GatherElements", x, const(np.arange(12).reshape(2, 3, 2) % 8), axis=2),
        onnx_op("Slice", data(2, 3, 2, 4, 5), const([1]), const([5]), const([4]), const([2])),
        onnx_op("Pad", x, const([0, 0, 2, 0, 1, 2]), mode="reflect"),
        onnx_op("Resize", data(1, 2, 3, 3), None, const([1, 1, 2, 2], "float32")),
    ]
    paths = [tmp_path / str(number) for number in range(len(chosen))]
    for path, case in zip(paths, chosen, strict=True):
        path.with_suffix(".circle").write_bytes(written(case, tflite=False).model)
        np.savez(path, *case.inputs)
    subprocess.run([sys.executable, "-c", ONERT, *paths], check=True)
    for path, case in zip(paths, chosen, strict=True):
        assert_same([*np.load(f"{path}.out.npz").values()], case.answer())


def test_a_constant_is_never_narrowed_past_its_value():
    with pytest.raises(nnkit.Unsupported, match="past int32"):
        written(onnx_op("Div", np.int64([2**40, 7]), const([2**33])))
