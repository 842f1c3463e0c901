"""A wrong shape on an intermediate is a warning where the file's own runtime does not mind it."""

import numpy as np
import pytest
from helpers import oracles
from helpers.case import Case, assert_same, data
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import onnx_text

import nnkit

WRONG = "g (float[2, 3] x) => (float[2, 3] y) <float[2, 7] a> { a = Relu(x) y = Neg(a) }"
# As a tracing exporter leaves it: the sizes of its example, though the input's are dynamic.
TRACED = """g (float[n, 3] x) => (float[n, 3] y, int64[2] size) <float[5, 3] a>
    { a = Relu(x) size = Shape(a) y = Reshape(a, size) }"""
IN_A_BRANCH = """g (bool c, float[2] x) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[9] a) { a = Relu(x) },
    else_branch = e () => (float[2] b) { b = Neg(x) }> }"""


def codes(model, **options):
    return [(fault.severity, fault.code) for fault in nnkit.validate(model, **options).faults]


def tflite(middle, identifier=b"TFL3"):
    """Its input is stored as [1, 4] with a dynamic batch. `middle` is an intermediate's shape."""
    net, dynamic = CircleNet(), {"shapeSignature": [-1, 4]}
    x = net.operand(data(1, 4), **dynamic)
    a = net.op("RELU", x, out=net.tensor("float32", middle))
    y = net.op("NEG", a, out=net.tensor("float32", [1, 4], **dynamic))
    return net.serialized(y, identifier=identifier)


def test_a_wrong_value_info_is_a_warning(backend):
    case = onnx_text(WRONG, x := data(2, 3))
    assert codes(case.model) == [("warning", "stale-declaration")]
    assert_same(case.run(backend), [-np.maximum(x, 0)])


def test_many_wrong_declarations_are_one_warning():
    text = WRONG.replace("a>", "a, float[1] b>").replace("y = Neg(a)", "b = Abs(a) y = Neg(b)")
    (fault,) = nnkit.validate(onnx_text(text).model).faults
    assert "1 more" in str(fault)


def test_a_branch_may_declare_a_wrong_result(backend):
    case = onnx_text(IN_A_BRANCH, np.array(True), x := data(2))
    assert_same(case.run(backend), [np.maximum(x, 0)])


def test_the_sizes_of_an_example_do_not_bind_a_call(backend):
    case = onnx_text(TRACED, data(2, 3))
    assert codes(case.model) == []
    assert codes(case.model, shapes={"n": 2}) == [("warning", "stale-declaration")]
    assert_same(case.run(backend), case.answer())


@pytest.mark.parametrize("name", ["net.tflite", "net.onnx"])
def test_the_sizes_of_an_example_do_not_enter_a_conversion(name, tmp_path):
    case = onnx_text(TRACED, data(2, 3))
    opset = 17 if name.endswith("onnx") else None
    nnkit.convert(case.model, tmp_path / name, inputs=[data(5, 3)], opset=opset)
    assert_same(oracles.run((tmp_path / name).read_bytes(), case.inputs), case.answer())


def test_a_wrong_output_or_type_is_still_an_error():
    wrong_output = WRONG.replace("float[2, 3] y", "float[2, 7] y")
    assert ("error", "declared-shape") in codes(onnx_text(wrong_output).model)
    wrong_type = WRONG.replace("float[2, 7] a", "int32[2, 3] a")
    assert ("error", "declared-type") in codes(onnx_text(wrong_type).model)


def test_a_stored_shape_does_not_bind_at_other_input_sizes(backend):
    case = Case(tflite([1, 4]), [data(3, 4)])
    assert codes(case.model) == []
    assert codes(case.model, shapes=["3x4"]) == [("warning", "stale-declaration")]
    assert_same(case.run(backend), case.answer())


def test_a_stored_shape_does_not_enter_a_conversion(tmp_path):
    case = Case(tflite([1, 4]), [data(3, 4)])
    nnkit.convert(case.model, tmp_path / "net.onnx")
    assert_same(oracles.run((tmp_path / "net.onnx").read_bytes(), case.inputs), case.answer())


@pytest.mark.parametrize("identifier", [b"TFL3", b"CIR0"])
def test_a_stored_shape_binds_at_the_stored_sizes(identifier, backend):
    assert codes(tflite([1, 5], identifier))[0] == ("error", "declared-shape")
    session = nnkit.Session(tflite([2, 4], identifier), backend)
    assert session.run([data(3, 4)])[0].shape == (3, 4)
    with pytest.raises(nnkit.InvalidModel, match="declared-shape"):
        session.run([data(1, 4)])
