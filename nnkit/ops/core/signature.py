"""Operand counts and element types, written in one line: `"T int! -> T"`.

| Word | Accepts |
|---|---|
| `any`, `num`, `float`, `int` | any type of that class |
| `T`, `N`, `F`, `I`, `T2`... | the same classes, but one type wherever the word recurs |
| `bool`, `int64`... | that type |
| `seq` | a sequence of tensors |
| `value` | a tensor, a sequence, a map or an optional |
| `@name` (results only) | the type in the attribute `name` |

Marks after a word: `?` optional, `*` any number, `!` static. A static operand's value decides a
shape or a schedule. A plan follows a few integers as expressions, and is made anew for each other
value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnkit.graph.dtypes import DType, dtype_named, is_float, is_integer, type_name
from nnkit.graph.tensor import SEQUENCE, Tensor
from nnkit.support.errors import RuleError
from nnkit.support.text import count

_CLASSES: dict[str, tuple[str, Callable[[DType], bool]]] = {
    "any": ("any type", lambda dtype: True),
    "num": ("a number type", lambda dtype: is_float(dtype) or is_integer(dtype)),
    "float": ("a float type", is_float),
    "int": ("an integer type", is_integer),
    "seq": ("a sequence", lambda dtype: True),
    "value": ("any value", lambda dtype: True),
}
_VARIABLES = {"T": "any", "N": "num", "F": "float", "I": "int"}
_ACCEPTED: set[tuple[str, DType | None]] = set()  # each word with the types that have passed it


@dataclass(frozen=True)
class OperandSpec:
    word: str
    marks: str

    @classmethod
    def parse(cls, text: str) -> "OperandSpec":
        word = text.rstrip("?*!")
        return cls(word, text[len(word) :])

    def check(self, position: int, tensor: Tensor) -> None:
        if tensor.kind == "tensor" and (self.word, tensor.dtype) in _ACCEPTED:
            return
        wanted, accepts = _CLASSES.get(
            _VARIABLES.get(self.word[0], self.word),
            (self.word, lambda d: type_name(d) == self.word),
        )
        if self.word == "seq":
            found = "" if tensor.kind == SEQUENCE else tensor.type_text
        elif tensor.is_container and self.word != "value":
            found, wanted = tensor.type_text, "a tensor"
        else:
            found = "" if accepts(tensor.type) else type_name(tensor.type)
        if found:
            detail = f"input {position} is {found}; it must be {wanted}"
            raise RuleError("type", "has an input of the wrong type", detail)
        if tensor.kind == "tensor":
            _ACCEPTED.add((self.word, tensor.dtype))


class TypeSignature:
    def __init__(self, text: str) -> None:
        operands, results = text.split("->")
        self.operands = [OperandSpec.parse(word) for word in operands.split()]
        self.results = [OperandSpec.parse(word) for word in results.split()]
        slots = (*self.operands, *self.results)
        self.has_containers = any(slot.word in ("seq", "value") for slot in slots)
        self._input_counts, self._output_counts = map(_count_range, (self.operands, self.results))

    def operand(self, position: int) -> OperandSpec:
        return self.operands[position if position < len(self.operands) else -1]

    def is_static(self, position: int) -> bool:
        return "!" in self.operand(position).marks

    def check_counts(self, inputs: Sequence[Tensor | None], outputs: int) -> None:
        check_count(len(inputs), *self._input_counts, "input")
        check_count(outputs, *self._output_counts, "output")
        for position, tensor in enumerate(inputs):
            if tensor is None and "?" not in self.operand(position).marks:
                raise RuleError("operand-count", f"leaves out input {position}, which it needs")

    def result_types(
        self, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any], outputs: int
    ) -> list[DType | None]:
        """Check the operands' types and give those of the results, where they follow."""
        bound: dict[str, tuple[int, DType]] = {}
        for position, tensor in enumerate(inputs):
            if tensor is None or tensor.dtype is None:
                continue
            slot = self.operand(position)
            slot.check(position, tensor)
            if slot.word[0] in _VARIABLES:
                first, dtype = bound.setdefault(slot.word, (position, tensor.dtype))
                if dtype != tensor.dtype:
                    detail = (
                        f"input {first} is {type_name(dtype)} and input {position} is "
                        f"{type_name(tensor.dtype)}; they must be of one type"
                    )
                    raise RuleError("type", "mixes types", detail, "cast one of them")

        def resolve(word: str) -> DType | None:
            if word[0] == "@":
                return attrs[word[1:]]  # type: ignore[no-any-return]
            if word[0] in _VARIABLES or word in _CLASSES:
                return bound[word][1] if word in bound else None
            return dtype_named(word)

        last = len(self.results) - 1
        return [resolve(self.results[min(position, last)].word) for position in range(outputs)]


def _count_range(slots: Sequence[OperandSpec]) -> tuple[int, int | None]:
    """The fewest and the most tensors that fill these slots. None if there is no most."""
    least = max((n for n, slot in enumerate(slots, 1) if "?" not in slot.marks), default=0)
    most = None if slots and "*" in slots[-1].marks else len(slots)
    return least, most


def check_count(found: int, least: int, most: int | None, noun: str) -> None:
    if found < least or (most is not None and found > most):
        span = f"{least}" if least == most else f"{least} to {most}"
        wanted = f"at least {least}" if most is None else span
        raise RuleError("operand-count", f"has {count(found, noun)} and takes {wanted}")
