"""Lay a model out as a file, without copying its weights.

A flatbuffer's references all point forward. So the tables are built alone, the buffers' contents
follow them, and each reference is then aimed at its contents.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers

from nnkit.formats.circle.schema import bindings
from nnkit.formats.encoded import Pieces

ALIGNMENT = 16
MAX_BYTES = 2**31 - 1  # in a flatbuffer; larger files find their buffers by offset and size
_DATA, _OFFSET = 4, 6  # in a Buffer's table of fields


@dataclass
class _Placeholder:
    """Stands in for a BufferT, with room for where its contents will lie."""

    size: int
    outside: bool

    def Pack(self, builder: Any) -> Any:
        builder.StartObject(3)
        if self.size and self.outside:
            builder.PrependUint64Slot(2, self.size, 0)
            builder.PrependUint64Slot(1, 1, 0)
        elif self.size:
            builder.PrependUint32Slot(0, 1, 0)
        return builder.EndObject()


def _pack_tables(model: Any, sizes: Sequence[int], outside: bool, tflite: bool) -> bytearray:
    model.version = 3 if tflite else 0
    model.buffers = [_Placeholder(size, outside) for size in sizes]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3" if tflite else b"CIR0")
    return bytearray(builder.Output())


def lay_out(model: Any, buffers: Sequence[bytes | memoryview], tflite: bool) -> Pieces:
    """Serialise the ModelT `model`, followed by `buffers`, the contents of its buffers."""
    sizes = [len(data) for data in buffers]
    head = _pack_tables(model, sizes, False, tflite)
    if outside := len(head) + sum(size + ALIGNMENT + 4 for size in sizes) > MAX_BYTES:
        head = _pack_tables(model, sizes, True, tflite)
    root, end = bindings.Model.Model.GetRootAs(head, 0), len(head)
    pieces: list[bytes | memoryview] = []
    for index, data in enumerate(buffers):
        if not sizes[index]:
            continue
        table = root.Buffers(index)._tab
        length = b"" if outside else struct.pack("<I", len(data))
        lead = bytes(-(end + len(length)) % ALIGNMENT) + length
        start = end + len(lead)
        if outside:
            struct.pack_into("<Q", head, table.Pos + table.Offset(_OFFSET), start)
        else:
            field = table.Pos + table.Offset(_DATA)
            struct.pack_into("<I", head, field, start - len(length) - field)
        pieces += [lead, data]
        end = start + len(data)
    return [bytes(head), *pieces]


def set_code(entry: Any, code: int) -> None:
    """Set both of an OperatorCodeT's code fields, since runtimes differ in which they read."""
    entry.builtinCode, entry.deprecatedBuiltinCode = code, min(code, 127)
