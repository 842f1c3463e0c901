"""`nnkit reduce`: the search, the parts that it writes, and the command."""

import shlex
from itertools import combinations

import numpy as np
import onnx
import pytest
from helpers.case import assert_same, const, data
from helpers.cli import DIGITS, SEVEN, nnkit_command
from helpers.fake_runtime import install_fake_runtime
from helpers.models.circle_nets import CircleNet
from helpers.models.circle_state import (
    ONES,
    VECTOR,
    accumulate,
    add,
    call_once,
    handle,
    initialiser,
    read,
    repeat,
)
from helpers.models.onnx_nets import onnx_text

import nnkit
from nnkit.analysis.reduce.parts import Parts
from nnkit.analysis.reduce.search import Search
from nnkit.analysis.reduce.values import record_values
from nnkit.formats.excerpt.source_file import SourceFile


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("needed", [{0}, {99}, {49, 50}, {3, 97}, {10, 11, 60}])
def test_the_search_keeps_just_what_is_needed(needed):
    trials = []

    def severity(items):
        trials.append(items)
        return 1 if needed <= set(items) else None

    assert set(Search(range(100), list, severity, is_graded=False).run()) == needed
    assert len(trials) == len(set(trials)) <= 20 * len(needed)


def test_the_search_follows_the_larger_error():
    def severity(items):
        return 0.5 if 70 in items else 0.01 if 5 in items else None

    assert Search(range(100), list, severity, is_graded=True).run() == (70,)


BRANCHING = """g (float[n] x, bool c) => (float[n] y) <float[1] w = {3}, float[1] unused = {1}> {
    k = Constant<value=float[1] {2}>()
    a = Mul(x, k)
    list = SequenceConstruct(a, x)
    b = ConcatFromSequence<axis=0, new_axis=1>(list)
    s = ReduceSum<keepdims=0>(b)
    y = If(c) <then_branch = t () => (float[n] p) { q = Mul(a, w) r = Add(q, k) p = Add(r, s) },
               else_branch = e () => (float[n] m) { m = Neg(a) }>
}"""


def looping(identifier):
    net = CircleNet()
    initialiser(net)  # a subgraph that nothing calls
    a = add(net, net.operand(data(3)), const(ONES, "f"))
    (b,) = repeat(net, const([2], "int32"), [a], [VECTOR], lambda v: [add(net, v, v)])
    return net.case(add(net, a, b), identifier=identifier)


@pytest.mark.parametrize(
    "case",
    [onnx_text(BRANCHING, data(3), np.array(True)), looping(b"TFL3"), looping(b"CIR0")],
    ids=["onnx", "tflite", "circle"],
)
def test_every_part_computes_what_it_did_in_the_whole(case):
    model = case.load()
    values, source = record_values(model, case.inputs, [], False), SourceFile(model)
    parts, by_name = Parts(model, values), {x.name: value for x, value in values.items()}
    for nodes in (x for size in (1, 2, 3) for x in combinations(parts.nodes, size)):
        part, inputs = parts.cut(nodes := parts.complete(nodes))
        encoded, wiring = source.excerpt(part, "part")
        written = nnkit.load(raw := b"".join(encoded.main))
        assert written.format == model.format and b"unused" not in raw
        assert [x.kind for x in written.graph.nodes] == [x.kind for x in nodes]
        assert len(written.graphs) == (3 if any(x.op == "WHILE" for x in nodes) else 1)
        if model.format == "onnx" and "list" not in written.outputs_by_name():
            onnx.checker.check_model(raw, full_check=True)
        found = nnkit.Session(written, "ref").run([inputs[n] for n in wiring.inputs])
        for y, value in zip(written.outputs, found, strict=True):
            assert_same([value], [by_name.get(y.name, value)])


def test_a_part_keeps_the_handle_of_its_variable():
    net = CircleNet()
    call_once(net, initialiser(net))
    accumulate(net, handle(net), net.operand(ONES))
    model = net.case(read(net, handle(net))).load()
    parts = Parts(model, record_values(model, [ONES], [], False))
    assert [x.op for x in parts.complete(parts.nodes[-1:])] == ["VAR_HANDLE", "READ_VARIABLE"]


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".circle"])
def test_a_failing_command_is_reduced_in_the_sources_format(suffix):
    nnkit.save(DIGITS, f"digits{suffix}")
    line = [f"digits{suffix}", f"small{suffix}", SEVEN, "--check", "! grep -q probabilities"]
    result = nnkit_command("reduce", *line, "--json")
    assert [kind.upper() for kind in result.json["operators"]] == ["SOFTMAX"]
    assert result.json["command"] == f"! grep -q probabilities small{suffix}"
    assert result.json["confirmed"] and "trial 2" in result.err and "note" not in result.err
    (y,) = nnkit.Session(f"small{suffix}", "ref").run([np.load("small.input_0.npy")])
    np.testing.assert_allclose(y, nnkit.Session(DIGITS, "ref").run([np.load(SEVEN)])[0], atol=1e-5)


def test_a_crash_is_not_traded_for_another_fault(saved, tmp_path, monkeypatch):
    install_fake_runtime(tmp_path, monkeypatch)  # it gets Neg wrong too
    text = "g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) c = Sin(b) y = Neg(c) }"
    result = nnkit_command("reduce", saved(onnx_text(text)), "s.onnx", "--backend", "onnxruntime")
    assert result.code == 0 and "reduced 4 operators to 1: Sin" in result.out
    _, *again = shlex.split(result.out.splitlines()[-1])
    nnkit_command(*again).fails(1, "runtime-crashed", "out of reach")


def test_a_refusal_is_the_same_wherever_the_file_lies(saved, tmp_path, monkeypatch):
    install_fake_runtime(tmp_path, monkeypatch)
    path = saved(onnx_text("g (float[2] x) => (y) { a = Tan(x) y = Neg(a) }"))
    found = nnkit_command("reduce", path, "a b.onnx", "--backend", "onnxruntime", "--json").json
    assert found["operators"] == {"Tan": 1} and found["confirmed"]
    assert found["finding"]["kind"] == "refusal"


def test_a_difference_between_backends_is_reduced(saved):
    text = "g (float[9] x) => (y) { a = Abs(x) b = RandomUniformLike(a) c = Add(a, b) y = Neg(c) }"
    line = ["reduce", saved(onnx_text(text)), "s.onnx", "--backend", "ref,ref", "--atol", "1e-3"]
    found = nnkit_command(*line, "--json").json
    assert (found["operators"], found["finding"]["kind"]) == (
        {"RandomUniformLike": 1},
        "difference",
    )
    assert found["command"] == "nnkit compare s.onnx s.input_0.npy --backend ref,ref --atol 0.001"


def test_an_operator_that_nnkit_lacks_is_reduced_and_names_stay_text(saved, tmp_path):
    text = """g (float[2] "$(touch hit)") => (float[2] y) <float[2] b> {
        a = Neg("$(touch hit)") b = local.Warp(a) c = Abs(b) y = Exp(c)
    }"""
    for kind in ("Warp", "Exp"):
        check = f"ls {{inputs}} && ! grep -q {kind} {{}}"
        result = nnkit_command("reduce", saved(onnx_text(text)), "a b.onnx", "--check", check)
        assert [node.op for node in nnkit.load("a b.onnx").graph.nodes] == [kind]
        assert "ls 'a b.input_0.npy'" in result.out and not (tmp_path / "hit").exists()


def test_what_cannot_be_reduced_is_said_and_nothing_is_written(tmp_path):
    def reduce(*options, out="small.onnx"):
        return nnkit_command("reduce", DIGITS, out, SEVEN, *options)

    reduce("--check", "true").fails(1, "no-fault", "succeeds on the whole model")
    reduce("--backend", "ref,ref").fails(1, "ref and ref agree")
    reduce("--check", "./no-such-program").fails(2, "cannot be run")
    reduce().fails(2, "--backend A,B")
    reduce("--check", "false", "--backend", "cpu").fails(2, "exactly one")
    reduce("--check", "false", out="small.tflite").fails(2, "must end in .onnx")
    reduce("--check", "false", out=DIGITS).fails(2, "one of this command's inputs")
    assert not list(tmp_path.iterdir())
    assert "may fail on any model" in reduce("--check", "false").err
