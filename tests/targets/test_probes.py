"""Hold the targets' rules to the real runtimes.

A sample of the probes runs by default. `NNKIT_ALL_PROBES=1` runs all, which takes some minutes.
"""

import os
from functools import cache
from importlib.metadata import version

import pytest
from helpers.probes.build import all_probes, build
from helpers.probes.runtimes import MODULES, failure

import nnkit
from nnkit.targets.names import find_target

PACKAGES = {"litert": "ai-edge-litert", "tflite-micro": "tflite-micro", "onert": "onert"}
STEP = 1 if os.environ.get("NNKIT_ALL_PROBES") else 73
MAX_CAUTIOUS = 0.03  # the share of working probes that a rule may reject for the sake of its kind


@cache
def probes():
    built = ((probe, build(probe)) for probe in list(all_probes())[::STEP])
    return [(probe, model) for probe, model in built if model]


@pytest.mark.parametrize("name", PACKAGES)
def test_the_rules_say_what_the_runtime_does(name):
    pytest.importorskip(MODULES[name])
    target, promised, cautious, working = find_target(name), [], [], 0
    for probe, built in probes():
        data = built.files[target.formats[0]]
        fault = failure(name, data, built.inputs, built.outputs, built.tolerance)
        is_accepted = nnkit.validate(nnkit.load(data), target=name).ok
        working += not fault
        if fault and is_accepted:
            promised.append(f"{probe}: {fault}")
        elif not fault and not is_accepted:
            cautious.append(str(probe))
    versions = f"the rules are for {target.version}, and this is {version(PACKAGES[name])}"
    assert working > len(probes()) // 5
    assert not promised, versions
    assert len(cautious) <= MAX_CAUTIOUS * working + 1, (versions, cautious)
