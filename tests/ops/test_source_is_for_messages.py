"""A core graph holds all that its arithmetic needs. It never asks the file's own operator."""

import re
from pathlib import Path

import draws
import pytest
from helpers.case import assert_same

import nnkit
from nnkit.graph.tensor import Tensor
from nnkit.ops.interpreter import run_graph
from nnkit.validation.validate import check

FOLDERS = ("ops", "passes", "compiler", "conversion/quantize")
READS_THE_SOURCE = re.compile(r"\.(source|origin)\.(attrs|op|kind|inputs|operands|outputs)\b")
FAMILIES = {
    name: draw for name, draw in draws.families().items() if draw.__module__ == "draws.quantized"
}


def test_nothing_reads_the_options_of_a_source_node():
    package = Path(nnkit.__file__).parent
    files = [path for folder in FOLDERS for path in (package / folder).rglob("*.py")]
    assert len(files) > 100
    readers = [path.name for path in files if READS_THE_SOURCE.search(path.read_text())]
    assert readers == ["layers.py"]  # which only names layers, for the report and for globs


def test_the_exporters_read_a_source_node_only_for_names_and_notes():
    files = Path(nnkit.__file__).parent.glob("formats/*/exporter/**/*.py")
    reads = {
        (path.name, found[0])
        for path in files
        for found in READS_THE_SOURCE.finditer(path.read_text())
    }
    for_messages = {("retype.py", ".source.kind"), ("for_onnxruntime.py", ".source.kind")}
    assert reads == {("protos.py", ".source.outputs"), *for_messages}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_quantised_graph_gives_the_same_numbers_without_its_sources(family):
    for seed in range(8):
        case = FAMILIES[family](draws.Dice(seed))
        graph = check(case.load()).graph
        for node in graph.walk():
            node.origin = None
        found = run_graph(graph, [Tensor.of(x) for x in case.inputs])
        assert_same([y.data for y in found], case.run("ref"))
