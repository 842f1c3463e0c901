"""Write an ONNX model's own content again, with everything that nnkit does not understand."""

import onnx

from nnkit.formats.encoded import Encoded
from nnkit.formats.onnx.parse import parse
from nnkit.formats.onnx.tensors import ConstantReader, dtype_of, text
from nnkit.formats.onnx.write.files import Weights, tensors_in, to_files
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import stored_bytes
from nnkit.support.errors import InvalidModel, RuleError
from nnkit.support.files import read_file


def copy_onnx(
    model: Model, *, name: str, form: str = "protobuf", external: bool = False
) -> Encoded:
    """`name` is the new file's. External data comes into the file unless `external` is set."""
    assert model.path is not None
    proto, lifted = parse(read_file(model.path), name)
    weights: Weights = [(proto.graph.initializer[index], raw) for index, raw in lifted.items()]
    weights = [pair for pair in weights if pair[0].data_location != onnx.TensorProto.EXTERNAL]
    reader = ConstantReader(model.path, [])
    for tensor in tensors_in(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            weights.append((tensor, _fetch(reader, tensor)))
    return to_files(proto, weights, name=name, form=form, external=external)


def _fetch(reader: ConstantReader, proto: onnx.TensorProto) -> memoryview:
    """An external tensor's bytes. It then no longer names their file."""
    tensor = Tensor(text(proto.name), dtype_of(proto.data_type), tuple(proto.dims))
    try:
        if tensor.dtype is None:
            raise RuleError("type", "has no element type that ONNX defines")
        raw = reader._external(proto, stored_bytes(tensor.type, tensor.size))
    except RuleError as error:
        raise InvalidModel(tensor.fault("constant", error)) from None
    proto.ClearField("external_data")
    proto.ClearField("data_location")
    return raw
