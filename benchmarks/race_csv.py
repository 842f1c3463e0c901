"""Score a CSV file with `nnkit run`, and with numpy.loadtxt, onnxruntime and numpy.savetxt.

python benchmarks/race_csv.py [--rows N] [--features N] [--classes N] [--rounds N]

It exits with 1 if nnkit takes more CPU time, if its memory grows with the file, or if the two
disagree.
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from processes import python_cost

ALLOWED_GROWTH = 2_000_000  # bytes: the allocator's noise
HIDDEN = 32
SCRIPT = """
import sys, numpy as np, onnxruntime
model, source, target = sys.argv[1:]
x = np.loadtxt(source, np.float32, delimiter=",", skiprows=1, ndmin=2)
(y,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
np.savetxt(target, y, "%.9g", delimiter=",")
"""


def write_model(path: Path, features: int, classes: int) -> None:
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        net (float[N,{features}] x) => (float[N,{classes}] y) {{
            a = MatMul(x, first)
            b = Relu(a)
            c = MatMul(b, second)
            y = Sigmoid(c)
        }}"""
    )
    rng = np.random.default_rng(0)
    for name, shape in {"first": (features, HIDDEN), "second": (HIDDEN, classes)}.items():
        weights = rng.normal(size=shape, scale=shape[0] ** -0.5).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def write_table(path: Path, rows: int, features: int) -> None:
    values = np.random.default_rng(1).normal(size=(min(rows, 10_000), features))
    lines = [",".join(f"{value:.6f}" for value in row) + "\n" for row in values]
    with path.open("w") as file:
        file.write(",".join(f"f{n}" for n in range(features)) + "\n")
        file.writelines(lines[n % len(lines)] for n in range(rows))


def measure(*arguments: object) -> tuple[float, float, int]:
    """A Python process's CPU seconds, its seconds by the clock, and its peak memory."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost = python_cost(*arguments)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, *cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("--classes", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        names = "net.onnx", "x.csv", "tenth.csv", "ours.csv", "theirs.csv"
        model, table, tenth, ours, theirs = (Path(folder, name) for name in names)
        write_model(model, chosen.features, chosen.classes)
        write_table(table, chosen.rows, chosen.features)
        write_table(tenth, chosen.rows // 10, chosen.features)
        lines = {
            "nnkit, a tenth": ["-m", "nnkit", "run", model, tenth, "-o", ours],
            "nnkit": ["-m", "nnkit", "run", model, table, "-o", ours],
            "script": ["-c", SCRIPT, model, table, theirs],
        }
        measure(*lines["nnkit, a tenth"])  # fills the cache
        rounds = [[measure(*line) for line in lines.values()] for _ in range(chosen.rounds)]
        found = np.loadtxt(ours, delimiter=",", skiprows=1)
        agree = np.allclose(found, np.loadtxt(theirs, delimiter=","), atol=1e-5)
    best = np.min(rounds, axis=0)
    print(f"{chosen.rows:,} rows of {chosen.features} numbers in, and {chosen.classes} out")
    for name, (cpu, clock, peak) in zip(lines, best, strict=True):
        print(f"{name:15}{cpu:7.2f} s of CPU{clock:7.2f} s by the clock{peak / 1e6:7.0f} MB")
    print("the results", "agree" if agree else "differ")
    (_, _, small_peak), (our_time, _, our_peak), (their_time, _, _) = best
    return int(not agree or our_time > their_time or our_peak > small_peak + ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
