"""Open the members of a zip archive that may be damaged, or made to blow up."""

import zipfile
import zlib
from collections.abc import Iterable

from nnkit.support.host import require_memory
from nnkit.support.limits import check_unpacking
from nnkit.support.text import quote

# What zipfile raises on a damaged archive.
ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(RuntimeError, ValueError, OverflowError),
)


def check_method(member: zipfile.ZipInfo) -> None:
    """Refuse the methods that zipfile unpacks with no bound on the result."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed by another method than deflate")


def check_members(members: Iterable[zipfile.ZipInfo], packed: int, name: str) -> None:
    """Refuse members that are too large. Read each by its size: zipfile's `read()` has no bound."""
    size = 0
    for member in members:
        check_method(member)
        size += member.file_size
    check_unpacking(packed, size, quote(name), "if it is sound, unpack it first")
    require_memory(size, f"unpacking {quote(name)}")
