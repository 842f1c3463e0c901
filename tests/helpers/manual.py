"""Run the examples on a page of the manual.

A page's blocks run in order, in one folder that starts with only `examples/` in it.

    ```sh        is run by bash, and every command must succeed.
    ```console   has commands after "$ ", each followed by all that it prints. "..." stands for
                 any text, and spacing is free. A command that shows an error may fail.
    ```python    is run in one namespace for the page, unless it quotes nnkit's own source.

A comment on the line above a block changes that:

    <!-- not run: WHY -->    leaves it out.
    <!-- exit 1 -->          is the exit code of its last command.
    <!-- file NAME -->       saves it, in any language, for a later block to use.

`<!-- setup: COMMANDS -->`, anywhere, is a shell block that the reader does not see.
"""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from helpers.cli import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(
    r"^<!-- setup:(?P<setup>.*?)-->"
    r"|^(?:<!-- (?P<remark>(?:not run:|exit|file) [^\n]+) -->\n+)?"
    r"```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.M | re.S,
)
PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.M)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    remark: str = ""


def blocks(markdown):
    for found in BLOCK.finditer(markdown):
        if found["setup"]:
            yield Block("sh", found["setup"])
        else:
            yield Block(found["language"], found["text"], found["remark"] or "")


def run_examples(markdown):
    """In the current folder."""
    names = {"__name__": "__main__"}
    for block in blocks(markdown):
        word, _, argument = block.remark.partition(" ")
        exit_code = int(argument) if word == "exit" else 0
        if word == "not":
            continue
        if word == "file":
            Path(argument).write_text(block.text)
        elif block.language in ("sh", "bash"):
            done = _shell(block.text)
            assert done.returncode == exit_code, block.text + done.stdout
        elif block.language == "console":
            _run_transcript(block.text, exit_code)
        elif block.language == "python" and not _lines(block.text) <= _source_lines():
            exec(block.text, names)


def shows(shown, printed):
    pattern = ".*".join(re.escape(part.strip()) for part in _squeezed(shown).split("..."))
    return re.fullmatch(pattern, _squeezed(printed)) is not None


def _run_transcript(text, last_exit_code):
    _, *parts = PROMPT.split(text)
    assert parts, f"no command after a '$ ' in:\n{text}"
    commands = list(zip(parts[::2], parts[1::2], strict=True))
    for number, (command, shown) in enumerate(commands, 1):
        done = _shell(command)
        assert shows(shown, done.stdout), f"$ {command}\n{done.stdout}\nbut the page has\n{shown}"
        if number == len(commands) and last_exit_code:
            assert done.returncode == last_exit_code, command
        else:
            assert (done.returncode != 0) == ("error[" in shown), command


def _shell(script):
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=600,
        check=False,
    )


def _squeezed(text):
    return " ".join(text.split())


def _lines(text):
    return {line.strip() for line in text.splitlines()}


@cache
def _source_lines():
    files = [*(ROOT / "nnkit").rglob("*.py"), *(ROOT / "tests/cases").glob("*.py")]
    return _lines("\n".join(file.read_text() for file in files))
