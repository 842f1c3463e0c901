"""A quicker flatbuffers Table for the bindings to read through.

The library's own finds the table's list of fields anew for each one, and checks the range of every
number on the way. That is most of the time that a large graph takes to read.
"""

from struct import Struct
from typing import Any

import numpy as np
from flatbuffers.table import Table

from nnkit.formats.circle.schema import bindings
from nnkit.formats.circle.unknown_fields import slot_offset

_int32, _uint32, _uint16 = (Struct(code).unpack_from for code in ("<i", "<I", "<H"))

# The fields that list tables, each with its slot and the type of those tables.
TABLE_LISTS = {
    ("Model", "OperatorCodes"): (1, "OperatorCode"),
    ("Model", "Subgraphs"): (2, "SubGraph"),
    ("Model", "Buffers"): (4, "Buffer"),
    ("Model", "Metadata"): (6, "Metadata"),
    ("Model", "SignatureDefs"): (7, "SignatureDef"),
    ("SubGraph", "Tensors"): (0, "Tensor"),
    ("SubGraph", "Operators"): (3, "Operator"),
    ("SignatureDef", "Inputs"): (0, "TensorMap"),
    ("SignatureDef", "Outputs"): (1, "TensorMap"),
}


class FastTable(Table):  # type: ignore[misc]
    """It reads what its base class reads, and like it raises past the end of the data."""

    __slots__ = ("_vtable", "_vtable_size")

    def __init__(self, data: memoryview, position: int) -> None:
        self.Bytes, self.Pos = data, position  # type: ignore[misc]
        self._vtable = position - _int32(data, position)[0]
        if self._vtable < 0:
            raise ValueError("a table's list of fields lies before the data")
        (self._vtable_size,) = _uint16(data, self._vtable)

    def Offset(self, field: int) -> Any:
        return _uint16(self.Bytes, self._vtable + field)[0] if field < self._vtable_size else 0

    def Get(self, flags: Any, position: int) -> Any:
        return flags.packer_type.unpack_from(self.Bytes, position)[0]

    def Indirect(self, position: int) -> Any:
        return position + _uint32(self.Bytes, position)[0]

    def String(self, position: int) -> bytes:
        start = self.Indirect(position) + 4
        return bytes(self.Bytes[start : start + _uint32(self.Bytes, start - 4)[0]])

    def Vector(self, offset: int) -> Any:
        return self.Indirect(self.Pos + offset) + 4

    def VectorLen(self, offset: int) -> Any:
        return _uint32(self.Bytes, self.Indirect(self.Pos + offset))[0]

    def GetVectorAsNumpy(self, flags: Any, offset: int) -> Any:
        start = self.Indirect(self.Pos + offset)
        (length,) = _uint32(self.Bytes, start)
        return np.frombuffer(self.Bytes, flags.packer_type.format, length, start + 4)


def read_root(data: memoryview) -> Any:
    """The bindings' Model for a file."""
    return _bind(bindings.Model.Model, data, 0)


def read_list(parent: Any, field: str) -> list[Any]:
    """The bindings' objects for all the tables in one of the `TABLE_LISTS`."""
    slot, name = TABLE_LISTS[type(parent).__name__, field]
    table, kind = parent._tab, getattr(getattr(bindings, name), name)
    if not (offset := table.Offset(slot_offset(slot))):
        return []
    start = table.Vector(offset)
    return [_bind(kind, table.Bytes, start + 4 * i) for i in range(table.VectorLen(offset))]


def _bind(kind: Any, data: memoryview, pointer: int) -> Any:
    """An object of the bindings for the table whose offset is stored at `pointer`."""
    stored = kind()
    stored._tab = FastTable(data, pointer + _uint32(data, pointer)[0])
    return stored
