"""The peak memory of `nnkit run` on streams of 1,000 and 10,000 records. It should not grow.

python benchmarks/streaming.py [MODEL RECORD.npy] [--backend B]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
COUNTS = (1_000, 10_000)
ALLOWED_GROWTH = 1_000_000  # bytes: the allocator's noise


def peak_memory(model: Path, record: bytes, count: int, options: list[str]) -> int:
    """A child's peak starts from its parent's size, so this script imports nothing large."""
    line = [sys.executable, "-m", "nnkit", "run", str(model), "-", *options]
    with tempfile.TemporaryFile() as messages:
        process = subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=messages
        )
        assert process.stdin is not None
        with process.stdin as stream:
            for _ in range(count):
                stream.write(record)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            messages.seek(0)
            sys.exit(messages.read().decode())
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=EXAMPLES / "digits.onnx")
    parser.add_argument("record", nargs="?", type=Path, default=EXAMPLES / "seven.npy")
    parser.add_argument("--backend", default="cpu")
    chosen = parser.parse_args()
    record, backend, grows = chosen.record.read_bytes(), ["--backend", chosen.backend], False
    peak_memory(chosen.model, record, 1, backend)  # fills the cache
    print(f"{'output':10}" + "".join(f"{count:>10,} records" for count in COUNTS))
    with tempfile.TemporaryDirectory() as folder:
        for name, options in {
            "-o -": ["-o", "-"],
            "-o y.npz": ["-o", f"{folder}/y.npz"],
            "--json": ["--json"],
        }.items():
            peaks = [peak_memory(chosen.model, record, n, backend + options) for n in COUNTS]
            print(f"{name:10}" + "".join(f"{peak / 1e6:>15.1f} MB" for peak in peaks))
            grows |= peaks[1] > peaks[0] + ALLOWED_GROWTH
    return int(grows)


if __name__ == "__main__":
    sys.exit(main())
