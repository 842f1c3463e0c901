"""A tensor: its name, what is known of its type, and its contents if it is a constant."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from nnkit.graph.dims import Dim, Shape, shapes_differ, unknown_shape
from nnkit.graph.dtypes import (
    FLOAT32,
    INT32,
    INT64,
    STRING,
    Array,
    DType,
    Quantization,
    stored_bytes,
    type_name,
)
from nnkit.graph.sizes.symint import SymInt, is_dynamic, operate, simplest
from nnkit.support.disk_cache import digest
from nnkit.support.errors import Fault, NotSupported, Operand, RuleError
from nnkit.support.text import listing, quote

HASHED_BYTES = 1 << 16
MAX_LISTED = 1 << 22  # elements that become Python's integers
MAX_TRACKED_VALUES = 64  # integer tensors up to this size carry symbolic values

# The kinds of value that hold tensors. Their `dtype` is that of those tensors. While a model runs,
# an optional that has a value is simply that value.
SEQUENCE, OPTIONAL, OPTIONAL_SEQUENCE = "sequence", "optional", "optional of sequence"
# The kinds that hold maps: one, or a sequence of them. Their `dtype` is that of the maps' values.
MAPS = ("map of int64", "map of string")
MAP_SEQUENCES = tuple(f"{SEQUENCE} of {kind}" for kind in MAPS)
CONTAINERS = (SEQUENCE, OPTIONAL, OPTIONAL_SEQUENCE, *MAPS, *MAP_SEQUENCES)

_INTEGER = frozenset([int, SymInt])


def map_kind(key_type: DType | None, in_sequence: bool = False) -> str:
    """The kind of a map with such keys, or of a sequence of those maps."""
    kind = f"map of {type_name(key_type)}"
    return f"{SEQUENCE} of {kind}" if in_sequence else kind


class Unknown(Exception):
    """A shape rule asked for a rank or a value that is not known before the model runs."""


class Constant:
    """A constant's contents, which are decoded or computed on first use."""

    __slots__ = ("_is_lazy", "_key", "_source", "depth", "name", "sparse_bytes")

    def __init__(
        self, source: Array | Callable[[], Array], key: str | None = None, depth: int = 0
    ) -> None:
        self._source, self._key, self._is_lazy = source, key, callable(source)
        self.name: str | None = None  # the same in every process, for one of a model's file
        self.depth = depth  # how many other pending constants lie below this one
        self.sparse_bytes: int | None = None  # what its values take in a file that omits zeros

    @property
    def array(self) -> Array:
        if not isinstance(source := self._source, np.ndarray):
            self._source = source = source()
            self.depth = 0
        return source

    def peek(self) -> Array:
        """The contents, which are not kept if they have to be decoded for this."""
        source = self._source  # read once, since another thread may replace it
        return source if isinstance(source, np.ndarray) else source()

    @property
    def key(self) -> str:
        """Equal keys mean equal contents. It lets plans for different shapes share weights."""
        if self._key is None:
            data = self._source
            if isinstance(data, np.ndarray) and self._is_worth_hashing(data):
                raw = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
                self._key = digest(data.dtype.name, str(data.shape), raw.data)
            else:
                self._key = self.name or os.urandom(16).hex()
        return self._key

    def _is_worth_hashing(self, data: Array) -> bool:
        """A large array that a pass has made has no other name that lasts."""
        is_made = not self._is_lazy and self.name is None
        return not data.dtype.hasobject and (is_made or data.nbytes <= HASHED_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array, self.key)


class SizeConstant(Constant):
    """A small tensor whose values are expressions of a plan's sizes. Reading its array pins them.

    `numbers` are its elements in order. Those of a float32 are its bits.
    """

    __slots__ = ("numbers",)

    def __init__(self, numbers: Sequence[int], dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(partial(_array_of, numbers, dtype, shape))
        self.numbers = numbers

    @property
    def key(self) -> str:
        return Constant(self.array).key


def _array_of(numbers: Sequence[int], dtype: DType, shape: Sequence[int]) -> Array:
    array = np.array([int(number) for number in numbers], INT32 if dtype == FLOAT32 else dtype)
    return array.view(dtype).reshape(shape)


class Advisory:
    """Marks a declared shape that the file's own runtime does not rely on, and may be stale.

    The shape still has to be right for a call whose inputs have `stored_sizes`, if there are any.
    """

    def __init__(self, stored_sizes: Mapping[Tensor, Shape] | None = None) -> None:
        self.stored_sizes = stored_sizes or {}

    def is_binding(self, actual: Mapping[Tensor, Tensor]) -> bool:
        """Whether the inputs, as `actual` has them, may be at their stored sizes."""
        shapes = [(actual.get(x, Tensor()).shape, sizes) for x, sizes in self.stored_sizes.items()]
        fits = (shape is not None and not shapes_differ(shape, sizes) for shape, sizes in shapes)
        return bool(shapes) and all(fits)


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in a graph. Tensors are told apart by identity; a name is only a label."""

    name: str = ""
    dtype: DType | None = None  # None: not declared, or not a type of plain elements
    shape: Shape | None = None  # None: unknown rank
    quant: Quantization | None = None
    constant: Constant | None = None
    symbols: Array | None = None  # the values, as dimensions, of a small integer tensor
    variable: bool = False  # state that lasts from one call to the next
    damaged: bool = False  # its reader has reported it, so later checks pass over it
    kind: str = "tensor"  # or what else it is, in its format's words: "sequence", "GGML_Q4_0"
    advisory: Advisory | None = None

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Unpickle the tensor. A field that an older release lacks takes its default."""
        Tensor.__init__(self, **state[1])

    @classmethod
    def of(cls, value: Any, dtype: DType | None = None, name: str = "") -> Tensor:
        """A constant that holds `value`."""
        is_list = type(value) in (list, tuple)
        if SymInt in map(type, value if is_list else [value]):
            numbers, shape = (value, (len(value),)) if is_list else ([value], ())
            if dtype == FLOAT32 and all(isinstance(number, int) for number in numbers):
                return cls.of_numbers([operate("to_float", n) for n in numbers], FLOAT32, shape)
            if dtype is None or dtype == INT64:
                return cls.of_numbers(numbers, INT64, shape)
        array = np.asarray(value, dtype)
        return cls(name, array.dtype, array.shape, constant=Constant(array))

    @classmethod
    def of_numbers(cls, numbers: Sequence[int], dtype: DType, shape: Sequence[int]) -> Tensor:
        """A constant with elements as `SizeConstant` has them, which may depend on sizes."""
        if not any(map(is_dynamic, numbers)):
            return cls.of(_array_of(numbers, dtype, shape))
        constant = SizeConstant([*map(simplest, numbers)], dtype, shape)
        return cls("", dtype, tuple(shape), constant=constant)

    @classmethod
    def sequence(cls, items: Sequence[Tensor], dtype: DType | None) -> Tensor:
        """A constant that holds other constants."""
        return cls("", dtype, constant=Constant(np.fromiter(items, object)), kind=SEQUENCE)

    @classmethod
    def of_maps(cls, maps: Sequence[dict[Any, Any]], dtype: DType | None, kind: str) -> Tensor:
        """A constant that holds one dict, or a sequence of them."""
        return cls("", dtype, constant=Constant(np.fromiter(maps, object)), kind=kind)

    @classmethod
    def nothing(cls, like: Tensor) -> Tensor:
        """An optional without a value, of the type `like` or an optional of it."""
        kind = OPTIONAL_SEQUENCE if like.is_sequence else OPTIONAL
        return replace(cls.sequence([], like.dtype), kind=kind)

    def retyped(self) -> Tensor:
        """A new tensor with this one's name, type and shape, and nothing else."""
        return Tensor(self.name, self.dtype, self.shape, kind=self.kind)

    def stored(self) -> Tensor:
        """The tensor as the integers that it stores, without their quantisation."""
        return self if self.quant is None else replace(self, quant=None)

    # What is known. Each of these raises Unknown where the answer is not.

    @property
    def type(self) -> DType:
        if self.dtype is None:
            raise Unknown
        return self.dtype

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise Unknown
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def sizes(self) -> tuple[int, ...]:
        if not self.is_static:
            raise Unknown
        return cast("tuple[int, ...]", self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def size_at(self, axis: int) -> int:
        if not isinstance(size := self.dims[axis], int):
            raise Unknown
        return size

    @property
    def data(self) -> Array:
        if self.constant is None:
            raise Unknown
        return self.constant.array

    @property
    def items(self) -> list[Tensor]:
        """The tensors in a sequence."""
        return list(self.data)

    @property
    def maps(self) -> list[dict[Any, Any]]:
        """The dicts in a sequence of maps, or the only one of a map."""
        return list(self.data)

    def ints(self) -> list[int]:
        if self.constant is not None and self.is_static and self.size > MAX_LISTED:
            raise NotSupported(f"takes a list of over {MAX_LISTED:,} sizes or indices, the limit")
        return [int(value) for value in self.data.ravel().tolist()]

    def numbers(self) -> list[int]:
        """A constant's elements as `SizeConstant` has them. It pins no size."""
        if isinstance(self.constant, SizeConstant):
            return [*map(simplest, self.constant.numbers)]
        return Tensor.of(self.data.view(INT32)).ints() if self.dtype == FLOAT32 else self.ints()

    def values(self) -> list[Dim]:
        """The elements of a small integer tensor, with symbols for those that are not known."""
        if isinstance(self.constant, SizeConstant) and self.dtype != FLOAT32:
            return [*self.numbers()]
        if self.constant is not None:
            return [*self.ints()]
        if self.symbols is not None:
            return list(self.symbols.flat)
        if self.size > MAX_TRACKED_VALUES:
            raise Unknown
        return list(unknown_shape(self.size))

    @property
    def has_size_values(self) -> bool:
        return isinstance(self.constant, SizeConstant)

    @property
    def is_fixed(self) -> bool:
        """Whether it is a constant that depends on no dynamic size, and so can be stored."""
        if isinstance(self.constant, SizeConstant):
            return not any(map(is_dynamic, self.constant.numbers))
        return self.constant is not None

    @property
    def is_static(self) -> bool:
        """Whether all its sizes are known. While a plan is made, a `SymInt` counts as known."""
        return self.shape is not None and _INTEGER.issuperset(map(type, self.shape))

    @property
    def is_container(self) -> bool:
        return self.kind in CONTAINERS

    @property
    def is_sequence(self) -> bool:
        return self.kind in (SEQUENCE, OPTIONAL_SEQUENCE)

    @property
    def holds_maps(self) -> bool:
        """Whether it is a map or a sequence of maps. Neither counts as a sequence of tensors."""
        return self.kind in MAPS or self.kind in MAP_SEQUENCES

    @property
    def key_type(self) -> DType:
        """Of the maps that it holds."""
        return STRING if self.kind.endswith("string") else INT64

    @property
    def is_optional(self) -> bool:
        return self.kind in (OPTIONAL, OPTIONAL_SEQUENCE)

    @property
    def stays_on_host(self) -> bool:
        """Whether it is made of Python objects, which no device's memory can hold."""
        return self.is_container or (self.dtype is not None and self.dtype.kind == "O")

    @property
    def type_text(self) -> str:
        """`float32[1,batch,?]`, with `[...]` for an unknown rank."""
        if self.kind != "tensor" and self.dtype is None:
            return self.kind
        if self.holds_maps:
            return f"{self.kind} to {type_name(self.dtype)}"
        text = type_name(self.dtype) + ("[...]" if self.shape is None else listing(self.shape))
        return text if self.kind == "tensor" else f"{self.kind} of {text}"

    def fault(
        self, noun: str, error: RuleError, severity: Literal["error", "warning"] = "error"
    ) -> Fault:
        """A rule that this tensor breaks. `noun` says what it is: "constant", "input"..."""
        message = f"{noun} {quote(self.name)} {error.summary}"
        row = Operand(noun, self.name, self.type_text)
        details = (error.detail,) if error.detail else ()
        return Fault(error.code, message, error.hint, severity, None, (row,), details)

    def check_stored_bytes(self, found: int) -> None:
        if found != (needed := stored_bytes(self.type, self.size)):
            summary = f"holds {found:,} bytes, and {self.type_text} takes {needed:,}"
            raise RuleError("constant-size", summary, hint="export the model again")
