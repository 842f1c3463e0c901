"""`nnkit devices --test`. Other tests run all its samples, so these run only a few."""

import sys
from dataclasses import replace
from functools import partialmethod

import pytest
from helpers.cli import nnkit_command
from helpers.launches import AVX2
from helpers.models.kernel_samples import samples

import nnkit
from nnkit.analysis.kernel_test import runner, worker
from nnkit.graph.dtypes import UINT8
from nnkit.kernels import codegen
from nnkit.kernels.opencl import device, probe, programs
from nnkit.kernels.opencl.device import OpenClDevice
from nnkit.support.errors import Unsupported

# Stands in for the worker, on a driver that treats each sample as its name says.
BAD_DRIVER = """
import faulthandler, json, os, sys, time
request = json.load(sys.stdin)
for name in request["names"]:
    if name.startswith("hang"):
        faulthandler.dump_traceback_later(request["seconds"], exit=True)
        time.sleep(100)
    if name == "crash":
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(70)
    result = {"name": name, "problem": "it is 127" * (name == "wrong"), "kernels": ["matmul"]}
    print("chatter nnkit replies:", json.dumps(result), flush=True)
"""


class Bound(Exception):
    """Ends a call before any kernel is built."""


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_samples_reach_every_kernel(opencl, monkeypatch, kind):
    reached = set()

    def bind(self, table, blocks):
        reached.update(kernel.name for kernel in table.kernels)
        raise Bound

    def opened(self, *arguments, target, real=OpenClDevice.__init__):
        real(self, *arguments)
        self.target = target if kind == "cpu" else self.target

    tried = probe.Verdict(True, [], gpu_schedules=kind == "gpu")
    monkeypatch.setattr(device, "verdict", lambda _: tried)
    monkeypatch.setattr(OpenClDevice, "bind", bind)
    for name, case in samples(gpu=kind == "gpu").items():
        # Of the kernels for 4-bit weights, two need products of bytes, and one their absence.
        target = replace(AVX2, dot_input=UINT8) if "one row" in name else AVX2
        monkeypatch.setattr(OpenClDevice, "__init__", partialmethod(opened, target=target))
        with pytest.raises(Bound):
            case.run("cl")
    prefix = "gpu/" if kind == "gpu" else ""
    bodies = {prefix + path.stem for path in codegen.SOURCES.glob(f"{kind}/*.cl")}
    assert sorted(bodies - reached) == [], f"add to nnkit/analysis/kernel_test/{kind}_samples.py"


def keep_samples(monkeypatch, *names):
    monkeypatch.setattr(worker, "samples_for", lambda gpu: dict.fromkeys(names))


@pytest.fixture
def no_new_trial(opencl, monkeypatch):
    monkeypatch.setattr(runner, "verdict", lambda found, afresh: probe.verdict(found))


@pytest.fixture
def bad_driver(no_new_trial, monkeypatch):
    monkeypatch.setattr(runner, "command_line", lambda _: [sys.executable, "-S", "-c", BAD_DRIVER])
    monkeypatch.setenv("NNKIT_TIMEOUT", "0.05")


def test_sound_devices_pass(no_new_trial, monkeypatch):
    keep_samples(monkeypatch, "softmax")
    result = nnkit_command("devices", "--test", "--json")
    assert (result.code, result.json["ok"]) == (0, True)
    tested = [entry for entry in result.json["devices"] if entry["test"]]
    assert {entry["backend"] for entry in tested} == {"cpu", "cl"}
    for entry in tested:
        (sample,) = entry["test"]["samples"]
        assert (sample["problem"], sample["kernels"][0].removeprefix("gpu/")) == ("", "softmax")


def test_a_wrong_kernel_is_named(opencl, monkeypatch):
    def source(kernel, language):
        return codegen.source(kernel, language).replace("= x[place *", "= x[(place ^ 1) % 7 *")

    monkeypatch.setenv("NNKIT_CL_SCHEDULES", "cpu")
    monkeypatch.setattr(programs, "source", source)
    monkeypatch.setattr(device, "_open", device._open.__wrapped__)  # whose programs are shared
    result = worker.run_sample("gather", worker.samples_for(False)["gather"], "cl", None)
    assert "values differ" in result.problem
    assert result.kernels == ["gather"]


def test_a_crash_or_a_hang_fails_one_sample(bad_driver, monkeypatch):
    keep_samples(monkeypatch, "first", "crash", "wrong", "hang", "last")
    result = nnkit_command("devices", "--test", "--device", 0)
    assert result.code == 1
    report = " ".join(result.out.split())
    for words in (f"nnkit {nnkit.__version__}", "pyopencl", "driver", "FAILED", "2 of 5 agree"):
        assert words in report
    assert "failed crash: the process exited with 70; out of luck" in report
    assert "failed wrong (matmul): it is 127" in report
    assert "failed hang: it hung" in report


def test_a_driver_that_keeps_hanging_is_given_up(bad_driver, monkeypatch):
    monkeypatch.setattr(runner, "MAX_HANGS", 2)
    keep_samples(monkeypatch, "hang 1", "hang 2", "last")
    (info,) = nnkit.devices(test=True, device=0)
    assert not info.test.ok
    assert info.test.samples[2].problem == "not run, after 2 hangs"


def test_a_failed_trial_fails_the_test(bad_driver, monkeypatch):
    keep_samples(monkeypatch, "first")
    refused = probe.Verdict(False, ["long loops: cut short"], gpu_schedules=False)
    monkeypatch.setattr(runner, "verdict", lambda found, afresh: refused)
    result = nnkit_command("devices", "--test", "--device", 0)
    assert result.code == 1
    assert "long loops: cut short" in result.out and "1 of 1 agree" in result.out

    def crash(found, afresh):
        raise Unsupported.of("broken-device", "it cannot run a simple kernel", "", ["no linker"])

    monkeypatch.setattr(runner, "verdict", crash)
    result = nnkit_command("devices", "--test", "--device", 0)
    assert result.code == 1 and "no linker" in result.out


def test_with_nothing_to_test_nothing_passes(monkeypatch):
    monkeypatch.setattr("pyopencl.get_platforms", list)
    monkeypatch.setenv("CC", "no-such-compiler")
    nnkit_command("devices", "--test").fails(3, "no kernel to test")
