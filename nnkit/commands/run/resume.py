"""Remember what each result of `run --each` was made from, so that a second run can skip it."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nnkit.data.folders import RECORDS
from nnkit.support.disk_cache import digest
from nnkit.support.files import whole_files, writing

VERSION = 1


def fingerprint(paths: Iterable[Path]) -> str | None:
    """A digest of the files' contents. None if one cannot be read again, as a pipe cannot."""
    parts = []
    try:
        for path in paths:
            if path.is_file():
                with path.open("rb") as file:
                    parts.append(hashlib.file_digest(file, "sha256").digest())
            elif not path.is_dir():
                return None
    except OSError:
        return None
    return digest(*parts)


class ResultRecords:
    """What each result was made from, in a file of its own, so that parallel runs share none.

    A record vouches for the result's own bytes too. Whatever a kill or a race leaves behind is
    therefore either right or done again.
    """

    def __init__(self, results: Path) -> None:
        self._results = results
        with writing(results):
            (results / RECORDS).mkdir(parents=True, exist_ok=True)

    def _path(self, result: Path) -> Path:
        return self._results / RECORDS / digest(result.relative_to(self._results).as_posix())

    def source_of(self, result: Path) -> str | None:
        """The digest of what the result was made from, if it is still as nnkit wrote it."""
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            record = json.loads(self._path(result).read_bytes())
            if record["version"] == VERSION and record["result"] == fingerprint([result]):
                return str(record["source"])
        return None

    def results(self) -> list[Path]:
        """The files that some run has written here, whether or not they have changed since."""
        with writing(self._results):
            return sorted(p for p in self._results.rglob("*.np[yz]") if self._path(p).exists())

    def write(self, result: Path, data: bytes, source: str) -> None:
        content = digest(hashlib.sha256(data).digest())
        record = json.dumps({"version": VERSION, "source": source, "result": content})
        with writing(result), whole_files() as create:
            for path, text in ((self._path(result), record.encode()), (result, data)):
                with create(path) as file:
                    file.write(text)

    def discard(self, result: Path) -> None:
        with writing(result):
            result.unlink(missing_ok=True)
            self._path(result).unlink(missing_ok=True)
