"""Race nnkit against onnxruntime on ensembles of 300 trees, for 1 row and for 10,000.

python benchmarks/race_trees.py [--threads N] [--models FOLDER]

It trains the models with scikit-learn and LightGBM, and exports them as their users do. The exit
code is 1 if nnkit is the slower in any race, or if the two disagree.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import nnkit
from nnkit.graph.maps import arrays_in

TREES, FEATURES, ROWS = 300, 20, (1, 10_000)
ROUNDS, SECONDS_A_ROUND = 5, 0.05
REST = 0.05  # seconds, in which the other runtime's threads stop spinning


def samples(rows: int, seed: int) -> Any:
    return np.random.default_rng(seed).normal(size=(rows, FEATURES)).astype(np.float32)


def export(name: str) -> bytes:
    import lightgbm
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier

    x = samples(2_000, seed=0)
    y = np.sin(x[:, 0] * x[:, 1]) + np.abs(x[:, 2]) + x[:, 3:].sum(axis=1) / 4
    if name == "lightgbm_classifier":
        model = lightgbm.LGBMClassifier(n_estimators=TREES, verbose=-1).fit(x, (y > 1).astype(int))
        types = [("X", FloatTensorType([None, FEATURES]))]
        return bytes(onnxmltools.convert_lightgbm(model, initial_types=types).SerializeToString())
    if name == "boosted_regressor":
        model = GradientBoostingRegressor(n_estimators=TREES, max_depth=6, max_features=4).fit(x, y)
    else:
        classes = np.array(["low", "middle", "high"])[np.digitize(y, [0, 1.5])]
        model = RandomForestClassifier(TREES).fit(x, classes)
    return bytes(skl2onnx.to_onnx(model, x[:1]).SerializeToString())


def median_seconds(call: Callable[[], object]) -> float:
    time.sleep(REST)
    times, end = list[float](), time.perf_counter() + SECONDS_A_ROUND
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def agree(ours: list[Any], theirs: list[Any]) -> bool:
    """Labels are left out, as a tied vote may go either way."""
    pairs = zip(arrays_in(ours[-1]), arrays_in(theirs[-1]), strict=True)
    return all(np.allclose(a, b, rtol=1e-4, atol=1e-5) for a, b in pairs)


def race(path: Path, threads: int) -> bool:
    """Print a line for each batch size, and say whether nnkit has won or drawn them all."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    peer, session = (
        onnxruntime.InferenceSession(path, options),
        nnkit.Session(path, threads=threads),
    )
    is_good = True
    for rows in ROWS:
        inputs = {"X": samples(rows, seed=1)}
        calls = [lambda x=inputs: session.run(x), lambda x=inputs: peer.run(None, x)]
        agrees = agree(*(call() for call in calls))
        rounds = [[*map(median_seconds, calls)] for _ in range(ROUNDS)]
        ours, theirs = np.min(rounds, axis=0)
        times = f"{ours * 1e3:>10.4f}{theirs * 1e3:>13.4f}{ours / theirs:>7.2f}"
        print(f"{path.stem:20}{rows:>7,}{times}" + ("" if agrees else "  the outputs differ"))
        is_good &= agrees and ours <= theirs
    return is_good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models")
    chosen = parser.parse_args()
    print(f"{'model':20}{'rows':>7}{'nnkit ms':>10}{'onnxruntime':>13}{'ratio':>7}")
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = chosen.models or Path(temporary)
        folder.mkdir(exist_ok=True)
        for name in ("boosted_regressor", "lightgbm_classifier", "random_forest"):
            if not (path := folder / f"{name}.onnx").exists():
                path.write_bytes(export(name))
            results.append(race(path, chosen.threads))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
