"""A valid line is read without typer, and means the same as it does to typer."""

import random

import pytest
from helpers.cli import nnkit_command

from nnkit.commands.declaration import COMMANDS, Command
from nnkit.commands.parser import parse

VALID = [
    "run m",
    "run - x.npy a=- -o -",
    "run -o out.npz -i b m a --input c d --signature-names",
    "run m --output=y.npy --atol 1e-3 --seed 1",
    "run m -oy.npy -ix=a.npy -i=b --output=",
    "run m --backend cl --threads 03 --top +5 --labels l.txt --mean -1,2 --std=3 --rtol .5",
    "run m --json --no-fallback --lenient --dequantize --random --json --debug",
    "run m --expect a --shape n=1 --expect b --shape=n=2 --threads -1",
    "run run run -o run",
    "run m -o --json",
    "run m -o -- x",
    "run m --top 0 --top 2",
    "run -- -m --json -- -1",
    "inspect m --html - --nodes",
    "validate a --strict b",
    "convert a --opset=17 b --from x --from y",
    "compare m x --with=n",
    "bench --runs 1 m",
    "devices",
    "cache",
    "cache clear --",
]
FOR_TYPER = [
    *("", "--version", "-- run m", "ru m", "run", "run m -h", "run m --help", "run m -o"),
    *("run m -1", "run m --out y", "run m --json=1", "run m --top 0", "run m --top ²"),
    *("run m --top 1.5", "run m --atol nan", "run m --atol=-1", "run m --seed=", "validate"),
    *("inspect a b", "convert a", "devices x"),
]
TEXTS = ["a", "b=c", "", "-", "--", "-x", "--json", " 1", "é"]
NUMBERS = ["0", "1", "007", "-2", "+3", "-0", "1.", ".5", "1e-3", "2E+2", "1e999", "1_0", "x"]


@pytest.fixture
def read_by_typer(monkeypatch):
    """Gives what typer would run a line with, or None if it refuses the line."""
    calls = []
    monkeypatch.setattr(Command, "run", lambda *call: calls.append(call) or 0)

    def read(line):
        nnkit_command(*line)
        return comparable(*calls.pop()) if calls else None

    return read


def comparable(command, values, given):
    return command.name, {name: repr(value) for name, value in values.items()}, dict(given)


@pytest.mark.parametrize("line", VALID)
def test_a_valid_line_is_read_as_typer_reads_it(line, read_by_typer):
    assert comparable(*parse(line.split())) == read_by_typer(line.split())


@pytest.mark.parametrize("line", FOR_TYPER)
def test_help_and_mistakes_are_left_to_typer(line):
    assert parse(line.split()) is None


def random_line(command, rng):
    """Some arguments and options in any order, each option in any of its spellings."""
    required = sum(x.is_required for x in command.parameters)
    parts = [[rng.choice(TEXTS[:5])] for _ in range(required + rng.choice([0, 0, 0, 1]))]
    options = [x for x in command.parameters if x.name in command.options]
    for x in rng.choices(options, k=rng.randrange(5)):
        flag = rng.choice(x.declaration.flags)
        value = rng.choice(NUMBERS if x.value_type in (int, float) else TEXTS)
        attached = f"{flag}={value}" if flag.startswith("--") else flag + value
        parts.append([flag] if x.value_type is bool else rng.choice([[flag, value], [attached]]))
    rng.shuffle(parts)
    return [command.name, *(word for part in parts for word in part)]


@pytest.mark.parametrize("name", COMMANDS)
def test_random_lines_are_read_as_typer_reads_them(name, read_by_typer):
    command, rng = Command(name), random.Random(name)
    lines = [random_line(command, rng) for _ in range(40)]
    accepted = [(line, parsed) for line in lines if (parsed := parse(line))]
    assert len(accepted) >= 15
    for line, parsed in accepted:
        assert comparable(*parsed) == read_by_typer(line), line
