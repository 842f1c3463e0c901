"""A language model's block, fed its own cache step by step."""

import numpy as np
from helpers import oracles
from helpers.case import assert_same, data
from helpers.models.decoder import GROUPS, SIZE, WIDTH, decoder

import nnkit


def test_steps_agree_with_onnxruntime(backend):
    case, rng = decoder(), np.random.default_rng(1)
    session = nnkit.Session(case.load(), backend)
    cache = list(np.zeros((2, 2, GROUPS, 0, SIZE), "float32"))
    mask = np.int64([[1, 1, 1, 1], [1, 1, 0, 0]])  # the second prompt is the shorter
    for new in (4, 1, 1):
        inputs = [data(2, new, WIDTH, rng=rng), mask, *cache]
        outputs = session.run(inputs)
        assert_same(outputs, oracles.run(case.model, inputs))
        cache, mask = outputs[1:], np.pad(mask, [(0, 0), (1, 0)], constant_values=1)
    assert not session.fallbacks
