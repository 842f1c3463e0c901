"""Read ONNX's types and constants, embedded or in external files."""

import math
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from nnkit.graph.dims import Dim, symbol, unknown
from nnkit.graph.dtypes import BOOL, STRING, Array, DType, stored_bytes, unpack_bytes
from nnkit.graph.tensor import Constant, Tensor, map_kind
from nnkit.ops.core.registry import is_addressable
from nnkit.support.errors import Fault, RuleError
from nnkit.support.files import contained, map_file, model_folders
from nnkit.support.host import require_memory
from nnkit.support.limits import check_axes, check_unpacking
from nnkit.support.text import listing, quote


def text(value: str | bytes) -> str:
    """Decode a name. protobuf hands back bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


@cache
def dtype_of(code: int) -> DType | None:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        return None


def declare(tensor: Tensor, declared: onnx.TypeProto) -> None:
    """Fill in what a ValueInfo says."""
    kinds = []
    while (which := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kinds.append(which.removesuffix("_type"))
        declared = getattr(declared, which).elem_type
    if which == "map_type" and declared.map_type.value_type.HasField("tensor_type"):
        kinds.append(map_kind(dtype_of(declared.map_type.key_type)))
        tensor.dtype = dtype_of(declared.map_type.value_type.tensor_type.elem_type)
    elif which not in (None, "tensor_type"):
        kinds.append(which.removesuffix("_type").replace("_", " "))
    tensor.kind = " of ".join(kinds) or "tensor"
    if which == "tensor_type":
        inner = declared.tensor_type
        tensor.dtype = dtype_of(inner.elem_type)
        tensor.shape = tuple(map(_dimension, inner.shape.dim)) if inner.HasField("shape") else None


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    """Read a dimension. Exporters also write an unknown size as -1 or as the name "?"."""
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else unknown()
    return unknown() if dim.dim_param in ("", "?", "None", "-1") else symbol(text(dim.dim_param))


class ConstantReader:
    def __init__(self, model_path: Path | None, faults: list[Fault]) -> None:
        self.model_path, self.faults = model_path, faults
        self.files: dict[Path, memoryview] = {}
        self.packed = self.unpacked = 0  # the bytes of the sparse constants so far

    def read(self, proto: onnx.TensorProto, name: str, raw: memoryview | None = None) -> Tensor:
        tensor = Tensor(name, dtype_of(proto.data_type), tuple(proto.dims))
        try:
            tensor.constant = self._contents(proto, _check_declaration(tensor), raw)
        except RuleError as error:
            self._report(tensor, error)
        return tensor

    def read_sparse(self, proto: onnx.SparseTensorProto, name: str) -> Tensor:
        values, places = self.read(proto.values, name), self.read(proto.indices, name)
        tensor = Tensor(
            name, values.dtype, tuple(proto.dims), damaged=values.damaged or places.damaged
        )
        try:
            if not tensor.damaged:
                tensor.constant = _sparse(_check_declaration(tensor), values.data, places.data)
                self.packed += values.data.nbytes + places.data.nbytes
                self.unpacked += tensor.size * tensor.type.itemsize
                check_unpacking(self.packed, self.unpacked, "the model's sparse constants")
        except RuleError as error:
            self._report(tensor, error)
        return tensor

    def _report(self, tensor: Tensor, error: RuleError) -> None:
        self.faults.append(tensor.fault("constant", error))
        tensor.damaged, tensor.shape = True, None

    def _contents(
        self, proto: onnx.TensorProto, tensor: Tensor, raw: memoryview | None
    ) -> Constant:
        dtype, shape, count = tensor.type, tensor.sizes, tensor.size
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(proto, stored_bytes(dtype, count))
        elif raw is None and proto.HasField("raw_data"):
            raw = memoryview(proto.raw_data)
        if raw is None or dtype == STRING:
            return Constant(_from_typed_fields(proto, tensor))
        tensor.check_stored_bytes(len(raw))
        return Constant(lambda: unpack_bytes(raw, dtype, count).reshape(shape))

    @cached_property
    def _folders(self) -> list[Path]:
        return [] if self.model_path is None else model_folders(self.model_path)

    def _external(self, proto: onnx.TensorProto, needed: int) -> memoryview:
        entries = {text(entry.key): text(entry.value) for entry in proto.external_data}
        location, problem = entries.get("location", ""), partial(RuleError, "external-data")
        if not self._folders:
            summary = "is in an external file, which a model from a pipe or from memory cannot name"
            raise problem(summary, hint="give the model by its path")
        path = contained(location, *self._folders)
        if path is None:
            hint = "put the file beside the model, and name it by a relative path"
            raise problem(
                f"is in {quote(location)}, which is outside the model's folder", hint=hint
            )
        try:
            if path not in self.files:
                if not path.is_file():
                    is_other = path.exists()  # a folder, a device or a pipe, which might never end
                    raise OSError(0, "it is no plain file" if is_other else "there is no such file")
                self.files[path] = map_file(path)
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0) or needed  # onnxruntime takes 0 as not given
        except OSError as error:
            hint = "copy the weights file along with the model, into the same folder"
            raise problem(f"is in {quote(location)}: {error.strerror}", hint=hint) from None
        except ValueError:
            raise problem("has an offset or length that is not a number") from None
        if min(offset, length) < 0 or offset + length > len(self.files[path]):
            detail = f"it takes {length:,} bytes from {offset:,}, of {len(self.files[path]):,}"
            raise problem(f"lies past the end of {quote(location)}", detail, "download it again")
        return self.files[path][offset : offset + length]


def _check_declaration(tensor: Tensor) -> Tensor:
    if tensor.dtype is None:
        raise RuleError("type", "has no element type that ONNX defines")
    check_axes(tensor.rank, f"constant {quote(tensor.name)}")
    if min(tensor.sizes, default=0) < 0 or not is_addressable(tensor.sizes):
        hint = "a constant's shape must be fully known"
        raise RuleError("constant-size", f"has the shape {listing(tensor.dims)}", hint=hint)
    return tensor


def _from_typed_fields(proto: onnx.TensorProto, tensor: Tensor) -> Array:
    found = len(getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type)))
    try:
        if tensor.size > 4 * found:  # no field packs more
            raise ValueError
        if tensor.type == STRING:
            return np.array([text(item) for item in proto.string_data], STRING).reshape(
                tensor.sizes
            )
        if tensor.type == BOOL:  # onnx would keep each number's low byte as it is
            return np.array(proto.int32_data, BOOL).reshape(tensor.sizes)
        return onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError):
        summary = f"is {tensor.type_text} and holds {found:,} values, not {tensor.size:,}"
        raise RuleError("constant-size", summary, hint="export the model again") from None


def _sparse(tensor: Tensor, values: Array, places: Array) -> Constant:
    shape = tensor.sizes
    try:
        if places.ndim == 2:
            places = np.asarray(np.ravel_multi_index(tuple(places.T), shape))
        if places.dtype.kind != "i" or not values.shape == places.shape == (values.size,):
            raise ValueError
        if values.size and not 0 <= places.min() <= places.max() < math.prod(shape):
            raise ValueError
    except (ValueError, TypeError):
        raise RuleError("sparsity", "is sparse, with indices that do not fit it") from None

    def dense() -> Array:
        require_memory(math.prod(shape) * values.itemsize, f"constant {quote(tensor.name)}")
        array = (
            np.full(shape, "", STRING) if tensor.type == STRING else np.zeros(shape, tensor.type)
        )
        array.flat[places] = values
        return array

    constant = Constant(dense)
    constant.sparse_bytes = values.nbytes
    return constant
