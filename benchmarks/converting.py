"""The time and peak memory of a whole `nnkit convert`, verification included.

    python benchmarks/converting.py MODEL... [--runs N]

Each model goes to the two formats that it is not in. Times are the median of the runs. The aim for
ResNet-50 is under 5 s, with a peak under five times its file.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from processes import Failed, python_cost

SUFFIXES = (".onnx", ".circle", ".tflite")


def measure(model: Path, out: Path, runs: int) -> list[str]:
    try:
        costs = [python_cost("-m", "nnkit", "convert", model, out) for _ in range(runs)]
    except Failed:
        return ["refused", "-", "-"]
    seconds, peak = map(statistics.median, zip(*costs, strict=True))
    return [f"{seconds:.2f} s", f"{peak / 1e6:.0f} MB", f"{peak / model.stat().st_size:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | File | To | Time | Peak memory | Peak / file |" + "\n|" + "---|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            name = model.parent.name if model.stem == "model" else model.name
            for suffix in (suffix for suffix in SUFFIXES if suffix != model.suffix):
                cells = [name, f"{model.stat().st_size / 1e6:.1f} MB", suffix[1:]]
                cells += measure(model, Path(folder, f"out{suffix}"), arguments.runs)
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
