"""Every OpenCL kernel body under oclgrind, which finds overruns and races.

See helpers/simulated.py.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nnkit.kernels.codegen import SOURCES

TESTS = Path(__file__).parents[1]


@pytest.fixture
def simulate(tmp_path):
    """oclgrind exits with 0 whatever it finds, so its log is part of the result."""
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("oclgrind is not installed")

    def run(*arguments, limits=()):
        log, path = tmp_path / "log", os.pathsep.join(map(str, [TESTS, TESTS.parent]))
        line = ["oclgrind", "--data-races", "--compute-units", "3", "--log", log]
        line += ["--build-options", "-Drestrict="]  # it cannot run what clang makes of `restrict`
        line += limits
        done = subprocess.run(
            [*line, sys.executable, "-m", "helpers.simulated", *arguments],
            env={**os.environ, "PYTHONPATH": path, "PYOPENCL_NO_CACHE": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        return done, log.read_text() if log.exists() else ""

    return run


def cleanly_run(done, log):
    """The names of the kernels."""
    assert not log
    assert done.returncode == 0, done.stdout + done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_every_cpu_kernel_is_clean(simulate):
    ran = cleanly_run(*simulate("cpu", "--lanes", "16"))
    only_in_c = {"split_digits", "digit_matmul"}  # no OpenCL device gets the 8-bit dot product
    bodies = {path.stem for path in SOURCES.glob("cpu/*.cl")}
    assert ran == bodies - only_in_c, "add to nnkit/analysis/kernel_test/cpu_samples.py"


def test_every_gpu_kernel_is_clean(simulate):
    bodies = {f"gpu/{path.stem}" for path in SOURCES.glob("gpu/*.cl")}
    ran = cleanly_run(*simulate("gpu"))
    assert ran >= bodies, "add to nnkit/analysis/kernel_test/gpu_samples.py"
    assert ran >= {"non_zero", "roi_align"}  # some that a GPU borrows from the CPU


@pytest.mark.parametrize("limit", [("--max-wgsize", "24"), ("--local-mem-size", "1500")])
def test_gpu_kernels_shrink_to_a_devices_limits(simulate, limit):
    names = "transpose", "convolution", "softmax, apart", "extremum", "attention, one query"
    assert len(cleanly_run(*simulate("gpu", *names, limits=limit))) >= len(names)


@pytest.mark.parametrize(("fault", "words"), [("overrun", "Invalid write"), ("race", "data race")])
def test_oclgrind_finds_a_planted_fault(simulate, fault, words):
    _, log = simulate("gpu", "gather", "--plant", fault)
    assert words in log


def test_a_store_into_the_slack_is_found(simulate):
    done, log = simulate("gpu", "gather", "--plant", "slack")
    assert not log
    assert "stored into the slack" in done.stderr
