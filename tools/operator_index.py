"""Write `nnkit/ops/core/index.py`, which says where each operator is defined: `make index`."""

import runpy
from pathlib import Path
from textwrap import wrap
from unittest.mock import patch

from nnkit.ops.core.registry import OPERATORS, QUANTIZED_DECOMPOSITIONS

OPS = Path(__file__).parents[1] / "nnkit/ops"
INDEX = OPS / "core/index.py"
HEADER = '''"""Which module of `nnkit.ops` registers which operators. `make index` writes this."""

# fmt: off
'''


def registered_by(path):
    """The operators and the quantised decompositions that a module adds when it runs again."""
    with (
        patch.object(OPERATORS, "add") as operators,
        patch.object(QUANTIZED_DECOMPOSITIONS, "add") as quantized,
    ):
        runpy.run_path(str(path))
    return [sorted(call.args[0] for call in add.call_args_list) for add in (operators, quantized)]


def entry(module, names):
    line = f'    "{module}": "{" ".join(names)}",\n'
    if len(line) <= 101:
        return line
    rows = "".join(f'        "{row} "\n' for row in wrap(" ".join(names), 88))
    return f'    "{module}": (\n{rows[:-3]}"\n    ),\n'


def source():
    list(OPERATORS)  # so that running a module again imports no other
    operators = quantized = ""
    for path in sorted(OPS.glob("*/*.py")):
        module = f"{path.parent.name}.{path.stem}"
        defined, decomposed = registered_by(path)
        operators += entry(module, defined) if defined else ""
        quantized += entry(module, decomposed) if decomposed else ""
    return f"{HEADER}DEFINED_IN = {{\n{operators}}}\n\nQUANTIZED_IN = {{\n{quantized}}}\n"


if __name__ == "__main__":
    INDEX.write_text(source())
