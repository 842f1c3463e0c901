"""`bench`: time a model on one backend or several."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from nnkit.analysis.bench import chrome_trace
from nnkit.analysis.bench.agreement import disagreement, rounds_to_integers
from nnkit.analysis.bench.baseline import Baseline, Earlier, Verdict, fingerprint, judge, machine
from nnkit.analysis.bench.benchmark import Call, TimedSession, Timing
from nnkit.analysis.bench.choose_workload import choose_workload
from nnkit.analysis.bench.profile import profile as profile_of
from nnkit.analysis.bench.race import open_all, race
from nnkit.analysis.bench.result import BackendResult, Benchmark
from nnkit.data.match import named_arrays
from nnkit.data.pixel_options import Channels, pixels_from
from nnkit.data.read_inputs import Inputs
from nnkit.formats.custom_ops import Ops, load_ops, note_idle_ops, ops_files, with_ops
from nnkit.formats.load import Source, load
from nnkit.formats.model_files import files_of
from nnkit.formats.signatures import with_signature
from nnkit.graph.dtypes import Array
from nnkit.graph.interface import carry_pairs
from nnkit.graph.model import Model
from nnkit.runtime.open_device import Backends, backend_names, session_options
from nnkit.runtime.runnable import require_runnable_on
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, UsageError
from nnkit.support.files import output_file, read_file, refuse_overwrite
from nnkit.support.hints import EXTERNAL_BACKENDS, is_given, option, worded_for_caller
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import quote
from nnkit.validation.shape_args import Sizes

ATTEMPTS = 3  # a slowdown must show in this many measurements in a row


@worded_for_caller
def bench(
    model: Source,
    inputs: Inputs = None,
    *,
    random: bool = False,
    runs: int | None = None,
    warmup: int = 3,
    profile: bool = False,
    tune: bool = False,
    trace: str | os.PathLike[str] | None = None,
    baseline: Benchmark | str | os.PathLike[str] | None = None,
    max_slowdown: float = 15,
    atol: float | None = None,
    rtol: float | None = None,
    shapes: Sizes | None = None,
    carry: Mapping[str, str] | Iterable[str] | None = None,
    seed: int = 0,
    padding: bool = False,
    mean: Channels = None,
    std: Channels = None,
    pixel_range: int | str | None = None,
    bgr: bool = False,
    signature: str | None = None,
    backend: Backends = "cpu",
    device: int | str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    lenient: bool = False,
    ops: Ops = None,
) -> Benchmark:
    """Time a model. If it is slower than `baseline` allows, the result's `ok` is false.

    inputs        As for `compare`.
    runs          Timed runs: by default a second's worth, 100 over a range, or 128 tokens.
    tune          First find the fastest tiles for the GPU, which later sessions then use too.
    baseline      An earlier result, or the path of one that `nnkit bench --json` has written.
    max_slowdown  What the baseline lets pass, in percent.
    shapes        As for `validate`. A `range` in the place of a size gives each call another one.
    backend       One, or several as "A,B" or a list. It raises an Error if their outputs differ.

    The other keywords are the options of `nnkit bench`.
    """
    _require_at_least(runs=(runs, 1), warmup=(warmup, 0), max_slowdown=(max_slowdown, 0))
    backends = session_options(backend_names(backend), device, threads, fallback)
    if len(backends) == 1:
        reason = "one backend's outputs are compared with no others"
        note_no_effect(reason, atol=atol is not None, rtol=rtol is not None)
    runtimes = [name for name in backends if name in EXTERNAL_BACKENDS]
    if len(runtimes) == len(backends):
        reason = "only nnkit's own backends record their operators"
        note_no_effect(reason, profile=profile, trace=trace is not None)
        trace = None
    if "cl" not in backends:
        note_no_effect("only the backend cl has tiles to tune", tune=tune)
    if baseline is None:
        note_no_effect("there is no baseline", max_slowdown=is_given("max_slowdown"))
    pixels, definitions = pixels_from(mean, std, pixel_range, bgr), load_ops(ops)
    earlier = None if baseline is None else _open_baseline(baseline, [*backends])
    named = [os.fspath(x) for x in (model, baseline) if isinstance(x, str | os.PathLike)]
    carry = carry if isinstance(carry, Mapping) else [*map("=".join, carry_pairs(carry))]
    start = time.perf_counter()
    loaded = with_signature(with_ops(load(model), definitions), signature)
    read_seconds = time.perf_counter() - start

    note_idle_ops(loaded)
    require_runnable_on(loaded, backends, lenient)
    may_drift = bool(runtimes) and rounds_to_integers(loaded)
    is_default = atol is None and rtol is None
    timed, workload, files = choose_workload(
        loaded,
        inputs,
        shapes or (),
        carry,
        random=random,
        seed=seed,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    if trace is not None:
        _check_trace(Path(trace), [*map(Path, named), *files, *files_of(timed), *ops_files(ops)])
    done = Benchmark(
        results=[],
        model=named[0] if isinstance(model, str | os.PathLike) else str(loaded.path or ""),
        inputs=workload.shapes,
        smallest_inputs=workload.smallest_shapes,
        fingerprint=fingerprint(timed),
        machine=machine(),
        carry=[*map("=".join, carry_pairs(carry))] or None,
        **workload.fields(),
    )
    if workload.default_runs:
        done = replace(done, call_sizes=workload.sizes(warmup, runs or workload.default_runs))
    setting = done.as_json()
    outputs: dict[str, dict[str, Array]] = {}
    timings: list[Timing] = []
    recorded: dict[str, list[Call]] = {}
    verdicts: dict[str, Verdict] = {}
    open_session = partial(Session, timed, lenient=lenient, carry=carry)
    if tune and "cl" in backends:
        from nnkit.analysis.bench import tuning

        tuned = tuning.tune(partial(open_session, **backends["cl"]), workload, device)
        done = replace(done, tuned=tuned)
    # nnkit's own backends share this process, and alone each has its true peak memory.
    for names in [[*backends]] if runtimes else [[name] for name in backends]:
        openers = {name: partial(open_session, **backends[name]) for name in names}
        sessions = open_all(
            {name: partial(TimedSession, openers[name], workload, read_seconds) for name in names}
        )
        for name in names:
            tensors, first = sessions[name].output_tensors, sessions[name].outputs
            outputs[name] = named_arrays(tensors, first, dequantize=may_drift and is_default)
            _require_agreement(outputs, atol, rtol, may_drift)
        before = {name: earlier.result_for(name, setting) for name in names} if earlier else {}
        measured, judged = _measure(sessions, runs, warmup, before, max_slowdown / 100)
        timings += measured.values()
        verdicts |= judged
        if profile or trace is not None:
            own = [name for name in names if name not in runtimes]
            recorded |= {name: sessions[name].record(measured[name].runs) for name in own}
        sessions.clear()  # so that their memory does not count towards the next one's

    differences = earlier.differences(setting, timings) if earlier else None
    for difference in differences or ():
        note(difference)
    if trace is not None:
        _write_trace(Path(trace), timed, recorded, workload.varies)
    results = []
    for timing in timings:
        calls, median = recorded.get(timing.backend), None if workload.varies else timing.median_ms
        found = profile_of(timed, calls, median) if profile and calls else None
        verdict = verdicts.get(timing.backend)
        results.append(BackendResult(**vars(timing), profile=found, baseline=verdict))
    return replace(done, results=results, baseline_differs=differences)


def _require_at_least(**bounded: tuple[float | None, int]) -> None:
    for keyword, (value, least) in bounded.items():
        if value is not None and not value >= least:
            raise UsageError.of("usage", f"{option(keyword)} is at least {least}, not {value}")


def _open_baseline(baseline: Benchmark | str | os.PathLike[str], backends: list[str]) -> Baseline:
    if isinstance(baseline, Benchmark):
        return Baseline(json.dumps(baseline.as_json()).encode(), "the baseline", backends)
    return Baseline(bytes(read_file(Path(baseline))), f"the baseline {quote(baseline)}", backends)


def _require_agreement(
    outputs: dict[str, dict[str, Array]], atol: float | None, rtol: float | None, may_drift: bool
) -> None:
    """Raise unless the latest backend's outputs match the first's, as times mean nothing else."""
    first, *others = outputs
    for backend in others[-1:]:
        if found := disagreement(outputs[backend], outputs[first], atol, rtol, may_drift):
            name, summary = found
            message = f"{backend} and {first} disagree on output {quote(name)}"
            hint = (
                f"allow more with {option('atol')} or {option('rtol')}, or time each backend alone"
            )
            raise Error.of("outputs-differ", message, hint, [summary])


def _measure(
    sessions: dict[str, TimedSession],
    runs: int | None,
    warmup: int,
    before: dict[str, Earlier | None],
    allowed: float,
) -> tuple[dict[str, Timing], dict[str, Verdict]]:
    timings: dict[str, Timing] = {}
    verdicts: dict[str, Verdict] = {}
    for _ in range(ATTEMPTS):
        for name, timing in race(sessions, runs, warmup).items():
            if name in verdicts and verdicts[name].verdict != "slower":
                continue
            timings[name] = timing
            if earlier := before.get(name):
                verdicts[name] = judge(timing, earlier, allowed)
        if not any(each.verdict == "slower" for each in verdicts.values()):
            break
    return timings, verdicts


def _check_trace(path: Path, read: list[Path]) -> None:
    """Check where the trace goes before the model runs, so that no work is wasted."""
    if path == Path("-") or path.is_dir():
        message = f"{option('trace')} takes the name of a file, such as trace.json"
        raise UsageError.of("usage", message)
    refuse_overwrite([path], read)


def _write_trace(
    path: Path, model: Model, recorded: dict[str, list[Call]], sizes_vary: bool
) -> None:
    with output_file(path) as file:
        file.write(json.dumps(chrome_trace.trace(model, recorded, sizes_vary)).encode())
    note(f"wrote {quote(path)}; open it at https://ui.perfetto.dev")
