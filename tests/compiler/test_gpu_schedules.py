"""The GPU schedules, forced on whatever OpenCL device there is. test_oclgrind.py has more sizes."""

import shutil
import subprocess
from unittest.mock import Mock

import numpy as np
import pytest
from helpers.case import Const, assert_same, data
from helpers.cli import DIGITS, SEVEN, nnkit_command
from helpers.launches import LARGE_GPU
from helpers.models.kernel_samples import samples
from helpers.models.onnx_nets import onnx_op

import nnkit
from nnkit.compiler.schedule.gpu import matmul, scheduler
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.sizes.env import ShapeEnv
from nnkit.kernels.buffer import View
from nnkit.kernels.codegen import NARROW, source
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.opencl.device import OpenClDevice

SAMPLES = samples(gpu=True)
ONE_FOR_EACH_BODY = [
    "transpose",
    "gather",
    "resample",
    "reduce, apart",
    "extremum",
    "softmax",
    "standardize",
    "convolution, int8",
    "matvec, 4 bits",
    "depthwise",
]


@pytest.mark.parametrize("name", ONE_FOR_EACH_BODY)
def test_a_body_agrees_with_the_reference(gpu_schedules, name):
    assert_same(SAMPLES[name].run("cl"), SAMPLES[name].run("ref"))


def test_the_largest_tile_with_wide_indices(gpu_schedules, monkeypatch):
    monkeypatch.setattr(matmul, "TILES", matmul.TILES[:1])
    monkeypatch.setattr(scheduler, "NARROW_BELOW", 0)
    case = onnx_op("Conv", data(2, 5, 9, 11), Const(data(67, 5, 3, 3)), pads=[1] * 4)
    assert_same(case.run("cl"), case.run("ref"))


@pytest.mark.parametrize("index", [7, -8, 2**32 + 1])
def test_an_index_out_of_range_is_reported_whole(gpu_schedules, index):
    case = SAMPLES["gather"]
    session = nnkit.Session(case.load(), "cl")
    with pytest.raises(nnkit.Error, match=str(index)):
        session.run([case.inputs[0], np.array([0, index, 1])])
    assert_same(session.run(case.inputs), case.run("ref"))


@pytest.mark.parametrize(("size", "is_narrow"), [(2**27, True), (2**31, False)])
def test_indices_are_32_bits_where_sizes_allow(size, is_narrow):
    s = scheduler.GpuScheduler(LARGE_GPU, {}, ShapeEnv())
    sizes = dict.fromkeys(("size", "rows", "columns", "apart"), 1)
    arguments = {"y": View.allocate(FLOAT32, [size]).at(0), "layout": [], **sizes}
    s.launch(Kernel("gpu/elementwise"), 1, arguments)
    assert (NARROW in s.result.steps[0].kernel.defines) == is_narrow


@pytest.mark.parametrize(
    ("shape", "tile"),
    [((4096, 4096), (128, 64)), ((50_000, 3), (128, 4)), ((49, 64), (16, 16))],
)
def test_the_tile_suits_the_shape(shape, tile):
    assert matmul.best_tile(LARGE_GPU, shape)[:2] == tile


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_the_kernels_are_standard_opencl_c(gpu_schedules, monkeypatch, tmp_path):
    """For a 32-bit device with no extensions, and so without doubles."""
    kernels = {}

    def bind(self, table, blocks):
        kernels.update({kernel.name: kernel for kernel in table.kernels})
        return Mock()

    monkeypatch.setattr(OpenClDevice, "bind", bind)
    for case in SAMPLES.values():
        case.run("cl")
    for number, kernel in enumerate(kernels.values()):
        group = dict(kernel.defines).get("ITEMS")
        text = f"#define GROUP {group}\n" * bool(group) + source(kernel, "gpu")
        (tmp_path / f"{number}.cl").write_text(text)
    line = ["clang", "-fsyntax-only", "--target=spir", "-cl-std=CL1.2", "-Xclang", "-cl-ext=-all"]
    line += ["-pedantic-errors", "-Wno-newline-eof", *tmp_path.glob("*.cl")]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert len(kernels) > len(ONE_FOR_EACH_BODY)


def test_the_variable_is_checked_and_shown(gpu_schedules, monkeypatch):
    assert "GPU schedules" in nnkit_command("devices").out
    monkeypatch.setenv("NNKIT_CL_SCHEDULES", "fast")
    nnkit_command("run", DIGITS, SEVEN, "--backend", "cl").fails(2, "NNKIT_CL_SCHEDULES")
