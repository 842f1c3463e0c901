"""The time and peak memory of a whole `nnkit convert`, verification included.

    python benchmarks/converting.py MODEL... [--runs N]

Each model goes to the two formats that it is not in. Times are the median of the runs. The aim for
ResNet-50 is under 5 s, with a peak under five times its file.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUFFIXES = (".onnx", ".circle", ".tflite")


def measure(model: Path, out: Path, runs: int) -> list[str]:
    line = [sys.executable, "-m", "nnkit", "convert", model, out]
    wall, processor, peak = [], [], 0
    for _ in range(runs):
        start = time.perf_counter()
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            return [f"exit {os.waitstatus_to_exitcode(status)}", "-", "-", "-"]
        wall.append(time.perf_counter() - start)
        processor.append(usage.ru_utime + usage.ru_stime)
        peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    times = [f"{statistics.median(seconds):.2f} s" for seconds in (wall, processor)]
    return [*times, f"{peak / 1e6:.0f} MB", f"{peak / model.stat().st_size:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(
        "| Model | File | To | Time | CPU time | Peak memory | Peak / file |" + "\n|" + "---|" * 7
    )
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            name = model.parent.name if model.stem == "model" else model.name
            for suffix in (suffix for suffix in SUFFIXES if suffix != model.suffix):
                cells = [name, f"{model.stat().st_size / 1e6:.1f} MB", suffix[1:]]
                cells += measure(model, Path(folder, f"out{suffix}"), arguments.runs)
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
