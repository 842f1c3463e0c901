"""What goes wrong in loops, functions and sequences, and what a session promises about them."""

from itertools import pairwise

import numpy as np
import pytest
from helpers.case import assert_same, data
from helpers.models.onnx_nets import onnx_op, onnx_text

import nnkit

LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def calling(*functions):
    return "g (float[2] x) => (float[2] y) { y = local.F(x) }" + LOCAL.join(["", *functions])


def looping(body, outputs="bool go, u", results="y"):
    return f"""g (int64 n, float[2] x, float[3] w) => (float[?] y) {{
        {results} = Loop(n, "", x) <body = b (int64 i, bool go, v) => ({outputs}) {{ {body} }}>
    }}"""


INVALID = {
    "shapes in a body": (looping("u = Add(v, w)"), "broadcast", "Add (operator 0 of body"),
    "carried type": (looping("u = Shape(v)"), "type", "changes the type of a carried value"),
    "body's own type": (looping("u = Neg(v)").replace("go, v", "go, int8 v"), "type", "wrong type"),
    "no condition": (looping("u = Neg(v)", "i, u"), "type", "yields no condition"),
    "too few results": (looping("u = Neg(v)", "u"), "subgraph", "Loop (operator 0"),
    "recursion": (
        calling("F (x) => (y) { y = local.G(x) }", "G (x) => (y) { y = local.F(x) }"),
        "cycle",
        "calls itself",
    ),
    "fault in a function": (
        calling("F (x) => (y) { y = Softmax<axis = 3>(x) }"),
        "axis",
        'Softmax (operator 0 of function "F" at operator 0',
    ),
    "dangling in a function": (calling("F (x) => (y) { y = Neg(z) }"), "dangling", "local.F"),
    "fault in a standard body": (
        "g (float[2] x) => (y) <int64[1] s = {1}> { y = CenterCropPad<axes = [4]>(x, s) }",
        None,
        "CenterCropPad (operator 0",
    ),
    "sequence for a tensor": ("g (seq(float) s) => (y) { y = Relu(s) }", "type", "Relu"),
    "tensor for a sequence": ("g (float[2] x) => (y) { y = SequenceLength(x) }", "type", "Seq"),
    "mixed sequence": (
        "g (seq(float) s, int64 x) => (y) { y = SequenceInsert(s, x) }",
        "type",
        "mixes types",
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_validation_finds(name):
    text, code, words = INVALID[name]
    first = nnkit.validate(onnx_text(text).load()).errors[0]
    assert code in (None, first.code)
    assert words in first.message


def test_a_size_that_grows_is_not_held_to_its_first_value():
    text = """g (int64 n, float[2] x, float[6] w) => (float[6] y) {
        grown = Loop(n, "", x) <body = b (i, go, float[2] v) => (go, float[4] u) {
            u = Concat<axis = 0>(v, x)
        }>
        y = Add(grown, w)
    }"""
    assert nnkit.validate(onnx_text(text).load()).faults == []


def test_a_size_that_stays_is_known_after_the_loop():
    text = looping("u = Neg(v)", results="v2").rstrip("} \n") + " y = Add(v2, w) }"
    assert [fault.code for fault in nnkit.validate(onnx_text(text).load()).errors] == ["broadcast"]


def test_functions_that_multiply_meet_a_limit():
    names = ["F", *(f"F{n}" for n in range(40))]
    twice = [f"{a} (x) => (y) {{ h = local.{b}(x) y = local.{b}(h) }}" for a, b in pairwise(names)]
    with pytest.raises(nnkit.Unsupported, match="limit"):
        nnkit.Session(onnx_text(calling(*twice)).load(), "ref")


@pytest.mark.parametrize(
    "pattern", [r"(a", r"a)", r"\1", r"(?=a)", r"a**", r"[b-a]", r"(a{99}){99}"]
)
def test_patterns_that_re2_refuses(pattern):
    case = onnx_op("RegexFullMatch", np.array(["a"], object), pattern=pattern)
    assert [fault.code for fault in nnkit.validate(case.load()).errors] == ["attribute"]


FAILING = {
    "position out of range": onnx_text(
        "g (seq(float) s, int64 i) => (y) { y = SequenceAt(s, i) }", [data(1)], np.array(1)
    ),
    "has no value": onnx_text("g (optional(float) o) => (y) { y = OptionalGetElement(o) }", None),
    "pass a list": onnx_text("g (seq(float) s) => (y) { y = SequenceLength(s) }", data(2)),
    "not strings": onnx_text("g (string[1] s) => (y) { y = Identity(s) }", np.array([1], object)),
    "do not stack": onnx_text(
        looping("u = Concat<axis = 0>(v, w)", "go, u, u", "y, all").replace("?] y", "?] y, all"),
        *(np.array(2), data(2), data(3)),
    ),
}


@pytest.mark.parametrize("words", FAILING)
def test_inputs_that_break_a_rule(words, backend):
    with pytest.raises(nnkit.UsageError, match=words):
        FAILING[words].run(backend)


@pytest.mark.parametrize("shape", [[2**20, 2**20, 2**10], [2**40, 2**40], [2**40, 0, 2**40]])
def test_sizes_beyond_reach_are_refused(shape, backend):
    with pytest.raises(nnkit.Unsupported, match=r"memory|too large|the limit"):
        onnx_op("Expand", data(1), np.array(shape)).run(backend)


def test_outputs_belong_to_the_caller(backend):
    text = """g (float[2] x) => (a, b, c, d, s) {
        a = Identity(x)
        b = Neg(x)
        c = Identity(b)
        d = Constant<value_floats = [1.0, 2.0]>()
        s = SequenceConstruct(x, b, d)
    }"""
    x = np.float32([3, 4])
    session = nnkit.Session(onnx_text(text).load(), backend)
    for _ in range(2):
        *tensors, items = session.run([x])
        for array in (*tensors, *items):
            array += 1
        assert np.array([x, *tensors, *items])[:, 0].tolist() == [3, 4, -2, -2, 2, 4, -2, 2]


def test_a_random_operator_is_drawn_anew_in_each_iteration_and_call(backend):
    text = """g () => (y) <int64 n = {2}> {
        y = Loop(n, "") <body = b (i, go) => (go, r) { r = RandomUniform<shape = [8]>() }>
    }"""
    session = nnkit.Session(onnx_text(text).load(), backend)
    rows = np.concatenate([session.run()[0] for _ in range(2)])
    assert len({row.tobytes() for row in rows}) == 4


def test_only_work_on_elements_counts_as_fallback(opencl):
    text = """g (float[3] x, int64 i) => (y) {
        s = SequenceConstruct(x, x)
        v = SequenceAt(s, i)
        y = %s(v)
    }"""
    inputs = [np.float32([1, 0, 2]), np.array(1)]
    session = nnkit.Session(onnx_text(text % "Neg").load(), "cl", fallback=False)
    assert session.run(inputs)[0].tolist() == [-1, 0, -2]
    with pytest.raises(nnkit.Unsupported, match="Unique"):
        nnkit.Session(onnx_text(text % "Unique").load(), "cl", fallback=False).run(inputs)


@pytest.mark.parametrize("name", ["complex64", "complex128"])
def test_complex_numbers_are_moved(name, backend):
    text = f"""g ({name}[2, 3] x, int64[2] i, bool[2] c) => (y) {{
        t = Transpose(x)
        twice = Concat<axis = 0>(t, t)
        picked = Gather(twice, i)
        y = Where(c, picked, picked)
    }}"""
    x = (data(2, 3) + 1j * data(2, 3)).astype(name)
    (y,) = onnx_text(text, x, np.array([4, 0]), np.array([True, False])).in_numpy().run(backend)
    np.testing.assert_array_equal(y, x.T[[1, 0]], strict=True)


STEP_BODIES = {
    "new states": "c = Add(a, x)  d = Mul(b, c)  y = Sub(c, b)",
    "a transposed state": "s = Add(a, x)  c = Transpose(s)  d = MatMul(c, x)  y = MatMul(a, b)",
    "a delayed state": "c = Add(b, x)  d = Identity(a)  y = Mul(b, x)",
    "swapped states": "c = Identity(b)  d = Identity(a)  y = Add(a, x)",
    "the item as a state": "c = Identity(x)  d = Add(a, b)  y = Identity(b)",
    "one value as both states": "c = Add(a, x)  d = Identity(c)  y = Mul(a, b)",
}


@pytest.mark.parametrize("name", STEP_BODIES)
def test_the_later_steps_of_a_scan_follow_from_the_first(name, compiled_backend):
    text = f"""g (float[3,3] p, float[3,3] q, float[11,3,3] xs) => (u, v, ys) {{
        u, v, ys = Scan <num_scan_inputs = 1, scan_input_directions = [1], body = step (
            float[3,3] a, float[3,3] b, float[3,3] x
        ) => (float[3,3] c, float[3,3] d, float[3,3] y) {{ {STEP_BODIES[name]} }}> (p, q, xs)
    }}"""
    case = onnx_text(text, data(3, 3), data(3, 3), data(11, 3, 3))
    assert_same(case.run(compiled_backend), case.run("ref"))
