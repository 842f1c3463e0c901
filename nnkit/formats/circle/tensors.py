"""Read Circle's tensors: types, shapes, quantisation and contents."""

import itertools
from typing import Any

import numpy as np

from nnkit.formats.circle.schema import bindings, element_type, type_label
from nnkit.formats.circle.sparse import stored_positions
from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import (
    FLOAT32,
    MINIFLOATS,
    STRING,
    Array,
    Quantization,
    is_integer,
    stored_bytes,
    unpack_bytes,
)
from nnkit.graph.model import Node
from nnkit.graph.tensor import Constant, Tensor
from nnkit.ops.core.registry import is_addressable
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory
from nnkit.support.limits import check_axes
from nnkit.support.text import listing, quote

COMPRESSED, EXTERNAL, UNRECOGNIZED = "compressed tensor", "external tensor", "unrecognised tensor"

_SLOT_10 = 24  # compression_type in Circle, and external_buffer in TFLite


def text(value: bytes | None) -> str:
    return (value or b"").decode(errors="backslashreplace")


def numbers(vector: Array | int) -> list[Any]:
    """A vector of the bindings as a list. They give 0 for one that is absent."""
    return [] if isinstance(vector, int) else list(vector.tolist())


def describe(tensor: Tensor, stored: Any, is_circle: bool) -> None:
    """Fill in the tensor's type, shape and quantisation. Raises RuleError."""
    label = type_label(stored.Type(), is_circle)
    tensor.dtype, tensor.shape = element_type(label), _shape(stored, tensor.name)
    tensor.variable = stored.IsVariable()
    if tensor.dtype is None:
        tensor.kind = label
    elif (parameters := stored.Quantization()) and not parameters.DetailsType():
        _set_quantization(tensor, parameters)
    if offset := stored._tab.Offset(_SLOT_10):
        start = stored._tab.Pos + offset
        if any(stored._tab.Bytes[start : start + (1 if is_circle else 4)]):
            tensor.kind = COMPRESSED if is_circle else EXTERNAL


def _set_quantization(tensor: Tensor, parameters: Any) -> None:
    """Read a tensor's scales. Those that converters leave on float32 mean nothing."""
    if not parameters.ScaleLength():
        return
    if is_integer(tensor.type):
        scale = tuple(numbers(parameters.ScaleAsNumpy()))
        zero_point = tuple(numbers(parameters.ZeroPointAsNumpy())) or (0,)
        zero_point *= len(scale) if len(zero_point) == 1 else 1
        axis = parameters.QuantizedDimension() if len(tensor.shape or ()) > 1 else 0
        tensor.quant = Quantization(scale, zero_point, axis if len(scale) > 1 else 0)
    elif tensor.type.name in MINIFLOATS:
        tensor.kind = f"scaled {tensor.type.name}"


def retype_sum(node: Node, stored: Any) -> bool:
    """Give a sum of quantised tensors their type, if it has a scale but is declared float32.

    LiteRT's ADD and SUB overwrite their result's type, so old files with a stale one still run.
    """
    if node.kind not in ("ADD", "SUB") or not all(x.quant for x in node.operands):
        return False
    y, parameters = node.outputs[0], stored.Quantization()
    if not (node.operands and y.dtype == FLOAT32 and parameters and parameters.ScaleLength()):
        return False
    y.dtype = node.operands[0].dtype
    _set_quantization(y, parameters)
    return True


def _shape(stored: Any, name: str) -> Shape:
    signature_length = stored.ShapeSignatureLength()
    check_axes(max(stored.ShapeLength(), signature_length), f"tensor {quote(name)}")
    sizes = numbers(stored.ShapeAsNumpy())
    if not signature_length and min(sizes, default=0) >= 0:
        return tuple(sizes)
    signature = numbers(stored.ShapeSignatureAsNumpy())
    if signature and len(signature) != len(sizes):
        detail = f"its shape is {listing(sizes)} and its shape_signature {listing(signature)}"
        raise RuleError("rank", "has two shapes of different rank", detail)
    pairs = zip(sizes, signature or sizes, strict=True)
    return tuple(unknown() if min(size, general) < 0 else size for size, general in pairs)


def fill(tensor: Tensor, stored: Any, data: memoryview) -> None:
    """Make the tensor a constant that holds `data`. Raises RuleError."""
    if not tensor.is_static or not is_addressable(tensor.dims):
        hint = "a constant's shape must be fully known"
        raise RuleError("constant-size", f"has the shape {listing(tensor.dims)}", hint=hint)
    if tensor.kind == "RESOURCE" and len(data):
        raise RuleError("type", "is a resource, and yet holds data")
    if tensor.kind != "tensor":
        tensor.constant = Constant(np.frombuffer(data, np.uint8))
    elif tensor.type == STRING:
        tensor.constant = Constant(_strings(data, tensor))
    elif sparsity := stored.Sparsity():
        unpacked = bindings.SparsityParameters.SparsityParametersT.InitFromObj(sparsity)
        tensor.constant = _sparse(tensor, unpacked, data)
    else:
        dtype, shape, count = tensor.type, tensor.sizes, tensor.size
        tensor.check_stored_bytes(len(data))
        tensor.constant = Constant(lambda: unpack_bytes(data, dtype, count).reshape(shape))


def _strings(data: memoryview, tensor: Tensor) -> Array:
    """Decode strings: a count, the offsets of each and of the end, and then the characters."""
    header = np.frombuffer(data[: len(data) // 4 * 4], "<i4")[: tensor.size + 2].tolist()
    offsets = header[1:]
    ordered = [0, *offsets, len(data)] == sorted([0, *offsets, len(data)])
    if tensor.size and (len(offsets) <= tensor.size or header[0] != tensor.size or not ordered):
        raise RuleError("constant-size", f"does not hold {tensor.size} strings")
    found = [text(bytes(data[a:b])) for a, b in itertools.pairwise(offsets)]
    return np.array(found, STRING).reshape(tensor.sizes)


def _sparse(tensor: Tensor, sparsity: Any, data: memoryview) -> Constant:
    dtype, shape, size = tensor.type, tensor.sizes, tensor.size
    positions = stored_positions(sparsity, shape, most=max(len(data) * 64, 1 << 20))
    if len(data) != stored_bytes(dtype, len(positions)):
        summary = f"holds {len(data):,} bytes for its {len(positions):,} stored values"
        raise RuleError("constant-size", summary)

    def dense() -> Array:
        require_memory(size * dtype.itemsize, f"constant {quote(tensor.name)}")
        array = np.zeros(size, dtype)
        array[positions] = unpack_bytes(data, dtype, len(positions))
        return array.reshape(shape)

    constant = Constant(dense)
    constant.sparse_bytes = len(data)
    return constant
