"""Rebuilt models keep their meaning at dynamic sizes, and at values that verifying may miss."""

from dataclasses import replace

import cases
import numpy as np
import onnx
import pytest
from helpers import oracles
from helpers.case import assert_same, const, data
from helpers.deployed import run_deployed
from helpers.exported import rebuilt, resized, with_dynamic_axes, written
from helpers.models.circle_nets import Q, circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text
from helpers.prepared import prepare

import nnkit
from nnkit.formats.onnx.exporter import encode_onnx

TABLE = cases.table()
# Circle's operators are mostly written through decompositions, which were made for fixed sizes.
DECOMPOSED = [name for name in TABLE if name.startswith("circle_") or "Attention" in name]


def rebuilt_with_dynamic_dimensions(case, target):
    return replace(case, model=rebuilt(with_dynamic_axes(case, *range(8)), target))


@pytest.mark.parametrize(("target", "least"), [("tflite", 120), ("onnx", 129)])
def test_dynamic_dimensions_are_written_rightly_or_refused(target, least):
    right = 0
    for name in DECOMPOSED:
        case, source = TABLE[name], TABLE[name].load()
        if not (source.inputs and source.inputs[0].shape):
            continue
        print(name)
        try:
            found = rebuilt_with_dynamic_dimensions(case, target).run("ref")
        except nnkit.Unsupported:
            continue
        for y, got, want in zip(source.outputs, found, case.run("ref"), strict=True):
            if y.quant:  # QDQ rounds in floats
                np.testing.assert_allclose(got.astype(int), want.astype(int), 0, 1, strict=True)
            else:
                assert_same([got], [want])
        right += 1
    assert right >= least


@pytest.mark.parametrize("name", ["DYNAMIC_UPDATE_SLICE clamps", "MATRIX_SET_DIAG, tall"])
def test_litert_runs_updates_with_dynamic_dimensions(name):
    case = TABLE[f"circle_builtins: {name}"]
    assert_same(
        resized(rebuilt_with_dynamic_dimensions(case, "tflite"), case.inputs), case.answer()
    )


@pytest.mark.parametrize("name", ["tensors: Col2Im", "host_values: optional, absent"])
def test_what_an_old_opset_cannot_express_is_refused(name):
    model = with_dynamic_axes(TABLE[name], 0, 1)
    with pytest.raises(nnkit.Unsupported, match="needs opset"):
        encode_onnx(prepare(model, channels_last=False), model, name="net.onnx", opset=13)


def test_a_crop_that_reaches_into_the_padding():
    case = onnx_op("Pad", np.int32([1, 2, 3]), const([-4, 2]), const(-1, "int32"))
    assert_same(
        resized(rebuilt_with_dynamic_dimensions(case, "tflite"), case.inputs), [np.int32([-1])]
    )


def test_a_loop_without_a_condition_obeys_its_body():
    text = """net (int64 n, float[1] x) => (float[1] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] u) {
            two = Constant<value_int = 2>()
            on = Less(i, two)
            u = Add(v, v)
        }>
    }"""
    case = onnx_text(text, np.array(10), np.float32([1]))
    assert_same(written(case).answer(), case.answer())


@pytest.mark.parametrize("op", ["Asinh", "Acosh"])
def test_area_functions_of_huge_numbers(op):
    case = onnx_op(op, np.float32([1.5, 999, 1001, 1e20, 3e38, -1e4, -1e20]))
    np.testing.assert_allclose(written(case).answer()[0], case.run("ref")[0], rtol=1e-6)


@pytest.mark.parametrize("op", ["Asinh", "Acosh", "Log1p"])
def test_functions_made_of_logarithms_keep_infinity(op):
    case = onnx_op(op, np.float32([2, np.inf] * 16), opset=onnx.defs.onnx_opset_version())
    (found,) = run_deployed(written(case).model, case.inputs)
    np.testing.assert_allclose(found, case.run("ref")[0], rtol=1e-6)


SHORTS = np.int16([1, 200, -300, 32767, -32768])


@pytest.mark.parametrize(
    "case",
    [
        circle_op("DEQUANTIZE", Q(SHORTS, 0.3, 7)),
        circle_op("QUANTIZE", Q(SHORTS, 0.5, 7), out=Q("int16", 0.25)),
        circle_op("QUANTIZE", Q(SHORTS, 0.5), out=Q("int16", 0.25, 3)),
    ],
)
def test_litert_runs_int16_with_a_zero_point(case):
    np.testing.assert_array_equal(oracles.litert(written(case).model, case.inputs), case.run("ref"))


def test_int8_without_a_zero_point_is_verified(saved, tmp_path):
    net = OnnxNet()
    scale = const(0.05, "float32")
    stored = net.op("QuantizeLinear", net.input(data(2, 8)), scale, output_dtype=3)
    case = net.case(net.op("Tanh", net.op("DequantizeLinear", stored, scale)))
    done = nnkit.convert(saved(case), tmp_path / "net.tflite", inputs=case.inputs)
    assert done.verification.layers
    assert all(gap.ok for gap in done.verification.outputs)
