"""Run samples on one device, in a process that a driver may crash or hang."""

import faulthandler
import json
import sys
from dataclasses import asdict

import numpy as np

from nnkit.analysis.compare.tolerance import compare_arrays
from nnkit.analysis.kernel_test.cpu_samples import cpu_samples
from nnkit.analysis.kernel_test.gpu_samples import gpu_samples
from nnkit.analysis.kernel_test.result import SampleResult
from nnkit.analysis.kernel_test.sample import Sample
from nnkit.graph.dtypes import Array
from nnkit.graph.timeline import recording
from nnkit.kernels.opencl.worker import reply
from nnkit.runtime.session import Session
from nnkit.support.errors import Error
from nnkit.support.log import holding

TOLERANCE = {"float16": 1e-3, "float32": 1e-4}  # of the largest magnitude; integers are exact


def samples_for(gpu_schedules: bool) -> dict[str, Sample]:
    return gpu_samples() if gpu_schedules else cpu_samples()


def serve() -> None:
    """The subprocess's main function. It replies with a `SampleResult` for each sample."""
    request = json.load(sys.stdin)
    samples = samples_for(request["gpu_schedules"])
    for name in request["names"]:
        # This timer needs neither signals nor the GIL, which a driver that hangs may be holding.
        faulthandler.dump_traceback_later(request["seconds"], exit=True)
        reply(asdict(run_sample(name, samples[name], request["backend"], request["device"])))


def run_sample(name: str, sample: Sample, backend: str, device: int | None) -> SampleResult:
    """Run it as a user would, and once more as a profile does, which names its kernels."""
    expected = Session(sample.model, "ref").run(sample.inputs)
    try:
        with holding():
            session = Session(sample.model, backend, device=device, fallback=False)
            calls = [session.run(sample.inputs)]
            with recording() as events:
                calls.append(session.run(sample.inputs))
    except Error as error:
        return SampleResult(
            name, "; ".join([error.faults[0].message, *error.faults[0].details]), []
        )
    problems = (_difference(*pair) for call in calls for pair in zip(call, expected, strict=True))
    kernels = {event.launch.kernel.name for event in events if event.kind == "kernel"}
    return SampleResult(name, next(filter(None, problems), ""), sorted(kernels))


def _difference(found: Array, expected: Array) -> str:
    atol = 0.0
    if share := TOLERANCE.get(expected.dtype.name):
        atol = share * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    difference = compare_arrays(found, expected, atol, rtol=0)
    return "" if difference.ok else difference.summary
