"""Open a model file of any format, known by its content."""

import io
import os
import sys
from pathlib import Path
from typing import BinaryIO, Protocol, TypeAlias, cast, runtime_checkable

from nnkit.formats import detect, nnpackage
from nnkit.graph.model import Model
from nnkit.support.errors import UsageError
from nnkit.support.files import read_file, read_stream


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, known without importing onnx."""

    ir_version: int

    def SerializeToString(self) -> bytes: ...


Source: TypeAlias = Model | bytes | str | os.PathLike[str] | BinaryIO | ModelProto


def load(model: Source) -> Model:
    """Read an ONNX, Circle or TFLite file, or an nnpackage. `"-"` is standard input.

    Like every function that takes a model, it takes a path, bytes, a binary file object, which is
    read to its end, an `onnx.ModelProto`, or a Model.

    A model with faults still loads, so that it can be examined; `validate` reports them. Raises
    InvalidModel if the file holds no model at all.
    """
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        return parse(_contents(model), None, "the data")
    if model == "-":
        return parse(read_stream(sys.stdin.buffer, "standard input"), None)
    path = Path(model)
    return parse(nnpackage.from_folder(path) if path.is_dir() else read_file(path), path)


def _contents(source: object) -> memoryview:
    if isinstance(source, bytes | bytearray | memoryview):
        return memoryview(bytes(source))
    if isinstance(source, ModelProto):
        from google.protobuf.message import EncodeError

        try:
            return memoryview(source.SerializeToString())
        except (EncodeError, ValueError):
            hint = "save it with save_as_external_data=True, and give its path"
            raise UsageError.of("usage", "the ModelProto is over 2 GB", hint) from None
    if isinstance(source, io.TextIOBase):
        raise UsageError.of("usage", "the model's file is open as text", 'open it with "rb"')
    if hasattr(source, "read"):
        try:
            return read_stream(cast(BinaryIO, source), "the file")
        except (OSError, ValueError, TypeError) as error:
            raise UsageError.of("unreadable", f"cannot read the model's file: {error}") from None
    forms = "a path, bytes, a binary file, an onnx.ModelProto or an nnkit.Model"
    raise UsageError.of("usage", f"a model is {forms}, not a {type(source).__name__}")


def parse(data: memoryview, path: Path | None, name: str = "standard input") -> Model:
    """Read a model of any format from bytes. `name` is for messages about data with no path."""
    name = name if path is None else str(path)
    if bytes(data[:4]) == b"PK\x03\x04":
        data = nnpackage.from_zip(data, name) or data
    if bytes(data[4:8]) in (b"CIR0", b"TFL3"):
        from nnkit.formats.circle.read import read_circle

        model = read_circle(data, name)
    else:
        detect.refuse_known(data, name)
        from nnkit.formats.onnx.read import read_onnx

        model = read_onnx(data, name, path)
    model.path = path
    return model
