"""Read and write nnpackages: a folder or zip with `metadata/MANIFEST`, which names a model."""

import io
import json
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from nnkit.formats.encoded import Pieces
from nnkit.support.errors import InvalidModel, Unsupported, UsageError
from nnkit.support.files import contained, read_file
from nnkit.support.machine import require_memory
from nnkit.support.text import quote

MANIFEST = "metadata/MANIFEST"
_MODEL = "model.circle"


def from_folder(folder: Path) -> memoryview:
    if not (folder / MANIFEST).is_file():
        message = f"{quote(folder)} is a folder, and not an nnpackage: it has no {MANIFEST}"
        raise UsageError.of("unreadable", message, "name the model file inside it")
    member = _default_model(bytes(read_file(folder / MANIFEST)), str(folder))
    path = contained(member, folder)
    if path is None or not path.is_file():
        raise _broken(str(folder), f"it names {quote(member)}, which is not in the package")
    return read_file(path)


def from_zip(data: memoryview, name: str) -> memoryview | None:
    """None if the archive is something else."""
    import zipfile
    import zlib

    def unpack(member: str) -> bytes:
        require_memory(archive.getinfo(member).file_size, f"unpacking {quote(member)}")
        return archive.read(member)

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        found = [entry for entry in archive.namelist() if PurePosixPath(entry).match(MANIFEST)]
        if not found:
            return None
        manifest = min(found, key=len)
        member = _default_model(unpack(manifest), name)
        return memoryview(unpack(str(PurePosixPath(manifest).parent.parent / member)))
    except KeyError:
        raise _broken(name, "it names a model that is not in the package") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        message = f"{quote(name)} is a zip archive that cannot be read: {error}"
        raise InvalidModel.of("damaged-file", message, "download it again") from None


def _default_model(text: bytes, name: str) -> str:
    try:
        manifest = json.loads(text)
        models = manifest["models"]
        if not isinstance(models, list) or not isinstance(models[0], str):
            raise TypeError
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _broken(name, 'it must be JSON with a list of file names under "models"') from None
    if manifest.get("model-connect"):
        message = f"{quote(name)} connects several models, and nnkit runs one at a time"
        raise Unsupported.of("unsupported", message, "name one of the model files inside it")
    return models[0]


def _broken(name: str, detail: str) -> InvalidModel:
    return InvalidModel.of("package", f"{quote(name)} has a faulty {MANIFEST}", details=[detail])


def may_hold_package(path: Path) -> bool:
    return path.is_dir() and ((path / MANIFEST).is_file() or not any(path.iterdir()))


def members(circle: Pieces) -> dict[str, Pieces]:
    """The files of a package that holds one Circle model."""
    versions = {"major-version": "1", "minor-version": "2", "patch-version": "0"}
    manifest = {**versions, "configs": [], "models": [_MODEL], "model-types": ["circle"]}
    return {_MODEL: circle, MANIFEST: [json.dumps(manifest, indent=2).encode() + b"\n"]}


def write_zip(file: BinaryIO, circle: Pieces) -> None:
    """The members bear no date and are not compressed, so the bytes depend on the model alone."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, pieces in members(circle).items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # a plain Unix file
            entry.file_size = sum(memoryview(piece).nbytes for piece in pieces)
            with archive.open(entry, "w") as member:
                member.writelines(pieces)
