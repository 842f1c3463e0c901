"""Records docs/terminal.svg, the README's picture, by running its commands in a terminal."""

import os
import pty
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from helpers.cli import ROOT
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

PICTURE, COLUMNS = ROOT / "docs/terminal.svg", 100
COMMANDS = [
    "nnkit inspect digits.onnx",
    "nnkit run digits.onnx seven.npy --top 3",
    "nnkit convert digits.onnx digits.tflite",
    "nnkit run digits.tflite imgae=seven.npy",
]
# rich's own template loads a font from the web, which an image on a page may not do.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
text {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


def on_a_terminal(command, folder):
    """What the command prints there, with its colours."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "TERM": "xterm", "COLUMNS": str(COLUMNS), "NO_COLOR": ""}
    screen, terminal = pty.openpty()
    printed = b""
    with subprocess.Popen(command.split(), cwd=folder, env=env, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # which is how Linux ends a terminal's output
            while data := os.read(screen, 4096):
                printed += data
    os.close(screen)
    return printed.decode().replace("\r\n", "\n")


def record():
    with Path(os.devnull).open("w") as nowhere, tempfile.TemporaryDirectory() as folder:
        console = Console(file=nowhere, record=True, width=COLUMNS)
        shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
        for command in COMMANDS:
            console.print(Text.assemble(("$ ", "green"), (command, "bold")))
            console.print(Text.from_ansi(on_a_terminal(command, folder).rstrip()))
            console.line(command != COMMANDS[-1])
        return console.export_svg(title="", theme=MONOKAI, code_format=TEMPLATE, unique_id="t")


if __name__ == "__main__":
    PICTURE.write_text(record())
