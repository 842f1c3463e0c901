"""`bench --baseline`, with made-up times."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers.case import data
from helpers.cli import DIGITS, ROOT, nnkit_command
from helpers.models.onnx_nets import onnx_op

from nnkit.analysis.bench.baseline import Earlier, judge
from nnkit.analysis.bench.benchmark import TimedSession

FIRST_FORMAT = Path(__file__).with_name("first_bench_result.json")


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [  # the fastest call and the median, in ms
        ((10, 10.2), (10.1, 10.4), "same"),
        ((10, 10.2), (11.4, 11.6), "same"),
        ((10, 10.2), (12, 12.3), "slower"),
        ((10, 10.2), (10.3, 25), "same"),  # a busy machine
        ((10, 13), (13, 17), "same"),  # a noisy baseline
        ((10, 13), (20, 21), "slower"),
        ((0.01, 0.011), (0.02, 0.022), "same"),  # too short to tell
        ((0.1, 0.11), (0.2, 0.22), "slower"),
        ((10, 10.2), (5, 5.1), "faster"),
    ],
)
def test_the_rule(before, now, verdict):
    found = judge(Earlier("cpu", "", 1, 50, *now), Earlier("cpu", "", 1, 50, *before), 0.15)
    assert (found.verdict, found.ratio) == (verdict, now[1] / before[1])


@pytest.fixture
def bench(monkeypatch):
    """Runs the command as if its measurements gave these times, in turn."""
    measure, pending = TimedSession.measure, []

    def made_up(self, runs, warmup):
        ms = pending.pop(0)
        return replace(measure(self, 1, 0), runs=50, min_ms=ms, median_ms=ms)

    def run(times, *arguments, model=DIGITS):
        pending[:] = times
        result = nnkit_command("bench", model, *arguments)
        assert not pending
        return result

    monkeypatch.setattr(TimedSession, "measure", made_up)
    return run


@pytest.fixture
def before(bench, saved):
    return saved(bench([10], "--json").out.encode())


def test_a_slowdown_must_last(bench, before):
    same = bench([10.5], "--baseline", before)
    assert same.code == 0 and "+5.0%, same" in same.out and "the baseline" not in same.err
    assert bench([30, 30, 10], "--baseline", before).code == 0
    assert "+100.0%, slower" in bench([20] * 3, "--baseline", before).fails(1, "2.00 times").out
    assert bench([20], "--baseline", before, "--max-slowdown", 120).code == 0
    result = bench([20] * 3, "--baseline", before, "--json")
    assert (result.code, result.json["ok"], result.json["baseline_differs"]) == (1, False, [])
    expected = {
        "verdict": "slower",
        "ratio": 2,
        "backend": "cpu",
        "median_ms": 10,
        "limit_ms": 11.5,
    }
    assert result.json["results"][0]["baseline"] == expected


def test_it_says_what_else_has_changed(bench, before, saved):
    def notes(*arguments, times=(10,), **model):
        result = bench(times, "--baseline", before, "--json", *arguments, **model)
        assert result.code == 0 and all(n in result.err for n in result.json["baseline_differs"])
        return " ".join(result.json["baseline_differs"])

    assert notes(model=saved(DIGITS.read_bytes())) == ""
    assert "another model" in notes(model=saved(onnx_op("Relu", data(1, 1, 8, 8))))
    assert 'other shapes: "image" [1,1,8,8]' in notes("--shape", "batch=2")
    assert "another backend: cpu" in notes("--backend", "ref")
    assert "no result for the backend ref" in notes("--backend", "cpu,ref", times=(10, 99))
    assert "thread" in notes("--threads", 77)
    before.write_text(json.dumps(json.loads(before.read_text()) | {"machine": "an abacus"}))
    assert "another machine: an abacus" in notes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_result_in_the_first_format(bench, saved, monkeypatch, encoding):
    monkeypatch.chdir(ROOT)
    path = saved(FIRST_FORMAT.read_text().replace("AMD EPYC", "an abacus").encode(encoding))
    result = bench([0.04], "--baseline", path, model="./examples/digits.onnx")
    assert result.code == 0 and "an abacus" in result.err and "another model" not in result.err
    bench([5] * 3, "--baseline", path, "--backend", "ref").fails(1, "slower", "another model")
    bench([], "--baseline", path, "--backend", "cl").fails(2, "--backend cpu,ref")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "median 3 ms",
        '{"version": 1, "ok": false}',
        '{"version": 2, "results": [{}]}',
        '{"version": 1, "results": [3]}',
        FIRST_FORMAT.read_text().replace('"median_ms": ', '"median_ms": -'),
        FIRST_FORMAT.read_text().replace('"runs": 20', '"runs": Infinity'),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_baseline_is_refused_before_any_timing(bench, saved, text):
    bench([], "--baseline", saved(text.encode())).fails(2, "error[baseline]", "--json")
