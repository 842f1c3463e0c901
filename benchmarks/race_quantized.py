"""Quantise float models, and race nnkit's `cpu` against each file's own runtime.

It prints a Markdown table, with a row for each format and type. The ratio in dB is that of the
peer's first output to the float model's. Inputs are found as in `race.py`, and also calibrate.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from processes import Failed
from race import WARM_UP, Entry, milliseconds, read_entry, require_agreement, table_row
from race_changing import QUANTISED_ERROR

import nnkit
from nnkit.analysis.bench import race
from nnkit.analysis.bench.benchmark import TimedSession
from nnkit.analysis.bench.workload import Workload
from nnkit.analysis.compare.sqnr import SqnrMeter
from nnkit.conversion.quantize.precision import STATIC_DTYPES

DTYPES = ("float32", "int8", "int16x8", "dynamic-int8", "weights-int8", "weights-int4")
PEERS = {"onnx": "onnxruntime", "tflite": "litert", "circle": "onert"}
HEADER = ("Model", "Peer", "Type", "Size", "dB", "Peer's time", "`cpu`")


def race_file(path: Path, entry: Entry, threads: int, expected: np.ndarray) -> list[str]:
    """The cells for one written file, from its size on."""
    peer = PEERS[path.suffix[1:]]
    workload = Workload(nnkit.load(path).inputs, entry.inputs, entry.inputs)
    sessions = {name: partial(nnkit.Session, path, name, threads=threads) for name in (peer, "cpu")}
    rivals = race.open_all(
        {name: partial(TimedSession, x, workload) for name, x in sessions.items()}
    )
    require_agreement("cpu", rivals["cpu"].outputs, rivals[peer].outputs, True, QUANTISED_ERROR)
    meter = SqnrMeter()
    meter.add(expected, rivals[peer].outputs[0])
    timings = race.race(rivals, None, WARM_UP)
    theirs, ours = (timings[name].median_ms / 1e3 for name in (peer, "cpu"))
    size = sum(file.stat().st_size for file in path.parent.iterdir())
    times = milliseconds(theirs), f"{milliseconds(ours)} ({ours / theirs:.2f}x)"
    return [f"{size / 1e6:.1f} MB", f"{meter.parts()[0].sqnr:.1f}", *times]


def rows(
    entry: Entry, formats: Sequence[str], dtypes: Sequence[str], threads: int
) -> Iterator[str]:
    expected = nnkit.Session(entry.model).run(entry.inputs)[0]
    for suffix in formats:
        options = {"inputs": entry.inputs, "static": True, "target": PEERS[suffix], "verify": False}
        for dtype in dtypes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"model.{suffix}")
                samples = [tuple(entry.inputs)] if dtype in STATIC_DTYPES else None
                try:
                    nnkit.convert(entry.model, path, dtype=dtype, calibrate=samples, **options)
                    cells = race_file(path, entry, threads, expected)
                except nnkit.Unsupported:
                    cells = ["refused", "", "", ""]
            yield table_row(entry.name, PEERS[suffix], dtype, *cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--to", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--shape", action="append", default=[], help="for seeded inputs")
    parser.add_argument("--threads", type=int, default=1, help="for each rival; by default 1")
    chosen, failures = parser.parse_args(), 0
    print(table_row(*HEADER), "|---" * len(HEADER) + "|", sep="\n")
    for model in chosen.models:
        try:
            entry = read_entry(model, chosen.shape)
            for row in rows(entry, chosen.to, chosen.dtype, chosen.threads):
                print(row, flush=True)
        except (Failed, nnkit.Error) as error:
            print(f"{model}: {error}", file=sys.stderr)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
