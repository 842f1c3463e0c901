"""The package stays easy to find one's way in: small folders, and no circles of imports."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from helpers.cli import ROOT

MAX_FILES = 20
FILES = sorted((ROOT / "nnkit").rglob("*.py"))


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in FILES}


def imported_by(path):
    """The modules that a file imports, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module_name(path.parent))
            for alias in node.names:
                child = f"{parent}.{alias.name}"
                yield child if child in MODULES else parent


def test_no_folder_has_too_many_files():
    counts = Counter(path.parent for path in FILES)
    assert len(counts) > 30
    assert {folder: n for folder, n in counts.items() if n > MAX_FILES} == {}


def test_no_modules_import_each_other_in_a_circle():
    imports = {(name, other) for name, path in MODULES.items() for other in imported_by(path)}
    assert ("nnkit.runtime.session", "nnkit.runtime.engine") in imports
    sorter = TopologicalSorter()
    for name, other in imports:
        sorter.add(name, other)
    sorter.prepare()  # raises CycleError, which lists a circle
