"""The values in a file of any kind that an input may come in. Its content says which kind."""

from __future__ import annotations

import io
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from nnkit.data.npy import PLAIN_ARRAY, Value, read_npz, unreadable, view_npy
from nnkit.graph.dtypes import FLOAT32, STRING, Array, DType
from nnkit.support.errors import UsageError
from nnkit.support.files import read_file
from nnkit.support.log import note_once
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.graph.tensor import Tensor

TABLE_SUFFIXES, JSON_LINES_SUFFIXES = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson")
AUDIO_SUFFIXES = (".wav", ".flac")
AUDIO = rb"(?s)(RIF[FX]|RF64).{4}WAVE|fLaC"
_RAW_SUFFIXES = (".bin", ".raw")
_NPY, _ZIP = b"\x93NUMPY", (b"PK\3\4", b"PK\5\6")
_IMAGE = (
    rb"(?s)\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|BM.{12}.\0\0\0|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+[\d#]|.{4}ftypavi[fs]"
)
_AGAIN = "save or copy it again"
# What else people try: a pattern for the first bytes, what the file is, and the cure.
_OTHERS = [
    (rb"\s*\Z", "is empty", _AGAIN),
    (rb"\x80[\x02-\x05].*\.\Z", "is pickled, and nnkit never unpickles", PLAIN_ARRAY),
    (rb"version https://git-lfs", "is a Git LFS pointer", "run `git lfs pull` in its repository"),
    (
        rb".{4}(TFL3|CIR0)|\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
        "seems to be a model, not an array",
        "a command takes one model; `compare` takes a second after --with",
    ),
    (rb".{4}ftyp(hei|mif)", "is a HEIC image, which nnkit cannot read", "save it as JPEG or PNG"),
    (rb"\x1f\x8b\x08", "is compressed with gzip", "unpack it first"),
    (rb"ID3|OggS|.{4}ftypM4A", "is compressed audio", "convert it to WAV or FLAC"),
]
# Text under any name is a table if one of its first lines ends in two cells, or is a number.
_TABLE = rb"(?m)[,;\t] *\"?[-+.]?\d[^ \n]*$|^[-+\d.eE ]+\r?$"


class Items(list[Value]):
    """The contents of an ONNX SequenceProto or OptionalProto, which are encoded alike."""


class Labelled:
    """A value whose file calls it `name`. That is often not what the model calls it."""

    def __init__(self, name: str, value: Value) -> None:
        self.name, self.value = name, value


def read_values(path: Path, raw_sizes: Collection[int] = ()) -> Value | dict[str, Value]:
    """One value, or several by name. `raw_sizes` are the byte counts that raw data could have.

    Raw bytes can look like anything. In a file that is named so, they give way only to a whole,
    sound file of another kind, and if their count is right, only to NumPy's own.
    """
    data, name, suffix = read_file(path), str(path), path.suffix.lower()
    head, fits = bytes(data[:64]), len(data) in raw_sizes
    if suffix in _RAW_SUFFIXES:
        if head.startswith(_NPY) and not fits:
            return view_npy(data, name)
        with suppress(UsageError):
            is_sure = head.startswith((_NPY, *_ZIP))
            value = _by_content(data, name) if is_sure or not fits else None
            if value is not None and not isinstance(value, int | float | str):
                return value
        return data
    if suffix in TABLE_SUFFIXES + JSON_LINES_SUFFIXES and not head.startswith((_NPY, *_ZIP)):
        return _read_text(io.BytesIO(data), name, suffix)
    if (value := _by_content(data, name)) is not None:
        return value
    if suffix == ".json" and head:
        return _read_json(data, name)
    outline = bytes(data[:256]) + bytes(data[-1:])
    for pattern, reason, hint in _OTHERS:
        if re.match(pattern, outline, re.DOTALL):
            raise unreadable(name, reason, hint)
    if suffix in (".npy", ".npz", ".pb", ".png", ".jpg", ".jpeg", *AUDIO_SUFFIXES):
        raise unreadable(name, f"is not an array file: it is damaged, or no {suffix} file", _AGAIN)
    if _is_text(data) and re.search(_TABLE, bytes(data[:4096])):
        return _read_text(io.BytesIO(data), name, suffix)
    if fits and not _is_text(data):
        note_once("a file of no known kind was taken as raw bytes, since their count fits")
        return data
    hint = "give a .npy, .npz, .json, .csv, .pb, image or audio file, or raw bytes named .bin"
    raise unreadable(name, "is not an array file", hint)


def _by_content(data: memoryview, name: str) -> Value | None:
    head = bytes(data[:64])
    if head.startswith(_NPY):
        return view_npy(data, name)
    if head.startswith(_ZIP):
        return read_npz(data, name)
    if re.match(_IMAGE, head):
        from nnkit.data.image import read_image

        return read_image(data, name)
    if re.match(AUDIO, head):
        from nnkit.data.audio import read_sound

        return read_sound(io.BytesIO(data), name)
    # JSON, in any of its encodings
    start = bytes(data[:4096]).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if re.match(rb'[-\[{"\dtfNI]', start) and _is_text(data):
        if start.startswith((b"[", b"{")):
            return _read_json(data, name)
        with suppress(UsageError):
            return _read_json(data, name)
    if head.startswith((b"\x08", b"\x0a", b"\x10")):
        from nnkit.data.onnx_pb import read_proto

        if found := read_proto(data):
            label, value = found
            return Labelled(label, _as_items(value))
    return None


def _read_text(stream: IO[bytes], name: str, suffix: str) -> Value:
    """The stacked values of JSON lines, or a `Table` whose columns are yet to be matched."""
    from nnkit.data.json_text import stack_json_lines
    from nnkit.data.tables.table import Table
    from nnkit.data.tables.text import read_lines

    read = stack_json_lines if suffix in JSON_LINES_SUFFIXES else Table
    return read(read_lines(stream, name), name)


def is_table(value: Value) -> bool:
    return hasattr(value, "has_header")  # without importing its class


def _as_items(value: Value) -> Value:
    return Items(map(_as_items, value)) if isinstance(value, list) else value


def _is_text(data: memoryview) -> bool:
    import codecs
    import json

    head = bytes(data[:4096])
    try:
        text = codecs.getincrementaldecoder(json.detect_encoding(head))().decode(head)
    except UnicodeError:
        return False
    return re.search(r"[\x00-\x08\x0e-\x19]", text) is None


def _read_json(data: memoryview, name: str) -> Value:
    from nnkit.data.json_text import parse_json

    try:
        return parse_json(bytes(data))
    except UnicodeDecodeError:
        raise unreadable(name, "is not UTF-8 text", "save it as UTF-8") from None
    except ValueError as error:
        hint = 'write one array, [[1, 2.5], [3, 4]], or arrays by name, {"x": [1, 2]}'
        raise unreadable(name, f"is not valid JSON: {error}", hint) from None


def unwrapped(value: Value, tensor: Tensor) -> Value:
    """For an optional, the value that it holds or None."""
    if not (isinstance(value, Items) and tensor.is_optional):
        return value
    if len(value) == 1 and isinstance(value[0], Items) == tensor.is_sequence:
        return value[0]
    return value or None


def from_lists(value: Value, like: DType | None) -> Array:
    """JSON's lists as an array. Raises ValueError, with words for what they are instead."""
    if isinstance(value, Items):
        raise ValueError("a sequence")
    cells = np.array(value, object)
    kinds = set(map(type, cells.reshape(-1)))
    if list in kinds:
        raise ValueError("lists of unequal lengths, or nested too deeply")
    if kinds == {str} and (like is None or like == STRING):
        return cells
    if str in kinds:
        words = {x for x in cells.reshape(-1) if isinstance(x, str)}
        if words := words - {"nan", "inf", "-inf"}:  # as --json writes those
            raise ValueError(f"values that include the text {quote(min(words)[:40])}")
    if not kinds <= {bool, int, float, str}:
        raise ValueError("null among its values" if type(None) in kinds else "no array")
    if not kinds:
        return cells.astype(FLOAT32 if like is None else like)
    exact: list[Any] = [bool] if kinds == {bool} else [np.int64, np.uint64]
    for dtype in (*exact * (kinds <= {bool, int}), np.float64):
        with suppress(OverflowError):
            return cells.astype(dtype)
    raise ValueError("a number that no type can hold")
