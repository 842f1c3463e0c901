"""Run the C kernels under AddressSanitizer, and print the kernels that ran.

    PYTHONPATH=tests python -m helpers.sanitized [--plant FAULT] [SAMPLE...]
    PYTHONPATH=tests python -m helpers.sanitized --draws COUNT [FAMILY...]

With `--resize`, each case runs at many sizes, as `helpers/resizing.py` chooses them.

Each buffer gets an allocation of its own, which ends exactly where its slack does. The sanitizer
sees any access outside that. The slack allows loads and not stores, so it holds a pattern that must
last. `$NNKIT_CFLAGS` chooses another vector width, as with `-mno-avx`.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import weakref

import numpy as np

import nnkit
from helpers.case import assert_same
from helpers.choosing import chosen_cases
from helpers.resizing import Resizing
from nnkit.compiler import memory
from nnkit.kernels import codegen, launch
from nnkit.kernels.cpu.device import CpuDevice
from nnkit.kernels.device import SLACK_BYTES, Device
from nnkit.runtime import model_source, planner
from nnkit.runtime.arena import Arena

FLAG = "-fsanitize=address"
QUICKER = "--param=asan-instrumentation-with-call-threshold=0"  # to compile: a check is a call
# Python leaks by design. The other options keep its many allocations cheap.
OPTIONS = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=16"
PATTERN = 0xFF  # NaNs, which spoil any result that uses them

# Each is a change to the text of gather.cl.
PLANTS = {
    "load": ("= x[place * slice + at]", f"= x[place * slice + at + {SLACK_BYTES // 4 + 8}]"),
    "store": ("y[row * slice + at] =", "y[row * slice + at - 1] ="),
    "slack": ("at < slice; at++", "at < slice + (row == rows - 1); at++"),
}

ran, _slacks = set(), []


def is_active():
    return FLAG in os.environ.get("NNKIT_CFLAGS", "")


def environment():
    """For a process that may call `instrument`. The sanitizer's library must be loaded first."""

    def library(name):
        return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()

    return {
        **os.environ,
        "CC": "gcc",
        "NNKIT_CFLAGS": f"{os.environ.get('NNKIT_CFLAGS', '')} {FLAG} {QUICKER}".strip(),
        # It looks for C++'s exceptions as it starts, and onnx throws them.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so.6')}",
        "ASAN_OPTIONS": OPTIONS,
    }


def _allocation(size):
    libc, address = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.posix_memalign(ctypes.byref(address), 64, ctypes.c_size_t(max(size, 1))):
        raise MemoryError
    block = (ctypes.c_uint8 * size).from_address(address.value)
    weakref.finalize(block, libc.free, address).atexit = False
    return np.frombuffer(block, np.uint8)


def _allocate(_device, size):
    array = _allocation(size + SLACK_BYTES)
    array[:size], array[size:] = 0, PATTERN
    _slacks.append(array[size:])
    return array


def _upload(owner, size, contents):
    if contents.exact:  # such data is used where it lies, with no slack
        array = _allocation(size)
        array[:] = np.ascontiguousarray(contents.exact()).reshape(-1).view(np.uint8)
        return array
    array = _allocate(owner, size)
    contents.fill(array[:size])
    return array


def _reserve(arena, sizes, tenant, other_bytes=0):
    """New slots for each set of sizes, so that none has room to spare."""
    tenant.unbind()
    return arena.device.allocate_arena(sizes)


def check_slack():
    """Of the buffers that were made since the last check."""
    intact = all((slack == PATTERN).all() for slack in _slacks)
    _slacks.clear()
    assert intact, "a kernel stored into the slack"


def instrument():
    def build(owner, kernels, build=CpuDevice.build):
        ran.update(kernel.name for kernel in kernels)
        return build(owner, kernels)

    assert is_active()
    os.environ.pop("LD_PRELOAD")  # the compiler is slower under it
    CpuDevice.allocate, CpuDevice.upload, CpuDevice.build = _allocate, _upload, build
    CpuDevice.allocate_arena = Device.allocate_arena
    Arena.reserve = _reserve
    memory.assign_slots = lambda uses: {b: memory.ArenaSlot(b.size) for step in uses for b in step}
    model_source.is_settled = lambda *_: False  # the cache would keep many buffers in one mapping
    planner.PINS_AFTER_A_BUG = False
    launch.MIN_TASK_WORK = 1  # so that tiny sizes still make many tasks


def plant(old, new):
    def file(name, read=codegen._file):
        assert name != "gather.cl" or old in read(name)
        return read(name).replace(old, new)

    codegen._file = file


def outcome(case, backend):
    """The outputs, or the code of the error."""
    try:
        return case.run(backend)
    except nnkit.Error as error:
        return error.faults[0].code


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--draws", type=int, help="so many of each family in tests/draws")
    parser.add_argument("--plant", choices=PLANTS)
    parser.add_argument("--resize", action="store_true")
    arguments = parser.parse_args()
    if not is_active():
        os.execve(sys.executable, sys.orig_argv, environment())
    instrument()
    if arguments.plant:
        plant(*PLANTS[arguments.plant])
    for name, case in chosen_cases(arguments.names, arguments.draws):
        print(name, flush=True)
        if arguments.resize:
            Resizing(case, "cpu", after_call=check_slack).run()
            continue
        found, expected = outcome(case, "cpu"), outcome(case, "ref")
        check_slack()
        if isinstance(found, str):
            assert (found, expected) == ("index-range", "index-range")
        elif expected != "memory":  # only `ref` lays out a window's padding
            assert_same(found, expected)
    print(*sorted(ran))


if __name__ == "__main__":
    main()
