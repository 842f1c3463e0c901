"""The names of a classifier's classes."""

import ast
import json
import math
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnkit.graph.dtypes import Array
from nnkit.support.errors import UsageError
from nnkit.support.files import read_file
from nnkit.support.log import note_once
from nnkit.support.text import count, quote, series

_NO_CLASS = re.compile(r"_*(background|dummy|\?\?\?)_*|", re.IGNORECASE)
_FORMS = "give one name to a line, a JSON list of names, or a JSON object from index to name"

Names = Mapping[int, str]
_Entries = dict[int, list[str]]  # each class's names, with the one to show last


class Labels:
    """A file of class names. `keys` has the further names that Keras's class index gives."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self.path = Path(file)
        try:
            entries = _parse_labels(read_text(self.path))
        except ValueError as error:
            raise self._refusal(str(error), _FORMS) from None
        self.names = {index: names[-1] for index, names in entries.items()}
        self.keys = {index: names[0] for index, names in entries.items() if len(names) > 1}
        self.count = max(self.names) + 1

    def by_output(self, arrays: Mapping[str, Array]) -> dict[str, Names]:
        """The names for each output that has as many classes. At least one must."""
        sizes = {
            name: math.prod(y.shape[1:]) if y.ndim > 1 else y.size for name, y in arrays.items()
        }
        return self.by_size(sizes)

    def by_size(self, sizes: Mapping[str, int]) -> dict[str, Names]:
        """The same, from each output's number of classes."""
        if matching := [name for name, size in sizes.items() if size == self.count]:
            return dict.fromkeys(matching, self.names)
        first = self.names.get(0, "")
        shorter = [name for name, size in sizes.items() if size == self.count - 1]
        if shorter and _NO_CLASS.fullmatch(first):
            cause = f"starts with {quote(first)}" if first else "has no label 0"
            note_once(
                f"{quote(self.path)} {cause}, and the model has only "
                f"{self.count - 1:,} classes, so label 1 names class 0"
            )
            shifted = {index - 1: name for index, name in self.names.items()}
            return dict.fromkeys(shorter, shifted)
        hint = "give the labels that the model was trained with"
        if self.count + 1 in sizes.values():
            hint = 'if class 0 is the background, as is usual, add a first label "background"'
        elif shorter:
            hint = f"remove the one that is no class; the first is {quote(first)}"
        found = series(
            f"output {quote(name)} has {size:,} {'class' if size == 1 else 'classes'}"
            for name, size in sizes.items()
        )
        raise self._refusal(f"has {count(self.count, 'label')}, and {found}", hint)

    def _refusal(self, reason: str, hint: str) -> UsageError:
        return UsageError.of("labels", f"{quote(self.path)} {reason}", hint)


def read_text(path: Path) -> str:
    """A file of labels as text, from UTF-8 or UTF-16."""
    data = bytes(read_file(path))
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        message = f"{quote(path)} is not UTF-8 text"
        raise UsageError.of("labels", message, "save it as UTF-8") from None


def _parse_labels(text: str) -> _Entries:
    """Read labels in any form. Raises ValueError, with the rest of a sentence about the file."""
    # A vocabulary may start with "[PAD]" or "{", and is no JSON.
    is_document = re.match(r"""\s*((```|//|#).*\n\s*)?(\[\s*["'\[{\]]|\{\s*["'\d}])""", text)
    if is_document:
        entries = _from_document(_parse_document(text))
    else:
        entries = {index: [name] for index, name in _from_lines(text).items()}
    if not any(names[-1] for names in entries.values()) or min(entries) < 0:
        raise ValueError("holds no labels")
    return entries


def _from_lines(text: str) -> Names:
    """Read a label from each line. A blank one counts, as leaving it out would shift the rest."""
    lines = [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip())]
    matches = [re.fullmatch(r"(\d{1,9})[\s:,]+(.+)", line) for line in lines if line]
    numbered = {int(found[1]): found[2] for found in matches if found}
    if len(numbered) == len(matches) and 0 in numbered:
        return numbered
    return dict(enumerate(lines))


def _parse_document(text: str) -> Any:
    """Parse JSON, or what Python prints for a list or a dict."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"is not valid JSON: {error}") from None


def _from_document(document: Any) -> _Entries:
    if isinstance(document, dict):
        holders = (document.get(key) for key in ("id2label", "labels", "names", "classes"))
        document = next((x for x in holders if isinstance(x, dict | list)), document)
    if isinstance(document, list):
        return dict(enumerate(map(_entry_names, document)))
    if isinstance(document, dict):
        if all(type(index) is int for index in document.values()):
            return {index: _entry_names(name) for name, index in document.items()}
        if all(str(index).isdecimal() for index in document):
            return {int(index): _entry_names(name) for index, name in document.items()}
    raise ValueError("does not say which index each label has")


def _entry_names(entry: Any) -> list[str]:
    """The names in an entry, which Keras writes as a pair such as ["n01440764", "tench"]."""
    names = entry if isinstance(entry, list) and entry else [entry]
    if not isinstance(names[-1], str | int | float):
        raise ValueError("holds a label that is not text")
    return [*map(str, names)]
