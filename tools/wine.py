"""Install a Windows Python under Wine, with nnkit's dependencies and zig, and run it.

    python -m tools.wine                    downloads the Windows programs, unless that is done
    python -m tools.wine -m nnkit devices   also runs that Python with these arguments

It needs Wine and micromamba, and keeps all that it makes in `FOLDER`. nnkit is this checkout's.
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
OVERRIDES = "ucrtbase=n,b;wbemprox,mscoree,mshtml,winedbg.exe,winemenubuilder.exe="


def requirements():
    """pip judges a dependency's markers by the system that it runs on, so it misses colorama."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return [*project["dependencies"], *extras["onnxruntime"], "pytest", "colorama"]


def wine(*line, **options):
    """Run a Windows program. Its streams are pipes, since Wine cannot give it a file as one."""
    environment = {
        **{
            name: text for name, text in os.environ.items() if name not in ("CC", "NNKIT_CACHE_DIR")
        },
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": OVERRIDES,
        "PYTHONPATH": f"Z:{ROOT}",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    # Wine's services would hold the pipes open for as long as they linger, so they start first.
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    for start in (["wineserver", "-p5"], ["wine", "cmd", "/c", "exit"]):
        subprocess.run(start, env=environment, check=False, **quiet)
    line = ["wine", *map(str, line)]
    return subprocess.run(line, input=b"", capture_output=True, env=environment, **options)


def python(*arguments, **options):
    download()
    prepare_wine()
    return wine(PYTHON / "python.exe", *arguments, **options)


def pip(*arguments):
    quietly(sys.executable, "-m", "pip", *arguments, *FOR_WINDOWS)


def quietly(*line, **options):
    """Show a command's output only if it fails."""
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}")


def install_python():
    line = ["create", "-y", "-p", PYTHON, "--platform", "win-64", "-c", "conda-forge"]
    environment = {**os.environ, "CONDA_OVERRIDE_WIN": "10"}
    quietly("micromamba", *line, f"python={VERSION}", env=environment)
    pip("install", "--no-compile", "--target", PACKAGES, *requirements())


def download_zig(folder):
    pip("download", "--dest", folder, ZIG)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(ZIG_PARTS)])
    return folder / "ziglang"


def download():
    stamp, wanted = FOLDER / "downloaded", "\n".join([VERSION, ZIG, *requirements()])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not shutil.which("micromamba"):
        sys.exit("install micromamba first: it fetches Python for Windows from conda-forge")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with ThreadPoolExecutor() as jobs, tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        zig = jobs.submit(download_zig, Path(scratch))
        install_python()
        zig.result().rename(PACKAGES / "ziglang")
    stamp.write_text(wanted)


def prepare_wine():
    """Make it Windows 10, with the one function of that which Rust needs and Wine 8 lacks."""
    if (stamp := FOLDER / "prepared").exists():
        return
    wine("winecfg", "-v", "win10", check=True)
    folder, name = PREFIX / "drive_c/windows/system32", "bcryptprimitives.dll"
    if not (folder / name).exists():
        flags = ["-lldmingw", "-dll", "-noentry", "-machine:x64", f"-out:{name}", "advapi32.dll"]
        export = "-export:ProcessPrng=advapi32.SystemFunction036"
        wine(PACKAGES / "ziglang/zig.exe", "lld-link", *flags, export, cwd=folder, check=True)
    stamp.touch()


if __name__ == "__main__":
    download()
    if sys.argv[1:]:
        done = python(*sys.argv[1:])
        sys.stdout.buffer.write(done.stdout)
        sys.stderr.buffer.write(done.stderr)
        sys.exit(done.returncode)
