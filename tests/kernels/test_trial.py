"""A device's trial, and the choice of a device. PoCL is sound, so the faults here are planted."""

import io
import subprocess
from dataclasses import replace
from unittest import mock

import pytest
from helpers.case import assert_same, data
from helpers.cli import DIGITS, SEVEN, nnkit_command
from helpers.models.kernel_samples import samples
from helpers.models.onnx_nets import onnx_op

import nnkit
from nnkit.kernels.opencl import choice, discovery, known_answers, probe
from nnkit.kernels.opencl.known_answers import Attempt
from nnkit.kernels.opencl.probe import Verdict, try_device, verdict
from nnkit.kernels.opencl.programs import Programs
from nnkit.support.subprocesses import run_child

RUN = ["run", DIGITS, SEVEN, "--backend", "cl"]
SHORT_LOOPS = "long loops: slow_power(3, turns) gave 1, not 2"


@pytest.fixture
def found(opencl):
    return choice.choose_device(None)


@pytest.fixture
def empty_cache(found, monkeypatch, tmp_path):
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path))


def plant(monkeypatch, changes):
    def source(gpu, sound=known_answers.source.__wrapped__):
        text = sound(gpu)
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        return text

    monkeypatch.setattr(known_answers, "source", source)


def only_ask_about(monkeypatch, topic):
    """A shorter kernel is quicker to build."""
    questions = [each for each in known_answers.QUESTIONS if each.topic == topic]
    monkeypatch.setattr(known_answers, "QUESTIONS", questions)


def test_each_planted_fault_is_found_and_nothing_else(found, monkeypatch):
    faults = {
        "turn < exponent": "turn < exponent && turn < 65535",
        "(i64)(i32)a < 0": "(u64)(i32)a < 0",
        "rint(v)": "round(v)",
        "#define WAIT_FOR_GROUP barrier(CLK_LOCAL_MEM_FENCE)": "#define WAIT_FOR_GROUP",
        "atomic_inc(counter)": "*counter",
        "(y != y)": "0",
    }
    plant(monkeypatch, faults)
    attempt = known_answers.ask(discovery.opencl().Context([found.handle]), gpu=True, doubles=True)
    assert [failure.partition(":")[0] for failure in attempt.failures] == [
        "64-bit integers",
        "rounding",
        "NaN and infinity",
        "atomics",
        "local memory and barriers",
        "long loops",
    ]
    assert attempt.failures[0] == "64-bit integers: (i64)(i32)a < 0 gave 0, not 1"


def test_broken_doubles_are_done_without(found, monkeypatch):
    if "cl_khr_fp64" not in found.handle.extensions:
        pytest.skip("the device has no doubles")
    only_ask_about(monkeypatch, "doubles")
    plant(monkeypatch, {"(wide)x + step - step": "(float)(x + step) - step"})
    tried = try_device(found, [False])
    assert (tried.usable, tried.doubles, tried.failed_topics) == (True, False, "doubles")


def test_a_trial_that_builds_nothing_ends_with_the_compilers_words(found, monkeypatch):
    plant(monkeypatch, {"#define LANES 1\n": "#error no such thing\n"})
    monkeypatch.setattr("sys.stdin", io.StringIO("[true]"))
    with pytest.raises(SystemExit, match="no such thing"):
        probe.trial(found.index)


def test_a_cpu_with_broken_vectors_takes_the_gpu_schedules(found, monkeypatch):
    def ask(context, gpu, doubles):
        return Attempt([] if gpu else ["loads: wrong"], same_addresses=True)

    monkeypatch.setattr(known_answers, "ask", ask)
    tried = try_device(found, [False, True])
    assert (tried.usable, tried.gpu_schedules, tried.doubles) == (True, True, True)
    assert (tried.failures, tried.in_place) == (["loads: wrong"], False)
    assert not try_device(found, [False]).usable


def test_a_session_follows_the_verdict(found, monkeypatch):
    detour = Verdict(True, ["doubles: wrong"], gpu_schedules=True, doubles=False)
    for module in ("nnkit.kernels.opencl.device", "nnkit.analysis.devices"):
        monkeypatch.setattr(f"{module}.verdict", lambda _: detour)
    options = []

    def build(self, *arguments, real=Programs._build):
        options.extend([*self._options, *arguments[1]])
        return real(self, *arguments)

    monkeypatch.setattr(Programs, "_build", build)
    case = samples()["broadcast"]
    assert_same(case.run("cl"), case.run("ref"))
    assert {"-DNO_DOUBLES", "-cl-std=CL1.2"} <= set(options)
    assert "works round its faults in doubles" in nnkit_command("devices").out


@pytest.fixture
def bad_gpu(found, monkeypatch, tmp_path):
    """The devices are the real one, and a GPU that fails its trial. Gives the list of them."""
    gpu = replace(found, index=1, name="Voodoo", kind="gpu")
    listed, sound = [replace(found, index=0, kind="cpu"), gpu], verdict(found)
    failed = sound._replace(usable=False, failures=[SHORT_LOOPS])
    for module in (choice, probe):
        monkeypatch.setattr(module, "find_devices", lambda: listed)
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")  # which would be examined again
    monkeypatch.setattr(probe, "_in_subprocess", lambda each, _: failed if each is gpu else sound)
    return listed


def test_a_device_that_fails_is_never_the_default(bad_gpu, found, saved):
    model = saved(onnx_op("Neg", data(5)))
    result = nnkit_command("run", model, "--random", "--backend", "cl", "--json")
    assert (result.code, result.json["device"]) == (0, found.name)
    assert '"Voodoo" fails the test of long loops, so nnkit takes' in result.err
    listed = [x for x in nnkit.devices() if x.backend == "cl"]
    assert [(x.available, x.default) for x in listed] == [(True, True), (False, False)]
    assert "refused, as it fails the test of long loops" in listed[1].details
    assert nnkit.devices(device="gpu") == listed[1:]


def test_a_device_that_fails_is_refused_with_the_reason(bad_gpu):
    for wanted in ("gpu", "1", "voodoo"):
        nnkit_command(*RUN, "--device", wanted).fails(3, "broken-device", SHORT_LOOPS, "--device")
    del bad_gpu[0]
    assert "--device" not in nnkit_command(*RUN).fails(3, SHORT_LOOPS).err
    assert not any(x.default for x in nnkit.devices() if x.backend == "cl")


def test_trust_serves_only_a_named_device_and_warns(bad_gpu, monkeypatch, caplog):
    monkeypatch.setenv("NNKIT_CL_TRUST", "1")
    assert choice.choose_device(None) is bad_gpu[0]
    assert choice.choose_device("gpu") is bad_gpu[1]
    assert "its results may be wrong" in caplog.text


def test_a_verdict_is_kept_for_one_version_of_a_driver(found, empty_cache, monkeypatch, tmp_path):
    trials = mock.Mock(return_value=Verdict(False, [SHORT_LOOPS], False))
    monkeypatch.setattr(probe, "_in_subprocess", trials)
    for _ in range(2):
        assert verdict(found) == trials.return_value
        probe._known.clear()
    assert trials.call_count == 1
    (entry,) = tmp_path.glob("*/*/*")
    entry.write_bytes(entry.read_bytes().replace(b"false", b"true ", 1))
    assert not verdict(found).usable
    verdict(replace(found, version="later"))
    verdict(found, afresh=True)
    assert trials.call_count == 4


def test_without_a_cache_a_process_holds_one_trial(found, monkeypatch, saved):
    trials = mock.Mock(return_value=verdict(found))
    monkeypatch.setattr(probe, "_in_subprocess", trials)
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(saved(b"a file, and no folder")))
    for _ in range(2):
        nnkit.Session(DIGITS, "cl", device=found.index)
    assert trials.call_count == 1


def test_what_a_driver_prints_is_not_taken_for_the_verdict(found, monkeypatch):
    def talkative(*arguments, **options):
        done = run_child(*arguments, **options)
        done.stdout = f"driver 2.1 [1, 2, 3] {done.stdout}goodbye"
        return done

    wanted = verdict(found)
    monkeypatch.setattr(probe, "run_child", talkative)
    assert verdict(found, afresh=True) == wanted


def test_a_trial_that_gives_no_verdict_is_not_remembered(found, empty_cache, monkeypatch, tmp_path):
    silent = subprocess.CompletedProcess([], 0, "driver 2.1", "")
    monkeypatch.setattr(probe, "run_child", mock.Mock(return_value=silent))
    with pytest.raises(nnkit.Unsupported, match="no sound answer"):
        verdict(found)
    assert not [*tmp_path.glob("*/*/*")]


def test_a_driver_that_hangs_is_waited_for_only_once(empty_cache, monkeypatch):
    hang = mock.Mock(side_effect=subprocess.TimeoutExpired([], 1))
    monkeypatch.setattr(probe, "run_child", hang)
    for _ in range(2):
        nnkit_command(*RUN, "--device", 0).fails(3, "answering in time", "devices --test")
    assert hang.call_count == 1
