"""Which output gives a model's classes, and which class each label stands for."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from nnkit.analysis.compare.sqnr import are_labels
from nnkit.data.labels import Labels, Names
from nnkit.data.tables.truth_table import as_number
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Model
from nnkit.ops import OPERATORS
from nnkit.ops.core.registry import Trait
from nnkit.support.errors import UsageError
from nnkit.support.hints import advise, join_hints
from nnkit.support.log import note
from nnkit.support.text import count, quote, series, suggestion
from nnkit.validation.validate import check

Label: TypeAlias = int | str  # a number is a class's index, and text may be one or a name

_KINDS = ("scores", "index", "single score")  # the most telling first


@dataclass(frozen=True)
class ClassOutput:
    """An output that says which class a sample has."""

    name: str
    position: int
    kind: Literal["scores", "index", "single score"]
    classes: int | None  # None: an index, out of a number of classes that the model does not show

    def __str__(self) -> str:
        classes = "classes" if self.classes is None else f"{self.classes:,} classes"
        return f"the {classes} of output {quote(self.name)}"


def class_outputs(model: Model, outputs: Sequence[Any], rows: int) -> list[ClassOutput]:
    """Those of one sample's outputs that have a vector or a number for each of its rows."""
    found = []
    for position, (y, value) in enumerate(zip(model.outputs, outputs, strict=True)):
        if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc" or not value.size:
            continue
        shape = value.shape[1:] if value.shape[:1] == (rows,) else value.shape
        sizes = [size for size in shape if size != 1]
        if len(sizes) == 1 and not are_labels(value):
            found.append(ClassOutput(y.name, position, "scores", sizes[0]))
        elif not sizes and (value.dtype.kind in "iub"):
            classes = 2 if value.dtype.kind == "b" else _classes_before_argmax(model, position)
            found.append(ClassOutput(y.name, position, "index", classes))
        elif not sizes:
            found.append(ClassOutput(y.name, position, "single score", 2))
    return found


def _classes_before_argmax(model: Model, position: int) -> int | None:
    """The length of the axis that an ArgMax searched, if the output is its result."""
    checked = check(model, lenient=True)
    producers = checked.graph.producers()
    node = producers.get(checked.graph.outputs[position])
    while node and (node.op == "Cast" or Trait.RESHAPE in OPERATORS[node.op].traits):
        node = producers.get(node.operands[0])
    if node is None or node.op not in ("ArgMax", "ArgMin", "circle.ArgMinMax"):
        return None
    scores = checked.inference.types.get(node.operands[0], node.operands[0])
    sizes = [dim for dim in (scores.shape or ())[1:] or scores.shape or () if dim != 1]
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else None


def choose_output(
    candidates: Sequence[ClassOutput], labels: Sequence[Label], names: Labels | None
) -> ClassOutput:
    """Of outputs with different numbers of classes, the one with just as many as the labels."""
    counts = {output.classes for output in candidates} - {None}
    if len(counts) > 1:
        numbers = [_as_index(label) for label in labels]
        if names:
            wanted = [names.count, names.count - 1]
        elif labels and None not in numbers:
            wanted = [max(n for n in numbers if n is not None) + 1]
        else:
            wanted = [len(labels)]
        size = next((size for size in wanted if size in counts), None)
        if size is None:
            message = f"the labels could be {series(map(str, candidates), 'or')}"
            raise UsageError.of("truth", message, advise("class_output", "choose with {}"))
        candidates = [output for output in candidates if output.classes == size]
    best = min(candidates, key=lambda output: _KINDS.index(output.kind))
    if rivals := [quote(x.name) for x in candidates if x.kind == best.kind and x != best]:
        message = f"the classes are read from {quote(best.name)}, not {series(rivals, 'or')}"
        note(join_hints(message, advise("class_output", "choose with {}")))
    return best


class ClassMap:
    """Gives each label's class: through the class names, by its number, or by sorted order.

    `labels` has the labels that are known so far, each with a place where it stands. They are
    all that there are if `is_complete`, which sorted order needs.
    """

    def __init__(
        self,
        output: ClassOutput,
        labels: Mapping[Label, str],
        names: Labels | None,
        is_complete: bool,
    ) -> None:
        self._output, self._file, self._classes = output, names, output.classes
        self._names: Names = {}
        self._by_name = _NameIndex({}, {})
        self._indices: dict[Label, int] = {}
        if names:
            self._classes = output.classes or names.count
            self._names = names.by_size({output.name: self._classes})[output.name]
            dropped = names.count - self._classes  # a first label that is no class
            keys = {index - dropped: key for index, key in names.keys.items()}
            self._by_name = _NameIndex(self._names, keys)
        texts = [label for label in labels if isinstance(label, str)]
        are_numbers = all(_as_index(text) is not None for text in texts)
        are_named = bool(texts) and all(self._by_name.find(text) for text in texts)
        self._is_by_name = bool(names) and (are_named or not are_numbers)
        if self._is_by_name and names:
            self.rule = f"by their names in {quote(names.path)}"
        elif are_numbers or 2 * sum(_as_index(x) is not None for x in texts) > len(texts):
            self.rule = "by number"  # among numbers, a word is a mistake
        else:
            self._sort(sorted(texts), is_complete)
        for label, place in labels.items():
            self.index(label, place)

    def _sort(self, texts: list[str], is_complete: bool) -> None:
        advice = advise("labels", "name the model's classes with {}")
        hint = join_hints("give the labels as numbers", advice, separator=", or ")
        if not is_complete:
            message = f"the label {quote(texts[0])} is a name, and an iterator's cannot be sorted"
            raise UsageError.of("truth", message, hint)
        if len(texts) != self._classes:
            message = f"{count(len(texts), 'label')} cannot be matched to {self._output}"
            details = [f"the labels: {series(map(quote, texts))}"]
            raise UsageError.of("truth", message, hint, details)
        self._indices = {text: index for index, text in enumerate(texts)}
        self._names = dict(enumerate(texts))
        self.rule = f"in sorted order, from {quote(texts[0])} as class 0"

    def index(self, label: Label, place: str) -> int:
        """The label's class. `place` is where it stands, for the error if there is none."""
        if label not in self._indices:
            self._indices[label] = self._find(label, place)
        return self._indices[label]

    def name(self, index: int) -> str:
        return self._names.get(index) or str(index)

    def _find(self, label: Label, place: str) -> int:
        index = _as_index(label)
        subject = f"{place}: the label {quote(label) if index is None else label}"
        if self._is_by_name and self._file and isinstance(label, str):
            found, file = sorted(self._by_name.find(label)), quote(self._file.path)
            if len(found) == 1:
                return found[0]
            if found:
                message = f"{subject} could be class {series(map(str, found), 'or')} of {file}"
                raise UsageError.of("truth", message, "give those classes names of their own")
            hint = suggestion(label, self._names.values()) + "each label must be one of its names"
            raise UsageError.of("truth", f"{subject} is no class in {file}", hint)
        if index is None or index < 0 or (self._classes is not None and index >= self._classes):
            last = "" if self._classes is None else f" to {self._classes - 1}"
            advice = advise("labels", "if the labels are names, list them in order with {}")
            hint = join_hints(f"classes count from 0{last}", advice if index is None else "")
            raise UsageError.of("truth", f"{subject} is none of {self._output}", hint)
        return index


def as_label(value: Array | str) -> Label | None:
    """The label that a sample's truth is: text, a whole number or a one-hot vector. Else None."""
    if isinstance(value, str):
        return value
    if value.size != 1:
        is_vector = value.dtype.kind in "biuf" and value.squeeze().ndim == 1
        is_one_hot = is_vector and np.count_nonzero(value) == 1 and value.max() == 1
        return int(value.argmax()) if is_one_hot else None
    item = value.item()
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if isinstance(item, float):
        return int(item) if item.is_integer() else None
    return item if isinstance(item, str) else int(item) if isinstance(item, int) else None


def _as_index(label: Label) -> int | None:
    if isinstance(label, int):
        return label
    number = {"false": 0.0, "true": 1.0}.get(label.casefold(), as_number(label))
    return int(number) if number is not None and number.is_integer() else None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


class _NameIndex:
    """Finds classes by name: exactly, else in any case, else by one of a line's synonyms.

    ImageNet's lists have lines such as `n01440764 tench, Tinca tinca`.
    """

    def __init__(self, names: Names, keys: Names) -> None:
        self._exact: dict[str, set[int]] = {}
        self._folded: dict[str, set[int]] = {}
        self._synonyms: dict[str, set[int]] = {}
        for index, name in (*names.items(), *keys.items()):
            self._exact.setdefault(name, set()).add(index)
            self._folded.setdefault(_folded(name), set()).add(index)
            for synonym in re.split(r",|(?<=^n\d{8})\s", name):
                self._synonyms.setdefault(_folded(synonym), set()).add(index)

    def find(self, text: str) -> set[int]:
        key = _folded(text)
        return self._exact.get(text) or self._folded.get(key) or self._synonyms.get(key, set())
