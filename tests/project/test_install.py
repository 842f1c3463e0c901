"""nnkit works when it is installed from a wheel or a git URL, away from its checkout.

Nothing is downloaded: the new environment borrows this one's dependencies.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from helpers.cli import DIGITS, ROOT, SEVEN, require_program

import nnkit
from tools.floors import floors

OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def call(*line, cwd):
    """With neither the checkout nor the user's git settings in sight."""
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    done = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(package):
    files = (path for path in package.rglob("*") if path.is_file())
    return {path.relative_to(package) for path in files if "__pycache__" not in path.parts}


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    git, repository = require_program("git"), folder / "repository"
    shutil.copytree(ROOT / "nnkit", repository / "nnkit")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call(git, *step, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def installed(request, tmp_path_factory):
    """A new virtual environment with nnkit in it."""
    home = tmp_path_factory.mktemp("installed")
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    # Python does not follow the .pth files in a folder that one names, such as an editable nnkit's.
    borrowed = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    install = ("-m", "pip", "install", *OFFLINE, "--ignore-installed", "--no-compile")
    call(home / "bin/python", *install, request.param(home), cwd=home)
    return home


def test_every_file_is_installed_and_the_checkout_is_not_used(installed):
    script = "import json, nnkit, sys; print(json.dumps([nnkit.__file__, sys.path]))"
    file, path = json.loads(call(installed / "bin/python", "-c", script, cwd=installed))
    package = Path(file).parent
    assert package.is_relative_to(installed)
    assert str(ROOT) not in path
    assert files_in(package) == files_in(ROOT / "nnkit")
    assert (package / "py.typed").exists()
    assert nnkit.__version__ in call(installed / "bin/nnkit", "--version", cwd=installed)


def test_it_runs(installed, compiled_backend):
    expected = ROOT / "examples/seven_probabilities.npy"
    options = ("--backend", compiled_backend, "--no-fallback", "--expect", expected, "--json")
    printed = call(installed / "bin/nnkit", "run", DIGITS, SEVEN, *options, cwd=installed)
    result = json.loads(printed)
    assert (result["ok"], result["backend"]) == (True, compiled_backend)


def test_it_makes_a_page(installed):
    call(installed / "bin/nnkit", "inspect", DIGITS, "--html", "page.html", cwd=installed)
    assert "<script" in (installed / "page.html").read_text()


def imported_packages():
    for file in (ROOT / "nnkit").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.split(".")[0]


def test_all_that_is_imported_is_declared_with_a_floor():
    def canonical(names):
        return {name.lower().replace("_", "-") for name in names}

    providers = packages_distributions()
    for package in {*imported_packages()} - {"nnkit", "_typeshed", *sys.stdlib_module_names}:
        assert canonical(providers[package]) & canonical(floors()), package
