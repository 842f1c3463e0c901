"""Mutations of a Circle or TFLite model that keep it a well-formed file."""

import pickle
import struct
from functools import cache, partial

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from fuzz import values

_CODES = {name: getattr(circle.TensorType.TensorType, name.upper()) for name in values.TYPES}
_DTYPES = {code: np.dtype(name) for name, code in _CODES.items()}


@cache
def _pickled(data):
    """Unpickling is many times faster than unpacking."""
    return pickle.dumps(circle.Model.ModelT.InitFromPackedBuf(data, 0))


def _listed(vector):
    return [] if vector is None else np.asarray(vector).tolist()


def _tensors(model):
    return [tensor for graph in model.subgraphs for tensor in graph.tensors or ()]


def _operators(model):
    found = [operator for graph in model.subgraphs for operator in graph.operators or ()]
    return found or [circle.Operator.OperatorT()]


def _array(model, tensor):
    data = model.buffers[tensor.buffer].data if tensor.buffer < len(model.buffers) else None
    if data is None or tensor.type not in _DTYPES or len(data) % _DTYPES[tensor.type].itemsize:
        return None
    return np.frombuffer(bytes(np.asarray(data, np.uint8)), _DTYPES[tensor.type])


def _refill(model, tensor, shape, code=None):
    array, code = _array(model, tensor), tensor.type if code is None else code
    tensor.shape, tensor.shapeSignature = [min(n, 2**31 - 1) for n in shape], None
    tensor.type = code
    if array is not None and code in _DTYPES and values.is_small(shape):
        _store(model, tensor, values.fitted(array, _DTYPES[code], shape))


def _store(model, tensor, array):
    model.buffers[tensor.buffer].data = np.frombuffer(array.tobytes(), np.uint8)


def one_size_everywhere(rng, model):
    tensors = _tensors(model)
    old = rng.choice([n for tensor in tensors for n in _listed(tensor.shape)] or [1])
    new = values.size(rng)
    for tensor in tensors:
        if old in (shape := _listed(tensor.shape)):
            _refill(model, tensor, [new if n == old else n for n in shape])
            params = tensor.quantization
            if params and len(_listed(params.scale)) == old > 1 and new < 100:
                params.scale = np.resize(params.scale, new)
                params.zeroPoint = np.resize(params.zeroPoint, new)


def one_shape(rng, model):
    tensor = rng.choice([x for x in _tensors(model) if _listed(x.shape)] or _tensors(model))
    _refill(model, tensor, values.reshaped(rng, _listed(tensor.shape)))


def dynamic_dimension(rng, model):
    tensor = rng.choice(_tensors(model))
    tensor.shapeSignature = [rng.choice([n, -1]) for n in _listed(tensor.shape)]


def element_type(rng, model):
    old, share = rng.choice(_tensors(model)).type, rng.choice([1, 1, 0.5])
    new = rng.choice(list(_DTYPES)) if rng.random() < 0.8 else rng.randint(-8, 23)
    for tensor in _tensors(model):
        if tensor.type == old and rng.random() < share:
            _refill(model, tensor, _listed(tensor.shape), new)


def constant(rng, model):
    stored = [(x, array) for x in _tensors(model) if (array := _array(model, x)) is not None]
    if stored := [(x, array) for x, array in stored if array.size <= 8] or stored:
        tensor, array = rng.choice(stored)
        _store(model, tensor, values.with_odd_values(rng, array))


def quantization(rng, model):
    tensor = rng.choice([x for x in _tensors(model) if x.quantization] or _tensors(model))
    if (params := tensor.quantization) is None:
        params = tensor.quantization = circle.QuantizationParameters.QuantizationParametersT()
        params.scale, params.zeroPoint = [0.1], [0]
    if (kind := rng.random()) < 0.55:
        params.scale = values.edited_list(rng, _listed(params.scale), lambda x: values.real(rng, x))
    elif kind < 0.8:
        points = _listed(params.zeroPoint)
        params.zeroPoint = values.edited_list(rng, points, lambda n: values.integer(rng, n))
    elif kind < 0.92 and (shape := _listed(tensor.shape)):
        params.quantizedDimension = rng.randrange(len(shape))
        count = min(max(shape[params.quantizedDimension], 0), 100)
        params.scale, params.zeroPoint = [0.01 * (n + 1) for n in range(count)], [0] * count
    else:
        tensor.quantization = None


def _change_field(rng, table):
    if not vars(table):
        return
    name, old = rng.choice(list(vars(table).items()))
    if isinstance(old, bool):
        new = not old
    elif isinstance(old, int):
        new = values.integer(rng, old, 32)
    elif isinstance(old, float):
        new = values.real(rng, old)
    elif isinstance(old, bytes | str):
        new = values.name(rng)
    elif isinstance(old, np.ndarray):
        change = values.real if old.dtype.kind == "f" else partial(values.integer, bits=32)
        new = values.edited_list(rng, old.tolist(), partial(change, rng))
    elif isinstance(old, list) and old:
        new = values.edited_list(rng, old, lambda _: rng.choice(old))
    else:
        new = None
    setattr(table, name, new)


def option(rng, model):
    operator = rng.choice(_operators(model))
    if table := operator.builtinOptions or operator.builtinOptions2:
        _change_field(rng, table)
    elif custom := _listed(operator.customOptions):
        custom[rng.randrange(len(custom))] = rng.randrange(256)
        operator.customOptions = custom
    else:
        constant(rng, model)


def wiring(rng, model):
    owner = rng.choice([*_operators(model) * 3, *model.subgraphs])
    side, most = rng.choice(["inputs", "inputs", "outputs"]), len(_tensors(model))
    old = _listed(getattr(owner, side))
    setattr(owner, side, values.edited_list(rng, old, lambda _: rng.randint(-1, most)))


def other_operator(rng, model):
    if model.operatorCodes:
        code = rng.choice(model.operatorCodes)
        code.builtinCode = rng.randint(-10, 210)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        rng.choice(_operators(model)).builtinOptionsType = 0


def renaming(rng, model):
    rng.choice(_tensors(model)).name = values.name(rng)


def _tables(table):
    yield table
    for value in vars(table).values():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _tables(item)


def any_field(rng, model):
    _change_field(rng, rng.choice(list(_tables(model))))


_SHARES = {
    one_size_everywhere: 5,
    option: 6,
    constant: 4,
    quantization: 3,
    element_type: 2,
    one_shape: 2,
    dynamic_dimension: 1,
    wiring: 1,
    other_operator: 1,
    renaming: 1,
}


def mutate(rng, data, _arrays):
    """The file, and what its inputs are now: each a type and a shape, or None if unclear."""
    while True:
        model = pickle.loads(_pickled(data))
        for change in rng.choices(list(_SHARES), _SHARES.values(), k=rng.choice([1, 1, 1, 2, 3])):
            change(rng, model)
        main = model.subgraphs[0]
        inputs = [main.tensors[n] for n in _listed(main.inputs) if 0 <= n < len(main.tensors)]
        types = [(_DTYPES[x.type], _listed(x.shape)) if x.type in _DTYPES else None for x in inputs]
        if rng.random() < 0.12:
            any_field(rng, model)
        builder = flatbuffers.Builder()
        try:
            builder.Finish(model.Pack(builder), data[4:8])
        except (TypeError, OverflowError, struct.error):  # a number too large for its field
            continue
        return bytes(builder.Output()), types
