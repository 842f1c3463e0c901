"""Arrays in every form of input file, whole or damaged."""

import csv
import io
import json
import struct

import numpy as np
from helpers.names import AWKWARD_NAMES
from onnx import numpy_helper

from fuzz import raw, values

_DESCRIPTIONS = ["'>f8'", "'<U3'", "'|S0'", "'|V0'", "'|O'", "'<M8[s]'", "'<m8'", "'<f16'", "'<c8'"]
_DESCRIPTIONS += ["[('a', '<f4')]", "('<f4', (2,))", "[]", "None", "'|b1'", "'|V4'", "'<U0'"]


def npy(array):
    file = io.BytesIO()
    if array.dtype.kind == "O" or array.dtype.isbuiltin == 2:
        array = array.astype(str if array.dtype.kind == "O" else "float32")
    np.save(file, array)
    return file.getvalue()


def _with_header(rng, array):
    """A header that parses, and says something else of the same bytes."""
    shape = tuple(values.reshaped(rng, array.shape) if rng.random() < 0.5 else array.shape)
    description = rng.choice(_DESCRIPTIONS) if shape == array.shape else repr(array.dtype.str)
    header = (
        f"{{'descr': {description}, 'fortran_order': {rng.random() < 0.3}, 'shape': {shape}}}\n"
    )
    data = npy(array).partition(b"\n")[2] * 4
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def _archive(rng, array):
    file = io.BytesIO()
    key = rng.choice(["arr_0", "arr_0", "x0", "t0", *AWKWARD_NAMES[:3]])
    rng.choice([np.savez, np.savez_compressed])(file, **{key: np.load(io.BytesIO(npy(array)))})
    return file.getvalue()


def _image(rng, _array):
    from PIL import Image

    file, mode = io.BytesIO(), rng.choice(["L", "RGB"])
    Image.linear_gradient("L").resize((9, 7)).convert(mode).save(
        file, rng.choice(["PNG", "JPEG", "BMP"])
    )
    return file.getvalue()


def _table(rng, array):
    """Rows along the first axis, in any dialect, and perhaps with a title and a header."""
    rows = array.reshape(len(array) if array.ndim and array.size else 1, -1).tolist()
    if rng.random() < 0.5:
        rows.insert(0, [values.name(rng) if rng.random() < 0.2 else "id" for _ in rows[0]])
    for _ in range(rng.choice([0, 0, 1, 2])):
        rows.insert(rng.randint(0, len(rows)), rng.choice([[], ["Total"], ["", ""], ["# a"]]))
    file, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(file, delimiter=rng.choice(",,;\t| "), quoting=quoting).writerows(rows)
    return file.getvalue().replace(".", rng.choice("...,"))


def _json_lines(rng, array):
    lines = [array.tolist()] * 2 if rng.random() < 0.5 else [{"id": 1, "x0": array.tolist()}] * 2
    return "".join(json.dumps(line, default=str) + "\n" for line in lines)


_TEXTS = {
    ".json": lambda _, array: json.dumps(array.tolist(), default=str),
    ".jsonl": _json_lines,
    ".csv": _table,
}


def _sound(rng, array, kind):
    import soundfile

    samples = np.linspace(-1, 1, 2 * max(array.shape[-1:] or [1]) or 2).reshape(-1, 2)
    subtype = rng.choice(["PCM_16", "PCM_24", *(["FLOAT", "IMA_ADPCM"] if kind == "WAV" else [])])
    file, channels = io.BytesIO(), rng.choice([1, 1, 2])
    soundfile.write(file, samples[:, :channels], 8000, subtype, format=kind)
    return file.getvalue()


def mutated(rng, array):
    """A file's suffix and its bytes."""
    if rng.random() < 0.4:
        shape = values.reshaped(rng, array.shape) if rng.random() < 0.5 else array.shape
        array = values.fitted(
            array, rng.choice(values.TYPES), shape if values.is_small(shape) else ()
        )
        array = values.with_odd_values(rng, array)
    suffix = rng.choice([".npy", ".npy", ".npz", ".npz", ".pb", ".json", ".bin", ".png"])
    if rng.random() < 0.4:
        suffix = rng.choice([".csv", ".csv", ".jsonl", ".wav", ".flac"])
    if suffix == ".npy" and rng.random() < 0.5:
        return suffix, _with_header(rng, array)
    if suffix in _TEXTS:
        text = _TEXTS[suffix](rng, array).encode(errors="replace")
        mutate = raw.mutate_text if rng.random() < 0.8 else raw.mutate_bytes
        return suffix, mutate(rng, text) if text.strip() and rng.random() < 0.7 else text
    data = {
        ".npy": lambda: npy(array),
        ".npz": lambda: _archive(rng, array),
        ".pb": lambda: numpy_helper.from_array(array).SerializeToString(),
        ".bin": lambda: npy(array).partition(b"\n")[2],
        ".png": lambda: _image(rng, array),
        ".wav": lambda: _sound(rng, array, "WAV"),
        ".flac": lambda: _sound(rng, array, "FLAC"),
    }[suffix]()
    cut = rng.choice([128, len(data)])  # the header matters most
    return suffix, raw.mutate_bytes(rng, data[:cut]) + data[cut:] if rng.random() < 0.7 else data
