"""The samples in a folder, the names of their results, and a shard of them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from nnkit.commands.run import resume
from nnkit.support.errors import UsageError
from nnkit.support.text import quote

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


def parse_shard(text: str | None) -> slice:
    """The samples of a shard: `3/8` is the third and every eighth after it."""
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "1/1" if text is None else text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        hint = "write K/N, with K from 1 to N: 3/8 is the third of eight"
        raise UsageError.of("usage", f"there is no shard {quote(text)}", hint)
    return slice(int(found[1]) - 1, None, int(found[2]))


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
            if os.path.lexists(path / resume.FOLDER):  # the results of another run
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
