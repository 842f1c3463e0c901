"""`bench` over ranges of sizes, and with a carried state. No measured time is judged."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers.case import data
from helpers.cli import DIGITS, SEVEN, nnkit_command
from helpers.models.carrying import CARRY_CACHE, RUNNING_SUM, decoder
from helpers.models.circle_nets import circle_op
from helpers.models.onnx_nets import onnx_text

import nnkit
from nnkit.analysis.bench.baseline import Earlier, judge
from nnkit.analysis.bench.benchmark import PromptTiming

MODELS = {
    "named.onnx": "g (float[n,m] a, float[n,m] b) => (y) { y = Add(a, b) }",
    "unnamed.onnx": "g (float[?,?] a, float[?,?] b) => (y) { y = Add(a, b) }",
    "gather.onnx": "g (float[n] a, int64[50] i) => (y) { y = Gather(a, i) }",
    "blocks.onnx": "g (float[n] a) => (y) <int64[2] s = {-1, 4}> { y = Reshape(a, s) }",
    "mixed.onnx": "g (float[n] a, float[3] b) => (y, z) { y = Exp(a) z = Exp(b) }",
    "sum.onnx": RUNNING_SUM,
}
DECODE = f"decoder.onnx --carry {CARRY_CACHE}"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        saved(onnx_text(text), name)
    saved(decoder(), "decoder.onnx")


@pytest.fixture
def calls(monkeypatch):
    """The inputs of every call that a session gets."""
    seen, run = [], nnkit.Session.run
    monkeypatch.setattr(nnkit.Session, "run", lambda self, x: seen.append(x) or run(self, x))
    return seen


def bench(line, *more):
    result = nnkit_command("bench", *line.split(), *more, "--json")
    assert result.code == 0 and "no effect" not in result.err, result.err
    return result.json


def test_each_call_has_other_sizes_and_each_backend_the_same(calls):
    found = bench("named.onnx --shape n=2..40:2 --shape m=3 --runs 30 --backend cpu,ref --seed 1")
    sizes = [a.shape[0] for a, _ in calls]
    assert sizes[:34] == sizes[34:] and sorted(sizes[:20]) == [*range(2, 41, 2)]
    assert all(a != b for a, b in pairwise(sizes[:34]))
    assert found["call_sizes"] == [{"n": size} for size in sizes[4:34]]
    assert found["ranges"] == {"n": {"min": 2, "max": 40, "step": 2}}
    assert found["first_run_sizes"] == {"n": sizes[0]} and found["inputs"]["a"] == [40, 3]
    cpu, ref = found["results"]
    assert 1 <= cpu["plans"] <= 3 and ref["plans"] == 0 and len(cpu["call_ms"]) == 30
    ends = [group[end]["n"] for group in cpu["by_size"] for end in ("smallest", "largest")]
    assert ends == [sorted(sizes[4:34])[start + n] for start in range(0, 30, 6) for n in (0, 5)]
    small = [
        ms for _, ms in sorted(zip(sizes[4:34], cpu["call_ms"], strict=True), key=lambda p: p[0])
    ]
    assert cpu["by_size"][0]["median_ms"] == np.median(small[:6])
    other = bench("named.onnx --shape n=2..40:2 --backend ref")
    assert len(other["call_sizes"]) == 100 and other["call_sizes"][:30] != found["call_sizes"]


@pytest.mark.parametrize(
    "line",
    [
        "named.onnx --shape n=1..3 --shape m=4..8:2",
        "named.onnx --shape a=1..3,4..8:2",
        "named.onnx --shape a:[1..3,4..9:2] --shape b=1..3,4..9:2",
        "unnamed.onnx --shape 1..3x4..8:2 --shape 1..3x4..8:2",
    ],
)
def test_several_ranges(calls, line):
    bench(line, "--runs", 5, "--backend", "ref")
    assert sorted(a.shape for a, _ in calls) == [(n, m) for n in (1, 2, 3) for m in (4, 6, 8)]
    assert all(a.shape == b.shape for a, b in calls)


def test_equal_ranges_in_one_shape_are_drawn_apart(calls):
    bench("unnamed.onnx --shape a=1..3,1..3 --shape b=1,1 --runs 5 --backend ref")
    assert len({a.shape for a, _ in calls}) == 9


def test_indices_suit_each_size(calls):
    bench("gather.onnx --shape n=2..9 --runs 4")
    assert all(i.max() == len(a) - 1 for a, i in calls)


def test_a_fixed_tflite_input_can_be_resized(saved, calls):
    line = f"{saved(circle_op('RELU', data(1, 8)))} --shape 1,4..8 --runs 1"
    nnkit_command("bench", *line.split()).fails(2, "--lenient")
    calls.clear()
    bench(line, "--lenient")
    assert sorted(x.shape[1] for (x,) in calls) == [4, 5, 6, 7, 8]


def test_a_given_input_keeps_its_size(calls):
    bench("mixed.onnx b=[1,2,3] --random --shape n=1..9 --runs 2")
    assert all(b.tolist() == [1, 2, 3] for _, b in calls)
    nnkit_command("bench", DIGITS, SEVEN, "--shape", "batch=1..4").fails(2, "cannot vary")


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("named.onnx --shape n=8..4", "fewer than two sizes"),
        ("named.onnx --shape n=4..8:0", "fewer than two sizes"),
        ("named.onnx --shape n=4..", "FIRST..LAST"),
        ("named.onnx --shape k=4..8", 'named "k"'),
        ("named.onnx --shape a=4..8", "cannot be"),
        ("mixed.onnx --shape b=3..8", "cannot be"),
        ("mixed.onnx b=[1,2,3] --shape n=4..8", "--random"),
        ("blocks.onnx --shape n=4..40", "give a step"),
        ("blocks.onnx --shape n=4..39", "at n="),
        (f"{DECODE} --shape sequence=4..8", "cannot go with --carry"),
        (f"{DECODE} --runs 9", "at token 9, with 40 in the cache"),
        (f"{DECODE} ids=[[1,2]]", "--random"),
    ],
)
def test_what_is_refused(line, text):
    nnkit_command("bench", *line.split()).fails(2, text)


@pytest.mark.parametrize(
    "line", ["run --random", "inspect", "validate", "compare", "convert o.onnx"]
)
def test_other_commands_refuse_a_range(line):
    command, *more = line.split()
    result = nnkit_command(command, "named.onnx", *more, "--shape", "n=4..8")
    assert result.code == 2 and "only bench takes" in result.err + result.out


def test_the_reports():
    out = nnkit_command("bench", "named.onnx", "--shape", "a=2,4..8:2", "--runs", 3).out
    assert "a [2,4..8], b [2,4..8]" in out and "m=4..8:2" in out and "median by m" in out
    out = nnkit_command("bench", *DECODE.split(), "--runs", 8, "--backend", "cpu,ref").out
    assert "a prompt of 32 tokens" in out and "tokens/s" in out and "38 to 39" in out


def test_a_profile_counts_no_arithmetic_that_varies():
    found = bench("mixed.onnx --shape n=100..900 --runs 4 --profile --trace trace.json")
    rows = found["results"][0]["profile"]["operators"]
    assert {row["output"]: row["flops"] for row in rows} == {"y": None, "z": 3}
    found = bench(f"{DECODE} --shape sequence=4 --runs 36 --profile")
    assert found["results"][0]["profile"]["operators"]


@pytest.mark.parametrize(
    "names",
    [{}, {"present": "length"}, {"present": "?"}, {"sequence": "?", "total": "?", "present": "?"}],
)
def test_masks_and_positions_follow_the_cache(saved, calls, names):
    saved(decoder(**names), "decoder.onnx")
    found = bench(f"{DECODE} --shape ids=2,5 --runs 3 --warmup 1")
    assert found["prompt"] == {"tokens": 5, "cache": 0}
    assert found["call_sizes"] == [{"cache": 5}, {"cache": 6}, {"cache": 7}]
    assert found["inputs"] == {name: [2, 5] for name in ("ids", "attention_mask", "position_ids")}
    for (ids, _, mask, positions, _), (past, new) in zip(
        calls[-4:], [(0, 5), (5, 1), (6, 1), (7, 1)], strict=True
    ):
        assert ids.shape == (2, new) and mask.tolist() == [[1] * (past + new)] * 2
        assert positions.tolist() == [[*range(past, past + new)]] * 2
    prompt = found["results"][0]["prompt"]
    assert prompt["tokens_per_s"] == pytest.approx(5e3 / prompt["median_ms"])


def test_a_given_prompt_and_a_chosen_cache(calls):
    found = bench(f"{DECODE} ids=[[7,8,9]] --random --shape past=20 --runs 2")
    assert found["prompt"] == {"tokens": 3, "cache": 20}
    ids, key, mask, positions, _ = calls[-3]
    assert (ids.tolist(), key.shape, mask.shape) == ([[7, 8, 9]], (1, 1, 20, 1), (1, 23))
    assert positions.tolist() == [[20, 21, 22]] and calls[-1][2].shape == (1, 25)


def test_a_decoder_of_one_token_a_call(saved, calls):
    saved(decoder(sequence="1"), "decoder.onnx")
    assert bench(f"{DECODE} --runs 3")["prompt"]["tokens"] == 1
    assert calls[-1][2].shape == (1, 4) and calls[-1][3].tolist() == [[3]]


def test_steps_with_a_state_of_fixed_size(calls):
    found = bench("sum.onnx x=[[1,2]] state=[[5,7]] --carry next=state --runs 3")
    assert found["carry"] == ["next=state"] and "prompt" not in found
    assert [len(inputs) for inputs in calls] == [2] + [1] * 6
    assert "steps/s" in nnkit_command("bench", "sum.onnx", "--carry", "next=state", "--runs", 3).out


@pytest.mark.parametrize(
    ("before", "now", "text"),
    [
        ("named.onnx --shape n=2..9", "named.onnx --shape n=2..9", ""),
        ("named.onnx --shape n=2..9", "named.onnx --shape n=4..9", 'other work: "n" 2..9'),
        ("named.onnx --shape n=2..9", "named.onnx --shape n=9", "other work"),
        ("named.onnx --shape n=9", "named.onnx --shape n=2..9", "other work: one size"),
        ("named.onnx --shape n=2..9", "named.onnx --shape n=2..9 --seed 1", "other sizes"),
        ("sum.onnx", "sum.onnx --carry next=state", "nothing carried"),
        (DECODE, DECODE, ""),
        (DECODE, f"{DECODE} --shape sequence=8", "a prompt of 32"),
    ],
)
def test_a_baseline_for_other_calls_is_named(saved, before, now, text):
    options = ["--runs", 5, "--backend", "ref"]
    path = saved(json.dumps(bench(before, *options)).encode())
    found = bench(now, *options, "--baseline", path, "--max-slowdown", 10**9)["baseline_differs"]
    assert text in found[0] if text else not found


def test_calls_are_judged_in_pairs():
    def result(times, prompt=50):
        timing = PromptTiming(3, prompt, prompt, 1)
        return Earlier("cpu", "", 1, len(times), min(times), np.median(times), [*times], timing)

    times = np.arange(1.0, 21)
    before, busy = result(times), times * np.resize([1, 3], 20)
    verdicts = [judge(result(x), before, 0.15).verdict for x in (times * 1.3, times / 1.3, busy)]
    assert verdicts == ["slower", "faster", "same"]
    assert judge(replace(result(times * 1.3), call_ms=None), before, 0.15).verdict == "same"
    found = judge(result(times, prompt=100), before, 0.15)
    assert (found.verdict, found.of, found.ratio) == ("slower", "prompt", 2)
