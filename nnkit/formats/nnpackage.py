"""Find the default model of an nnpackage: a folder or zip with `metadata/MANIFEST`."""

import io
import json
from pathlib import Path, PurePosixPath

from nnkit.support.errors import InvalidModel, Unsupported, UsageError
from nnkit.support.files import contained, read_file
from nnkit.support.machine import require_memory
from nnkit.support.text import quote

MANIFEST = "metadata/MANIFEST"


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
