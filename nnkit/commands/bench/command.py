"""`nnkit bench`: time a model on one backend or several."""

from __future__ import annotations

import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Option
from nnkit.support.errors import Error, Fault, UsageError
from nnkit.support.hints import EXTERNAL_BACKENDS, advise, is_given, join_hints
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.analysis.bench.baseline import Earlier, Verdict
    from nnkit.analysis.bench.benchmark import Benchmark, Call, Timing
    from nnkit.analysis.bench.workload import Workload
    from nnkit.graph.dtypes import Array
    from nnkit.graph.model import Model

ATTEMPTS = 3  # a slowdown must show in this many measurements in a row

EXAMPLES = [
    "bench model.onnx",
    "bench model.onnx x.npy --backend cpu,cl",
    "bench model.tflite --backend cpu,litert",
    "bench model.tflite --shape batch=8 --threads 1 --runs 200",
    "bench encoder.onnx --shape sequence=4..128",
    "bench decoder.onnx --carry 'present.*=past_key_values.*' --shape sequence=32 --runs 500",
    "bench model.onnx --profile --trace trace.json",
    "bench model.onnx --json > before.json",
    "bench model.onnx --baseline before.json",
]


def command(
    *,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    random: options.Random = False,
    runs: Annotated[
        int | None,
        Option(
            "--runs N",
            "Timed runs: by default a second's worth, 100 over a range, or 128 tokens.",
            minimum=1,
        ),
    ] = None,
    warmup: Annotated[int, Option("--warmup N", "Untimed runs after the first.", minimum=0)] = 3,
    profile: Annotated[
        bool, Option("--profile", "Show the time of each operator and each kind.")
    ] = False,
    trace: Annotated[str | None, Option("--trace FILE", "Write a timeline for Perfetto.")] = None,
    baseline: Annotated[
        str | None, Option("--baseline FILE", "Exit 1 if slower than this --json result.")
    ] = None,
    max_slowdown: Annotated[
        int, Option("--max-slowdown PERCENT", "What --baseline lets pass.", minimum=0)
    ] = 15,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    shape: Annotated[
        list[str] | None,
        Option(
            "--shape S",
            "Sizes or ranges: batch=4, sequence=4..128, x=1,3,96..480:32,?. May be repeated.",
            keyword="shapes",
        ),
    ] = None,
    carry: options.Carry = None,
    seed: options.Seed = 0,
    padding: options.Padding = False,
    images: options.Images,
    signature: options.Signature = None,
    backend: Annotated[
        str,
        Option(
            "--backend B",
            "cpu, cl, ref or a runtime, or several side by side: cpu,litert.",
            choices=options.ALL_BACKENDS,
        ),
    ] = "cpu",
    hardware: options.Hardware,
    lenient: options.Lenient = False,
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Time a model, on made-up inputs if none are given.

    --backend cpu,cl measures several side by side, provided that their outputs agree.
    With a range in --shape, each call has other sizes.
    With --carry, it times a decoder's prompt and tokens, or a streaming model's steps.
    """
    from nnkit.analysis.bench.agreement import rounds_to_integers
    from nnkit.analysis.bench.baseline import Baseline, fingerprint, machine
    from nnkit.analysis.bench.benchmark import Benchmark
    from nnkit.analysis.bench.race import open_all
    from nnkit.commands import stdio
    from nnkit.commands.bench.choose_workload import choose_workload
    from nnkit.commands.run.report import named_arrays
    from nnkit.formats.load import load
    from nnkit.formats.signatures import with_signature
    from nnkit.runtime.open_device import session_options
    from nnkit.runtime.runnable import require_runnable_on
    from nnkit.runtime.session import Session

    listed = [name.strip() for name in backend.split(",")]
    backends = session_options(listed, **hardware.keywords())
    if len(backends) == 1:
        reason = "one backend's outputs are compared with no others"
        note_no_effect(reason, atol=atol is not None, rtol=rtol is not None)
    runtimes = [name for name in backends if name in EXTERNAL_BACKENDS]
    if len(runtimes) == len(backends):
        reason = "only nnkit's own backends record their operators"
        note_no_effect(reason, profile=profile, trace=trace is not None)
        trace = None
    if baseline is None:
        note_no_effect("there is no --baseline", max_slowdown=is_given("max_slowdown"))
    arguments = inputs.arguments()
    stdio.check_standard_input([model_path], arguments)
    pixels = images.pixels()
    earlier = None if baseline is None else Baseline(Path(baseline), [*backends])
    start = time.perf_counter()
    model = with_signature(load(model_path), signature)
    read_seconds = time.perf_counter() - start

    require_runnable_on(model, backends, lenient)
    may_drift = bool(runtimes) and rounds_to_integers(model)
    is_default = atol is None and rtol is None
    model, workload, files = choose_workload(
        model,
        arguments,
        shape or (),
        carry or (),
        random=random,
        seed=seed,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    if trace is not None:
        _check_trace(trace, model, [*map(Path, filter(None, [model_path, baseline])), *files])
    setting: dict[str, Any] = {"model": model_path, "inputs": workload.shapes, **workload.fields()}
    setting |= {"carry": carry} if carry else {}
    if workload.default_runs:
        setting["call_sizes"] = workload.sizes(warmup, runs or workload.default_runs)
    setting |= {"fingerprint": fingerprint(model), "machine": machine()}
    outputs: dict[str, dict[str, Array]] = {}
    timings: list[Timing] = []
    recorded: dict[str, list[Call]] = {}
    verdicts: dict[str, Verdict] = {}
    # nnkit's own backends share this process, and alone each has its true peak memory.
    for names in [[*backends]] if runtimes else [[name] for name in backends]:
        sessions = {
            name: partial(Session, model, lenient=lenient, carry=carry, **backends[name])
            for name in names
        }
        benchmarks = open_all(
            {name: partial(Benchmark, sessions[name], workload, read_seconds) for name in names}
        )
        for name in names:
            tensors, first = benchmarks[name].output_tensors, benchmarks[name].outputs
            outputs[name] = named_arrays(tensors, first, dequantize=may_drift and is_default)
            _require_agreement(outputs, atol, rtol, may_drift)
        before = {name: earlier.result_for(name, setting) for name in names} if earlier else {}
        measured, judged = _measure(benchmarks, runs, warmup, before, max_slowdown / 100)
        timings += measured.values()
        verdicts |= judged
        if profile or trace is not None:
            own = [name for name in names if name not in runtimes]
            recorded |= {name: benchmarks[name].record(measured[name].runs) for name in own}
        benchmarks.clear()  # so that their memory does not count towards the next one's

    if earlier is not None:
        setting["baseline_differs"] = differences = earlier.differences(setting, timings)
        for difference in differences:
            note(difference)
    if trace is not None:
        _write_trace(Path(trace), model, recorded, workload.varies)
    return _report(
        model, workload, setting, timings, verdicts, recorded if profile else {}, as_json
    )


def _require_agreement(
    outputs: dict[str, dict[str, Array]], atol: float | None, rtol: float | None, may_drift: bool
) -> None:
    """Raise unless the latest backend's outputs match the first's, as times mean nothing else."""
    from nnkit.analysis.bench.agreement import disagreement

    first, *others = outputs
    for backend in others[-1:]:
        if found := disagreement(outputs[backend], outputs[first], atol, rtol, may_drift):
            name, summary = found
            message = f"{backend} and {first} disagree on output {quote(name)}"
            hint = "allow more with --atol or --rtol, or time each backend alone"
            raise Error.of("outputs-differ", message, hint, [summary])


def _measure(
    benchmarks: dict[str, Benchmark],
    runs: int | None,
    warmup: int,
    before: dict[str, Earlier | None],
    allowed: float,
) -> tuple[dict[str, Timing], dict[str, Verdict]]:
    from nnkit.analysis.bench.baseline import judge
    from nnkit.analysis.bench.race import race

    timings: dict[str, Timing] = {}
    verdicts: dict[str, Verdict] = {}
    for _ in range(ATTEMPTS):
        for name, timing in race(benchmarks, runs, warmup).items():
            if name in verdicts and verdicts[name].verdict != "slower":
                continue
            timings[name] = timing
            if earlier := before.get(name):
                verdicts[name] = judge(timing, earlier, allowed)
        if not any(each.verdict == "slower" for each in verdicts.values()):
            break
    return timings, verdicts


def _check_trace(target: str, model: Model, inputs: list[Path]) -> None:
    """Check where the trace goes before the model runs, so that no work is wasted."""
    from nnkit.conversion.output import files_of
    from nnkit.support.files import refuse_overwrite

    path = Path(target)
    if target == "-" or path.is_dir():
        raise UsageError.of("usage", "--trace takes the name of a file, such as trace.json")
    refuse_overwrite([path], [*inputs, *files_of(model)])


def _write_trace(
    path: Path, model: Model, recorded: dict[str, list[Call]], sizes_vary: bool
) -> None:
    import json

    from nnkit.analysis.bench.chrome_trace import trace
    from nnkit.support.files import output_file

    with output_file(path) as file:
        file.write(json.dumps(trace(model, recorded, sizes_vary)).encode())
    note(f"wrote {quote(path)}; open it at https://ui.perfetto.dev")


def _report(
    model: Model,
    workload: Workload,
    setting: dict[str, Any],
    timings: list[Timing],
    verdicts: dict[str, Verdict],
    recorded: dict[str, list[Call]],
    as_json: bool,
) -> int:
    from nnkit.analysis.bench.baseline import PromptVerdict
    from nnkit.analysis.bench.profile import profile
    from nnkit.commands.bench.report import duration, show_profile, show_setting, show_timings

    medians = {timing.backend: None if workload.varies else timing.median_ms for timing in timings}
    profiles = {name: profile(model, calls, medians[name]) for name, calls in recorded.items()}
    slower = {backend: found for backend, found in verdicts.items() if found.verdict == "slower"}
    if as_json:
        results = {timing.backend: asdict(timing) for timing in timings}
        for backend, found in profiles.items():
            results[backend]["profile"] = found
        for backend, verdict in verdicts.items():
            results[backend]["baseline"] = vars(verdict)
        terminal.write_json(not slower, **setting, results=[*results.values()])
    else:
        show_setting(setting, workload)
        show_timings(timings, verdicts, is_carried="carry" in setting)
        for backend, found in profiles.items():
            show_profile(backend, found)
    sys.stdout.flush()
    for backend, verdict in slower.items():
        subject = f"{backend}'s prompt" if isinstance(verdict, PromptVerdict) else backend
        message = f"{subject} takes {verdict.ratio:.2f} times as long as in the baseline"
        detail = f"a median of up to {duration(verdict.limit_ms)} would pass"
        hint = join_hints(
            advise("profile", "find the cause with {}"),
            "allow more with --max-slowdown",
            separator=", or ",
        )
        terminal.show_fault(Fault("slower", message, hint, details=(detail,)), to=sys.stderr)
    return Error.exit_code if slower else 0
