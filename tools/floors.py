"""Prints the oldest release of each dependency that pyproject.toml allows, as pip constraints."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def floors():
    """The floor of each package that nnkit imports. One that has none is an error."""
    extras = PROJECT["optional-dependencies"]
    lines = [*PROJECT["dependencies"], *extras["images"], *extras["audio"]]
    stated = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", line) for line in lines)
    return dict(found.groups() for found in stated)


if __name__ == "__main__":
    print(*(f"{name}=={version}" for name, version in floors().items()), sep="\n")
