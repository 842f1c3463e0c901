"""The C kernels with narrower vectors than this machine's, and with the other compiler."""

import os
import platform
import shutil

import numpy as np
import pytest
from helpers.case import Const, assert_same
from helpers.cli import require_program
from helpers.models.kernel_samples import samples
from helpers.models.onnx_nets import onnx_op

from nnkit.kernels.cpu import cc
from nnkit.runtime.open_device import open_cpu

WITH_VECTORS = ("reduce rows", "softmax", "standardize", "resample", "convolution", "winograd 4")
WITH_VECTORS += ("depthwise", "pool, int8", "matmul, int8")
WITH_VECTORS += ("dot products", "dot products, stem", "residual, int8", "requantised")
WITH_VECTORS += ("products, int16", "matmul, 4 bits")
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")


def check_samples():
    cases = samples()
    for name in WITH_VECTORS:
        print(name)
        assert_same(cases[name].run("cpu"), cases[name].run("ref"))


@ON_X86
@pytest.mark.parametrize(("flag", "max_lanes"), [("-mno-avx", 4), ("-mno-avx512f", 8)])
def test_narrow_vectors(monkeypatch, flag, max_lanes):
    monkeypatch.setenv("NNKIT_CFLAGS", flag)
    assert open_cpu().target.lanes <= max_lanes
    check_samples()


@ON_X86
@pytest.mark.parametrize("block", [16, 256])
def test_four_bit_sums_do_not_overflow_without_vnni(monkeypatch, block):
    """The codes are the largest, and the digits of the data are at either end of a byte."""
    monkeypatch.setenv("NNKIT_CFLAGS", "-mno-avx512f -mno-avxvnni")
    x = np.float32([[-0x7E8080], [0x7D7F7F]]).repeat(block, 1)
    codes, scales = np.full((9, 1, block // 2), 0xFF, np.uint8), np.ones((9, 1), np.float32)
    attrs = {"K": block, "N": 9, "block_size": block, "domain": "com.microsoft"}
    (y,) = onnx_op("MatMulNBits", x, Const(codes), Const(scales), **attrs).run("cpu")
    np.testing.assert_allclose(y, 7 * block * x[:, :9], rtol=1e-6)


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_clang(monkeypatch):
    monkeypatch.setenv("CC", "clang")
    check_samples()


def test_the_zig_of_the_extra_is_found_when_the_path_has_no_compiler(tmp_path, monkeypatch):
    (package := tmp_path / "ziglang").mkdir()
    (package / "__init__.py").touch()
    (zig := package / "zig").write_text(f"""#!/bin/sh
[ "$1" = cc ] && shift && PATH='{os.environ["PATH"]}' exec {require_program("cc")} "$@"
""")
    zig.chmod(0o700)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CC", raising=False)
    assert cc.find_compiler().command[0] != str(zig)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cc.find_compiler().command[:2] == (str(zig), "cc")
