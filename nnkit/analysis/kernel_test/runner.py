"""Run all the samples on a device, and go on where its driver crashes or hangs."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from subprocess import TimeoutExpired

from nnkit.analysis.kernel_test import worker
from nnkit.analysis.kernel_test.result import DeviceTest, SampleResult
from nnkit.kernels.cpu.cc import find_compiler
from nnkit.kernels.opencl.choice import TRUST_VARIABLE
from nnkit.kernels.opencl.discovery import FoundDevice
from nnkit.kernels.opencl.probe import verdict
from nnkit.kernels.opencl.worker import command_line, replies
from nnkit.support.errors import Unsupported
from nnkit.support.progress import progress
from nnkit.support.subprocesses import TIMEOUT_VARIABLE, ending, last_lines, run_child, time_limit

SAMPLES_PER_PROCESS = 10  # few enough for the progress to move
START_SECONDS = 120  # for the imports, and for the driver to start and to end
MAX_HANGS = 3  # after which the other samples are not tried
_TIMED_OUT = "Timeout ("  # what `faulthandler` prints


@dataclass(frozen=True)
class _Subject:
    """What is tested. The worker's request has these fields."""

    backend: str
    device: int | None
    gpu_schedules: bool
    seconds: float  # for each sample


def check_cpu() -> DeviceTest | None:
    """Test the C kernels, if there is a compiler."""
    if (compiler := find_compiler()) is None or not compiler.is_installed:
        return None
    version = re.findall(r'#define __VERSION__ "(.*)"', compiler.macros)
    samples = _run_samples("cpu", None, gpu_schedules=False)
    ok = not any(sample.problem for sample in samples)
    return DeviceTest(ok, ", ".join([" ".join(compiler.command), *version]), [], samples)


def check_opencl(device: FoundDevice) -> DeviceTest:
    """Repeat the device's trial, and test the kernels that it would be given."""
    driver = f"{device.platform}, {device.version}"
    try:
        found = verdict(device, afresh=True)
    except Unsupported as error:
        return DeviceTest(False, driver, [error.faults[0].message, *error.faults[0].details], [])
    samples = _run_samples("cl", device.index, found.gpu_schedules)
    ok = found.usable and not any(sample.problem for sample in samples)
    return DeviceTest(ok, driver, found.failures, samples)


def _run_samples(backend: str, device: int | None, gpu_schedules: bool) -> list[SampleResult]:
    """A result for each sample of these schedules."""
    subject = _Subject(backend, device, gpu_schedules, time_limit())
    names, hangs = [*worker.samples_for(gpu_schedules)], 0
    results: list[SampleResult] = []
    with progress(f"testing {backend}{'' if device is None else f' {device}'}", len(names)) as step:
        while (waiting := names[len(results) :]) and hangs < MAX_HANGS:
            some, has_hung = _in_subprocess(subject, waiting[:SAMPLES_PER_PROCESS])
            hangs += has_hung
            for result in some:
                results.append(result)
                step()
    return results + [SampleResult(name, f"not run, after {hangs} hangs", []) for name in waiting]


def _in_subprocess(subject: _Subject, names: list[str]) -> tuple[list[SampleResult], bool]:
    """The results up to the sample that ended the process, if one did, and whether that hung."""
    request = json.dumps({**vars(subject), "names": names})
    env = {**os.environ, TRUST_VARIABLE: "1"}  # a refused device's results belong in a report too
    limit, results = START_SECONDS + len(names) * subject.seconds, []
    with suppress(TimeoutExpired):
        done = run_child(command_line(worker.serve), request, env=env, timeout=limit)
        results = [SampleResult(**fields) for fields in replies(done.stdout)]
        if len(results) == len(names):
            return results, False
        if _TIMED_OUT not in done.stderr:
            words = [f"the process {ending(done.returncode)}", *last_lines(done.stderr)[-2:]]
            return [*results, SampleResult(names[len(results)], "; ".join(words), [])], False
    problem = f"it hung, or needs more than the {subject.seconds:g} s of {TIMEOUT_VARIABLE}"
    return [*results, SampleResult(names[len(results)], problem, [])], True
