"""Sequences and optionals. Rules follow the type of the tensors within, but not their shapes."""

from itertools import accumulate, pairwise

from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import DType, type_name
from nnkit.graph.tensor import OPTIONAL, OPTIONAL_SEQUENCE, SEQUENCE, Tensor
from nnkit.ops.core.checks import agree, at_least, axis_of, has_rank, is_single, one_of
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError
from nnkit.support.host import require_memory
from nnkit.support.text import count

BYTES_PER_ITEM = 400  # what a tensor in a sequence takes besides its elements


def _sequence_of(*parts: Tensor) -> Tensor:
    types = [part.dtype for part in parts if part.dtype is not None]
    first = types[0] if types else None
    for other in types:
        if other != first:
            detail = f"it would hold {type_name(first)} and {type_name(other)} in one sequence"
            raise RuleError("type", "mixes types", detail, "cast one of them")
    return Tensor("", first, kind=SEQUENCE)


@define("SequenceEmpty", "-> seq", "exact")
def sequence_empty(*, dtype: DType | None) -> Tensor:
    """Without a `dtype`, it takes that of the first tensor that is inserted."""
    return Tensor.sequence([], dtype)


@define("SequenceConstruct", "T* -> seq", "exact")
def sequence_construct(*items: Tensor) -> Tensor:
    return _sequence_of(*items)


def _place(sequence: Tensor, position: Tensor | None, past_the_end: bool = False) -> int:
    """The position counted from the front. By default it is the last that is allowed."""
    length = sequence.data.size
    last = length - 1 + past_the_end
    index = last if position is None else position.ints()[0]
    if not -length <= index <= last:
        detail = f"position {index} is outside a sequence of {count(length, 'tensor')}"
        raise RuleError("index-range", "has a position out of range", detail)
    return index + length if index < 0 else index


@sequence_construct.numpy_kernel
def _numpy_sequence_construct(*items: Tensor) -> Tensor:
    return Tensor.sequence(items, items[0].dtype)


@define("SequenceInsert", "seq any int? -> seq", "exact")
def sequence_insert(sequence: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    is_single(position, "the position")
    return _sequence_of(sequence, item)


@sequence_insert.numpy_kernel
def _numpy_sequence_insert(
    sequence: Tensor, item: Tensor, position: Tensor | None = None
) -> Tensor:
    items = sequence.items
    items.insert(_place(sequence, position, past_the_end=True), item)
    return Tensor.sequence(items, item.dtype)


@define("SequenceErase", "seq int? -> seq", "exact")
def sequence_erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    is_single(position, "the position")
    return _sequence_of(sequence)


@sequence_erase.numpy_kernel
def _numpy_sequence_erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    items = sequence.items
    del items[_place(sequence, position)]
    return Tensor.sequence(items, sequence.dtype)


@define("SequenceAt", "seq int -> any", "exact")
def sequence_at(sequence: Tensor, position: Tensor) -> Tensor:
    is_single(position, "the position")
    return Tensor("", sequence.dtype)


@sequence_at.numpy_kernel
def _numpy_sequence_at(sequence: Tensor, position: Tensor) -> object:
    return sequence.data[_place(sequence, position)]


@define("SequenceLength", "seq seq?* -> int64", "exact")
def sequence_length(*sequences: Tensor) -> Shape:
    """Several sequences must be of one length."""
    lengths = [sequence.data.size for sequence in sequences if sequence.constant is not None]
    for length in lengths[1:]:
        agree(lengths[0], length, "one sequence has {} tensors and another {}")
    return ()


@sequence_length.numpy_kernel
def _numpy_sequence_length(*sequences: Tensor) -> int:
    return sequences[0].data.size


def part_lengths(size: int, split: Tensor | None) -> list[int]:
    if split is not None and split.rank == 1:
        at_least("lengths", split.ints(), 0, "operand-value")
        agree(sum(split.ints()), size, "the parts add up to {} and the axis has size {}")
        return split.ints()
    (each,) = [1] if split is None else split.ints()
    at_least("lengths", [each], 1, "operand-value")
    require_memory(size // each * BYTES_PER_ITEM, "a sequence of so many tensors")
    return [min(each, size - start) for start in range(0, size, each)]


@define("SplitToSequence", "any int? -> seq", "moves")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensor:
    if split is not None and split.shape is not None:
        has_rank(split, "the lengths", 0, 1)
    size = None if x.shape is None else x.shape[axis_of(axis, x.rank)]
    if isinstance(size, int) and split and split.constant is not None and split.rank:
        part_lengths(size, split)
    return _sequence_of(x)


@split_to_sequence.numpy_kernel
def _numpy_split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> Tensor:
    before = (slice(None),) * (axis % x.rank)
    bounds = pairwise(accumulate(part_lengths(x.sizes[axis], split), initial=0))
    picks = [slice(start, end) if keepdims or split else start for start, end in bounds]
    return Tensor.sequence([Tensor.of(x.data[(*before, pick, ...)]) for pick in picks], x.dtype)


@define("ConcatFromSequence", "seq -> any", "moves")
def concat_from_sequence(sequence: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    one_of("new_axis", new_axis, (0, 1))
    return Tensor("", sequence.dtype)


@concat_from_sequence.decomposition
def _concat_from_sequence(t: Tracer, sequence: Tensor, *, axis: int, new_axis: int) -> Tensor:
    if not sequence.items:
        raise RuleError("operand-value", "has an empty sequence, so there is nothing to join")
    return t.op("Stack" if new_axis else "Concat", *sequence.items, axis=axis)


@define("Optional", "value? -> value", "exact")
def optional(x: Tensor | None = None, *, type: Tensor | None = None) -> Tensor:
    """`type` declares the value that is lacking."""
    if (like := x or type) is None:
        raise RuleError("attribute", 'has neither an input nor the attribute "type"')
    return Tensor("", like.dtype, kind=OPTIONAL_SEQUENCE if like.is_sequence else OPTIONAL)


@optional.numpy_kernel
def _numpy_optional(x: Tensor | None = None, *, type: Tensor) -> Tensor:
    return x or Tensor.nothing(type)


@define("OptionalHasElement", "value? -> bool", "exact")
def optional_has_element(x: Tensor | None = None) -> Shape:
    return ()


@optional_has_element.numpy_kernel
def _numpy_optional_has_element(x: Tensor | None = None) -> bool:
    return x is not None and not x.is_optional


@define("OptionalGetElement", "value -> value", "exact")
def optional_get_element(x: Tensor) -> Tensor:
    return Tensor("", x.dtype, x.shape, kind=SEQUENCE if x.is_sequence else "tensor")


@optional_get_element.numpy_kernel
def _numpy_optional_get_element(x: Tensor) -> Tensor:
    if x.is_optional:
        raise RuleError("operand-value", "reads an optional that has no value")
    return x


# A plan meets these only on a plain tensor, which is a value that is present.
optional_has_element.decomposition(lambda t, x: Tensor.of(True))
optional_get_element.decomposition(lambda t, x: x)
