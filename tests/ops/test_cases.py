"""The table of cases. `cl` takes a fixed sample, or all with NNKIT_TEST_ALL_CASES=1."""

import os
import zlib

import cases
import pytest
from helpers.case import assert_same

TABLE = cases.table()
# `cl` runs the kernel bodies that `cpu` does, and its compiler is the slowest part of the suite.
ONE_IN = {"ref": 1, "cpu": 1, "cl": 1 if os.environ.get("NNKIT_TEST_ALL_CASES") == "1" else 3}
CHOSEN = [
    (backend, name)
    for name in TABLE
    for backend, share in ONE_IN.items()
    if zlib.crc32(name.encode()) % share == 0
]


@pytest.mark.parametrize(("backend", "name"), CHOSEN, indirect=["backend"])
def test_case(backend, name):
    assert_same(TABLE[name].run(backend), TABLE[name].answer())
