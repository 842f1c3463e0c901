"""From a seed to one input of the fuzzer: some files, and the command lines to try on them."""

import io
import json
import random
import zipfile
from dataclasses import dataclass, field
from functools import cache

import cases
import numpy as np
import onnx
from google.protobuf import json_format, text_format
from helpers.case import Case
from helpers.cli import DIGITS, SEVEN
from helpers.models.kernel_samples import samples as kernel_samples

from fuzz import array_files, circle_models, onnx_models, raw, values

MAX_SEED_BYTES = 50_000
MODEL = "model"


@dataclass
class Sample:
    source: str
    kind: str = ""  # of mutation
    thorough: bool = True  # it meets the cache, and every command even if it is invalid
    files: dict = field(default_factory=dict)
    commands: list = field(default_factory=list)


@cache
def corpus(only):
    """The cases whose names hold this text."""
    kernels = {f"kernel: {name}": case for name, case in kernel_samples().items()}
    every = cases.table() | {name: case.as_file() for name, case in kernels.items() if only in name}
    every["examples: digits"] = Case(DIGITS.read_bytes(), [np.load(SEVEN)])
    small = ((name, case) for name, case in every.items() if _bytes(case) <= MAX_SEED_BYTES)
    return [(name, case) for name, case in small if only in name]


def _bytes(case):
    return len(case.model) + sum(getattr(array, "nbytes", 0) for array in case.inputs)


def make(seed, backend, only=""):
    rng = random.Random(seed)
    source, case = rng.choice(corpus(only))
    sample, arrays = Sample(source, thorough=seed % 8 == 0), list(case.inputs)
    is_onnx = case.model[4:8] not in (b"CIR0", b"TFL3")
    kinds = {"structure": 56, "bytes": 14, "values": 6, "array file": 10}
    kinds |= {"text": 9, "external data": 3} if is_onnx else {"nnpackage": 6, "bytes": 20}
    (sample.kind,) = rng.choices(list(kinds), kinds.values())
    sample.files[MODEL] = case.model
    if sample.kind == "structure":
        model, types = (onnx_models if is_onnx else circle_models).mutate(rng, case.model, arrays)
        sample.files[MODEL] = model.SerializeToString() if is_onnx else model
        arrays = _refitted(arrays, types)
    elif sample.kind in _REWRITES:
        sample.files = _REWRITES[sample.kind](rng, case.model)
    if not all(isinstance(array, np.ndarray) for array in arrays):
        arrays = []
    if arrays and (sample.kind == "values" or rng.random() < 0.1):
        at = rng.choice(
            [n for n, x in enumerate(arrays) if x.dtype.kind == "i"] or range(len(arrays))
        )
        arrays[at] = values.with_odd_values(rng, arrays[at])
    inputs = [(".npy", array_files.npy(array)) for array in arrays]
    if arrays and sample.kind == "array file":
        at = rng.randrange(len(arrays))
        inputs[at] = array_files.mutated(rng, arrays[at])
    names = [f"x{n}{suffix}" for n, (suffix, _) in enumerate(inputs)]
    sample.files |= {name: data for name, (_, data) in zip(names, inputs, strict=True)}
    sample.commands = _commands(rng, names, backend, sample.thorough)
    if sample.kind in ("values", "array file"):  # the model is the seed itself
        del sample.commands[:2]
    return sample


def _refitted(arrays, types):
    """The seed's inputs in the mutated model's types, or none if they cannot be had."""
    found = []
    for array, typed in zip(arrays, types, strict=False):
        if typed is None or not isinstance(array, np.ndarray):
            return []
        own = [*array.shape, *[1] * len(typed[1])]
        shape = [own[axis] if size is None else size for axis, size in enumerate(typed[1])]
        if not values.is_small(shape):
            return []
        found.append(values.fitted(array, typed[0], shape))
    return found


def _as_text(rng, data):
    model = onnx.ModelProto.FromString(data)
    print_model = rng.choice(
        [onnx.printer.to_text, text_format.MessageToString, json_format.MessageToJson]
    )
    text = print_model(model).encode()
    return {MODEL: (raw.mutate_text if rng.random() < 0.8 else raw.mutate_bytes)(rng, text)}


def _with_external_data(rng, data):
    model, weights = onnx.ModelProto.FromString(data), b""
    for tensor in model.graph.initializer:
        entries = {"location": "weights", "offset": len(weights), "length": len(tensor.raw_data)}
        weights += tensor.raw_data
        if rng.random() < 0.5:
            odd = rng.choice([values.name(rng), values.integer(rng), values.real(rng), ".", MODEL])
            entries[rng.choice(list(entries))] = odd
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
    weights = raw.mutate_bytes(rng, weights) if rng.random() < 0.3 else weights
    return {MODEL: model.SerializeToString(), "weights": weights}


def _as_package(rng, data):
    manifest = {"major-version": "1", "models": ["net.circle"], "model-types": ["circle"]}
    text, zipped = json.dumps(manifest).encode(), rng.random() < 0.7
    damage_archive = zipped and rng.random() < 0.7
    text = text if damage_archive else raw.mutate_text(rng, text)
    members = {"metadata/MANIFEST": text, "net.circle": data}
    if not zipped:
        return {f"{MODEL}/{name}": content for name, content in members.items()}
    methods = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, *rng.choices(methods, [8, 8, 1, 1]))
    return {MODEL: raw.mutate_bytes(rng, file.getvalue()) if damage_archive else file.getvalue()}


_REWRITES = {
    "bytes": lambda rng, data: {MODEL: raw.mutate_bytes(rng, data)},
    "text": _as_text,
    "external data": _with_external_data,
    "nnpackage": _as_package,
}


def _commands(rng, inputs, backend, thorough):
    def sometimes(*choices, share=0.5):
        return rng.choice(choices).split() if rng.random() < share else []

    lenient = sometimes("--lenient", share=0.1)
    validate = ["validate", MODEL, *lenient, *sometimes("--json", "--backend cpu", share=0.3)]
    inspect = ["inspect", MODEL, *sometimes("--nodes --tensors", "--nodes --tensors --json")]
    inspect += sometimes("--html out/page.html", share=0.05)
    run = ["run", MODEL, *inputs, "--random", *lenient]
    run += ["--backend", backend if rng.random() < 0.7 else "ref"]
    texts = "-o out/y.csv", "--format jsonl", "-o out/y.wav --sample-rate 8000"
    run += sometimes("--json", "-o out/y.npz", "-o out/y/", "--top 2", "--tensor *", *texts)
    if not all(name.endswith(".npy") for name in inputs):
        run += sometimes("--chunk 3", "--chunk 2 --overlap 1", "--keep id", share=0.3)
    targets = {"onnx": 6, "tflite": 4, "circle": 2, "nnpackage": 0.3, "onnxtxt": 0.5, "json": 0.2}
    convert = ["convert", MODEL, "out/model", "--to", *rng.choices(list(targets), targets.values())]
    convert += [*(word for name in inputs for word in ("-i", name)), *lenient]
    others = "--static", "--dtype float16", "--layout nhwc", "--opset 13", "--json"
    convert += [*sometimes(*others, share=0.3), *sometimes("--no-verify", share=0.3)]
    again = [run] * thorough  # from the cache
    return [validate, inspect, run, *again, convert]
