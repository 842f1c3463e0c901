"""Print ONNX's own text syntax. It cannot hold all models, so what is printed is read back."""

import warnings

import onnx
from google.protobuf.message import Message

from nnkit.support.errors import Unsupported
from nnkit.support.log import note

_REMARKS = ("doc_string", "metadata_props", "denotation", "quantization_annotation")


def print_onnxtxt(model: onnx.ModelProto) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            text = onnx.printer.to_text(model)
            again = onnx.parser.parse_model(text)
        lost = _differences(model, again)
    except (onnx.parser.ParseError, UnicodeError, ValueError, RuntimeError):
        lost = {"constants or attributes"}
    if essential := sorted(lost - set(_REMARKS)):
        message = f"ONNX's text syntax cannot hold this model's {', '.join(essential)}"
        raise Unsupported.of("unsupported", message, "write .txtpb or .json, which hold everything")
    if lost:
        note(f"ONNX's text syntax has no place for some of the model's {', '.join(sorted(lost))}")
    return text + "\n"


def _differences(old: Message, new: Message) -> set[str]:
    """The names of the fields that differ. A field that is not set counts as its default."""
    if old == new:
        return set()
    if isinstance(old, onnx.TensorProto) and isinstance(new, onnx.TensorProto):
        return set() if _contents(old) == _contents(new) else {"constants"}
    found = set()
    for name in {field.name for message in (old, new) for field, _ in message.ListFields()}:
        a, b = getattr(old, name), getattr(new, name)
        if name in _REMARKS or old.DESCRIPTOR.fields_by_name[name].message_type is None:
            found |= set() if a == b or repr(a) == repr(b) else {name}
        elif isinstance(a, Message):
            found |= _differences(a, b)
        elif len(a) != len(b):
            found.add(name)
        else:
            found = found.union(*map(_differences, a, b))
    return found


def _contents(tensor: onnx.TensorProto) -> object:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return tensor.data_type, tensor.dims, tensor.external_data
    values = onnx.numpy_helper.to_array(tensor)
    plain = values.tolist() if values.dtype.kind in "OU" else values.tobytes()
    return tensor.data_type, values.shape, plain
