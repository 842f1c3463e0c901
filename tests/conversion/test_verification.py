"""A conversion is verified at several sizes and over several calls, and is right at all of them."""

from dataclasses import replace

import onnx
import pytest
from helpers import oracles
from helpers.case import Const, assert_same, const, data
from helpers.cli import nnkit_command
from helpers.models.circle_nets import CircleNet
from helpers.models.onnx_nets import OnnxNet, onnx_text

import nnkit
from nnkit.conversion import encode
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor


def with_fault(monkeypatch, change):
    """Let `change` alter the graph that is written."""
    clean_up = encode.clean_up
    monkeypatch.setattr(encode, "clean_up", lambda *a, **k: change(clean_up(*a, **k)))


def only_five_values(graph):
    x = graph.inputs[0]
    graph.nodes[0].inputs[0] = part = Tensor("", x.dtype, x.shape)
    cut = Node("Slice", [x, Tensor.of([0]), Tensor.of([5])], [part])
    return replace(graph, nodes=[cut, *graph.nodes])


def total():
    return onnx_text("g (float[n] x) => (float[1] y) { y = ReduceSum(x) }").model


def running_total():
    """Each call adds its input to a variable, and gives that."""
    net = CircleNet()
    handle = net.op("VAR_HANDLE", out="resource", options="VarHandleOptions", sharedName="total")

    def start():
        own = net.op("VAR_HANDLE", out="resource", options="VarHandleOptions", sharedName="total")
        return net.op("ASSIGN_VARIABLE", own, const([1, 2, 3], "float32"), out=[])

    net.op("CALL_ONCE", out=[], options="CallOnceOptions", initSubgraphIndex=net.function(start))
    old = net.op("READ_VARIABLE", handle, out=net.tensor("float32", [3]))
    new = net.op("ADD", old, data(3), out=net.tensor("float32", [3]), options="AddOptions")
    net.op("ASSIGN_VARIABLE", handle, new, out=[])
    return net.case(new).model


def test_small_and_larger_sizes_are_tried(tmp_path):
    done = nnkit.convert(total(), tmp_path / "net.tflite", inputs=[data(5)])
    assert done.verification.sizes == [{"x": (n,)} for n in (5, 1, 2, 6)]


def test_only_the_sizes_that_stay_dynamic_are_varied(saved, tmp_path):
    source = saved(onnx_text("g (float[n, m] x) => (float[n, m] y) { y = Relu(x) }"))
    line = "convert", source, tmp_path / "net.tflite", "--shape", "x=2,?"
    sizes = nnkit_command(*line, "--json").json["verification"]["sizes"]
    assert [shapes["x"] for shapes in sizes] == [[2, 64], [2, 1], [2, 2], [2, 65]]
    assert "verified at 4 sets of input sizes" in nnkit_command(*line).out


def test_a_fault_at_another_size_stops_the_conversion(saved, tmp_path, monkeypatch):
    with_fault(monkeypatch, only_five_values)
    line = "convert", saved(total()), tmp_path / "net.tflite", "-i", saved(data(5))
    nnkit_command(*line).fails(1, "outputs-differ", 'at the sizes "x" [6]', "--static")
    assert not (tmp_path / "net.tflite").exists()


def test_sizes_that_the_source_refuses_are_passed_over(tmp_path):
    net = OnnxNet()
    x = net.input(data(1, 1, 9), shape=[1, 1, "width"])
    model = net.case(net.op("Conv", x, Const(data(1, 1, 7)))).model
    done = nnkit.convert(model, tmp_path / "net.tflite", inputs=net.values)
    assert [shapes["x0"][2] for shapes in done.verification.sizes] == [9, 8, 10]


def test_it_says_so_if_the_source_takes_no_other_size(saved, tmp_path):
    net = OnnxNet()
    x = net.input(data(77), shape=["n"])
    source = saved(net.case(net.op("Reshape", x, const([7, 11]))))
    result = nnkit_command("convert", source, tmp_path / "net.tflite", "-i", saved(data(77)))
    assert "not verified: other sizes" in result.out


def test_state_is_verified_over_several_calls(tmp_path):
    done = nnkit.convert(running_total(), tmp_path / "net.tflite", dtype="float16")
    assert (done.verification.calls, done.verification.unverified) == (3, [])


def test_a_variable_that_is_updated_wrongly_stops_the_conversion(tmp_path, monkeypatch):
    def keeping_the_input(graph):
        x = graph.inputs[0]
        state = {old: x if new.shape == x.shape else new for old, new in graph.state.items()}
        return replace(graph, state=state)

    with_fault(monkeypatch, keeping_the_input)
    with pytest.raises(nnkit.Error, match="in call 2"):
        nnkit.convert(running_total(), tmp_path / "net.tflite", dtype="float16")


def test_onnx_is_said_to_be_right_for_the_first_call_only(saved, tmp_path):
    result = nnkit_command("convert", saved(running_total()), tmp_path / "net.onnx")
    assert result.code == 0
    assert "not verified: calls from number 2 on" in result.out


SAME_NAMES = (
    "g (float[n] a, float[n] b) => (int64[1] y) { s = Shape(a) t = Shape(b) y = Sub(t, s) }"
)
BROADCAST = "g (float[n] a, float[m] b) => (int64[1] y) { c = Add(a, b) y = Shape(c) }"
BACKWARD = """g (float[n] x) => (float[?] y)
    <int64[1] start = {-3}, int64[1] end = {-99}, int64[1] axis = {0}, int64[1] step = {-1}>
    { y = Slice(x, start, end, axis, step) }"""


@pytest.mark.parametrize("formats", [["tflite"], ["tflite", "onnx"]], ids=" to ".join)
@pytest.mark.parametrize(
    ("text", "sizes"), [(SAME_NAMES, [2, 5]), (BROADCAST, [1, 5]), (BACKWARD, [2])]
)
def test_the_file_is_right_at_sizes_that_are_unlike_the_samples(text, sizes, formats, tmp_path):
    case = onnx_text(text, *map(data, sizes))
    model = case.model
    for name in formats:
        nnkit.convert(model, path := tmp_path / f"net.{name}", inputs=[data(4) for _ in sizes])
        model = path.read_bytes()
    assert_same(oracles.run(model, case.inputs), case.answer())


def test_dimensions_keep_their_names_in_a_rebuilt_onnx_model(tmp_path):
    text = "g (float[n, 3] a, float[n, 3] b) => (float[n, 3] y, z) { y = Add(a, b) z = Relu(b) }"
    nnkit.convert(onnx_text(text).model, tmp_path / "net.onnx", opset=17)
    graph = onnx.load(tmp_path / "net.onnx").graph
    ends = (*graph.input, *graph.output)
    assert [x.type.tensor_type.shape.dim[0].dim_param for x in ends] == ["n"] * 4
