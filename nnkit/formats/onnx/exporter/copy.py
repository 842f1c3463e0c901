"""Write an ONNX model's own content again, with everything that nnkit does not understand."""

from collections.abc import Mapping
from pathlib import Path

import onnx

from nnkit.formats.encoded import Encoded
from nnkit.formats.onnx.exporter.files import (
    Weights,
    fits_one_file,
    raw_bytes,
    tensors_in,
    to_files,
)
from nnkit.formats.onnx.exporter.rename import rename
from nnkit.formats.onnx.parse import is_binary, parse
from nnkit.formats.onnx.read import OnnxModel
from nnkit.formats.onnx.tensors import ConstantReader, text
from nnkit.graph.model import Model
from nnkit.support.errors import InvalidModel


def copy_onnx(
    model: Model,
    *,
    name: str,
    form: str = "protobuf",
    external: bool = False,
    tensor_names: Mapping[str, str] | None = None,
    dimension_names: Mapping[str, str] | None = None,
) -> Encoded:
    """Copy a model to a file called `name`. External data comes inside unless `external` is set.

    `tensor_names` and `dimension_names` give new names by the old ones.
    """
    assert isinstance(model, OnnxModel)
    proto, lifted = parse(model.data, name)
    outside = any(x.data_location == x.EXTERNAL for x in tensors_in(proto))
    is_same = form == "protobuf" and is_binary(model.data) and fits_one_file(len(model.data))
    if tensor_names or dimension_names:
        rename(proto.graph, tensor_names or {}, dimension_names or {})
    elif is_same and not (external or outside):
        return Encoded([model.data])
    inside = ((proto.graph.initializer[index], raw) for index, raw in lifted.items())
    weights: Weights = [(x, raw) for x, raw in inside if x.data_location != x.EXTERNAL]
    weights += inline_external_data(proto, model.path)
    return to_files(proto, weights, name=name, form=form, external=external)


def inline_external_data(proto: onnx.ModelProto, path: Path | None) -> Weights:
    """Make the external tensors of the model at `path` its own, and return their contents."""
    reader, weights = ConstantReader(path, []), Weights()
    for tensor in [x for x in tensors_in(proto) if x.data_location == x.EXTERNAL]:
        found = reader.read(tensor, text(tensor.name))
        if reader.faults:
            raise InvalidModel(*reader.faults)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        if tensor.data_type != tensor.STRING:
            weights.append((tensor, raw_bytes(found.data)))
    return weights
