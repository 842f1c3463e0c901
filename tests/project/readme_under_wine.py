"""The README's commands give the same results on Windows as here. Only `make wine` runs this."""

import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers.cli import ROOT
from helpers.manual import blocks

import nnkit
from tools import wine

EXAMPLES = list(blocks((ROOT / "README.md").read_text()))
LINES = [
    line.replace("cpu,cl", "cpu")  # Wine has no OpenCL device
    for block in EXAMPLES
    for line in block.text.splitlines()
    if block.language == "sh" and line.startswith("nnkit ")
]


def linux(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=False, **options)


def reports(python, folder):
    """What each command prints as JSON."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    found = {}
    for line in LINES:
        done = python("-m", "nnkit", *shlex.split(line, comments=True)[1:], "--json", cwd=folder)
        assert done.returncode == 0 and b"NumPy" not in done.stderr, (line, done.stderr.decode())
        found[line] = json.loads(done.stdout.replace(b"\\\\", b"/"))
    return found


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    here, there = tmp_path_factory.mktemp("linux"), tmp_path_factory.mktemp("windows")
    return (here, reports(linux, here)), (there, reports(wine.python, there))


def assert_alike(found, expected, place):
    """Compilers round differently, so floats need only be close."""
    if isinstance(expected, dict):
        assert list(found) == list(expected), place
        for key, item in expected.items():
            assert_alike(found[key], item, f"{place}.{key}")
    elif isinstance(expected, list):
        for own, item in zip(found, expected, strict=True):
            assert_alike(own, item, place)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-5), place
    else:
        assert found == expected, place


@pytest.mark.parametrize("line", [line for line in LINES if " bench " not in line])
def test_a_command_reports_the_same(results, line):
    (_, expected), (_, found) = results
    assert_alike(found[line], expected[line], "")


def test_the_written_files_are_the_same(results):
    (here, _), (there, _) = results
    assert sorted(x.name for x in there.iterdir()) == sorted(x.name for x in here.iterdir())
    assert (there / "digits.tflite").read_bytes() == (here / "digits.tflite").read_bytes()
    np.testing.assert_allclose(np.load(there / "y.npy"), np.load(here / "y.npy"), atol=1e-6)
    x = np.load(ROOT / "examples/seven.npy")
    outputs = [nnkit.Session(folder / "small.tflite", "ref").run([x]) for folder in (here, there)]
    np.testing.assert_array_equal(*outputs)


def test_the_python_example():
    (example,) = (block.text for block in EXAMPLES if block.language == "python")
    done = wine.python("-c", f"{example}\nprint(probabilities.argmax())", cwd=ROOT)
    assert done.stdout.split() == [b"7"], done.stderr.decode()
