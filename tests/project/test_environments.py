"""Machines that lack something, and caches in a bad state."""

import subprocess
import sys

import pytest
from helpers.case import data
from helpers.cli import DIGITS, ROOT, SEVEN, nnkit_command, nnkit_process
from helpers.models.onnx_nets import onnx_op

from nnkit.kernels.opencl import probe
from nnkit.support.files import whole_file

CHECKED_RUN = ["run", DIGITS, SEVEN, "--expect", ROOT / "examples/seven_probabilities.npy"]


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_cpu_uses_numpy_and_says_so_once(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path))
    result = nnkit_process(*CHECKED_RUN, CC=compiler)
    assert result.code == 0
    (said,) = result.err.splitlines()
    assert "no C compiler" in said and "NumPy" in said and "`compiler` extra" in said
    nnkit_process(*CHECKED_RUN, "--no-fallback", CC=compiler).fails(3, "install gcc or clang")


def test_without_an_opencl_device(monkeypatch):
    monkeypatch.setattr("pyopencl.get_platforms", list)
    nnkit_command(*CHECKED_RUN, "--backend", "cl").fails(3, "no OpenCL device", "pyopencl[pocl]")
    result = nnkit_command("devices")
    assert result.code == 0 and "pyopencl[pocl]" in result.out


def test_a_driver_that_aborts_does_not_take_nnkit_with_it(opencl, monkeypatch, tmp_path):
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path))
    aborted = subprocess.CompletedProcess([], -6, "", "Final linking of kernel failed\n")
    with monkeypatch.context() as patch:
        patch.setattr(probe, "run_child", lambda *arguments, **options: aborted)
        nnkit_command(*CHECKED_RUN, "--backend", "cl").fails(3, "Final linking")
    assert nnkit_command(*CHECKED_RUN, "--backend", "cl").code == 0


def test_the_cache_is_reused_and_rebuilt_when_damaged(saved, tmp_path):
    x = data(5)
    line = ["run", saved(onnx_op("Neg", x)), saved(x), "--expect", saved(-x), "--no-fallback"]
    cache = tmp_path / "cache"

    def entries():
        assert nnkit_process(*line, NNKIT_CACHE_DIR=cache).code == 0
        return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}

    first = entries()
    assert first and entries() == first
    for path in first:
        path.write_bytes(path.read_bytes()[:2000])
    assert entries() != first
    # A file stands where the folder should be, so that even root cannot write there.
    assert nnkit_process(*line, NNKIT_CACHE_DIR=saved(b"")).code == 0


def test_a_failed_write_leaves_the_earlier_file(saved, tmp_path):
    path = saved(b"earlier")
    with pytest.raises(OSError, match="full"), whole_file(path) as file:
        file.write(b"later")
        raise OSError("disk full")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"earlier"]


def test_no_other_runtime_is_imported():
    script = (
        "import sys, numpy, nnkit\n"
        f"nnkit.Session({str(DIGITS)!r}).run([numpy.load({str(SEVEN)!r})])\n"
        "print({'onnxruntime', 'onnx.reference', 'ai_edge_litert', 'typer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
