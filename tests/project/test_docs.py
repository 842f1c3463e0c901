"""The examples in the manual work as written. helpers/manual.py says how a page marks them."""

import html
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers.cli import ROOT
from helpers.manual import PAGES, run_examples

from tools import operator_table, picture, refusal_table

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@every_page
def test_examples(page, folder, opencl):
    run_examples(page.read_text())


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize(
    "markdown",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\nfalse | cat\n```",
        "<!-- exit 1 -->\n```sh\ntrue\n```",
        "<!-- setup: false -->",
        "```console\n$ echo one two\none\n```",
        "```console\n$ echo one; false\none\n```",
        "```console\n$ echo one two\n... three\n```",
        "```python\nassert 'this example' == 'right'\n```",
    ],
)
def test_a_wrong_example_is_caught(markdown, folder):
    with pytest.raises(AssertionError):
        run_examples(markdown)


def test_the_picture_shows_what_the_commands_print():
    def words(svg):
        """Without the figures, which differ among processors."""
        return re.findall(
            "[A-Za-z]{2,}", html.unescape(" ".join(re.findall(">([^<>]*)</text>", svg)))
        )

    assert words(picture.PICTURE.read_text()) == words(picture.record()), "run make picture"


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), "run make docs"


def test_the_list_of_refusals_is_current():
    assert refusal_table.PAGE.read_text() == refusal_table.page(), "run make docs"
