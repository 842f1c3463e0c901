"""Fuzz `validate`, `inspect`, `run` and `convert`. It exits with 1 if it finds a fault.

    PYTHONPATH=tests python -m fuzz --count 50000 --jobs 2 [--first SEED] [--sanitize]
    PYTHONPATH=tests python -m fuzz --replay SEED

A fault is exit code 4, a crash, a hang, a Python warning, an allocation that no check foresaw, a
control character in the output, JSON that is not strict, or a stray file. The first input of each
kind of fault is kept, with its command line and evidence. A seed gives the same input for as long
as the cases in tests/cases stay the same.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads; the jobs share the cores

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from helpers import sanitized
from helpers.cli import ROOT

from fuzz import samples
from fuzz.supervisor import Supervisor


def main():
    parser = argparse.ArgumentParser(
        "python -m fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--count", type=int, default=1000, help="how many inputs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--backend", default="cpu", help="for most runs; the others use ref")
    parser.add_argument("--only", default="", metavar="TEXT", help="mutate the cases so named")
    parser.add_argument("--sanitize", action="store_true", help="kernels under AddressSanitizer")
    parser.add_argument("--compile-all", action="store_true", help="however long that takes")
    parser.add_argument("--replay", type=int, nargs="+", metavar="SEED", help="show its evidence")
    parser.add_argument("--keep", type=Path, default=Path("fuzz-faults"), help="for failing inputs")
    options = parser.parse_args()
    if options.sanitize and not sanitized.is_active():
        environment = sanitized.environment()
        environment["ASAN_OPTIONS"] += ":max_allocation_size_mb=768"
        os.execve(sys.executable, sys.orig_argv, environment)
    # Compiled kernels are kept with those of the tests, apart from the user's own.
    os.environ.setdefault("NNKIT_CACHE_DIR", str(ROOT / ".pytest_cache/nnkit"))
    seeds = options.replay or range(options.first, options.first + options.count)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="nnkit-fuzz-") as scratch:
        supervisor = Supervisor(
            Path(scratch),
            options.keep,
            partial(samples.make, backend=options.backend, only=options.only),
            ration_compiling=not (options.compile_all or options.replay),
            verbose=bool(options.replay),
        )
        with suppress(KeyboardInterrupt):  # what has been tried is still reported
            supervisor.run(seeds, options.jobs)
    supervisor.report(time.monotonic() - started)
    return bool(supervisor.faults)


if __name__ == "__main__":
    sys.exit(main())
