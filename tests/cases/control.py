"""Branches, loops and functions, and sizes that depend on the data."""

import numpy as np
from helpers.case import const, data
from helpers.models.onnx_nets import OnnxNet, onnx_text

YES, NO = np.array(True), np.array(False)

GROWING = """
g (int64 n, bool c, float[2] x, float[1] w) => (float[?] y, float[?, 1] steps) {
    step = Neg(w)
    y, steps = Loop(n, c, x) <
        body = b (int64 i, bool go, float[?] v) => (bool go, float[?] u, float[1] s) {
            times = CastLike(i, w)
            s = Mul(step, times)
            u = Concat<axis = 0>(v, s)
        }>
}"""

WHILE = """
g (float[3] x) => (float[3] y) <bool yes = {1}, float two = {2}, float limit = {100}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[3] v) => (bool on, float[3] u) {
        u = Mul(v, two)
        most = ReduceMax<keepdims = 0>(u)
        on = Less(most, limit)
    }>
}"""

NESTED = """
g (int64 n, float[4] x, float[4, 4] w) => (float[4] y) <int64 one = {1}> {
    wt = Transpose(w)
    y = Loop(n, "", x) <body = outer (int64 i, bool go, float[4] v) => (bool go, float[4] u) {
        u = Loop(i, "", v) <body = inner (int64 j, bool on, float[4] a) => (bool on, float[4] b) {
            late = Greater(j, one)
            b = If(late) <
                then_branch = t () => (float[4] p) { m = MatMul(a, wt) p = Tanh(m) },
                else_branch = e () => (float[4] q) { q = Add(a, x) }>
        }>
    }>
}"""

SCAN = """
g (float[2] s, float[{shape}] x, float[2] w) => (float[2] last, float[?, ?] all) {{
    last, all = Scan(s, x) <num_scan_inputs = 1, {attrs}
        body = b (float[2] a, float[2] item) => (float[2] sum, float[2] out) {{
            sum = Add(a, item)
            out = Mul(sum, w)
        }}>
}}"""

BATCHED_SCAN = """
g ({lengths} float[3, 2] s, float[3, 4, 2] x) => (float[3, 2] last, float[3, 4, 2] all) {{
    last, all = Scan({operand}, s, x) <num_scan_inputs = 1, directions = [{direction}],
        body = b (float[2] a, float[2] item) => (float[2] next, float[2] out) {{
            next = Sub(item, a)
            out = Neg(next)
        }}>
}}"""

SEARCHING_SCAN = """
g (float[5, 6] x) => (int64[5] counts) {
    counts = Scan(x) <num_scan_inputs = 1, body = b (float[6] row) => (int64 n) {
        kept = Relu(row)
        found = NonZero(kept)
        n = Size(found)
    }>
}"""

FUNCTIONS = """
g (float[2, 3, 4] x, float top) => (float[2, 3, 4] a, float[2, 3, 4] b, float[2, 3, 4] c) {
    a = local.Outer<slope = 0.3>(x, top)
    b = local.Outer(x)
    c = local.Inner(x)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Outer <slope: float = 0.5> (x, high) => (y) {
    inner = local.Inner<alpha: float = @slope>(x)
    y = Clip(inner, "", high)
}
<domain: "local", opset_import: ["": 21]>
Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
"""

OWN_OPSET = """
g (float[2, 3] x) => (float[1, 2, 3] y) { y = local.Lift(x) }
<domain: "local", opset_import: ["": 11]>
Lift (x) => (y) { y = Unsqueeze<axes = [0]>(x) }
"""

OVERLOADS = """
g (float[3] x) => (float[3] a, float[3] b) { a = local.F:one(x) b = local.F:two(x) }
<domain: "local", overload: "one", opset_import: ["": 21]>
F (x) => (y) { y = Neg(x) }
<domain: "local", overload: "two", opset_import: ["": 21]>
F (x) => (y) { y = Abs(x) }
"""

BODY_IN_A_LOOP = """
g (int64 n, float[4, 5] x) => (float[?, ?] y) <int64[2] size = {2, 7}> {
    negated = Neg(x)
    y = Loop(n, "", negated) <body = b (i, go, v) => (go, u) {
        doubled = Add(v, v)
        u = CenterCropPad(doubled, size)
    }>
}"""


ROWS_FROM_A_BRANCH = """
g (int64 n, float[3] x) => (float[?, 3] y) {
    y = Loop(n, "") <body = b (i, go) => (go, row) {
        row = If(go) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (x) {}>
    }>
}"""


def searching(x):
    net = OnnxNet()
    kept = net.op("Relu", x)
    found = net.op("Transpose", net.op("NonZero", kept))
    picked = net.op("Sqrt", net.op("GatherND", kept, found))
    return net.case(picked, kept, net.op("NonZero", const([3, 0, 1])))


def scan(shape, attrs=""):
    text = SCAN.format(shape=", ".join(map(str, shape)), attrs=attrs)
    return onnx_text(text, data(2), data(*shape), data(2))


def batched_scan(direction, *lengths):
    declared, operand = ("int64[3] n,", "n") if lengths else ("", '""')
    text = BATCHED_SCAN.format(lengths=declared, operand=operand, direction=direction)
    return onnx_text(text, *lengths, data(3, 2), data(3, 4, 2), opset=8)


x, plane, image, no_steps = data(3), data(2, 3), data(4, 5), scan((0, 2))
CASES = {
    "Loop, growing": onnx_text(GROWING, np.array(11), YES, data(2), data(1)),
    "Loop, no trips": onnx_text(GROWING, np.array(0), YES, data(2), data(1)),
    "Loop, false at first": onnx_text(GROWING, np.array(5), NO, data(2), data(1)),
    "Loop, no rows": onnx_text(ROWS_FROM_A_BRANCH, np.array(0), x).gives(x[None][:0]),
    "Loop, rows from a branch": onnx_text(ROWS_FROM_A_BRANCH, np.array(2), x).gives([-x, -x]),
    "Loop, while": onnx_text(WHILE, np.float32([1, 3, -2])),
    "Loop, nested with a branch": onnx_text(NESTED, np.array(5), data(4), data(4, 4)),
    "Scan": scan((5, 2)),
    "Scan, backwards": scan((5, 2), "scan_input_directions = [1],"),
    "Scan, other axes": scan((2, 5), "scan_input_axes = [-1], scan_output_axes = [1],"),
    "Scan, prepending": scan((5, 2), "scan_output_directions = [1], scan_output_axes = [-1],"),
    "Scan, no steps": no_steps.gives(no_steps.inputs[0], np.empty((0, 2), "float32")),
    "Scan, batched": batched_scan(1),
    "Scan, batched with lengths": batched_scan(0, np.array([4, 1, 2])),
    "Scan, batched backwards with lengths": batched_scan(1, np.array([3, 4, 2])),
    "Scan, sizes from the data": onnx_text(SEARCHING_SCAN, data(5, 6)),
    "NonZero between plans": searching(data(4, 5)),
    "NonZero finds nothing": searching(np.zeros((4, 5), "float32")),
    "functions, nested": onnx_text(FUNCTIONS, data(2, 3, 4), np.array(0.5, "float32")),
    "function of its own opset": onnx_text(OWN_OPSET, plane).gives(plane[None]),
    "function overloads": onnx_text(OVERLOADS, x).gives(-x, abs(x)),
    "standard body, with inferred types": onnx_text(BODY_IN_A_LOOP, np.array(1), image).gives(
        np.pad(-2 * image[1:3], ((0, 0), (1, 1)))
    ),
}
