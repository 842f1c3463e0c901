import os
import platform
import sys
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

# Compiled kernels are kept between test runs, apart from the user's own.
CACHES = Path(__file__).parents[1] / ".pytest_cache"
os.environ.setdefault("NNKIT_CACHE_DIR", str(CACHES / "nnkit"))
os.environ.setdefault("POCL_CACHE_DIR", str(CACHES / "pocl"))

MIN_ON_CL, MAX_ON_CL = 4, 80  # of one test's variants

pytest.register_assert_rewrite("helpers")


@pytest.hookimpl(trylast=True)  # after -k, so that a few chosen tests all run
def pytest_collection_modifyitems(config, items):
    """Keep a fixed third of each test's variants on `cl`, unless NNKIT_TEST_ALL_CASES is 1.

    `cl` runs the kernel bodies that `cpu` does, and its compiler is the slowest part of the suite.
    """
    if os.environ.get("NNKIT_TEST_ALL_CASES") == "1":
        return
    variants, dropped = defaultdict(list), set()
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if given.get("backend", given.get("compiled_backend")) == "cl":
            variants[item.function].append(item)
    for own in variants.values():
        own.sort(key=lambda item: zlib.crc32(item.name.encode()))
        dropped.update(own[min(max(len(own) // 3, MIN_ON_CL), MAX_ON_CL) :])
    config.hook.pytest_deselected(items=[*dropped])
    items[:] = [item for item in items if item not in dropped]


def pytest_collectstart(collector):
    """Give each test file its own seed, for the data that it makes as it is imported."""
    from helpers.case import seed

    seed(collector.name)


@pytest.fixture(autouse=True)
def own_seed(request):
    """Give each test its own seed, so that its data does not depend on what ran before it."""
    from helpers.case import seed

    seed(request.node.name)


@pytest.fixture(scope="session")
def opencl():
    """Where PoCL has a wheel, a missing device is a failure and not a reason to skip."""
    from nnkit.kernels.opencl.discovery import find_devices

    if not find_devices():
        has_wheel = (sys.platform, platform.machine()) == ("linux", "x86_64")
        (pytest.fail if has_wheel else pytest.skip)("no OpenCL device: install the pocl extra")


@pytest.fixture
def gpu_schedules(opencl, monkeypatch):
    """The backend cl takes the GPU's kernels, whatever its device."""
    monkeypatch.setenv("NNKIT_CL_SCHEDULES", "gpu")


@pytest.fixture(autouse=True)
def unlinked(monkeypatch):
    """Linking a long OpenCL plan takes seconds, and serves one test. test_opencl.py does it."""
    from nnkit.kernels.opencl import pocl_link

    monkeypatch.setattr(pocl_link, "MIN_CHAINED", sys.maxsize)


@pytest.fixture(autouse=True)
def no_safety_net(monkeypatch):
    """A rule that fails on a dynamic size must fail the test, not give a plan of fixed sizes."""
    from nnkit.runtime import planner

    monkeypatch.setattr(planner, "PINS_AFTER_A_BUG", False)


def _backend(request):
    if request.param == "cl":
        request.getfixturevalue("opencl")
    return request.param


@pytest.fixture(params=["ref", "cpu", "cl"])
def backend(request):
    return _backend(request)


@pytest.fixture(params=["cpu", "cl"])
def compiled_backend(request):
    return _backend(request)


@pytest.fixture
def saved(tmp_path):
    """Writes a model (a Case, a ModelProto or bytes) or an array, and returns its path."""
    import numpy as np

    def save(content, name=None):
        is_array = isinstance(content, np.ndarray)
        path = tmp_path / (name or f"file{len(list(tmp_path.iterdir()))}{'.npy' * is_array}")
        if is_array:
            np.save(path, content)
        else:
            data = getattr(content, "model", content)
            path.write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
        return path

    return save


@pytest.fixture
def plans_made(monkeypatch):
    """A list that gets each plan that the compiler makes."""
    from nnkit.runtime import planner

    plans, real = [], planner.build_plan

    def build_plan(*given):
        plan, constants = real(*given)
        plans.append(plan)
        return plan, constants

    monkeypatch.setattr(planner, "build_plan", build_plan)
    return plans
