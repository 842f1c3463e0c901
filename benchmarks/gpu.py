"""Check and time nnkit on a GPU, beside PyTorch eager if that is installed. It downloads nothing.

It makes ResNet-50 and BERT-base with made-up weights, at batch 1 in float32. It checks each against
`ref`, tunes its tiles, and prints Markdown tables. A time is the median of whole calls, from arrays
on the host to arrays on the host. The exit code is 1 if a result is wrong or a step fails.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gpu_networks import NETWORKS
from gpu_steps import Settings

import nnkit
from nnkit.kernels.opencl.choice import choose_device
from nnkit.kernels.opencl.probe import verdict

Result = dict[str, Any]  # with "failure" or "skipped" if the step has come to nothing

BUDGET = 465  # seconds for the steps, so that the whole takes under eight minutes
TIMED_SECONDS, SMALL_TIMED_SECONDS = 3, 0.1
TUNING_SHARE = 0.5  # of a network's remaining time, after which no trial starts
STEP_SHARE = 0.75  # of the same, after which a step that others follow is ended


def run_step(python: str, step: str, settings: Settings, limit: float) -> Result:
    """Run a step in a process of its own, which is ended at the limit even if a driver hangs."""
    print(f"{settings.network}: {step}", file=sys.stderr, flush=True)
    line = [python, str(Path(__file__).with_name("gpu_steps.py")), step, json.dumps(settings)]
    try:
        done = subprocess.run(line, stdout=subprocess.PIPE, timeout=max(limit, 0), check=False)
    except subprocess.TimeoutExpired:
        return {"skipped": "out of time"}
    except OSError as error:
        return {"failure": f"FAILED: {error.strerror}"}
    if done.returncode:
        return {"failure": f"FAILED with exit code {done.returncode}"}
    return json.loads(done.stdout.splitlines()[-1])


def run_network(settings: Settings, torch_python: str, deadline: float) -> dict[str, Result]:
    def step(name: str, python: str = sys.executable, share: float = STEP_SHARE) -> Result:
        left = deadline - time.monotonic()
        own = settings._replace(seconds=left * TUNING_SHARE) if name == "tune" else settings
        return run_step(python, name, own, left * share)

    if setback := step("prepare"):
        return dict.fromkeys(("untuned", "torch", "tune", "tuned"), setback)
    results = {"untuned": step("untuned"), "torch": step("torch", torch_python)}
    if "ms" not in results["untuned"]:  # tuning holds each tile against the untuned results
        return results | {name: {"skipped": "not run"} for name in ("tune", "tuned")}
    return results | {"tune": step("tune"), "tuned": step("tuned", share=1)}


def _cell(result: Result) -> str:
    return result.get("failure") or result.get("skipped") or f"{result['ms']:.2f} ms"


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")


def report(results: dict[str, dict[str, Result]]) -> None:
    rows, tiles = [], []
    for name, steps in results.items():
        ours, theirs = steps["tuned" if "ms" in steps["tuned"] else "untuned"], steps["torch"]
        error = f"{ours['error']:.1e}" if "ms" in ours else "-"
        ratio = f"{ours['ms'] / theirs['ms']:.2f}x" if "ms" in ours and "ms" in theirs else "-"
        tuned = _cell(steps["tuned"])
        if "ms" in steps["tuned"] and "tiles" not in steps["tune"]:
            tuned += f" (tuning: {_cell(steps['tune'])})"
        rows.append([name, error, _cell(steps["untuned"]), tuned, _cell(theirs), ratio])
        for x in steps["tune"].get("tiles", ()):
            times = (f"{x[key]:.3f} ms" for key in ("default_ms", "ms"))
            tiles.append([name, x["work"], str(x["default_tile"]), str(x["tile"]), *times])
    print(*{steps["torch"].get("about", "no PyTorch") for steps in results.values()}, sep="; ")
    _print_table(["Model", "Error", "Untuned", "Tuned", "PyTorch eager", "nnkit / PyTorch"], rows)
    if tiles:
        _print_table(["Model", "Work", "Default", "Best", "Default's time", "Best's time"], tiles)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", action="append", choices=NETWORKS, help="by default, both")
    parser.add_argument("--device", help="as for nnkit; by default the first GPU")
    parser.add_argument("--seconds", type=float, default=BUDGET, help="the time budget")
    parser.add_argument("--small", action="store_true", help="tiny networks, to try this script")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    options = parser.parse_args()
    end = time.monotonic() + options.seconds
    try:
        device = choose_device(options.device)
    except nnkit.Error as error:
        print(error, file=sys.stderr)
        return error.exit_code
    kernels = "GPU" if verdict(device).gpu_schedules else "CPU"
    print(f"nnkit {nnkit.__version__} with its {kernels} kernels on {device.identity}", flush=True)

    names, results = options.network or [*NETWORKS], {}
    seconds = SMALL_TIMED_SECONDS if options.small else TIMED_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(names):
            hardware = device.index, device.name, device.kind == "cpu"
            settings = Settings(name, options.small, folder, *hardware, seconds)
            deadline = time.monotonic() + (end - time.monotonic()) / (len(names) - number)
            results[name] = run_network(settings, options.torch_python, deadline)
    report(results)
    return int(any("failure" in step for steps in results.values() for step in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
