"""The limits on cores and memory, read from made-up /proc and /sys trees."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers.cli import DIGITS, nnkit_command
from helpers.models.onnx_nets import onnx_op

import nnkit
from nnkit.support import host
from nnkit.support.host import macos

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

MB = 1_000_000
V2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
24 1 8:1 / / rw - ext4 /dev/sda1 rw
31 25 0:27 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
34 25 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""
IN_V1 = "5:cpuset:/\n4:memory:{group}\n3:cpu,cpuacct:{group}\n0::/"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """The cores and bytes that a process with 16 CPUs may use, given files of /sys/fs/cgroup."""

    def find(groups="", mounts="", files=None, siblings=(), capacities=(), affinity=range(16)):
        tree = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
        tree |= {f"sys/fs/cgroup/{name}": text for name, text in (files or {}).items()}
        for cpu, text in enumerate(siblings):
            tree[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = text
        for cpu, capacity in enumerate(capacities):
            tree[f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity"] = capacity
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr("nnkit.support.host.linux.ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinity))
        monkeypatch.setattr(os, "sysconf", lambda name: 1000 if "SIZE" in name else 900_000)
        host._installed_memory.cache_clear()
        return host.usable_cores(), host.usable_memory()

    yield find
    host._installed_memory.cache_clear()


def test_no_limits(limits):
    assert limits() == (16, 900 * MB)
    assert limits("0::/", V2, {"cpu.max": "max 100000", "memory.max": "max"}) == (16, 900 * MB)
    assert limits("nonsense", "more - cgroup2", {"cpu.max": "1 0"}) == (16, 900 * MB)


def test_a_container_of_version_2(limits):
    files = {"cpu.max": "250000 100000", "memory.max": 300 * MB}
    assert limits("0::/", V2, files) == (3, 300 * MB)
    assert limits("0::/", V2, files, affinity=[4, 9]) == (2, 300 * MB)
    assert limits("0::/../outside", V2, files) == (3, 300 * MB)
    assert limits("0::/", V2, {"cpu.max": "1000 100000"})[0] == 1


def test_the_tightest_ancestor_counts(limits):
    files = {
        "jobs/cpu.max": "400000 100000",
        "jobs/memory.max": 800 * MB,
        "jobs/7:a/cpu.max": "max 100000",
        "jobs/7:a/memory.max": 200 * MB,
        "jobs/7:a/step/cpu.max": "800000 100000",
        "jobs/8/cpu.max": "100000 100000",
        "jobs/8/memory.max": 100 * MB,
    }
    assert limits("0::/jobs/7:a/step", V2, files) == (4, 200 * MB)


@pytest.mark.parametrize(("top", "folder"), [("/", "docker/abc/"), ("/docker/abc", "")])
def test_version_1_from_the_host_and_from_a_container(limits, top, folder):
    files = {
        f"cpu,cpuacct/{folder}cpu.cfs_quota_us": 300_000,
        f"cpu,cpuacct/{folder}cpu.cfs_period_us": 50_000,
        f"cpu,cpuacct/{folder}inner/cpu.cfs_quota_us": -1,
        f"cpu,cpuacct/{folder}inner/cpu.cfs_period_us": 100_000,
        f"memory/{folder}memory.limit_in_bytes": 9223372036854771712,
        f"memory/{folder}inner/memory.limit_in_bytes": 500 * MB,
    }
    groups = IN_V1.format(group="/docker/abc/inner")
    assert limits(groups, V1.format(top=top), files) == (6, 500 * MB)


def test_hyper_threads_count_once(limits):
    siblings = ["0,4", "1,5", "2", "3", "0,4", "1,5"]
    assert limits(siblings=siblings, affinity=range(6))[0] == 4
    assert limits(siblings=siblings, affinity=[0, 4])[0] == 1
    assert limits(siblings=siblings, affinity=[0, 5])[0] == 2


def test_little_cores_count_only_when_there_are_no_others(limits):
    capacities = [397] * 4 + [820] * 3 + [1024]
    assert limits(capacities=capacities, affinity=range(8))[0] == 4
    assert limits(capacities=capacities, affinity=range(3))[0] == 3


def test_an_arm_processor_is_known_by_its_numbers_and_features(limits, tmp_path):
    def described(features, speed):
        lines = f"BogoMIPS\t: {speed}", f"Features\t: {features}", "CPU implementer\t: 0x41"
        (tmp_path / "proc/cpuinfo").write_text("\n".join([*lines, "CPU part\t: 0xd0b"]))
        return host.system.processor_identity()

    limits()
    assert described("asimd", 50) == described("asimd", 108) != described("asimd asimddp", 50)
    assert host.system.processor_name().endswith("(implementer 0x41, part 0xd0b)")


def test_macos_counts_performance_cores(monkeypatch):
    values = {"hw.physicalcpu": b"\x0a\0\0\0", "machdep.cpu.brand_string": b"Apple M1 Pro\0"}
    monkeypatch.setattr(macos, "_sysctl", lambda name: values.get(name, b""))
    assert (macos.MacOS().cores(), macos.MacOS().processor_name()) == (10, "Apple M1 Pro")
    values["hw.perflevel0.physicalcpu"] = b"\x08\0\0\0"
    assert macos.MacOS().cores() == 8


def test_what_is_held_already_counts(limits, tmp_path):
    limits()
    (tmp_path / "proc/self/statm").write_text("990000 800000 200000 1 0 1 0")
    host.require_more_memory(300 * MB, "a tensor")
    with pytest.raises(nnkit.Unsupported, match=r"with the 600\.0 MB in use, needs 901\.0 MB"):
        host.require_more_memory(301 * MB, "a tensor")


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_the_command_line_honours_ulimit(saved, flag):
    model = saved(onnx_op("ConstantOfShape", np.array([1])))
    script = f'ulimit {flag} 2000000 && exec "$@"'
    line = ["sh", "-c", script, "-", sys.executable, "-m", "nnkit", "run", model, "[750000000]"]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(line, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 3
    assert "error[memory]" in done.stderr
    assert "2.0 GB" in done.stderr


def test_the_command_line_honours_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        result = nnkit_command("bench", DIGITS, "--runs", 1, "--json")
    finally:
        os.sched_setaffinity(0, allowed)
    assert result.json["results"][0]["threads"] == 1
