"""The zip of labels and vocabularies that may trail a Circle or TFLite flatbuffer."""

import io
import struct
import zipfile

from nnkit.formats.encoded import Pieces

_END = b"PK\x05\x06"
_END_BYTES, _ENTRY_BYTES = 22, 46  # of the last record and of a directory entry, without names
_MAX_OFFSET = 2**32 - 2  # past this a zip needs its 64-bit extension


def _archive(data: memoryview) -> zipfile.ZipFile | None:
    if _END not in bytes(data[-(1 << 16) - _END_BYTES :]):
        return None
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    starts = [entry.header_offset for entry in archive.infolist()]
    return archive if starts and 0 <= min(starts) <= max(starts) < archive.start_dir else None


def attached_names(data: memoryview) -> list[str]:
    """The names of the files that are attached to a model's file."""
    archive = _archive(data)
    return archive.namelist() if archive else []


def with_attachments(pieces: Pieces, data: memoryview) -> Pieces:
    """A new file's pieces, followed by the zip that trails the file `data`, if there is one.

    A zip's offsets count from the start of the whole file, so they are moved to its new place.
    """
    if (archive := _archive(data)) is None:
        return pieces
    first = min(entry.header_offset for entry in archive.infolist())
    tail, start = bytearray(data[first:]), sum(map(len, pieces))
    directory = position = archive.start_dir - first
    if start + len(tail) <= _MAX_OFFSET:
        for entry in archive.infolist():
            struct.pack_into("<I", tail, position + 42, start + entry.header_offset - first)
            position += _ENTRY_BYTES + sum(struct.unpack_from("<3H", tail, position + 28))
        count = min(len(archive.infolist()), 0xFFFF)
        sizes = count, count, position - directory, start + directory
        tail[position:] = _END + struct.pack("<4H2IH", 0, 0, *sizes, 0)
    return [*pieces, bytes(tail)]
