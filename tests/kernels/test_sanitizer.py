"""The C kernels under AddressSanitizer. See helpers/sanitized.py."""

import os
import subprocess
import sys

import pytest
from helpers.cli import ROOT, require_program
from helpers.models import dynamic_samples


def sanitized(*arguments):
    require_program("gcc")
    path = os.pathsep.join(map(str, [ROOT / "tests", ROOT]))
    return subprocess.run(
        [sys.executable, "-m", "helpers.sanitized", *arguments],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )


def test_every_kernel_stays_in_its_buffers():
    done = sanitized()
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"convolution", "gather", "matmul"} <= set(done.stdout.splitlines()[-1].split())


def test_a_plan_stays_in_its_buffers_at_every_size_that_it_serves():
    names = [f"dynamic {name}" for name in dynamic_samples.samples()]
    done = sanitized("--resize", *names)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"attention", "convolution", "matmul"} <= set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("fault", "words"),
    [("load", "READ of size"), ("store", "WRITE of size"), ("slack", "stored into the slack")],
)
def test_a_planted_overrun_is_found(fault, words):
    done = sanitized("gather", "--plant", fault)
    assert done.returncode != 0
    assert words in done.stderr
