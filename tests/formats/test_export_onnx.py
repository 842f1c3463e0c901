"""What nnkit writes as ONNX passes onnx's checker, and onnxruntime gives the source's results."""

import logging
import re
from collections import Counter

import cases
import draws
import numpy as np
import onnx
import pytest
from helpers import oracles
from helpers.case import Const, assert_same, const, data
from helpers.exported import with_dynamic_axes
from helpers.models.circle_nets import RELU, RELU6, SAME, TANH, CircleNet, Q, circle_op
from helpers.models.circle_recurrent import (
    DynamicRange,
    Floats,
    integer_lstm,
    integer_svdf,
    lstm,
    rnn,
    svdf,
)
from helpers.models.circle_state import call_once, strings
from helpers.models.onnx_nets import OnnxNet, onnx_op
from helpers.prepared import prepare

import nnkit
from nnkit.conversion.quantize.qdq_to_circle import to_quantized_tensors
from nnkit.formats.onnx.exporter import encode_onnx
from nnkit.graph.dims import unknown

TABLE, FAMILIES = cases.table(), draws.families()
CIRCLE = [name for name, case in TABLE.items() if case.model[4:8] in (b"TFL3", b"CIR0")]
COMPLEX = [
    f"circle_builtins: {name}" for name in ("RFFT2D", "CAST to complex", "CAST from complex")
]
UNDEFINED = ("quantized: DIV by zero, and of small values",)
NO_STEPS = ("control: Scan, no steps",)  # onnxruntime cannot run the source either
NO_ONNX_FORM = "DynamicQuantizeLSTM|GroupQueryAttention, not causal"
MODULES = {name: draw.__module__.split(".")[-1] for name, draw in FAMILIES.items()}


def written(model, opset=None, channels_last=False):
    graph = prepare(model, channels_last=channels_last)
    content = b"".join(encode_onnx(graph, model, name="net.onnx", opset=opset).main)
    onnx.checker.check_model(content, full_check=True)
    return content


def operators(content):
    return Counter(node.op_type for node in onnx.load_from_string(content).graph.node)


def opset_of(content):
    return onnx.load_from_string(content).opset_import[0].version


def assert_converts(case, model=None, **options):
    """Quantised outputs may be one step off, as QDQ rounds in floats."""
    source = case.load()
    expected = nnkit.Session(source, "ref").run(case.inputs)
    content = written(model or source, **options)
    found = oracles.onnxruntime(content, case.inputs)
    for y, got, want in zip(source.outputs, found, expected, strict=True):
        if y.quant:
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert np.abs(got.astype(int) - want).max(initial=0) <= 1
        else:
            assert_same([got], [want])
    return content


def drawn(family, count):
    for seed in range(count):
        print(f"seed {seed}")
        yield FAMILIES[family](draws.Dice(seed))


def families(*prefixes):
    return [name for name, module in MODULES.items() if module.startswith(prefixes)]


@pytest.mark.parametrize("name", [name for name in CIRCLE if name not in (*COMPLEX, *UNDEFINED)])
def test_circle_case(name):
    assert_converts(TABLE[name])


@pytest.mark.parametrize(
    "name", [n for n in TABLE if n.startswith("microsoft") and not re.search(NO_ONNX_FORM, n)]
)
def test_microsoft_case(name):
    nodes = onnx.load_from_string(assert_converts(TABLE[name])).graph.node
    assert {node.domain for node in nodes} <= {""}


@pytest.mark.parametrize("family", families("circle", "quantized"))
def test_circle_draws(family):
    for case in drawn(family, 20):
        assert_converts(case)


@pytest.mark.parametrize("family", families("circle_layers", "circle_slices"))
def test_circle_draws_at_opset_13(family):
    for case in drawn(family, 5):
        assert opset_of(assert_converts(case, opset=13)) == 13


@pytest.mark.parametrize("family", ["conv_2d", "pool_2d", "circle_resize", "strided_slice"])
def test_dynamic_dimensions(family):
    for case in drawn(family, 10):
        assert_converts(case, with_dynamic_axes(case, 0, 1, 2))


@pytest.mark.parametrize(
    "name", [n for n in CIRCLE if any(w in n for w in ("UPDATE_SLICE", "SET_DIAG", "_BATCH_ND"))]
)
def test_dynamic_dimensions_where_a_decomposition_needs_fixed_ones(name):
    assert_converts(TABLE[name], with_dynamic_axes(TABLE[name], 0, 1, 2))


@pytest.mark.parametrize("opset", [None, 13, 18, 21, 24])
@pytest.mark.parametrize("family", families("onnx_layers"))
def test_onnx_the_long_way(family, opset):
    for case in drawn(family, 3):
        content = assert_converts(case, opset=opset, channels_last=opset == 18)
        assert opset in (None, opset_of(content))


@pytest.mark.parametrize(
    "name", [n for n in TABLE if n.startswith("control") and n not in NO_STEPS]
)
def test_control_flow(name):
    case = TABLE[name]
    graph = prepare(model := case.load(), channels_last=False)
    content = b"".join(encode_onnx(graph, model, name="net.onnx").main)
    assert_same(oracles.onnxruntime(content, case.inputs), case.answer())


def test_operands_that_are_known_only_at_run_time():
    x, ints = data(2, 3, 4), lambda *values: np.array(values, "int32")
    slicing = {"options": "StridedSliceOptions", "shrinkAxisMask": 1}
    for case in (
        circle_op("TRANSPOSE", x, ints(2, 0, 1)),
        circle_op("REVERSE_V2", x, ints(1)),
        circle_op("STRIDED_SLICE", x, ints(-1, -9, 3), ints(0, -9, 0), ints(1, -1, -2), **slicing),
        circle_op("SPLIT", ints(-1), x, out=["float32"] * 2, options="SplitOptions", numSplits=2),
        circle_op(
            "MIRROR_PAD", x, ints([0, 1], [2, 0], [3, 4]), options="MirrorPadOptions", mode=1
        ),
    ):
        model = case.load()
        for y in model.outputs:
            y.shape = (unknown(),) * (2 if model.graph.nodes[0].op == "STRIDED_SLICE" else 3)
        assert_converts(case, model)


def test_the_opset_is_the_lowest_that_will_do():
    x, words = data(2, 3), data(4, dtype="int32")
    assert opset_of(written(circle_op("GELU", x, options="GeluOptions").load())) == 17
    assert opset_of(written(circle_op("BITWISE_XOR", words, words, out="int32").load())) == 18
    assert opset_of(written(onnx_op("Relu", x, opset=24).load())) == 17
    gelu = onnx_op("Gelu", x, opset=22).load()
    assert (opset_of(written(gelu)), operators(written(gelu))) == (20, {"Gelu": 1})
    assert "Erf" in operators(written(gelu, 19))
    assert onnx.load_from_string(written(gelu, 13)).ir_version == 7


def test_all_that_cannot_be_written_is_listed():
    net, words = OnnxNet(), data(4, dtype="int32")
    model = net.case(net.op("BitwiseNot", net.op("BitwiseAnd", words, words))).load()
    with pytest.raises(nnkit.Unsupported) as caught:
        written(model, 17)
    assert ["needs opset 18" in fault.message for fault in caught.value.faults] == [True, True]
    with pytest.raises(nnkit.Unsupported, match="13 to 29"):
        written(model, 9)
    for name in COMPLEX:
        with pytest.raises(nnkit.Unsupported, match="complex numbers"):
            written(TABLE[name].load())


def test_names_are_unique_and_the_interface_keeps_its_own():
    net = CircleNet()
    x = net.operand(data(3), name="x")
    inner = net.op("ABS", x, out=net.tensor("float32", [3], name="y"))
    y = net.op("NEG", inner, out=net.tensor("float32", [3], name="y"))
    graph = onnx.load_from_string(assert_converts(net.case(y, x, y))).graph
    assert [value.name for value in (*graph.input, *graph.output)] == ["x", "y", "x", "y"]


def test_symbols_and_descriptions_are_kept(saved):
    net = OnnxNet()
    source = net.model(net.op("Relu", net.input(data(2, 3), shape=["batch", 3])))
    source.doc_string, source.model_version = "about", 7
    source.metadata_props.add(key="labels", value="a,b")
    found = onnx.load_from_string(written(nnkit.load(saved(source))))
    assert found.graph.output[0].type == source.graph.input[0].type
    assert (found.doc_string, found.model_version) == ("about", 7)
    assert found.metadata_props == source.metadata_props


@pytest.mark.parametrize("form", [Floats, DynamicRange])
@pytest.mark.parametrize("layer", [rnn, svdf, lstm])
def test_recurrent_layers(layer, form):
    for seed in range(6):
        assert_converts(layer(form(draws.Dice(seed))))


@pytest.mark.parametrize("layer", [integer_svdf, integer_lstm])
def test_integer_recurrent_layers_are_exact(layer):
    for seed in range(4):
        case = layer(draws.Dice(seed))
        assert_same(oracles.onnxruntime(written(case.load()), case.inputs), case.answer())


def test_a_table_that_is_filled_once():
    net = CircleNet()

    def table():
        options = {"options": "HashtableOptions", "tableId": 4, "keyDtype": 5, "valueDtype": 4}
        return net.op("HASHTABLE", out=net.tensor("resource", [1]), **options)

    def fill():
        keys = strings(net, ["a", "b", "a"])
        return net.op("HASHTABLE_IMPORT", table(), keys, const([1, 2, 3]), out=[])

    call_once(net, net.function(fill))
    wanted = net.tensor("string", [3])
    net.graph.inputs.append(wanted)
    found = net.op("HASHTABLE_FIND", table(), wanted, const([-1]), out=net.tensor("int64", [3]))
    (y,) = oracles.onnxruntime(written(net.case(found).load()), [np.array(["b", "c", "a"], object)])
    assert y.tolist() == [2, -1, 1]


def test_state_starts_afresh_with_a_note(caplog):
    net = CircleNet()
    weights = (Const(data(*shape)) for shape in ((4, 3), (4, 4), (4,)))
    operands = data(5, 2, 3), *weights, net.variable("float32", 2, 4)
    options = {"options": "SequenceRNNOptions", "timeMajor": True, "fusedActivationFunction": RELU}
    case = net.case(net.op("UNIDIRECTIONAL_SEQUENCE_RNN", *operands, **options))
    with caplog.at_level(logging.WARNING, "nnkit"):
        assert_converts(case)
    assert "no longer carries state" in caplog.text


@pytest.mark.parametrize(("time_major", "peeping"), [(True, False), (False, True)])
def test_a_plain_lstm_stays_one_operator_of_any_length(time_major, peeping):
    def each(count, *shape):
        return [Const(data(*shape) / 3) for _ in range(count)]

    net, x = CircleNet(), data(5, 2, 3) if time_major else data(2, 5, 3)
    weights = [*each(4, 4, 3), *each(4, 4, 4), *(each(3, 4) if peeping else [None] * 3)]
    states = [net.variable("float32", 2, 4) for _ in range(2)]
    y = net.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *(x, *weights, *each(4, 4), None, None, *states),
        options="UnidirectionalSequenceLSTMOptions",
        timeMajor=time_major,
        fusedActivationFunction=TANH,
    )
    case = net.case(y)
    assert (
        operators(assert_converts(case, with_dynamic_axes(case, 0 if time_major else 1)))["LSTM"]
        == 1
    )


def quantized_net(dtype="int8", activation=RELU6):
    net, scales = CircleNet(), np.array([0.01, 0.02, 0.03], "float32")
    zero = -128 if dtype == "int8" else 0
    wide = "int32" if dtype == "int8" else "int64"
    y = net.op(
        "CONV_2D",
        Q(data(1, 5, 5, 2, dtype=dtype), 0.5, 3 * (dtype == "int8")),
        Q(Const(data(3, 3, 3, 2, dtype="int8")), scales),
        Q(const([5, -70, 900], wide), scales * 0.5),
        out=Q(dtype, 0.25, zero),
        options="Conv2DOptions",
        padding=SAME,
        strideH=2,
        strideW=2,
        fusedActivationFunction=activation,
    )
    weights, bias = Q(Const(data(4, 27, dtype="int8")), 0.125), Q(const([1, 2, 3, 4], wide), 1 / 32)
    options = {"out": Q(dtype, 16.0), "options": "FullyConnectedOptions"}
    return net.case(net.op("FULLY_CONNECTED", y, weights, bias, **options))


def quantizations(graph):
    """Constants' values in any order, since layouts differ."""
    return {
        (x.quant.scale, x.quant.zero_point, x.constant and tuple(sorted(x.ints())))
        for node in graph.nodes
        for x in (*node.operands, *node.outputs)
        if x.quant
    }


@pytest.mark.parametrize(("dtype", "opset"), [("int8", 17), ("int16", 21)])
def test_quantisation_comes_back_the_same(saved, dtype, opset):
    case = quantized_net(dtype)
    content = assert_converts(case)
    assert opset_of(content) == opset
    back = to_quantized_tensors(prepare(nnkit.load(saved(content)), channels_last=False))
    assert quantizations(back) == quantizations(prepare(case.load(), channels_last=False))


def test_onnxruntime_fuses_every_pair(tmp_path):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    ort.InferenceSession(written(quantized_net(activation=RELU).load()), options)
    found = operators((tmp_path / "fused.onnx").read_bytes())
    assert found.keys() - {"Transpose", "Reshape"} == {"QLinearConv", "QGemm"}


def test_dynamic_range_weights_stay_bytes():
    weights = Q(Const(data(64, 64, dtype="int8")), 0.01)
    case = circle_op("FULLY_CONNECTED", data(3, 64), weights, None, options="FullyConnectedOptions")
    assert len(assert_converts(case, with_dynamic_axes(case, 0))) < 2 * 64 * 64


def test_a_dynamic_range_convolution_keeps_a_dynamic_batch():
    operands = data(2, 5, 5, 3), Q(Const(data(4, 3, 3, 3, dtype="int8")), 0.01), Const(data(4))
    window = {"padding": SAME, "strideW": 1, "strideH": 1}
    case = circle_op("CONV_2D", *operands, options="Conv2DOptions", **window)
    assert_converts(case, with_dynamic_axes(case, 0))
