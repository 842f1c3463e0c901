"""Each fault is found without running the model, and gets one message that names the culprit."""

import io
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from helpers.case import Const, const, data
from helpers.cli import DIGITS, ROOT, nnkit_command
from helpers.models.circle_nets import TANH, CircleNet, Q, circle_op
from helpers.models.onnx_nets import OnnxNet, declared, onnx_op

import nnkit

X, MASK = data(2, 3), data(2, 3, dtype=bool)
BYTES = data(2, 3, dtype="int8")


def edited_onnx(edit):
    """Relu(x0 + w0), after a change."""
    net = OnnxNet(17)
    model = net.model(declared(net.op("Relu", net.op("Add", X, Const(X))), "float32", [2, 3]))
    edit(model)
    return model


def edited_circle(edit):
    """t3 = RELU(t2), where t2 = t0 + t1, after a change."""
    net = CircleNet()
    y = net.op("RELU", net.op("ADD", X, Const(X), options="AddOptions"))
    edit(net)
    return net.case(y)


def put(target, **fields):
    for name, value in fields.items():
        setattr(target, name, value)


def rewire(names, position, name):
    names[position] = name


def int8_dense(bias_scale=0.125, zero_point=0):
    x, weights = Q(data(1, 2, dtype="int8"), 0.5), Q(Const(data(2, 2, dtype="int8")), 0.25)
    bias, out = Q(const([1, 2], "int32"), bias_scale), Q("int8", 0.5, zero_point)
    return circle_op("FULLY_CONNECTED", x, weights, bias, out=out, options="FullyConnectedOptions")


def int8_conv(bias_scale=0.125, axis=0, scales=(0.25, 0.25), bias_type="int32"):
    x, w = (
        Q(data(1, 4, 4, 2, dtype="int8"), 0.5),
        Q(Const(data(2, 1, 1, 2, dtype="int8")), scales, 0, axis),
    )
    bias = Q(const([1, 2], bias_type), bias_scale)
    return circle_op(
        "CONV_2D", x, w, bias, out=Q("int8", 2.0), options="Conv2DOptions", strideH=1, strideW=1
    )


def pack(*parts, out="float32", **options):
    return circle_op(
        "PACK", *parts, out=out, options="PackOptions", **{"valuesCount": len(parts), **options}
    )


def branching(yes_size, no_size):
    """Each branch reshapes x, whose six elements fit only a size of 6."""
    net = OnnxNet()
    x, branches = net.input(X), {}
    for name, size in (("then_branch", yes_size), ("else_branch", no_size)):
        inner = OnnxNet(prefix=name)
        branches[name] = inner.graph(inner.op("Reshape", x, const([size])))
    return net.case(net.op("If", np.array(True), **branches))


def archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as writer:
        for name in names:
            writer.writestr(name, "x")
    return buffer.getvalue()


# The model, its fault's code, and words that the message must hold.
INVALID = {
    "empty": (b"", "empty-file", "empty"),
    "LFS pointer": (b"version https://git-lfs.github.com/spec/v1\n", "lfs-pointer", "git lfs pull"),
    "web page": (b"\n<!doctype HTML><html>", "web-page", "raw file"),
    "PyTorch": (archive("model/data.pkl"), "foreign-file", "torch.onnx.export"),
    "old PyTorch": (pickle.dumps({}, 2), "foreign-file", "PyTorch"),
    "Keras": (archive("metadata.json", "config.json"), "foreign-file", "Keras"),
    "HDF5": (b"\x89HDF\r\n\x1a\n" + bytes(20), "foreign-file", "Keras"),
    "safetensors": (b'\x08\0\0\0\0\0\0\0{"a":{}}', "foreign-file", "safetensors"),
    "GGUF": (b"GGUF\3\0\0\0", "foreign-file", "llama.cpp"),
    "prose": (b"Dear reader,", "foreign-file", "not an ONNX"),
    "noise": (bytes(range(255, 0, -1)), "foreign-file", "not an ONNX"),
    "cut ONNX": (DIGITS.read_bytes()[:9000], "damaged-file", "cut short"),
    "cut TFLite": (circle_op("RELU", X).model[:90], "damaged-file", "cut short"),
    "bad text": (b"ir_version: 8 graph { nod {} }", "damaged-file", "nod"),
    "dangling": (
        edited_onnx(lambda m: rewire(m.graph.node[0].input, 1, "gone")),
        "dangling",
        '"gone"',
    ),
    "dangling output": (
        edited_onnx(lambda m: put(m.graph.output[0], name="gone")),
        "dangling",
        '"gone"',
    ),
    "cycle": (
        edited_onnx(lambda m: rewire(m.graph.node[0].input, 1, "Relu1_0")),
        "cycle",
        '"Add0_0"',
    ),
    "two producers": (
        edited_onnx(lambda m: m.graph.node.append(m.graph.node[1])),
        "duplicate-producer",
        '"Relu1_0"',
    ),
    "short constant": (
        edited_onnx(lambda m: put(m.graph.initializer[0], raw_data=bytes(8))),
        "constant-size",
        "8 bytes",
    ),
    "tensor index": (
        edited_circle(lambda n: put(n.graph.operators[0], inputs=[0, 9])),
        "index",
        "tensor 9",
    ),
    "buffer index": (edited_circle(lambda n: put(n.graph.tensors[1], buffer=7)), "index", '"t1"'),
    "opcode index": (
        edited_circle(lambda n: put(n.graph.operators[1], opcodeIndex=5)),
        "index",
        '"t3"',
    ),
    "out of order": (edited_circle(lambda n: n.graph.operators.reverse()), "order", "RELU"),
    "dynamic constant": (
        edited_circle(lambda n: put(n.graph.tensors[1], shapeSignature=[-1, 3])),
        "constant-size",
        '"t1"',
    ),
    "declared shape": (
        edited_circle(lambda n: put(n.graph.tensors[2], shape=[2, 4])),
        "declared-shape",
        '"t2"',
    ),
    "declared type": (
        edited_onnx(lambda m: put(m.graph.output[0].type.tensor_type, elem_type=6)),
        "declared-type",
        "int32",
    ),
    "one operand": (onnx_op("Add", X), "operand-count", "has 1 input and takes 2"),
    "mixed types": (onnx_op("Add", X, BYTES), "type", "int8"),
    "type too new": (onnx_op("Add", BYTES, BYTES, opset=13), "type", "in this opset"),
    "no broadcast": (
        onnx_op("Add", X, data(2, 4)),
        "broadcast",
        "3 on the left and 4 on the right",
    ),
    "operator too new": (onnx_op("Gelu", X, opset=17), "opset", "needs opset 20"),
    "unknown attribute": (onnx_op("Softmax", X, axes=1), "attribute", 'did you mean "axis"'),
    "attribute's type": (onnx_op("Softmax", X, axis=1.0), "attribute", "INT"),
    "missing attribute": (onnx_op("Concat", X, X), "attribute", '"axis"'),
    "constant index": (onnx_op("Gather", X, const([2])), "index-range", "index 2"),
    "reshape": (onnx_op("Reshape", X, const([4, -1])), "reshape", "6 elements"),
    "permutation": (onnx_op("Transpose", X, perm=[0, 0]), "permutation", "[0,0]"),
    "ADD of two storage types": (
        circle_op(
            "ADD", Q(BYTES, 1), Q(BYTES.view("uint8"), 1), out=Q("int8", 1), options="AddOptions"
        ),
        "type",
        "uint8",
    ),
    "wrong options": (circle_op("ADD", X, X, options="PackOptions"), "attribute", "AddOptions"),
    "SELECT's condition type": (circle_op("SELECT", BYTES, X, X), "type", "bool"),
    "SELECT's condition length": (circle_op("SELECT", MASK[0], X, X), "shape", "first axis"),
    "SELECT's branch shapes": (circle_op("SELECT", MASK, X, X[:1]), "shape", "[1,3]"),
    "SELECT's branch types": (circle_op("SELECT", MASK, X, BYTES), "type", "int8"),
    "SELECT's output type": (
        circle_op("SELECT", MASK, X, X, out="int32"),
        "declared-type",
        "int32",
    ),
    "PACK's shapes": (pack(X, X.T), "shape", "[3,2]"),
    "PACK's types": (pack(X, BYTES), "type", "int8"),
    "PACK's axis": (pack(X, X, axis=3), "axis", "[-3, 2]"),
    "PACK's count": (pack(X, X, valuesCount=3), "operand-count", "values_count"),
    "PACK's scales": (
        pack(Q(BYTES, 0.5), Q(BYTES, 0.25), out=Q("int8", 0.5)),
        "quantization",
        "0.25",
    ),
    "negative GATHER index": (
        circle_op("GATHER", X, const([-1], "int32")),
        "index-range",
        "[0, 1]",
    ),
    "negative padding": (
        circle_op("PAD", X, const([[0, -1], [0, 0]], "int32")),
        "operand-value",
        "-1",
    ),
    "zero scale": (circle_op("DEQUANTIZE", Q(BYTES, 0)), "quantization", "positive"),
    "infinite scale": (circle_op("DEQUANTIZE", Q(BYTES, np.inf)), "quantization", "inf"),
    "zero point": (int8_dense(zero_point=128), "quantization", "-128 to 127"),
    "scale count": (int8_conv(scales=[0.25] * 3), "quantization", "3 scales"),
    "scale axis": (int8_conv(axis=3), "quantization", "axis 3"),
    "bias scale": (int8_dense(bias_scale=0.5), "quantization", "0.125"),
    "bias type": (int8_conv(bias_type="int8"), "type", "int32"),
}


@pytest.mark.parametrize("name", INVALID)
def test_one_fault_gives_one_message(name, saved):
    model, code, words = INVALID[name]
    path = saved(model)
    (fault,) = nnkit.validate(path).errors
    assert fault.code == code
    assert words in str(fault)
    assert fault.hint
    for command in (["run", path, "--random"], ["bench", path]):
        nnkit_command(*command).fails(1, str(fault).replace("lenient=True", "--lenient"))
    assert nnkit_command("inspect", path, "--nodes", "--tensors").code == (
        0 if "file" not in code and code not in ("lfs-pointer", "web-page") else 1
    )


def test_the_form_of_a_message(saved):
    net = CircleNet()
    left = net.operand(data(1, 2, 2, 1), name="stem/out")
    right = net.operand(data(1, 2, 3, 1), name="skip")
    y = net.op("ADD", left, right, out=net.tensor("float32", name="res_add"), options="AddOptions")
    assert str(nnkit.validate(saved(net.case(y))).faults[0]).splitlines()[:4] == [
        'error[broadcast]: ADD (operator 0, output "res_add") cannot broadcast its inputs',
        '  left   "stem/out"  float32[1,2,2,1]',
        '  right  "skip"      float32[1,2,3,1]',
        "  axis 2 is 2 on the left and 3 on the right; they must be equal, or one must be 1",
    ]


def test_every_fault_in_one_pass_and_no_echoes(saved):
    net = OnnxNet()
    bad_sum = net.op("Add", X, data(5))
    after = net.op("Relu", net.op("Mul", bad_sum, "nowhere"))
    model = net.model(after, net.op("Softmax", X, axis=7), net.op("Concat", X, X))
    found = sorted(fault.code for fault in nnkit.validate(saved(model)).errors)
    assert found == ["attribute", "axis", "broadcast", "dangling"]


def test_a_branch_need_fit_only_some_inputs(saved):
    assert nnkit.validate(saved(branching(6, 7))).faults == []
    assert [fault.code for fault in nnkit.validate(saved(branching(5, 7))).errors] == [
        "reshape"
    ] * 2
    with pytest.raises(nnkit.UsageError, match="6 elements"):
        nnkit.Session(saved(branching(7, 6)), "ref").run([X, np.array(True)])


def doubled():
    net = OnnxNet()
    x = net.input(X, shape=["n", 3])
    return net.model(declared(net.op("Concat", x, x, axis=0), "float32", ["n", 3]))


def with_spare(operator):
    net = OnnxNet()
    y = net.op("Relu", X)
    net.op("Exp", net.op("Neg", y)) if operator else net.input(X, "spare")
    return net.model(y)


def reversed_nodes(model):
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes[::-1])


WARNINGS = {
    "no opset": (edited_onnx(lambda m: m.ClearField("opset_import")), "missing-opset", "assumes"),
    "unsorted": (edited_onnx(reversed_nodes), "order", "Relu"),
    "NaN": (onnx_op("Mul", X, const([1, np.nan, 2], "float32")), "non-finite", "NaN in 1 of its 3"),
    "infinity": (onnx_op("Add", X, const([0, np.inf, 0], "float32")), "non-finite", "infinite"),
    "half infinity": (circle_op("DEQUANTIZE", const([1, np.nan], "float16")), "non-finite", '"t0"'),
    "unused input": (with_spare(operator=False), "unused-input", '"spare"'),
    "dead operators": (with_spare(operator=True), "dead-operator", "Exp"),
    "one symbol, two sizes": (doubled(), "symbol-conflict", "both n and 2*n"),
    "unknown operator": (onnx_op("Magic", X, domain="my.ops"), "unsupported", "went unchecked"),
    "custom operator": (circle_op("Magic", X), "unsupported", "went unchecked"),
    "old Softmax": (onnx_op("Softmax", data(2, 3, 4), opset=11), "runtimes-disagree", "opset 13"),
    "SELECT by rows": (circle_op("SELECT", MASK[:, 0], X, X), "runtimes-disagree", "onert"),
    "fused TANH": (
        circle_op("ADD", X, X, options="AddOptions", fusedActivationFunction=TANH),
        "runtimes-disagree",
        "LiteRT",
    ),
    "no options": (circle_op("ADD", X, X), "runtimes-disagree", "options"),
    "bias scale": (int8_conv(bias_scale=0.13), "runtimes-disagree", "0.13"),
}


@pytest.mark.parametrize("name", WARNINGS)
def test_warnings_fail_only_when_strict(name, saved):
    model, code, words = WARNINGS[name]
    path = saved(model)
    (fault,) = nnkit.validate(path).faults
    assert (fault.severity, fault.code) == ("warning", code)
    assert words in str(fault)
    assert nnkit_command("validate", path).code == 0
    assert nnkit_command("validate", path, "--strict").code == 1


def exported_with(*dims):
    net = OnnxNet()
    x = net.input(X, shape=list(dims))
    return net.model(declared(net.op("Concat", x, x, axis=0), "float32", list(dims)))


@pytest.mark.parametrize(
    "model",
    [
        exported_with(-1, 3),
        exported_with("?", "?"),
        onnx_op("Add", X, const([0, -np.inf, 0], "float32")),
        onnx_op("Where", MASK, X, const(-np.inf, "float32")),
        circle_op("PADV2", X, const([[1, 1], [0, 0]], "int32"), const([-np.inf], "float32")),
        edited_onnx(lambda m: m.graph.input.append(declared("w0", "float32", [2, 3]))),
        onnx_op("Softmax", data(2, 3, 1, 1), opset=11),
        int8_conv(),
    ],
    ids=lambda model: "",
)
def test_no_false_alarms(model, saved):
    assert nnkit.validate(saved(model)).faults == []


def test_chosen_sizes(saved):
    net = OnnxNet()
    path = saved(net.model(net.op("Reshape", net.input(X, "a=b:0", ["n", 3]), const([-1, 2]))))
    for good, bad in (("n=2", "n=3"), ("a=b:0=4,3", "a=b:0=1,3"), ("a=b:0:[2,3]", "5x3")):
        assert nnkit_command("validate", path, "--shape", good).code == 0
        assert "error[reshape]" in nnkit_command("validate", path, "--shape", bad).out
    assert not nnkit.validate(path, shapes={"n": 3}).ok
    nnkit_command("validate", path, "--shape", "m=3").fails(2, '"n"')
    nnkit_command("validate", path, "--shape", "2x4").fails(2, "[2,4]")
    nnkit_command("validate", path, "--shape", "n=few").fails(2, "n=few")


def test_a_backend_says_what_would_fall_back(saved):
    net = OnnxNet()
    wide = net.op("Sqrt", net.op("Cast", net.input(X, shape=["n", 3]), to=onnx.TensorProto.DOUBLE))
    folded = net.op("Exp", const(1, "float64"))
    path = saved(net.model(net.op("Relu", "x0"), wide, folded))
    found = nnkit.validate(path, backend="cl").faults
    assert [(f.code, f.message.split()[0]) for f in found] == [
        ("fallback", "Cast"),
        ("fallback", "Sqrt"),
    ]
    assert (
        nnkit.validate(path, backend="ref").faults
        == nnkit.validate(DIGITS, backend="cl").faults
        == []
    )
    assert "would run on the CPU" in nnkit_command("validate", path, "--backend", "cl").out


def test_several_files(saved):
    bad = saved(onnx_op("Add", X))
    result = nnkit_command("validate", DIGITS, bad)
    assert result.code == 1
    assert f"{DIGITS}: valid" in result.out and f"{bad}: invalid (1 error)" in result.out
    result = nnkit_command("validate", "nowhere.onnx", bad, DIGITS, "--json").fails(
        2, "nowhere.onnx"
    )
    assert [model["ok"] for model in result.json["models"]] == [False, False, True]
    assert result.json["models"][1]["faults"][0]["code"] == "operand-count"


def test_the_manual_lists_every_code():
    makers = r"(?:RuleError|Fault|\.of|by_kind|partial)\(\s*(?:RuleError, )?\"([a-z-]+)\""
    source = "".join(path.read_text() for path in (ROOT / "nnkit").rglob("*.py"))
    used = {
        *re.findall(makers, source),
        *(row[1] for row in (*INVALID.values(), *WARNINGS.values())),
    }
    listed = set(re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/faults.md").read_text(), re.M))
    assert used - listed == set()
    assert [
        code
        for code in listed
        if f'"{code}"' not in source and not code.startswith(("unknown-", "output-", "input-count"))
    ] == []


def test_a_range_whose_length_the_data_gives_is_no_fallback(saved):
    net = OnnxNet()
    count = net.op("ReduceSum", net.input(np.int64([2, 3])), keepdims=0)
    path = saved(net.model(net.op("Range", const(0), count, const(1))))
    session = nnkit.Session(path, "cpu")
    assert session.run([np.int64([2, 3])])[0].tolist() == [0, 1, 2, 3, 4]
    assert not session.fallbacks and not nnkit.validate(path, backend="cpu").faults


def test_a_spectrum_that_is_empty_at_small_sizes_is_no_fallback():
    net = CircleNet()
    signal = net.operand(data(1, 128), shapeSignature=[1, -1])
    steps = [const(values, "int32") for values in ([0, 100], [0, 0], [1, 1])]
    masks = {"options": "StridedSliceOptions", "beginMask": 1, "endMask": 3}
    tail = net.op("STRIDED_SLICE", signal, *steps, **masks)
    frames = net.op("RESHAPE", tail, const([-1, 1, 4], "int32"))
    spectrum = net.op("RFFT2D", frames, const([1, 4], "int32"), out="complex64")
    case = net.case(net.op("COMPLEX_ABS", spectrum))
    assert case.run("cpu")[0].shape == (7, 1, 3)
    assert not nnkit.validate(case.model, backend="cpu").faults


def test_joining_a_sequence_is_a_fallback(saved):
    net = OnnxNet()
    path = saved(net.model(net.op("ConcatFromSequence", net.op("SequenceConstruct", X, X), axis=0)))
    session = nnkit.Session(path, "cpu")
    session.run([X, X])
    found = [f.message.split()[0] for f in nnkit.validate(path, backend="cpu").faults]
    assert found == list(session.fallbacks) == ["ConcatFromSequence"]


@pytest.mark.parametrize("bad", [0, np.nan, np.inf, -0.5])
def test_quantising_needs_a_scale_to_divide_by(saved, bad):
    scales = Const(np.float32([0.5, bad, 0.25]))
    report = nnkit.validate(saved(onnx_op("QuantizeLinear", X, scales, axis=1).model))
    errors = [fault.code for fault in report.faults if fault.severity == "error"]
    assert errors == ([] if bad < 0 else ["quantization"])
