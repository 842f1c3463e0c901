"""Sequences, optionals and strings, which stay on the host while the tensors around them do not."""

from dataclasses import replace

import numpy as np
from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet, onnx_op, onnx_text

EDITS = """
g (seq(float) s, float[2] x, int64 at) => (seq(float) edited, float[?] y, int64 n) {
    doubled = Add(x, x)
    longer = SequenceInsert(s, doubled, at)
    edited = SequenceErase(longer)
    picked = SequenceAt(longer, at)
    y = Relu(picked)
    n = SequenceLength(edited)
}"""

MAP = """
g (seq(float) a, float b, seq(float) c) => (seq(float) sums, seq(int64) shapes) {
    sums, shapes = SequenceMap(a, b, c) <
        body = f (float[?] p, float q, float[?] r) => (float[?] sum, int64[1] shape) {
            sum = Sum(p, q, r)
            shape = Shape(p)
        }>
}"""

COLLECT = """
g (int64 n, float[3] x) => (float[3, ?] y) {
    none = SequenceEmpty()
    last, all = Loop(n, "", x, none) <
        body = b (int64 i, bool go, float[3] v, seq(float) s)
            => (bool go, float[3] u, seq(float) t) {
            u = Tanh(v)
            t = SequenceInsert(s, u)
        }>
    y = ConcatFromSequence<axis = -1, new_axis = 1>(all)
}"""

DEFAULTED = """
g (optional(float[2]) o, float[2] x) => (float[2] y, optional(float[2]) same) {
    has = OptionalHasElement(o)
    y = If(has) <
        then_branch = t () => (float[2] p) { value = OptionalGetElement(o) p = Add(value, x) },
        else_branch = e () => (float[2] q) { q = Neg(x) }>
    same = Identity(o)
}"""

SPLIT = """
g (float[5, 2] x{0}) => (seq(float) parts) {{
    parts = SplitToSequence<{1}>(x{2})
}}"""


def text(*values):
    return np.array(values, object)


def moved_strings():
    net = OnnxNet()
    words = net.op("Transpose", text(["a", "bb", ""], ["d", "é", "a"]))
    picked = net.op("Gather", words, net.op("Neg", np.array([1, 0])))
    joined = net.op("Concat", picked, Const(text(["x", "a"])), axis=0)
    same = net.op("Equal", joined, Const(text("a")))
    chosen = net.op("Where", same, Const(text("!")), net.op("Tile", joined, const([1, 1])))
    marked = text(["", "!"], ["!", "d"], ["x", "!"])
    case = net.case(chosen, net.op("Not", same), net.op("Shape", words))
    return case.gives(marked, marked != "!", [3, 2])


def matching(pattern):
    return onnx_op("RegexFullMatch", SUBJECTS, pattern=pattern)


def counting(x, mode, **pool):
    grams = {"ngram_counts": [0, 2], "ngram_indexes": [1, 0, 3, 2], "weights": [0.5, 2.0, 3.0, 4.0]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    return onnx_op("TfIdfVectorizer", x, mode=mode, **grams, **lengths, **pool)


SUBJECTS = text(
    "", "a", "ab", "AB", "abab", "a\n", "a.b", "x1_", "٣", "é", "É", "a b", "]", "a{,2}"
)
PATTERNS = [
    r"(ab)*|a$\n",
    r"(?i)[a-bé]{1,2}",
    r"\w+\b\s?\S*",
    r"\d|\pL\p{^Lu}?",
    r"[[:alpha:]][^]\d]*|[]]",
    r"\Qa.b\E|a{,2}|\x{e9}|\101B",
    r"(?s:a.)|(?P<name>a)(?m)$.*|^\z",
    r"(a*)*b?",
]

x, parts, tokens = data(2), [data(3), data(1), data(0)], np.array([[1, 2, 1, 3], [2, 2, 3, 3]])
IN_NUMPY = {
    "collected in a Loop": onnx_text(COLLECT, np.array(4), data(3)),
    "split in ones": onnx_text(SPLIT.format("", "axis = -1, keepdims = 0", ""), data(5, 2)),
    "split evenly": onnx_text(
        SPLIT.format(", int64 n", "axis = 0", ", n"), data(5, 2), np.array(2)
    ),
    "split by lengths": onnx_text(
        SPLIT.format(", int64[3] n", "axis = 0", ", n"), data(5, 2), np.array([1, 0, 4])
    ),
    "strings moved": moved_strings(),
    "StringConcat": onnx_op("StringConcat", text(["a"], ["é"]), text("", "b")),
    "StringSplit": onnx_op("StringSplit", text("a,b,,c", "d"), delimiter=",", outputs=2),
    "StringSplit at spaces": onnx_op("StringSplit", text(" a  b c ", "d"), maxsplit=1, outputs=2),
    "StringNormalizer": onnx_op(
        "StringNormalizer", text(["The", "Straße"]), stopwords=["the"], case_change_action="UPPER"
    ).gives(text(["STRAßE"])),
    "TfIdfVectorizer, TFIDF": counting(tokens, "TFIDF", pool_int64s=[1, 2, 1, 1, 2, 3]),
    "TfIdfVectorizer, IDF": counting(text(*"abac"), "IDF", pool_strings=[*"abaabc"]),
    **{f"RegexFullMatch {n}": matching(pattern) for n, pattern in enumerate(PATTERNS)},
}

CASES = {
    "edited": onnx_text(EDITS, parts, x, np.array(1)),
    "edited from the back": onnx_text(EDITS, parts, x, np.array(-3)),
    "SequenceMap": replace(
        onnx_text(MAP, parts, np.array(1, "float32"), parts),
        expected=[[2 * part + 1 for part in parts], [np.array(part.shape) for part in parts]],
    ),
    "SequenceMap of nothing": replace(onnx_text(MAP, [], data(), []), expected=[[], []]),
    "optional, present": onnx_text(DEFAULTED, x, x).gives(x + x, x),
    "optional, absent": replace(onnx_text(DEFAULTED, None, x), expected=[-x, None]),
    **{name: case.in_numpy() for name, case in IN_NUMPY.items()},
}
