"""The C kernels on Arm, and on more threads than this machine may have."""

import numpy as np
import pytest
from helpers.arm import PROCESSORS, emulated_arm
from helpers.case import assert_same
from helpers.models.kernel_samples import samples

import nnkit
from nnkit.kernels import launch

SAMPLES = samples()


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("architecture", PROCESSORS)
def test_arm(monkeypatch, architecture, name):
    with emulated_arm(monkeypatch, architecture, threads=3) as arm:
        outputs = SAMPLES[name].run("cpu")
    assert arm.entries, "no kernel ran on Arm"
    assert (arm.target.lanes, arm.target.registers) == (4, 32)
    assert_same(outputs, SAMPLES[name].run("ref"))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_thread_count_changes_no_bit(monkeypatch, name):
    monkeypatch.setattr(launch, "MIN_TASK_WORK", 1)  # so that tiny sizes make many tasks
    model, inputs = SAMPLES[name].load(), SAMPLES[name].inputs
    alone = nnkit.Session(model, threads=1).run(inputs)
    assert_same(alone, SAMPLES[name].run("ref"))
    for threads in (3, 8, 33):
        session = nnkit.Session(model, threads=threads)
        assert session.threads == threads
        for found, expected in zip(session.run(inputs), alone, strict=True):
            np.testing.assert_array_equal(found, expected, f"on {threads} threads")
