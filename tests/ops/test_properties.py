"""On random shapes, `ref` agrees with each format's own runtime, and `cpu` and `cl` with `ref`.

NNKIT_TEST_DRAWS multiplies the number of draws, for a long run.
"""

import os

import draws
import pytest
from helpers.case import assert_same

FAMILIES = draws.families()
SCALE = int(os.environ.get("NNKIT_TEST_DRAWS", "1"))
COUNTS = {"ref": 60, "cpu": 8, "cl": 2}  # each new shape may cost a compilation


def drawn(family, backend):
    """The compiled backends get different seeds, to cover more between them."""
    first = COUNTS["cpu"] * SCALE if backend == "cl" else 0
    for seed in range(first, first + COUNTS[backend] * SCALE):
        print(f"seed {seed}")
        yield FAMILIES[family](draws.Dice(seed))


@pytest.mark.parametrize("family", FAMILIES)
def test_ref_agrees_with_the_formats_runtime(family):
    for case in drawn(family, "ref"):
        assert_same(case.run("ref"), case.answer())


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_agrees_with_ref(family, compiled_backend):
    for case in drawn(family, compiled_backend):
        assert_same(case.run(compiled_backend), case.run("ref"))
