"""The table of operators imports only what is asked for, and hides nothing."""

import subprocess
import sys

import pytest

from nnkit.ops.core.registry import OPERATORS, QUANTIZED_DECOMPOSITIONS, define
from tools import operator_index


def in_a_new_process(code):
    start = "import sys; from nnkit.ops import OPERATORS\n"
    line = [sys.executable, "-c", start + code]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()


def test_the_index_is_current():
    is_current = operator_index.INDEX.read_text() == operator_index.source()
    assert is_current, "an operator was added, moved or removed: run `make index`"


def test_an_operator_imports_only_its_own_module():
    modules = in_a_new_process("OPERATORS['Reshape']; print(*sys.modules)")
    families = [name for name in modules if name.startswith("nnkit.ops.") and ".core" not in name]
    assert sorted(families) == ["nnkit.ops.tensor", "nnkit.ops.tensor.shape"]


def test_an_operator_that_the_index_lacks_is_found():
    code = "OPERATORS._homes.clear(); print(OPERATORS['Conv'].name, 'Nothing' in OPERATORS)"
    assert in_a_new_process(code) == ["Conv", "False"]


def test_every_quantized_decomposition_has_its_operator():
    assert set(QUANTIZED_DECOMPOSITIONS) <= set(OPERATORS)


def test_a_second_definition_is_an_error():
    rule = OPERATORS["Relu"].rule
    with pytest.raises(ValueError, match="Relu is registered twice"):
        define("Relu", "T -> T")(rule)
