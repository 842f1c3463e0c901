"""The time and the peak memory of a whole Python process."""

import os
import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts from its parent's size, so a tiny parent stands between.
LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


class Failed(Exception):
    """A measurement could not be taken, or must not be trusted."""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def python_cost(*arguments: object, **variables: str) -> Cost:
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    line = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise Failed(done.stderr.strip() or "the process failed")
    seconds, peak = done.stdout.split()
    return Cost(float(seconds), int(peak))
