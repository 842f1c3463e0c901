"""The examples in the manual work as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from kit import operator_table
from kit.cli import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page, checkout, opencl):
    """Every block that uses only nnkit and the example files."""
    for block in blocks(page, "sh"):
        if block.startswith("nnkit") and "examples/" in block.splitlines()[0]:
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", block],
                capture_output=True,
                text=True,
                check=False,
            )
            assert done.returncode == 0, block + done.stderr
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_python_examples(checkout):
    names = {}
    for block in blocks(ROOT / "docs/python.md", "python"):
        exec(block, names)
    assert "session" in names


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), "run make docs"
