"""Sequences and optionals. They share their tensors, which nothing ever changes in place."""

from itertools import accumulate, pairwise

from nnkit.graph.tensor import Tensor
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.sequences import part_lengths
from nnkit.support.errors import RuleError
from nnkit.support.text import count


def _place(sequence: Tensor, position: Tensor | None, past_the_end: bool = False) -> int:
    """The position counted from the front. By default it is the last that is allowed."""
    length = sequence.data.size
    last = length - 1 + past_the_end
    index = last if position is None else position.ints()[0]
    if not -length <= index <= last:
        detail = f"position {index} is outside a sequence of {count(length, 'tensor')}"
        raise RuleError("index-range", "has a position out of range", detail)
    return index + length if index < 0 else index


@kernel("SequenceConstruct")
def sequence_construct(*items: Tensor) -> Tensor:
    return Tensor.sequence(items, items[0].dtype)


@kernel("SequenceInsert")
def sequence_insert(sequence: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    items = sequence.items
    items.insert(_place(sequence, position, past_the_end=True), item)
    return Tensor.sequence(items, item.dtype)


@kernel("SequenceErase")
def sequence_erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    items = sequence.items
    del items[_place(sequence, position)]
    return Tensor.sequence(items, sequence.dtype)


@kernel("SequenceAt")
def sequence_at(sequence: Tensor, position: Tensor) -> object:
    return sequence.data[_place(sequence, position)]


@kernel("SequenceLength")
def sequence_length(*sequences: Tensor) -> int:
    return sequences[0].data.size


@kernel("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> Tensor:
    before = (slice(None),) * (axis % x.rank)
    bounds = pairwise(accumulate(part_lengths(x.sizes[axis], split), initial=0))
    picks = [slice(start, end) if keepdims or split else start for start, end in bounds]
    return Tensor.sequence([Tensor.of(x.data[(*before, pick, ...)]) for pick in picks], x.dtype)


@kernel("Optional")
def optional(x: Tensor | None = None, *, type: Tensor) -> Tensor:
    return x or Tensor.nothing(type)


@kernel("OptionalHasElement")
def optional_has_element(x: Tensor | None = None) -> bool:
    return x is not None and not x.is_optional


@kernel("OptionalGetElement")
def optional_get_element(x: Tensor) -> Tensor:
    if x.is_optional:
        raise RuleError("operand-value", "reads an optional that has no value")
    return x
