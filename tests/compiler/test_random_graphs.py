"""A seeded sample of the random graphs. `PYTHONPATH=tests python -m graphs 5000` tries more."""

from collections import Counter

import pytest
from graphs import random_graph
from graphs.judge import check

# The compiled backends get fewer graphs, since most need a new kernel.
COUNTS = {"ref": 300, "cpu": 80, "cl": 20, "litert": 200, "onnxruntime": 100}
BATCH = 20


def batches():
    """Each runner gets other seeds, to cover more between them."""
    first = 0
    for runner, count in COUNTS.items():
        yield from ((runner, seed) for seed in range(first, first + count, BATCH))
        first += count


@pytest.mark.parametrize(("runner", "first"), list(batches()))
def test_random_graphs_give_onnxruntimes_results(runner, first, request):
    if runner == "cl":
        request.getfixturevalue("opencl")
    outcomes = Counter()
    for seed in range(first, first + BATCH):
        print(f"seed {seed}")
        outcomes[check(random_graph(seed), runner)] += 1
    assert outcomes["right"] > BATCH // 2, outcomes
