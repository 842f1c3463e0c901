"""`inspect`, and its page in a real browser."""

import numpy as np
import pytest
from helpers.case import Const, const, data
from helpers.cli import DIGITS, nnkit_command, require_program
from helpers.editing import classifier, convert, normal
from helpers.models.circle_nets import CircleNet, Q, table
from helpers.models.onnx_nets import OnnxNet, declared, onnx_model, onnx_op

import nnkit
from nnkit.graph.tensor import Constant

DIGIT_MACS = 64 * 16 * 9 + 64 * 32 * 144 + 10 * 512
HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!--"


def summary(*arguments):
    return nnkit_command("inspect", *arguments, "--json").json


def test_from_python(tmp_path):
    found = nnkit.inspect(DIGITS, shapes={"batch": 4})
    assert isinstance(found, nnkit.Inspection)
    assert (found.inputs[0].shape, found.macs) == ([4, 1, 8, 8], 4 * DIGIT_MACS)
    assert (found.nodes, found.tensors, found.target) == (None, None, None)
    page = tmp_path / "page.html"
    found = nnkit.inspect(DIGITS, nodes=True, tensors=True, target="onnxruntime", html=page)
    assert sum(node.parameters for node in found.nodes) == found.parameters == 9930
    assert sum(weight.bytes for weight in found.tensors) == 4 * 9930
    assert found.target.runs
    assert "MaxPool" in page.read_text()


def test_the_summary():
    found = summary(DIGITS)
    assert (found["format"], found["opsets"], found["producer"]) == (
        "onnx",
        {"ai.onnx": 17},
        "make_digits.py",
    )
    assert found["inputs"][0]["shape"] == ["batch", 1, 8, 8]
    assert found["operators"] == {
        "Conv": 2,
        "Relu": 2,
        "MaxPool": 1,
        "Flatten": 1,
        "Gemm": 1,
        "Softmax": 1,
    }
    assert (found["parameters"], found["weight_bytes"]) == (9930, {"float32": 4 * 9930})
    assert (found["macs"], found["costs_at_batch_1"]) == (DIGIT_MACS, True)
    assert found["peak_activation_bytes"] == 2 * 4 * 32 * 64  # the second Relu's input and output
    assert summary(DIGITS, "--shape", "batch=4")["macs"] == 4 * DIGIT_MACS
    shown = nnkit_command("inspect", DIGITS).out
    assert '"image" float32[batch,1,8,8]' in shown and f"{DIGIT_MACS:,}" in shown
    assert len(shown.splitlines()) < 24


def test_costs_are_expressions_of_dynamic_dimensions(saved):
    net = OnnxNet()
    y = net.op("MatMul", net.input(data(1, 2, 3), shape=["b", "s", 3]), Const(data(3, 5)))
    found = summary(saved(net.model(y)))
    assert (found["macs"], found["peak_activation_bytes"]) == ("15*b*s", None)


def test_a_quantised_tflite_model_with_a_signature(saved):
    net = CircleNet()
    x = net.operand(Q(data(1, 2, dtype="int8"), 0.5, -3), name="in")
    weights = Q(const([[4, 4], [4, -8]], "int8"), 0.25, 4)
    y = net.op(
        "FULLY_CONNECTED", x, weights, None, out=Q("int8", 1.0), options="FullyConnectedOptions"
    )
    ends = [
        [table("TensorMap", name=name, tensorIndex=i)] for name, i in (("audio", x), ("score", y))
    ]
    net.model.signatureDefs = [
        table("SignatureDef", signatureKey="main", inputs=ends[0], outputs=ends[1])
    ]
    net.model.metadata = [table("Metadata", name="author", buffer=net.buffer(np.bytes_("Ada")))]
    path = saved(net.case(y))
    shown = nnkit_command("inspect", path).out
    for text in (
        "TFLite",
        "int8[1,2] (scale 0.5, zero point -3)",
        "author = Ada",
        "audio -> score",
    ):
        assert text in shown
    (row,) = summary(path, "--tensors")["tensors"]
    assert (row["min"], row["max"], row["mean"], row["zero_share"]) == (-8, 4, 1, 0.75)


def test_lists_stay_greppable_and_include_subgraphs(saved):
    net, inner = OnnxNet(), OnnxNet(prefix="inner")
    x = net.input(data(2, 3), "long/" * 60)
    weights = Const(np.float32([[0, 1], [np.nan, 3], [np.inf, 0]]))
    branch = inner.graph(declared(inner.op("MatMul", x, weights), "float32"))
    path = saved(net.model(net.op("If", np.array(True), then_branch=branch, else_branch=branch)))
    lines = nnkit_command("inspect", path, "--nodes").out.splitlines()
    assert len(lines) == 4
    assert lines[2].split()[1:4] == ["MatMul", "6", "12"]
    assert x in lines[2] and "float32[2,2]" in lines[2] and "_branch" in lines[2]
    row = nnkit_command("inspect", path, "--tensors").out.splitlines()[1]
    assert row.split()[:6] == ["float32[3,2]", "24", "0", "3", "1", "33.3%"]
    assert "1 NaN" in row and "1 inf" in row


def test_nodes_show_scales_and_no_default_options(saved, tmp_path):
    source, small = saved(classifier(), "m.onnx"), tmp_path / "small.tflite"
    convert(source, small, "--dtype", "int8", "--calibrate", saved(normal(1, 3, 6, 5)))
    (row,) = (x for x in nnkit_command("inspect", small, "--nodes").out.split("\n") if "CONV" in x)
    assert '"r" int8[1,6,5,2] (scale ' in row and "(2 scales on axis 0)" in row
    assert row.endswith("  padding=SAME fused_activation_function=RELU")
    (node,) = (x for x in summary(small, "--nodes")["nodes"] if x["op"] == "CONV_2D")
    assert node["attributes"]["dilation_w_factor"] == 1 and node["caption"] == "3x3, RELU"

    body = "long = Conv<group=1, strides=[2,1], dilations=[1,1]>(x, w)  y = Mul(long, half)"
    constants = {"w": normal(1, 1, 3, 2), "half": np.float32(0.5)}
    model = onnx_model("(float[1,1,6,5] x) => (y)", body.replace("long", "n" * 50), **constants)
    conv, mul = nnkit_command("inspect", saved(model), "--nodes").out.splitlines()[1:]
    assert conv.endswith("float32[1,1,3,2]  strides=[2,1]") and "n" * 50 in conv
    assert mul.endswith('<- #0 float32[1,1,2,4], "half"=0.5')
    assert nnkit.inspect(saved(model), nodes=True).nodes[0].caption == "3x2, stride 2x1"


def test_invalid_models_and_unknown_operators(saved):
    net = OnnxNet()
    path = saved(net.model(net.op("Magic", net.op("Add", data(2), data(3)), domain="my", level=9)))
    shown = nnkit_command("inspect", path)
    assert shown.code == 0 and "1 error" in shown.out and "my.Magic" in shown.out
    assert "level=9" in nnkit_command("inspect", path, "--nodes").out


def test_no_weights_are_read_unless_they_are_asked_for(saved, monkeypatch):
    path, sizes, read = (
        saved(onnx_op("MatMul", data(1, 90), Const(data(90, 90)))),
        [],
        Constant.array,
    )
    monkeypatch.setattr(
        Constant, "array", property(lambda c: sizes.append(read.fget(c).size) or read.fget(c))
    )
    assert (
        nnkit_command("inspect", path).code == nnkit_command("inspect", path, "--nodes").code == 0
    )
    assert 8100 not in sizes
    nnkit_command("inspect", path, "--tensors")
    assert 8100 in sizes


def large_model():
    """1,000 operators in residual blocks, then a fault, an If and a hostile name."""
    net, inner = OnnxNet(), OnnxNet(prefix="inner")
    y = net.input(data(1, 8), HOSTILE)
    for block in range(250):
        width = 64 if block == 100 else 8
        wide = net.op("Relu", net.op("MatMul", y, Const(data(8, width))))
        y = net.op("Add", y, net.op("MatMul", wide, Const(data(width, 8))))
    branch = inner.graph(declared(inner.op("Cos", y), "float32"))
    chosen = net.op("If", np.array(True), then_branch=branch, else_branch=branch)
    return net.model(net.op("Sub", chosen, Const(data(3))))


def test_the_page_in_a_browser(saved, tmp_path):
    from playwright.sync_api import sync_playwright

    browser_path = require_program("chromium", "chromium-browser", "google-chrome")
    assert (
        nnkit_command("inspect", saved(large_model()), "--html", tmp_path / "page.html").code == 0
    )
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser_path).new_page(offline=True)
        trouble = []
        page.on("pageerror", trouble.append)
        page.on(
            "request", lambda request: request.url.startswith("file:") or trouble.append(request)
        )
        page.goto((tmp_path / "page.html").as_uri())
        details = page.locator("#details")

        assert page.locator(".box.operator").count() == 1002
        places = page.eval_on_selector_all(
            ".box", "boxes => boxes.map(b => b.getAttribute('transform'))"
        )
        assert len(set(places)) == len(places)
        assert HOSTILE in details.inner_text()
        assert page.locator("img").count() == 0 and page.title() != "owned"

        first = page.locator(".box.operator").first
        first.click()
        assert "MatMul" in details.inner_text() and "float32[8,8]" in details.inner_text()
        before = first.bounding_box()
        page.mouse.move(40, 300)
        page.mouse.down()
        page.mouse.move(90, 330)
        page.mouse.up()
        after = first.bounding_box()
        assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((50, 30))
        page.click("#in")
        assert first.bounding_box()["width"] == pytest.approx(1.4 * before["width"], rel=0.02)

        page.fill("#search", "matmul400_")
        assert page.inner_text("#matches").startswith("1 of 1")
        chosen = page.locator(".box.chosen")
        assert 0 < chosen.bounding_box()["y"] < page.viewport_size["height"]
        heat = [float(box.locator(".heat").get_attribute("opacity")) for box in (first, chosen)]
        assert heat[1] > 3 * heat[0]

        page.click("#home")
        page.click("#details pre.error")
        assert "Sub" in page.locator(".box.error.chosen").text_content()
        assert "error[broadcast]" in details.inner_text()

        page.fill("#search", "cos")
        assert page.locator(".box.operator").count() == 1

        nnkit.inspect(DIGITS, html=tmp_path / "digits.html")
        page.goto((tmp_path / "digits.html").as_uri())
        assert page.locator(".caption").all_text_contents() == ["3x3", "3x3", "2x2, stride 2"]
        assert trouble == []


@pytest.mark.parametrize("rows", ["n", "n + 1", "n//2", "2*n - 3", "max(n, 9)", "(n + 1)//(n - 3)"])
def test_a_size_that_is_named_by_an_expression_keeps_its_meaning(saved, rows):
    net = OnnxNet()
    x = net.input(data(2, 3), "x", [rows, "m - 1"])
    product = net.op(
        "MatMul", net.op("Concat", x, x, axis=0), net.input(data(3, 4), "w", ["m - 1", 4])
    )
    found, sizes = summary(saved(net.model(product))), {"n": 7, "m": 4}
    assert found["inputs"][0]["shape"] == [rows, "m - 1"]
    assert eval(found["outputs"][0]["shape"][0], sizes) == 2 * eval(rows, sizes)
    assert eval(found["macs"], sizes) == 2 * eval(rows, sizes) * 3 * 4
