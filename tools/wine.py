"""Install a Windows Python under Wine, with nnkit's dependencies and zig, and run it.

    python -m tools.wine                    installs it, unless that has been done
    python -m tools.wine -m nnkit devices   also runs it with these arguments, on this checkout

It needs Wine and micromamba, and keeps all that it makes in `FOLDER`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = Path.home() / ".cache/nnkit-wine"  # not in the checkout: Wine links its drive Z: to /
PYTHON, PREFIX = FOLDER / "python", FOLDER / "prefix"
PACKAGES = PYTHON / "Lib/site-packages"
VERSION = "3.12"
ZIG = "ziglang==0.17.1"
ZIG_PARTS = ("ziglang/__init__.py", "ziglang/zig.exe", "ziglang/lib/include/")  # all that is used
FOR_WINDOWS = ["--platform", "win_amd64", "--python-version", VERSION, "--only-binary", ":all:"]

# Python gets Microsoft's own C runtime. Wine 8 crashes in WMI, which `platform` can do without.
OVERRIDES = "ucrtbase=n,b;wbemprox,mscoree,mshtml,winemenubuilder.exe="


def requirements():
    """pip judges a dependency's markers by the system that it runs on, so it misses colorama."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return [*project["dependencies"], *extras["onnxruntime"], "pytest", "colorama"]


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def wine(*line, **options):
    """Run a Windows program. Its streams are pipes, since Wine cannot give it a file as one."""
    environment = {
        **{
            name: text for name, text in os.environ.items() if name not in ("CC", "NNKIT_CACHE_DIR")
        },
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": OVERRIDES,
        "PYTHONPATH": windows_path(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    # Wine's services would hold the pipes open for as long as they linger, so they start first.
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.run(["wine", "cmd", "/c", "exit"], env=environment, check=False, **quiet)
    line = ["wine", *map(str, line)]
    return subprocess.run(line, input=b"", capture_output=True, env=environment, **options)


def python(*arguments, **options):
    return wine(PYTHON / "python.exe", *arguments, **options)


def pip(*arguments):
    quietly("pip", sys.executable, "-m", "pip", *arguments, *FOR_WINDOWS)


def quietly(what, *line, **options):
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}{what} has failed")


def install_python():
    line = ["create", "-y", "-p", PYTHON, "--platform", "win-64", "-c", "conda-forge"]
    environment = {**os.environ, "CONDA_OVERRIDE_WIN": "10"}
    quietly("micromamba", "micromamba", *line, f"python={VERSION}", env=environment)
    pip("install", "--no-compile", "--target", PACKAGES, *requirements())


def download_zig(folder):
    pip("download", "--dest", folder, ZIG)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(ZIG_PARTS)])
    return folder / "ziglang"


def add_missing_library():
    """Extensions in Rust need a function that Wine 8 has only under an older name."""
    folder, name = PREFIX / "drive_c/windows/system32", "bcryptprimitives.dll"
    if not (folder / name).exists():
        flags = ["-lldmingw", "-dll", "-noentry", "-machine:x64", f"-out:{name}", "advapi32.dll"]
        export = "-export:ProcessPrng=advapi32.SystemFunction036"
        wine(PACKAGES / "ziglang/zig.exe", "lld-link", *flags, export, cwd=folder, check=True)


def install():
    stamp, wanted = FOLDER / "installed", "\n".join([VERSION, ZIG, *requirements()])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        sys.exit(f"install {' and '.join(missing)} first")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with ThreadPoolExecutor() as jobs, tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        zig, interpreter = jobs.submit(download_zig, Path(scratch)), jobs.submit(install_python)
        wine("winecfg", "-v", "win10", check=True)
        interpreter.result()
        zig.result().rename(PACKAGES / "ziglang")
    add_missing_library()
    stamp.write_text(wanted)


if __name__ == "__main__":
    install()
    if sys.argv[1:]:
        done = python(*sys.argv[1:])
        sys.stdout.buffer.write(done.stdout)
        sys.stderr.buffer.write(done.stderr)
        sys.exit(done.returncode)
