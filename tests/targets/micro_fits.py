"""Say whether TensorFlow Lite Micro loads and runs models in given arenas.

Reads a JSON list of [path, arena size], and prints a list of booleans. The runtime may crash when
the arena is short, so each try has a process of its own.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime


def fits(path, size):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        data = Path(path).read_bytes()
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=size)
        for position in range(runtime.schema_fb.Model.GetRootAs(data).Subgraphs(0).InputsLength()):
            details = interpreter.get_input_details(position)
            interpreter.set_input(np.zeros(details["shape"], details["dtype"]), position)
        interpreter.invoke()
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    print(json.dumps([fits(*attempt) for attempt in json.load(sys.stdin)]))
