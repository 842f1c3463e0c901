"""What a Circle or TFLite file holds beyond nnkit's bindings is unsupported, and never ignored."""

import numpy as np
import pytest
from circle_schema.v0_10 import circle
from helpers.case import Const, assert_same, const, data
from helpers.models.circle_nets import CircleNet, Q, circle_op, table
from helpers.models.circle_state import ONES, accumulate, call_once, handle, initialiser, read
from helpers.models.circle_tflite import TFLITE, add_later_field

import nnkit

FORMATS = {"tflite": (TFLITE, b"TFL3"), "circle": (circle, b"CIR0")}
OTHER = {"tflite": "circle", "circle": "tflite"}


def dense(form="tflite", change=lambda net: None, **options):
    """A layer with a table of every kind. `change` edits it before it is written."""
    schema, identifier = FORMATS[form]
    net = CircleNet(schema)
    weights = Q(const([[1, 2], [3, -4]], "int8"), 0.5)
    x = np.float32([[127, 2]])
    y = net.op("FULLY_CONNECTED", x, weights, None, options="FullyConnectedOptions", **options)
    net.signature("main", {"x": 0}, {"y": y})
    net.model.metadata = [table("Metadata", schema, name="about", buffer=net.buffer(np.uint8(65)))]
    change(net)
    return net.case(y, identifier=identifier).gives(np.float32([[65.5, 186.5]]))


def is_unsupported(case, words):
    report = nnkit.validate(case.model)
    assert report.ok, report.faults
    assert any(f.code == "unsupported" and words in str(f) for f in report.faults), report.faults
    with pytest.raises(nnkit.Unsupported, match=words):
        case.run("ref")


CAN_CHANGE_RESULTS = {
    "FullyConnectedOptions": lambda net: net.graph.operators[0].builtinOptions,
    "Operator": lambda net: net.graph.operators[0],
    "OperatorCode": lambda net: net.model.operatorCodes[0],
    "Tensor": lambda net: net.graph.tensors[0],
    "QuantizationParameters": lambda net: net.graph.tensors[1].quantization,
    "Buffer": lambda net: net.model.buffers[1],
    "SubGraph": lambda net: net.graph,
    "Model": lambda net: net.model,
}
HARMLESS = {
    "Metadata": lambda net: net.model.metadata[0],
    "SignatureDef": lambda net: net.model.signatureDefs[0],
    "TensorMap": lambda net: net.model.signatureDefs[0].inputs[0],
    "Buffer": lambda net: net.model.buffers[2],
    "Tensor": lambda net: net.graph.tensors[net.tensor("float32", [2])],
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", CAN_CHANGE_RESULTS)
def test_a_later_field_is_unsupported(name, form, tmp_path):
    case = dense(form, lambda net: add_later_field(CAN_CHANGE_RESULTS[name](net)))
    is_unsupported(case, f"of {name}, which nnkit cannot read")
    nnkit.save(case.model, tmp_path / f"same.{form}")
    assert (tmp_path / f"same.{form}").read_bytes() == case.model
    for suffix in (OTHER[form], "onnx"):
        with pytest.raises(nnkit.Unsupported, match=name):
            nnkit.save(case.model, tmp_path / f"other.{suffix}")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", HARMLESS)
def test_a_later_field_that_no_result_depends_on(name, form, tmp_path, caplog):
    case = dense(form, lambda net: add_later_field(HARMLESS[name](net)))
    assert not nnkit.validate(case.model).faults
    assert_same(case.run("ref"), case.answer())
    nnkit.convert(case.model, tmp_path / f"other.{OTHER[form]}")
    assert "left out" in caplog.text and f"of {name}" in caplog.text


def test_a_quant_spec_counts_unless_it_is_empty():
    is_unsupported(dense(quantSpec=[1, 2, 3]), "quant_spec")
    case = dense(quantSpec=[])
    assert_same(case.run("ref"), case.answer())


def test_fields_that_only_tflite_has_and_no_result_depends_on():
    def change(net):
        net.graph.debugMetadataIndex, net.model.externalBuffers = 3, []
        net.graph.operators[0].customOptions = [1, 2]

    case = dense(change=change)
    assert_same(case.run("ref"), case.answer())


def edit(pick, **fields):
    return lambda net: vars(pick(net)).update(fields)


def weights(net):
    return net.graph.tensors[1]


def details(tag, name):
    found = table(name, TFLITE)
    return edit(lambda net: weights(net).quantization, detailsType=tag, details=found)


def compress(net):
    net.model.metadata[0].name = "COMPRESSION_METADATA"
    net.model.buffers[1].data = np.uint8([27])


UNKNOWN_VALUES = {
    "TYPE_99": edit(weights, type=99),
    "TYPE_-2": edit(weights, type=-2),  # which Circle has
    "external tensor": edit(weights, buffer=0, externalBuffer=1),
    "scaled float8_e4m3fn": edit(weights, type=21),
    "CustomQuantization": details(1, "CustomQuantization"),
    "MultiAxisQuantization": details(3, "MultiAxisQuantization"),
    "QuantizationDetails 9": details(9, "CustomQuantization"),
    "table 200 of BuiltinOptions": edit(lambda n: n.graph.operators[0], builtinOptionsType=200),
    "table 254 of BuiltinOptions": edit(lambda n: n.graph.operators[0], builtinOptionsType=254),
    "fused_activation_function 40": edit(
        lambda net: net.graph.operators[0].builtinOptions, fusedActivationFunction=40
    ),
    "compressed tensor": compress,
}


@pytest.mark.parametrize("words", UNKNOWN_VALUES)
def test_a_later_type_or_kind_is_unsupported(words, tmp_path):
    case = dense(change=UNKNOWN_VALUES[words])
    is_unsupported(case, words)
    with pytest.raises(nnkit.Unsupported):
        nnkit.save(case.model, tmp_path / "out.onnx")


def test_a_later_padding_or_mode_is_unsupported():
    sizes = dict.fromkeys(("strideH", "strideW", "filterHeight", "filterWidth"), 1)
    pool = circle_op("MAX_POOL_2D", data(1, 2, 2, 1), options="Pool2DOptions", padding=2, **sizes)
    is_unsupported(pool, "padding 2")
    widths = const([[1, 1]], "int32")
    pad = circle_op("MIRROR_PAD", data(3), widths, options="MirrorPadOptions", mode=2)
    is_unsupported(pad, "mode 2")


def test_a_later_field_of_a_table_that_has_none_today():
    net = CircleNet()
    y = net.op("EXP", data(3), options="ExpOptions")
    add_later_field(net.graph.operators[0].builtinOptions)
    is_unsupported(net.case(y), "field 0 of ExpOptions")


def test_a_later_kind_of_sparsity():
    net = CircleNet()
    levels = [table("DimensionMetadata", format=5, denseSize=4)]
    sparsity = table("SparsityParameters", dimMetadata=levels, traversalOrder=[0])
    stored = net.tensor("float32", [4], buffer=net.buffer(data(2)), sparsity=sparsity)
    is_unsupported(net.case(net.op("DENSIFY", stored)), "DimensionType 5")


@pytest.mark.parametrize("position", [0, 4], ids=["CALL_ONCE", "ASSIGN_VARIABLE"])
def test_an_operator_that_only_changes_state_is_not_passed_over(position):
    net = CircleNet()
    call_once(net, initialiser(net))
    accumulate(net, total := handle(net), ONES)
    add_later_field(net.graph.operators[position])
    is_unsupported(net.case(read(net, total)), "of Operator")


CUSTOM = {
    "FlexErf": ("Select TF ops", "without SELECT_TF_OPS"),
    "FlexTensorListReserve": ("Select TF ops", "fixed batch size"),
    "MaxUnpooling2D": ("MediaPipe's custom operators", "run the model with MediaPipe"),
    "ethos-u": ("Ethos-U NPU", "before Vela compiled it"),
    "edgetpu-custom-op": ("Edge TPU", "before edgetpu_compiler compiled it"),
    "Acme": ("not an operator that nnkit knows", "the program that registers"),
}


@pytest.mark.parametrize("name", CUSTOM)
def test_a_custom_operator_is_explained(name):
    case, (what, cure) = circle_op(name, data(3)), CUSTOM[name]
    with pytest.raises(nnkit.Unsupported) as caught:
        case.run("ref")
    for (fault,) in (nnkit.validate(case.model).faults, caught.value.faults):
        assert what in fault.message and cure in fault.hint


def test_the_part_before_a_custom_operator_runs_as_its_hint_says(tmp_path):
    net = CircleNet()
    before = net.op("NEG", np.float32([1, -2]), out=net.tensor("float32", [2], name="before"))
    case = net.case(net.op("FlexErf", before))
    assert "--until" in nnkit.validate(case.model).faults[0].hint
    nnkit.convert(case.model, tmp_path / "head.tflite", until="before")
    assert nnkit.Session(tmp_path / "head.tflite", "ref").run(case.inputs)[0].tolist() == [-1, 2]


def test_only_a_custom_operator_may_take_scratch_memory():
    def codes(name):
        net = CircleNet()
        x, scratch = Q(data(4, dtype="int8"), 0.5), net.tensor(Q("int8", 0), [4])
        case = net.case(net.op(name, x, scratch, Const(np.int8([1])), out=Q("int8", 0.5)))
        return {(fault.severity, fault.code) for fault in nnkit.validate(case.model).faults}

    assert codes("ethos-u") == {("warning", "unsupported"), ("warning", "odd-quantization")}
    assert ("error", "dangling") in codes("ADD_N")
