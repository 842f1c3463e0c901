"""Read and write nnpackages: a folder or zip with `metadata/MANIFEST`, which names a model."""

import io
import json
import os
import sys
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from nnkit.formats.encoded import Pieces
from nnkit.support.errors import InvalidModel, Unsupported, UsageError
from nnkit.support.files import contained, model_folders, read_file
from nnkit.support.text import quote

MANIFEST = "metadata/MANIFEST"
MAX_MANIFEST_BYTES = 1 << 20
_MODEL = "model.circle"


def from_folder(folder: Path) -> memoryview:
    """Read the model file of a package that is a folder."""
    if not (folder / MANIFEST).is_file():
        message = f"{quote(folder)} is a folder, and not an nnpackage: it has no {MANIFEST}"
        raise UsageError.of("unreadable", message, "name the model file inside it")
    manifest = read_file(folder / MANIFEST)
    member = _default_model(bytes(manifest[:MAX_MANIFEST_BYTES]), str(folder))
    path = contained(member, folder, *model_folders(folder / MANIFEST))
    if path is None or not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a long name)
        raise _missing_member(str(folder), member)
    return read_file(path)


def from_zip(data: memoryview, name: str) -> memoryview | None:
    """Read a zipped package's model file, in memory. None if the archive is something else."""
    import zipfile

    from nnkit.formats.unzip import ZIP_ERRORS, check_members

    def unpack(entry: str, most: int = sys.maxsize) -> bytes:
        member = archive.getinfo(entry)
        check_members([member], len(data), name)
        with archive.open(member) as stream:
            return stream.read(min(member.file_size, most))

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        found = [entry for entry in archive.namelist() if f"/{entry}".endswith(f"/{MANIFEST}")]
        if not found:
            return None
        manifest = min(found, key=len)
        model = _default_model(unpack(manifest, MAX_MANIFEST_BYTES), name)
        entry = manifest.removesuffix(MANIFEST) + str(inner := PurePosixPath(model))
        if inner.anchor or ".." in inner.parts or entry not in archive.namelist():
            raise _missing_member(name, model)
        return memoryview(unpack(entry))
    except ZIP_ERRORS as error:
        message = f"{quote(name)} is a zip archive that cannot be read: {error}"
        raise InvalidModel.of("damaged-file", message, "download it again") from None


def _default_model(text: bytes, name: str) -> str:
    try:
        manifest = json.loads(text)
        models = manifest["models"]
        if not isinstance(models, list) or not isinstance(models[0], str):
            raise TypeError
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _faulty_manifest(
            name, 'it must be JSON with a list of file names under "models"'
        ) from None
    if manifest.get("model-connect"):
        message = f"{quote(name)} connects several models, and nnkit runs one at a time"
        raise Unsupported.of("unsupported", message, "name one of the model files inside it")
    return models[0]


def _missing_member(name: str, member: str) -> InvalidModel:
    return _faulty_manifest(name, f"it names {quote(member)}, which is not in the package")


def _faulty_manifest(name: str, detail: str) -> InvalidModel:
    return InvalidModel.of("package", f"{quote(name)} has a faulty {MANIFEST}", details=[detail])


def may_hold_package(path: Path) -> bool:
    return path.is_dir() and ((path / MANIFEST).is_file() or not any(path.iterdir()))


def members(circle: Pieces) -> dict[str, Pieces]:
    """The files of a package that holds one Circle model."""
    versions = {"major-version": "1", "minor-version": "2", "patch-version": "0"}
    manifest = {**versions, "configs": [], "models": [_MODEL], "model-types": ["circle"]}
    return {_MODEL: circle, MANIFEST: [json.dumps(manifest, indent=2).encode() + b"\n"]}


def write_zip(file: BinaryIO, circle: Pieces) -> None:
    """Write a package as a zip, with no dates or compression, so that its bytes repeat."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, pieces in members(circle).items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # a plain Unix file
            entry.file_size = sum(memoryview(piece).nbytes for piece in pieces)
            with archive.open(entry, "w") as member:
                member.writelines(pieces)
