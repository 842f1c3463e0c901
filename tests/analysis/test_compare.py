"""`compare`, `run --tensor`, and the verification of conversions, on planted faults."""

import numpy as np
import pytest
from helpers.case import Const, assert_same, const, data
from helpers.cli import DIGITS, SEVEN, nnkit_command
from helpers.models.circle_nets import VALID, CircleNet, Q, circle_op
from helpers.models.onnx_nets import OnnxNet, onnx_op

import nnkit
from nnkit.conversion.edits.reference import Reference
from nnkit.conversion.verify import verify

IMAGE, FILTER = data(1, 4, 4, 4), data(4, 4, 1, 1)  # equal sizes, so that no shape tells a layout


def named(net, name):
    net.nodes[-1].output[0] = name
    return name


def in_onnx(middle="Tanh"):
    net = OnnxNet()
    net.op("Conv", net.input(IMAGE, "x"), Const(FILTER))
    net.op(middle, named(net, "conv[0]"))
    net.op("Neg", named(net, "middle"))
    return net.case(named(net, "y"))


def in_tflite(middle="TANH"):
    """The same network, channels-last inside."""
    net = CircleNet()

    def op(name, result, *operands, **options):
        return net.op(name, *operands, out=net.tensor("float32", name=result), **options)

    x = op("TRANSPOSE", "nhwc", net.operand(IMAGE, name="x"), const([0, 2, 3, 1], "int32"))
    weights = Const(FILTER.transpose(0, 2, 3, 1)), const([0] * 4, "float32")
    x = op(
        "CONV_2D",
        "conv[0]",
        x,
        *weights,
        options="Conv2DOptions",
        padding=VALID,
        strideH=1,
        strideW=1,
    )
    x = op("NEG", "negated", op(middle, "middle", x))
    return net.case(op("TRANSPOSE", "y", x, const([0, 3, 1, 2], "int32")))


def doubling_chain(nudge=0, wrong_layer=None):
    """Quantised layers that each double their input, so that one step's difference grows."""
    net = CircleNet()
    x = net.operand(Q(np.int8([-3, 0, 1, 3]), 1.0), name="x")
    for layer in range(5):
        offset = nudge * (layer == 0) + 3 * (layer == wrong_layer)
        other = Q(const([offset], "int8"), 1.0) if layer == 0 or layer == wrong_layer else x
        x = net.op(
            "ADD",
            x,
            other,
            out=net.tensor(Q("int8", 1.0), name=f"layer{layer}"),
            options="AddOptions",
        )
    return net.case(x)


def test_run_returns_any_tensor(saved, backend, tmp_path):
    model, x = saved(in_onnx()), saved(IMAGE)
    conv = np.einsum("nchw,oc->nohw", IMAGE, FILTER[..., 0, 0])
    line = ["run", model, x, "--backend", backend, "-o", tmp_path / "y.npz"]
    assert nnkit_command(*line, "--tensor", "conv[0]", "--tensor", "mid*").code == 0
    found = np.load(tmp_path / "y.npz")
    assert list(found) == ["conv[0]", "middle"]
    assert_same(list(found.values()), [conv, np.tanh(conv)])
    nnkit_command(*line, "--tensor", "midle").fails(2, 'did you mean "middle"')


def test_a_tensor_before_an_unsupported_operator_can_be_had(saved):
    net = OnnxNet()
    model = saved(net.model(net.op("Magic", net.op("Relu", IMAGE), domain="my")))
    assert nnkit_command("run", model, "--random", "--tensor", "Relu*").code == 0


def test_top():
    (output,) = nnkit_command("run", DIGITS, SEVEN, "--top", 2, "--json").json["outputs"]
    ((best, second),) = output["top"]
    assert best["index"] == 7 and best["value"] > second["value"]
    assert nnkit_command("run", DIGITS, SEVEN, "--top", 2).out.splitlines()[1].split()[2] == "7"


def test_one_model_on_two_backends(compiled_backend):
    found = nnkit_command("compare", DIGITS, "--backend", f"ref,{compiled_backend}", "--json").json
    assert found["ok"] and found["first_difference"] is None
    assert [layer["name"] for layer in found["layers"]][:2] == ["edges", "edges.relu"]


def test_layers_match_across_formats_and_layouts(saved):
    found = nnkit_command("compare", saved(in_onnx()), "--with", saved(in_tflite()), "--json").json
    assert found["ok"]
    assert [(layer["name"], layer["ok"]) for layer in found["layers"]] == [
        ("conv[0]", True),
        ("middle", True),
        ("y", True),
    ]


def test_the_first_layer_past_tolerance_is_named(saved):
    line = ["compare", saved(in_onnx()), saved(IMAGE), "--with", saved(in_tflite("LOGISTIC"))]
    result = nnkit_command(*line)
    assert result.code == 1
    assert 'the first layer past tolerance is "middle", from Tanh' in result.out
    isolated = nnkit_command(*line, "--isolate", "--json").json["layers"]
    assert [layer["name"] for layer in isolated if not layer["ok"]] == ["middle"]
    assert nnkit_command(*line, "--atol", 2).code == 0


def test_the_first_nan_is_named(saved):
    result = nnkit_command("compare", saved(in_onnx("Sqrt")), "--json")
    assert (result.json["ok"], result.json["first_nan"]) == (True, "middle")


def test_a_float_model_against_a_quantised_one(saved):
    net, x = CircleNet(), np.float32([[-1, 0.26, 3]])
    y = net.op("RELU", Q(np.zeros((1, 3), "int8"), 0.1, 5), out=Q("int8", 0.1, -128))
    found = nnkit_command(
        "compare", saved(onnx_op("Relu", x)), saved(x), "--with", saved(net.case(y)), "--json"
    )
    assert found.json["outputs"][0]["steps"] == pytest.approx(0.4, rel=1e-3)
    assert found.code == 0


def test_models_that_cannot_be_compared(saved):
    other = saved(onnx_op("Add", IMAGE, IMAGE))
    nnkit_command("compare", DIGITS, "--with", other).fails(2, "differ in their inputs")
    nnkit_command("compare", DIGITS, "--backend", "ref,cpu,cl").fails(2, "two backends")


def test_verification_passes_a_right_conversion_and_names_a_wrong_layer():
    (gap,) = verify(in_onnx().load(), in_tflite().load(), [IMAGE]).outputs
    assert gap.max_error < 1e-5 and gap.cosine > 0.999999
    with pytest.raises(nnkit.Error, match='first differs at "middle"') as caught:
        verify(in_onnx().load(), in_tflite("LOGISTIC").load(), [IMAGE])
    assert caught.value.exit_code == 1


def test_verification_sees_a_transposed_or_retyped_output():
    source = onnx_op("Identity", IMAGE).load()
    for wrong in (onnx_op("Transpose", IMAGE, perm=[0, 2, 3, 1]), onnx_op("Cast", IMAGE, to=11)):
        with pytest.raises(nnkit.Error, match="first differs"):
            verify(source, wrong.load(), [IMAGE])


def test_quantised_models_are_verified_layer_by_layer():
    source = doubling_chain()
    found = verify(source.load(), doubling_chain(nudge=1).load(), source.inputs)
    assert found.by_layer and max(gap.steps for gap in found.layers) == 1
    assert found.outputs[0].steps == 16
    with pytest.raises(nnkit.Error, match='first differs at "layer2"'):
        verify(source.load(), doubling_chain(wrong_layer=2).load(), source.inputs)


def test_verification_sees_a_transposed_output_of_a_quantised_model():
    def quantising(order):
        net = OnnxNet()
        net.op("QuantizeLinear", net.op("Transpose", IMAGE, perm=order), const(0.02, "float32"))
        return net.case(named(net, "y")).load()

    source, turned = quantising([0, 1, 2, 3]), quantising([0, 2, 3, 1])
    assert verify(Reference(source, layouts={"y": [0, 2, 3, 1]}), turned, [IMAGE]).by_layer
    with pytest.raises(nnkit.Error, match='first differs at "y"'):
        verify(source, turned, [IMAGE])


@pytest.mark.parametrize(("shift", "code"), [(1e-6, 0), (0.1j, 1)])
def test_complex_outputs_are_expected_within_a_tolerance(shift, code, saved):
    x = data(3)
    model = saved(circle_op("CAST", x, out="complex64"))
    expected = saved((x + shift).astype("complex64"))
    assert nnkit_command("run", model, saved(x), "--expect", expected).code == code
