"""What nnkit says of onnxruntime is what the installed one does, and what it writes runs there."""

import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import cases
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers.case import Const, const, data
from helpers.cli import nnkit_command
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text

import nnkit
from nnkit.targets.onnxruntime import TARGET
from tools import onnxruntime_kernels

LINE, IMAGE, VOLUME = data(1, 2, 8), data(1, 2, 4, 4), data(1, 2, 3, 3, 3)
RANK_6 = data(1, 1, 2, 2, 2, 2)
KEYS, BYTES = data(1, 2, 5, 4), data(4, 4, dtype="uint8")
QUERIES = KEYS[:, :, :3].copy()


def stamped(case, ir_version, **opsets):
    model = onnx.load_from_string(case.model)
    model.ir_version = ir_version
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain.replace("_", "."), version=version)
    return replace(case, model=model.SerializeToString())


def without_opset(case):
    model = onnx.load_from_string(case.model)
    del model.opset_import[:]
    return replace(case, model=model.SerializeToString())


def in_bfloat16(op, x, *others, **attrs):
    """The operator between casts, since NumPy cannot hand that type to the runtime."""
    net = OnnxNet(22)
    narrow = net.op("Cast", x, to=onnx.TensorProto.BFLOAT16)
    return net.case(net.op("Cast", net.op(op, narrow, *others, **attrs), to=1))


def rnn(dtype="float32", **attrs):
    return onnx_op(
        "RNN", *(data(*s, dtype=dtype) for s in ((2, 2, 3), (1, 4, 3), (1, 4, 4))), **attrs
    )


def same(op, pad, stride, **attrs):
    weights = [Const(data(2, 2, 2))] if op == "Conv" else []
    attrs |= {"kernel_shape": [2], "strides": [stride], "auto_pad": f"SAME_{pad}"}
    return onnx_op(op, LINE, *weights, **attrs)


def resize(x, mode, *scales):
    return onnx_op("Resize", x, None, const(scales, "float32"), mode=mode)


def scatter(op, dtype, reduction):
    indices = const([[0], [0]] if op == "ScatterND" else [0, 0])
    return onnx_op(op, data(3, dtype=dtype), indices, data(2, dtype=dtype), reduction=reduction)


def attention(mask=None, **attrs):
    return onnx_op("Attention", QUERIES, KEYS, KEYS, mask, opset=24, **attrs)


def cast_matmul(order, other):
    net = OnnxNet()
    moved = net.op("Transpose", data(2, 2, 2, dtype="int8"), perm=order)
    return net.case(net.op("MatMul", net.op("Cast", moved, to=1), other))


def in_function(dtype):
    text = f"""g ({dtype}[2] x) => ({dtype}[2] y) {{ y = local.f(x) }}
    <domain: "local", opset_import: ["": 21]> f (a) => (b) {{ b = Max(a, a) }}"""
    return onnx_text(text, data(2, dtype=dtype))


def expand(size):
    net = OnnxNet()
    return net.case(net.op("Neg", net.op("Expand", net.op("Abs", data(2, 1)), const([2, size]))))


def quantize(opset, **attrs):
    return onnx_op("QuantizeLinear", LINE, const(0.1, "float32"), opset=opset, **attrs)


def roi_align(opset):
    boxes = const([[0, 0, 3, 3]], "float32")
    return onnx_op("RoiAlign", IMAGE, boxes, const([0]), sampling_ratio=1, opset=opset)


# For each rule: a model that the runtime fails, and a near one that it runs.
NEG = onnx_op("Neg", LINE)
PROBES = {
    "IR version": (stamped(NEG, 15), stamped(NEG, 14)),
    "opset": (onnx_op("Neg", LINE, opset=29), onnx_op("Neg", LINE, opset=28)),
    "no opset": (without_opset(NEG), NEG),
    "ml opset": (stamped(NEG, 10, ai_onnx_ml=6), stamped(NEG, 10, ai_onnx_ml=5)),
    "contrib opset": (stamped(NEG, 10, com_microsoft=2), stamped(NEG, 10, com_microsoft=1)),
    "kernel at an opset": (quantize(28), quantize(27)),
    "precision": (quantize(24, precision=11), quantize(24, precision=1)),
    "kernel lost at 22": (roi_align(22), roi_align(21)),
    "kernel for a type": (
        onnx_op("Max", *[data(3, dtype="int16")] * 2),
        onnx_op("Max", *[data(3, dtype="int32")] * 2),
    ),
    "float16 is widened": (in_bfloat16("Cos", LINE), onnx_op("Cos", LINE.astype("float16"))),
    "function body": (in_bfloat16("Mish", LINE), onnx_op("Mish", LINE)),
    "lapsed function body": (onnx_op("Swish", LINE, opset=25), onnx_op("Swish", LINE, opset=24)),
    "local function": (in_function("int16"), in_function("int32")),
    "floor mod": tuple(onnx_op("Mod", LINE, LINE + 9, opset=n) for n in (21, 28)),
    "rnn layout": (rnn(hidden_size=4, layout=1), rnn(hidden_size=4)),
    "rnn size": (rnn(), rnn(hidden_size=4)),
    "gru in float64": tuple(
        onnx_op(
            "GRU", *(data(*s, dtype=t) for s in ((2, 2, 3), (1, 3, 3), (1, 3, 1))), hidden_size=1
        )
        for t in ("float64", "float32")
    ),
    **{
        f"{op} dilated": (same(op, "UPPER", 1, dilations=[2]), same(op, "UPPER", 1))
        for op in ("Conv", "AveragePool", "LpPool", "MaxPool")
    },
    **{
        f"{op} skips, {pad}": (same(op, pad, 8), same(op, pad, near))
        for op, pad, near in (
            *(("Conv", "UPPER", 5), ("Conv", "LOWER", 4)),
            *(("AveragePool", "UPPER", 5), ("MaxPool", "UPPER", 3)),
        )
    },
    "pool padding": tuple(
        onnx_op("MaxPool", LINE, kernel_shape=[2], pads=[0, n], strides=[3]) for n in (2, 1)
    ),
    "pool rank": tuple(
        onnx_op("AveragePool", x, kernel_shape=[2] * (x.ndim - 2)) for x in (RANK_6, VOLUME)
    ),
    "global pool rank": tuple(onnx_op("GlobalMaxPool", x) for x in (RANK_6, VOLUME)),
    "unpool rank": tuple(
        onnx_op("MaxUnpool", data(*[1] * n), np.zeros([1] * n, "int64"), kernel_shape=[2] * (n - 2))
        for n in (6, 5)
    ),
    "expand to nothing": tuple(expand(n) for n in (0, 3)),
    "lrn rank": tuple(onnx_op("LRN", x, size=3) for x in (LINE, IMAGE)),
    "lrn size": tuple(onnx_op("LRN", IMAGE, size=n) for n in (2, 3)),
    "lrn alpha": tuple(onnx_op("LRN", IMAGE, size=3, alpha=a) for a in (0.0, 0.1)),
    "grid sample": tuple(
        onnx_op("GridSample", VOLUME, data(1, 2, 2, 2, 3), mode=mode)
        for mode in ("cubic", "linear")
    ),
    "deform conv": tuple(
        onnx_op("DeformConv", data(1, 1, *[3] * n), data(1, 1, *[1] * n), data(1, n, *[3] * n))
        for n in (1, 2)
    ),
    "resize rank": (resize(LINE, "cubic", 1, 1, 2), resize(LINE, "linear", 1, 1, 2)),
    "resize axes": (resize(IMAGE, "linear", 1, 2, 2, 2), resize(IMAGE, "linear", 1, 2, 2, 1)),
    "cubic shrinks": (resize(IMAGE, "cubic", 1, 0.5, 2, 1), resize(IMAGE, "cubic", 1, 2, 2, 1)),
    "reflection": tuple(onnx_op("Pad", data(3), const([n, 0]), mode="reflect") for n in (3, 2)),
    "scatter float16": (
        scatter("ScatterND", "float16", "add"),
        scatter("ScatterElements", "float16", "max"),
    ),
    "scatter sums": tuple(scatter("ScatterElements", t, "add") for t in ("float16", "float32")),
    "scatter bool": (
        scatter("ScatterElements", "bool", "max"),
        scatter("ScatterND", "bool", "add"),
    ),
    "scatter bfloat16": tuple(
        in_bfloat16(
            "ScatterElements", data(3), const([0]), const([1], ml_dtypes.bfloat16), reduction=r
        )
        for r in ("add", "none")
    ),
    "zero points of rows": tuple(
        onnx_op("MatMulInteger", BYTES, BYTES, *zeros) for zeros in ([BYTES[0]], [None, BYTES[0]])
    ),
    "zero points of channels": tuple(
        onnx_op(
            "ConvInteger", BYTES[None, None], BYTES.reshape(4, 1, 2, 2), None, const(z, "uint8")
        )
        for z in ([1, 2, 3, 4], 1)
    ),
    "empty bools": tuple(onnx_op("ReduceMax", np.zeros((2, n), bool), const([1])) for n in (0, 1)),
    "short mask": (attention(data(3, 4)), attention(data(3, 5))),
    "mask of one row": (attention(data(1, 5)), attention(data(1, 1, 3, 5))),
    "masked scores": tuple(
        attention(outputs=4, qk_matmul_output_mode=2, is_causal=causal) for causal in (1, 0)
    ),
}


def is_right_in_runtime(model, inputs, expected):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [x.name for x in session.get_inputs()]
        found = session.run(None, dict(zip(names, inputs, strict=True)))
    except Exception:  # its errors have no other base in common
        return False
    return all(
        (got.dtype, got.shape) == (want.dtype, want.shape) and np.allclose(got, want, 1e-2, 1e-3)
        for got, want in zip(found, expected, strict=True)
    )


def test_the_kernel_table_is_the_runtimes():
    assert onnxruntime.__version__.startswith(f"{TARGET.version}.")
    stored = files("nnkit.targets.onnxruntime").joinpath("kernels.txt").read_text()
    assert stored.splitlines() == [*onnxruntime_kernels.table()], "run its tool again"


@pytest.mark.parametrize("name", PROBES)
def test_a_rule_matches_the_runtime_and_converting_cures_it(name, tmp_path):
    for case, works in zip(PROBES[name], (False, True), strict=True):
        (source := tmp_path / "source.onnx").write_bytes(case.model)
        expected = nnkit.Session(source, "ref").run(case.inputs)
        assert is_right_in_runtime(case.model, case.inputs, expected) == works
        errors = nnkit.validate(source, target="onnxruntime").errors
        assert {fault.code[:6] for fault in errors} == (set() if works else {"target"})
        done = nnkit.convert(
            source, tmp_path / "out.onnx", inputs=case.inputs, target="onnxruntime"
        )
        assert done.copied == works
        assert is_right_in_runtime(done.path.read_bytes(), case.inputs, expected)


@pytest.mark.parametrize(
    "name",
    [
        "casts: through bfloat16",
        "control: function of its own opset",
        "control: Loop, rows from a branch",
        "control: Scan, no steps",
        "microsoft: MatMulNBits, packed zero points by g_idx",
        "microsoft: MultiHeadAttention, packed key",
        "microsoft: MultiHeadAttention, packed query",
        "tensors: DFT of no samples",
        "tensors: Einsum sorts capitals first",
    ],
)
def test_a_corner_that_the_runtime_fails_is_rejected(name):
    case = cases.table()[name]
    assert not is_right_in_runtime(case.model, case.inputs, case.run("ref"))
    assert not nnkit.validate(case.load(), target="onnxruntime").ok


def test_the_optimizers_crash_is_foreseen_and_avoided(tmp_path):
    crashing, sound = cast_matmul([1, 0, 2], data(2, 2)), cast_matmul([1, 0, 2], data(2, 2, 2))
    assert nnkit.validate(sound.load(), target="onnxruntime").ok
    assert is_right_in_runtime(sound.model, sound.inputs, sound.run("ref"))
    (path := tmp_path / "crashing.onnx").write_bytes(crashing.model)
    assert [f.code for f in nnkit.validate(path, target="onnxruntime").errors] == ["target-crashes"]
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", load, path], check=False).returncode < 0
    cured = nnkit.convert(path, tmp_path / "out.onnx", target="onnxruntime").path
    assert subprocess.run([sys.executable, "-c", load, cured], check=False).returncode == 0


def test_a_lower_opset_is_taken_where_the_usual_one_lacks_a_kernel(tmp_path):
    net = OnnxNet(23)
    x = net.op("RMSNormalization", IMAGE, Const(data(4)))
    case = net.case(net.op("RoiAlign", x, data(1, 4), const([0]), sampling_ratio=1))
    done = nnkit.convert(
        case.load(), tmp_path / "out.onnx", inputs=case.inputs, target="onnxruntime"
    )
    assert is_right_in_runtime(done.path.read_bytes(), case.inputs, case.run("ref"))


def test_all_that_cannot_be_written_is_listed(tmp_path):
    net = OnnxNet()
    case = net.case(net.op("Acos", net.op("Erf", data(3, dtype="float64"))))
    (source := tmp_path / "source.onnx").write_bytes(case.model)
    mentions = "Erf", "Acos", "no kernel for float64"
    nnkit_command("convert", source, tmp_path / "o.onnx", "--target", "onnxruntime").fails(
        3, *mentions
    )
    assert list(tmp_path.iterdir()) == [source]
    done = nnkit_command("validate", source, "--target", "onnxruntime")
    assert done.code == 1
    assert all(text in done.out + done.err for text in mentions)


def test_an_operator_that_nnkit_lacks_too_is_named():
    case = onnx_op("ImageDecoder", data(8, dtype="uint8"))
    (fault,) = nnkit.validate(case.load(), target="onnxruntime").errors
    assert "ImageDecoder" in fault.message
