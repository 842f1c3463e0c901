"""Open a model file of any format, known by its content."""

import os
import sys
from pathlib import Path
from typing import TypeAlias

from nnkit.formats import detect, nnpackage
from nnkit.graph.model import Model
from nnkit.support.errors import UsageError
from nnkit.support.files import read_file, read_stream

Source: TypeAlias = Model | bytes | str | os.PathLike[str]


def load(model: Source) -> Model:
    """Read an ONNX, Circle or TFLite file, an nnpackage, or such bytes. `"-"` is standard input.

    A model with faults still loads, so that it can be examined; `validate` reports them. Raises
    InvalidModel if the file holds no model at all.
    """
    if isinstance(model, Model):
        return model
    if isinstance(model, bytes):
        return parse(memoryview(model), None, "the data")
    if not isinstance(model, str | os.PathLike):
        message = f"a model is a path, bytes or an nnkit.Model, not a {type(model).__name__}"
        raise UsageError.of("usage", message)
    if model == "-":
        return parse(read_stream(sys.stdin.buffer, "standard input"), None)
    path = Path(model)
    return parse(nnpackage.from_folder(path) if path.is_dir() else read_file(path), path)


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
