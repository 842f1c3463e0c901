"""`--labels`: the names of a classifier's classes."""

import ast
import json
import math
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

DEFAULT_TOP = 5
_NO_CLASS = re.compile(r"_*(background|dummy|\?\?\?)_*|", re.IGNORECASE)
_FORMS = "give one name to a line, a JSON list of names, or a JSON object from index to name"

Names = Mapping[int, str]


class Labels:
    def __init__(self, file: str) -> None:
        self.path = Path(file)
        data = bytes(read_file(self.path))
        try:
            self.names = _parse_labels(data.decode(json.detect_encoding(data)))
        except UnicodeDecodeError:
            raise self._refusal("is not UTF-8 text", "save it as UTF-8") from None
        except ValueError as error:
            raise self._refusal(str(error), _FORMS) from None
        self.count = max(self.names) + 1

    def by_output(self, arrays: Mapping[str, Array]) -> dict[str, Names]:
        """The names for each output that has as many classes. At least one must."""
        sizes = {
            name: math.prod(y.shape[1:]) if y.ndim > 1 else y.size for name, y in arrays.items()
        }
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


def _parse_labels(text: str) -> Names:
    """Read labels in any form. Raises ValueError, with the rest of a sentence about the file."""
    # A vocabulary may start with "[PAD]" or "{", and is no JSON.
    is_document = re.match(r"""\s*((```|//|#).*\n\s*)?(\[\s*["'\[{\]]|\{\s*["'\d}])""", text)
    names = _from_document(_parse_document(text)) if is_document else _from_lines(text)
    if not any(names.values()) or min(names) < 0:
        raise ValueError("holds no labels")
    return names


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


def _from_document(document: Any) -> Names:
    if isinstance(document, dict):
        holders = (document.get(key) for key in ("id2label", "labels", "names", "classes"))
        document = next((x for x in holders if isinstance(x, dict | list)), document)
    if isinstance(document, list):
        return dict(enumerate(map(_label_text, document)))
    if isinstance(document, dict):
        if all(type(index) is int for index in document.values()):
            return {index: _label_text(name) for name, index in document.items()}
        if all(str(index).isdecimal() for index in document):
            return {int(index): _label_text(name) for index, name in document.items()}
    raise ValueError("does not say which index each label has")


def _label_text(entry: Any) -> str:
    """The name in an entry, which Keras writes as a pair such as ["n01440764", "tench"]."""
    name = entry[-1] if isinstance(entry, list) and entry else entry
    if not isinstance(name, str | int | float):
        raise ValueError("holds a label that is not text")
    return str(name)
