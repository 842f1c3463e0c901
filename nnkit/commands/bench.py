"""nnkit bench"""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nnkit.commands import options, terminal
from nnkit.support.errors import Error
from nnkit.support.text import byte_size, listing, quote

if TYPE_CHECKING:
    from nnkit.analysis.benchmark import Timing
    from nnkit.graph.model import Model

EXAMPLES = options.examples(
    "bench model.onnx",
    "bench model.onnx x.npy --backend cpu,cl",
    "bench model.tflite --shape batch=8 --threads 1 --runs 200 --json",
)


def command(
    model_path: options.ModelPath,
    inputs: options.Inputs = None,
    more_inputs: options.MoreInputs = None,
    random: options.Random = False,
    runs: Annotated[
        int | None,
        Option("--runs", min=1, metavar="N", help="Timed runs. By default, a second's worth."),
    ] = None,
    warmup: Annotated[
        int, Option("--warmup", min=0, metavar="N", help="Untimed runs after the first.")
    ] = 3,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    shape: options.Shapes = None,
    seed: options.Seed = 0,
    padding: options.Padding = False,
    signature: options.Signature = None,
    backend: options.Backend = "cpu",
    device: options.Device = None,
    threads: options.Threads = None,
    no_fallback: options.NoFallback = False,
    lenient: options.Lenient = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> int:
    """Time a model, on made-up inputs if none are given.

    --backend cpu,cl measures several side by side, provided that their outputs agree.
    """
    from nnkit.analysis.benchmark import measure
    from nnkit.commands import feeding
    from nnkit.formats.load import load
    from nnkit.formats.signatures import with_signature
    from nnkit.runtime.backends import check_choice
    from nnkit.runtime.session import Session
    from nnkit.validation.validate import check

    backends = {name.strip(): device for name in backend.split(",")}
    backends = {name: None if name != "cl" and "cl" in backends else device for name in backends}
    for name, chosen in backends.items():
        check_choice(name, chosen, threads)
    start = time.perf_counter()
    model = with_signature(load(model_path), signature)
    read_seconds = time.perf_counter() - start
    check(model, lenient=lenient).require_runnable()
    arguments = [*(inputs or ()), *(more_inputs or ())]
    given = feeding.gather(arguments, model.inputs, model.inputs_by_name(), "input")
    random_seed = seed if random or not arguments else None
    values = feeding.call_inputs(
        model, given, shape, random_seed=random_seed, padding=padding, lenient=lenient
    )
    session = partial(Session, model, threads=threads, fallback=not no_fallback, lenient=lenient)
    measured = [
        measure(partial(session, name, device=chosen), values, runs, warmup, read_seconds)
        for name, chosen in backends.items()
    ]
    _require_agreement(model, measured, atol, rtol)
    timings = [timing for timing, _ in measured]
    shapes = {
        x.name: v.shape for x, v in zip(model.inputs, values, strict=True) if hasattr(v, "shape")
    }
    if as_json:
        terminal.write_json(
            True, model=model_path, inputs=shapes, results=[vars(t) for t in timings]
        )
    else:
        terminal.write(", ".join([model_path, *(f"{n} {listing(s)}" for n, s in shapes.items())]))
        columns = [_figures(timing) for timing in timings]
        rows = ([label, *(column[label] for column in columns)] for label in columns[0])
        terminal.table(rows, ["backend", *backends])
    return 0


def _require_agreement(
    model: Model, measured: list[tuple[Timing, list[Any]]], atol: float | None, rtol: float | None
) -> None:
    """Times mean nothing unless every backend computed the same thing."""
    from nnkit.analysis.differences import compare_arrays, scaled_tolerance
    from nnkit.commands.results import named_arrays

    (first, expected), *others = ((t.backend, named_arrays(model.outputs, y)) for t, y in measured)
    for backend, found in others:
        for name, wanted in expected.items():
            allowed = scaled_tolerance(wanted) if atol is None else atol
            if not (difference := compare_arrays(found[name], wanted, allowed, rtol)).ok:
                message = f"{backend} and {first} disagree on output {quote(name)}"
                hint = "allow more with --atol or --rtol, or time each backend alone"
                raise Error.of("outputs-differ", message, hint, [difference.summary])


def _figures(timing: Timing) -> dict[str, str]:
    def duration(ms: float) -> str:
        return f"{ms:.3f} ms" if ms < 10 else f"{ms:.1f} ms" if ms < 10_000 else f"{ms / 1e3:.1f} s"

    return {
        "device": timing.device,
        "threads": str(timing.threads),
        "runs": f"{timing.runs:,} after {timing.warmup} to warm up",
        "min": duration(timing.min_ms),
        "median": duration(timing.median_ms),
        "p90": duration(timing.p90_ms),
        "p99": duration(timing.p99_ms),
        "throughput": f"{timing.throughput:,.1f} runs/s",
        "load": duration(timing.load_ms),
        "first run": duration(timing.first_run_ms),
        "peak memory": byte_size(timing.peak_memory_bytes) if timing.peak_memory_bytes else "-",
    }
