"""Operators that a user defines, through the public API and the command line."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from helpers.caching import settled
from helpers.case import Const, data
from helpers.cli import nnkit_command
from helpers.models.circle_nets import CircleNet, Q
from helpers.models.onnx_nets import onnx_model, onnx_text

import nnkit
from nnkit import CustomOp

X = data(2, 4)
MODEL = onnx_text(
    "g (float[n,4] x) => (float[n,4] y) { a = Neg(x) b = local.Scale <by = 2.0> (a) y = Abs(b) }"
).model
IN_NUMPY = 'nnkit.CustomOp("local.Scale", lambda x: x.shape, lambda x, by: x * by * {})'
DECOMPOSED = """nnkit.CustomOp(
    "local.Scale", decompose=lambda g, x, by: g.op("Mul", x, g.constant(by * {}, x.dtype))
)"""


def like_input(x, *others):
    return x.shape


def scale(compute=lambda x, by: x * by, shape=like_input):
    return CustomOp("local.Scale", shape, compute)


def decomposed(decompose, shape=None):
    return CustomOp("local.Scale", shape, decompose=decompose)


def write_ops(folder, definition, times=1):
    (folder / "ops.py").write_text(f"import nnkit\n\nop = {definition.format(times)}\n")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    np.save("x.npy", X)
    return tmp_path


@pytest.mark.parametrize(
    ("definition", "fallbacks"), [(IN_NUMPY, ["local.Scale"]), (DECOMPOSED, [])]
)
def test_at_any_size(definition, fallbacks, backend, folder):
    write_ops(folder, definition)
    session = nnkit.Session(MODEL, backend, ops="ops.py")
    for rows in (2, 5, 1, 0):
        x = data(rows, 4)
        np.testing.assert_array_equal(session.run([x])[0], abs(x) * 2, strict=True)
    assert session.fallbacks == (fallbacks if backend != "ref" else [])


@pytest.mark.parametrize("definition", [IN_NUMPY, DECOMPOSED])
def test_no_result_is_stale(definition, folder):
    (folder / "samples").mkdir()
    np.save("samples/a.npy", X)
    settled(folder / "m.onnx")
    for times in (1, 3):
        write_ops(folder, definition, times)
        assert nnkit_command("run", "m.onnx", "x.npy", "--ops", "ops.py", "-o", "y.npy").code == 0
        line = "run m.onnx --each samples -o results --ops ops.py"
        assert nnkit_command(*line.split()).code == 0
        for path in ("y.npy", "results/a.npy"):
            np.testing.assert_array_equal(np.load(path), abs(X) * (2 * times))
    nnkit_command("run", "m.onnx", "x.npy").fails(3, 'CustomOp named "local.Scale"', "--ops")


def test_each_session_has_its_own():
    """The constant is large enough to be folded late, and known by its recipe."""
    body = (
        "c = local.Scale <by = 1.0> (w) d = local.Scale <by = 2.0> (w) e = Add(c, d) y = Add(x, e)"
    )
    weights = np.ones(5000, "float32")
    model = nnkit.load(onnx_model("(float[5000] x) => (y)", body, w=weights))

    def first_value(times):
        session = nnkit.Session(model, ops=[scale(lambda x, by: x * by * times)])
        return session.run([weights])[0][0]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(first_value, [1, 10])) == [4, 31]
    with pytest.raises(nnkit.Unsupported):
        nnkit.Session(model)
    with pytest.raises(nnkit.UsageError, match=r"local\.Scale.*ZeroDivisionError"):
        nnkit.Session(model, ops=scale(lambda x, by: 1 / 0)).run([weights])


def test_a_pickle_holds_the_definitions(folder):
    write_ops(folder, DECOMPOSED, 3)
    factor = 5
    from_file = nnkit.Session("m.onnx", "ref", ops=["ops.py"])
    from_closure = nnkit.Session(MODEL, "ref", ops=[scale(lambda x, by: x * factor, lambda x: x)])
    pickled = pickle.dumps([from_file, from_closure])
    (folder / "ops.py").unlink()
    code = "import pickle, sys\n"
    code += "for s in pickle.load(sys.stdin.buffer): print(s.run([[[1] * 4]])[0][0, 0])"
    done = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True)
    assert done.stdout.split() == [b"6.0", b"5.0"], done.stderr


def test_several_outputs_types_and_sizes_that_depend_on_the_data(backend):
    body = 'v, n, t = local.Positive <tag = "a", at = [1, 2]> (x, , x) y = Neg(v)'
    model = onnx_model("(float[r,4] x) => (y, n, t)", body)

    def rule(x, absent, same):
        return [(None,), ((), "int64"), (x.shape[0] * 2, np.prod(x.shape[1:]))]

    def positive(x, absent, same, *, tag, at):
        assert (absent, tag, at) == (None, "a", (1, 2))
        return x[x > 0], (x > 0).sum(), np.tile(x, (2, 1))

    op = CustomOp("local.Positive", rule, positive)
    types = [y.type for y in nnkit.inspect(model, ops=op).outputs]
    assert types == ["float32[?]", "int64[]", "float32[2*r,4]"]
    session = nnkit.Session(model, backend, ops=op)
    for x in (X, data(3, 4)):
        y, n, t = session.run([x])
        assert (y.tolist(), n, t.shape) == ((-x[x > 0]).tolist(), len(y), (2 * len(x), 4))


def test_a_rule_that_needs_numbers_waits_for_the_call():
    op = scale(lambda x, by: x[:3], lambda x: (min(x.shape[0], 3), 4))
    assert nnkit.Session(MODEL, ops=op).run([data(5, 4)])[0].shape == (3, 4)


def test_in_a_loop_a_function_and_a_built_model():
    model = onnx_text("""g (float[2,4] x, int64 n) => (y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2,4] s) => (bool d, float[2,4] t) {
            d = Identity(c) t = local.Twice(s)
        }>
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice (a) => (b) { b = local.Scale <by = 2.0> (a) }""").model
    builder = nnkit.GraphBuilder()
    builder.output(builder.op("local.Scale", builder.input("x", "float32", [2, 4]), by=8))
    for op in (scale(), decomposed(lambda g, x, by: g.op("Mul", x, g.constant(by, x.dtype)))):
        np.testing.assert_array_equal(nnkit.Session(model, ops=op).run([X, 3])[0], X * 8)
        np.testing.assert_array_equal(nnkit.Session(builder.build(), ops=op).run([X])[0], X * 8)


def custom_tflite(options, x=X, out="float32"):
    net = CircleNet()
    return net.serialized(net.op("Affine", x, Const(np.float32([1])), out=out, options=options))


def test_the_options_of_a_custom_code():
    def affine(x, bias, *, by, more):
        assert more == {"axes": (1, 2), "name": "é", "on": True}
        return x * by + bias

    options = flexbuffers.Dumps({"by": 3.0, "more": {"axes": [1, 2], "name": "é", "on": True}})
    raw = CustomOp(
        "custom.Affine", like_input, lambda x, b, custom_options: x * custom_options[0] + b
    )
    op = CustomOp("Affine", like_input, affine)
    for model, each in ((custom_tflite(options), op), (custom_tflite(b"\3"), raw)):
        np.testing.assert_array_equal(nnkit.Session(model, "ref", ops=each).run([X])[0], X * 3 + 1)
    (fault,) = nnkit.validate(custom_tflite(b"\3"), ops=op).errors
    assert "not a flexbuffer map" in fault.message and "custom_options" in fault.hint
    for position in range(len(options)):
        damaged = bytes(options[:position] + b"\xff" + options[position + 1 :])
        assert {f.code for f in nnkit.validate(custom_tflite(damaged), ops=op).errors} <= {
            "custom-op"
        }


def test_quantised_tensors_are_real_values_to_the_definition(tmp_path):
    stored = np.int8([[-128, 0, 10, 127]])
    model = custom_tflite(None, Q(stored, 0.5, 10), Q("int8", 0.25, -3))
    in_numpy = CustomOp("Affine", like_input, lambda x, bias: x + bias)
    in_operators = CustomOp("Affine", decompose=lambda g, x, bias: g.op("Add", x, bias))
    for op in (in_numpy, in_operators):
        assert nnkit.Session(model, ops=op).run([stored])[0].tolist() == [[-128, -19, 1, 127]]
    for name in ("out.tflite", "out.onnx"):
        nnkit.convert(model, tmp_path / name, ops=in_operators)
        assert nnkit.Session(tmp_path / name, "ref").run([stored])[0].tolist() == [
            [-128, -19, 1, 127]
        ]


@pytest.mark.parametrize("name", ["out.onnx", "out.tflite", "out.circle"])
def test_a_decomposition_converts(name, folder):
    write_ops(folder, DECOMPOSED)
    assert "verified" in nnkit_command("convert", "m.onnx", name, "--ops", "ops.py").out
    np.testing.assert_array_equal(nnkit.Session(name, "ref").run([X])[0], abs(X) * 2)


def test_a_numpy_function_is_only_copied(folder):
    write_ops(folder, IN_NUMPY)
    done = nnkit.convert("m.onnx", "copy.onnx", ops="ops.py")
    assert done.copied and not done.verification.skipped
    assert onnx.load("copy.onnx").graph.node[1].op_type == "Scale"
    for line in ("out.tflite", "out.onnx --dtype int8 --calibrate x.npy"):
        refusal = nnkit_command("convert", "m.onnx", *line.split(), "--ops", "ops.py")
        refusal.fails(3, "local.Scale", "NumPy function", "decomposition")
    assert not list(folder.glob("out.*"))


@pytest.mark.parametrize(
    "line",
    [
        "validate m.onnx --strict",
        "inspect m.onnx",
        "run m.onnx --random --tensor b",
        "compare m.onnx x.npy --isolate",
        "compare m.onnx --with m.onnx",
        "bench m.onnx --runs 1 --warmup 0 --profile",
        "eval m.onnx x.npy --with m.onnx --min-sqnr 90",
        "reduce m.onnx small.onnx x.npy --backend ref,onnxruntime",
    ],
)
def test_every_command_takes_them(line, folder):
    write_ops(folder, IN_NUMPY)
    result = nnkit_command(*line.split(), "--ops", "ops.py")
    assert result.code == 0, result.err
    assert "cannot run" not in result.out and "no effect" not in result.err
    if line.startswith("reduce"):
        assert "to 1: local.Scale" in result.out and "--ops ops.py" in result.out


def test_a_definition_does_not_help_another_runtime():
    assert not nnkit.validate(MODEL, target="onnxruntime", ops=scale()).ok
    op = CustomOp("Affine", like_input, np.add)
    assert not nnkit.validate(custom_tflite(None), target="litert", ops=op).ok
    assert [f.code for f in nnkit.validate(MODEL, backend="cpu", ops=scale()).faults] == [
        "fallback"
    ]


def test_a_standard_operator_keeps_its_meaning(caplog):
    ops = [scale(), CustomOp("Abs", like_input, np.negative)]
    np.testing.assert_array_equal(nnkit.Session(MODEL, "ref", ops=ops).run([X])[0], abs(X) * 2)
    assert '"Abs" is a standard operator' in caplog.text


def overwrite(x, by):
    x *= by
    return x


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (scale(lambda x, by: {}["key"]), ["NumPy function that raised KeyError", "at line"]),
        (scale(lambda x, by: sys.exit(0)), ["raised SystemExit"]),
        (scale(overwrite), ["read-only"]),
        (scale(lambda x, by: x[0]), ['gives float32[4] for "b"', "rule says float32[2,4]"]),
        (scale(lambda x, by: x.astype("float64")), ["gives float64[2,4]", "cast the result"]),
        (scale(lambda x, by: None), ["gives a NoneType"]),
        (scale(lambda x, by: ()), ["gives 0 results"]),
        (scale(lambda x: x), ["cannot take", "(input_0, by)"]),
        (scale(shape=lambda x: x.sizes_of), ["shape rule that raised AttributeError"]),
        (scale(shape=lambda x: len(x)), ["shape rule that raised TypeError"]),
        (scale(shape=lambda x: (-1, 4)), ["no shape"]),
        (scale(shape=lambda x: "wide"), ["no shape"]),
        (scale(shape=lambda x: (x.shape, "real")), ["no type"]),
        (decomposed(lambda g, x, by: g.op("Mul", x, by)), ["builder.constant"]),
        (decomposed(lambda g, x, by: g.op("Mull", x)), ['did you mean "Mul"']),
        (decomposed(lambda g, x, by: g.op("Mul", x, g.constant(2))), ["Mul", "mixes types"]),
        (decomposed(lambda g, x, by: X), ["not a tensor"]),
        (decomposed(lambda g, x, by: g.input("other")), ["none of its inputs"]),
        (decomposed(lambda g, x, by: x, lambda x: (2, 5)), ["rule says float32[2,5]"]),
        (decomposed(lambda g, x, by: x if x.shape[0] == 1 else None), ["size n is dynamic"]),
    ],
)
def test_a_faulty_definition_is_named(op, words):
    for backend in ("ref", "cpu"):
        with pytest.raises(nnkit.Error) as caught:
            nnkit.Session(MODEL, backend, ops=op).run([X])
        assert all(text in str(caught.value) for text in ["local.Scale", *words]), caught.value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (", ["SyntaxError", "ops.py"]),
        ("\nimport nothing_of_this_name", ["ModuleNotFoundError", "line 2"]),
        ("raise SystemExit(0)", ["SystemExit"]),
        ("x = 1", ["defines no operator"]),
        ("import nnkit; op = nnkit.CustomOp('a')", ["exactly one of compute and decompose"]),
        ("import nnkit; op = nnkit.CustomOp('a', compute=abs)", ["needs a shape rule"]),
        ("import nnkit; ops = [nnkit.CustomOp('a', f, f) for f in (abs, len)]", ["defined twice"]),
    ],
)
def test_a_faulty_file(text, words, folder):
    (folder / "ops.py").write_text(text)
    nnkit_command("run", "m.onnx", "x.npy", "--ops", "ops.py").fails(2, *words)
