"""`nnkit bench`: time a model on one backend or several."""

import sys
from typing import Annotated

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Option
from nnkit.commands.stdio import check_standard_input
from nnkit.support.errors import Error

EXAMPLES = [
    "bench model.onnx",
    "bench model.onnx x.npy --backend cpu,cl",
    "bench model.tflite --backend cpu,litert",
    "bench model.tflite --shape batch=8 --threads 1 --runs 200",
    "bench encoder.onnx --shape sequence=4..128",
    "bench decoder.onnx --carry 'present.*=past_key_values.*' --shape sequence=32 --runs 500",
    "bench model.onnx --profile --trace trace.json",
    "bench model.onnx --backend cl --tune",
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
    tune: Annotated[
        bool, Option("--tune", "First find the GPU's fastest tiles, and keep them in the cache.")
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
    from nnkit.analysis.bench.bench import bench
    from nnkit.commands.bench.report import show_benchmark, slowdown_fault

    arguments = inputs.arguments()
    check_standard_input([model_path], arguments)
    done = bench(
        model_path,
        arguments,
        random=random,
        runs=runs,
        warmup=warmup,
        profile=profile,
        tune=tune,
        trace=trace,
        baseline=baseline,
        max_slowdown=max_slowdown,
        atol=atol,
        rtol=rtol,
        shapes=shape,
        carry=carry,
        seed=seed,
        padding=padding,
        **images._asdict(),
        signature=signature,
        backend=backend,
        **hardware.keywords(),
        lenient=lenient,
        ops=ops,
    )
    if as_json:
        terminal.write_json(**done.as_json())
    else:
        show_benchmark(done)
    sys.stdout.flush()
    for name, verdict in done.slower.items():
        terminal.show_fault(slowdown_fault(name, verdict), to=sys.stderr)
    return 0 if done.ok else Error.exit_code
