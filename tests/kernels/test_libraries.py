"""Kernels that share a library, and cached kernels on a machine that has lost its compiler."""

import ctypes
import logging
import os
import shutil

import numpy as np
import pytest
from helpers.case import assert_same, data
from helpers.cli import nnkit_command, require_program
from helpers.models.onnx_nets import onnx_op

import nnkit
from nnkit.kernels.cpu import cc, libraries, units
from nnkit.kernels.cpu.thread_pool import pool_library
from nnkit.support import disk_cache, log

SOURCE = """
#ifndef STEP
#define STEP %d
#endif
#define NAMED(name) plus_##name
enum { FIRST, SECOND };
typedef struct { %s value; } Box;
static inline int never_called(int x) { return no_such_name; }
static inline int NAMED(step)(Box box) { return box.value + STEP; }
static inline int twice(int x) { return 2 * plus_step((Box){x}); }
int entry(int x) { return twice(x) + SECOND; }
"""
X = data(5)


@pytest.fixture
def forget(monkeypatch, tmp_path):
    """Gives an empty cache, and a function that makes this process as good as a new one."""

    def start_anew():
        monkeypatch.setattr(libraries, "_libraries", {})
        monkeypatch.setattr(libraries, "_addresses", {})
        cc._find.cache_clear()
        pool_library.cache_clear()
        log.note_once.cache_clear()

    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path / "cache"))
    start_anew()
    yield start_anew
    cc._find.cache_clear()


def call(digest, x):
    address = libraries.find_kernel(cc.find_compiler(), digest)
    return address and ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(address)(x)


def test_kernels_in_one_unit_keep_their_own_definitions(forget, monkeypatch):
    monkeypatch.setattr(units, "usable_cores", lambda: 1)
    sources = {"a": SOURCE % (1, "int"), "b": SOURCE % (10, "unsigned char")}
    units.compile_kernels(cc.find_compiler(), sources)
    forget()
    assert (call("a", 300), call("b", 300), call("c", 300)) == (603, 109, None)
    (key,) = libraries._libraries

    shutil.rmtree(disk_cache.folder() / key)  # as an eviction does
    forget()
    assert call("a", 300) is None
    units.compile_kernels(cc.find_compiler(), {"a": sources["a"], "c": SOURCE % (2, "int")})
    forget()
    assert (call("a", 300), call("b", 300), call("c", 300)) == (603, None, 605)


@pytest.mark.skipif(os.name != "posix", reason="the second compiler is a shell script")
def test_cached_kernels_serve_without_any_compiler(forget, monkeypatch, tmp_path, caplog):
    def run(op, **options):
        return nnkit.Session(onnx_op(op, X).load(), **options).run([X])

    (other := tmp_path / "other-cc").write_text(f'#!/bin/sh\nexec {require_program("cc")} "$@"\n')
    other.chmod(0o700)
    run("Neg")
    monkeypatch.setenv("CC", str(other))
    run("Abs")
    monkeypatch.setenv("CC", "no-such-compiler")
    forget()

    assert_same(run("Neg", fallback=False), [-X])
    assert_same(run("Abs", fallback=False), [abs(X)])
    assert "cached kernels or else NumPy" in nnkit_command("devices", "--json").out
    with pytest.raises(nnkit.Unsupported, match="no C compiler"):
        run("Floor", fallback=False)
    with caplog.at_level(logging.INFO, "nnkit"):
        assert_same(run("Floor"), [np.floor(X)])
    assert "uses NumPy" in caplog.text
