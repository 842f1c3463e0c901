"""Write a `.npz` file, as uncompressed ZIP64. Importing zipfile takes longer than a small run."""

import struct
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

from nnkit.support.errors import UsageError
from nnkit.support.text import quote


class _Checksum:
    """A stream that keeps only what a member's header says of its bytes."""

    size = crc = 0

    def write(self, data: bytes | memoryview) -> int:
        self.size, self.crc = self.size + len(data), zlib.crc32(data, self.crc)
        return len(data)


def write_archive(writers: Mapping[str, Callable[[Any], object]], stream: IO[bytes]) -> None:
    """Each writer is called twice, to measure its `.npy` record and then to write it."""
    version, utf8, new_year_1980, see_zip64 = 45, 0x800, 0x21, 0xFFFFFFFF
    directory, offset = bytearray(), 0
    for name, write in writers.items():
        member = f"{name}.npy".encode(errors="backslashreplace")
        if len(member) > 0xFFFF:
            message = f"the name of output {quote(name[:40])}... is too long for a .npz file"
            raise UsageError.of("usage", message, "write a folder instead")
        write(measured := _Checksum())
        size, crc = measured.size, measured.crc
        entry = struct.pack("<5H", version, utf8, 0, 0, new_year_1980)
        entry += struct.pack("<3IH", crc, see_zip64, see_zip64, len(member))
        local = b"PK\3\4" + entry + struct.pack("<H", 20) + member
        local += struct.pack("<2H2Q", 1, 16, size, size)
        directory += b"PK\1\2" + struct.pack("<H", version) + entry
        directory += struct.pack("<4H2I", 28, 0, 0, 0, 0, see_zip64) + member
        directory += struct.pack("<2H3Q", 1, 24, size, size, offset)
        stream.write(local)
        write(stream)
        offset += len(local) + size
    totals = len(writers), len(writers), len(directory), offset
    end = b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, version, version, 0, 0, *totals)
    end += b"PK\6\7" + struct.pack("<IQI", 0, offset + len(directory), 1)
    short_totals = map(min, totals, (0xFFFF, 0xFFFF, see_zip64, see_zip64))
    last = b"PK\5\6" + struct.pack("<4H2IH", 0, 0, *short_totals, 0)
    stream.write(directory + (end + last if writers else last))
