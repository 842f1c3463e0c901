"""`bench --profile` can count the work of every kind of kernel."""

import json

import pytest
from helpers.cli import nnkit_command
from helpers.models.kernel_samples import samples

SAMPLES = samples()


@pytest.mark.parametrize("name", SAMPLES)
def test_a_profile_is_given(name, saved):
    case = SAMPLES[name].as_file()
    inputs = map(saved, case.inputs)
    result = nnkit_command("bench", saved(case), *inputs, "--runs", 1, "--profile", "--json")
    assert result.code == 0, result.err
    assert json.loads(result.out)["results"][0]["profile"]
