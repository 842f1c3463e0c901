"""Sessions in several threads plan at once, and each call gets all of its threads."""

import ctypes
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.case import assert_same, data
from helpers.cli import DIGITS, SEVEN
from helpers.models.circle_nets import CircleNet

import nnkit
from nnkit.kernels.cpu.cc import find_compiler
from nnkit.kernels.cpu.libraries import load_library
from nnkit.kernels.cpu.thread_pool import PoolTable, pool_library
from nnkit.kernels.device import LaunchTable
from nnkit.runtime import planner

# A kernel whose tasks note their thread and wait for each other. The deadline only ends a failure.
MEETING = """
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

void entry(const int64_t *arguments, int64_t task) {
    atomic_llong *arrived = (atomic_llong *)arguments[1];
    int64_t *seen = (int64_t *)arguments[3];
    atomic_fetch_add(arrived, 1);
    for (int n = 0; n < 30000 && atomic_load(arrived) < arguments[2]; n++) usleep(1000);
    if (atomic_load(arrived) >= arguments[2]) seen[task] = (int64_t)pthread_self();
}
"""

FIRST_SESSIONS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from nnkit import Session

sys.setswitchinterval(1e-5)
paths, start = sys.argv[2:], threading.Barrier(len(sys.argv[2:]))

def run(path):
    contents, x = open(path, "rb").read(), np.load(sys.argv[1])
    start.wait()
    return int(Session(contents).run([x])[0].argmax())

with ThreadPoolExecutor(len(paths)) as pool:
    print(*pool.map(run, paths))
"""


def test_two_sessions_plan_at_once(compiled_backend, monkeypatch):
    model, x = nnkit.load(DIGITS), np.load(SEVEN)
    both_are_planning, real = threading.Barrier(2), planner.optimize

    def optimize(*given):
        both_are_planning.wait(120)
        return real(*given)

    monkeypatch.setattr(planner, "optimize", optimize)
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda _: nnkit.Session(model, compiled_backend).run([x]), range(2))
    for outputs in results:
        assert_same(outputs, nnkit.Session(model, "ref").run([x]))


def test_the_first_sessions_of_a_process_import_at_once(saved):
    x, net = np.load(SEVEN), CircleNet()
    circle = saved(net.case(net.op("NEG", data(*x.shape))))
    line = [sys.executable, "-c", FIRST_SESSIONS, SEVEN, DIGITS, circle, DIGITS, circle]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["7", str(x.argmin())] * 2, done.stderr


@pytest.mark.parametrize(("callers", "threads"), [(2, 2), (3, 4)])
def test_calls_at_once_each_get_all_their_threads(callers, threads):
    compiler = find_compiler()
    entry = ctypes.cast(load_library(compiler, MEETING).entry, ctypes.c_void_p).value
    arrived, seen = np.zeros(1, "int64"), np.zeros((callers, threads), "int64")

    def call(own):
        arguments = np.array([threads, arrived.ctypes.data, seen.size, own.ctypes.data])
        none = np.zeros((0, 2), "int64")
        table = LaunchTable([], np.zeros((1, 3), "int64"), arguments, none, none, none)
        addresses = np.zeros_like(arguments)
        bound = PoolTable(pool_library(compiler), threads, table, np.array([entry]), addresses)
        bound.set_arguments(arguments)
        bound.run()

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call, seen))
    assert seen.all() and len(np.unique(seen)) == callers * threads
