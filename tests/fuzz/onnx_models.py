"""Mutations of an ONNX model that keep it a well-formed file. Each edits a ModelProto in place."""

from functools import cache

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from fuzz import values


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if isinstance(value, Message) else value:
                yield from _messages(item)


def _all(model, kind):
    return [message for message in _messages(model) if isinstance(message, kind)]


def _one(rng, model, kind):
    """A message of this kind. Where the model has none, a spare one takes the change."""
    return rng.choice(_all(model, kind) or [kind()])


def _array(tensor):
    try:
        return numpy_helper.to_array(tensor) if values.is_small(tensor.dims) else None
    except Exception:  # an earlier mutation broke it
        return None


def _refill(tensor, shape, code=None):
    array, code = _array(tensor), code or tensor.data_type
    if array is None or not values.is_small(shape):
        tensor.dims[:] = shape
    else:
        array = values.fitted(array, helper.tensor_dtype_to_np_dtype(code), shape)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _forget_results(model):
    """So that declarations do not contradict a change."""
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.ClearField("type")


def one_size_everywhere(rng, model):
    dims, tensors = _all(model, onnx.TensorShapeProto.Dimension), _all(model, TensorProto)
    old, new = rng.choice([dim.dim_value for dim in dims] or [1]), values.size(rng)
    for dim in dims:
        if dim.dim_value == old:
            dim.dim_value = new
    for tensor in tensors:
        if old in tensor.dims:
            _refill(tensor, [new if n == old else n for n in tensor.dims])
    _forget_results(model)


def one_shape(rng, model):
    if rng.random() < 0.3:
        tensor = _one(rng, model, TensorProto)
        _refill(tensor, values.reshaped(rng, tensor.dims))
        return
    shape = _one(rng, model, onnx.TensorShapeProto)
    sizes = values.reshaped(rng, [dim.dim_value for dim in shape.dim])
    del shape.dim[:]
    for size in sizes:
        shape.dim.add(dim_value=size)


def dynamic_dimension(rng, model):
    dim = _one(rng, model, onnx.TensorShapeProto.Dimension)
    dim.dim_param = rng.choice(["n", "n", "m", "", values.name(rng)])


def element_type(rng, model):
    declared, tensors = _all(model, onnx.TypeProto.Tensor), _all(model, TensorProto)
    old = rng.choice([each.elem_type for each in declared] or [1])
    new, share = rng.choice(TensorProto.DataType.values()[1:]), rng.choice([1, 1, 0.5])
    for each in declared:
        if each.elem_type == old and rng.random() < share:
            each.elem_type = new
    for tensor in tensors:
        if tensor.data_type == old and rng.random() < share:
            _refill(tensor, list(tensor.dims), new)
    _forget_results(model)


def constant(rng, model):
    tensors = _all(model, TensorProto)
    runtime_operands = [tensor for tensor in tensors if np.prod(tensor.dims, dtype=float) <= 8]
    tensor = rng.choice(runtime_operands or tensors or [TensorProto()])
    if (array := _array(tensor)) is not None:
        tensor.CopyFrom(numpy_helper.from_array(values.with_odd_values(rng, array), tensor.name))
    _forget_results(model)


@cache
def _schemas():
    return {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}


_WORDS = ["SAME_UPPER", "SAME_LOWER", "VALID", "linear", "cubic", "nearest", "reflect", "edge"]
_WORDS += ["wrap", "add", "max", "reverse", "bidirectional", "align_corners", "floor", "", "ii->"]


def attribute(rng, model):
    node = _one(rng, model, onnx.NodeProto)
    schema = _schemas().get((node.domain, node.op_type))
    absent = sorted(set(schema.attributes if schema else ()) - {a.name for a in node.attribute})
    if absent and (not node.attribute or rng.random() < 0.35):
        name = rng.choice(absent)
        chosen = node.attribute.add(name=name, type=int(schema.attributes[name].type))
        chosen.ints[:] = [1] * (4 if name == "pads" else 2) * (chosen.type == AttributeProto.INTS)
    else:
        chosen = _one(rng, node, AttributeProto)
    if chosen.type == AttributeProto.INT:
        chosen.i = values.integer(rng, chosen.i)
    elif chosen.type == AttributeProto.INTS:
        chosen.ints[:] = values.edited_list(rng, chosen.ints, lambda n: values.integer(rng, n))
    elif chosen.type == AttributeProto.FLOAT:
        chosen.f = values.real(rng, chosen.f)
    elif chosen.type == AttributeProto.FLOATS:
        chosen.floats[:] = values.edited_list(rng, chosen.floats, lambda x: values.real(rng, x))
    elif chosen.type == AttributeProto.STRING:
        chosen.s = rng.choice(_WORDS).encode()
    _forget_results(model)


def wiring(rng, model):
    node, nodes = _one(rng, model, onnx.NodeProto), _all(model, onnx.NodeProto)
    names = ["", *(name for each in nodes for name in (*each.input, *each.output))]
    side = rng.choice([node.input, node.input, node.output])
    side[:] = values.edited_list(rng, side, lambda _: rng.choice(names))


def other_operator(rng, model):
    node = _one(rng, model, onnx.NodeProto)
    fitting = [
        key
        for key, schema in sorted(_schemas().items())
        if schema.min_input <= len(node.input) <= schema.max_input and not key[0]
    ]
    node.domain, node.op_type = rng.choice(fitting)
    del node.attribute[:]
    _forget_results(model)


def opset(rng, model):
    entry = _one(rng, model, onnx.OperatorSetIdProto)
    entry.version = rng.randint(1, onnx.defs.onnx_opset_version() + 1)


def renaming(rng, model):
    nodes = _all(model, onnx.NodeProto)
    old = rng.choice([name for node in nodes for name in (*node.input, *node.output)] or [""])
    new = values.name(rng)
    for side in (side for node in nodes for side in (node.input, node.output)):
        side[:] = [new if name == old else name for name in side]
    for named in _all(model, (onnx.ValueInfoProto, TensorProto)):
        named.name = new if named.name == old else named.name


def any_field(rng, model):
    message = rng.choice(list(_messages(model)))
    field = rng.choice(message.DESCRIPTOR.fields)
    old = getattr(message, field.name)
    if rng.random() < 0.3:
        message.ClearField(field.name)
    elif isinstance(old, Message):
        old.CopyFrom(type(old).FromString(_one(rng, model, type(old)).SerializeToString()))
    elif hasattr(old, "add"):
        old.append(_one(rng, model, type(old.add())))
        del old[-2]
    elif field.enum_type is not None:
        setattr(message, field.name, rng.choice(field.enum_type.values).number)
    elif isinstance(old, str):
        setattr(message, field.name, values.name(rng))
    elif isinstance(old, int):
        setattr(message, field.name, values.integer(rng, old, 32))


_SHARES = {
    one_size_everywhere: 5,
    attribute: 7,
    constant: 4,
    element_type: 2,
    one_shape: 2,
    dynamic_dimension: 1,
    wiring: 1,
    other_operator: 1,
    opset: 1,
    renaming: 1,
    any_field: 2,
}


def mutate(rng, data, arrays):
    """The model, and what its inputs are now: each a type and a shape, or None if unclear."""
    model = onnx.ModelProto.FromString(data)
    if arrays and rng.random() < 0.15:
        _store_inputs(rng, model, arrays)
    for change in rng.choices(list(_SHARES), _SHARES.values(), k=rng.choice([1, 1, 1, 2, 3])):
        change(rng, model)
    stored = {tensor.name for tensor in model.graph.initializer}
    return model, [_typed(x.type.tensor_type) for x in model.graph.input if x.name not in stored]


def _store_inputs(rng, model, arrays):
    """Inputs become constants, for folding. They leave `arrays` too."""
    share = rng.choice([0.5, 1])
    for at in reversed(range(min(len(arrays), len(model.graph.input)))):
        if isinstance(arrays[at], np.ndarray) and rng.random() < share:
            name = model.graph.input.pop(at).name
            model.graph.initializer.append(numpy_helper.from_array(arrays.pop(at), name))


def _typed(declared):
    if declared.elem_type not in TensorProto.DataType.values()[1:]:
        return None
    shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in declared.shape.dim]
    return helper.tensor_dtype_to_np_dtype(declared.elem_type), shape
