"""Small files that ask for too much are refused by name, under a cap on memory."""

import io
import json
import zipfile
from itertools import pairwise

import flatbuffers
import numpy as np
import onnx
import pytest
from helpers.case import Const, const, data
from helpers.cli import ROOT, nnkit_command
from helpers.confined import confined
from helpers.models.circle_nets import CircleNet, Q, circle_op, table
from helpers.models.onnx_nets import OnnxNet, declared, onnx_op, onnx_text
from onnx import helper, numpy_helper

from nnkit.ops.core import registry, window
from nnkit.support import limits

MILLION, IMAGE = 10**6, data(1, 1, 3, 3)
HUGE = [MILLION, MILLION]
BACKENDS = ("ref", "cpu")


def after(first, *operands, then, **attrs):
    net = OnnxNet()
    return net.case(net.op(then, net.op(first, *operands), **attrs))


def huge_input():
    net = OnnxNet()
    return net.case(net.op("Relu", net.input(data(1), shape=HUGE)))


TERABYTES = {
    "input": huge_input(),
    "folded": after("ConstantOfShape", const(HUGE), then="ReduceSum"),
    "range": onnx_op("Range", const(0), const(MILLION**2), const(1)),
    "a view": after("Expand", data(1), const([MILLION**2]), then="ArgMax"),
    "resize": onnx_op("Resize", IMAGE, None, None, const([1, 1, 1, 10**12]), mode="linear"),
    "padding": onnx_op("Conv", IMAGE, Const(IMAGE), pads=HUGE * 2),
    "counts": onnx_op("AveragePool", IMAGE, kernel_shape=[2, 2], pads=HUGE * 2),
    "fill": circle_op("FILL", const(HUGE, "int32"), const(1, "float32")),
    "quantised": circle_op(
        "RESIZE_BILINEAR",
        Q(data(1, 2, 2, 1, dtype="int8"), 0.1),
        const([2**31 - 1, 500], "int32"),
        out=Q("int8", 0.1),
    ),
}


def test_a_terabyte_is_refused_before_it_is_asked_for(saved, tmp_path):
    paths = {name: saved(case, name) for name, case in TERABYTES.items()}
    lines = [["run", path, "--random", "--backend", b] for path in paths.values() for b in BACKENDS]
    lines += [["convert", path, tmp_path / "out.tflite"] for path in paths.values()]
    lines += [[name, paths["folded"]] for name in ("bench", "compare")]
    for line, result in zip(lines, confined(*lines), strict=True):
        assert result.code == 3, (line, result.err)
        assert "this machine has 1.0 GB" in result.err or "too long" in result.err, (
            line,
            result.err,
        )
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (
            "(float[5,2] x, int64[1000000000000] n) => (seq(float) y){ y = SplitToSequence(x, n) }",
            "so many tensors",
        ),
        (
            "(float[1,1,4,4] x, float[1,4] boxes, int64[1] images) => (y)"
            "{ y = RoiAlign<output_height=2147483648>(x, boxes, images) }",
            "2,147,483,648 numbers",
        ),
    ],
    ids=["a sequence", "bins"],
)
def test_converting_checks_sizes_before_it_makes_anything_of_them(graph, cause, saved, tmp_path):
    (result,) = confined(["convert", saved(onnx_text(f"g {graph}")), tmp_path / "out.tflite"])
    assert (result.code, cause in result.err) == (3, True), result.err


def test_an_empty_input_too_large_to_address_is_not_made_up(saved):
    graph = "g (float[0,4611686018427387904] x) => (y) { y = Shape(x) }"
    nnkit_command("run", saved(onnx_text(graph)), "--random").fails(3, "too large to address")


def test_opencl_refuses_a_terabyte_too(opencl, saved):
    for name in ("folded", "padding", "a view"):
        result = nnkit_command("run", saved(TERABYTES[name]), "--random", "--backend", "cl")
        result.fails(3, "error[memory]", "TB")


@pytest.mark.parametrize("name", TERABYTES)
def test_such_a_model_can_still_be_examined(name, saved):
    path = saved(TERABYTES[name])
    assert nnkit_command("inspect", path, "--json").json["peak_activation_bytes"] is not None
    (warning,) = nnkit_command("validate", path, "--json").json["faults"]
    assert (warning["code"], warning["severity"]) == ("memory", "warning")


def nested(depth):
    graph = helper.make_graph([], "inner", [], [declared("c")])
    leaf = helper.make_graph([], "leaf", [], [declared("c")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    graph = model.graph
    graph.input.append(declared("c", "bool", []))
    for level in range(depth):
        graph.output[0].name = f"y{level}"
        branches = {"else_branch": leaf, "then_branch": leaf}
        graph.node.append(helper.make_node("If", ["c"], [f"y{level}"], **branches))
        graph = graph.node[0].attribute[1].g
    return model


def doubling_functions(count, extra=""):
    names = [f"F{n}" for n in range(count + 1)]
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = [f"{a} (x) => (y) {{ h = local.{b}(x) y = local.{b}(h) }}" for a, b in pairwise(names)]
    bodies.append(f"{names[-1]} (x) => (y) {{ {extra} y = Relu(x) }}")
    main = "net (float[1] x) => (float[1] y) { y = local.F0(x) }"
    return onnx_text(main + "".join(header + body for body in bodies))


def doubling_subgraphs():
    net, flag = CircleNet(), ("bool", [1])

    def choice(x, index):
        options = {"thenSubgraphIndex": index, "elseSubgraphIndex": index}
        return [net.op("IF", x, x, out="bool", options="IfOptions", **options)]

    index = net.function(lambda x: [x], flag)
    for _ in range(21):
        index = net.function(lambda x, index=index: choice(x, index), flag)
    return net.case(*choice(net.operand(np.array([True])), index))


def many_operators():
    model = onnx.ModelProto(ir_version=10)
    model.graph.ParseFromString(b"\n\0" * (limits.MAX_OPERATORS + 1))
    return model


class Shared:
    """A table that is written once, however often it is named."""

    def __init__(self, entry):
        self.entry, self.offset = entry, None

    def Pack(self, builder):
        self.offset = self.offset or self.entry.Pack(builder)
        return self.offset


def shared_tables():
    one = Shared(table("Operator", inputs=np.zeros(5000, np.int32)))
    graph = Shared(table("SubGraph", tensors=[table("Tensor")], operators=[one] * 2000))
    builder = flatbuffers.Builder()
    builder.Finish(table("Model", subgraphs=[graph] * 2000).Pack(builder), b"TFL3")
    return bytes(builder.Output())


def sparse():
    net = OnnxNet()
    model = net.model(net.op("Relu", "w"))
    values, places = numpy_helper.from_array(data(1), "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, HUGE))
    return model


def zip_that_claims_much():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata/MANIFEST", json.dumps({"models": ["net.circle"]}))
        archive.writestr("net.circle", bytes(1000))
        archive.getinfo("net.circle").file_size = 10**9
    return file.getvalue()


def many_axes():
    model = onnx.ModelProto.FromString(onnx_op("Relu", const([1], "float32")).model)
    model.graph.initializer[0].dims[:] = [1] * 33
    return model


DEEP, LONG, GROWN = "24 deep", "500,000 operators", "256.0 MB and 200 times"
PAST_A_LIMIT = {
    "nesting": (lambda: nested(limits.MAX_NESTING + 1), DEEP),
    "nesting past protobuf's own": (lambda: nested(40), DEEP),
    "a chain of functions": (lambda: doubling_functions(2000), DEEP),
    "operators": (many_operators, LONG),
    "functions": (lambda: doubling_functions(20), LONG),
    "subgraphs": (doubling_subgraphs, LONG),
    "constants in functions": (
        lambda: doubling_functions(14, f"c = Constant<value_floats = {[0.5] * 9000}>()"),
        GROWN,
    ),
    "shared tables": (shared_tables, GROWN),
    "sparse": (sparse, GROWN),
    "zip": (zip_that_claims_much, GROWN),
    "an input's axes": (lambda: onnx_op("Relu", data(*[1] * 33)), "33 axes"),
    "a constant's axes": (many_axes, "33 axes"),
    "axes in Circle": (lambda: circle_op("RELU", data(*[1] * 33)), "33 axes"),
}


def test_past_a_limit_every_command_names_it(saved, tmp_path):
    lines, expected = [], []
    for name, (make, words) in PAST_A_LIMIT.items():
        path = saved(make(), name)
        own = [["validate", path]]
        if name in ("functions", "sparse", "zip"):
            own += [["inspect", path], ["run", path], ["convert", path, tmp_path / "out.onnx"]]
        lines, expected = lines + own, expected + [words] * len(own)
    for line, words, result in zip(lines, expected, confined(*lines), strict=True):
        print(line)
        result.fails(3, "error[limit]", words)


def test_up_to_a_limit_a_model_runs(saved):
    for model in (nested(limits.MAX_NESTING), onnx_op("Relu", data(*[1] * 32))):
        assert nnkit_command("run", saved(model), "--random", "--backend", "ref").code == 0


@pytest.mark.parametrize(
    "case",
    [
        onnx_op("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2**63 - 1, 1]),
        onnx_op("Conv", IMAGE, Const(IMAGE), dilations=[2**62, 1], auto_pad="SAME_UPPER"),
        onnx_op("MaxPool", IMAGE, kernel_shape=HUGE, auto_pad="SAME_UPPER"),
        after("Expand", data(0), const([MILLION**2, 0]), then="Softmax"),
    ],
)
def test_no_kernel_sees_sizes_that_overflow_or_never_end(case, saved):
    nnkit_command("run", saved(case), "--random").fails(3, "the limit")


def test_a_stream_without_end_is_refused():
    (result,) = confined(["inspect", "/dev/zero"])
    result.fails(3, "error[memory]", "/dev/zero")


def test_the_manual_states_the_limits():
    page = (ROOT / "docs/limits.md").read_text()
    for module in (limits, window, registry):
        for name, value in vars(module).items():
            if name.startswith("MAX_"):
                assert f"{value:,}" in page or f"2^{value.bit_length() - 1}" in page, name
