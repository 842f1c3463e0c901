"""The samples in a folder, and the names of their results."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nnkit.support.errors import UsageError
from nnkit.support.log import note
from nnkit.support.text import quote, series

RECORDS = ".nnkit"  # the hidden folder that marks a folder of results
_INPUT, _OUTPUT = re.compile(r"input_\d+", re.I), re.compile(r"output_\d+", re.I)


@dataclass(frozen=True)
class Sample:
    path: Path
    name: str  # its path within the data set
    stem: str  # its result's path within the output folder, less the suffix

    def possible_stems(self) -> set[str]:
        """The stems that its result could have had, had the folder held other files."""
        if self.path.is_dir():
            return {self.name}
        return {self.name, self.name.removesuffix(self.path.suffix)}

    def files(self) -> list[Path]:
        try:
            return sorted(_list_visible(self.path))
        except OSError:
            return [self.path]

    def has_outputs(self) -> bool:
        """Whether it is a folder with output_0.pb or the like, as in ONNX's test data."""
        return self.path.is_dir() and any(_OUTPUT.fullmatch(file.stem) for file in self.files())

    def require_readable(self) -> None:
        """Refuse what could block a read for ever."""
        if self.path.exists() and not (self.path.is_file() or self.path.is_dir()):
            raise UsageError.of("unreadable", "it is a pipe or a device, not a file")


class ExpectedResults:
    """A folder with a result for each sample, under the sample's path with any suffix."""

    def __init__(self, folder: Path, samples: Iterable[Sample]) -> None:
        self._folder = folder
        self._by_stem: dict[Path, list[Path]] = {}
        samples = list(samples)
        own = {identity(sample.path) for sample in samples if not sample.has_outputs()}
        for parent in {(folder / sample.name).parent for sample in samples}:
            with suppress(OSError):
                for path in _list_visible(parent):
                    if identity(path) not in own:
                        stem = path if path.is_dir() else path.with_suffix("")
                        self._by_stem.setdefault(stem, []).append(path)
        taken = {path for sample in samples for path in self._candidates(sample)}
        if not taken:
            message = f"{quote(folder)} holds no result for any of the samples"
            raise UsageError.of("missing-file", message, self._naming_hint(samples[0]))
        others = {path for paths in self._by_stem.values() for path in paths} - taken
        if spare := sorted(path for path in others if path.suffix in (".npy", ".npz")):
            note(f"expected results that belong to no sample: {series(map(quote, spare), most=3)}")

    def path_for(self, sample: Sample) -> Path:
        found = self._candidates(sample)
        if not found:
            message = f"{quote(self._folder)} holds no result for it"
            raise UsageError.of("missing-file", message, self._naming_hint(sample))
        if len(found) > 1:
            message = f"its expected result could be {series(map(quote, sorted(found)), 'or')}"
            raise UsageError.of("usage", message, "remove all but one")
        return found[0]

    def _candidates(self, sample: Sample) -> list[Path]:
        by_name, by_stem = (self._by_stem.get(self._folder / x) for x in (sample.name, sample.stem))
        return by_name or by_stem or []

    def _naming_hint(self, sample: Sample) -> str:
        result = quote(self._folder / f"{sample.stem}.npy")
        return f"the result of {quote(sample.name)} is {result}, or that with another suffix"


def find_samples(
    folder: Path,
    names: Collection[str],
    inputs: int,
    skipped: Collection[Path],
    overridable: Collection[str],
) -> list[Sample]:
    """Every file below `folder`, by name, but for the hidden and the `skipped` ones.

    A subfolder is one sample if it has a file such as input_0.pb, or one with one of the `names`.
    `inputs` is the number of values that a sample must give. Beside them, it may have files for
    the `overridable` inputs.
    """
    left_out = {identity(path) for path in skipped} - {None}

    def below(parent: Path, above: set[object]) -> Iterator[Sample]:
        paths = [path for path in _list_visible(parent) if identity(path) not in above]
        paths.sort(key=_natural_order)
        for path, stem in zip(paths, _stems(paths), strict=True):
            if os.path.lexists(path / RECORDS):  # the results of another run
                continue
            if path.is_dir() and not _is_one_sample(path, names, inputs, overridable):
                yield from below(path, above | {identity(path)})
            else:
                name = path.relative_to(folder)
                yield Sample(path, name.as_posix(), (name.parent / stem).as_posix())

    try:
        samples = list(below(folder, {*left_out, identity(folder)}))
    except OSError as error:
        message = f"cannot read {quote(error.filename)}: {error.strerror}"
        raise UsageError.of("unreadable", message) from None
    if not samples:
        raise UsageError.of("usage", f"there are no samples in {quote(folder)}")
    return samples


def identity(path: Path) -> tuple[int, int] | None:
    """A key that is the same for every name of one file, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _list_visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".")]


def _is_one_sample(
    folder: Path, names: Collection[str], inputs: int, overridable: Collection[str]
) -> bool:
    try:
        stems = [path.stem for path in _list_visible(folder) if not _OUTPUT.fullmatch(path.stem)]
    except OSError:  # it is reported as a bad sample, and the others go on
        return True
    stems = [stem for stem in stems if stem not in overridable]
    given = sum(stem in names or bool(_INPUT.fullmatch(stem)) for stem in stems)
    # Where any file could be a sample by itself, none may be passed over.
    if inputs == 1:
        return given == len(stems) == 1
    return given > 0


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10, whatever the locale."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def _stems(paths: list[Path]) -> list[str]:
    """Each file's name without its suffix, unless it could then be taken for a neighbour's."""
    uses = Counter(text for p in paths for text in {p.stem.casefold(), p.name.casefold()})
    return [p.stem if uses[p.stem.casefold()] == 1 and not p.is_dir() else p.name for p in paths]
