"""Say whether TensorFlow Lite Micro loads and runs models in given arenas.

Reads a JSON list of [path, arena size], and prints a list of booleans. The runtime may crash when
the arena is short, so each try has a process of its own.
"""

import json
import os
import sys
from pathlib import Path

from tflite_micro.python.tflite_micro import runtime


def fits(path, size):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        runtime.Interpreter.from_bytes(Path(path).read_bytes(), arena_size=size).invoke()
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    print(json.dumps([fits(*attempt) for attempt in json.load(sys.stdin)]))
