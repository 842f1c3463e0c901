"""Every OpenCL kernel body under oclgrind, which finds overruns and races. See kit/simulated.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nnkit.kernels.program import SOURCES

TESTS = Path(__file__).parent


@pytest.fixture
def simulate(tmp_path):
    """oclgrind exits with 0 whatever it finds, so its log is part of the result."""
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("oclgrind is not installed")

    def run(*arguments):
        log, path = tmp_path / "log", os.pathsep.join(map(str, [TESTS, TESTS.parent]))
        line = ["oclgrind", "--data-races", "--compute-units", "3", "--log", log]
        line += ["--build-options", "-Drestrict="]  # it cannot run what clang makes of `restrict`
        done = subprocess.run(
            [*line, sys.executable, "-m", "kit.simulated", *arguments],
            env={**os.environ, "PYTHONPATH": path, "PYOPENCL_NO_CACHE": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        return done, log.read_text() if log.exists() else ""

    return run


@pytest.mark.parametrize(("kind", "lanes"), [("gpu", "4"), ("cpu", "16")])
def test_every_kernel_is_clean(simulate, kind, lanes):
    done, log = simulate(kind, lanes)
    assert not log
    assert done.returncode == 0, done.stdout + done.stderr
    ran = done.stdout.splitlines()[-1].split()
    assert ran == sorted(path.stem for path in SOURCES.glob("*.cl")), "add to kit/kernel_samples.py"


@pytest.mark.parametrize(("fault", "words"), [("overrun", "Invalid write"), ("race", "data race")])
def test_oclgrind_finds_a_planted_fault(simulate, fault, words):
    _, log = simulate("gpu", "4", "gather", "--plant", fault)
    assert words in log


def test_a_store_into_the_slack_is_found(simulate):
    done, log = simulate("gpu", "4", "gather", "--plant", "slack")
    assert not log
    assert "stored into the slack" in done.stderr
