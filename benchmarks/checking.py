"""How long `inspect` and `validate` take as whole commands, beside onnx's own checker.

    python benchmarks/checking.py [MODEL...]

With no models it makes chains of 10,000 to 100,000 operators in both formats, to show how time and
memory grow. Each figure is the median of three runs; set RUNS for another number.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from processes import Failed, python_cost

SIZES = (10_000, 30_000, 100_000)
PEER = "import onnx, sys; onnx.checker.check_model(sys.argv[1], full_check=True)"


def measure(*arguments: str) -> str:
    try:
        costs = [python_cost(*arguments) for _ in range(int(os.environ.get("RUNS", 3)))]
    except Failed:
        return "refused"
    seconds, peak = map(statistics.median, zip(*costs, strict=True))
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def write_chains(folder: Path) -> None:
    """Residual blocks of a matrix product, an activation and a sum, each with its own weights."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from helpers.case import Const, data
    from helpers.models.circle_nets import CircleNet
    from helpers.models.onnx_nets import OnnxNet, declared

    for size in SIZES:
        onnx, circle = OnnxNet(), CircleNet()
        x, y = onnx.input(data(1, 4)), circle.operand(data(1, 4))
        for _ in range(size // 4):
            weights = Const(data(4, 4))
            x = onnx.op("Tanh", onnx.op("Add", x, onnx.op("Relu", onnx.op("MatMul", x, weights))))
            product = circle.op("RELU", circle.op("FULLY_CONNECTED", y, weights, None))
            y = circle.op("TANH", circle.op("ADD", y, product, options="AddOptions"))
        (folder / f"{size:06}.onnx").write_bytes(onnx.case(declared(x, "float32", [1, 4])).model)
        (folder / f"{size:06}.tflite").write_bytes(circle.case(y).model)


def report(paths: list[Path]) -> None:
    print("| Model | File | `inspect` | `validate` | onnx's checker |\n|---|---|---|---|---|")
    for path in paths:
        cells = [path.parent.name if path.stem == "model" else path.name.lstrip("0")]
        cells.append(f"{path.stat().st_size / 1e6:.1f} MB")
        cells += [measure("-m", "nnkit", command, str(path)) for command in ("inspect", "validate")]
        cells.append(measure("-c", PEER, str(path)) if path.suffix == ".onnx" else "-")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    if sys.argv[1:]:
        report([Path(argument) for argument in sys.argv[1:]])
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_chains(Path(folder))
            report(sorted(Path(folder).iterdir(), key=lambda path: (path.suffix, path.name)))


if __name__ == "__main__":
    main()
