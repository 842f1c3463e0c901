"""Exported files avoid what the real runtimes get wrong, or run slowly."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from helpers.case import Case, Const, assert_same, data
from helpers.exported import assert_follows, on_every_kernel_set, rebuilt
from helpers.models.circle_nets import VALID, CircleNet, Q, circle_op
from helpers.models.onnx_nets import onnx_model

import nnkit


def loaded(model):
    return Case(model, []).load()


def operators(content):
    return Counter(node.op for graph in loaded(content).graphs for node in graph.nodes)


@pytest.mark.parametrize(
    "change", ["Add(v, k)", "Sub(k, v)", "Mul(v, k)", "Div(v, k)", "Softmax(v)", "Tanh(v)"]
)
@pytest.mark.parametrize("shared", ["Add(t, k)", "Reshape(t, rows)"])
@pytest.mark.parametrize("batch", ["2", "n"])
def test_litert_does_not_overwrite_a_tensor_through_its_view(change, shared, batch):
    model = onnx_model(
        f"(float[{batch},3,4] x) => (y, z)",
        f"t = Sin(x)  a = {shared}  c = Cos(x)  d = Sin(c)  e = Cos(d)  v = Reshape(a, flat)"
        f"  b = {change}  y = Sin(b)  total = ReduceSum(b)  z = Sub(a, total)",
        k=np.float32(6),
        rows=np.int64([-1, 4]),
        flat=np.int64([-1, 6]),
    )
    assert_follows(model, "tflite", [[data(2, 3, 4)]])


def test_litert_does_not_overwrite_an_operand_of_five_axes():
    model = onnx_model(
        "(float[1,2,3,4,5] x) => (y)",
        "t = Sin(x)  a = Add(t, k)  b = Div(a, k)  y = Sub(a, b)",
        k=np.float32(6),
    )
    assert_follows(model, "tflite", [[data(1, 2, 3, 4, 5)]])


@pytest.mark.parametrize("item", ["Neg(w)", "Less(w, ten)", "Cast<to=7>(w)"])
def test_loops_that_yield_one_element_at_a_time(item):
    body = "(int64 i, bool c, float v) => (bool more, float w, s)"
    loop = onnx_model(
        "(float x, int64 most) => (all)",
        f"y, all = Loop(most, yes, x) <body = b {body}"
        f" {{ w = Add(v, v)  more = Less(w, ten)  s = {item} }}>",
        yes=np.True_,
        ten=np.float32(10),
    )
    calls = [[np.array(1, "float32"), np.array(most)] for most in (0, 1, 2, 50)]
    assert_follows(loop, "tflite", calls)
    for steps in ("12", "t"):
        scan = onnx_model(
            f"(float z, float[{steps}] x) => (all)",
            "y, all = Scan<num_scan_inputs=1, body = b (float v, float e) => (float w, s)"
            f" {{ w = Add(v, e)  s = {item} }}>(z, x)",
            ten=np.float32(1),
        )
        assert_follows(scan, "tflite", [[data(), data(12)]])


@pytest.mark.parametrize("shape", [[1], [2], [1, 3]])
def test_a_loop_whose_value_starts_empty_and_grows(shape):
    model = onnx_model(
        f"(float{shape} x, int64 most) => (y)",
        "y = Loop(most, yes, none) <body = b (int64 i, bool c, v) => (bool more, w)"
        " { w = Concat<axis=0>(v, x)  more = Identity(c) }>",
        yes=np.True_,
        none=np.empty((0, *shape[1:]), "float32"),
    )
    assert_follows(model, "tflite", [[data(*shape), np.array(most)] for most in (1, 2, 5)])


def test_a_scan_of_fixed_sizes_stays_fixed():
    model = onnx_model(
        "(float[12,2,3] x) => (y)",
        "h = GRU<hidden_size=4>(x, w, r)  y = Tanh(h)",
        w=data(1, 12, 3),
        r=data(1, 12, 4),
    )
    graphs = loaded(rebuilt(loaded(model), "tflite")).graphs
    assert all(y.is_static for graph in graphs for node in graph.nodes for y in node.outputs)
    assert_follows(model, "tflite", [[data(12, 2, 3)]])


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=2>(x)",
        "y = ReduceMean(x, axes)",
        "y = ReduceMax<keepdims=0>(x, axes)",
        "y, z = Split<axis=-1, num_outputs=2>(x)",
        "y = MatMul(x, w)",
    ],
)
@pytest.mark.parametrize("batch", ["2", "n"])
def test_more_axes_than_xnnpack_takes(body, batch):
    model = onnx_model(f"(float[{batch},2,3,2,3,2,4] x) => (y)", body, axes=[4, 1], w=data(4, 3))
    assert_follows(model, "tflite", [[data(2, 2, 3, 2, 3, 2, 4)]])


@pytest.mark.parametrize("body", ["y = MatMul(x, v)", 'y = Pad<mode="reflect">(x, pads)'])
def test_an_empty_batch(body):
    model = onnx_model("(float[n,3,4] x) => (y)", body, v=data(4), pads=[0, 0, 1] * 2)
    assert_follows(model, "tflite", [[data(0, 3, 4)], [data(2, 3, 4)]])


POOL = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
DELEGATED = {
    "even split": ("a, b = Split<axis=1, num_outputs=2>(x)  y = Sub(a, b)", {}),
    "uneven split": ("a, b, c = Split<axis=1>(x, s)  y = Sub(a, c)", {"s": [3, 2, 3]}),
    "padded maximum": (f"y = {POOL}(x)", {}),
    "padded maximum after Relu": (f"r = Relu(x)  y = {POOL}(r)", {}),
    "one index": ("y = Gather<axis=2>(x, i)", {"i": -1}),
    "a run of indices": ("y = Gather<axis=1>(x, i)", {"i": [2, 3, 4]}),
    "every other cell": (
        "y = Slice(x, a, b, axes, steps)",
        {"a": [1, 0, 1], "b": [5, 99, 99], "axes": [1, 2, 3], "steps": [1, 2, 3]},
    ),
    "reflection": ('y = Pad<mode="reflect">(x, n)', {"n": [0, 0, 1, 3, 0, 0, 2, 0]}),
    "tile": ("y = Tile(x, n)", {"n": [2, 1, 3, 1]}),
    "expand": ("y = Expand(x, n)", {"n": [2, 3, 1, 1, 1]}),
    "pixel shuffle": ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
    "root": ("a = Abs(x)  y = Pow(a, p)", {"p": np.float32(0.5)}),
    "inverse root": ("a = Exp(x)  y = Pow(a, p)", {"p": np.float32(-0.5)}),
    "selu": ("y = Selu(x)", {}),
    "mish": ("y = Mish(x)", {}),
    "six axes": (
        "a = Reshape(x, s)  y = Transpose<perm=[5,3,1,4,2,0]>(a)",
        {"s": [2, 2, 2, 3, 2, 6]},
    ),
}


@pytest.mark.parametrize("name", DELEGATED)
def test_xnnpack_takes_all_of_the_model(name):
    body, constants = DELEGATED[name]
    model = onnx_model("(float[1,8,6,6] x) => (y)", body, **constants)
    net = Interpreter(model_content=rebuilt(loaded(model), "tflite"))
    net.allocate_tensors()
    (whole,) = (op for op in net._get_ops_details() if op["op_name"] == "DELEGATE")
    assert net.get_input_details()[0]["index"] in whole["inputs"]
    assert [*whole["outputs"]] == [net.get_output_details()[0]["index"]]
    assert_follows(model, "tflite", [[data(1, 8, 6, 6)], [data(1, 8, 6, 6) - 9]])


def test_a_reshape_to_a_scalar_makes_nothing_dynamic():
    model = onnx_model("(float[4] x, float[1] k) => (y)", "s = Squeeze(k)  y = Mul(x, s)")
    net = Interpreter(model_content=rebuilt(loaded(model), "tflite"))
    net.allocate_tensors()
    (y,) = net.get_output_details()
    delegates = [op for op in net._get_ops_details() if op["op_name"] == "DELEGATE"]
    assert any(y["index"] in op["outputs"] for op in delegates)
    assert_follows(model, "tflite", [[data(4), data(1)]])


def test_softplus_keeps_its_small_values():
    x = np.float32([-80, -20, -5, -0.1, 0, 0.1, 5, 100])
    content = rebuilt(loaded(onnx_model("(float[8] x) => (y)", "y = Softplus(x)")), "tflite")
    for (found,) in on_every_kernel_set(content, [x]):
        np.testing.assert_allclose(found, np.logaddexp(0, x.astype(float)), rtol=1e-5)


def of_onnx(dtype, shape, body, **constants):
    return onnx_model(f"({dtype}{shape} x) => (y)", body, **constants)


def layer(name, x, scales, shape, out, **options):
    weights = Q(Const(np.ones(shape, "int8")), scales)
    bias = Const(np.zeros(shape[0], "float32" if out == "float32" else "int64"))
    return circle_op(name, x, weights, bias, out=out, **options).model


CONV = {"options": "Conv2DOptions", "padding": VALID, "strideH": 1, "strideW": 1}
DENSE = {"options": "FullyConnectedOptions"}
SHORTS = Q(data(1, 2, 2, 3, dtype="int16"), 0.01)
VERSIONS = [
    ("ADD", 1, of_onnx("float", [4], "y = Add(x, x)")),
    ("ADD", 4, of_onnx("int64", [4], "y = Add(x, x)")),
    ("MUL", 5, of_onnx("int64", [4], "y = Mul(x, x)")),
    ("CAST", 5, of_onnx("float", [4], "y = Cast<to=10>(x)")),
    ("SPLIT", 3, of_onnx("int32", [4], "y, z = Split<num_outputs=2>(x)")),
    ("TRANSPOSE", 3, of_onnx("bool", [2, 3], "y = Transpose(x)")),
    ("TRANSPOSE", 4, of_onnx("float", [2] * 5, "y = Transpose(x)")),
    ("TRANSPOSE", 6, of_onnx("float", [2] * 6, "y = Transpose(x)")),
    ("SLICE", 5, of_onnx("float", [2] * 5, "y = Slice(x, a, b)", a=[0], b=[1])),
    ("GATHER_ND", 5, of_onnx("bool", [3, 2], "y = GatherND(x, i)", i=[[1]])),
    ("CONV_2D", 2, layer("CONV_2D", data(1, 2, 2, 3), 0.1, (2, 1, 1, 3), "float32", **CONV)),
    ("CONV_2D", 5, layer("CONV_2D", data(1, 2, 2, 3), [1, 2], (2, 1, 1, 3), "float32", **CONV)),
    ("CONV_2D", 4, layer("CONV_2D", SHORTS, 0.1, (2, 1, 1, 3), Q("int16", 0.1), **CONV)),
    ("FULLY_CONNECTED", 3, layer("FULLY_CONNECTED", data(2, 3), 1, (2, 3), "float32", **DENSE)),
    (
        "FULLY_CONNECTED",
        12,
        layer("FULLY_CONNECTED", data(2, 3), [1, 2], (2, 3), "float32", **DENSE),
    ),
    ("DEQUANTIZE", 3, circle_op("DEQUANTIZE", SHORTS).model),
]


@pytest.mark.parametrize(
    ("name", "version", "model"), VERSIONS, ids=[f"{name} {n}" for name, n, _ in VERSIONS]
)
def test_versions_are_those_of_literts_converter(name, version, model):
    content = rebuilt(loaded(model), "tflite")
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes
    assert {c.builtinCode: c.version for c in codes}[
        getattr(schema.BuiltinOperator, name)
    ] == version
    Interpreter(model_content=content).allocate_tensors()


def test_onnxruntime_loads_a_matmul_of_transposed_integers(tmp_path):
    """In a process of its own, since the optimiser crashes on a Transpose before the Cast."""
    model = onnx_model(
        "(int8[2,3,4] x) => (y)",
        "a = Transpose<perm=[1,0,2]>(x)  b = Cast<to=1>(a)  c = Sub(b, zero)  y = MatMul(c, w)",
        zero=np.float32(0),
        w=data(4, 4),
    )
    (tmp_path / "m.onnx").write_bytes(rebuilt(loaded(model), "onnx"))
    script = "import onnxruntime; onnxruntime.InferenceSession('m.onnx')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_follows(model, "onnx", [[data(2, 3, 4, dtype="int8")]])


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_onnxruntime_does_not_round_what_dequantised_weights_multiply(name):
    net = CircleNet()
    x = net.operand(data(2, 4, 64))
    weights = net.op("DEQUANTIZE", Q(Const(data(64, 64, dtype="int8")), 0.01))
    if name == "FULLY_CONNECTED":
        case = net.case(net.op(name, x, weights, None, **DENSE, keepNumDims=True))
    else:
        case = net.case(net.op(name, x, weights, options="BatchMatMulOptions"))
    assert_follows(case.model, "onnx", [case.inputs])


def wide(scale):
    return Q(data(1, 8, 256, dtype="int16"), scale)


PAST_FLOAT32 = {
    "to int32": circle_op("QUANTIZE", wide(4.9431e-4), out=Q("int32", 1.4901161e-07)),
    "sums that wrap": circle_op(
        "BATCH_MATMUL",
        *(wide(2.25907e-05), wide(4.5647e-4)),
        out=Q("int16", 3.05185e-09),
        options="BatchMatMulOptions",
        adjointRhs=True,
    ),
}


@pytest.mark.parametrize("name", PAST_FLOAT32)
def test_onnx_keeps_the_integers_where_floats_would_differ(name):
    case = PAST_FLOAT32[name]
    for found in on_every_kernel_set(rebuilt(case.load(), "onnx"), case.inputs):
        assert_same(found, case.answer())


def draw(body, x):
    content = rebuilt(loaded(onnx_model("(float[n,m] x) => (y)", body)), "tflite")
    assert nnkit.Session(loaded(content), "ref").run([x])[0].shape[0] == len(x)
    (first,), (second,) = on_every_kernel_set(content, [x])
    assert (first != second).any()
    return first


@pytest.mark.parametrize(
    ("body", "dtype", "mean", "deviation"),
    [
        ("y = RandomUniformLike<low=2.0, high=8.0>(x)", "float32", 5, 3**0.5),
        ("y = RandomUniform<shape=[200,200], dtype=11>()", "float64", 0.5, 12**-0.5),
        ("y = RandomNormalLike<mean=-1.0, scale=2.0>(x)", "float32", -1, 2),
        ("y = RandomNormal<shape=[200,200], seed=3.0>()", "float32", 0, 1),
        ("y = Bernoulli<dtype=6>(x)", "int32", 0.2, 0.4),
        ("y = Multinomial<sample_size=200, dtype=7>(x)", "int64", 99.5, 57.73),
    ],
)
def test_random_operators_keep_their_distributions(body, dtype, mean, deviation):
    """Each bound is eight standard errors."""
    found = draw(body, np.full((200, 200), 0.2, "float32"))
    assert (found.dtype, found.shape) == (dtype, (200, 200))
    np.testing.assert_allclose([found.mean(), found.std()], [mean, deviation], atol=deviation / 25)


def test_a_lost_seed_is_noted(caplog):
    rebuilt(loaded(onnx_model("() => (y)", "y = RandomNormal<shape=[2], seed=3.0>()")), "tflite")
    assert "loses its seed" in caplog.text


JOIN = "all = ConcatFromSequence<axis=1, new_axis=1>(list)  y = Softmax<axis=1>(all)"


def appending(count, condition="Identity(c)"):
    """A Loop that adds a tensor to a sequence at each trip, and then the sequence joined."""
    return f"""last, list, z = Loop({count}, yes, x, empty) <body = b
        (int64 i, bool c, float[n,3] v, s) => (bool more, float[n,3] w, longer, float[n,3] z) {{
        k = Cast<to=1>(i)  w = Add(v, k)  longer = SequenceInsert(s, w)  z = Neg(w)
        more = {condition} }}> {JOIN}"""


SEQUENCES = {
    "counted": appending("three"),
    "by a condition": appending('""', "Less(i, three)"),
    "mapped": "parts = SplitToSequence<axis=1, keepdims=0>(x)"
    f" list = SequenceMap<body = f (float[n] a) => (float[n] b) {{ b = Tanh(a) }}>(parts) {JOIN}",
    "read at run time": "parts = SplitToSequence<axis=1>(x)  s = Shape<end=1>(x)  i = Squeeze(s)"
    " z = SequenceAt(parts, i)  y = Softmax<axis=0>(z)",
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_of_a_known_length_are_unrolled(name):
    body = f"empty = SequenceEmpty()  {SEQUENCES[name]}"
    model = onnx_model("(float[n,3] x) => (y)", body, three=np.int64(3), yes=np.True_)
    assert "WHILE" not in operators(rebuilt(loaded(model), "tflite"))
    assert_follows(model, "tflite", [[data(1, 3)], [data(2, 3)]])


def test_a_sequence_whose_length_depends_on_the_data_is_refused():
    body = f"empty = SequenceEmpty()  {appending('most')}"
    model = onnx_model("(float[n,3] x, int64 most) => (y)", body, yes=np.True_)
    with pytest.raises(nnkit.Unsupported, match="needs a sequence"):
        rebuilt(loaded(model), "tflite")


def test_a_mismatch_on_made_up_inputs_says_so(tmp_path):
    with pytest.raises(nnkit.Error, match="the inputs were made up"):
        nnkit.convert(of_onnx("float", [99], "y = Erf(x)"), tmp_path / "m.tflite", atol=0, rtol=0)
