"""Quantise each model to TFLite and to ONNX, and race `cpu` against each format's own runtime.

    python benchmarks/race_quantized.py MODEL... [--dtype TYPE]

The inputs and the method are those of race.py. Those inputs also calibrate, and fix the sizes.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from processes import Failed
from race import FIRST_RUN, MEMORY, START_UP, Entry, race, read_entry, result_row, table_row

import nnkit

SUFFIXES = ("tflite", "onnx")
ROUNDS = 1  # of whole processes


def quantized(entry: Entry, dtype: str, out: Path) -> Entry:
    names = [x.name for x in nnkit.load(entry.model).inputs]
    inputs, samples = dict(zip(names, entry.inputs, strict=True)), out.with_suffix(".npz")
    np.savez(samples, **inputs)
    shapes = {name: value.shape for name, value in inputs.items()}
    nnkit.convert(entry.model, out, dtype=dtype, calibrate=samples, shapes=shapes)
    return replace(entry, name=f"{entry.name}, {dtype}", model=out, twin=out, quantised=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--dtype", default="int16x8", choices=("int8", "uint8", "int16x8"))
    parser.add_argument("--shape", action="append", default=[], help="for seeded inputs")
    arguments, failures = parser.parse_args(), 0
    header = ["Model", "Peer", "`cpu`", START_UP, FIRST_RUN, MEMORY]
    print(table_row(*header), "|---" * len(header) + "|", sep="\n")
    for model in arguments.models:
        for suffix in SUFFIXES:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    source = read_entry(model, arguments.shape)
                    entry = quantized(source, arguments.dtype, Path(folder, f"model.{suffix}"))
                    print(result_row(race(entry, ["cpu"], ROUNDS), ["cpu"]), flush=True)
            except (Failed, nnkit.Error) as error:
                print(f"{model} as {suffix}: {error}", file=sys.stderr)
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
